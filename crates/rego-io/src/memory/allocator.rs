//! The process's allocator: mimalloc, with per-thread counts so that an evaluation can be held to a limit.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;

use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    static HELD: Cell<isize> = const { Cell::new(0) };
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    static LARGEST_RESIZED: Cell<usize> = const { Cell::new(0) };
}

/// Bytes that this thread has allocated less those it has freed. Only differences mean anything.
pub fn held_by_thread() -> isize {
    HELD.get()
}

/// How many allocations this thread has made.
pub fn allocations_by_thread() -> u64 {
    ALLOCATIONS.get()
}

/// The largest size that this thread has given a growing block, such as an array's, since it last asked.
pub(crate) fn take_largest_resized() -> usize {
    LARGEST_RESIZED.take()
}

/// Returns freed pages to the system, as after a reload has dropped the old policy.
pub fn release_freed() {
    // SAFETY: mi_collect has no preconditions.
    unsafe { libmimalloc_sys::mi_collect(true) }
}

struct Counting;

#[inline]
fn count(grown: usize, freed: usize) {
    HELD.set(HELD.get().wrapping_add_unsigned(grown).wrapping_sub_unsigned(freed));
    ALLOCATIONS.set(ALLOCATIONS.get().wrapping_add(u64::from(grown > 0)));
}

// SAFETY: every call goes to mimalloc with the caller's own arguments, and counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 0);
        unsafe { MiMalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 0);
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(0, layout.size());
        unsafe { MiMalloc.dealloc(pointer, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size, layout.size());
        LARGEST_RESIZED.set(LARGEST_RESIZED.get().max(size));
        unsafe { MiMalloc.realloc(pointer, layout, size) }
    }
}
