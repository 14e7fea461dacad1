//! Work that must take no time from requests: it gets a thread and a runtime of its own.

use std::io;
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::STACK_BYTES;

/// Dropping it tells the work to stop.
pub struct Background {
    name: &'static str,
    stop: DropGuard,
    ended: oneshot::Receiver<()>,
}

impl Background {
    /// `work` should finish what it holds, and return, once its token is cancelled.
    pub fn spawn<F: Future<Output = ()>>(
        name: &'static str,
        work: impl FnOnce(CancellationToken) -> F + Send + 'static,
    ) -> io::Result<Self> {
        Self::spawn_with(name, || Ok(()), |(), stop| work(stop))
    }

    /// As [`Background::spawn`], for work that needs something made within its runtime, such as a connection.
    pub fn spawn_with<T: Send + 'static, E: From<io::Error>, F: Future<Output = ()>>(
        name: &'static str,
        prepare: impl FnOnce() -> Result<T, E>,
        work: impl FnOnce(T, CancellationToken) -> F + Send + 'static,
    ) -> Result<Self, E> {
        let runtime = Builder::new_current_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;
        let prepared = {
            let _entered = runtime.enter();
            prepare()
        };
        let prepared = match prepared {
            Ok(prepared) => prepared,
            Err(error) => {
                runtime.shutdown_background();
                return Err(error);
            }
        };
        let stop = CancellationToken::new();
        let (ending, ended) = oneshot::channel::<()>();
        let stopped = stop.clone();
        std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(move || {
            runtime.block_on(work(prepared, stopped));
            drop(ending);
        })?;
        Ok(Self { name, stop: stop.drop_guard(), ended })
    }

    /// Tells the work to stop, and waits for it for up to `limit`.
    pub async fn finish(self, limit: Duration) {
        drop(self.stop);
        if tokio::time::timeout(limit, self.ended).await.is_err() {
            tracing::warn!(work = self.name, "Not everything was delivered before the process had to stop.");
        }
    }
}
