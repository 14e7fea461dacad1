//! The sidecar, wired together: typed settings in, bound ports out.
//!
//! The ports last as long as the process. Behind them is one [`Instance`], which is all that a configuration makes.
//! Only discovery ever replaces it.

mod discovery;
mod grpc_port;
mod http_port;
mod instance;
mod observers;
mod settings;
mod shared;
mod switch;

use std::sync::Arc;

use instance::{Instance, Loaded};
use regogate_runtime::lifecycle::Lifecycle;
use regogate_runtime::net::Address;
pub use settings::SidecarSettings;
use shared::Shared;
use switch::Switch;

/// A sidecar that is serving.
pub struct App {
    /// As it was bound at the start, with the real port in place of 0.
    pub grpc_address: Address,
    /// Those of `--addr`, then those of `--diagnostic-addr`.
    pub http_addresses: Vec<Address>,
    switch: Arc<Switch>,
    lifecycle: Lifecycle,
}

impl App {
    /// Loads the policy, on this thread, and only then binds the ports. Bundles from services are not waited for, and
    /// nor is discovery.
    pub async fn start(settings: SidecarSettings) -> anyhow::Result<Self> {
        let config = settings.config.load()?;
        config.log_warnings();
        let http_tls = http_port::tls(&settings)?;
        let mut lifecycle = Lifecycle::default();
        let shared = Shared::new(settings, &lifecycle);
        let discovery = config.discovery.clone();
        let loaded = Loaded::new(&shared, shared.settings.config.clone(), config, None)?;
        let instance = Instance::start(&shared, loaded).await?;

        let binding = lifecycle.readiness.wait_for("listeners");
        let (switch, grpc_address) = Switch::open(shared, instance, &mut lifecycle).await?;
        let http_addresses = http_port::serve(&switch, http_tls, &mut lifecycle).await?;
        if let Some(discovery) = discovery {
            lifecycle.spawn_vital("discovery", discovery::follow(discovery, switch.clone()));
        }
        drop(binding);

        let instance = switch.current();
        tracing::info!(
            grpc = %grpc_address,
            http = http_addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(","),
            path = instance.config.deciding.path.join("/"),
            "dry-run" = instance.is_dry_run(),
            version = env!("CARGO_PKG_VERSION"),
            "Serving."
        );
        Ok(Self { grpc_address, http_addresses, switch, lifecycle })
    }

    /// Serves until `stop` resolves or a listener fails, then shuts down and delivers the last logs and spans.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let shared = &self.switch.shared;
        let stop = async {
            stop.await;
            shared.stopping.cancel();
            self.switch.current().services.report_serving(false).await;
            // A proxy that stops beside this process takes the network with it, perhaps within the wait period.
            shared.prompt_delivery.cancel();
        };
        let served = self.lifecycle.run_until(stop, shared.settings.shutdown).await;
        shared.stopping.cancel();
        self.switch.finish().await;
        served
    }
}
