//! One budget for all that requests hold.
//!
//! Under a limit, the measure is the process's resident size, since that is what it is killed for. So data, caches
//! and the allocator's own waste all count, with no bookkeeping. Reservations add what is about to be allocated.
//! With no limit, the reservations alone are bounded.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use regogate_rego::EvalError;

use super::{charged, limit, release_freed, resident};

/// For work in flight, where the process has no limit.
const ASSUMED_BYTES: usize = 256 << 20;
/// The resident size is read again after this much has been allocated, or this much time.
const SAMPLE_BYTES: usize = 1 << 20;
const SAMPLE_AGE: Duration = Duration::from_millis(10);
/// Pages that are given back cost time to get again. So while the budget stays full of waiting work, that is done
/// only once this much has been freed, or after this long.
const PURGE_BYTES: usize = 8 << 20;
const PURGE_AGE: Duration = Duration::from_millis(250);
/// How long a load waits for requests to give memory back.
const LOAD_WAIT: Duration = Duration::from_secs(5);
/// How long it goes on waiting once they could not make the difference, since freeing takes a moment.
const FREEING_TIME: Duration = Duration::from_millis(200);

static BUDGET: LazyLock<Budget> = LazyLock::new(|| Budget::new(limit(), charged));

/// The budget has no room for what was asked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("it needs {} MiB more memory, and {} MiB are free", .needed.div_ceil(1 << 20), .free >> 20)]
pub struct NoRoomError {
    /// In bytes.
    pub needed: usize,
    /// In bytes.
    pub free: usize,
}

impl From<NoRoomError> for EvalError {
    fn from(_: NoRoomError) -> Self {
        Self::NoRoom
    }
}

/// How much of the limit a kind of work may fill. The last sixteenth is for the kernel's socket buffers, and for what
/// is allocated between two readings.
#[derive(Clone, Copy, PartialEq)]
enum Share {
    /// Work that waits, for its turn or for the network. It leaves a quarter of its room to the work that runs, or
    /// nothing could ever finish.
    Waiting,
    /// Work that is running, and will soon give its memory back.
    Running,
    /// A small Check that has yet to be tried, or a new policy. Other work cannot crowd these out.
    Urgent,
}

struct Budget {
    limit: Option<usize>,
    resident: fn() -> usize,
    /// The sum of all reservations.
    reserved: AtomicUsize,
    /// What is reserved, and not yet allocated.
    promised: AtomicUsize,
    /// What was allocated after the last sample.
    unsampled: AtomicUsize,
    /// Replaced versions that requests still hold.
    pinned: AtomicUsize,
    measured: Mutex<Measured>,
}

struct Measured {
    resident: usize,
    at: Instant,
    purged_at: Option<Instant>,
    /// By requests, since then.
    most_allocated: usize,
    /// What the loads under way have set aside.
    loading: usize,
    /// What the process held, besides work in flight, when the first of them began.
    before_loading: usize,
}

impl Budget {
    fn new(limit: Option<usize>, resident: fn() -> usize) -> Self {
        let measured = Measured {
            resident: resident(),
            at: Instant::now(),
            purged_at: None,
            most_allocated: 0,
            loading: 0,
            before_loading: 0,
        };
        Self {
            limit,
            resident,
            reserved: AtomicUsize::new(0),
            promised: AtomicUsize::new(0),
            unsampled: AtomicUsize::new(0),
            pinned: AtomicUsize::new(0),
            measured: Mutex::new(measured),
        }
    }

    fn ceiling(&self, share: Share) -> usize {
        let sixteenths = if share == Share::Urgent { 15 } else { 14 };
        self.limit.unwrap_or(ASSUMED_BYTES) / 16 * sixteenths
    }

    fn measured(&self) -> std::sync::MutexGuard<'_, Measured> {
        self.measured.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// By how many bytes the process is past this share, with all that is promised.
    fn excess(&self, share: Share) -> usize {
        let reserved = self.reserved.load(Relaxed);
        let left_to_running = if share == Share::Waiting { reserved / 3 } else { 0 };
        let ceiling = self.ceiling(share).saturating_sub(left_to_running);
        if self.limit.is_none() {
            return reserved.saturating_sub(ceiling);
        }
        let now = Instant::now();
        let mut measured = self.measured();
        if self.unsampled.load(Relaxed) >= SAMPLE_BYTES || now.duration_since(measured.at) >= SAMPLE_AGE {
            self.sample(&mut measured);
        }
        // Freed pages stay resident for a while, and are no reason to refuse anything.
        let allocated = reserved.saturating_sub(self.promised.load(Relaxed));
        measured.most_allocated = measured.most_allocated.max(allocated);
        let is_much_freed = measured.most_allocated - allocated >= PURGE_BYTES;
        let pause = if share == Share::Waiting { PURGE_AGE } else { SAMPLE_AGE };
        let may_purge = is_much_freed || measured.purged_at.is_none_or(|at| now.duration_since(at) >= pause);
        if self.used(&measured) > ceiling && may_purge {
            release_freed();
            self.sample(&mut measured);
            measured.purged_at = Some(measured.at);
            measured.most_allocated = allocated;
        }
        self.used(&measured).saturating_sub(ceiling)
    }

    fn sample(&self, measured: &mut Measured) {
        self.unsampled.store(0, Relaxed);
        measured.resident = (self.resident)();
        measured.at = Instant::now();
    }

    fn used(&self, measured: &Measured) -> usize {
        let now = measured.resident + self.unsampled.load(Relaxed) + self.promised.load(Relaxed);
        let once_loaded = measured.before_loading + measured.loading + self.reserved.load(Relaxed);
        if measured.loading > 0 { now.max(once_loaded) } else { now }
    }
}

/// Memory that a request holds, or is about to. Dropping it gives the memory back to the budget.
pub struct Reservation {
    budget: &'static Budget,
    bytes: usize,
    /// The part of `bytes` that is not yet allocated.
    promised: usize,
}

impl Default for Reservation {
    fn default() -> Self {
        Self { budget: &BUDGET, bytes: 0, promised: 0 }
    }
}

impl Reservation {
    /// All that it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes `bytes` that are about to be allocated. Call [`Reservation::settle`] once they are.
    pub fn grow(&mut self, bytes: usize) -> Result<(), NoRoomError> {
        self.grow_within(bytes, Share::Running)
    }

    /// As [`Reservation::grow`], for what is held while the request waits.
    pub fn grow_to_wait(&mut self, bytes: usize) -> Result<(), NoRoomError> {
        self.grow_within(bytes, Share::Waiting)
    }

    /// As [`Reservation::grow`], for a small request that may well be answered at once.
    pub fn grow_urgently(&mut self, bytes: usize) -> Result<(), NoRoomError> {
        self.grow_within(bytes, Share::Urgent)
    }

    /// Whether the request may go on holding all this while it waits.
    pub fn check_room_to_wait(&self) -> Result<(), NoRoomError> {
        refuse(self.bytes, self.budget.excess(Share::Waiting))
    }

    /// Says that all that was promised has been allocated, so that it is not counted twice.
    pub fn settle(&mut self) {
        self.settle_at(self.bytes);
    }

    /// Says that `allocated` bytes in all have been allocated. More than was reserved counts too, whatever the budget.
    pub fn settle_at(&mut self, allocated: usize) {
        if allocated > self.bytes {
            self.promise(allocated - self.bytes);
        }
        let settled = self.promised.saturating_sub(self.bytes - allocated);
        if settled > 0 {
            self.promised -= settled;
            self.budget.unsampled.fetch_add(settled, Relaxed);
            self.budget.promised.fetch_sub(settled, Relaxed);
        }
    }

    /// Gives back all but `bytes`, starting with what was never allocated.
    pub fn shrink_to(&mut self, bytes: usize) {
        let freed = self.bytes.saturating_sub(bytes);
        if freed > 0 {
            let unused = freed.min(self.promised);
            self.bytes -= freed;
            self.promised -= unused;
            self.budget.reserved.fetch_sub(freed, Relaxed);
            self.budget.promised.fetch_sub(unused, Relaxed);
        }
    }

    fn grow_within(&mut self, bytes: usize, share: Share) -> Result<(), NoRoomError> {
        // What could never fit is not added even for a moment, when it would turn others away.
        let ceiling = self.budget.ceiling(share);
        if bytes > ceiling {
            return Err(NoRoomError {
                needed: bytes,
                free: ceiling.saturating_sub(self.budget.reserved.load(Relaxed)),
            });
        }
        self.promise(bytes);
        refuse(bytes, self.budget.excess(share)).inspect_err(|_| self.shrink_to(self.bytes - bytes))
    }

    fn promise(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.promised += bytes;
        self.budget.reserved.fetch_add(bytes, Relaxed);
        self.budget.promised.fetch_add(bytes, Relaxed);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

fn refuse(needed: usize, excess: usize) -> Result<(), NoRoomError> {
    if excess == 0 { Ok(()) } else { Err(NoRoomError { needed, free: needed.saturating_sub(excess) }) }
}

/// The process's limit, or what is assumed for work in flight where it has none.
pub fn budget_bytes() -> usize {
    limit().unwrap_or(ASSUMED_BYTES)
}

/// The bytes that requests hold now.
pub fn in_flight() -> usize {
    BUDGET.reserved.load(Relaxed)
}

/// For work that holds no reservation, such as a test or a shadow's evaluation. With no limit there is always room.
pub fn has_room(bytes: usize) -> bool {
    let fits = || (charged() + BUDGET.promised.load(Relaxed)).saturating_add(bytes) <= BUDGET.ceiling(Share::Running);
    if BUDGET.limit.is_none() || fits() {
        return true;
    }
    release_freed();
    fits()
}

/// Whether memory is so short that requests which only wait should give theirs up.
pub fn is_short() -> bool {
    BUDGET.excess(Share::Urgent) > 0
}

/// Room that is kept from requests while a policy loads, until it is dropped.
#[must_use]
pub struct Headroom {
    budget: &'static Budget,
    bytes: usize,
}

/// Sets `bytes` aside for a load that is about to allocate them. If requests hold the room, new ones are refused and
/// waiting ones denied, and this blocks for a few seconds at most. With no limit it always succeeds.
pub fn make_room(bytes: usize) -> Result<Headroom, NoRoomError> {
    Headroom::within(&BUDGET, bytes)
}

impl Headroom {
    fn within(budget: &'static Budget, bytes: usize) -> Result<Self, NoRoomError> {
        if budget.limit.is_none() {
            return Ok(Self { budget, bytes: 0 });
        }
        let began = Instant::now();
        let ceiling = budget.ceiling(Share::Urgent);
        // While it is held, the budget is short, so requests give way.
        let mut claim = Reservation { budget, bytes: 0, promised: 0 };
        let mut hopeful_at = None;
        loop {
            release_freed();
            let held = (budget.resident)();
            let free = ceiling.saturating_sub(held);
            let in_flight = budget.reserved.load(Relaxed).saturating_sub(claim.bytes);
            if bytes <= free {
                let mut measured = budget.measured();
                if measured.loading == 0 {
                    measured.before_loading = held.saturating_sub(in_flight);
                }
                measured.loading += bytes;
                return Ok(Self { budget, bytes });
            }
            if bytes <= free + in_flight || budget.pinned.load(Relaxed) > 0 {
                hopeful_at = Some(Instant::now());
            }
            let is_worth_waiting = bytes <= ceiling && hopeful_at.is_some_and(|at| at.elapsed() < FREEING_TIME);
            if !is_worth_waiting || began.elapsed() > LOAD_WAIT {
                return Err(NoRoomError { needed: bytes, free });
            }
            claim.promise(bytes - claim.bytes);
            std::thread::sleep(SAMPLE_AGE);
        }
    }
}

impl Drop for Headroom {
    fn drop(&mut self) {
        self.budget.measured().loading -= self.bytes;
    }
}

/// A replaced version of the policy that requests still hold. Keep it until that version is freed.
#[must_use]
pub struct PinnedVersion(Reservation);

impl Default for PinnedVersion {
    /// Under a limit, it is counted in the resident size. Without one, a single old version is the cost of a reload,
    /// and each further one is work in flight, taken to be as large as the others.
    fn default() -> Self {
        let mut reservation = Reservation::default();
        let others = BUDGET.pinned.fetch_add(1, Relaxed);
        if BUDGET.limit.is_none() && others > 0 {
            reservation.settle_at(resident() / (others + 2));
        }
        Self(reservation)
    }
}

impl Drop for PinnedVersion {
    fn drop(&mut self) {
        self.0.budget.pinned.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// Of a process that always has 60 MiB resident.
    fn budget(limit: Option<usize>) -> &'static Budget {
        Box::leak(Box::new(Budget::new(limit, || 60 * MIB)))
    }

    fn reserve(budget: &'static Budget, bytes: usize) -> Result<Reservation, NoRoomError> {
        let mut reservation = Reservation { budget, bytes: 0, promised: 0 };
        reservation.grow(bytes).map(|()| reservation)
    }

    #[test]
    fn requests_share_what_the_process_leaves_of_its_limit() {
        let budget = budget(Some(160 * MIB));
        let first = reserve(budget, 50 * MIB).unwrap();
        assert_eq!(reserve(budget, 40 * MIB).err(), Some(NoRoomError { needed: 40 * MIB, free: 30 * MIB }));
        let mut second = reserve(budget, 10 * MIB).unwrap();
        assert!(second.check_room_to_wait().is_ok());
        assert!(second.grow_to_wait(MIB).is_err());
        assert!(second.grow(20 * MIB).is_ok());
        assert!(second.grow(1).is_err());
        assert!(second.grow_urgently(MIB).is_ok());
        drop(first);
        assert!(second.grow(40 * MIB).is_ok());
        assert!(second.grow(usize::MAX).is_err());
    }

    #[test]
    fn with_no_limit_only_work_in_flight_counts() {
        let budget = budget(None);
        let mut held = reserve(budget, 200 * MIB).unwrap();
        held.settle();
        assert!(reserve(budget, 30 * MIB).is_err());
        held.shrink_to(100 * MIB);
        assert!(reserve(budget, 30 * MIB).is_ok());
        assert!(Headroom::within(budget, 1 << 40).is_ok());
    }

    #[test]
    fn a_load_keeps_its_room_from_requests() {
        let budget = budget(Some(160 * MIB));
        assert_eq!(Headroom::within(budget, 100 * MIB).err(), Some(NoRoomError { needed: 100 * MIB, free: 90 * MIB }));
        let room = Headroom::within(budget, 60 * MIB).unwrap();
        assert!(reserve(budget, 30 * MIB).is_err());
        drop(room);
        assert!(reserve(budget, 30 * MIB).is_ok());
    }
}
