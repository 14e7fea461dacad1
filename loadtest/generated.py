"""Seeded policies in the idioms that people write, and data of any size for them to read.

Each policy defines `result`, which may be undefined. It is put together from a shape, such as a keyed rule or a join,
and from one of the many spellings of each loop, test and value in that shape.
"""

import random
import re
from collections.abc import Callable
from typing import Any

from checks import Check, check

ROLES = 20
INPUTS = {
    "name": "input.parsed_path[1]",
    "team": "input.parsed_path[2]",
    "role": 'http.headers["x-role"]',
}


def data(size: int) -> dict[str, Any]:
    """Teams and routes are a tenth as many as users."""
    groups = max(1, size // 10)

    def user(n: int) -> dict[str, Any]:
        return {
            "name": f"u{n}",
            "team": f"t{n % groups}",
            "roles": [f"r{n % ROLES}", f"r{n % 7}"],
            "level": n % 10,
            "active": n % 13 != 5,
            "email": f"u{n}@example.com",
            "labels": {"region": ["eu", "us", "ap"][n % 3]},
        }

    def route(n: int) -> dict[str, Any]:
        return {
            "regex": f"^/svc{n}/[^/]{{1,64}}/t[0-9]+$",
            "glob": f"/svc{n}/*/**",
            "prefix": f"/svc{n}/",
            "segments": [f"svc{n}", "*", "*"],
            "cidr": "198.51.100.0/24" if n == groups - 1 else f"10.{n >> 8 & 255}.{n & 255}.0/24",
            "role": f"r{n % ROLES}",
        }

    def grant(n: int) -> dict[str, Any]:
        return {"team": f"t{n % groups}", "role": f"r{n % ROLES}", "method": ["GET", "PUT"][n % 2], "service": n}

    return {
        "users": {f"u{n}": user(n) for n in range(size)},
        "rows": [user(n) for n in range(size)],
        "names": [f"u{n}" for n in range(size)],
        "teams": {f"t{t}": {"members": [f"u{n}" for n in range(t, size, groups)]} for t in range(groups)},
        "grants": [grant(n) for n in range(size)],
        "rights": {f"r{n}": [f"svc{k}" for k in range(n, groups, ROLES)] for n in range(ROLES)},
        "routes": [route(n) for n in range(groups)],
        "prefixes": [f"/svc{n}/" for n in range(groups)],
        "networks": [route(n)["cidr"] for n in range(groups)],
        "org": {f"u{n}": [f"u{k}" for k in range(3 * n + 1, min(size, 3 * n + 4))] for n in range(size)},
        "flags": {"strict": True, "regions": ["eu", "us"]},
    }


def requests(size: int, headers: dict[str, str]) -> list[Check]:
    """For a user near the start of the data, one at its end, and one who is not in it."""
    rng, groups = random.Random(size), max(1, size // 10)
    asked = [(f"/svc{n % groups}/u{n}/t{n % groups}", f"r{n % ROLES}") for n in (1, size - 1)]
    asked.append(("/none/nobody/none", "none"))
    return [check(rng, f"GET {path}", headers | {"x-role": role}, allowed=True) for path, role in asked]


def rule(head: str, *body: str) -> str:
    lines = "\n".join(body).split("\n")
    return f"{head} if {{\n" + "".join(f"\t{line}\n" for line in lines if line) + "}"


def inline(*body: str) -> str:
    return "; ".join(line for line in "\n".join(body).split("\n") if line)


class Writer:
    """Writes one policy."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.rules: list[str] = []
        self.names = 0

    def pick(self, *choices: str | Callable[[], str]) -> str:
        """A choice that needs rules of its own is a function, so that they are written only if it is chosen."""
        chosen = self.rng.choice(choices)
        return chosen if isinstance(chosen, str) else chosen()

    def fresh(self, stem: str) -> str:
        self.names += 1
        return f"{stem}{self.names}"

    def define(self, stem: str, *definitions: str) -> str:
        """Adds rules in which `SELF` stands for a new name, and gives that name."""
        name = self.fresh(stem)
        self.rules += [definition.replace("SELF", name) for definition in definitions]
        return name

    def asked(self, what: str) -> str:
        """A name, team or role from the request."""
        plain = INPUTS[what]
        return self.pick(
            plain,
            plain,
            plain,
            f"lower({plain})",
            lambda: self.define(what, f"SELF := {plain}"),
            lambda: self.define(what, 'default SELF := "anonymous"', f'SELF := trim_space({plain}) if http.host != ""'),
        )

    def loop(self, user: str) -> str:
        """Binds `user` to each user in turn."""
        return self.pick(
            f"some {user} in data.rows",
            f"some {user} in data.users",
            f"{user} := data.rows[_]",
            f"{user} := data.users[_]",
            lambda: f"some {user} in {self.some_users()}",
            lambda: f"{user} := {self.some_users()}[_]",
        )

    def some_users(self) -> str:
        source = self.pick("data.rows", "data.users")
        body = [f"some one in {source}", self.condition("one")]
        return self.define(
            "chosen",
            self.pick(
                f"SELF := {source}",
                rule("SELF contains one", *body),
                rule("SELF[one.name] := one", *body),
                f"SELF := [one | {inline(*body)}]",
            ),
        )

    def keyed_loop(self) -> str:
        """Binds `name` and `user`."""
        return self.pick(
            "user := data.users[name]",
            "some name, user in data.users",
            "some user in data.rows\nname := user.name",
            "user := data.rows[_]\nname = user.name",
            "some name in data.names\nuser := data.users[name]",
            "some name in object.keys(data.users)\nuser := data.users[name]",
        )

    def condition(self, user: str) -> str:
        """Holds for most users. Some read the request, so that a rule with them cannot be computed at load."""
        return self.pick(
            "",
            f"{user}.active",
            f"{user}.level < 9",
            f"{user}.labels.region in data.flags.regions",
            f"not {user}.deleted",
            f"regex.match(`^[a-z0-9]+@example[.]com$`, {user}.email)",
            f"{user}.team != http.method",
            f"{user}.team != http.method",
            f"not http.method in {user}.roles",
            f"count({user}.roles) <= count(input.parsed_path)",
            lambda: self.define("is_usable", rule("SELF(who)", "who.active", "who.name != http.host")) + f"({user})",
        )

    def match(self, user: str) -> str:
        """Holds for few users, chosen by the request."""
        return self.pick(
            lambda: f"{user}.name == {self.asked('name')}",
            lambda: f"{self.asked('name')} == {user}.name",
            lambda: f"{user}.name = {self.asked('name')}",
            lambda: f"{user}.team == {self.asked('team')}",
            lambda: f"{user}.team == {self.asked('team')}\n{self.asked('role')} in {user}.roles",
            lambda: f"{user}.roles[_] == {self.asked('role')}",
            lambda: f"lower({user}.name) == {self.asked('name')}",
            lambda: f'{user}.email == concat("@", [{self.asked("name")}, "example.com"])',
            lambda: f'startswith({user}.email, sprintf("%s@", [{self.asked("name")}]))',
            lambda: f"[{user}.name, {user}.team] == [{self.asked('name')}, {self.asked('team')}]",
            lambda: f'{user}.name in {{{self.asked("name")}, "root"}}',
            lambda: f'object.get({user}, "name", "") == {self.asked("name")}',
            lambda: self.define("is_named", "SELF(who, said) if who.name == said") + f"({user}, {self.asked('name')})",
        )

    def search(self, user: str) -> str:
        """Binds `user` to each user that the request chooses."""
        tests = [self.condition(user), self.match(user)]
        self.rng.shuffle(tests)
        return "\n".join([self.loop(user), *tests])

    def field(self, user: str) -> str:
        return user + self.pick(".team", ".level", ".labels.region", ".roles[0]", ".email")

    def lookup(self, table: str) -> str:
        """A rule for `result` that reads a table which is keyed by name."""
        name = self.asked("name")
        return self.pick(
            f"result := {table}[{name}]",
            f"result := {table}[{name}]",
            f"result if not {table}[{name}]",
            rule("result", f"wanted := {name}", f"{table}[wanted]"),
            f'result := [{table}[key] | some key in [{name}, "u0", "u2"]]',
            rule("result", f'every key in [{name}, "u0"] {{ {table}[key] }}'),
            lambda: f"result := {self.define('find', f'SELF(key) := {table}[key]')}({name})",
            f'result := {table}[{name}] if data.flags.strict\nelse := "unknown"',
            rule("result := found", f'found := {table}[{name}] with data.flags.regions as ["ap"]'),
        )

    def scan(self) -> str:
        return self.pick(
            lambda: rule("result", self.search("user")),
            lambda: rule("result contains user.level", self.search("user")),
            lambda: "default result := false\n\n" + "\n\n".join(rule("result", self.search("user")) for _ in range(2)),
            lambda: f"result if not {self.define('found', rule('SELF', self.search('user')))}",
        )

    def aggregate(self) -> str:
        body = inline(self.search("user"))
        return "result := " + self.pick(
            f"count([user | {body}])",
            f"count({{{self.field('user')} | {body}}})",
            f"count({{user.name: user.team | {body}}})",
            f"sum([user.level | {body}])",
            f"max([user.level | {body}])",
            f"sort([user.name | {body}])[0]",
            f"count([1 | {body}]) > 0",
        )

    def object_rule(self) -> str:
        head = self.pick(f"SELF[name] := {self.field('user')}", "SELF[name] := user", 'SELF[name] := {"in": user.team}')
        return self.lookup(self.define("table", rule(head, self.keyed_loop(), self.condition("user"))))

    def set_rule(self) -> str:
        definitions = range(self.rng.randint(1, 2))
        known = self.define(
            "known", *(rule("SELF contains name", self.keyed_loop(), self.condition("user")) for _ in definitions)
        )
        return self.pick(
            lambda: self.lookup(known),
            lambda: self.lookup(known),
            lambda: f"result if {self.asked('name')} in {known}",
            lambda: f"result if {known}[_] == {self.asked('name')}",
            f"result if count({known}) > 0",
        )

    def rule_on_a_rule(self) -> str:
        inner = self.define("inner", rule("SELF[name] := user", self.keyed_loop(), self.condition("user")))
        loop = self.pick(f"user := {inner}[name]", f"some name, user in {inner}")
        head = self.pick("SELF contains name", f"SELF[name] := {self.field('user')}")
        return self.lookup(self.define("outer", rule(head, loop, self.condition("user"))))

    def several_keys(self) -> str:
        name, role = self.asked("name"), self.asked("role")
        head, key = self.rng.choice(
            [
                ("SELF[name][role] := user.level", f"[{name}][{role}]"),
                ("SELF[name][role] := user.level", f"[{name}]"),
                ("SELF[role][name] := user.level", f"[{role}][{name}]"),
                ("SELF[name] contains role", f"[{name}][{role}]"),
                ("SELF.by_user[name].roles contains role", f".by_user[{name}].roles"),
                ("SELF contains [name, role]", f"[[{name}, {role}]]"),
                ('SELF contains {"user": name, "role": role}', f'[{{"user": {name}, "role": {role}}}]'),
            ]
        )
        table = self.define("held", rule(head, self.keyed_loop(), "some role in user.roles", self.condition("user")))
        return self.pick(f"result := {table}{key}", f"result if not {table}{key}")

    def comprehension_table(self) -> str:
        body = inline(self.loop("user"), self.condition("user"))
        table = self.pick(f"{{user.name: {self.field('user')} | {body}}}", f"{{user.name | {body}}}")
        name = self.asked("name")
        return self.pick(
            lambda: self.lookup(self.define("table", f"SELF := {table}")),
            rule("result := found", f"table := {table}", f"found := table[{name}]"),
            f"result := {table}[{name}]",
            lambda: f"result := {self.define('find', rule('SELF(key) := table[key]', f'table := {table}'))}({name})",
        )

    def group_by(self) -> str:
        teams = self.pick("team := data.rows[_].team", "some team, _ in data.teams", "data.teams[team]")
        inner = inline(self.loop("user"), self.pick("user.team == team", "team == user.team"), self.condition("user"))
        group = self.pick(f"[user.name | {inner}]", f"{{user.name | {inner}}}")
        guard = self.pick("", "team != http.method")
        members = self.define(
            "members",
            self.pick(
                rule("SELF[team] := names", teams, guard, f"names := {group}"),
                f"SELF := {{team: names | {inline(teams, guard, f'names := {group}')}}}",
                lambda: rule("SELF[user.team] contains user.name", self.loop("user"), self.condition("user")),
            ),
        )
        return self.pick(
            lambda: f"result := count({members}[{self.asked('team')}])",
            lambda: f"result if {self.asked('name')} in {members}[{self.asked('team')}]",
            lambda: rule("result contains team", f"some team, names in {members}", f"{self.asked('name')} in names"),
            f"result := max([count(names) | some names in {members}])",
        )

    def join(self) -> str:
        user = self.pick(lambda: self.search("user"), lambda: f"user := data.users[{self.asked('name')}]")
        other = self.pick(
            "some grant in data.grants\ngrant.team == user.team\ngrant.method == http.method",
            "grant := data.grants[_]\ngrant.method == http.method\ngrant.role == user.roles[_]",
            "some role in user.roles\nsome grant in data.grants\ngrant.role == role\ngrant.team == user.team",
            "some role in user.roles\ninput.parsed_path[0] in data.rights[role]",
            "some team, group in data.teams\nuser.name in group.members\nteam != http.host",
            "some peer in data.teams[user.team].members\ndata.users[peer].level > user.level",
            "data.grants[i].team == user.team\ndata.grants[i].method == http.method",
        )
        return self.pick(
            rule("result", user, other),
            rule("result contains user.level", user, other),
            f"result := count([1 | {inline(user, other)}])",
        )

    def every(self) -> str:
        source, name = self.pick("data.rows", "data.users", self.some_users), self.asked("name")
        return self.pick(
            rule("result", f"every user in {source} {{ user.name != {name} }}"),
            rule("result", f"every user in {source} {{ not {name} in user.roles; user.level < 10 }}"),
            rule("result", f"every other in data.names {{ other != {name} }}"),
            lambda: rule(
                "result",
                f"every member in data.teams[{self.asked('team')}].members {{",
                f"\t{inline(self.loop('user'), 'user.name == member', self.condition('user'))}",
                "}",
            ),
        )

    def walk(self) -> str:
        source, name = self.pick("data.users", "data.rows", "data.teams"), self.asked("name")
        return self.pick(
            rule("result", f"walk({source}, [_, value])", f"value == {name}"),
            rule("result contains path", f"walk({source}, [path, value])", f"value == {name}"),
            rule("result contains path", f"walk({source}, [path, {name}])"),
            rule("result", f"[path, value] := walk({source})", "count(path) == 2", f"value == {name}"),
            rule("result := value", f'walk(data.users, [[{name}, "team"], value])'),
            f"result := count([1 | walk(data.users[{name}], [_, value]); is_string(value)])",
            rule("result", "walk(input, [_, value])", "is_string(value)", "data.users[value]"),
        )

    def builtins(self) -> str:
        name, team = self.asked("name"), self.asked("team")
        everyone = self.pick("{one | some one in data.names}", "object.keys(data.users)", "{k | data.users[k]}")
        everyone = self.pick(everyone, lambda: self.define("everyone", f"SELF := {everyone}"))
        members = f"{{member | some member in data.teams[{team}].members}}"
        return "result := " + self.pick(
            f"count({everyone} & {{{name}}})",
            f"count({members} - {everyone})",
            f"count(({everyone} | {{{name}}}))",
            f"count(intersection({{{everyone}, {members}}}))",
            f"count(union({{{everyone}, {members}}}))",
            f"object.subset({everyone}, {members})",
            f"{name} in {everyone}",
            f"{name} in data.names",
            f'object.get(data.users, [{name}, "labels", "region"], "none")',
            f'object.get(data.users, {name}, {{"level": -1}}).level',
            f"object.filter(data.users, [{name}])",
            f"count(object.remove(data.users, [{name}]))",
            f'object.union(data.users, {{{name}: {{"level": 0}}}})[{name}]',
            f'json.filter(data.users, [[{name}, "team"]])',
            f'json.patch(data.users, [{{"op": "add", "path": [{name}], "value": 1}}])[{name}]',
            f"count(array.concat(data.names, [{name}]))",
            f"sort(array.concat(data.names, [{name}]))[0]",
            f"array.slice(data.rows, 0, count({name}))",
            f"array.reverse(data.names)[count({name})]",
            f"count(data.users) + count({name})",
            f"data.rows[count({name})].team",
            f'contains(concat(",", data.names), {name})',
            f"contains(json.marshal(data.teams), {name})",
            f"is_object(data.users[{name}])",
            f"count(graph.reachable(data.org, {{{name}}}))",
            f'{name} in graph.reachable(data.org, {{"u0"}})',
            f"count(graph.reachable_paths(data.org, {{{name}}}))",
            f'{{"user": {name}, "all": data.users}}.all[{name}].team',
        )

    def patterns(self) -> str:
        address = "input.attributes.source.address.socketAddress.address"
        fits = rule("SELF(want, _)", 'want == "*"'), rule("SELF(want, have)", "want == have")
        test = self.pick(
            "regex.match(route.regex, http.path)",
            'regex.match(concat("", ["(?i)", route.regex]), http.path)',
            "regex.find_n(route.regex, http.path, 1) != []",
            'glob.match(route.glob, ["/"], http.path)',
            "glob.match(route.glob, null, lower(http.path))",
            "startswith(http.path, route.prefix)",
            f"net.cidr_contains(route.cidr, {address})",
            lambda: f"every i, part in route.segments {{ {self.define('fits', *fits)}(part, input.parsed_path[i]) }}",
        )
        tests = [test, self.pick("", lambda: f"route.role == {self.asked('role')}")]
        self.rng.shuffle(tests)
        body = [self.pick("some route in data.routes", "route := data.routes[_]"), *tests]
        return self.pick(
            rule("result", *body),
            rule("result", *body),
            rule("result contains route.role", *body),
            f"result := [route.role | {inline(*body)}][0]",
            self.pick(
                "result := strings.any_prefix_match(http.path, data.prefixes)",
                f"result := net.cidr_contains_matches(data.networks, {address})",
                "result if startswith(http.path, data.prefixes[_])",
            ),
        )

    def function(self) -> str:
        loop = self.loop("user")
        find = self.define(
            "find",
            self.pick(
                rule("SELF(key) := user.level", loop, "user.name == key"),
                rule("SELF(key) := user.level", loop, "user.name == key") + " else := -1",
                f"SELF(key) := count([user | {inline(loop, 'user.name == key')}])",
                'SELF(key) := object.get(data.users, [key, "level"], -1)',
            ),
        )
        given = self.pick("SELF(table, key) := table[key].level", "SELF(table, key) := count(table) if table[key]")
        name = self.asked("name")
        return self.pick(
            f"result := {find}({name})",
            f"result := [{find}({name}) | some _ in numbers.range(1, 20)]",
            lambda: f"result := [{find}(member) | some member in data.teams[{self.asked('team')}].members]",
            rule("result", "some grant in data.grants", f"grant.service == {find}({name})"),
            lambda: f"result := {self.define('level', given)}(data.users, {name})",
        )

    def early_exit(self) -> str:
        slow = self.define("slow", f"SELF := count([user | {inline(self.search('user'))}])")
        return self.pick(
            lambda: rule("result", self.loop("user"), "user.name != http.method"),
            lambda: rule("result", self.loop("user"), self.loop("other"), "user.team != http.method", "other.active"),
            f'result if http.method == "GET"\n\nresult if {slow} > 0',
            f'result := "read" if http.method == "GET"\nelse := {slow}',
            rule("result", 'http.method == "DELETE"', f"{slow} > 0"),
            rule("result", f"{slow} > 0", 'http.method == "DELETE"'),
            lambda: f"result if {self.define('denials', rule('SELF contains user.name', self.search('user')))}[_]",
        )

    def replaced(self) -> str:
        found = self.define("found", rule("SELF", self.search("user")))
        change = self.pick(
            'input.parsed_path as ["svc0", "u2", "t2"]',
            'input.attributes.request.http.method as "PUT"',
            "data.flags.strict as false",
            'data.users.u1.team as "t0"',
            lambda: f"data.rows as [data.users[{self.asked('name')}]]",
            "lower as upper",
        )
        return rule("result", f"{found} with {change}")


SHAPES = [
    Writer.scan,
    Writer.aggregate,
    Writer.object_rule,
    Writer.set_rule,
    Writer.rule_on_a_rule,
    Writer.several_keys,
    Writer.comprehension_table,
    Writer.group_by,
    Writer.join,
    Writer.every,
    Writer.walk,
    Writer.builtins,
    Writer.builtins,
    Writer.patterns,
    Writer.function,
    Writer.early_exit,
    Writer.replaced,
]


def policy(seed: int) -> str:
    """The rules of one policy, less those that `result` does not reach."""
    writer = Writer(seed)
    kept = [SHAPES[seed % len(SHAPES)](writer)]
    # A rule names only rules that were written before it.
    for definition in reversed(writer.rules):
        name = re.findall(r"\w+", definition.removeprefix("default "))[0]
        if any(re.search(rf"\b{name}\b", other) for other in kept):
            kept.append(definition)
    return "\n" + "\n\n".join(kept) + "\n"
