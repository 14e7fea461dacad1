//! What the engine needs from the program around it, and cannot do without.

use crate::builtins::context::MemoryMeter;
use crate::builtins::{self, Builtin, signatures};
use crate::ir::table::{BuiltinId, Table};

/// The memory meter, and the builtins that need keys. Every policy is compiled for one, and there is no default.
pub struct Host {
    pub(crate) held_by_thread: MemoryMeter,
    /// How long the calling thread has computed. Without it, limits on time count the wall clock's.
    pub cpu_time: Option<fn() -> std::time::Duration>,
    /// Whether the process could allocate this many bytes more, and stay within its own limit.
    pub has_room: fn(usize) -> bool,
    builtins: Table<BuiltinId, Option<Builtin>>,
}

impl Host {
    /// `tables` add to the engine's own builtins. A policy that calls a builtin found in neither is refused at load.
    pub fn new(held_by_thread: MemoryMeter, tables: &[builtins::BuiltinTable]) -> Self {
        let implemented = builtins::TABLES.iter().chain(tables).copied().flatten();
        let by_name: foldhash::HashMap<&str, Builtin> = implemented.copied().collect();
        let builtins = signatures::all().map(|(_, signature)| by_name.get(signature.name).copied()).collect();
        Self { held_by_thread, cpu_time: None, has_room: |_| true, builtins }
    }

    /// The builtin of this name, if it is implemented.
    pub fn find(&self, name: &str) -> Option<Builtin> {
        self.builtin(signatures::find(name)?)
    }

    #[inline]
    pub(crate) fn builtin(&self, id: BuiltinId) -> Option<Builtin> {
        self.builtins[id]
    }
}
