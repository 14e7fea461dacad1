//! What an evaluation has worked out in the current frame, so that it is not worked out again.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::rules::Known;
use crate::table::RuleId;
use crate::value::Value;

/// How many costly calls of each function are kept. They are searched by equality, which is quick for a
/// large shared argument where ordering or hashing it is not.
const KEPT_CALLS: usize = 8;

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
