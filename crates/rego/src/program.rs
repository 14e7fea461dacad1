//! The front end from end to end: text to checked core.

use super::check::{Graph, check_types};
use super::core::{self, Body, Definition, Definitions, Op, Origin};
use super::host::Host;
use super::lower::lower;
use super::resolve::{Globals, Resolver, rule_names};
use super::source::{Fault, Files, Span};
use super::syntax::{self, ast};
use super::table::RuleId;
use super::tree::{Tree, Written};
use super::value::Value;

/// A policy that OPA would load, in the core.
pub struct Program {
    pub tree: Tree,
    pub definitions: Definitions,
    pub graph: Graph,
    pub query: Option<Body>,
    pub query_expressions: Vec<Span>,
}

fn checked<T>(value: T, faults: Vec<Fault>) -> Result<T, Vec<Fault>> {
    if faults.is_empty() { Ok(value) } else { Err(faults) }
}

impl Program {
    /// `query` is the number of the file that holds a query instead of a module.
    pub fn new(host: &Host, files: &Files, query: Option<u32>, data: &Value) -> Result<Self, Vec<Fault>> {
        let (modules, query) = parse(files, query)?;
        let query_expressions = query.iter().flatten().map(|expr| expr.span).collect();
        let (tree, definitions, query) = lower_all(host, &modules, query, data)?;
        drop(modules);
        let graph = Graph::new(&tree, &definitions).map_err(|fault| vec![fault])?;
        checked((), check_types(files, &tree, &graph, &definitions, query.as_ref()))?;
        Ok(Self { tree, definitions, graph, query, query_expressions })
    }

    pub fn bodies(&self, rule: RuleId) -> impl Iterator<Item = &Body> {
        self.definitions[rule].iter().flat_map(|definition| &definition.branches)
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

fn parse(files: &Files, query_file: Option<u32>) -> Result<(Vec<ast::Module>, Option<ast::Body>), Vec<Fault>> {
    let (mut modules, mut query, mut faults) = (Vec::new(), None, Vec::new());
    for (file, text) in files.texts() {
        let parsed = if Some(file) == query_file {
            syntax::parse_query(file, text).map(|body| query = Some(body))
        } else {
            syntax::parse_module(file, text).map(|module| modules.push(module))
        };
        faults.extend(parsed.err());
    }
    checked((modules, query), faults)
}

fn lower_all(
    host: &Host,
    modules: &[ast::Module],
    query: Option<ast::Body>,
    data: &Value,
) -> Result<(Tree, Definitions, Option<Body>), Vec<Fault>> {
    let mut faults = Vec::new();
    let (tree, written) = Tree::build(modules, data, &mut faults);
    let names = rule_names(modules);
    let globals: Vec<Globals> = modules.iter().map(|module| Globals::of(module, &names, &mut faults)).collect();
    let no_globals = Globals::default();

    let mut body = |globals: &Globals, resolve: &dyn Fn(Resolver) -> super::resolve::flat::Branch| {
        let before = faults.len();
        let branch = resolve(Resolver::new(host, &tree, globals, &mut faults));
        // A name that did not resolve would only be reported again, as unsafe.
        let mut unsafe_vars = Vec::new();
        let body = lower(&tree, &branch, &mut unsafe_vars);
        if faults.len() == before {
            faults.append(&mut unsafe_vars);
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
    checked((tree, definitions, query), faults)
}
