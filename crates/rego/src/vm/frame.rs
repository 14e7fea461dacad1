//! What an evaluation sees at the moment: the input, and whatever `with` has replaced.

use crate::ir::core::Callee;
use crate::value::Value;

#[derive(Clone)]
pub struct Frame {
    pub input: Value,
    /// The base data, if any of it is replaced.
    pub data: Option<Value>,
    /// Paths under `data` where `data` above takes the place of rules too.
    pub replaced: Vec<Vec<Value>>,
    /// Each replaced function, and the function or else the value that stands for it. Later ones win.
    pub calls: Vec<(Callee, Option<Callee>, Value)>,
}

impl Frame {
    pub fn new(input: Value) -> Self {
        Self { input, data: None, replaced: Vec::new(), calls: Vec::new() }
    }
}
