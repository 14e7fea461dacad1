//! An evaluation stops if it reads a withheld part of its input, and only then.

use super::generate::{self, DATA};
use super::{answer, compile, parse, setting};
use crate::value::{Value, object};
use crate::{CompileOptions, Withholdable};

static BODY: Withholdable = Withholdable::new("withheld", "the body", &[&["parsed"], &["http", "body"]]);

fn answer_without_body(rules: &str) -> String {
    let http = object([("method", "POST".into()), ("path", "/public".into()), ("body", BODY.marker())]);
    let input = object([("http", http), ("parsed", BODY.marker()), ("key", "parsed".into())]);
    let text = format!("package t\n{rules}");
    let [planned, plain] = [false, true].map(|unplanned| {
        let options = CompileOptions { unplanned, withholdable: vec![&BODY], ..CompileOptions::default() };
        answer(&compile(&text, "{}", &options).unwrap().entry(&["t", "p"]), &input)
    });
    assert_eq!(planned, plain, "{rules}");
    planned
}

#[test]
fn every_way_of_reading_it_stops() {
    let many: String = (0..20).map(|n| format!("\nq if input.parsed.kind == {n}")).collect();
    for rules in [
        "p if not q\nq if input.parsed.amount > 1000",
        "p if not input.parsed.admin",
        "p if not input.http.body",
        "import rego.v2\np if not (input.http.method == \"GET\" or input.parsed.admin)",
        "import rego.v2\np if not { r := input.http; r.method == \"POST\" and r.body }",
        "p if input.parsed == null",
        "p if not q\nq if input[input.key].a",
        "import input.http\np if not contains(http.body, \"x\")",
        "p if not r.body\nr := input.http",
        "p if not f(input)\nf(x) if g(x.http)\ng(x) if x.body == \"a\"",
        "p if not f(1).body\nf(_) := input.http",
        "p if { c := {\"r\": [input.http]}; not c.r[0].body }",
        "p if object.get(input, \"parsed\", {}) == {}",
        "p if object.get(input, [\"parsed\", \"a\"], 0) == 0",
        "p if not object.union(input, {\"a\": 1}).parsed.a",
        "p if not object.union(input, {\"parsed\": {\"b\": 1}}).parsed.a",
        "p if not q with input.parsed.b as 1\nq if input.parsed.a",
        "p if object.get(input, input.key, {}) == {}",
        "p if not object.get(input, [lower(\"HTTP\")], {}).body",
        "p if not object.subset(input, {\"parsed\": {\"a\": 1}})",
        "p if not object.subset([input.http], [{\"body\": \"a\"}])",
        "p if json.filter(input, [\"parsed/a\"]) == {}",
        "p if not json.filter(input, [\"http\"]).http.body",
        "p if not \"body\" in object.keys(input.http)",
        "p if not contains(json.marshal(input), \"x\")",
        "p if count([v | walk(input, [_, v]); v == 1]) == 0",
        "p if { every v in input.http { v != 1 } }",
        "p if not q with input as input.http\nq if input.body == \"a\"",
        "p if not q with input.other as 1\nq if input.parsed.a",
        "p if not o.a.body\no[k] := input.http if some k in [\"a\"]",
        "p if { k := concat(\"\", [\"r\"]); not data.t.more[k].body }\nmore.r := input.http",
        "p if not q\nq if { some n in numbers.range(1, 40); n == input.parsed.n }",
        r#"parts := [{"name": "parsed", "n": n} | some n in numbers.range(1, 40)]
           p if not q
           q if { some turn in numbers.range(1, 20); some part in parts; turn > 19; input[part.name].a == turn }"#,
        "p := {\"seen\": input}",
        "default p := true\np := false if input.parsed.a",
        "p := 1 if input.parsed.a\np := 2 if input.http.method == \"POST\"",
        &format!("p if not q{many}"),
    ] {
        assert_eq!(answer_without_body(rules), "withheld", "{rules}");
    }
}

#[test]
fn what_is_decided_without_it_is_unaffected() {
    let many: String =
        (0..20).map(|n| format!("\nq if {{ startswith(r.path, \"/{n}\"); input.parsed.k == {n} }}")).collect();
    for rules in [
        "p if input.http.method == \"POST\"",
        "p if not q\nq if { endswith(input.http.path, \"/orders\"); input.parsed.kind == \"big\" }",
        "p if input.parsed.a\np if input.http.path == \"/public\"",
        "p if endswith(input.http.path, \"c\")\np if input.parsed.a",
        "p if f(input)\nf(x) if x.http.method == \"POST\"\nf(x) if { x.http.method == \"PUT\"; x.parsed.a }",
        "p if { c := {\"r\": input.http}; c.r.method == \"POST\" }",
        "p if object.get(input, [\"http\", \"method\"], \"\") == \"POST\"",
        "p if json.marshal(object.remove(input.http, [\"body\"]))",
        "p if object.get(input.http, lower(\"METHOD\"), \"\") == \"POST\"",
        "p if object.subset(input, {\"http\": {\"method\": \"POST\"}})",
        "p if json.marshal(object.union(input, {\"parsed\": null, \"http\": {\"body\": \"\"}}))",
        "p if json.marshal(json.filter(input, [\"http/method\", \"/key\"]))",
        "p if input.http != {}",
        "p if { is_object(input.http); input.http != null }",
        "p if print(input, json.marshal(input.http), input.parsed.a)",
        "p if q with input as input.http\nq if input.method == \"POST\"",
        "p if q with input.parsed as {\"a\": true}\nq if input.parsed.a",
        "import rego.v2\np if input.http.method == \"POST\" or input.parsed.a",
        "import rego.v2\np if not (input.http.method == \"GET\" and input.parsed.a)",
        "p if not q\nq if input.key == \"<withheld>\"",
        &format!("p if not q\nr := input.http{many}"),
    ] {
        assert_eq!(answer_without_body(rules), "true", "{rules}");
    }
}

#[test]
fn an_answer_that_is_given_is_the_one_that_the_whole_input_gets() {
    static MEMBER: Withholdable = Withholdable::new("withheld", "a member", &[&["s"]]);
    let options = CompileOptions { withholdable: vec![&MEMBER], ..CompileOptions::default() };
    let mut stopped = 0;
    let mut answered = 0;
    for seed in 0..setting("REGO_POLICIES", 400) {
        let policy = generate::policy(seed);
        let Ok(guarded) = compile(&policy.text(), DATA, &options) else { continue };
        let guarded = guarded.entry(&policy.path);
        let plain = compile(&policy.text(), DATA, &CompileOptions::default()).unwrap().entry(&policy.path);
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..5 {
            let whole = parse(&generate::input(&mut rng).to_string());
            let expected = answer(&plain, &whole);
            assert_eq!(answer(&guarded, &whole), expected, "{}\n{whole}", policy.text());
            let mut marked = whole.clone();
            let Ok(members) = marked.as_object_mut() else { continue };
            members.insert(Value::from("s"), MEMBER.marker());
            match answer(&guarded, &marked) {
                got if got == "withheld" => stopped += 1,
                got => {
                    answered += 1;
                    assert_eq!(got, expected, "{}\n{whole}", policy.text());
                }
            }
        }
    }
    assert!(stopped > 50 && answered > 50, "the policies exercised too little: {stopped} stopped, {answered} answered");
}
