//! Seeded policies over data that is large enough to be indexed: rules asked by key, joins, group-bys and walks.

use std::sync::LazyLock;

use fastrand::Rng;
use serde_json::{Value, json};

use super::generate::{DATA, Generated, Rule};
use crate::value::Data;

const ROWS: usize = 40;
const NAMES: &[&str] = &["a", "b", "ab", "", "x", "1", "2", "A"];

/// [`DATA`], with the tables under `big`.
pub static TEXT: LazyLock<String> = LazyLock::new(|| {
    let mut rng = Rng::with_seed(0);
    let name = |rng: &mut Rng, row: usize| NAMES.get(rng.usize(..20)).map_or(format!("u{row}"), |name| (*name).into());
    let record = |rng: &mut Rng, row: usize| match rng.u8(..20) {
        0 => json!(name(rng, row)),
        1 => json!({"n": 1.0}),
        _ => {
            let tags: Vec<_> = (0..rng.u8(..4)).map(|_| name(rng, row)).collect();
            json!({"name": name(rng, row), "n": rng.u8(..5), "tags": tags, "on": rng.bool()})
        }
    };
    let key = |row: usize| NAMES.get(row).map_or(format!("u{row}"), |name| (*name).into());
    let rows: Vec<_> = (0..ROWS).map(|row| record(&mut rng, row)).collect();
    let by_name: Value = (0..ROWS).map(|row| (key(row), record(&mut rng, row))).collect();
    let names: Vec<_> = (0..ROWS).map(|row| name(&mut rng, row)).collect();
    let patterns: Vec<_> =
        (0..ROWS).map(|row| format!("{}{}", key(row), rng.choice(["", "*", "$", "("]).unwrap())).collect();
    let mut data: Value = serde_json::from_str(DATA).unwrap();
    let groups = json!({"a": rows, "b": by_name, "x": false});
    data["big"] = json!({"rows": rows, "by": by_name, "names": names, "patterns": patterns, "groups": groups});
    data.to_string()
});

pub static PLAIN: LazyLock<Data> = LazyLock::new(|| super::parse(&TEXT).into());
pub static PACKED: LazyLock<Data> = LazyLock::new(|| Data::pack_json(TEXT.as_bytes(), usize::MAX).unwrap());

/// In these `K` and `R` are a new key and record, and `P` is something to compare with.
const LOOPS: &[&str] = &[
    "some K, R in data.big.rows",
    "some K, R in data.big.by",
    "R := data.big.by[K]",
    "R = data.big.rows[K]",
    "some K, R in everyone",
    "some K, R in {row | some row in data.big.rows}",
    "some K, R in data.big.groups[input.s]",
    "R := data.big.groups[_][K]",
    "walk(data.big.by, [K, R])",
    "walk(data.big.rows, [_, R]); K := R",
    "K := data.big.names[_]; R := data.big.by[K]",
    "K_all := data.big.by; some K, R in K_all",
];
const TESTS: &[&str] = &[
    "R.name == P",
    "P == R.name",
    "R.n == P",
    "K == P",
    "R == P",
    "lower(R.name) == P",
    "P in R.tags",
    "R.tags[_] == P",
    "R.name in input.xs",
    "R.name == input.xs[_]",
    "[R.name, R.on] == [P, input.flag]",
    "startswith(P, R.name)",
    "endswith(P, R.name)",
    "contains(P, R.name)",
    "regex.match(R.name, P)",
    "glob.match(R.name, [], P)",
    "R.on",
    "R.n != P",
    "not R.name == P",
    "risky(R.n) == P",
    "risky(R.n) > 0",
    "risky(input.n) > 0",
    "data.big.by[R.name].n == P",
    "concat(\"\", [R.name, input.s]) == P",
];
/// These need no loop. `RULE` is an earlier set or object rule.
const LOOKUPS: &[&str] = &[
    "P in data.big.names",
    "not P in data.big.names",
    "data.big.by[P].on",
    "count(data.big.groups[P]) > 3",
    "object.get(data.big.by, P, {\"n\": 1}).n == 1",
    "object.get(data.big.groups, [P, \"a\", \"on\"], true)",
    "data.big.groups[P]",
    "everyone[P].on",
    "regex.match(data.big.patterns[_], P)",
    "count({row.name | some row in data.big.rows; row.on}) > input.n",
    "RULE[P]",
    "RULE[P]",
    "not RULE[P]",
    "RULE[P] == P",
    "RULE[P][P]",
    "RULE[[P, P]]",
    "RULE[[P, _]]",
    "RULE[{\"a\": _, \"b\": P}]",
    "P in RULE",
    "count(RULE) > 2",
    "every row in data.big.groups[input.s] { row.n != P }",
    "every name in input.xs { count([risky(row.n) | some row in data.big.rows; row.name == name]) > 0 }",
    "[upper(row.name) | some row in everyone; row.on; row.n > input.n][0] > P",
];
const HEADS: &[&str] = &[
    "NAME contains K",
    "NAME contains V",
    "NAME contains [V, V]",
    "NAME contains [\"a\", K]",
    "NAME contains \"a\"",
    "NAME contains {\"a\": V, \"b\": K}",
    "NAME[K] := V",
    "NAME[V] := V",
    "NAME[[V, K]] := V",
    "NAME[V][K] := V",
    "NAME[V] contains V",
];
const REPLACEMENTS: &[&str] = &[
    "input.s as \"b\"",
    "data.big.rows as [{\"name\": \"a\", \"n\": 1}]",
    "data.big.by.a as {\"name\": \"x\", \"n\": 0}",
    "data.big.groups as {\"a\": [{\"name\": \"b\"}]}",
    "data.big.groups.b.a as {\"n\": 3}",
    "data.d.flag as true",
    "lower as upper",
    "risky as 1",
];

pub fn policy(seed: u64) -> Generated {
    let mut writer = Writer { rng: Rng::with_seed(seed), loops: Vec::new(), names: 0, rules: Vec::new() };
    let rule = |head: &str, body: Vec<String>| Rule { branches: vec![(head.into(), body)] };
    let mut rules = vec![
        rule("everyone := data.big.by", Vec::new()),
        rule("risky(n) := n", vec!["n < 4".into()]),
        rule("risky(n) := 0", vec!["n == 3".into()]),
    ];
    for position in 0..writer.rng.usize(..3) {
        let head = writer.pick(HEADS).replace("NAME", &format!("r{position}"));
        for _ in 0..writer.rng.usize(1..3) {
            let body = writer.search(1);
            rules.push(rule(&writer.fill(&head), body));
            writer.loops.clear();
        }
        writer.rules.push(format!("r{position}"));
    }
    let body = if writer.rng.u8(..4) == 0 { vec![writer.lookup(), writer.lookup()] } else { writer.search(1) };
    rules.push(match writer.rng.u8(..3) {
        _ if writer.loops.is_empty() => rule("found", body),
        0 => rule("found", body),
        1 => rule(&writer.fill("found contains [K, V]"), body),
        _ => rule(&format!("found := [{} | {}]", writer.fill("[K, V]"), body.join("; ")), Vec::new()),
    });
    let replaced = format!("x := found with {}", writer.pick(REPLACEMENTS));
    rules.push(rule("p := x", vec![if writer.rng.u8(..4) == 0 { replaced } else { "x := found".into() }]));
    Generated { header: "", v0: false, rules, path: vec!["t".into(), "p".into()] }
}

struct Writer {
    rng: Rng,
    /// The number in the variables of each loop that is in scope.
    loops: Vec<usize>,
    names: usize,
    rules: Vec<String>,
}

impl Writer {
    fn pick(&mut self, options: &[&str]) -> String {
        self.rng.choice(options).unwrap().to_string()
    }

    /// A loop, with tests of its items.
    fn search(&mut self, depth: u8) -> Vec<String> {
        self.names += 1;
        self.loops.push(self.names);
        let start = self.pick(LOOPS);
        let mut body = vec![self.fill(&start)];
        for _ in 0..self.rng.u8(..3) {
            let test = self.pick(TESTS);
            body.push(if self.rng.u8(..4) == 0 { self.lookup() } else { self.fill(&test) });
        }
        let is_walk = start.starts_with("walk");
        match self.rng.u8(..6) {
            0 if depth > 0 && !is_walk => body.extend(self.search(0)),
            1 if depth > 0 && !is_walk => {
                let scope = self.loops.len();
                let inner = self.search(0).join("; ");
                let item = self.fill("V");
                self.loops.truncate(scope);
                body.push(format!("count([{item} | {inner}]) > {}", self.rng.u8(..3)));
            }
            _ => {}
        }
        body
    }

    fn lookup(&mut self) -> String {
        let lookups = LOOKUPS.iter().copied().filter(|form| !form.contains("RULE") || !self.rules.is_empty());
        let form = self.pick(&lookups.collect::<Vec<_>>());
        let rule = self.rng.choice(&self.rules).cloned().unwrap_or_default();
        self.fill(&form.replace("RULE", &rule))
    }

    fn fill(&mut self, form: &str) -> String {
        let own = self.loops.last().copied().unwrap_or(0);
        let part = |letter| match letter {
            'K' => format!("k{own}"),
            'R' => format!("v{own}"),
            'V' => self.pick(&["v#.name", "v#.name", "v#.n", "k#", "input.s"]).replace('#', &own.to_string()),
            'P' => match self.loops.first().copied() {
                Some(outer) if outer != own && self.rng.bool() => {
                    self.pick(&["v#.name", "v#.n", "k#"]).replace('#', &outer.to_string())
                }
                _ => self.pick(&["input.s", "input.s", "input.s", "input.n", "input.b", "input.o.x", "\"a\""]),
            },
            other => other.into(),
        };
        form.chars().map(part).collect()
    }
}
