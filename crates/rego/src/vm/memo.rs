//! What an evaluation has worked out in the current frame, so that it is not worked out again.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::fingerprint::fingerprint;
use super::loop_index::Scans;
use super::needs::Need;
use crate::diagnostics::source::Span;
use crate::ir::table::{HelperId, LookupId, RuleId};
use crate::value::Value;

/// How many costly calls of a function are kept whose arguments have one fingerprint. They are searched by equality,
/// which is quick for a large shared argument where ordering it is not.
const KEPT_ALIKE: usize = 8;

/// An evaluated rule, or the part of one that a lookup asked for.
#[derive(Clone)]
pub enum Known {
    Value(Value),
    /// An object rule that cannot be made one value: it has a conflict, or other rules lie under it.
    Partial(Arc<Partial>),
}

/// What an object rule's bodies gave.
pub type Partial = Vec<Piece>;

#[derive(Clone)]
pub struct Piece {
    pub path: Vec<Value>,
    pub value: Value,
    /// The value is a member of the set at `path`.
    pub member: bool,
    pub span: Span,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Called {
    Function(RuleId),
    Helper(HelperId),
}

#[derive(Default)]
pub struct Memo {
    pub rules: HashMap<RuleId, Known>,
    pub helpers: HashMap<HelperId, Value>,
    pub parts: BTreeMap<(LookupId, Value), Known>,
    /// The rules that OPA has built whole by now, of those in which a lookup can find more than the whole has.
    pub built_whole: HashSet<RuleId>,
    pub scans: Scans,
    /// Whether what a `with` replaces can change each of these.
    pub affected: BTreeMap<Need, bool>,
    /// Base data, by path, with the parts of it that a `with` replaces.
    pub overlaid: BTreeMap<Vec<Value>, Value>,
    calls: HashMap<Called, HashMap<u32, VecDeque<(Value, Value)>>>,
}

impl Memo {
    #[inline]
    pub fn result_of(&self, called: Called, args: &Value) -> Option<Value> {
        let alike = self.calls.get(&called)?.get(&fingerprint(args))?;
        alike.iter().find(|(earlier, _)| earlier == args).map(|(_, result)| result.clone())
    }

    pub fn keep_call(&mut self, called: Called, args: &Value, result: &Value) {
        let alike = self.calls.entry(called).or_default().entry(fingerprint(args)).or_default();
        alike.truncate(KEPT_ALIKE - 1);
        alike.push_front((args.clone(), result.clone()));
    }

    /// Leaves only the rules, which in OPA too keep their values inside the function that replaces another.
    pub fn take_planned(&mut self) -> Self {
        let mut taken = std::mem::take(self);
        self.rules = std::mem::take(&mut taken.rules);
        self.parts = std::mem::take(&mut taken.parts);
        taken
    }

    pub fn restore_planned(&mut self, taken: Self) {
        let inside = std::mem::replace(self, taken);
        self.rules = inside.rules;
        self.parts = inside.parts;
    }

    /// The tables whose size the policy bounds keep their room for the next evaluation.
    pub fn clear(&mut self) {
        self.rules.clear();
        self.helpers.clear();
        self.calls.clear();
        self.parts.clear();
        self.built_whole.clear();
        self.scans = Scans::default();
    }
}
