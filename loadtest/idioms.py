"""Ways of writing Rego that are quick in OPA only because of how it evaluates, each over data of any size."""

import functools
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from checks import check
from workloads import SEED, Workload

Data = dict[str, Any]
UUID = "123e4567-e89b-12d3-a456-426614174000"
MATCH_ANY = """
allow if {
	some pattern in data.patterns
	regex.match(pattern, http.path)
}
"""


def records(count: int) -> list[Data]:
    return [{"name": f"u{n}", "team": f"t{n % 100}", "roles": [f"r{n % 50}", f"r{n % 7}"]} for n in range(count)]


def listed(count: int) -> Data:
    return {"users": records(count)}


@functools.lru_cache(maxsize=2)
def by_name(count: int) -> Data:
    return {"users": {user["name"]: user for user in records(count)}}


def with_grants(count: int) -> Data:
    teams = max(1, count // 10)
    users = [user | {"team": f"t{n % teams}"} for n, user in enumerate(records(count))]
    return {"users": users, "grants": [{"team": f"t{n % teams}", "method": "GET", "area": n} for n in range(count)]}


def names(count: int) -> Data:
    return {"names": [f"u{n}" for n in range(count)]}


def organisation(count: int) -> Data:
    return {"org": {f"u{n}": [f"u{k}" for k in range(5 * n + 1, min(count, 5 * n + 6))] for n in range(count)}}


def patterns(form: str) -> Callable[[int], Data]:
    return lambda count: {"patterns": [form.replace("N", str(n)) for n in range(count)]}


def user_paths(size: int) -> tuple[str, str]:
    return f"/u{min(size, 3000) - 1}", "/nobody"


@dataclass
class Idiom:
    size: int
    data: Callable[[int], Data]
    rules: str
    """UPSTREAM stands for the URL of a server that answers every request with 200."""
    paths: Callable[[int], tuple[str, str]] = user_paths
    """One that is allowed, and one that is denied."""
    grows_headers: bool = False

    def workload(self, size: int, upstream: str) -> Workload:
        rng = random.Random(SEED)
        headers = {f"x-extra-{n}": "value" for n in range(size if self.grows_headers else 0)}
        allowed, denied = self.paths(size)
        checks = [
            check(rng, f"GET {allowed}", headers, allowed=True),
            check(rng, f"GET {denied}", headers, allowed=False),
        ]
        rules = "\ndefault allow := false\n" + self.rules.replace("UPSTREAM", upstream)
        return Workload(rules, checks, self.data(size))


IDIOMS = {
    "one-key-of-an-object-rule": Idiom(
        100_000,
        by_name,
        """
teams[name] := user.team if {
	user := data.users[name]
	user.team != http.method
}

allow if teams[input.parsed_path[0]]
""",
    ),
    "one-member-of-a-set-rule": Idiom(
        100_000,
        by_name,
        """
known contains name if {
	some name, user in data.users
	user.team != http.method
}

allow if known[input.parsed_path[0]]
""",
    ),
    "walk": Idiom(
        100_000,
        by_name,
        """
allow if {
	walk(data.users, [_, value])
	value == input.parsed_path[0]
}
""",
    ),
    "group-by": Idiom(
        3000,
        listed,
        """
members[team] := names if {
	team := data.users[_].team
	team != http.method
	names := [user.name | user := data.users[_]; user.team == team]
}

allow if {
	some names in members
	input.parsed_path[0] in names
}
""",
    ),
    "scan": Idiom(
        10_000,
        listed,
        """
allow if {
	some user in data.users
	user.name == input.parsed_path[0]
}
""",
    ),
    "membership": Idiom(10_000, names, "\nallow if data.names[_] == input.parsed_path[0]\n"),
    "reachable": Idiom(
        10_000, organisation, '\nallow if input.parsed_path[0] in graph.reachable(data.org, {"u0", http.method})\n'
    ),
    "uuid-routes": Idiom(
        1000,
        patterns("(?i)^/svcN/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/[^/]{1,64}$"),
        MATCH_ANY,
        lambda size: (f"/svc{size - 1}/{UUID}/x", "/none"),
    ),
    "long-segment-routes": Idiom(
        100,
        patterns("^/[^/]{1,255}/[^/]{1,255}/svcN(/.*)?$"),
        MATCH_ANY,
        lambda size: (f"/a/b/svc{size - 1}/c", "/a/b/none"),
    ),
    "print": Idiom(
        2,
        lambda _: {},
        """
allow if {
	print("request:", input)
	input.parsed_path[0] != "nobody"
}
""",
        grows_headers=True,
    ),
    "several-keys": Idiom(
        10_000,
        by_name,
        """
granted[name][role] := user.team if {
	user := data.users[name]
	some role in user.roles
	role != http.method
}

allow if {
	some role in ["r0", "r1", "r2", "r3", "r4", "r5", "r6"]
	granted[input.parsed_path[0]][role]
}
""",
    ),
    "pair-in-a-set-rule": Idiom(
        10_000,
        by_name,
        """
permitted contains [name, method] if {
	data.users[name]
	some method in ["GET", "HEAD"]
	method != http.host
}

allow if permitted[[input.parsed_path[0], http.method]]
""",
    ),
    "key-under-not": Idiom(
        10_000,
        by_name,
        """
suspended contains name if {
	some name, user in data.users
	user.team == http.method
}

allow if {
	not suspended[input.parsed_path[0]]
	data.users[input.parsed_path[0]]
}
""",
    ),
    "rule-without-input": Idiom(
        10_000,
        listed,
        """
by_name[user.name] := user if some user in data.users

allow if by_name[input.parsed_path[0]].team
""",
    ),
    "table-in-a-body": Idiom(
        10_000,
        listed,
        """
allow if {
	teams := {user.name: user.team | some user in data.users}
	teams[input.parsed_path[0]]
}
""",
    ),
    "join": Idiom(
        10_000,
        with_grants,
        """
allow if {
	some user in data.users
	user.name == input.parsed_path[0]
	some grant in data.grants
	grant.team == user.team
	grant.method == http.method
}
""",
    ),
    "sends-after-a-scan": Idiom(
        30_000,
        listed,
        """
allow if {
	found := [user | some user in data.users; endswith(user.name, input.parsed_path[0])]
	every number in numbers.range(1, 100) {
		url := sprintf("UPSTREAM/%d/%d", [count(found), number])
		http.send({"method": "GET", "url": url}).status_code == 200
	}
	count(found) > 0
}
""",
    ),
}
