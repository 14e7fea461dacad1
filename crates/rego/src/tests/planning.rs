//! The index, precomputed rules and pruned input change no answer.

use super::generate::{self, DATA};
use super::{answer, compile, parse, setting};
use crate::value::{self, Value, as_str};
use crate::{CompileOptions, Reads};

/// Only as much of `input` as `reads` asks for.
pub fn pruned(input: &Value, reads: &Reads) -> Value {
    let members = match (input, reads) {
        (Value::Object(members), _) => members,
        (Value::Array(_), Reads::Fields(_)) => return Value::new_array(),
        (Value::Array(items), Reads::Items(reads)) => {
            return items.iter().map(|item| pruned(item, reads)).collect::<Vec<_>>().into();
        }
        _ => return input.clone(),
    };
    let read = |(key, member): (&Value, &Value)| Some((key.clone(), pruned(member, reads.field(as_str(key)?)?)));
    value::object(members.iter().filter_map(read))
}

#[test]
fn planning_changes_no_answer() {
    let mut indexed = 0;
    let mut cut = 0;
    for seed in 0..setting("REGO_POLICIES", 600) {
        let policy = generate::policy(seed);
        let mut rng = fastrand::Rng::with_seed(seed);
        let Ok(planned) = compile(&policy.text(), DATA, &CompileOptions::default()) else { continue };
        let plain =
            compile(&policy.text(), DATA, &CompileOptions { unplanned: true, ..CompileOptions::default() }).unwrap();
        let planned = planned.entry(&policy.path);
        let plain = plain.entry(&policy.path);
        indexed += planned.plan().rules.iter().filter(|rule| !rule.indexed_by.is_empty()).count();
        for _ in 0..10 {
            let whole = parse(&generate::input(&mut rng).to_string());
            let part = pruned(&whole, planned.reads());
            cut += usize::from(part != whole);
            assert_eq!(answer(&planned, &part), answer(&plain, &whole), "{}\n{whole}", policy.text());
        }
    }
    assert!(indexed > 0 && cut > 1000, "the policies exercised too little: {indexed} indexed, {cut} inputs cut");
}

#[test]
fn of_the_items_of_an_array_only_the_named_members_are_read() {
    let whole = parse(r#"{"xs": [{"a": 1, "b": [{"c": 2, "d": 3}], "e": 4}, {"a": false, "e": 5}, [6], 7, {}]}"#);
    for (rules, kept) in [
        ("p := [x.a | some x in input.xs]", r#"[{"a": 1}, {"a": false}, [], 7, {}]"#),
        ("p := [n | input.xs[n].a]", r#"[{"a": 1}, {"a": false}, [], 7, {}]"#),
        ("p := [1 | some _ in input.xs]", "[{}, {}, [], 7, {}]"),
        ("p if every x in input.xs { not x.e == 9 }", r#"[{"e": 4}, {"e": 5}, [], 7, {}]"#),
        ("p := [f(x) | some x in input.xs]\nf(x) := [y.c | some y in x.b]", r#"[{"b": [{"c": 2}]}, {}, [], 7, {}]"#),
    ] {
        let policy = compile(&format!("package t\n{rules}"), "{}", &CompileOptions::default()).unwrap();
        let entry = policy.entry(&["t", "p"]);
        let part = pruned(&whole, entry.reads());
        assert_eq!(part["xs"], parse(kept), "{rules}");
        assert_eq!(answer(&entry, &part), answer(&entry, &whole), "{rules}");
    }
    for rules in [
        "p := [x | some x in input.xs; x.a]",
        "p := [x[0] | some x in input.xs]",
        "p := [count(input.xs), [x.a | some x in input.xs]]",
        "p := [[x.a | some x in input.xs], input.xs[1]]",
        "p := [y | some x in input.xs; y := input.a with input as x]",
        "p contains x if some x in input.xs",
        "one := x if some x in input.xs\np := one.a",
    ] {
        let policy = compile(&format!("package t\n{rules}"), "{}", &CompileOptions::default()).unwrap();
        assert_eq!(pruned(&whole, policy.entry(&["t", "p"]).reads()), whole, "{rules}");
    }
}

#[test]
fn every_kind_of_guard_is_indexed_and_changes_no_answer() {
    let tests = [
        r#"input.s == "ab""#,
        r#"input.s in {"a", "b", 1}"#,
        r#"startswith(input.s, "a")"#,
        r#"startswith(input.s, "ab")"#,
        r#"glob.match("a*", [], input.s)"#,
        r#"regex.match(`^ab?$`, input.s)"#,
        r#"regex.match(`^ab*`, input.s)"#,
        r#"regex.match(`^b|x`, input.s)"#,
        r#"input.xs = [1, _]"#,
        r#"input.xs[0] == "a""#,
        r#"upper_s == "A""#,
        r#"upper_s == "AB""#,
        r#""a" in input.xs"#,
        "1 in input.m",
        "input.n == 1.0",
        "input.n == 2",
        "input.n == 0 or input.n in {2, 3}",
        r#"input.n == 0 or input.s == "a""#,
        r#"{ input.s == "b"; input.n == 1 } or input.s == "x" and input.flag"#,
        r#"startswith(input.s, "b") or input.s == "a""#,
        "input.flag == false",
        "input.flag == true",
        "input.b == null",
        "input.b in [0, [1]]",
        "data.d.flag == false",
        "data.d.flag == 1",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    let rule = |number| {
        format!("p contains {number} if {{ {}; {} }}\n", rng.choice(tests).unwrap(), rng.choice(tests).unwrap())
    };
    let text =
        format!("package t\nimport rego.v2\nupper_s := upper(input.s)\n{}", (0..400).map(rule).collect::<String>());
    let [planned, plain] = [false, true].map(|unplanned| {
        compile(&text, DATA, &CompileOptions { unplanned, ..CompileOptions::default() }).unwrap().entry(&["t", "p"])
    });
    let subjects = [
        "input.b",
        "input.flag",
        "input.m",
        "input.n",
        "input.s",
        "input.xs",
        "input.xs[0]",
        "data.d.flag",
        "data.t.upper_s",
    ];
    assert_eq!(planned.plan().rules[0].indexed_by, subjects);
    for _ in 0..300 {
        let input = parse(&generate::input(&mut rng).to_string());
        assert_eq!(answer(&planned, &input), answer(&plain, &input), "{input}");
    }
}

#[test]
fn only_what_is_read_is_asked_for() {
    let text = r#"package t
        http := input.request.http
        header(request, name) := request.headers[name]
        p if { http.method == "GET"; header(http, "x") == object.get(input, ["source", "name"], "") }
        test_p if p with input as input"#;
    let plan = compile(text, "{}", &CompileOptions::default()).unwrap().entry(&["t", "p"]).plan();
    let paths: Vec<&str> = plan.input.iter().map(|(path, _)| path.as_str()).collect();
    assert_eq!(paths, ["input.request.http.headers", "input.request.http.method", "input.source.name"]);
}

#[test]
fn a_rule_that_reads_the_clock_is_not_computed_at_load() {
    let policy =
        compile("package t\np := [a, b]\na := count(data.d)\nb := time.now_ns()", DATA, &CompileOptions::default())
            .unwrap();
    let plan = policy.entry(&["t", "p"]).plan();
    let constant: Vec<&str> =
        plan.rules.iter().filter(|rule| rule.varies.is_none()).map(|rule| rule.name.as_str()).collect();
    assert_eq!(constant, ["data.t.a"]);
}

#[test]
fn an_or_is_indexed_by_what_all_its_sides_test() {
    let rule = |n| format!("p contains {n} if input.a == {n} and input.b == {n} or input.a == -{n}\n");
    let text = format!("package t\nimport rego.v2\n{}", (1..20).map(rule).collect::<String>());
    let entry = compile(&text, "{}", &CompileOptions::default()).unwrap().entry(&["t", "p"]);
    assert_eq!(entry.plan().rules[0].indexed_by, ["input.a"]);
    assert_eq!(answer(&entry, &parse(r#"{"a": -7}"#)), "[7]");
}
