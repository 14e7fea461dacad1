//! Generated policies, run here as the server runs them and by the real `opa`.
//!
//! `REGO_PAIRS=100000 REGO_SEED=0 cargo test --lib against_opa -- --ignored --nocapture`, with `opa` on the path.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use super::cases::{INPUT, cases};
use super::generate::{self, Generated};
use super::planning::pruned;
use super::{HOST, answer, parse, setting, tables};
use crate::{CompileOptions, Policy, Source};

const INPUTS_PER_POLICY: u64 = 10;
const REFUSED: &str = "refused";
const CONFLICT: &str = "eval_conflict_error";
const CRASHED: &str = "crashed";

struct Opa {
    version: &'static str,
    process: Child,
    socket: PathBuf,
    folder: tempfile::TempDir,
}

impl Drop for Opa {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

impl Opa {
    fn start(version: &'static str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("opa.sock");
        std::fs::write(folder.path().join("data.json"), &*tables::TEXT).unwrap();
        let process = Command::new("opa")
            .args(["run", "--server", "--skip-version-check", "--log-level=error", version, "data.json"])
            .arg(format!("--addr=unix://{}", socket.display()))
            .current_dir(folder.path())
            // Collecting garbage less often saves OPA much of its time here.
            .env("GOGC", "800")
            .stderr(Stdio::null())
            .spawn()
            .expect("this test needs `opa` on the path");
        let opa = Self { version, process, socket, folder };
        for _ in 0..600 {
            if opa.exchange("GET", "/health", "").is_ok() {
                return opa;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        panic!("opa did not start");
    }

    /// The body of the reply. With HTTP/1.0 it is never chunked, and ends with the connection.
    fn exchange(&self, method: &str, path: &str, body: &str) -> io::Result<String> {
        let mut stream = UnixStream::connect(&self.socket)?;
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        let request = format!("{method} {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(request.as_bytes())?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply)?;
        let (_, body) = reply.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(body.into())
    }

    fn send(&self, method: &str, path: &str, body: String) -> Value {
        match self.exchange(method, &format!("/v1/{path}"), &body) {
            Ok(reply) => serde_json::from_str(&reply).unwrap(),
            // OPA drops the connection when it panics, as its compiler does on a few generated policies.
            Err(_) => json!({"code": CRASHED}),
        }
    }

    fn answers(&mut self, policy: &Generated, inputs: &[Value]) -> Vec<String> {
        self.evaluate(policy.text(), &policy.path.join("/"), inputs)
    }

    /// The answer of `opa eval` when it has no rule index.
    fn unindexed(&self, policy: &str, path: &[String], input: &Value) -> String {
        std::fs::write(self.folder.path().join("unindexed.rego"), policy).unwrap();
        std::fs::write(self.folder.path().join("input.json"), input.to_string()).unwrap();
        let output = Command::new("opa")
            .args(["eval", "--disable-indexing", self.version, "-d", "data.json", "-d", "unindexed.rego"])
            .args(["-i", "input.json", &format!("data.{}", path.join("."))])
            .current_dir(self.folder.path())
            .output()
            .unwrap();
        let printed: Value = serde_json::from_slice(&output.stdout).unwrap();
        match printed.pointer("/result/0/expressions/0/value") {
            Some(value) => value.to_string(),
            None => printed["errors"][0]["code"].as_str().unwrap_or("undefined").into(),
        }
    }

    /// The entry of docs/rego.md that a difference falls under, if there is one.
    fn exception(&self, policy: &Generated, difference: &Difference) -> Option<&'static str> {
        let Difference { input, opas, ours } = difference;
        let text = policy.text();
        if kind(opas) == REFUSED {
            return refusal_exception(&text, opas);
        }
        if opas == "eval_internal_error" {
            // A `with` keeps OPA from grouping, and this one changes no answer.
            let counted = regex::Regex::new(r"\]\) > \d").unwrap();
            let ungrouped = counted.replace_all(&text, "$0 with input.unread as 1");
            let agrees = same(&self.unindexed(&ungrouped, &policy.path, input), ours);
            return agrees.then_some("a variable that a grouped comprehension uses before it binds it");
        }
        if same(&self.unindexed(&text, &policy.path, input), ours) {
            if ours == CONFLICT {
                return Some("a conflict that OPA's index passes over");
            }
            let bare_lookup = regex::Regex::new(r"data\.d\.users\[[^\]]+\]+(\s|;|\))").unwrap();
            return bare_lookup.is_match(&text).then_some("a number as a key in data, which OPA's index misses");
        }
        if ours != CONFLICT {
            return None;
        }
        // This makes OPA evaluate what it would skip, and changes no answer.
        let walk = regex::Regex::new(r"walk\(([\w.]+), (\[\w+, \w+\])\)").unwrap();
        let eager = walk.replace_all(&text, "some $2 in [pair | walk($1, pair)]");
        let members = regex::Regex::new(r"\br\d\[_\]").unwrap();
        let eager = members.replace_all(&eager, "[member | member := $0][_]");
        (self.unindexed(&eager, &policy.path, input) == CONFLICT).then_some("a conflict that OPA leaves early")
    }

    fn evaluate(&mut self, policy: String, path: &str, inputs: &[Value]) -> Vec<String> {
        let loaded = self.send("PUT", "policies/t", policy);
        if loaded["code"] == CRASHED {
            // Its store is still locked.
            *self = Self::start(self.version);
            return vec![CRASHED.into()];
        }
        if loaded.get("code").is_some() {
            return vec![format!("{REFUSED}: {}", loaded["errors"][0])];
        }
        let mut answers = Vec::new();
        for input in inputs {
            let path = format!("data/{path}");
            let reply = self.send("POST", &path, json!({"input": input}).to_string());
            answers.push(match (reply.get("result"), reply["errors"][0]["code"].as_str()) {
                (Some(result), _) => result.to_string(),
                _ if reply["code"] == CRASHED => CRASHED.into(),
                (None, code) => code.unwrap_or("undefined").into(),
            });
        }
        answers
    }
}

/// The entry of docs/rego.md under which a policy that OPA refuses loads here, if there is one.
fn refusal_exception(policy: &str, refusal: &str) -> Option<&'static str> {
    let error: Value = serde_json::from_str(refusal.trim_start_matches(|letter| letter != '{')).unwrap();
    let message = error["message"].as_str()?;
    // OPA's row can be wrong, so a reference that the message quotes is looked for instead.
    let line = match message.strip_prefix("undefined ref: data.t.") {
        Some(reference) => policy.lines().find(|line| line.contains(reference)),
        None => None,
    };
    let line = line.or_else(|| policy.lines().nth(error["location"]["row"].as_u64()? as usize - 1)).unwrap_or_default();
    let uses_as_key = |name: &str| line.matches(&format!("[{name}]")).count();
    if let Some(name) = message.strip_prefix("var ").and_then(|rest| rest.strip_suffix(" is unsafe")) {
        let is_shared = uses_as_key(name) > 0 && line.contains(" | ") && line.matches(name).count() > 1;
        return is_shared.then_some("a bound key that a comprehension shares");
    }
    let heads = regex::Regex::new(r"(?m)^r\d\(([^)]*)\)").unwrap();
    let is_param = |name: &str| {
        heads.captures_iter(policy).any(|head| head[1].split([',', ' ', '[', ']']).any(|param| param == name))
    };
    let has_param =
        |form: &str, text: &str| regex::Regex::new(form).unwrap().captures_iter(text).any(|found| is_param(&found[1]));
    if message.ends_with(": invalid argument(s)") {
        return has_param(r"array\.concat\((v\d+), \[", policy).then_some("a parameter that is added to itself");
    }
    if message == "match error" {
        // These are how OPA writes a collection whose members have no type.
        let details = error["details"].to_string();
        if details == r#"{"a":{"type":"set"},"b":{"type":"set"}}"# {
            return Some("two references to empty sets");
        }
        let has_untyped_members = [r#"{"type":"array"}"#, r#""value":null"#].iter().any(|form| details.contains(form));
        let collects_param = has_param(r"(?:\[|: )(v\d+) \| ", policy);
        return (has_untyped_members && collects_param).then_some("an array or object of a parameter");
    }
    let key = message.strip_prefix("undefined ref: ")?.strip_suffix(']')?.rsplit_once('[')?.1;
    if key.starts_with('{') && error["details"]["have"]["type"] == "set" {
        return Some("a set as the key of a set of other sets");
    }
    let is_bound_in_braces = [" = ", " := ", " in "].iter().any(|sign| line.contains(&format!("{key}{sign}")));
    (is_bound_in_braces && uses_as_key(key) > 1).then_some("a key of two collections, in braces")
}

fn ours(policy: &Generated, inputs: &[Value]) -> Vec<String> {
    let text = policy.text();
    let data = if text.len().is_multiple_of(2) { &*tables::PLAIN } else { &*tables::PACKED };
    let compiled = Policy::compile(&HOST, &[Source::new("t.rego", text)], data.clone(), &CompileOptions::default());
    match compiled.map(|compiled| compiled.entry(&policy.path)) {
        Ok(entry) => {
            inputs.iter().map(|input| answer(&entry, &pruned(&parse(&input.to_string()), entry.reads()))).collect()
        }
        Err(errors) => vec![format!("{REFUSED}: {errors}")],
    }
}

fn kind(answer: &str) -> &str {
    [REFUSED, CRASHED, "undefined", "eval_"].into_iter().find(|kind| answer.starts_with(kind)).unwrap_or("value")
}

fn same(opas: &str, ours: &str) -> bool {
    let read = |answer: &str| crate::value::json::parse(answer.as_bytes()).ok();
    opas == CRASHED || kind(opas) == kind(ours) && read(opas) == read(ours)
}

struct Difference {
    input: Value,
    opas: String,
    ours: String,
}

/// The inputs on which the answers differ.
fn differences(inputs: &[Value], opas: Vec<String>, ours: Vec<String>) -> Vec<Difference> {
    let all = inputs.iter().cloned().zip(opas).zip(ours).map(|((input, opas), ours)| Difference { input, opas, ours });
    all.filter(|difference| !same(&difference.opas, &difference.ours)).collect()
}

fn shrink(opa: &mut Opa, mut policy: Generated, mut difference: Difference) -> String {
    'smaller: loop {
        let fields = difference.input.as_object().unwrap();
        let inputs = fields.keys().map(|gone| {
            fields.iter().filter(|(key, _)| *key != gone).map(|(key, value)| (key.clone(), value.clone())).collect()
        });
        let policies = policy.smaller().into_iter().map(|smaller| (smaller, difference.input.clone()));
        for (smaller, less) in policies.chain(inputs.map(|less: Value| (policy.clone(), less))).collect::<Vec<_>>() {
            let less = [less];
            if let Some(found) = differences(&less, opa.answers(&smaller, &less), ours(&smaller, &less)).pop()
                && kind(&found.opas) == kind(&difference.opas)
                && kind(&found.ours) == kind(&difference.ours)
            {
                policy = smaller;
                difference = found;
                continue 'smaller;
            }
        }
        let Difference { input, opas, ours } = difference;
        let query = policy.path.join(".");
        return format!("{}query: data.{query}\ninput: {input}\nopa:   {opas}\nours:  {ours}\n", policy.text());
    }
}

#[test]
#[ignore = "needs opa; .ci/run runs it"]
fn the_worked_cases_have_opas_answers() {
    let input = [serde_json::from_str(INPUT).unwrap()];
    let mut wrong = Vec::new();
    let mut v0 = Opa::start("--v0-compatible");
    let mut v1 = Opa::start("--v1-compatible");
    for (policy, expected) in cases().filter(|(policy, _)| !policy.contains("# Differs:")) {
        let mut got = v1.evaluate(policy.clone(), "t/p", &input).concat();
        if policy.contains("# v0") {
            got = v0.evaluate(policy.clone(), "t/p", &input).concat();
        }
        if !(expected.starts_with("rego_") && got.contains(expected) || got == expected) {
            wrong.push(format!("{policy}expected {expected}, OPA gives {got}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
#[ignore = "needs opa; .ci/run runs it"]
fn generated_policies_get_opas_answers() {
    compare_with_opa(generate::policy);
}

#[test]
#[ignore = "needs opa; .ci/run runs it"]
fn generated_policies_over_tables_get_opas_answers() {
    compare_with_opa(tables::policy);
}

fn compare_with_opa(generate_policy: fn(u64) -> Generated) {
    let mut v0 = Opa::start("--v0-compatible");
    let mut v1 = Opa::start("--v1-compatible");
    let mut counts = BTreeMap::<String, u64>::new();
    let mut exceptions = BTreeMap::<&str, Vec<u64>>::new();
    let mut unexplained = Vec::new();
    let mut pairs = 0;
    for seed in setting("REGO_SEED", 0).. {
        if pairs >= setting("REGO_PAIRS", 3000) || unexplained.len() == 30 {
            break;
        }
        let policy = generate_policy(seed);
        let mut rng = fastrand::Rng::with_seed(seed);
        let inputs: Vec<Value> = (0..INPUTS_PER_POLICY).map(|_| generate::input(&mut rng)).collect();
        let opa = if policy.v0 { &mut v0 } else { &mut v1 };
        let opas = opa.answers(&policy, &inputs);
        opas.iter().for_each(|answer| *counts.entry(kind(answer).into()).or_default() += 1);
        pairs += opas.iter().filter(|answer| ![REFUSED, CRASHED].contains(&kind(answer))).count() as u64;
        if opas.iter().any(|answer| answer == CRASHED) {
            exceptions.entry("OPA panics, or takes over a minute").or_default().push(seed);
        }
        for difference in differences(&inputs, opas, ours(&policy, &inputs)) {
            let Some(name) = opa.exception(&policy, &difference) else {
                let shrunk = shrink(opa, policy, difference);
                println!("--- seed {seed}\n{shrunk}");
                unexplained.push(seed);
                break;
            };
            exceptions.entry(name).or_default().push(seed);
        }
    }
    println!("{pairs} pairs evaluated; OPA's answers by kind: {counts:?}");
    for (name, seeds) in exceptions {
        println!("{name}: {} pairs, of the seeds {:?}", seeds.len(), BTreeSet::from_iter(&seeds));
    }
    assert!(unexplained.is_empty(), "the policies of these seeds differ, as shown above: {unexplained:?}");
}
