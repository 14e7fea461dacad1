//! Connection pools, one for each way of connecting.

use std::time::Duration;

use quick_cache::sync::Cache;
use reqwest::Client;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

use super::{Trust, provider_with};

const MAX_POOLS: usize = 32;
const MAX_IDLE_PER_HOST: usize = 64;
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);

/// Where a connection goes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Route {
    /// Through the proxy that `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY` name, if any.
    Usual,
    /// To the URL's host, with no proxy.
    Direct,
    /// To this host, whatever the URL says.
    Host(String),
    /// To the Unix socket at this path.
    Socket(String),
}

impl Route {
    /// The usual route to a URL. Like Go, it never sends loopback traffic to a proxy.
    pub fn to(url: &Url) -> Self {
        let is_loopback = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        if is_loopback { Self::Direct } else { Self::Usual }
    }
}

/// A way of connecting. Requests share connections only if they agree in all of it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Connection {
    /// The TLS settings.
    pub trust: Trust,
    /// Plain HTTP needs no system roots, so they are not read for it.
    pub is_https: bool,
    /// Where it goes.
    pub route: Route,
    /// The cipher suites of TLS 1.2 to offer, by their IANA names. `None` is all.
    pub cipher_suites: Option<&'static [String]>,
}

/// HTTP clients, each with its idle connections. They follow no redirect and undo no compression.
pub struct ClientPool(Cache<Connection, Client>);

impl Default for ClientPool {
    fn default() -> Self {
        Self(Cache::new(MAX_POOLS))
    }
}

impl ClientPool {
    /// The client for this way of connecting, built off the serving thread if it is new.
    pub async fn get(&self, connection: &Connection) -> Result<Client, String> {
        let built = async {
            let connection = connection.clone();
            let task = tokio::task::spawn_blocking(move || build(connection));
            task.await.map_err(|error| error.to_string())?
        };
        self.0.get_or_insert_async(connection, built).await
    }

    /// Closes that client's idle connections, so that the next request opens a new one.
    pub fn discard(&self, connection: &Connection) {
        self.0.remove(connection);
    }
}

fn build(Connection { trust, is_https, route, cipher_suites }: Connection) -> Result<Client, String> {
    let builder = Client::builder()
        .tls_backend_preconfigured(trust.config_with(is_https, provider_with(cipher_suites))?)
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
    builder.build().map_err(|error| error.to_string())
}

/// Resolves every name as if it were this one.
struct Always(String);

impl Resolve for Always {
    fn resolve(&self, _: Name) -> Resolving {
        let found = tokio::net::lookup_host((self.0.clone(), 0));
        Box::pin(async { Ok(Box::new(found.await?) as Addrs) })
    }
}
