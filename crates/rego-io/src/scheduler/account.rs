//! What one offloaded evaluation holds of the memory budget.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::memory::{NoRoomError, Reservation, budget_bytes, held_by_thread, in_flight, take_largest_resized};

/// The pages of a paused stack that are resident, with their page table.
const STACK_BYTES: usize = 40 << 10;
/// What a connection to another server holds while its answer is awaited.
const CONNECTION_BYTES: usize = 24 << 10;

/// A job that holds more is a large one.
const LARGE_BYTES: usize = 1 << 20;

/// Whether some job has the [`RightOfWay`].
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Once memory is tight, only the job that has this grows large. Several at once could each take a part of what
/// any one of them needs, and all fail.
struct RightOfWay;

impl RightOfWay {
    fn take() -> Option<Self> {
        if IS_TAKEN.swap(true, Ordering::Relaxed) { None } else { Some(Self) }
    }
}

impl Drop for RightOfWay {
    fn drop(&mut self) {
        IS_TAKEN.store(false, Ordering::Relaxed);
    }
}

thread_local! {
    static FETCHED: Cell<usize> = const { Cell::new(0) };
}

/// Charges the evaluation whose answer this thread is polling for. Its reply was built on another thread, so no
/// count of this thread's allocations shows it.
pub fn hold_fetched(bytes: usize) {
    FETCHED.set(FETCHED.get().saturating_add(bytes));
}

pub struct Account {
    reservation: Reservation,
    /// What it holds and did not allocate on this thread: the request, the stack and fetched replies.
    given: usize,
    /// What it had allocated when it was last resumed, less the thread's count at that time.
    offset: isize,
    /// What it had allocated when it was last paused.
    allocated: isize,
    /// The largest block that it has grown.
    largest_block: usize,
    has_connection: bool,
    right_of_way: Option<RightOfWay>,
}

impl Account {
    pub fn new(request: Reservation) -> Self {
        let given = request.bytes() + STACK_BYTES;
        Self {
            reservation: request,
            given,
            offset: 0,
            allocated: 0,
            largest_block: 0,
            has_connection: false,
            right_of_way: None,
        }
    }

    pub fn resume(&mut self) {
        self.offset = self.allocated.wrapping_sub(held_by_thread());
        take_largest_resized();
    }

    /// Brings the reservation up to date, and gives all that is held. Only while the evaluation is running.
    pub fn update(&mut self) -> usize {
        self.allocated = held_by_thread().wrapping_add(self.offset);
        self.largest_block = self.largest_block.max(take_largest_resized());
        self.settle()
    }

    /// Whether it need not first wait for another large job to end. What could never fit is refused without waiting.
    pub fn may_grow_to(&mut self, bytes: usize, may_take_the_way: bool) -> bool {
        let is_tight = in_flight().saturating_add(bytes.saturating_sub(self.reservation.bytes())) > budget_bytes() / 8;
        if bytes <= LARGE_BYTES || bytes > budget_bytes() || !is_tight {
            return true;
        }
        if may_take_the_way && self.right_of_way.is_none() {
            self.right_of_way = RightOfWay::take();
        }
        self.right_of_way.is_some()
    }

    /// Makes sure of room to hold `bytes` in all. An array that doubles asks nobody, so there must be room for that too.
    pub fn cover(&mut self, bytes: usize) -> Result<(), NoRoomError> {
        self.update();
        let needed = bytes.saturating_add(self.largest_block / 2 * 3);
        self.reservation.grow(needed.saturating_sub(self.reservation.bytes()))
    }

    /// Gives back what was reserved and not used, and gives what is held.
    pub fn trim(&mut self) -> usize {
        let held = self.update();
        self.reservation.shrink_to(held);
        held
    }

    /// Runs `poll`, and takes on what it has fetched. A job that waits gives up the right of way.
    pub fn fetching<T>(&mut self, poll: impl FnOnce() -> T) -> T {
        self.right_of_way = None;
        FETCHED.set(0);
        let polled = poll();
        self.given += FETCHED.take();
        if !std::mem::replace(&mut self.has_connection, true) {
            self.given += CONNECTION_BYTES;
        }
        self.settle();
        polled
    }

    pub fn check_room_to_wait(&self) -> Result<(), NoRoomError> {
        self.reservation.check_room_to_wait()
    }

    fn settle(&mut self) -> usize {
        let held = self.given + usize::try_from(self.allocated).unwrap_or(0);
        self.reservation.settle_at(held);
        held
    }
}
