"""Seeded arguments for builtins: values of each type, and text in each builtin's own notation, slightly damaged.

They mostly keep clear of the differences that docs/builtins.md lists.
"""

import json
import random
from decimal import Decimal

from document_arguments import document_arguments

# fmt: off
STRINGS = [
    "", " ", "a", "b", "ab", "abc", "aaa", "A", "a,b,,c", ",", "a b", " a\t\n", "/", "a/b", "0", "1", "-1", "1.5", "007",
    "é", "ÀÉß", "İı", "ǅ", "ΣΑΣ", "世界", "a😀b", "e\u0301", "\u00a0x\u2003", "\x00", "<&>", '"', "\\", "true", "null",
    "%41", "a+b c", "YQ==", "YQ", "/w==", "_-8", "6162", "fF", "\U0010ffc3\U0010ffa9", "\U0010ff80", "\ufffd", "~",
]
INTEGERS = [0, 1, 2, 3, -1, -2, 7, 8, 10, 16, 64, 255, 1000]
LARGE = [2**31, 2**53 + 1, 2**62, -(2**62), 2**63 - 1, -(2**63), 2**63, 2**64 - 1, 2**64, 10**20, -(10**25)]
FRACTIONS = [0.5, -0.5, 1.5, 2.5, -2.5, 0.1, 0.2, 0.3, 3.14, 19.99, 0.001, 1234.5678, -0.1, 2.0, 0.30000000000000004]
# No double has these for its shortest text.
LONG = [Decimal(text) for text in (
    "0.10000000000000001", "-0.10000000000000001", "2.00000000000000000001", "1.99999999999999999999",
    "9007199254740992.5", "-18446744073709551615.5", "0.33333333333333333334",
)]
NOTATIONS = {
    "number": ["0", "-0", "+1", "1.5", ".5", "5.", "1e3", "1E-2", "1_000", "0x10", "0x1p4", "0b1", "1e", "Inf", "NaN", "1e-9999999", "12345678901234567890", "1,5", "١"],
    "json": ['{"a":[1,2.5,null]}', "[]", '"\\u00e9\\ud83d\\ude00"', '"\\ud83d"', "1e2", " true ", "1e9999999", "0.10000000000000001", '{"a":1,"a":2}', "-7"],
    "yaml": [
        "a: 1\nb: [x, y]\n", "- a\n- b: c\n  d: e\n", "a: &x {k: v}\nb: *x\n", "a: |\n  one\n  two\n", "'it''s'",
        "a: >-\n  one\n  two\n", "on: yes\n1: 0x1f\n", '"a\\tb"', "---\na: ~\n...\n", "# note\n", "? a\n: b\n",
        "a: 1\n---\nb: 2\n", "{a: b, c}", "a: !!str 1", "a:\n\t- b", "a: b: c", "[a, b", "*x", "a: 1\na: 2", "a: .inf",
        "b: {<<: {x: 1}, y: 2}", "\x07", "a: 2001-01-01",
        "[NO, y, True, <<]", "{x: 2, <<: {x: 1, z: 1}, <<: {z: 2}}", "  a:\nb: 1", "1\n---\n[", "! 1", "!!timestamp 2001-01-01",
        'a:\n  b: "one\ntwo"# note', "a:\n  b: [\n  x,\n{k: 1\n}]", "- 1e3\n- 1.50\n- 017",
    ],
    "yaml text": [
        "yes", "~", "1:30", "2001-01-01", "1e3", "0x1f", "- a", "a: b", "a #b", "#a", "it's", "'a", "a\nb", "a\n", "a\n\n",
        "\n", " a\nb", "a \nb", "---", "?", "a:", "[a]", "a\tb", "\u2028", "😀", "word " * 30 + "end", "x: y " * 30,
        "tab\t  word " * 12, "k" * 130, "a2", "a10", "a_", "B", "a1b", "a12", "a1-", "<<", "off", "a\tb\nc", "\ta\nb",
    ],
    "address": [
        "10.0.0.0/8", "10.1.2.3/24", "10.1.2.3", "10.1.3.0/24", "192.168.0.0/30", "0.0.0.0/0", "::/0", "2001:db8::/32",
        "2001:db8::1", "2001:db8::/126", "::ffff:10.1.2.3", "::ffff:10.0.0.0/104", "10.1.2.3/32", "010.1.2.3", "fe80::1%a",
        "::/80",
    ],
    "small network": ["10.0.0.0/30", "10.0.0.5/32", "2001:db8::/126", "::ffff:10.0.0.0/127", "10.0.0.0", "::/128"],
    "regex": [
        "a", "a*", "a+?", "^a.c$", "(a)(b)?", "(?i)É", "[a-c]+", "[^a]", r"\d+", r"\w+", r"\s", r"\b", r"\pL+", "a|ab", "",
        "(?P<n>a)", "[[:alpha:]]", "a{2}", "a{,2}", r"\Qa.\E", "(?s).", "(?m)^", "$", r"\x41", "(?=a)", r"\1", ",",
    ],
    "replacement": ["", "x", "$0", "$1", "${1}x", "$1x", "$n", "$$", "$", "${"],
    "glob": ["*", "**", "a*", "*b", "a/*", "a?c", "[a-c]", "[!a]", "{a,ab}", "{a*,b}", "a/**", r"\*", "*.*", "a,*,c", "", "?",
             "a/**/b", "a*a"],
    "overlap": ["a", "a*", "a+", ".*", "[a-c]+", "ab.", "b*a", ".", "[ab]c*", r"\.", ""],
    "template": ["{.*}", "a{[a-c]+}", "a/{b|c}", "{a{1,2}}", "a{}", "{{", "{(}"],
    "format": [
        "%s", "%v", "%d", "%5d|", "%-5s|", "%05d", "%o", "%q", "%f", "%.2f", "%8.3f", "%e", "%g", "%t",
        "%c", "%U", "%+d", "%%", "%s %s", "%[2]v %[1]v", "%.2s", "%", "%z", "% d", "%T", "plain",
    ],
    "version": [
        "1.0.0", "v1.0.0", "1.2.3", "1.10.0", "1.0.0-alpha", "1.0.0-alpha.1", "1.0.0-alpha.beta", "1.0.0-2", "1.0.0-11",
        "1.0.0+build.5", "1.0.0-rc.1+b", "1.0.0-01", "1.0.0+01", "1.0.0+",
        "01.0.0", "1.0", "1.0.0-", "1.0.0.0", "99999999999999999999.0.0",
    ],
    "amount": [
        "1", "10K", "10KB", "1.5Gi", "1.5GiB", "250m", "100M", "3mi", "1e3", "1e3Ki", "2E", "2Ei", "1e-3k", "-5M", "+.5k",
        '"7k"', "0.1", "1 K", "K", "5b", "0.00000000005", "12345678901234567890k", "1.1.1",
    ],
    "uuid": [
        "c2fc67c2-47f2-11ee-b67a-9f3619c7493f", "000003e8-48b9-21ee-b200-325096b39f47", "urn:uuid:" + "ab" * 4 +
        "-abab-4bab-cbab-" + "ab" * 6, "{00000000-0000-4000-8000-000000000000}", "38074DA40B0023EEFF07CA5096B39F47",
    ],
    "uri": [
        "https://user:pw@Example.com:8443/a%2Fb/c d?q=1&r=%zz#f%20g", "HTTP://[::1]:80/", "http://[fe80::1%25en0]/",
        "mailto:a@b.c", "//host/path", "///x", "/a/../b?", "a:b:c", "1a:b", "*", "http://é.example/é", "http://a%C3%A9/",
        "spiffe://cluster.local/ns/a", "file:/x", "http://a:b/", "?q", "#f", "http://h:/%41", "http://[1.2.3.4]/",
    ],
    "query": ["a=1&b=2&a=3", "a", "=", "a=%41+b", "a=1;b=2", "&&a=&", "%ff=%C3%A9", "a=b=c", "%", "a=%+1"],
    "duration": [
        "0", "1h30m", "-1.5s", "+.5ms", "1.h", "100ns", "1µs", "1μs", "2d", "1.5w", "1y2d3h", "0.1d", "1", "293y",
        "9223372036854775807ns", "-9223372036854775808ns", "0.3333333333333333333333h",
    ],
    "zone": [
        "", "UTC", "America/New_York", "Europe/London", "Asia/Kolkata", "Asia/Kathmandu", "Australia/Lord_Howe",
        "America/Sao_Paulo", "Etc/GMT+5", "US/Pacific", "europe/london", "Nowhere",
    ],
}
TIMES = [
    ("RFC3339", "2024-02-29T23:59:59.123456789123+05:30"), ("RFC3339", "1970-01-01T00:00:00Z"),
    ("RFC3339Nano", "2262-04-11T23:47:16,854775807Z"), ("RFC3339", "1677-09-21T0:12:44-00:00"),
    ("ANSIC", "Mon Jan  2 15:04:05 2006"), ("UnixDate", "tue FEB 13 01:02:03 PST 2024"),
    ("RubyDate", "Mon Jan 02 15:04:05 -0700 2006"), ("RFC822", "02 Jan 69 15:04 GMT+3"),
    ("RFC822Z", "02 Jan 68 15:04 +2400"), ("RFC850", "Monday, 02-Jan-06 15:04:05 CEST"),
    ("RFC1123", "Mon, 02 Jan 2006 15:04:05 UTC"), ("RFC1123Z", "Mon, 02 Jan 2006 15:04:05.5 +0100"),
    ("January 2, 2006 3:4:5 pm", "March 7, 2021 12:0:9 am"), ("2006-002 03PM", "2024-060 11PM"),
    ("_2006 __2 1", "_2023  45 2"), ("20060102150405.000 Z07", "20240131080910.250 -03"),
    ("2006 05,99 -07:00:00", "2001 07,5 +01:02:03"), ("2006 Z070000 Janet Month", "2001 Z Janet Month"),
]
INSTANTS = [
    0, -1, 1709251199123456000, 1706659200000000000, 1710052200000000000, 1709965800000000000, 1730525400000000000,
    1711845000000000000, 1729904400000000000, 4102444800500000000, -(10**18) - 5, 2**63 - 1, 2**63, 1.5,
]
FORMATS = {
    "date": ["2024-02-29", "2023-02-29"], "time": ["10:00:00", "10:00:00+01:00"], "date-time": ["2024-01-01T10:00:00Z"],
    "hostname": ["a-b.example.com", "-a"], "ipv4": ["10.0.0.1"], "ipv6": ["::1", "::ffff:1.2.3.4"],
    "email": ["a.b@example.com", "Ann Lee <a@b>", '"a b"@c (note)', "a@[10.0.0.1]", "g: a@b;"],
    "uri": NOTATIONS["uri"], "uri-reference": NOTATIONS["uri"], "uri-template": ["/a/{b}", "/a/{b"],
    "uuid": NOTATIONS["uuid"], "regex": NOTATIONS["regex"], "json-pointer": ["/a~0b", "/~"],
    "relative-json-pointer": ["0#", "1/a"], "unknown": ["a"],
}
# fmt: on
KEYS = ["a", "b", "c", "0", "a/b"]


class Set(list):
    """A Rego set of these items."""


def rego(value) -> str:
    if isinstance(value, Set):
        return "{" + ", ".join(map(rego, value)) + "}" if value else "set()"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(rego, value)) + "]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{rego(key)}: {rego(item)}" for key, item in value.items()) + "}"
    return str(value) if isinstance(value, Decimal) else json.dumps(value)


class Arguments(random.Random):
    def some(self, make, most=3) -> list:
        return [make() for _ in range(self.randint(0, most))]

    def damaged(self, text: str) -> str:
        if self.random() < 0.6:
            return text
        at = self.randint(0, len(text))
        return text[:at] + self.choice(["", "", *text, *"09 .-:%é"]) + text[at + self.randint(0, 1) :]

    def pick(self, notation: str) -> str:
        return self.choice(NOTATIONS[notation])

    def text(self, notation: str) -> str:
        return self.damaged(self.pick(notation))

    def string(self) -> str:
        return self.choice(STRINGS) + self.choice(["", "", self.choice(STRINGS)])

    def number(self):
        return self.choice(self.choice([INTEGERS, INTEGERS, LARGE, FRACTIONS, LONG]))

    def small(self):
        return self.choice([*INTEGERS[:-2], 1.5])

    def value(self, depth=2, sets=True, string=None):
        def inner():
            return self.value(depth - 1, sets, string)

        match self.randrange(8 if depth else 4):
            case 0:
                return self.choice([None, True, False])
            case 1:
                return self.choice([0, 1, 2, 7, 1.5]) if string else self.number()
            case 2 | 3:
                return (string or self.string)()
            case 4:
                return self.some(inner)
            case 5 if sets:
                return Set(self.some(inner))
        return {key: inner() for key in self.some(lambda: self.choice(KEYS))}

    def of_type(self, declared: dict):
        """A value of a type as `opa capabilities` declares it."""
        match declared["type"]:
            case "any":
                return self.of_type(self.choice(declared["of"])) if "of" in declared else self.value()
            case "array":
                return self.some(lambda: self.of_type(declared.get("dynamic", {"type": "any"})), 4)
            case "set":
                return Set(self.some(lambda: self.of_type(declared.get("of", {"type": "any"})), 4))
            case "object":
                keys = self.some(lambda: self.choice(KEYS), 4)
                return {key: self.of_type(declared["dynamic"]["value"]) for key in keys}
            case "string":
                return self.string()
            case "number":
                return self.number()
            case "boolean":
                return self.random() < 0.5
        return None

    def moment(self):
        instant = self.choice([*INSTANTS, self.randrange(2 * 10**18)])
        return self.choice([instant, [instant], *[[instant, self.pick("zone")]] * 4])

    def document(self):
        return {key: self.value(string=lambda: self.choice(KEYS)) for key in KEYS[:3]}

    def path(self):
        steps = self.some(lambda: self.choice(["a", "a", "b", "c", "0", "1", "-", "01", "a/b", 0]), 2)
        steps = [self.choice(KEYS[:3]), *steps]
        pointer = "/".join(str(step).replace("/", "~1") for step in steps)
        return self.choice([steps, pointer, "/" + pointer])

    def operation(self):
        kind = self.choice(["add", "add", "remove", "replace", "move", "copy", "test"])
        return {"op": kind, "path": self.path(), "from": self.path(), "value": self.choice(["a", 1, [1], {"a": 1}])}

    def graph(self):
        def vertices():
            return self.choice([list, Set])(self.some(lambda: self.choice("abcde")))

        return [{vertex: self.choice([vertices(), vertices(), None]) for vertex in "abcd"}, vertices()]

    def schema(self, depth=2):
        def inner():
            return self.schema(depth - 1)

        def several():
            return [inner(), inner()]

        types = ["string", "integer", "number", "object", "array", "null", "boolean"]
        keywords = {
            "type": lambda: self.choice([self.choice(types), self.sample(types, 3)]),
            "enum": lambda: self.sample(["a", 1, None, [], {"a": "<"}], self.randrange(3)),
            "const": lambda: self.choice(["a", 1]),
            "required": lambda: self.sample(KEYS, 2),
            "pattern": lambda: self.pick("regex"),
            "uniqueItems": lambda: True,
            "multipleOf": lambda: self.choice([2, 0.5, 0.1]),
            "dependencies": lambda: {"a": ["b"]},
        }
        for bound in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"):
            keywords[bound] = lambda: self.choice([1, 1.5, 2, 5000000])
        for counted in ("Length", "Items", "Properties"):
            keywords |= {end + counted: lambda: self.randrange(3) for end in ("min", "max")}
        if depth:
            nested = [
                "not",
                "if",
                "then",
                "else",
                "contains",
                "propertyNames",
                "additionalProperties",
                "additionalItems",
            ]
            keywords |= dict.fromkeys(nested, inner) | dict.fromkeys(["anyOf", "oneOf", "allOf"], several)
            keywords["items"] = lambda: self.choice([inner, several])()
            keywords["properties"] = lambda: {"a": inner(), "b": inner()}
            keywords["patternProperties"] = lambda: {"^[ab]": inner()}
        if depth < 2 and self.random() < 0.15:
            return self.choice([True, False, {"$ref": "#/definitions/d"}, {"$ref": "#named"}])
        schema = {name: keywords[name]() for name in self.sample(sorted(keywords), 3 + 2 * depth)}
        return schema | ({"definitions": {"d": {"$id": "#named", "type": "string"}}} if depth == 2 else {})

    def schema_case(self):
        if self.random() < 0.4:
            name = self.choice(sorted(FORMATS))
            return [json.dumps(self.damaged(self.choice(FORMATS[name]))), {"format": name}]
        return [json.dumps(self.value(sets=False, string=lambda: self.choice(KEYS))), self.schema()]

    def faulty_schema(self):
        draft = self.choice([{}, *({"$schema": f"http://json-schema.org/draft-0{n}/schema#"} for n in (4, 6, 7))])
        keyword = self.choice([*self.schema(), "title", "$id", "format"])
        return [draft | {keyword: self.choice([None, True, -1, 1.5, "(", [1], ["a", "a"], {"a": 1}, {}])}]

    def for_builtin(self, name: str, declared: list[dict]) -> list:
        """Now and then one argument has any type at all."""
        arguments = self.particular(name) or document_arguments(self, name) or [self.of_type(one) for one in declared]
        if self.random() < 0.1:
            arguments[self.randrange(len(arguments))] = self.value(1, string=lambda: self.choice(KEYS))
        return arguments

    def particular(self, name: str) -> list | None:
        text, string, small = self.text, self.string, self.small
        match name.split("."):
            case ["to_number"]:
                return [text("number")]
            case ["numbers", kind]:
                return [small() for _ in range(2 if kind == "range" else 3)]
            case ["bits", "lsh" | "rsh"] | ["format_int"]:
                return [self.number(), small()]
            case ["sum" | "product" | "max" | "min" | "sort"] if self.random() < 0.8:
                return [self.choice([list, Set])(self.some(self.number, 4))]
            case ["lt" | "lte" | "gt" | "gte" | "equal" | "neq" | "minus"] if self.random() < 0.5:
                return [self.number(), self.number()]
            case ["strings", "split_n"]:
                return [string(), self.choice(["", ",", "a", "ab"]), small()]
            case ["object", "subset"] if self.random() < 0.5:
                return [self.some(lambda: self.choice("abc"), 4), Set(self.some(lambda: self.choice("abc")))]
            case ["sprintf"]:
                if self.random() < 0.2:
                    return [self.choice(["%x", "%X", "%#x", "%b"]), [self.choice([*STRINGS, *INTEGERS, *LARGE])]]
                return [self.pick("format"), self.some(lambda: self.value(1), 2)]
            case ["json", "unmarshal" | "is_valid"]:
                return [text("json")]
            case ["json", "marshal_with_options"]:
                options = [("indent", " "), ("prefix", ">"), ("pretty", True), ("pretty", False), ("other", 1)]
                return [self.value(), dict(self.some(lambda: self.choice(options)))]
            case ["json", "filter" | "remove"]:
                return [self.document(), self.some(self.path)]
            case ["json", "patch"]:
                return [self.document(), [self.operation()]]
            case ["json", "match_schema"]:
                return self.schema_case()
            case ["json", "verify_schema"]:
                return self.faulty_schema()
            case ["yaml", "marshal"]:
                value = self.value(3, string=self.choice([None, lambda: text("yaml text")]))
                return [self.choice([value, {self.pick("yaml text"): value, self.pick("yaml text"): 1}])]
            case ["yaml", _]:
                return [text("yaml")]
            case ["net", "cidr_expand"]:
                return [self.pick("small network")]
            case ["net", "cidr_is_valid"]:
                return [text("address")]
            case ["net", "cidr_merge"]:
                return [self.some(lambda: self.pick("address"), 4)]
            case ["net", "cidr_contains_matches"]:
                return [self.choice([list, Set])(self.some(lambda: self.pick("address"), 2)) for _ in range(2)]
            case ["net", _]:
                return [text("address"), text("address")]
            case ["regex", "is_valid"]:
                return [text("regex")]
            case ["regex", "match" | "split"]:
                return [text("regex"), string()]
            case ["regex", "find_n" | "find_all_string_submatch_n"]:
                return [text("regex"), string(), small()]
            case ["regex", "replace"]:
                return [string(), text("regex"), text("replacement")]
            case ["regex", "globs_match"]:
                return [text("overlap"), text("overlap")]
            case ["regex", "template_match"]:
                return [self.pick("template"), string(), "{", "}"]
            case ["glob", "match"]:
                return [text("glob"), self.choice([None, [], ["/"], [",", "/"]]), self.choice(STRINGS)]
            case ["glob", "quote_meta"]:
                return [text("glob")]
            case ["graph", _]:
                return self.graph()
            case ["semver", kind]:
                return [text("version")] if kind == "is_valid" else [self.pick("version"), self.pick("version")]
            case ["units", _]:
                return [text("amount")]
            case ["uuid" | "uri" as notation, _]:
                return [text(notation)]
            case ["urlquery", "decode" | "decode_object"]:
                return [text("query")]
            case ["time", "parse_duration_ns"]:
                return [text("duration")]
            case ["time", "parse_ns"]:
                layout, written = self.choice(TIMES)
                return [layout, self.damaged(written)]
            case ["time", "parse_rfc3339_ns"]:
                return [self.damaged(self.choice(TIMES[:4])[1])]
            case ["time", "format"]:
                return [[self.choice(INSTANTS), self.pick("zone"), self.damaged(self.choice([*TIMES, [""]])[0])]]
            case ["time", "add_date"]:
                return [self.moment(), *(self.choice([0, 0, 0, 1, 1, -1, 13, 400]) for _ in range(3))]
            case ["time", "diff"]:
                return [self.moment(), self.moment()]
            case ["time", _]:
                return [self.moment()]
        return None
