//! What a replay found, in groups whose number is bounded whatever the log holds.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

use serde::Serialize;
use serde_json::json;

use super::event::NotReplayableError;
use crate::authz::Change;

const MAX_GROUPS: usize = 10_000;
const MAX_EXAMPLES: usize = 3;
const MAX_UNDEFINED: usize = 10;
const MAX_TEXT: usize = 200;

const ADVICE_ON_REDACTION: &str = "A decision log leaves out tokens and bodies, so what a policy makes of them cannot be \
    worked out again. Try the candidate on live requests as a shadow (shadow.paths). Where they are no secret, as in a \
    test cluster, redaction.keep_headers and redaction.keep_bodies put them in the log.";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChangedRequest {
    change: Change,
    method: String,
    path: String,
}

impl ChangedRequest {
    pub fn new(change: Change, method: &str, path: &str) -> Self {
        Self { change, method: shortened(method), path: shortened(path) }
    }
}

#[derive(Serialize)]
pub struct Example {
    /// The log and the line.
    pub place: String,
    pub decision_id: Option<String>,
    pub timestamp: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<String>,
}

#[derive(Default)]
struct Group {
    count: u64,
    examples: Vec<Example>,
}

#[derive(Default)]
pub struct ReplayReport {
    pub same: u64,
    pub changed: u64,
    pub not_replayable: u64,
    changes: BTreeMap<ChangedRequest, Group>,
    reasons: BTreeMap<String, Group>,
    undefined: BTreeSet<String>,
    has_met_redaction: bool,
}

/// Text from a log, fit for a terminal.
pub fn shortened(text: &str) -> String {
    let mut shown = String::new();
    for letter in text.chars().take(MAX_TEXT) {
        if letter.is_control() { shown.extend(letter.escape_default()) } else { shown.push(letter) }
    }
    shown.extend(text.chars().nth(MAX_TEXT).map(|_| '…'));
    shown
}

fn add<K: Ord>(groups: &mut BTreeMap<K, Group>, key: K, rest: impl FnOnce() -> K, example: impl FnOnce() -> Example) {
    let key = if groups.len() < MAX_GROUPS || groups.contains_key(&key) { key } else { rest() };
    let group = groups.entry(key).or_default();
    group.count += 1;
    if group.examples.len() < MAX_EXAMPLES {
        group.examples.push(example());
    }
}

fn largest_first<'a, K>(groups: impl Iterator<Item = (&'a K, &'a Group)>) -> Vec<(&'a K, &'a Group)> {
    let mut groups: Vec<_> = groups.collect();
    groups.sort_by_key(|(_, group)| Reverse(group.count));
    groups
}

impl ReplayReport {
    pub(super) fn add_change(&mut self, request: ChangedRequest, example: impl FnOnce() -> Example) {
        self.changed += 1;
        let change = request.change;
        add(&mut self.changes, request, || ChangedRequest::new(change, "*", "(further paths)"), example);
    }

    pub(super) fn add_unfit(&mut self, reason: &NotReplayableError, example: impl FnOnce() -> Example) {
        self.not_replayable += 1;
        self.has_met_redaction |= matches!(reason, NotReplayableError::Redacted(_));
        add(&mut self.reasons, reason.to_string(), || "(further reasons)".into(), example);
    }

    pub(super) fn add_undefined(&mut self, path: &[String]) {
        if self.undefined.len() < MAX_UNDEFINED {
            self.undefined.insert(shortened(&path.join("/")));
        }
    }

    /// Why most of the events that were not replayed were not.
    pub fn commonest_reason(&self) -> Option<&str> {
        largest_first(self.reasons.iter()).first().map(|(reason, _)| reason.as_str())
    }

    pub fn events(&self) -> u64 {
        self.same + self.changed + self.not_replayable
    }

    fn directions(&self) -> impl Iterator<Item = (Change, Vec<(&ChangedRequest, &Group)>)> {
        [Change::DenyToAllow, Change::AllowToDeny, Change::OtherResponse]
            .map(|change| (change, largest_first(self.changes.iter().filter(|(key, _)| key.change == change))))
            .into_iter()
    }

    pub fn to_json(&self) -> serde_json::Value {
        let change = |(request, group): (&ChangedRequest, &Group)| {
            json!({
                            "direction": request.change.name(),
                            "method": request.method,
                            "path": request.path,
                            "count": group.count,
                            "examples": group.examples,
            })
        };
        let reason = |(reason, group): (&String, &Group)| {
            let Group { count, examples } = group;
            json!({"reason": reason, "count": count, "examples": examples})
        };
        json!({
            "events": self.events(),
            "same": self.same,
            "changed": self.changed,
            "not_replayable": self.not_replayable,
            "changes": self.directions().flat_map(|(_, groups)| groups).map(change).collect::<Vec<_>>(),
            "reasons": largest_first(self.reasons.iter()).into_iter().map(reason).collect::<Vec<_>>(),
            "undefined_paths": self.undefined,
        })
    }

    /// With the `shown` largest groups under each heading.
    pub fn to_text(&self, shown: usize) -> Result<String, fmt::Error> {
        let mut text = String::new();
        for (change, groups) in self.directions() {
            let heading = match change {
                Change::DenyToAllow => "deny -> allow",
                Change::AllowToDeny => "allow -> deny",
                Change::OtherResponse => "same verdict, other response",
            };
            write_section(&mut text, heading, &groups, shown, |request| {
                format!("{} {}", request.method, request.path)
            })?;
        }
        write_section(&mut text, "not replayable", &largest_first(self.reasons.iter()), shown, String::clone)?;
        if self.has_met_redaction {
            writeln!(text, "{ADVICE_ON_REDACTION}\n")?;
        }
        for path in &self.undefined {
            writeln!(
                text,
                "The policy does not define {path}. If its decision has another name, give that with --path.\n"
            )?;
        }
        let Self { same, changed, not_replayable, .. } = self;
        writeln!(text, "{} events: {same} same, {changed} changed, {not_replayable} not replayable", self.events())?;
        Ok(text)
    }
}

fn write_section<K>(
    text: &mut String,
    heading: &str,
    groups: &[(&K, &Group)],
    shown: usize,
    title: impl Fn(&K) -> String,
) -> fmt::Result {
    if groups.is_empty() {
        return Ok(());
    }
    let total = |groups: &[(&K, &Group)]| groups.iter().map(|(_, group)| group.count).sum::<u64>();
    writeln!(text, "{heading}: {}", total(groups))?;
    let (listed, rest) = groups.split_at(shown.min(groups.len()));
    for (key, group) in listed {
        writeln!(text, "{:>8}  {}", group.count, title(key))?;
        for Example { place, decision_id, timestamp, change } in &group.examples {
            let parts = [Some(place), timestamp.as_ref(), decision_id.as_ref(), change.as_ref()];
            writeln!(
                text,
                "{:12}{}",
                "",
                parts.into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join("  ")
            )?;
        }
    }
    if !rest.is_empty() {
        writeln!(text, "{:>8}  in {} smaller groups, which --groups shows", total(rest), rest.len())?;
    }
    writeln!(text)
}
