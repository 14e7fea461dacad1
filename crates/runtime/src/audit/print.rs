//! A policy's `print` as a log line, less the credentials of the input that it was given.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use regogate_rego::value::{as_str, items, to_rego};
use regogate_rego::{Place, Printer, Value};

use super::secrets::hide;
use super::{EventWriter, SecretDetector};

const MAX_LINE_BYTES: usize = 64 << 10;
/// So many bytes in a row that a credential also has are taken to be from it. A policy often prints only a part.
const RUN: usize = 6;

tokio::task_local!(static INPUT: Value);

/// Tells the printer which input `evaluation` has.
pub fn printing<F: Future>(input: Value, evaluation: F) -> impl Future<Output = F::Output> {
    INPUT.scope(input, evaluation)
}

/// `runtime` is the value of `opa.runtime()`, whose variables and settings hold credentials too.
pub fn printer(secrets: Arc<SecretDetector>, runtime: Value) -> Printer {
    Arc::new(move |place: &Place, line: &str| {
        let input = INPUT.try_with(Value::clone).unwrap_or(Value::Null);
        tracing::info!(line = %place, "{}", redact(line, &[&input, &runtime], &secrets));
    })
}

pub(super) fn redact(line: &str, sources: &[&Value], secrets: &SecretDetector) -> String {
    let line = line.get(..line.floor_char_boundary(MAX_LINE_BYTES)).unwrap_or_default();
    let mut unused = Vec::new();
    let mut writer = EventWriter::open(&mut unused, Some(secrets));
    writer.taken = Some(Vec::new());
    sources.iter().for_each(|source| writer.member_value("input", source));

    let mut is_secret: HashMap<&[u8], bool> = line.as_bytes().windows(RUN).map(|run| (run, false)).collect();
    let mut unread = writer.taken.unwrap_or_default();
    while let Some(value) = unread.pop() {
        let number = matches!(value, Value::Number(_)).then(|| to_rego(&value));
        for run in as_str(&value).or(number.as_deref()).unwrap_or_default().as_bytes().windows(RUN) {
            if let Some(found) = is_secret.get_mut(run) {
                *found = true;
            }
        }
        unread.extend(items(&value).map(|(_, inner)| inner.clone()));
    }
    let mut parts: Vec<Range<usize>> = Vec::new();
    for (at, _) in line.as_bytes().windows(RUN).enumerate().filter(|(_, run)| is_secret.get(run) == Some(&true)) {
        match parts.last_mut() {
            Some(last) if at <= last.end => last.end = at + RUN,
            _ => parts.push(at..at + RUN),
        }
    }
    let line = hide(line, &parts);
    hide(&line, &secrets.find(&line))
}
