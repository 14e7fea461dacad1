//! A policy in bytecode, with each rule tied to the units of its definitions.

use std::sync::{Arc, Mutex, OnceLock};

use crossbeam_queue::SegQueue;
use regorus::rvm::RegoVM;

use super::assemble::{Unit, Yields};
use super::memo::{Known, Memo};
use crate::builtins::host::Host;
use crate::check::program::Program;
use crate::diagnostics::source::{SourceFiles, Span};
use crate::ir::core::{Callee, MemberSelector, Target};
use crate::ir::table::{RuleId, Table, UnitId};
use crate::ir::withheld::Withholdable;
use crate::plan::Index;
use crate::trace::Trace;
use crate::value::{self, Value};

pub struct Linked {
    pub host: &'static Host,
    pub files: SourceFiles,
    pub program: Program,
    pub data: Value,
    pub query: Option<UnitId>,
    pub rules: Table<RuleId, Rule>,
    /// Of a program with probes, which is evaluated once.
    pub trace: Option<Mutex<Trace>>,
    /// The parts of the input that may be withheld.
    pub withholdable: Vec<&'static Withholdable>,
    pub(super) programs: Vec<Arc<regorus::rvm::Program>>,
    pub(super) units: Table<UnitId, Unit>,
    pub(super) sites: Vec<Site>,
    /// Idle VMs. They belong to the policy, so they go when it does.
    pub(super) workspaces: SegQueue<Box<Workspace>>,
}

pub struct Rule {
    pub definitions: Vec<Bodies>,
    pub(super) default: Option<UnitId>,
    /// The default, where it is a constant and so needs no run.
    pub(super) default_value: Option<Value>,
    pub(super) index: Option<Index>,
    /// Its value is the same in every evaluation, and may be kept in `fixed`.
    pub constant: bool,
    pub(super) fixed: OnceLock<Known>,
}

/// One definition.
pub struct Bodies {
    pub units: Vec<UnitId>,
    pub contains: bool,
    /// If the rule already has this value, running the definition can change nothing.
    pub(super) settled_by: Option<Value>,
    /// Of a test with cases: a unit that gives the cases, whether or not they pass.
    pub cases: Option<UnitId>,
}

/// What a host call needs to know of the step that made it.
#[derive(Default)]
pub struct Site {
    pub span: Span,
    /// Of a `with`: what it replaces, and by which function if not by a value.
    pub changes: Vec<(Target, Option<Callee>)>,
    pub unit: Option<UnitId>,
    /// Of a `Require` before a builtin that reads only some of its argument.
    pub selector: Option<MemberSelector>,
}

/// What a run needs that is worth keeping for the next.
#[derive(Default)]
pub struct Workspace {
    /// For each program, the VMs that are not running. A nested call takes another.
    #[expect(clippy::vec_box, reason = "a VM is large, and moves in and out for each call")]
    pub machines: Vec<Vec<Box<RegoVM>>>,
    pub memo: Memo,
}

impl Linked {
    /// Each value that a unit's result stands for.
    pub fn solutions(&self, unit: UnitId, result: Option<Value>) -> Vec<Value> {
        match (result, self.units[unit].yields) {
            (Some(all), Yields::Set | Yields::Array) => value::items(&all).map(|(_, one)| one.clone()).collect(),
            (one, _) => one.into_iter().collect(),
        }
    }

    pub fn span(&self, unit: UnitId) -> Span {
        self.units[unit].span
    }
}
