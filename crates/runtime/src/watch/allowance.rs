//! The memory that loading may take. Each stage asks before it allocates, so what would not fit is refused and the
//! process is not killed for it.

use std::fmt;

use regogate_rego::value::Room;
use regogate_rego_io::memory::{self, Headroom};

/// So much is never refused, so that settings and credentials reload however busy the process is.
const ALWAYS_ALLOWED: usize = 1 << 20;
/// The least that is set aside at a time, since each time measures the process.
const STEP: usize = 4 << 20;

/// Something is too large to load.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub enum DoesNotFitError {
    #[error(
        "it does not fit in memory: its size is {}, loading it takes {} or more, and {} of the limit of {} are free",
        Mebibytes(*.size), Mebibytes(*.needed), Mebibytes(*.free), Mebibytes(memory::limit().unwrap_or_default())
    )]
    Memory { size: usize, needed: usize, free: usize },
    #[error("its data is larger than the limit of 1 GiB once it is packed")]
    Format,
}

struct Mebibytes(usize);

impl fmt::Display for Mebibytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1} MiB", self.0 as f64 / f64::from(1 << 20))
    }
}

/// Memory that is kept from requests for one stage of a load. With no limit, it grants everything.
pub struct Allowance {
    /// How much may be taken before the process is measured again.
    left: usize,
    headroom: Option<Headroom>,
    /// What was needed and what was free, when it last refused to let packing go on.
    shortfall: Option<(usize, usize)>,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { left: ALWAYS_ALLOWED, headroom: None, shortfall: None }
    }
}

impl Allowance {
    /// Asks for `needed` bytes that are about to be allocated, for something of `size` bytes.
    pub fn take(&mut self, needed: usize, size: usize) -> Result<(), DoesNotFitError> {
        if needed > self.left {
            // What it was for is resident by now.
            self.headroom = None;
            self.left = 0;
            let headroom = memory::make_room(needed.max(STEP));
            self.headroom =
                Some(headroom.map_err(|error| DoesNotFitError::Memory { size, needed, free: error.free })?);
            self.left = needed.max(STEP);
        }
        self.left -= needed;
        Ok(())
    }

    /// Why packing or merging something of `size` bytes was found too large.
    pub fn refusal(&self, size: usize) -> DoesNotFitError {
        self.shortfall.map_or(DoesNotFitError::Format, |(needed, free)| DoesNotFitError::Memory { size, needed, free })
    }

    /// For work that bounds itself: keeps `likely` bytes for it if they can be had, and tells the most that it may
    /// take. `None` if the process has no limit.
    pub fn most_for(&mut self, likely: usize) -> Option<usize> {
        _ = self.take(likely, 0);
        memory::make_room(usize::MAX).err().map(|error| error.free.max(ALWAYS_ALLOWED))
    }
}

impl Room for &mut Allowance {
    fn allows(&mut self, taken: usize, more: usize) -> bool {
        let Err(DoesNotFitError::Memory { free, .. }) = self.take(more, 0) else { return true };
        self.shortfall = Some((taken + more.max(STEP), taken + free));
        false
    }
}

/// The most that a download may come to. Its buffer is copied as it grows. This never blocks.
pub fn room_for_download() -> Option<usize> {
    memory::limit().map(|limit| ((limit - limit / 8).saturating_sub(memory::charged()) / 2).max(ALWAYS_ALLOWED))
}

/// From 0 to 1. It is 0 if the process has no limit.
pub fn share_of_limit_in_use() -> f64 {
    memory::limit().map_or(0.0, |limit| memory::charged() as f64 / limit as f64)
}
