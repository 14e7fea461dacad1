//! The front end from end to end: text to checked core.

use foldhash::HashSet;

use crate::builtins::host::Host;
use crate::check::changed_not::changed_negations;
use crate::check::{Graph, check_types};
use crate::diagnostics::source::{CompileError, SourceFiles, Span};
use crate::ir::core::{self, Body, Definition, Definitions, Op, Origin};
use crate::ir::table::RuleId;
use crate::ir::tree::{RuleKind, Tree, Written};
use crate::lower::lower;
use crate::metadata::Metadata;
use crate::resolve::{Globals, Resolver, rule_names};
use crate::syntax::{self, ast};
use crate::value::{Data, Value};

/// A policy that OPA would load, in the core.
pub struct Program {
    pub tree: Tree,
    pub definitions: Definitions,
    pub graph: Graph,
    pub query: Option<Body>,
    pub query_expressions: Vec<Span>,
    /// Each `not` that plain `import future.keywords` gives another meaning.
    pub changed_negations: Vec<Span>,
}

/// When a malformed `# METADATA` block is refused.
#[derive(Clone, Copy, PartialEq)]
pub enum MetadataCheck {
    Always,
    /// Only if the policy calls `rego.metadata.*`.
    IfUsed,
}

fn unless_refused<T>(value: T, errors: Vec<CompileError>) -> Result<T, Vec<CompileError>> {
    if errors.is_empty() { Ok(value) } else { Err(errors) }
}

impl Program {
    /// `query` is the number of the file that holds a query instead of a module.
    pub fn new(
        host: &Host,
        files: &SourceFiles,
        query: Option<u32>,
        data: &Data,
        metadata_check: MetadataCheck,
    ) -> Result<Self, Vec<CompileError>> {
        let (modules, query) = parse(files, query)?;
        let query_expressions = query.iter().flatten().map(|expr| expr.span).collect();
        let mut errors = Vec::new();
        let metadata = Metadata::read(files, &modules, &mut errors);
        let lowered = lower_all(host, &modules, &metadata, query, data);
        if metadata_check == MetadataCheck::Always || metadata.is_used() {
            unless_refused((), errors)?;
        }
        let (tree, definitions, query) = lowered?;
        let with_implied_not = modules.iter().filter(|module| module.has_implied_not);
        let affected: HashSet<u32> = with_implied_not.map(|module| module.package_span.file).collect();
        let changed_negations = changed_negations(&tree, &definitions, |body| affected.contains(&body.span.file));
        drop(modules);
        let graph = Graph::new(&tree, &definitions).map_err(|error| vec![error])?;
        unless_refused((), check_types(files, &tree, &graph, &definitions, query.as_ref()))?;
        Ok(Self { tree, definitions, graph, query, query_expressions, changed_negations })
    }

    pub fn bodies(&self, rule: RuleId) -> impl Iterator<Item = &Body> {
        self.definitions[rule].iter().flat_map(|definition| &definition.branches)
    }

    /// Those of every rule, and the query's.
    pub fn all_bodies(&self) -> impl Iterator<Item = &Body> {
        self.tree.rules.iter().flat_map(|(rule, _)| self.bodies(rule)).chain(&self.query)
    }

    /// The paths under `data` that any `with` replaces.
    pub fn replaced_paths(&self) -> Vec<Vec<Value>> {
        self.all_bodies().flat_map(|body| core::replaced_paths(&body.steps)).collect()
    }

    /// Whether the rule's own definitions make all of its document, and none of them reads it.
    pub fn stands_alone(&self, rule: RuleId) -> bool {
        let head = &self.tree.rules[rule];
        self.tree.first_rule(&head.path).is_some_and(|(first, _)| first == rule)
            && self.tree.nodes[head.node].children.is_empty()
            && !self.graph.reads_itself[rule]
    }

    /// How many keys the rule's longest head has, counting a set's member as one.
    pub fn key_count(&self, rule: RuleId) -> usize {
        let own = |one: &Definition| one.branches.first().map_or(0, |body| body.keys.len()) + usize::from(one.contains);
        match self.tree.rules[rule].kind {
            RuleKind::Set | RuleKind::Object => self.definitions[rule].iter().map(own).max().unwrap_or(0),
            RuleKind::Complete | RuleKind::Function(_) => 0,
        }
    }

    /// The paths at which the rule's own bodies can read base data. A key that is computed is `None`.
    pub fn data_reads(&self, rule: RuleId) -> Vec<Vec<Option<Value>>> {
        let mut reads = Vec::new();
        for body in self.bodies(rule) {
            core::walk(&body.steps, &mut |step| {
                let (Op::Get(_, Origin::Data, path) | Op::Document(_, path) | Op::Keys(_, path)) = &step.op else {
                    return;
                };
                let constants: Vec<Value> = path.iter().map_while(|key| key.constant().cloned()).collect();
                if self.tree.first_rule(&constants).is_none() {
                    reads.push(path.iter().map(|key| key.constant().cloned()).collect());
                }
            });
        }
        reads
    }
}

fn parse(
    files: &SourceFiles,
    query_file: Option<u32>,
) -> Result<(Vec<ast::Module>, Option<ast::Body>), Vec<CompileError>> {
    let mut modules = Vec::new();
    let mut query = None;
    let mut errors = Vec::new();
    for (file, text) in files.texts() {
        let parsed = if Some(file) == query_file {
            syntax::parse_query(file, text, files.version(file)).map(|body| query = Some(body))
        } else {
            syntax::parse_module(file, text, files.version(file)).map(|module| modules.push(module))
        };
        errors.extend(parsed.err());
    }
    unless_refused((modules, query), errors)
}

fn lower_all(
    host: &Host,
    modules: &[ast::Module],
    metadata: &Metadata,
    query: Option<ast::Body>,
    data: &Data,
) -> Result<(Tree, Definitions, Option<Body>), Vec<CompileError>> {
    let mut errors = Vec::new();
    let (tree, written) = Tree::build(modules, data, &mut errors);
    let names = rule_names(modules);
    let globals: Vec<Globals> = modules.iter().map(|module| Globals::of(module, &names, &mut errors)).collect();
    let no_globals = Globals::default();

    let mut body = |globals: &Globals, resolve: &dyn Fn(Resolver) -> crate::resolve::flat::Branch| {
        let before = errors.len();
        let branch = resolve(Resolver::new(host, &tree, globals, metadata, &mut errors));
        // A name that did not resolve would only be reported again, as unsafe.
        let mut unsafe_vars = Vec::new();
        let body = lower(&tree, &branch, &mut unsafe_vars);
        if errors.len() == before {
            errors.append(&mut unsafe_vars);
        }
        body
    };
    let mut definition = |written: &Written| {
        let globals = globals.get(written.module).unwrap_or(&no_globals);
        let branches =
            written.rule.branches.iter().map(|branch| body(globals, &|resolver| resolver.branch(written, branch)));
        Definition { default: written.rule.default, contains: written.rule.contains, branches: branches.collect() }
    };
    let definitions = written.map(|_, written| written.iter().map(&mut definition).collect());
    let query = query.map(|query| {
        let span = query.first().map_or_else(Span::default, |first| first.span);
        body(&no_globals, &|resolver| resolver.query(&query, span))
    });
    unless_refused((tree, definitions, query), errors)
}
