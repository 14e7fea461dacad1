//! What the kernel knows of the calling thread: its CPU time, and its place beside the threads that serve.

#![allow(unsafe_code)]

use std::time::Duration;

/// Linux lets a thread that wakes take over from one with a longer slice than its own.
#[cfg(target_os = "linux")]
const LONG_SLICE_NS: u64 = 20_000_000;

/// Makes this thread, and those that it starts, yield at once to a request. Unlike a lower priority this leaves
/// them their share of the core, so a reload still finishes under full load. A kernel that refuses changes nothing.
#[cfg(target_os = "linux")]
pub fn yield_to_requests() {
    // SAFETY: getpriority has no preconditions, and cannot fail for the calling thread.
    let nice = unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) };
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_BATCH as u32,
        sched_flags: 0,
        sched_nice: nice,
        sched_priority: 0,
        sched_runtime: LONG_SLICE_NS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads the structure, which holds its own size.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}

/// Only Linux lets a thread choose its slice.
#[cfg(not(target_os = "linux"))]
pub fn yield_to_requests() {}

/// How long this thread has computed. It stands still while the thread is paused, throttled or preempted. Unlike
/// the wall clock, it costs a system call.
pub fn thread_cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the kernel only writes the structure.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
