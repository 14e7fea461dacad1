//! The gRPC listener, which moves when a discovered configuration gives it another address or other TLS files.

use std::io;
use std::sync::Arc;

use anyhow::anyhow;
use arc_swap::ArcSwap;
use regogate_runtime::config::Config;
use regogate_runtime::lifecycle::{Drain, Lifecycle};
use regogate_runtime::net::{self, Address, Listener, ListenerLimits, ServerTls, TlsFiles};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::SidecarSettings;
use crate::authz::GrpcServices;

#[derive(Clone, PartialEq)]
struct PortSettings {
    address: Address,
    tls: Option<TlsFiles>,
    limits: ListenerLimits,
}

pub struct GrpcPort {
    /// What answers, from each call's start.
    services: Arc<ArcSwap<GrpcServices>>,
    drain: Drain,
    failures: mpsc::UnboundedSender<io::Error>,
    open: Option<OpenPort>,
}

struct OpenPort {
    settings: PortSettings,
    bound: Address,
    tls: Option<ServerTls>,
    connections: Drain,
    accepting: AbortOnDropHandle<()>,
}

impl GrpcPort {
    /// It is not bound yet. If a listener fails, `lifecycle` ends.
    pub fn new(services: Arc<GrpcServices>, lifecycle: &mut Lifecycle) -> Self {
        let (failures, mut failed) = mpsc::unbounded_channel();
        lifecycle.spawn_vital("the gRPC listener", async move { failed.recv().await.map_or(Ok(()), Err) });
        Self { services: Arc::new(ArcSwap::new(services)), drain: lifecycle.drain.clone(), failures, open: None }
    }

    pub fn answer_with(&self, services: Arc<GrpcServices>) {
        self.services.store(services);
    }

    /// Listens as `config` says, and gives the address. After an error it listens as it did before.
    pub async fn follow(&mut self, config: &Config, flags: &SidecarSettings) -> anyhow::Result<Address> {
        let serving = &config.serving;
        let settings =
            PortSettings { address: serving.address.clone(), tls: serving.tls.clone(), limits: config.limits.listener };
        if let Some(open) = self.open.as_ref().filter(|open| open.settings == settings) {
            return Ok(open.bound.clone());
        }
        let tls = settings.tls.as_ref().map(|files| flags.server_tls(files)).transpose()?;
        let listener = self.bind(&settings.address).await?;
        let bound = listener.address().clone();
        let opened = self.accept(listener, settings, tls, self.drain.child());
        if let Some(former) = self.open.replace(opened) {
            former.connections.start();
        }
        Ok(bound)
    }

    async fn bind(&mut self, address: &Address) -> anyhow::Result<Listener> {
        let Some(former) = self.open.take_if(|open| is_same_port(&open.bound, address)) else {
            return Ok(Listener::bind(address).await?);
        };
        // Our own socket is in the way. Its connections stay open meanwhile.
        let OpenPort { settings, bound, tls, connections, accepting } = former;
        accepting.abort();
        _ = accepting.await;
        let refusal = match Listener::bind(address).await {
            Ok(listener) => {
                connections.start();
                return Ok(listener);
            }
            Err(refusal) => refusal,
        };
        match Listener::bind(&bound).await {
            Ok(listener) => self.open = Some(self.accept(listener, settings, tls, connections)),
            Err(lost) => _ = self.failures.send(io::Error::other(lost)),
        }
        Err(anyhow!(refusal))
    }

    fn accept(
        &self,
        listener: Listener,
        settings: PortSettings,
        tls: Option<ServerTls>,
        connections: Drain,
    ) -> OpenPort {
        let bound = listener.address().clone();
        let services = self.services.clone();
        let answer = move |call| services.load_full().route(call);
        let serving = net::serve_grpc(listener.limited(settings.limits), answer, tls.clone(), connections.clone());
        let failures = self.failures.clone();
        let accepting = tokio::spawn(async move {
            if let Err(error) = serving.await {
                _ = failures.send(error);
            }
        });
        OpenPort { settings, bound, tls, connections, accepting: AbortOnDropHandle::new(accepting) }
    }
}

fn is_same_port(one: &Address, other: &Address) -> bool {
    match (one, other) {
        (Address::Tcp { port, .. }, Address::Tcp { port: other_port, .. }) => port == other_port,
        _ => one == other,
    }
}
