//! The instance that the ports lead to, and how another takes its place without failing a request.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use futures_util::future::join_all;
use regogate_rego_io::memory;
use regogate_runtime::lifecycle::{Background, Lifecycle};
use regogate_runtime::net::Address;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::grpc_port::GrpcPort;
use super::{Instance, Shared};

/// How long logs and spans have to be delivered once the last call has ended.
const FLUSH_LIMIT: Duration = Duration::from_secs(5);
/// How long the logs of a replaced instance stay open for the calls that it is still answering.
const LINGER_LIMIT: Duration = Duration::from_secs(60);
const LINGER_STEP: Duration = Duration::from_millis(20);

pub struct Switch {
    pub shared: Shared,
    current: ArcSwap<Instance>,
    grpc: Mutex<GrpcPort>,
    retiring: TaskTracker,
    /// Cancelled once shutdown waits for no more calls.
    ended: CancellationToken,
}

impl Switch {
    /// Binds the gRPC port, and gives its address.
    pub async fn open(
        shared: Shared,
        first: Instance,
        lifecycle: &mut Lifecycle,
    ) -> anyhow::Result<(Arc<Self>, Address)> {
        let mut grpc = GrpcPort::new(first.services.clone(), lifecycle);
        let address = match grpc.follow(&first.config, &shared.settings).await {
            // The discovered configuration may well name another address.
            Err(error) if first.awaits_discovery => {
                tracing::warn!(err = format!("{error:#}"), "There is no gRPC port until discovery has given one.");
                first.config.serving.address.clone()
            }
            bound => bound?,
        };
        let current = ArcSwap::from_pointee(first);
        let switch =
            Self { shared, current, grpc: grpc.into(), retiring: TaskTracker::new(), ended: CancellationToken::new() };
        Ok((switch.into(), address))
    }

    pub fn current(&self) -> Arc<Instance> {
        self.current.load_full()
    }

    /// Gives the gRPC address. It may compile on this thread. After an error, nothing has changed.
    pub async fn replace(&self, next: Instance) -> anyhow::Result<Address> {
        let mut grpc = self.grpc.lock().await;
        let former = self.current();
        let address = grpc.follow(&next.config, &self.shared.settings).await?;
        if let Err(error) = next.policy.take_over_from(&former.policy) {
            grpc.follow(&former.config, &self.shared.settings).await?;
            return Err(error.into());
        }
        grpc.answer_with(next.services.clone());
        self.current.store(next.into());
        self.retire(former);
        Ok(address)
    }

    fn retire(&self, former: Arc<Instance>) {
        let background = former.take_background();
        let policy = former.policy.clone();
        let services = Arc::downgrade(&former.services);
        let api = Arc::downgrade(&former.api);
        let ended = self.ended.clone();
        self.retiring.spawn(async move {
            let began = Instant::now();
            let is_in_use = || Weak::strong_count(&services) + Weak::strong_count(&api) > 0;
            while is_in_use() && began.elapsed() < LINGER_LIMIT && !ended.is_cancelled() {
                tokio::time::sleep(LINGER_STEP).await;
            }
            flush(background).await;
            // A large policy takes long enough to free to stall a thread that serves.
            tokio::task::spawn_blocking(|| {
                drop(policy);
                memory::release_freed();
            });
        });
    }

    /// Delivers the last logs and spans of every instance.
    pub async fn finish(&self) {
        self.ended.cancel();
        self.retiring.close();
        tokio::join!(flush(self.current().take_background()), self.retiring.wait());
    }
}

async fn flush(background: Vec<Background>) {
    join_all(background.into_iter().map(|work| work.finish(FLUSH_LIMIT))).await;
}
