//! Lowering: puts statements in an order in which every variable is bound before it is read, as OPA's
//! safety check does, and turns them into the core's steps.

mod indexed;
mod references;
mod selection;
mod statements;
mod unify;

pub use selection::{is_selected_by_replaced, select_as_opa};

use crate::diagnostics::error::ErrorCode;
use crate::diagnostics::source::{CompileError, Span};
use crate::ir::core::{self, Block, Op, Operand, Step};
use crate::ir::table::{Local, Table, Var};
use crate::ir::tree::Tree;
use crate::resolve::flat::{self, Closure};

/// How many times a body's statements may be tried in all, for each of them. Real bodies need two or three.
const MAX_PASSES: usize = 1000;

/// The statement cannot run yet: it reads this variable, which nothing has bound.
struct UnboundError(Var);

type Lowered<T> = Result<T, UnboundError>;

struct Lowerer<'a> {
    tree: &'a Tree,
    vars: &'a Table<Var, (Option<String>, Span)>,
    errors: &'a mut Vec<CompileError>,
    locals: Table<Local, Option<String>>,
    bound: Table<Var, Option<Local>>,
    /// The bound variables in order, so that bindings can be taken back.
    trail: Vec<Var>,
    /// How many of them were bound before the current statement.
    settled: usize,
    steps: Block,
    /// The variables of the body being lowered.
    own: &'a [Var],
    span: Span,
    expr: Span,
    /// Only finding out whether a statement can run, so closures are not entered.
    trying: bool,
    /// How many steps of its block came before the latest statement's own test.
    test_start: usize,
}

pub fn lower(tree: &Tree, branch: &flat::Branch, errors: &mut Vec<CompileError>) -> core::Body {
    let mut lowerer = Lowerer {
        tree,
        vars: &branch.vars,
        errors,
        locals: Table::default(),
        bound: branch.vars.map(|_, _| None),
        trail: Vec::new(),
        settled: 0,
        steps: Vec::new(),
        own: &[],
        span: branch.span,
        expr: branch.span,
        trying: false,
        test_start: 0,
    };
    let params = branch.params.iter().map(|param| lowerer.bind_new(*param)).collect();
    let mut results = lowerer.body(&branch.body, branch.keys.iter().chain([&branch.value]));
    let value = results.pop().unwrap_or(Operand::Const(true.into()));
    core::Body { span: branch.span, locals: lowerer.locals, params, steps: lowerer.steps, keys: results, value }
}

impl<'a> Lowerer<'a> {
    fn emit(&mut self, op: Op) {
        self.steps.push(Step { op, span: self.span, expr: self.expr });
    }

    fn local(&mut self) -> Local {
        self.locals.push(None)
    }

    /// Emits the step that computes a new local.
    fn compute(&mut self, op: impl FnOnce(Local) -> Op) -> Operand {
        let dest = self.local();
        self.emit(op(dest));
        Operand::Local(dest)
    }

    fn bind_new(&mut self, var: Var) -> Local {
        let local = self.locals.push(self.vars[var].0.clone());
        self.bound[var] = Some(local);
        self.trail.push(var);
        local
    }

    fn unbind_to(&mut self, length: usize) {
        for var in self.trail.split_off(length) {
            self.bound[var] = None;
        }
    }

    /// The steps that `fill` emits, apart from the current block.
    fn block<T>(&mut self, fill: impl FnOnce(&mut Self) -> T) -> (Block, T) {
        let outer = std::mem::take(&mut self.steps);
        let span = self.span;
        let expr = self.expr;
        let result = fill(self);
        self.span = span;
        self.expr = expr;
        (std::mem::replace(&mut self.steps, outer), result)
    }

    /// Lowers a body, and gives the values of `results` at its end.
    fn body(&mut self, body: &'a flat::Body, results: impl Iterator<Item = &'a flat::Term>) -> Vec<Operand> {
        let outer = std::mem::replace(&mut self.own, &body.own);
        let mut waiting: Vec<&flat::Statement> = body.statements.iter().collect();
        let mut unbound = Vec::new();
        for _ in 0..MAX_PASSES {
            let before = waiting.len();
            unbound.clear();
            waiting.retain(|statement| match self.attempt(statement) {
                Ok(()) => false,
                Err(UnboundError(var)) => {
                    unbound.push(var);
                    true
                }
            });
            if waiting.len() == before {
                break;
            }
        }
        let mut values = Vec::new();
        for result in results {
            match self.pattern(result).and_then(|pattern| self.value(pattern)) {
                Ok(value) => values.push(value),
                Err(UnboundError(var)) => unbound.push(var),
            }
        }
        self.report(&unbound);
        self.own = outer;
        values
    }

    /// Lowers the statement if it can run yet. A dry run comes first, so that one that cannot leaves nothing behind.
    fn attempt(&mut self, statement: &'a flat::Statement) -> Lowered<()> {
        let bound = self.trail.len();
        self.trying = true;
        let (_, tried) = self.block(|lowerer| lowerer.statement(statement));
        self.trying = false;
        self.unbind_to(bound);
        tried.and_then(|()| self.statement(statement))
    }

    /// Names the cause: the first of the user's variables, since those after it mostly wait for it.
    fn report(&mut self, unbound: &[Var]) {
        let named = unbound.iter().find(|var| self.vars[**var].0.is_some());
        if let Some((name, span)) = named.or(unbound.first()).map(|var| &self.vars[*var]) {
            let message = match name {
                Some(name) => format!("var {name} is unsafe: it is no rule or import, and nothing gives it a value"),
                None => "expression is unsafe: it depends on its own result".into(),
            };
            self.errors.push(span.error(ErrorCode::UnsafeVar, message));
        }
    }

    /// Lowers a closure, once the variables that it shares with the current body are bound by earlier statements.
    fn closure<T: Default>(&mut self, closure: &Closure, fill: impl FnOnce(&mut Self) -> T) -> Lowered<(Block, T)> {
        let recent = self.trail.get(self.settled..).unwrap_or_default();
        let waits =
            |var: &&Var| (self.bound[**var].is_none() || recent.contains(var)) && self.own.binary_search(var).is_ok();
        if let Some(var) = closure.uses.iter().find(waits) {
            return Err(UnboundError(*var));
        }
        if self.trying {
            return Ok(Default::default());
        }
        let bound = self.trail.len();
        let settled = self.settled;
        let lowered = self.block(fill);
        self.unbind_to(bound);
        self.settled = settled;
        Ok(lowered)
    }
}
