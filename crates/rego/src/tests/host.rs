//! A host for the engine's own tests: the system's allocator, counted, and no further builtins.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::LazyLock;

use crate::Host;

pub static HOST: LazyLock<Host> = LazyLock::new(|| Host::new(|| HELD.get(), &[]));

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    static HELD: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to the system's allocator with the caller's own arguments, and counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(HELD.get().wrapping_add_unsigned(layout.size()));
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.set(HELD.get().wrapping_sub_unsigned(layout.size()));
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn a_builtin_that_the_host_lacks_is_refused_at_load() {
    let errors = super::compile("package t\np := crypto.sha256(input)", "{}", &Default::default()).err().unwrap();
    assert_eq!(errors.to_string(), "t.rego:2: rego_unsupported_error: builtin crypto.sha256 is not supported");
}
