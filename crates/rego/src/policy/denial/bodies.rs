//! What a body's own steps say about it, whatever the trace saw.

use foldhash::HashSet;

use crate::diagnostics::source::Span;
use crate::ir::core::{self, Body, Op, Operand, Step};
use crate::value::{Value, as_str};

/// The earlier steps whose results reach this expression, as `n := count(blocks)` reaches `n == 0`.
pub fn feeding(body: &Body, expression: Span) -> Vec<&Step> {
    let mut wanted = HashSet::default();
    let mut found = Vec::new();
    for step in body.steps.iter().rev() {
        let is_own = step.expr == expression;
        if !is_own && !step.op.binds().iter().any(|local| wanted.contains(local)) {
            continue;
        }
        core::walk(std::slice::from_ref(step), &mut |inner| {
            wanted.extend(inner.op.operands().into_iter().filter_map(Operand::local));
        });
        if !is_own {
            found.push(step);
        }
    }
    found
}

/// Whether the body compares something with a path among `shown`, as text or as its segments.
pub fn names_path(body: &Body, shown: &[&str]) -> bool {
    let is_path = |constant: &Value| {
        shown.iter().filter_map(|text| text.strip_prefix('/')).any(|path| match constant {
            Value::Array(segments) => segments.iter().map(as_str).eq(path.split('/').map(Some)),
            other => as_str(other).and_then(|text| text.strip_prefix('/')) == Some(path),
        })
    };
    body.steps.iter().any(|step| match &step.op {
        Op::Equal(left, right) => left.constant().into_iter().chain(right.constant()).any(is_path),
        _ => false,
    })
}
