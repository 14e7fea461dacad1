//! Seeded policies and inputs. Values come from a small pool, so that tests often hold and rules often clash.

use fastrand::Rng;
use serde_json::{Value, json};

pub const DATA: &str = r#"{"d": {"users": {"a": {"roles": ["a", "b"], "n": 1}, "b": {"roles": [], "n": 2}, "1": {"n": 0}},
    "list": [1, "a", [2, 3], {"x": false}], "flag": false}}"#;

const STRINGS: &[&str] = &["a", "b", "ab", "", "x", "1"];
const FIELDS: &[&str] =
    &["a", "b", "n", "s", "flag", "xs", "m", "o", "o.x", "o.y", "o.z.a", "xs[0]", "xs[1]", "m.a", "none"];
const COLLECTIONS: &[&str] =
    &["input.xs", "input.xs", "input.m", "input.o", "input.pairs", "data.d.users", "data.d.list", "input.a"];

/// A rule as lines, so that a failing policy can be shrunk.
#[derive(Clone)]
pub struct Rule {
    /// Each branch's head and expressions.
    pub branches: Vec<(String, Vec<String>)>,
}

#[derive(Clone)]
pub struct Generated {
    pub header: &'static str,
    pub v0: bool,
    pub rules: Vec<Rule>,
    /// The document to ask for, under `data`.
    pub path: Vec<String>,
}

impl Generated {
    pub fn text(&self) -> String {
        let opening = if self.v0 { " {\n\t" } else { " if {\n\t" };
        let branch = |(head, body): &(String, Vec<String>)| match body.as_slice() {
            [] => head.clone(),
            _ => format!("{head}{opening}{}\n}}", body.join("\n\t")),
        };
        let rules = self.rules.iter().map(|rule| rule.branches.iter().map(branch).collect::<Vec<_>>().join(" "));
        format!("package t\n{}\n{}\n", self.header, rules.collect::<Vec<_>>().join("\n"))
    }

    /// Each policy that has one rule, `else` or expression less.
    pub fn smaller(&self) -> Vec<Self> {
        let without = |change: &dyn Fn(&mut Vec<Rule>)| {
            let mut smaller = self.clone();
            change(&mut smaller.rules);
            smaller
        };
        let mut all: Vec<Self> = (0..self.rules.len()).map(|r| without(&|rules| _ = rules.remove(r))).collect();
        for (r, rule) in self.rules.iter().enumerate() {
            all.extend((1..rule.branches.len()).map(|b| without(&|rules| _ = rules[r].branches.remove(b))));
            for (b, (_, body)) in rule.branches.iter().enumerate().filter(|(_, (_, body))| body.len() > 1) {
                all.extend((0..body.len()).map(|e| without(&|rules| _ = rules[r].branches[b].1.remove(e))));
            }
        }
        all
    }
}

pub fn input(rng: &mut Rng) -> Value {
    fn scalar(rng: &mut Rng) -> Value {
        match rng.u8(..10) {
            0..4 => json!(rng.u8(..3)),
            4..8 => json!(rng.choice(STRINGS)),
            _ => rng.choice([json!(true), json!(false), json!(null), json!(1.5)]).unwrap(),
        }
    }
    fn any(rng: &mut Rng) -> Value {
        match rng.u8(..8) {
            0 => (0..rng.u8(..3)).map(|_| scalar(rng)).collect(),
            1 => json!({*rng.choice(STRINGS).unwrap(): scalar(rng)}),
            _ => scalar(rng),
        }
    }
    let usual = json!({
        "a": any(rng), "b": scalar(rng), "n": rng.u8(..4), "s": rng.choice(STRINGS), "flag": rng.bool(),
        "xs": (0..rng.u8(..4)).map(|_| scalar(rng)).collect::<Value>(),
        "pairs": (0..rng.u8(..3)).map(|_| json!([scalar(rng), any(rng)])).collect::<Value>(),
        "m": (0..rng.u8(..3)).map(|_| (*rng.choice(STRINGS).unwrap(), scalar(rng))).collect::<Value>(),
        "o": {"x": scalar(rng), "y": any(rng), "z": {"a": scalar(rng)}},
    });
    let damaged = |(key, value): (&String, &Value)| match rng.u8(..12) {
        0 => None,
        1 => Some((key.clone(), any(rng))),
        _ => Some((key.clone(), value.clone())),
    };
    usual.as_object().unwrap().iter().filter_map(damaged).collect()
}

pub fn policy(seed: u64) -> Generated {
    let mut rng = Rng::with_seed(seed);
    let (v0, header) = match rng.u8(..10) {
        0 | 1 => (true, "import future.keywords.every"),
        2 => (false, "import future.keywords.not"),
        3 | 4 => (false, "import rego.v2"),
        5 => (rng.u8(..3) == 0, "import future.keywords"),
        6 => (false, "import future.keywords.and\nimport future.keywords.or"),
        _ => (false, ""),
    };
    let mut writer = Writer {
        rng,
        v0,
        has_connectives: !header.is_empty() && !header.ends_with("every") && !header.ends_with("not"),
        has_new_not: ["not", "v2", "keywords"].iter().any(|ending| header.ends_with(ending)),
        vars: Vec::new(),
        names: 0,
        values: Vec::new(),
        collections: Vec::new(),
        functions: Vec::new(),
        negated: false,
    };
    let count = writer.rng.usize(1..6);
    let rules = (0..count).flat_map(|position| writer.rule(&format!("r{position}"), position + 1 == count)).collect();
    let last = writer.rng.bool().then(|| format!("r{}", count - 1));
    Generated { header, v0, rules, path: ["t".into()].into_iter().chain(last).collect() }
}

struct Writer {
    rng: Rng,
    v0: bool,
    has_connectives: bool,
    has_new_not: bool,
    /// The variables in scope.
    vars: Vec<String>,
    names: usize,
    /// The rules so far.
    values: Vec<String>,
    collections: Vec<String>,
    functions: Vec<(String, usize)>,
    /// In a bare operand of `not`, `and` or `or`, where a loop would be unsafe.
    negated: bool,
}

impl Writer {
    fn pick(&mut self, options: &[&str]) -> String {
        self.rng.choice(options).unwrap().to_string()
    }

    fn fresh(&mut self) -> String {
        self.names += 1;
        self.vars.push(format!("v{}", self.names));
        format!("v{}", self.names)
    }

    fn scoped<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let vars = self.vars.len();
        let negated = std::mem::take(&mut self.negated);
        let written = write(self);
        self.vars.truncate(vars);
        self.negated = negated;
        written
    }

    fn rule(&mut self, name: &str, last: bool) -> Vec<Rule> {
        let kind = self.rng.u8(..if last { 8 } else { 11 });
        let arity = self.rng.usize(1..3);
        let assign = if self.v0 { "=" } else { ":=" };
        let mut rules: Vec<Rule> =
            (0..self.rng.usize(1..if kind < 3 { 6 } else { 3 })).map(|_| self.definition(name, kind, arity)).collect();
        let params = if kind >= 8 { format!("({})", vec!["_"; arity].join(", ")) } else { String::new() };
        if !(5..8).contains(&kind) && self.rng.u8(..3) == 0 {
            rules.push(Rule {
                branches: vec![(format!("default {name}{params} {assign} {}", self.constant()), Vec::new())],
            });
        }
        match kind {
            0..5 => self.values.push(name.into()),
            5..8 => self.collections.push(name.into()),
            _ => self.functions.push((name.into(), arity)),
        }
        rules
    }

    fn definition(&mut self, name: &str, kind: u8, arity: usize) -> Rule {
        self.vars.clear();
        let param = |writer: &mut Self| match writer.rng.u8(..10) {
            0 => writer.constant(),
            1 => format!("[{}, _]", writer.fresh()),
            _ => writer.fresh(),
        };
        let name = match kind {
            8.. => format!("{name}({})", (0..arity).map(|_| param(self)).collect::<Vec<_>>().join(", ")),
            _ => name.into(),
        };
        let otherwise = if matches!(kind, 3 | 4 | 9 | 10) { self.rng.usize(..4).saturating_sub(1) } else { 0 };
        let branch = |position: usize| {
            self.scoped(|writer| {
                let mut body = writer.body(2);
                // Definitions that test the same field are what the index is for.
                if writer.rng.u8(..3) == 0 {
                    let guard = format!("input.{} == {}", writer.pick(&["s", "s", "n"]), writer.constant());
                    body.insert(writer.rng.usize(..=body.len()), guard);
                }
                let key = writer.simple();
                let value = if writer.rng.bool() { writer.constant() } else { writer.term(1) };
                let head = match kind {
                    _ if position > 0 => format!("else = {value}"),
                    0..3 | 8 => name.clone(),
                    5 if writer.v0 => format!("{name}[{value}]"),
                    5 => format!("{name} contains {value}"),
                    6 => format!("{name}[{key}] = {value}"),
                    7 => format!(
                        "{name}{} = {value}",
                        writer.pick(&[".a", ".b.x", ".x[KEY]", "[KEY].y"]).replace("KEY", &key)
                    ),
                    _ => format!("{name} = {value}"),
                };
                (head, body)
            })
        };
        Rule { branches: (0..=otherwise).map(branch).collect() }
    }

    fn body(&mut self, depth: u8) -> Vec<String> {
        (0..self.rng.u8(1..=depth + 1)).map(|_| self.expr(depth)).collect()
    }

    fn expr(&mut self, depth: u8) -> String {
        let inner = depth.saturating_sub(1);
        if depth > 0 && self.has_connectives && self.rng.u8(..3) == 0 {
            return self.logical(inner);
        }
        if depth > 0 && self.has_new_not && self.rng.u8(..10) == 0 {
            return format!("not {}", self.braces(inner));
        }
        match self.rng.u8(..if depth == 0 { 17 } else { 22 }) {
            0..6 => self.test(inner),
            6..9 => format!("not {}", self.bare_test(inner)),
            9 | 10 => (self.term(depth), self.fresh()).pipe(|(value, var)| format!("{var} := {value}")),
            11 | 12 => (self.collection(), self.fresh()).pipe(|(items, var)| format!("some {var} in {items}")),
            13 => (self.collection(), self.fresh(), self.fresh())
                .pipe(|(items, key, var)| format!("some {key}, {var} in {items}")),
            14 => (self.collection(), self.term(0), self.fresh())
                .pipe(|(items, value, key)| format!("{items}[{key}] == {value}")),
            15 => {
                let value = self.pick(&["input.xs", "input.pairs[_]", "input.a", "input.m"]);
                let other = self.simple();
                let pattern = self.pick(&["[VAR, _]", "[OTHER, VAR]", "{\"a\": VAR}", "[VAR, VAR]", "[VAR]"]);
                let pattern = pattern.replace("VAR", &self.fresh()).replace("OTHER", &other);
                // A `[` after `not {…}` is read as a key, even on the next line.
                if self.has_new_not { format!("{value} = {pattern}") } else { format!("{pattern} = {value}") }
            }
            // The first expression waits for the second.
            16 => (self.term(0), self.simple(), self.fresh())
                .pipe(|(value, other, var)| format!("{var} != {other}; {var} = {value}")),
            17 | 18 => {
                let items = self.collection();
                self.scoped(|writer| {
                    let var = writer.fresh();
                    format!("every {var} in {items} {{ {var} != {}; {} }}", writer.simple(), writer.expr(inner))
                })
            }
            19 => (self.fresh(), self.fresh()).pipe(|(path, var)| format!("walk(input.o, [{path}, {var}])")),
            _ => {
                let mut targets = vec![
                    "input".into(),
                    "input.a".into(),
                    "input.o.x".into(),
                    "data.d.users".into(),
                    "count".to_owned(),
                ];
                targets.extend(self.values.iter().chain(self.functions.iter().map(|(name, _)| name)).cloned());
                let target = self.rng.choice(targets).unwrap();
                let value = self.simple();
                let term = self.term(inner);
                format!("{} := {term} with {target} as {value}", self.fresh())
            }
        }
    }

    /// A test that seldom has a loop in it.
    fn bare_test(&mut self, depth: u8) -> String {
        self.negated = self.rng.u8(..30) > 0;
        let test = self.test(depth);
        self.negated = false;
        test
    }

    fn braces(&mut self, depth: u8) -> String {
        self.scoped(|writer| format!("{{ {} }}", writer.body(depth).join("; ")))
    }

    fn logical(&mut self, depth: u8) -> String {
        let mut text = self.condition(depth);
        for _ in 0..self.rng.u8(1..3) {
            text = format!("{text} {} {}", self.pick(&["and", "or", "or"]), self.condition(depth));
        }
        if self.rng.u8(..10) == 0 {
            text = format!("{text} with input.a as {}", self.simple());
        }
        text
    }

    fn condition(&mut self, depth: u8) -> String {
        let inner = depth.saturating_sub(1);
        match self.rng.u8(..14) {
            0 | 1 => format!("not {}", self.bare_test(depth)),
            2 | 3 => self.braces(depth),
            4 if self.has_new_not => format!("not {}", self.braces(inner)),
            5 if depth > 0 => format!("({})", self.logical(inner)),
            6 if depth > 0 && self.has_new_not => format!("not ({})", self.logical(inner)),
            7 => format!("({} with input.s as {})", self.bare_test(depth), self.simple()),
            8 | 9 => format!("input.{} == {}", self.pick(&["s", "s", "n"]), self.constant()),
            _ => self.bare_test(depth),
        }
    }

    fn test(&mut self, depth: u8) -> String {
        let subject = self.dynamic(depth);
        match self.rng.u8(..14) {
            0..4 => format!("{subject} {} {}", self.pick(&["==", "==", "="]), self.constant()),
            4..8 => format!("{subject} {} {}", self.pick(&["==", "!=", "!=", "<", ">=", "="]), self.term(depth)),
            8 => format!("{subject} in {}", self.collection()),
            9 => format!("{subject} in {{{}, {}}}", self.constant(), self.constant()),
            10 => self
                .pick(&["startswith(X, \"a\")", "glob.match(\"a*\", [], X)", "regex.match(`^ab?`, X)", "is_string(X)"])
                .replace('X', &subject),
            _ => subject,
        }
    }

    fn constant(&mut self) -> String {
        if self.rng.u8(..30) == 0 {
            return self.pick(&["[]", "{}", "set()"]);
        }
        self.pick(&[
            "0",
            "1",
            "1",
            "2",
            "\"a\"",
            "\"a\"",
            "\"b\"",
            "\"ab\"",
            "true",
            "false",
            "null",
            "[1]",
            "{\"a\": 1}",
            "{1, \"a\"}",
        ])
    }

    fn simple(&mut self) -> String {
        match self.rng.choice(&self.vars).cloned() {
            Some(var) if self.rng.u8(..3) > 0 => var,
            _ if self.rng.bool() => self.constant(),
            _ => format!("input.{}", self.pick(FIELDS)),
        }
    }

    fn collection(&mut self) -> String {
        match self.rng.choice(&self.collections).cloned() {
            Some(rule) if self.rng.bool() => rule,
            _ => self.pick(COLLECTIONS),
        }
    }

    /// A term that is no literal, and so seldom a type error.
    fn dynamic(&mut self, depth: u8) -> String {
        let inner = depth.saturating_sub(1);
        let found = match self.rng.u8(..if depth == 0 { 11 } else { 14 }) {
            0 | 1 => self.rng.choice(&self.vars).cloned(),
            2 | 3 => self.rng.choice(&self.values).cloned(),
            4 => self.rng.choice(&self.functions).cloned().map(|(name, arity)| {
                format!("{name}({})", (0..arity).map(|_| self.dynamic(inner)).collect::<Vec<_>>().join(", "))
            }),
            5 => Some(format!("{}[{}]", self.collection(), self.simple())),
            6 if !self.negated => Some(format!("{}[_]", self.collection())),
            7 if self.rng.bool() => Some(format!("data.d.users[{}].n", self.simple())),
            11.. => {
                let call = self.pick(&[
                    "count(X)",
                    "(X + 1)",
                    "(X * Y)",
                    "(X - Y)",
                    "(X / 2)",
                    "upper(X)",
                    "object.get(X, \"a\", Y)",
                    "object.get(input, [\"o\", \"x\"], Y)",
                    "(X == Y)",
                    "(X in Y)",
                    "array.concat(X, [Y])",
                    "type_name(X)",
                    "max([X, Y])",
                ]);
                Some(call.replace('X', &self.dynamic(inner)).replace('Y', &self.dynamic(inner)))
            }
            _ => None,
        };
        found.unwrap_or_else(|| format!("input.{}", self.pick(FIELDS)))
    }

    fn term(&mut self, depth: u8) -> String {
        let inner = depth.saturating_sub(1);
        match self.rng.u8(..if depth == 0 { 5 } else { 10 }) {
            0 => self.constant(),
            5 => self
                .pick(&["[X, Y]", "{X, Y}", "{\"a\": X, \"b\": Y}", "{X: Y}"])
                .replace('X', &self.term(inner))
                .replace('Y', &self.term(inner)),
            6 | 7 => self.scoped(|writer| {
                let items = writer.collection();
                let body = format!("some {} in {items}; {}", writer.fresh(), writer.expr(inner));
                let shape = writer.pick(&["[Y | BLOCK]", "{Y | BLOCK}", "{X: Y | BLOCK}"]);
                shape.replace('X', &writer.simple()).replace('Y', &writer.simple()).replace("BLOCK", &body)
            }),
            8 if !self.v0 && self.rng.bool() => format!("$\"<{{{}}}>\"", self.simple()),
            _ => self.dynamic(depth),
        }
    }
}

/// Lets a tuple fix the order in which the parts of an expression are drawn.
trait Pipe: Sized {
    fn pipe(self, write: impl FnOnce(Self) -> String) -> String {
        write(self)
    }
}

impl<T> Pipe for T {}
