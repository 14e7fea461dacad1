//! A policy's `print` as a log line, less the credentials of the input that it was given.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use data_encoding::{BASE64_NOPAD, BASE64URL_NOPAD};
use foldhash::{HashMap, HashSet};
use regogate_rego::value::{items, to_rego};
use regogate_rego::{Place, Printer, Value};

use super::secrets::hide;
use super::{EventWriter, SecretDetector};

const BASIC: &str = "basic ";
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
    let of_runtime = OnceLock::new();
    Arc::new(move |place: &Place, line: &str| {
        let mut credentials = INPUT.try_with(|input| credentials_in(input, &secrets)).unwrap_or_default();
        credentials.extend_from_slice(of_runtime.get_or_init(|| credentials_in(&runtime, &secrets)));
        tracing::info!(line = %place, "{}", redact(line, &credentials, &secrets));
    })
}

/// Each string and number that a decision log would leave out of `source`, and the passwords that they encode.
pub(super) fn credentials_in(source: &Value, secrets: &SecretDetector) -> Vec<Arc<str>> {
    let mut unread = EventWriter::left_out(source, secrets);
    let mut found = Vec::new();
    while let Some(value) = unread.pop() {
        match value {
            Value::String(text) => {
                found.extend(basic_password(&text));
                found.push(text);
            }
            Value::Number(_) => found.push(to_rego(&value).into()),
            _ => unread.extend(items(&value).map(|(_, inner)| inner.clone())),
        }
    }
    found
}

/// Policies decode Basic credentials to learn the user's name, and then print what they decoded.
fn basic_password(header: &str) -> Option<Arc<str>> {
    let (_, encoded) = header.split_at_checked(BASIC.len()).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(BASIC))?;
    let encoded = encoded.trim().trim_end_matches('=').as_bytes();
    let decoded = BASE64_NOPAD.decode(encoded).or_else(|_| BASE64URL_NOPAD.decode(encoded)).ok()?;
    String::from_utf8_lossy(&decoded).split_once(':').map(|(_, password)| password.into())
}

pub(super) fn redact(line: &str, credentials: &[Arc<str>], secrets: &SecretDetector) -> String {
    let line = line.get(..line.floor_char_boundary(MAX_LINE_BYTES)).unwrap_or_default();
    let line = hide(line, &shared_parts(line, credentials));
    let parts = secrets.find(&line);
    if parts.is_empty() { line } else { hide(&line, &parts) }
}

/// The runs that some values share with credentials.
#[derive(Default)]
pub(super) struct SecretRuns(HashSet<u64>);

impl SecretRuns {
    /// Each of `if_whole` counts only if the values have all of it.
    pub fn shared<'a>(
        values: impl Iterator<Item = &'a Value>,
        credentials: &[Arc<str>],
        if_whole: &[Arc<str>],
    ) -> Self {
        let mut unread: Vec<Value> = values.cloned().collect();
        let mut texts = String::new();
        while let Some(value) = unread.pop() {
            match &value {
                Value::String(text) => texts.extend([&**text, "\0"]),
                _ => unread.extend(items(&value).flat_map(|(key, inner)| [key, inner.clone()])),
            }
        }
        let mut runs = HashSet::default();
        let present = if_whole.iter().filter(|credential| texts.contains(&***credential));
        let parts = shared_parts(&texts, &credentials.iter().chain(present).cloned().collect::<Vec<_>>());
        each_run(&texts, |at, run| {
            let part = parts.get(parts.partition_point(|part| part.end < at + RUN));
            if part.is_some_and(|part| part.start <= at) {
                runs.insert(run);
            }
        });
        Self(runs)
    }

    /// Where `text` has one of them.
    pub fn find(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        each_run(text, |at, run| found.extend(self.0.contains(&run).then_some(at..at + RUN)));
        found
    }
}

/// The parts of the line that are made of runs which a credential has too.
fn shared_parts(line: &str, credentials: &[Arc<str>]) -> Vec<Range<usize>> {
    if credentials.iter().all(|credential| credential.len() < RUN) {
        return Vec::new();
    }
    // A body can be megabytes of credential. Only the line's runs are kept, and of those only the likely ones.
    let mut filter = RunFilter([0; _]);
    credentials.iter().for_each(|credential| each_run(credential, |_, run| filter.add(run)));
    let mut likely = Vec::new();
    each_run(line, |at, run| {
        if filter.may_have(run) {
            likely.push((at, run));
        }
    });
    let mut is_secret: HashMap<u64, bool> = likely.iter().map(|(_, run)| (*run, false)).collect();
    for credential in credentials.iter().take_while(|_| !likely.is_empty()) {
        each_run(credential, |_, run| is_secret.get_mut(&run).into_iter().for_each(|found| *found = true));
    }
    let mut parts: Vec<Range<usize>> = Vec::new();
    for (at, _) in likely.into_iter().filter(|(_, run)| is_secret.get(run) == Some(&true)) {
        match parts.last_mut() {
            Some(last) if at <= last.end => last.end = at + RUN,
            _ => parts.push(at..at + RUN),
        }
    }
    parts
}

/// Visits the place of each run, and its bytes as one number.
#[inline(always)]
fn each_run(text: &str, mut visit: impl FnMut(usize, u64)) {
    let Some((first, rest)) = text.as_bytes().split_at_checked(RUN - 1) else { return };
    let mut run = first.iter().fold(0, |run, byte| run << 8 | u64::from(*byte));
    for (at, byte) in rest.iter().enumerate() {
        run = (run << 8 | u64::from(*byte)) % (1 << (8 * RUN));
        visit(at, run);
    }
}

/// One bit for each hash of a run.
struct RunFilter([u64; 256]);

impl RunFilter {
    #[inline(always)]
    fn place(run: u64) -> (usize, u64) {
        let hash = run.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 50;
        (hash as usize / 64, 1 << (hash % 64))
    }

    #[inline(always)]
    fn add(&mut self, run: u64) {
        let (word, bit) = Self::place(run);
        if let Some(word) = self.0.get_mut(word) {
            *word |= bit;
        }
    }

    #[inline(always)]
    fn may_have(&self, run: u64) -> bool {
        let (word, bit) = Self::place(run);
        self.0.get(word).is_none_or(|word| word & bit != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_run_of_a_credential_is_found_and_no_other() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = |length| (0..length).map(|_| random.char('a'..='d')).collect::<String>();
        let credentials = [text(300).into(), text(RUN).into(), text(RUN - 1).into()];
        let line = text(2000);
        let parts = shared_parts(&line, &credentials);
        let is_shared = |start: usize| {
            line.get(start..start + RUN).is_some_and(|run| credentials.iter().any(|known| known.contains(run)))
        };
        assert!(parts.len() > 10);
        for at in 0..line.len() {
            let expected = (at.saturating_sub(RUN - 1)..=at).any(is_shared);
            assert_eq!(parts.iter().any(|part| part.contains(&at)), expected, "{at}");
        }
    }
}
