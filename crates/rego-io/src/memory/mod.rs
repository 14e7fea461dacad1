//! The process's memory: the allocator, the limit that the kernel holds it to, and the budget that keeps it below.

mod allocator;
mod budget;
mod system;

pub use allocator::{allocations_by_thread, held_by_thread, release_freed};
pub use budget::{Headroom, NoRoomError, PinnedVersion, Reservation, in_flight, is_short, make_room};
pub use system::{LimitError, check_limit, limit, resident};
