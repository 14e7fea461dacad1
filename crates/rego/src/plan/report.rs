//! The plan as an author reads it.

use std::collections::BTreeSet;

use super::guards::guards;
use super::reads::EACH_ITEM;
use super::{Facts, Index, InputReads, Subject, SubjectRoot};
use crate::check::program::Program;
use crate::diagnostics::error::Place;
use crate::diagnostics::source::{SourceFiles, Span};
use crate::ir::core::Definition;
use crate::ir::table::RuleId;
use crate::ir::tree::{RuleKind, show_path};

/// What was made of one document's rules.
#[derive(Debug, Clone)]
pub struct DocumentPlan {
    /// Each part of the input that is built in full, and the first place that needs all of it.
    pub input: Vec<(String, Place)>,
    /// The rules that it can reach, each before those that it needs.
    pub rules: Vec<RulePlan>,
}

/// What was made of one rule.
#[derive(Debug, Clone)]
pub struct RulePlan {
    /// Such as `data.authz.allow`.
    pub name: String,
    /// Whether it takes arguments.
    pub function: bool,
    /// What keeps the rule from being computed once, at load: the place, and its text.
    pub varies: Option<(Place, String)>,
    /// How many definitions it has, besides a default.
    pub definitions: usize,
    /// The values that its index looks up.
    pub indexed_by: Vec<String>,
    /// Of a rule with several definitions, those that are always tried, and why.
    pub unindexed: Vec<(Place, &'static str)>,
}

pub fn report(files: &SourceFiles, program: &Program, roots: &[RuleId]) -> DocumentPlan {
    let mut input: Vec<(Vec<_>, Span)> = Vec::new();
    let mut paths = InputReads::new(program, roots).paths.into_iter().peekable();
    while let Some((path, (whole, span))) = paths.next() {
        let goes_deeper = paths.peek().is_some_and(|(next, _)| next.starts_with(&path));
        let is_only_looped_over = path.last() == Some(&EACH_ITEM) && !goes_deeper;
        if (whole || is_only_looped_over) && !input.last().is_some_and(|(outer, _)| path.starts_with(outer)) {
            input.push((path, span));
        }
    }
    let facts = Facts::new(&program.tree, &program.definitions, &program.graph);
    let rules = program.graph.closure(roots.to_vec()).into_iter().rev();
    DocumentPlan {
        input: input.into_iter().map(|(path, span)| (show_path("input", &path), files.place(span))).collect(),
        rules: rules.map(|rule| rule_plan(files, program, &facts, rule)).collect(),
    }
}

fn rule_plan(files: &SourceFiles, program: &Program, facts: &Facts, rule: RuleId) -> RulePlan {
    let definitions: Vec<&Definition> = program.definitions[rule].iter().filter(|one| !one.default).collect();
    let index = Index::new(facts, &definitions);
    let mut subjects = BTreeSet::new();
    index.iter().for_each(|index| index.subjects(&mut subjects));
    let show = |Subject { root, path }: &Subject| match root {
        SubjectRoot::Input => show_path("input", path),
        SubjectRoot::Data => show_path("data", path),
        SubjectRoot::Param(position) => show_path(&format!("argument {}", position + 1), path),
        SubjectRoot::Rule(rule) => show_path(&program.tree.name(*rule), path),
    };
    let always = |position: &usize| index.as_ref().is_none_or(|index| index.unindexed().contains(position));
    let unindexed = definitions.iter().enumerate().filter(|(position, _)| definitions.len() > 1 && always(position));
    let why = |(_, definition): (usize, &&Definition)| {
        let start = definition.branches.first().map(|body| body.span).unwrap_or_default();
        let (span, why) = match guards(facts, definition) {
            (found, _) if !found.is_empty() => (start, "no other definition tests the same value"),
            (_, Some(span)) if definition.branches.len() > 1 => (span, "it has an `else`"),
            (_, Some(span)) => (span, "this can end in a conflict, and comes before any test against a constant"),
            (_, None) => (start, "it has no test against a constant"),
        };
        (files.place(span), why)
    };
    let first_line = |span: Span| (files.place(span), files.text(span).lines().next().unwrap_or_default().to_owned());
    RulePlan {
        name: program.tree.name(rule),
        function: matches!(program.tree.rules[rule].kind, RuleKind::Function(_)),
        varies: facts.rules[rule].varies().map(first_line),
        definitions: definitions.len(),
        indexed_by: subjects.into_iter().map(show).collect(),
        unindexed: unindexed.map(why).collect(),
    }
}
