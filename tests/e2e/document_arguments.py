"""Seeded arguments for the builtins that read a whole document: GraphQL, a Go template, or a request to sign."""

import random
import re

from processes import ROOT

GRAPHQL_CASES = ROOT / "crates/rego/src/builtins/graphql/tests"
GRAPHQL_TOKEN = re.compile(r'""".*?"""|"(?:\\.|[^"])*"|#.*|\.\.\.|[\w.+-]+|\S')
ASIDES = ["# note\n", "#\n# two\r\n", '"About"', '""', '"""\n    one\n      two \\""" \n\n  """', '"""  a\n b"""', ","]
# Short, since `graphql.parse` gives its schema back.
SMALL_SCHEMA = 'type Query { "Says it" echo(int: Int = 1, json: Json): Json } scalar Json'
SMALL_QUERIES = [
    "{ a: echo(int: 1, json: {b: [true, null]}) }",
    "query Q($a: Int = 2) { ...F } fragment F on Query { echo(int: $a) @skip(if: false) }",
    "{ ... on Query { __typename } }",
]

# fmt: off
TEMPLATES = [
    "{{.a}} and {{.b.c}}", "{{.}}", "{{ .missing.deeper }}", "a  {{- .a -}}  b {{/* note */}}", "<no value> {{.c}}",
    "{{if .a}}yes{{else if .b}}maybe{{else}}no{{end}}", "{{with .a}}{{.}} {{$.b}}{{else with .b}}{{.}}{{end}}",
    "{{range $i, $v := .a}}{{if $i}},{{end}}{{$i}}={{$v}}{{else}}none{{end}}", "{{range .a}}{{.a}}{{end}}",
    "{{range $n := 5}}{{if eq $n 1}}{{continue}}{{end}}{{if gt . 2}}{{break}}{{end}}{{.}}{{end}}",
    "{{$x := .a}}{{if .b}}{{$x = .b}}{{end}}{{$x}}", '{{eq .a "1" .b}}', "{{eq .a 1}}", "{{ne .a nil}}",
    "{{lt .a .b}} {{ge .a .b}}", "{{and .a .b}} {{or .a .b | not}}", "{{len .a}}", '{{index . "a"}} {{index . "z"}}',
    '{{(index . "b").c}}', '{{slice "héllo" 1 3}}', "{{print .a .b 1 2}}{{println .a .b}}", "{{html .a}} {{urlquery .a}}",
    '{{.a | printf "%-4s|%03d|%v" "x" 7}}', '{{"a\\tb" | len}} {{`raw`}}', "{{.a .b}}", "{{.a", "{{if .a}}", "{{end}}",
    "{{$x}}", "{{upper .a}}", "{{}}", "{{nil}}", "{{break}}", '{{.a | "x"}}',
]
TEMPLATE_VALUES = [
    "", "1", "x <y> & 'z'", "é", 0, 1, 10, 2.5, True, False, None, [], {}, ["p", 2, None], [{"a": 1}, {}], {"c": "d", "b": [1]},
]
URLS = [
    "https://example.com", "https://example.com:8443/a/b?z=1&a=b c", "https://user@Example.com/a b/é%2F", "/a%2fb/(c)",
    "https://example.com/%zz", "mailto:a",
]
# fmt: on


def graphql_cases(file: str) -> list[str]:
    return [line.split(" ", 1)[1] for line in (GRAPHQL_CASES / file).read_text().splitlines()]


def graphql_document(chance: random.Random, documents: list[str]) -> str:
    """One of them, often with tokens dropped, swapped for others or added."""
    tokens = GRAPHQL_TOKEN.findall(chance.choice(documents))
    others = tokens + GRAPHQL_TOKEN.findall(chance.choice(documents))
    for _ in range(chance.choice([0, 1, 1, 2])):
        position = chance.randrange(len(tokens) + 1)
        added = chance.choice([[], [chance.choice(others)], [chance.choice(others)], [chance.choice(ASIDES)]])
        tokens[position : position + chance.randrange(2)] = added
    for _ in range(chance.randrange(4)):
        tokens.insert(chance.randrange(len(tokens) + 1), chance.choice(ASIDES[:2]))
    return " ".join(tokens)


def request_to_sign(chance: random.Random) -> list:
    def some(members: dict) -> dict:
        return {name: chance.choice(values) for name, values in members.items() if chance.random() < 0.4}

    headers = some({"Host": ["other"], "X-B": [" a  b ", 1], "a": ["é"], "User-Agent": ["u"], "x-amz-date": ["1"]})
    request = {"method": chance.choice(["get", "POST"]), "url": chance.choice(URLS)}
    request |= some({"headers": [headers], "body": [{"b": "<", "a": [1]}, None], "raw_body": ["a", 1], "cache": [1]})
    config = {"aws_access_key": "ID", "aws_secret_access_key": "made up", "aws_region": "eu-west-1"}
    config |= {"aws_service": chance.choice(["s3", "glacier", "execute-api"])}
    config |= some({"aws_session_token": ["token", "", 1], "disable_payload_signing": [True, False]})
    if chance.random() < 0.2:
        chance.choice([request, config]).update(some({"other": [1], "url": [1], "disable_payload_signing": [1]}))
    return [request, config, chance.choice([0, -1, 1709251199123456000, 1709251199123456000, 2**63 - 1, 1.5])]


def document_arguments(chance: random.Random, name: str) -> list | None:
    match name:
        case "graphql.is_valid":
            return [
                graphql_document(chance, graphql_cases("queries.txt")),
                (GRAPHQL_CASES / "shop.graphql").read_text(),
            ]
        case "graphql.parse" | "graphql.parse_and_verify":
            return [graphql_document(chance, SMALL_QUERIES), SMALL_SCHEMA]
        case "graphql.parse_query":
            return [graphql_document(chance, graphql_cases("queries.txt"))]
        case "graphql.parse_schema" | "graphql.schema_is_valid":
            return [graphql_document(chance, graphql_cases("schemas.txt"))]
        case "providers.aws.sign_req":
            return request_to_sign(chance)
        case "strings.render_template":
            return [chance.choice(TEMPLATES), {key: chance.choice(TEMPLATE_VALUES) for key in chance.sample("abc", 2)}]
    return None
