//! What an evaluation sees at the moment: the input, and whatever `with` has replaced.

use crate::ir::core::Callee;
use crate::ir::stored::overlaps;
use crate::value::Value;

#[derive(Clone)]
pub struct Frame {
    pub input: Value,
    /// Each replaced path under `data`.
    pub replaced: Vec<Vec<Value>>,
    /// A document that has at each of those paths the value that takes the place of its data and rules.
    pub replacements: Value,
    /// Each replaced function, and the function or else the value that stands for it. Later ones win.
    pub calls: Vec<(Callee, Option<Callee>, Value)>,
}

impl Frame {
    pub fn new(input: Value) -> Self {
        Self { input, replaced: Vec::new(), replacements: Value::Undefined, calls: Vec::new() }
    }

    /// Whether anything at, above or under `path` is replaced. `None` stands for any key.
    pub fn overlaps<'a>(&self, path: impl Iterator<Item = Option<&'a Value>> + Clone) -> bool {
        self.replaced.iter().any(|replaced| overlaps(path.clone(), replaced))
    }

    /// Whether all that is at `path` is replaced.
    pub fn replaces(&self, path: &[Value]) -> bool {
        self.replaced.iter().any(|replaced| path.starts_with(replaced))
    }
}
