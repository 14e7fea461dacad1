//! Of all the bodies that ran, the few that explain a denial.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::bodies::{feeding, names_path};
use super::message::{self, MessagePart};
use super::{Cause, Finding, NOT_ASKED};
use crate::check::dependencies;
use crate::diagnostics::source::Span;
use crate::ir::core::{self, Body, Step};
use crate::ir::table::RuleId;
use crate::ir::tree::{RuleKind, show_path};
use crate::policy::compile::Entry;
use crate::trace::{Bodies, Reached, Tried};
use crate::value::{Value, as_str};
use crate::vm::Linked;

/// How many bodies of one rule are named, and how many in all.
const MAX_BODIES: usize = 3;
const MAX_CAUSES: usize = 16;
/// A body that spells out the request's path is nearer than any that does not, however early it failed.
const NAMES_THE_PATH: usize = 1 << 20;

pub fn find(decision: &Entry, bodies: &Bodies, shown: &[&str]) -> Vec<Cause> {
    let linked = &*decision.linked;
    let mut finder =
        Finder { linked, bodies, shown, progress: BTreeMap::new(), explained: BTreeSet::new(), room: MAX_CAUSES };
    // Where each member of the decision is a rule of its own, as `result.allowed` is, the headers explain nothing.
    let mut roots = BTreeSet::from_iter(decision.roots());
    let name = |rule: &RuleId| linked.program.tree.rules[*rule].path.last().and_then(as_str);
    if roots.iter().any(|rule| name(rule) == Some("allowed")) {
        roots.retain(|rule| matches!(name(rule), Some("allowed" | "body")));
    }
    finder.explained.extend(&roots);
    let mut causes = Vec::new();
    for rule in roots {
        let bodies = finder.bodies_of(rule);
        let found = finder.denial(rule, &bodies);
        // That no `body` was given explains nothing either.
        let is_wanted = |cause: &Cause| name(&rule) != Some("body") || matches!(cause.finding, Finding::Denied(_));
        causes.extend(found.into_iter().filter(is_wanted));
    }
    causes
}

struct Finder<'a> {
    linked: &'a Linked,
    bodies: &'a Bodies,
    shown: &'a [&'a str],
    progress: BTreeMap<RuleId, Option<usize>>,
    explained: BTreeSet<RuleId>,
    /// How many more causes may be named.
    room: usize,
}

/// A body that is to be named, and how.
type Picked<'a> = (&'a Tried, Finding);

fn is_denial(value: &Value) -> bool {
    [value, &value["allowed"], &value["allow"]].contains(&&Value::Bool(false))
}

fn denies(default: &Body) -> bool {
    default.value.constant().is_some_and(is_denial)
}

impl<'a> Finder<'a> {
    fn bodies_of(&self, rule: RuleId) -> Vec<&'a Tried> {
        self.bodies.get(&Some(rule)).into_iter().flatten().collect()
    }

    fn default_of(&self, rule: RuleId) -> Option<&'a Body> {
        self.linked.program.definitions[rule].iter().find(|one| one.default)?.branches.first()
    }

    /// The rules and functions that an expression used, each with the bodies that ran.
    fn used_by(&self, reached: &'a Reached) -> Vec<(RuleId, Vec<&'a Tried>)> {
        let bodies = |rule: RuleId| {
            let mut bodies = self.bodies_of(rule);
            bodies.extend(reached.calls.iter().filter(|call| call.rule == Some(rule)));
            bodies
        };
        reached.rules.iter().map(|rule| (*rule, bodies(*rule))).filter(|(_, bodies)| !bodies.is_empty()).collect()
    }

    /// Of a rule whose value is a denial: the body that gave it, and the nearest of those that would have allowed.
    fn denial(&mut self, rule: RuleId, bodies: &[&'a Tried]) -> Vec<Cause> {
        let held = bodies.iter().find(|body| body.held.is_some());
        let mut picked = Vec::from_iter(held.map(|body| (*body, Finding::Denied(self.message(rule, body)))));
        picked.extend(self.nearest(rule, bodies));
        let mut causes = self.describe(rule, picked);
        if let Some(default) = self.default_of(rule).filter(|_| held.is_none()) {
            let value = default.value.constant().unwrap_or(&Value::Undefined);
            let parts = message::of(self.linked, rule, default, value, self.shown);
            if causes.is_empty() || !parts.is_empty() {
                causes.push(self.cause(rule, default.span, Finding::Denied(parts)));
            }
        }
        causes
    }

    /// The failed bodies that got furthest.
    fn nearest(&mut self, rule: RuleId, bodies: &[&'a Tried]) -> Vec<Picked<'a>> {
        let failed = bodies.iter().filter(|body| body.held.is_none());
        let mut ranked: Vec<_> = failed.filter_map(|body| Some((self.progress_of(body)?, *body))).collect();
        let for_this_path = self.linked.program.bodies(rule).filter(|body| names_path(body, self.shown));
        let for_this_path: BTreeSet<Span> = for_this_path.map(|body| body.span).collect();
        for (progress, body) in &mut ranked {
            if for_this_path.contains(&body.span) {
                *progress += NAMES_THE_PATH;
            }
        }
        ranked.sort_by_key(|(progress, _)| Reverse(*progress));
        // Among many routes, the crowd that failed at the same early test is for other requests.
        let best = ranked.first().map(|(progress, _)| *progress);
        if let Some(&(crowd, _)) = ranked.get(MAX_BODIES).filter(|(progress, _)| Some(*progress) != best) {
            ranked.retain(|(progress, _)| *progress > crowd);
        }
        let failure = |(_, body): (usize, &'a Tried)| {
            let failed = body.reached.last()?;
            let expression = self.linked.files.text(failed.expression.span).into();
            Some((body, Finding::Failed { expression, builtin: failed.error.as_ref().map(|(builtin, _)| *builtin) }))
        };
        ranked.into_iter().filter_map(failure).take(MAX_BODIES).collect()
    }

    /// How many expressions held before a body failed, those of the rule that it failed on included.
    /// `None` if it failed for want of a call that the first evaluation did not make, and so says nothing.
    fn progress_of(&mut self, body: &'a Tried) -> Option<usize> {
        let failed = body.reached.last()?;
        if failed.error.as_ref().is_some_and(|(_, message)| message == NOT_ASKED) {
            return None;
        }
        let mut deepest = 0;
        for (rule, bodies) in self.used_by(failed) {
            if bodies.iter().any(|body| body.held.is_some()) {
                continue;
            }
            let is_function = matches!(self.linked.program.tree.rules[rule].kind, RuleKind::Function(_));
            let progress = match self.progress.get(&rule).filter(|_| !is_function) {
                Some(known) => *known,
                None => bodies.iter().filter_map(|body| self.progress_of(body)).max(),
            };
            self.progress.insert(rule, progress);
            deepest = deepest.max(progress?);
        }
        Some(failed.expression.order.saturating_sub(1) + deepest)
    }

    fn describe(&mut self, rule: RuleId, mut picked: Vec<Picked<'a>>) -> Vec<Cause> {
        picked.truncate(self.room);
        self.room -= picked.len();
        let describe = |(body, finding): Picked<'a>| {
            let has_failed = body.held.is_none();
            let failed = body.reached.last().filter(|_| has_failed);
            let span = failed.map_or(body.span, |failed| failed.expression.span);
            let linked = self.linked;
            let written = linked.program.bodies(rule).find(|written| has_failed && written.span == body.span);
            let fed_by = written.map(|written| feeding(written, span)).unwrap_or_default();
            let because = body.reached.iter().flat_map(|reached| self.behind(reached, has_failed, &fed_by)).collect();
            Cause { because, fed_by: self.source_of(&fed_by), ..self.cause(rule, span, finding) }
        };
        picked.into_iter().map(describe).collect()
    }

    fn source_of(&self, steps: &[&Step]) -> String {
        let expressions: BTreeSet<Span> = steps.iter().map(|step| step.expr).collect();
        expressions.into_iter().map(|span| self.linked.files.text(span)).collect::<Vec<_>>().join("\n")
    }

    /// The causes of an expression that failed, or of one that held on the way to a denial.
    fn behind(&mut self, reached: &'a Reached, has_failed: bool, fed_by: &[&Step]) -> Vec<Cause> {
        let source = self.linked.files.text(reached.expression.span);
        let is_negated = source.strip_prefix("not").is_some_and(|rest| rest.starts_with([' ', '\t', '(', '{']));
        let mut causes = Vec::new();
        let counts = source.contains("count(") || self.source_of(fed_by).contains("count(");
        let mut used = self.used_by(reached);
        for step in fed_by {
            core::walk(std::slice::from_ref(*step), &mut |step| {
                let rules = dependencies(&self.linked.program.tree, step);
                used.extend(rules.into_iter().map(|rule| (rule, self.bodies_of(rule))));
            });
        }
        for (rule, bodies) in used {
            let kind = self.linked.program.tree.rules[rule].kind;
            let is_collection = matches!(kind, RuleKind::Set | RuleKind::Object);
            if self.explained.contains(&rule) {
                continue;
            }
            let held: Vec<&Tried> = bodies.iter().copied().filter(|body| body.held.is_some()).collect();
            let value = held.first().and_then(|body| body.held.as_ref());
            // Whether the rule's holding, and not its failing, is what counted against the request.
            let is_obstacle = match has_failed {
                true => is_negated || (is_collection && counts),
                false => value == Some(&Value::Bool(true)) && !is_collection,
            };
            let picked = match value {
                Some(value) if !is_collection && is_denial(value) => {
                    self.mark_explained(rule);
                    causes.extend(self.denial(rule, &bodies));
                    continue;
                }
                Some(_) => self.obstacles(rule, &held, is_obstacle),
                // A rule that did not hold is a cause only if it had to, or if a denial rests on its failing.
                None if has_failed != is_negated => self.nearest(rule, &bodies),
                None if !has_failed && self.default_of(rule).is_some_and(denies) => self.nearest(rule, &bodies),
                None => Vec::new(),
            };
            if !picked.is_empty() {
                self.mark_explained(rule);
                causes.extend(self.describe(rule, picked));
            }
        }
        causes
    }

    /// Each call of a function has causes of its own.
    fn mark_explained(&mut self, rule: RuleId) {
        if !matches!(self.linked.program.tree.rules[rule].kind, RuleKind::Function(_)) {
            self.explained.insert(rule);
        }
    }

    /// The bodies that gave a message and, if the rule `is_obstacle`, the others that held too.
    fn obstacles(&self, rule: RuleId, held: &[&'a Tried], is_obstacle: bool) -> Vec<Picked<'a>> {
        let pick = |body: &&'a Tried| match self.message(rule, body) {
            parts if parts.is_empty() => is_obstacle.then_some((*body, Finding::Held)),
            parts => Some((*body, Finding::Denied(parts))),
        };
        held.iter().filter_map(pick).take(MAX_BODIES).collect()
    }

    fn message(&self, rule: RuleId, tried: &Tried) -> Vec<MessagePart> {
        let body = self.linked.program.bodies(rule).find(|body| body.span == tried.span);
        let given = body.zip(tried.held.as_ref());
        given.map(|(body, value)| message::of(self.linked, rule, body, value, self.shown)).unwrap_or_default()
    }

    fn cause(&self, rule: RuleId, span: Span, finding: Finding) -> Cause {
        let head = &self.linked.program.tree.rules[rule];
        let name = show_path("", head.path.get(head.package..).unwrap_or_default());
        let place = self.linked.files.place(span);
        Cause { rule: name.trim_start_matches('.').into(), place, finding, fed_by: String::new(), because: Vec::new() }
    }
}
