//! One HTTP exchange, with its redirects, bounded in time.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, header};
use quick_cache::sync::Cache;
use regogate_rego_io::client::Trust;
use tokio::time::timeout;
use url::{Host, Url};

use super::{Error, read_file};
use crate::config::services::Tls;

const MAX_REDIRECTS: usize = 10;
/// How long a body may stall, and how long all of it may take.
const BODY_STALL: Duration = Duration::from_secs(30);
const BODY_TIME: Duration = Duration::from_secs(600);

pub struct Request {
    pub method: Method,
    pub url: Url,
    /// Sent to the URL's origin only.
    pub private_headers: HeaderMap,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
    /// Until the response's headers are in.
    pub header_timeout: Duration,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Route {
    trust: Trust,
    is_https: bool,
    is_loopback: bool,
}

pub struct Transport {
    tls: Tls,
    pools: Cache<Route, reqwest::Client>,
}

impl Transport {
    pub fn new(tls: Tls) -> Self {
        Self { tls, pools: Cache::new(4) }
    }

    pub async fn send(&self, request: Request) -> Result<Response, Error> {
        timeout(request.header_timeout, self.follow(&request))
            .await
            .map_err(|_| Error::Timeout(request.header_timeout))?
    }

    async fn follow(&self, request: &Request) -> Result<Response, Error> {
        let mut url = request.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let is_same_origin = url.origin() == request.url.origin();
            let mut outgoing = self.pool(&url, is_same_origin).await?.request(request.method.clone(), url.clone());
            if is_same_origin {
                outgoing = outgoing.headers(request.private_headers.clone());
            }
            if let Some(body) = &request.body {
                outgoing = outgoing.body(body.clone());
            }
            let response = outgoing.headers(request.headers.clone()).send().await?;
            let moved = match response.status().as_u16() {
                307 | 308 => true,
                // These would turn a POST into a GET, which succeeds and delivers nothing.
                301..=303 => request.method == Method::GET,
                _ => false,
            };
            let location = response.headers().get(header::LOCATION).filter(|_| moved);
            let Some(next) = location.and_then(|location| url.join(location.to_str().ok()?).ok()) else {
                return Ok(Response(response));
            };
            if url.scheme() == "https" && next.scheme() != "https" {
                return Err(Error::Invalid("the server redirected from https to plain http"));
            }
            url = next;
        }
        Err(Error::Invalid("the server redirected too many times"))
    }

    /// The files are read each time, so that a rotated certificate is taken up.
    async fn pool(&self, url: &Url, is_same_origin: bool) -> Result<reqwest::Client, Error> {
        let mut trust = Trust {
            authorities: Vec::new(),
            identity: None,
            use_system_roots: self.tls.ca_cert.is_none() || self.tls.system_ca_required,
            skip_verification: self.tls.insecure,
        };
        if let Some(path) = &self.tls.ca_cert {
            trust.authorities.push(read_file(path).await?);
        }
        if let Some((certificate, key)) = self.tls.identity.as_ref().filter(|_| is_same_origin) {
            trust.identity = Some((read_file(certificate).await?, read_file(key).await?));
        }
        let is_loopback = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => IpAddr::from(address).is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        let route = Route { trust, is_https: url.scheme() == "https", is_loopback };
        let built = async {
            let route = route.clone();
            tokio::task::spawn_blocking(|| build(route)).await.map_err(|error| Error::Request(error.to_string()))?
        };
        self.pools.get_or_insert_async(&route, built).await
    }
}

fn build(route: Route) -> Result<reqwest::Client, Error> {
    let builder = reqwest::Client::builder()
        .tls_backend_preconfigured(route.trust.config(route.is_https).map_err(Error::Request)?)
        .user_agent(concat!("regogate/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .no_gzip()
        .http1_only()
        .http1_title_case_headers();
    // Like Go, never sends loopback traffic to a proxy.
    Ok(if route.is_loopback { builder.no_proxy() } else { builder }.build()?)
}

/// A response whose body has yet to be read.
pub struct Response(reqwest::Response);

impl Response {
    pub fn status(&self) -> StatusCode {
        self.0.status()
    }

    pub fn header(&self, name: header::HeaderName) -> Option<&str> {
        self.0.headers().get(name)?.to_str().ok()
    }

    pub fn successful(self) -> Result<Self, Error> {
        if self.status().is_success() { Ok(self) } else { Err(Error::Status(self.status())) }
    }

    pub async fn body(mut self, limit: u64) -> Result<Vec<u8>, Error> {
        if self.0.content_length().is_some_and(|length| length > limit) {
            return Err(Error::TooLarge(limit));
        }
        let read = async {
            let mut body = Vec::new();
            while let Some(chunk) =
                timeout(BODY_STALL, self.0.chunk()).await.map_err(|_| Error::Timeout(BODY_STALL))??
            {
                if (body.len() + chunk.len()) as u64 > limit {
                    return Err(Error::TooLarge(limit));
                }
                body.extend_from_slice(&chunk);
            }
            Ok(body)
        };
        timeout(BODY_TIME, read).await.map_err(|_| Error::Timeout(BODY_TIME))?
    }
}
