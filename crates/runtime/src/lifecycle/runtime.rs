//! Threads, sized to what the process may really use.

use std::num::NonZero;
use std::{io, thread};

use regogate_rego_io::memory;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

use super::STACK_BYTES;

/// A pod with no CPU limit sees all of its node's cores, and has no use for a worker on each.
const MAX_WORKERS: usize = 4;

/// A runtime for the cgroup's CPU limit and the affinity mask. With one CPU it runs on the thread that calls
/// `block_on`, so call that inside [`on_large_stack`].
pub fn runtime() -> io::Result<Runtime> {
    memory::check_limit().map_err(io::Error::other)?;
    // As Go does. The usual soft limit of 1,024 files is below the limit on connections.
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let mut builder = match thread::available_parallelism().map_or(1, NonZero::get) {
        1 => Builder::new_current_thread(),
        cpus => {
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(cpus.min(MAX_WORKERS));
            builder
        }
    };
    builder.thread_name("worker").thread_stack_size(STACK_BYTES).enable_all().build()
}

/// Runs `work` on a thread with a stack of [`STACK_BYTES`], and waits for it.
pub fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let thread =
            thread::Builder::new().name("regogate".into()).stack_size(STACK_BYTES).spawn_scoped(scope, work)?;
        thread.join().map_err(|_| io::Error::other("a thread panicked"))
    })
}
