//! A policy in bytecode, with each rule tied to the units of its definitions.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use crossbeam_queue::SegQueue;
use regorus::rvm::RegoVM;

use super::assemble::{Unit, Yields};
use super::loop_index::LoopIndex;
use super::memo::{Known, Memo};
use super::needs::Need;
use crate::builtins::host::Host;
use crate::check::program::Program;
use crate::diagnostics::error::EvalError;
use crate::diagnostics::source::{SourceFiles, Span};
use crate::ir::core::{Callee, MemberSelector, Target};
use crate::ir::stored::Unpacked;
use crate::ir::table::{HelperId, LookupId, LoopIndexId, OperationId, RuleId, Table, UnitId};
use crate::ir::withheld::Withholdable;
use crate::plan::Index;
use crate::plan::operations::{LoopIndexPlan, MIN_INDEXED, MemberCall, Operation};
use crate::trace::Trace;
use crate::value::{self, Data, Value};

pub struct Linked {
    pub host: &'static Host,
    pub files: SourceFiles,
    pub program: Program,
    pub data: Data,
    /// Shared with any copy of the policy that has probes.
    pub unpacked: Arc<Unpacked>,
    pub query: Option<UnitId>,
    pub rules: Table<RuleId, Rule>,
    pub lookups: Table<LookupId, LinkedLookup>,
    pub helpers: Table<HelperId, LinkedHelper>,
    pub indexes: Table<LoopIndexId, LinkedIndex>,
    pub(super) operations: Table<OperationId, Operation>,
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
    pub definitions: LinkedDefinitions,
    pub(super) default: Option<UnitId>,
    /// The default, where it is a constant and so needs no run.
    pub(super) default_value: Option<Value>,
    /// The lookups that take its first keys, each with how many, from the fewest up.
    pub(super) by_first_keys: Vec<(usize, LookupId)>,
    /// One of its lookups [reads a stored key](LinkedLookup::reads_stored_key).
    pub(super) reads_stored_key: bool,
    pub(super) needs: Vec<Need>,
    /// Its value is the same in every evaluation, and may be kept in `fixed`.
    pub constant: bool,
    pub(super) fixed: Fixed<Known>,
}

/// A rule's definitions but for its default.
pub struct LinkedDefinitions {
    pub(super) all: Vec<Bodies>,
    pub(super) index: Option<Index>,
    /// How many arguments each takes.
    pub(super) arity: usize,
}

impl LinkedDefinitions {
    pub fn iter(&self) -> impl Iterator<Item = &Bodies> {
        self.all.iter()
    }
}

/// A rule whose definitions take some of its keys as their arguments.
pub struct LinkedLookup {
    pub rule: RuleId,
    pub(super) definitions: LinkedDefinitions,
    pub(super) binds_as_opa: bool,
    /// With a number for a key, it can find what the whole rule does not have.
    pub(super) reads_stored_key: bool,
    pub(super) needs: Vec<Need>,
}

pub struct LinkedHelper {
    pub(super) unit: UnitId,
    pub(super) needs: Vec<Need>,
    pub constant: bool,
    pub(super) fixed: Fixed<Value>,
}

pub struct LinkedIndex {
    pub plan: LoopIndexPlan,
    pub(super) fixed: Fixed<Arc<LoopIndex>>,
}

/// The time that an attempt was given, and why it failed.
type LastFailure = Mutex<Option<(Duration, EvalError)>>;

/// Something that may be computed at load.
pub(super) struct Fixed<T> {
    pub value: OnceLock<T>,
    /// What computing it added to [`Memo::built_whole`].
    pub built_whole: OnceLock<Vec<RuleId>>,
    failure: LastFailure,
}

impl<T> Default for Fixed<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), built_whole: OnceLock::new(), failure: Mutex::default() }
    }
}

impl<T> Fixed<T> {
    fn state(&self) -> (bool, &LastFailure) {
        (self.value.get().is_some(), &self.failure)
    }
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
    /// All but the last are tests, which must hold for the next to be made.
    pub member_calls: Vec<MemberCall>,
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

    /// Takes the large constant rules that another copy of the same policy has computed. Their bodies then do not run.
    pub fn share_tables(&self, other: &Self) {
        for ((_, own), (_, computed)) in self.rules.iter().zip(other.rules.iter()) {
            if let Some(table @ Known::Value(value)) = computed.fixed.value.get()
                && value::len(value) >= MIN_INDEXED
            {
                own.fixed.value.get_or_init(|| table.clone());
            }
        }
    }

    /// Whether the lookup's rule was computed at load, and answers all that the lookup could be asked.
    pub fn stands_in_for(&self, lookup: &LinkedLookup) -> bool {
        !lookup.reads_stored_key && matches!(self.rules[lookup.rule].fixed.value.get(), Some(Known::Value(_)))
    }

    /// How computing it at load went, if that has succeeded, or failed with at least this much time.
    pub fn earlier_attempt(&self, need: &Need, time: Duration) -> Option<Result<(), EvalError>> {
        let (is_there, failure) = self.attempts(need)?;
        let failure = failure.lock().unwrap_or_else(PoisonError::into_inner).clone();
        is_there.then_some(Ok(())).or(failure.filter(|(given, _)| *given >= time).map(|(_, error)| Err(error)))
    }

    pub fn note_failure(&self, need: &Need, time: Duration, error: &EvalError) {
        if let Some((_, failure)) = self.attempts(need) {
            *failure.lock().unwrap_or_else(PoisonError::into_inner) = Some((time, error.clone()));
        }
    }

    fn attempts(&self, need: &Need) -> Option<(bool, &LastFailure)> {
        match need {
            Need::Rule(rule) => Some(self.rules[*rule].fixed.state()),
            Need::Once(helper) => Some(self.helpers[*helper].fixed.state()),
            Need::Index(index) => Some(self.indexes[*index].fixed.state()),
            _ => None,
        }
    }

    pub fn span(&self, unit: UnitId) -> Span {
        self.units[unit].span
    }
}
