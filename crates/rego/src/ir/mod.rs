//! What the passes hand to each other: the tree of rules, the core that bodies are lowered to, and static types.

pub mod core;
pub mod stored;
pub mod table;
pub mod tree;
pub mod types;
pub mod withheld;
