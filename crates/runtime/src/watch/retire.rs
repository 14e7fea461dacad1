//! Freeing a value that has been replaced. A large policy takes long enough to free to stall a thread that serves.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use regogate_rego_io::memory;

use crate::lifecycle::STACK_BYTES;

/// Longer than a request holds a snapshot, even with Istio's default timeout of 600 s. Past it, whoever has it last frees it.
const MAX_WAIT: Duration = Duration::from_secs(11 * 60);
const PAUSE: Duration = Duration::from_millis(20);

/// Outlives every other user of `old` on a thread of its own, frees it there, and gives the memory back.
pub fn retire<T: Send + Sync + 'static>(old: Arc<T>) {
    let work = move || {
        let began = Instant::now();
        let mut pinned = None;
        while Arc::strong_count(&old) > 1 && began.elapsed() < MAX_WAIT {
            if began.elapsed() >= PAUSE {
                // From now on it counts against the memory that requests may hold.
                pinned.get_or_insert_with(memory::PinnedVersion::default);
            }
            thread::sleep(PAUSE);
        }
        drop(old);
        memory::release_freed();
        drop(pinned);
    };
    // With no thread to be had, `old` is dropped here.
    _ = thread::Builder::new().name("retire".into()).stack_size(STACK_BYTES).spawn(work);
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Sender, channel};

    use super::*;

    struct Witness(Sender<Option<String>>);

    impl Drop for Witness {
        fn drop(&mut self) {
            self.0.send(thread::current().name().map(String::from)).unwrap();
        }
    }

    #[test]
    fn the_last_request_to_use_a_policy_does_not_free_it() {
        let (sender, freed_on) = channel();
        let in_use = Arc::new(Witness(sender));
        retire(in_use.clone());
        thread::sleep(PAUSE * 3);
        drop(in_use);
        assert_eq!(freed_on.recv().unwrap().as_deref(), Some("retire"));
    }
}
