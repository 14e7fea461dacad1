//! Bytes that count against the budget.

use std::io;
use std::ops::Deref;

use bytes::Bytes;

use super::{NoRoomError, Reservation};

/// Up to this size a buffer is taken to be a small request's, which larger ones must not crowd out.
const SMALL_BYTES: usize = 16 << 10;

/// A message or a body, which grows only while the budget has room. As a writer it fails with `OutOfMemory`.
#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    reservation: Reservation,
}

impl Buffer {
    /// Takes room for `capacity` bytes at once, so that what cannot fit is refused before it is read.
    pub fn with_capacity(capacity: usize) -> Result<Self, NoRoomError> {
        let mut buffer = Self::default();
        buffer.grow_to(capacity)?;
        Ok(buffer)
    }

    /// Appends `more`.
    pub fn push(&mut self, more: &[u8]) -> Result<(), NoRoomError> {
        let length = self.bytes.len() + more.len();
        if length > self.bytes.capacity() {
            self.grow_to(length.max(self.bytes.capacity() / 2 * 3))?;
        }
        self.bytes.extend_from_slice(more);
        self.reservation.settle_at(length);
        Ok(())
    }

    /// They count until the last clone is dropped.
    pub fn into_bytes(self) -> Bytes {
        Bytes::from_owner(self)
    }

    /// The old block and the new both exist while it is copied.
    fn grow_to(&mut self, capacity: usize) -> Result<(), NoRoomError> {
        if capacity <= SMALL_BYTES {
            self.reservation.grow_urgently(capacity)?;
        } else {
            self.reservation.grow_to_wait(capacity)?;
        }
        self.bytes.reserve_exact(capacity - self.bytes.len());
        self.reservation.shrink_to(capacity);
        Ok(())
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl io::Write for Buffer {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        self.push(more).map_err(|error| io::Error::new(io::ErrorKind::OutOfMemory, error))?;
        Ok(more.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
