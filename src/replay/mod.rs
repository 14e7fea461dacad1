//! Recorded decisions, made again by a candidate policy: what would change.

mod calls;
mod event;
mod objects;
mod report;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader};
use std::sync::Arc;

use calls::{RecordedCalls, RecordedNetwork};
use event::{LogEvent, NotReplayableError};
use flate2::bufread::MultiGzDecoder;
use objects::Objects;
use regogate_rego::value::json;
use regogate_rego::{CompileOptions, Entry, Environment, EvalError, Observed, Policy, Value};
use regogate_runtime::audit::SecretDetector;
pub use report::ReplayReport;
use report::{ChangedRequest, Example};

use crate::authz::input::{self, InputOptions, Withholding};
use crate::authz::{Change, CheckError, Outcome};

/// A log of the data API can name any number of documents.
const MAX_ENTRIES: usize = 1000;

#[derive(Default)]
pub struct ReplayOptions {
    /// The candidate's decision, in place of the one that each event names.
    pub path: Option<Vec<String>>,
    /// Compare only allow and deny.
    pub verdicts_only: bool,
}

pub struct Replay {
    policy: Policy,
    environment: Arc<Environment>,
    /// With the default settings, to find a call whose arguments were logged without their credentials.
    secrets: Arc<SecretDetector>,
    options: ReplayOptions,
    entries: HashMap<Vec<String>, (Entry, Arc<Withholding>)>,
    pub report: ReplayReport,
}

impl Replay {
    /// For the candidate, which must stop at a body that Envoy did not send, as it would in the sidecar.
    pub fn compile_options() -> CompileOptions {
        CompileOptions { withholdable: input::withholdable(false), ..CompileOptions::default() }
    }

    pub fn new(policy: Policy, environment: Environment, options: ReplayOptions) -> anyhow::Result<Self> {
        Ok(Self {
            policy,
            environment: environment.into(),
            secrets: SecretDetector::new(&Default::default())?.into(),
            options,
            entries: HashMap::new(),
            report: ReplayReport::default(),
        })
    }

    /// Replays one log, which may be gzipped. Examples call it `name`.
    pub fn read(&mut self, name: &str, mut log: impl BufRead) -> io::Result<()> {
        match log.fill_buf()? {
            [0x1f, 0x8b, ..] => self.read_text(name, BufReader::new(MultiGzDecoder::new(log))),
            // Lines that are not JSON are passed over, so without this refusal such a log would count as empty.
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Err(io::Error::other("it is UTF-16 text; save it as UTF-8")),
            _ => self.read_text(name, log),
        }
    }

    fn read_text(&mut self, name: &str, text: impl BufRead) -> io::Result<()> {
        let mut objects = Objects::new(text);
        while let Some(line) = objects.advance()? {
            let parsed = json::parse(objects.text());
            let example = |event: Option<&LogEvent>, change| Example {
                place: format!("{name}:{line}"),
                decision_id: event.and_then(LogEvent::id).map(report::shortened),
                timestamp: event.and_then(LogEvent::time).map(|time| time.to_string()),
                change,
            };
            match parsed.as_ref().map(LogEvent::new) {
                Ok(Some(event)) => match self.compare(&event) {
                    Ok(None) => self.report.same += 1,
                    Ok(Some((change, shown))) => {
                        let (method, path) = event.request();
                        self.report.add_change(ChangedRequest::new(change, method, path), || {
                            example(Some(&event), Some(shown))
                        });
                    }
                    Err(unfit) => self.report.add_unfit(&unfit, || example(Some(&event), None)),
                },
                Err(_) if LogEvent::is_part_of_one(objects.text()) => {
                    self.report.add_unfit(&NotReplayableError::Damaged, || example(None, None));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The change, and both decisions in words.
    fn compare(&mut self, event: &LogEvent) -> Result<Option<(Change, String)>, NotReplayableError> {
        let recorded = event.recorded()?;
        let path = self.options.path.clone().or_else(|| event.path()).ok_or(NotReplayableError::NoPath)?;
        let (entry, withholding) = self.entry(path);
        if let Some(pointer) = event.redacted_among(entry.reads()) {
            return Err(NotReplayableError::Redacted(report::shortened(pointer)));
        }
        let now_ns =
            event.time().and_then(|time| time.as_nanosecond().try_into().ok()).ok_or(NotReplayableError::NoTime)?;
        let (mut observed, environment) = self.as_at_the_time(event);
        observed.now_ns.get_or_insert(now_ns);
        let mut input = event.input();
        if event.is_check() {
            withholding.mark_logged_body(&mut input);
        }
        let replayed = match entry.evaluate_from(observed, &input, &environment, None) {
            Err(EvalError::Offline(builtin)) => return Err(NotReplayableError::Network(builtin)),
            Err(error) => Err(error.into()),
            Ok(value) => value.map(|value| event.as_logged(&value)).ok_or(CheckError::Undefined),
        };
        let before = Outcome::of(recorded.as_ref());
        let after = Outcome::of(replayed.as_ref());
        // An application that asks the data API sees the whole value, and Envoy only the response.
        let differs = !event.is_check() && recorded.as_ref().ok() != replayed.as_ref().ok();
        let change = before.change_to(&after).or(differs.then_some(Change::OtherResponse));
        let change = change.filter(|change| !self.options.verdicts_only || *change != Change::OtherResponse);
        Ok(change.map(|change| match event.is_check() {
            true => (change, format!("{before} -> {after}")),
            false => (change, format!("{} -> {}", in_brief(&recorded), in_brief(&replayed))),
        }))
    }

    /// What makes builtins give the results that the event has for them.
    fn as_at_the_time(&self, event: &LogEvent) -> (Observed, Arc<Environment>) {
        let Some(calls) = RecordedCalls::of(event) else { return (Observed::default(), self.environment.clone()) };
        let observed = calls.observed();
        let network =
            RecordedNetwork { calls, secrets: self.secrets.clone(), otherwise: self.environment.network.clone() };
        (observed, Environment { network: Some(Arc::new(network)), ..Environment::clone(&self.environment) }.into())
    }

    fn entry(&mut self, path: Vec<String>) -> (Entry, Arc<Withholding>) {
        if self.entries.len() == MAX_ENTRIES {
            self.entries.clear();
        }
        let plan = |path: &Vec<String>| {
            let entry = self.policy.entry(path);
            if !entry.exists() {
                self.report.add_undefined(path);
            }
            let withholding = Withholding::of(&entry, &InputOptions::default());
            (entry, withholding.into())
        };
        self.entries.entry(path).or_insert_with_key(plan).clone()
    }
}

fn in_brief(result: &Result<Value, CheckError>) -> String {
    match result {
        Ok(Value::Bool(truth)) => truth.to_string(),
        Ok(other) => regogate_rego::value::type_name(other).into(),
        Err(fault) => fault.to_string(),
    }
}
