//! The process's memory: the allocator, the limit that the kernel holds it to, and the budget that keeps it below.

mod allocator;
mod budget;
mod buffer;
mod estimate;
mod system;

pub(crate) use allocator::take_largest_resized;
pub use allocator::{allocations_by_thread, held_by_thread, release_freed};
pub(crate) use budget::has_room;
pub use budget::{Headroom, NoRoomError, PinnedVersion, Reservation, budget_bytes, in_flight, is_short, make_room};
pub use buffer::Buffer;
pub use estimate::{parsed_json_bytes, parsed_yaml_bytes};
pub use system::{LimitError, charged, check_limit, limit, resident};
