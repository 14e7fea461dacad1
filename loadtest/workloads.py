"""Six kinds of policy, each with its data, varied requests and the right answer to each."""

import base64
import functools
import json
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from checks import Check, check
from tokens import ISSUER, Issuer

REQUESTS = 1000
SEED = 8181


@dataclass
class Workload:
    rules: str
    """They define `allow`, and know the HTTP request as `http`."""
    checks: list[Check]
    data: dict[str, Any] = field(default_factory=dict)
    modules: dict[str, str] = field(default_factory=dict)
    """More Rego files, by name."""

    @functools.cached_property
    def data_text(self) -> str:
        return json.dumps(self.data)

    def files(self) -> dict[str, str]:
        return self.modules | {"policy.rego": module("istio.authz", self.rules), "data.json": self.data_text}


def module(package: str, rules: str) -> str:
    if "http.send" in rules:
        # The import would hide the builtin.
        return f"package {package}\n{rules}"
    return f"package {package}\n\nimport input.attributes.request.http\n{rules}"


def rbac(body: str = "") -> Workload:
    """Basic credentials, and roles written in the policy. No rule reads `body`."""
    members = {"ida": ["patron"], "jon": ["patron", "librarian"], "kim": ["treasurer"]}
    rights = {
        "patron": [["GET", "/catalogue"], ["GET", "/loans"]],
        "librarian": [["POST", "/loans"], ["PUT", "/catalogue"]],
        "treasurer": [["GET", "/fines"]],
    }
    rules = f"""
members := {json.dumps(members)}

rights := {json.dumps(rights)}

default allow := false

allow if input.parsed_path == ["ready"]

allow if {{
	some role in members[login]
	some [method, area] in rights[role]
	method == http.method
	startswith(http.path, area)
}}

login := split(base64.decode(words[1]), ":")[0] if {{
	words := split(http.headers.authorization, " ")
	words[0] == "Basic"
}}
"""
    rng, checks = random.Random(SEED), []
    for _ in range(REQUESTS):
        login = rng.choices(list(members), [2, 3, 1])[0]
        right = [rng.choices(["GET", "POST"], [4, 1])[0], rng.choices(["/catalogue", "/loans", "/fines"], [2, 3, 1])[0]]
        headers = {"authorization": "Basic " + base64.b64encode(f"{login}:password".encode()).decode()}
        allowed = any(right in rights[role] for role in members[login])
        line = f"{right[0]} {right[1]}/{rng.getrandbits(20)}?lang=en"
        checks.append(check(rng, line, headers, allowed=allowed, body=body))
    return Workload(rules, checks)


def spiffe() -> Workload:
    """The caller's mesh identity and address. The decision is an object that changes headers."""
    rules = """
methods := {"ingress": {"GET", "POST"}, "search": {"GET"}}

default allow := {"allowed": false, "http_status": 403, "body": "unknown peer"}

allow := {"allowed": true, "headers": {"x-peer": name}, "request_headers_to_remove": ["x-internal"]} if {
	peer := input.attributes.source
	[_, _, _, _, namespace, _, name] := split(peer.principal, "/")
	namespace == "edge"
	http.method in methods[name]
	net.cidr_contains("198.51.100.0/24", peer.address.socketAddress.address)
}
"""
    rng, checks = random.Random(SEED), []
    for _ in range(REQUESTS):
        name, method = rng.choices(["ingress", "search", "batch"], [3, 2, 1])[0], rng.choice(["GET", "POST"])
        allowed = name == "ingress" or (name, method) == ("search", "GET")
        checks.append(
            check(rng, f"{method} /loans/{rng.getrandbits(20)}", {}, allowed=allowed, caller=f"ns/edge/sa/{name}")
        )
    return Workload(rules, checks)


def jwt(tokens: int = 200, algorithm: str = "RS256") -> Workload:
    """Bearer tokens, verified against a key set in the data. Every token comes once before any comes again."""
    rules = f"""
default allow := {{"allowed": false, "http_status": 401}}

allow := {{"allowed": true, "headers": {{"x-subject": token.sub}}}} if {{
	input.parsed_path[0] == "loans"
	{{"GET": "loans.view", "POST": "loans.edit"}}[http.method] in split(token.scope, " ")
}}

token := verified[2] if {{
	bearer := trim_prefix(http.headers.authorization, "Bearer ")
	verified := io.jwt.decode_verify(bearer, {{"cert": data.keys, "iss": "{ISSUER}", "aud": "library"}})
	verified[0]
}}
"""
    rng, issuer, checks = random.Random(SEED), Issuer(algorithm), []
    scopes = ["loans.view", "loans.view loans.edit"]
    signed = [issuer.token({"sub": f"member-{n}", "scope": scopes[n % 2]}) for n in range(tokens)]
    for n in range(max(REQUESTS, tokens)):
        method, holder = rng.choices(["GET", "POST"], [2, 1])[0], n % tokens
        headers = {"authorization": f"Bearer {signed[holder]}"}
        checks.append(check(rng, f"{method} /loans/{n}", headers, allowed=method == "GET" or holder % 2 == 1))
    return Workload(rules, checks, {"keys": issuer.key_set()})


def routes(count: int = 500) -> Workload:
    """One rule for each method and service, as a generator would write them."""

    def route(n: int) -> tuple[str, str, str]:
        return ["GET", "PUT"][n % 2], f"service{n // 2}", f"group{n % 11}"

    rules = "\ndefault allow := false\n"
    for method, service, group in map(route, range(count)):
        tests = [f'input.parsed_path[0] == "{service}"', f'http.method == "{method}"']
        tests.append(f'"{group}" in split(http.headers["x-groups"], " ")')
        rules += "\nallow if {\n\t" + "\n\t".join(tests) + "\n}\n"
    rng, checks = random.Random(SEED), []
    for _ in range(REQUESTS):
        (method, service, group), allowed = route(rng.randrange(count)), rng.random() < 0.8
        headers = {"x-groups": f"everyone {group if allowed else 'guests'}"}
        checks.append(check(rng, f"{method} /{service}/v1/{rng.getrandbits(20)}", headers, allowed=allowed))
    return Workload(rules, checks)


def bigdata(users: int = 100_000) -> Workload:
    """Users and their roles in the data, with a glob for each permission."""
    rules = """
default allow := false

allow if {
	some role in data.accounts[http.headers["x-account"]].roles
	some permission in data.permissions[role]
	http.method in permission.verbs
	glob.match(permission.pattern, ["/"], http.path)
}
"""
    rng, checks, branches = random.Random(SEED), [], [f"branch{n}" for n in range(200)]
    permissions = {
        branch: [
            {"verbs": ["GET", "POST"] if n % 3 else ["GET"], "pattern": f"/{branch}/shelf{n}/*"} for n in range(10)
        ]
        for branch in branches
    }
    accounts = {f"account{n}": {"roles": rng.choices(branches, k=3)} for n in range(users)}
    for _ in range(REQUESTS):
        account, allowed = f"account{rng.randrange(users)}", rng.random() < 0.8
        branch = rng.choice(accounts[account]["roles"]) if allowed else "archive"
        line = f"GET /{branch}/shelf{rng.randrange(10)}/{rng.getrandbits(20)}"
        checks.append(check(rng, line, {"x-account": account}, allowed=allowed))
    return Workload(rules, checks, {"accounts": accounts, "permissions": permissions})


def body(lines: int = 40) -> Workload:
    """A JSON body, of which every line is checked and summed."""
    budget = lines * 20_000
    rules = f"""
default allow := false

allow if {{
	http.method == "POST"
	not input.truncated_body
	every line in input.parsed_body.lines {{
		regex.match(`^97[89]-[0-9]{{10}}$`, line.isbn)
		line.copies <= 12
	}}
	sum([(line.copies * line.cents) | some line in input.parsed_body.lines]) <= {budget}
}}
"""
    rng, checks = random.Random(SEED), []
    for _ in range(REQUESTS):
        amounts = [(rng.randint(1, 12), rng.randint(500, 5000)) for _ in range(lines)]
        order = [
            {
                "isbn": f"978-{rng.getrandbits(32):010}",
                "copies": copies,
                "cents": cents,
                "remark": "hardback if in print",
            }
            for copies, cents in amounts
        ]
        allowed = sum(copies * cents for copies, cents in amounts) <= budget
        checks.append(check(rng, "POST /purchases", {}, allowed=allowed, body=json.dumps({"lines": order})))
    return Workload(rules, checks)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    make.__name__: make for make in (rbac, spiffe, jwt, routes, bigdata, body)
}


@dataclass
class Reloadable:
    """Several workloads behind one decision, in a policy that tells which generation it is."""

    parts: dict[str, Workload]

    def modules(self, generation: int) -> dict[str, str]:
        rules = f'\ndefault allow := false\n\nallow if http.headers["x-generation"] == "{generation}"\n'
        rules += "".join(f'\nallow := data.parts.{it}.allow if http.headers["x-part"] == "{it}"\n' for it in self.parts)
        parts = {f"{name}.rego": module(f"parts.{name}", part.rules) for name, part in self.parts.items()}
        return parts | {"policy.rego": module("istio.authz", rules)}

    def data(self) -> dict[str, Any]:
        return {key: value for part in self.parts.values() for key, value in part.data.items()}

    def checks(self) -> list[Check]:
        marked = [
            [replace(one, headers=one.headers | {"x-part": name}) for one in part.checks]
            for name, part in self.parts.items()
        ]
        return [one for turn in zip(*marked, strict=False) for one in turn]

    @staticmethod
    def probe(generation: int) -> Check:
        """Allowed by that generation alone."""
        return check(random.Random(SEED), "GET /", {"x-generation": str(generation)}, allowed=True)
