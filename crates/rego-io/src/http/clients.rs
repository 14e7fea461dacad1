//! Connection pools, one for each way of connecting.

use std::net::IpAddr;
use std::time::Duration;

use quick_cache::sync::Cache;
use reqwest::Client;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use super::SendError;
use crate::client::Trust;

const MAX_POOLS: usize = 32;
const MAX_IDLE_PER_HOST: usize = 64;
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Route {
    /// Through the proxy that `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY` name, if any.
    Usual,
    Direct,
    /// To this host, whatever the URL says.
    Host(String),
    Socket(String),
}

impl Route {
    /// Like Go, never sends loopback traffic to a proxy.
    pub fn to(host: &str) -> Self {
        let is_loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        if is_loopback { Self::Direct } else { Self::Usual }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Connection {
    pub trust: Trust,
    pub is_https: bool,
    pub route: Route,
}

pub struct Clients(Cache<Connection, Client>);

impl Default for Clients {
    fn default() -> Self {
        Self(Cache::new(MAX_POOLS))
    }
}

impl Clients {
    pub async fn get(&self, connection: &Connection) -> Result<Client, SendError> {
        let built = async {
            let connection = connection.clone();
            let task = tokio::task::spawn_blocking(move || build(connection));
            task.await.map_err(|error| SendError::internal(error.to_string()))?
        };
        self.0.get_or_insert_async(connection, built).await
    }
}

fn build(Connection { trust, is_https, route }: Connection) -> Result<Client, SendError> {
    let builder = Client::builder()
        .tls_backend_preconfigured(trust.config(is_https).map_err(SendError::internal)?)
        .user_agent(concat!("regogate/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .no_gzip()
        .http1_only()
        .http1_title_case_headers()
        .pool_idle_timeout(IDLE_TIMEOUT)
        .pool_max_idle_per_host(MAX_IDLE_PER_HOST);
    let builder = match route {
        Route::Usual => builder,
        Route::Direct => builder.no_proxy(),
        Route::Host(host) => builder.no_proxy().dns_resolver(Always(host)),
        Route::Socket(path) => builder.no_proxy().unix_socket(path),
    };
    builder.build().map_err(|error| SendError::internal(error.to_string()))
}

/// Resolves every name as if it were this one.
struct Always(String);

impl Resolve for Always {
    fn resolve(&self, _: Name) -> Resolving {
        let found = tokio::net::lookup_host((self.0.clone(), 0));
        Box::pin(async { Ok(Box::new(found.await?) as Addrs) })
    }
}
