//! Which denials get a line: a token bucket whose last tokens are kept for the kinds that have had none of late.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use foldhash::fast::FixedState;
use regogate_rego::Value;
use regogate_rego::value::as_str;

use super::request::RequestFacts;
use crate::authz::{CheckError, CheckRecord};

/// A kind counts as new again in each period of this many nanoseconds: about 17 seconds.
const PERIOD: u64 = 1 << 34;
const SLOTS: usize = 256;
/// How much of a path tells one route from another.
const ROUTE_BYTES: usize = 32;

/// What can be told of a denial without working out its reason.
#[derive(Clone, Copy)]
pub struct Kind {
    /// The fault, the builtins' failures, the status and the caller. A client cannot make up many of these.
    cause: u64,
    /// With the method and the start of the path as well.
    route: u64,
    /// With the size of the headers as well, which tells most requests with another token, or none, from each other.
    shape: u64,
}

impl Kind {
    pub fn of(record: &CheckRecord, request: &RequestFacts) -> Self {
        let mut hasher = FixedState::default().build_hasher();
        record.fault.as_ref().map(CheckError::code).hash(&mut hasher);
        record.baseline.is_some().hash(&mut hasher);
        record.observed.failures.iter().for_each(|failure| hasher.write(failure.cause.as_bytes()));
        record.result.as_ref().and_then(http_status).hash(&mut hasher);
        hasher.write(request.principal);
        let cause = hasher.finish();
        hasher.write(request.method);
        hasher.write(route(request.path));
        let route = hasher.finish();
        hasher.write_usize(request.header_bytes);
        Self { cause, route, shape: hasher.finish() }
    }
}

fn http_status(decision: &Value) -> Option<u64> {
    let Value::Object(members) = decision else { return None };
    match members.iter().find(|(name, _)| as_str(name) == Some("http_status"))? {
        (_, Value::Number(status)) => status.as_u64(),
        _ => None,
    }
}

/// The path up to its query, or to the first segment that starts with a digit, and so is likely an id.
fn route(path: &[u8]) -> &[u8] {
    let start = path.get(..ROUTE_BYTES).unwrap_or(path);
    let ends = |pair: &[u8]| matches!(pair, [b'?', _] | [b'/', b'0'..=b'9']);
    start.windows(2).position(ends).and_then(|end| start.get(..end)).unwrap_or(start)
}

/// How a denial differs from those that have had a line in this period.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Novelty {
    NewCause,
    NewRoute,
    NewShape,
    Repeat,
}

impl Novelty {
    /// How many lines may have been written ahead of the rate, for this one to be written too.
    fn burst(self) -> u64 {
        match self {
            Self::NewCause => 100,
            Self::NewRoute => 80,
            Self::NewShape => 65,
            Self::Repeat => 50,
        }
    }
}

pub struct Admission {
    began: Instant,
    /// When the lines so far will have been earned at the rate, in nanoseconds since `began`.
    earned_at: AtomicU64,
    causes: Logged,
    routes: Logged,
    shapes: Logged,
}

impl Admission {
    pub fn new(began: Instant) -> Self {
        Self {
            began,
            earned_at: AtomicU64::new(0),
            causes: Logged::new(),
            routes: Logged::new(),
            shapes: Logged::new(),
        }
    }

    /// `None` if the denial gets no line.
    pub fn admit(&self, kind: Kind, lines_per_second: usize, now: Instant) -> Option<Novelty> {
        let now = now.duration_since(self.began).as_nanos() as u64;
        let period = now / PERIOD;
        let novelty = if !self.causes.has(kind.cause, period) {
            Novelty::NewCause
        } else if !self.routes.has(kind.route, period) {
            Novelty::NewRoute
        } else if !self.shapes.has(kind.shape, period) {
            Novelty::NewShape
        } else {
            Novelty::Repeat
        };
        let interval = 1_000_000_000 / lines_per_second.max(1) as u64;
        // At a high rate, a burst is a second's worth of lines.
        let allowance = novelty.burst() * interval.max(20_000_000);
        let take = |earned_at: u64| Some(earned_at.max(now) + interval).filter(|next| *next <= now + allowance);
        self.earned_at.fetch_update(Relaxed, Relaxed, take).ok()?;
        self.causes.add(kind.cause, period);
        self.routes.add(kind.route, period);
        self.shapes.add(kind.shape, period);
        Some(novelty)
    }
}

/// The hashes that have had a line, each marked with its period. One may push out another, which is then new again.
struct Logged([AtomicU64; SLOTS]);

impl Logged {
    fn new() -> Self {
        Self([const { AtomicU64::new(0) }; SLOTS])
    }

    fn has(&self, hash: u64, period: u64) -> bool {
        self.0.get(hash as usize % SLOTS).is_some_and(|slot| slot.load(Relaxed) == hash ^ period)
    }

    fn add(&self, hash: u64, period: u64) {
        if let Some(slot) = self.0.get(hash as usize % SLOTS) {
            slot.store(hash ^ period, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn rare_kinds_get_through_a_flood_of_repeats() {
        let began = Instant::now();
        let admission = Admission::new(began);
        let admit = |cause, route, seconds| {
            admission.admit(Kind { cause, route, shape: route }, 2, began + Duration::from_secs(seconds))
        };
        let flood = |seconds| (0..1000).filter_map(|_| admit(1, 2, seconds)).count();
        assert_eq!([flood(0), flood(1), flood(3)], [50, 2, 4]);

        let other_token = Kind { cause: 1, route: 2, shape: 9 };
        assert_eq!(admission.admit(other_token, 2, began + Duration::from_secs(3)), Some(Novelty::NewShape));
        assert_eq!(admit(1, 3, 3), Some(Novelty::NewRoute));
        assert_eq!(admit(1, 3, 3), None);
        assert_eq!((100..200).filter_map(|route| admit(1, route, 3)).count(), 28);
        assert_eq!(admit(4, 5, 3), Some(Novelty::NewCause));

        // The lines that were taken out of turn are paid for first, but each cause has one in the next period.
        assert_eq!(flood(10), 0);
        assert_eq!(admit(1, 2, 18), Some(Novelty::NewCause));
    }

    #[test]
    fn ids_and_queries_make_no_new_route() {
        let routes = ["/v1/orders/7/items", "/v1/orders?page=2", "/v1/orders"].map(|path| route(path.as_bytes()));
        assert_eq!(routes, [b"/v1/orders"; 3]);
    }
}
