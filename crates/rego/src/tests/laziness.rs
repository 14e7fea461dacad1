//! Work that OPA does not do is not done here either. It is counted in steps, and never timed.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::json;

use super::{HOST, answer, compile, generate, parse, setting, tables};
use crate::builtins::{Answer, PendingAnswer};
use crate::value::{Data, Value, json};
use crate::{CompileOptions, Entry, EvalError, Observed, Policy, Scheduler, Source};

/// Counts how often it is polled, which is once in a few dozen steps.
#[derive(Default)]
struct Polls(Cell<usize>);

impl Scheduler for Polls {
    fn poll(&self) -> Result<(), EvalError> {
        self.0.set(self.0.get() + 1);
        Ok(())
    }

    fn grant(&self, _: usize) -> Result<usize, EvalError> {
        Ok(usize::MAX)
    }

    fn wait(&self, _: &Value, _: PendingAnswer) -> Result<Answer, EvalError> {
        Err(EvalError::Offline("a builtin that waits"))
    }
}

fn users(count: usize) -> String {
    let user = |n| json!({"name": format!("u{n}"), "team": format!("t{}", n / 4), "roles": [format!("r{n}"), "all"]});
    let by_name: serde_json::Value = (0..count).map(|n| (format!("u{n}"), user(n))).collect();
    let each = |form: &str| (0..count).map(|n| form.replace('N', &n.to_string())).collect::<Vec<_>>();
    let rows: Vec<_> = (0..count).map(user).collect();
    json!({"users": by_name, "rows": rows, "names": each("uN"), "routes": each("^/svcN/"), "other": 1}).to_string()
}

fn policy(rules: &str, data: &Data, options: &CompileOptions) -> Policy {
    let source = Source::new("t.rego", format!("package t\n{rules}"));
    Policy::compile(&HOST, &[source], data.clone(), options).unwrap_or_else(|errors| panic!("{errors}"))
}

fn polls_to_hold(entry: &Entry, rules: &str) -> usize {
    let input = parse(r#"{"user": "u99", "team": "t24", "role": "r99", "path": "/svc99/a", "users": ["no", "u99"]}"#);
    let polls = Rc::new(Polls::default());
    let attempt = entry.attempt(&input, &Arc::default(), Observed::default(), polls.clone());
    assert_eq!(attempt.outcome, Ok(Some(true.into())), "{rules}");
    polls.0.get()
}

fn both_forms(count: usize) -> [Data; 2] {
    let text = users(count);
    [parse(&text).into(), Data::pack_json(text.as_bytes(), usize::MAX).unwrap()]
}

#[test]
fn a_lookup_does_not_go_over_the_data() {
    let idioms = [
        "q[n] := u.team if { u := data.users[n]; u.team != input.path }\np if q[input.user]",
        "q contains n if { some n, u in data.users; u.team != input.path }\np if q[input.user]",
        "q contains n if { some n, u in data.users; u.team == input.path }\np if not q[input.user]",
        "q contains u.name if { some u in data.rows; u.team != input.path }\np if input.user in q",
        "q[u.team][u.name] := 1 if { some u in data.rows; input.path }\np if q[input.team][input.user]",
        "q[u.team] contains u.name if { some u in data.rows; input.path }\np if q[input.team][input.user]",
        "q contains [n, r] if { r := data.users[n].roles[_]; input.path }\np if q[[input.user, _]]",
        r#"q contains {"n": n, "t": u.team} if { some n, u in data.users; input.path }
           p if q[{"n": input.user, "t": input.team}]"#,
        "q[n] := 1 if { data.users[n]; input.path }\nq.extra := 2\np if q[input.user]",
        "q[[a, b]] := 1 if { data.users[a]; data.users[b] }\np if q[[input.user, input.user]]",
        "p if { some u in data.rows; upper(u.name) == upper(input.user) }",
        "p if { some u in data.users; input.role in u.roles }",
        "p if { some u in data.users; u.name in input.users }",
        "p if data.names[_] == input.users[_]",
        "p if not input.path in data.names",
        "users := data.users\np if { count(users) > 1; object.get(users, input.user, {}).team == input.team }",
        "p if { walk(data.users, [_, v]); v == input.role }",
        "p if { walk(data.rows, [path, input.role]); path == [99, \"roles\", 0] }",
        "p if { some route in data.routes; regex.match(route, input.path) }",
        "p if { teams := {u.name: u.team | some u in data.rows}; teams[input.user] == input.team }",
        "q := {u.name | some u in data.rows}\np if \"u99\" in q\np if \"nobody\" in q",
        "all := data.users\np if { all.u1.team == \"t0\"; all[input.user] }\np if all.u1.team == \"t1\"",
        "p if object.get(data.users, [input.user, \"roles\", 0], 0) == input.role",
        "f(name) if { some u in data.rows; u.name == name }\np if f(input.user)",
        "q := {u.name | some u in data.rows}\np if q[input.user] with data.other as 2 with time.now_ns as 1",
    ];
    for data in both_forms(400) {
        for rules in idioms {
            let entry = policy(rules, &data, &CompileOptions::default()).prepare(&["t", "p"]).unwrap();
            assert!(polls_to_hold(&entry, rules) <= 2, "{rules}");
        }
    }
}

#[test]
fn a_join_grows_as_its_tables_do() {
    let rows = "rows := [u | some u in data.rows; input.path]\nnames := [u.name | some u in rows]\n";
    let joins = [
        "q[t] := [u.name | u := data.rows[_]; u.team == t] if { t := data.rows[_].team; input.path }",
        "q[t] := {u.name | some u in rows; u.team == t} if t := rows[_].team",
        "q contains [a.name, b.name] if { some a in rows; some b in rows; a.team == b.team }",
        "q[k] := count([u | some u in rows; u.roles[1] == k]) if k := rows[_].roles[1]",
        "r contains s if some s in split(concat(\",\", names), \",\")\nq contains n if { some n in names; n in r }",
        "q contains n if { by := {u.name: u | some u in rows}; some n in names; some m in names; by[m].name == n }",
        "size(t) := count([1 | some u in rows; t == lower(u.team)])\nq contains size(u.team) if some u in rows",
        "q contains u.name if { some u in rows; u.name in {v.name | some v in rows} }",
        "q[t] := [n | some n, u in data.users; concat(input.path, [u.team]) == t] if t := rows[_].team",
    ];
    for (small, large) in both_forms(100).iter().zip(&both_forms(400)) {
        for join in joins {
            let rules = format!("{rows}{join}\np if count(q) > 0");
            let [few, many] = [small, large]
                .map(|data| polls_to_hold(&policy(&rules, data, &CompileOptions::default()).entry(&["t", "p"]), join));
            assert!(many < 6 * few, "{join}: {few} polls, then {many}");
        }
    }
}

#[test]
fn data_that_is_only_looked_into_stays_packed() {
    let [_, data] = both_forms(400);
    let prepare = |rules| {
        let options = CompileOptions { memory: Some(32 << 10), ..CompileOptions::default() };
        policy(rules, &data, &options).prepare(&["t", "p"]).map_err(|errors| errors.to_string())
    };
    let looks = "p if { all := data.users; all[input.user].team; count(all) > 1; some u in all; u.team > input.team }";
    polls_to_hold(&prepare(looks).unwrap(), looks);
    let refusal = prepare("p if object.union(data.users, input)").err().unwrap();
    assert!(refusal.starts_with("t.rego:2: rego_unsupported_error: data.users is used whole"), "{refusal}");
}

#[test]
fn a_rule_that_cannot_be_computed_at_load_is_refused() {
    let options = CompileOptions { memory: Some(1 << 20), ..CompileOptions::default() };
    let refusal = |rules: &str| {
        let policy = compile(&format!("package t\n{rules}"), r#"{"xs": [1, 2]}"#, &options).unwrap();
        policy.prepare(&["t", "p"]).err().map(|errors| errors.to_string())
    };
    let large = "q contains [a, b] if { some a in numbers.range(1, 999); some b in numbers.range(1, 999) }\n";
    let too_large = refusal(&format!("{large}p if count(q) > input.n")).unwrap();
    assert!(too_large.contains("t.rego:2: rego_unsupported_error: rule data.t.q reads no input"), "{too_large}");
    assert_eq!(refusal(&format!("{large}p if q[input.pair]")), None);

    let clash = "default p := false\nq := x if some x in data.xs\n";
    let always = refusal(&format!("{clash}r if q == input.n\np if r\np if {{ input.a; not q }}")).unwrap();
    assert!(always.contains("data.t.q") && always.contains("eval_conflict_error"), "{always}");
    assert_eq!(refusal("default p := true\nq := x if some x in data.xs\np := false if { input.a; q }"), None);
    assert_eq!(refusal(&format!("{clash}p if input.open\np if {{ input.a; q }}")), None);
}

#[test]
fn neither_planning_nor_packing_changes_an_answer() {
    let unplanned = CompileOptions { unplanned: true, ..CompileOptions::default() };
    let mut defined = 0;
    let mut conflicts = 0;
    let first = setting("REGO_SEED", 0);
    for seed in first..first + setting("REGO_POLICIES", 200) {
        let generated = tables::policy(seed);
        let entry = |data: &Data, options| {
            let source = Source::new("t.rego", generated.text());
            Policy::compile(&HOST, &[source], data.clone(), options).map(|policy| policy.entry(&generated.path))
        };
        let Ok(plain) = entry(&tables::PLAIN, &unplanned) else { continue };
        let planned = CompileOptions::default();
        let others = [&*tables::PLAIN, &*tables::PACKED].map(|data| entry(data, &planned).unwrap());
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..4 {
            let input = parse(&generate::input(&mut rng).to_string());
            let expected = answer(&plain, &input);
            defined += usize::from(json::parse(expected.as_bytes()).is_ok_and(|found| found != Value::new_array()));
            conflicts += usize::from(expected == "eval_conflict_error");
            for other in &others {
                assert_eq!(
                    answer(other, &input),
                    expected,
                    "seed {seed}\n{}\n{}",
                    generated.text(),
                    json::to_string(&input)
                );
            }
        }
    }
    assert!(
        defined > 100 && conflicts > 10,
        "the policies exercised too little: {defined} values, {conflicts} conflicts"
    );
}
