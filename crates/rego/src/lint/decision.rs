//! Keys of a decision that its caller never reads, and values that it drops.

use std::collections::BTreeSet;

use super::contract::{DecisionKey, DecisionShape};
use super::findings::Finding;
use super::flow::Flow;
use super::names::{folded, nearest, shared_words};
use super::values::{Built, Entry, Kind, Known, Values};
use crate::diagnostics::source::Span;
use crate::value::{Value, as_str, to_rego};

/// The key that an author meant by one that is not read.
fn meant_key(shape: &DecisionShape, written: &str) -> Option<&'static str> {
    let names = || shape.keys.iter().map(|key| key.name);
    let plain = folded(written);
    let mistaken = shape.keys.iter().find(|key| key.mistaken_for.iter().any(|name| folded(name) == plain));
    let related = || names().rev().map(|name| (shared_words(written, name), name)).max_by_key(|(shared, _)| *shared);
    let related = || related().filter(|(shared, _)| *shared >= 2).map(|(_, name)| name);
    mistaken.map(|key| key.name).or_else(|| nearest(written, names())).or_else(related)
}

fn has_many(known: &Known) -> bool {
    match known {
        Known::Input(part) => Kind::of_shape(part.shape) == Some(Kind::Array),
        Known::Kind(kind) => matches!(kind, Kind::Array | Kind::Set),
        Known::Built(built) if built.kind != Kind::Object && built.repeats => true,
        other => matches!(other.kind(), Some(Kind::Array | Kind::Set)) && other.size() > 1,
    }
}

impl<'a> Flow<'a> {
    pub fn check_decision(&mut self, decision: &Values<'a>) {
        for known in decision.alternatives() {
            let entries = match known {
                Known::Data(_, Some(node)) => {
                    // In a package, a rule that others use is not there for the caller.
                    let tree = &self.program.tree;
                    let is_key =
                        |name: &Value| self.contract.decision.keys.iter().any(|key| as_str(name) == Some(key.name));
                    let is_helper = |child| tree.nodes[child].rule.is_some_and(|rule| self.entries.is_helper[rule]);
                    let children = tree.nodes[*node].children.iter();
                    let wanted: BTreeSet<_> = children
                        .filter(|(name, child)| is_key(name) || !is_helper(**child))
                        .map(|(_, child)| *child)
                        .collect();
                    self.package(*node, |child| wanted.contains(&child)).written_entries()
                }
                object if object.kind() == Some(Kind::Object) => object.written_entries(),
                _ => None,
            };
            self.check_keys(&entries.unwrap_or_default());
        }
    }

    fn check_keys(&mut self, entries: &[Entry<'a>]) {
        let contract = self.contract;
        let values_of = |name: &str| {
            let is_named = |entry: &&Entry| entry.key.literals().any(|key| as_str(&key.value) == Some(name));
            Values::union(entries.iter().filter(is_named).map(|entry| entry.value.clone()))
        };
        let verdict = values_of(contract.decision.verdict);
        if verdict.is_undefined() && !self.is_decision {
            return;
        }
        let is_read = |name: &str| contract.decision.keys.iter().any(|key| key.name == name);
        let written = || entries.iter().flat_map(|entry| entry.key.literals());
        let present: BTreeSet<&str> = written().filter_map(|key| as_str(&key.value)).collect();
        for key in written() {
            let unread = as_str(&key.value).filter(|name| !is_read(name));
            let meant = unread.and_then(|name| meant_key(&contract.decision, name));
            if let Some(meant) = meant.filter(|meant| !present.contains(meant)) {
                let message = format!("the decision's key {} is never read: use {meant:?}", to_rego(&key.value));
                self.findings.push(Finding::about(&key.value, key.span, message));
            }
        }
        if verdict.may_be(&true.into()) {
            let may_deny = verdict.may_be(&false.into());
            contract.decision.keys.iter().for_each(|key| self.check_repeats(key, &values_of(key.name), may_deny));
        }
    }

    /// `value` is an object of names, or an array of such objects.
    fn check_repeats(&mut self, key: &DecisionKey, value: &Values<'a>, may_deny: bool) {
        let Some(advice) = key.keeps_one_value else { return };
        let contract = self.contract;
        for known in value.alternatives() {
            let is_array = matches!(known.kind(), Some(Kind::Array | Kind::Set));
            let own = Values::from(known.clone());
            let objects = if is_array { self.items(&own, Span::default()).value } else { own };
            // Only where each object is written out is it certain that all are there at once.
            let is_one_each = |built: &Built| built.entries.iter().all(|entry| entry.value.alternatives().len() == 1);
            let is_written_out = matches!(known, Known::Built(built) if !built.repeats && is_one_each(built));
            let may_repeat_names =
                is_array && (known.as_literal().is_some() || is_written_out && known.kind() == Some(Kind::Array));
            let mut seen = BTreeSet::new();
            let merged = self.merged(Kind::Object, &objects);
            for entry in merged.alternatives().iter().filter_map(Known::written_entries).flatten() {
                let Some(name) = entry.key.constant() else { continue };
                let text = as_str(&name.value).unwrap_or_default().to_ascii_lowercase();
                let is_for_denial = may_deny && contract.decision.names_for_denials.contains(&text.as_str());
                let is_repeated = !seen.insert(text) && may_repeat_names;
                if !is_for_denial && (is_repeated || entry.value.alternatives().iter().any(has_many)) {
                    let shown = to_rego(&name.value);
                    let message = format!(
                        "{} keeps only the last value of {shown} in an allow's {}: {advice}",
                        contract.caller, key.name,
                    );
                    self.findings.push(Finding::about(&name.value, name.span, message));
                }
            }
        }
    }
}
