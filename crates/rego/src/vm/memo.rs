//! What an evaluation has worked out in the current frame, so that it is not worked out again.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use crate::diagnostics::source::Span;
use crate::ir::table::RuleId;
use crate::value::Value;

/// How many costly calls of each function are kept. They are searched by equality, which is quick for a
/// large shared argument where ordering or hashing it is not.
const KEPT_CALLS: usize = 8;

/// An evaluated rule.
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

#[derive(Default)]
pub struct Memo {
    pub rules: HashMap<RuleId, Known>,
    calls: HashMap<RuleId, VecDeque<(Value, Value)>>,
}

impl Memo {
    #[inline]
    pub fn result_of(&self, function: RuleId, args: &Value) -> Option<Value> {
        self.calls.get(&function)?.iter().find(|(earlier, _)| earlier == args).map(|(_, result)| result.clone())
    }

    pub fn keep_call(&mut self, function: RuleId, args: &Value, result: &Value) {
        let calls = self.calls.entry(function).or_default();
        calls.truncate(KEPT_CALLS - 1);
        calls.push_front((args.clone(), result.clone()));
    }

    pub fn clear(&mut self) {
        self.rules.clear();
        self.calls.clear();
    }
}
