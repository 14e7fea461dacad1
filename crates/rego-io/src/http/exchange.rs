//! One request on the wire, with its retries and redirects.

use std::io::{self, Read};
use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, StatusCode};
use tokio::time::{Instant, sleep, timeout_at};
use url::{Position, Url};

use super::error::{NETWORK, SendError};
use super::request::Request;
use crate::client::{Backoff, ClientPool, Connection, Route, Trust, root_cause};
use crate::memory::Buffer;

const MAX_BODY_BYTES: usize = 16 << 20;
const MAX_REDIRECTS: usize = 20;

pub struct Received {
    pub status: StatusCode,
    pub reason: String,
    pub headers: HeaderMap,
    pub body: Buffer,
    pub is_zipped: bool,
}

impl Received {
    /// Takes off the compression that we asked for, as opposed to the policy.
    pub fn unzip(&mut self) -> Result<(), SendError> {
        if self.is_zipped && !self.body.is_empty() {
            let mut plain = Buffer::default();
            let mut reader = flate2::read::MultiGzDecoder::new(&*self.body).take(MAX_BODY_BYTES as u64 + 1);
            io::copy(&mut reader, &mut plain).map_err(|error| match error.kind() {
                io::ErrorKind::OutOfMemory => SendError::no_room(),
                _ => SendError::internal(format!("gzip: {error}")),
            })?;
            if plain.len() > MAX_BODY_BYTES {
                return Err(too_large());
            }
            self.body = plain;
            self.headers.remove(header::CONTENT_ENCODING);
            self.headers.remove(header::CONTENT_LENGTH);
        }
        Ok(())
    }
}

fn too_large() -> SendError {
    SendError::unsupported("a response of more than 16 MiB")
}

/// `conditions` are sent besides the request's own headers.
pub async fn send(clients: &ClientPool, request: &Request, conditions: HeaderMap) -> Result<Received, SendError> {
    let trust = request.tls.load().await?;
    let mut headers = request.headers.clone();
    headers.extend(conditions);
    let asks_for_gzip = request.method != Method::HEAD
        && !headers.contains_key(header::ACCEPT_ENCODING)
        && !headers.contains_key(header::RANGE);
    if asks_for_gzip {
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
    }
    let mut retries = request.retries;
    // As in OPA, the first retry is at once.
    let mut delay = Duration::ZERO;
    let mut backoff = Backoff::like_opa();
    loop {
        let deadline = Instant::now() + request.timeout;
        let first = Hop {
            method: request.method.clone(),
            url: request.url.clone(),
            headers: headers.clone(),
            body: request.body.clone(),
        };
        let timed_out = format!("{}: request timed out", first.describe());
        let response = timeout_at(deadline, follow(clients, request, &trust, first)).await;
        match response.unwrap_or_else(|_| Err(SendError::network(&timed_out))) {
            Ok(response) => {
                return timeout_at(deadline, read(response, asks_for_gzip))
                    .await
                    .map_err(|_| SendError::internal(timed_out))?;
            }
            Err(error) if retries == 0 || error.code != NETWORK => return Err(error),
            Err(_) => retries -= 1,
        }
        sleep(delay).await;
        delay = backoff.next_wait();
    }
}

async fn follow(
    clients: &ClientPool,
    request: &Request,
    trust: &Trust,
    mut hop: Hop,
) -> Result<reqwest::Response, SendError> {
    for _ in 0..=MAX_REDIRECTS {
        let response = hop.send(clients, request, trust).await?;
        let is_redirect = request.follows_redirects && matches!(response.status().as_u16(), 301..=303 | 307 | 308);
        match response.headers().get(header::LOCATION) {
            Some(location) if is_redirect && !location.is_empty() => {
                hop.redirect(response.status(), &String::from_utf8_lossy(location.as_bytes()), &request.url)?;
            }
            _ => return Ok(response),
        }
    }
    Err(SendError::network(format!("{}: stopped after {MAX_REDIRECTS} redirects", hop.describe())))
}

async fn read(mut response: reqwest::Response, asked_for_gzip: bool) -> Result<Received, SendError> {
    let status = response.status();
    let reason = match response.extensions().get::<hyper::ext::ReasonPhrase>() {
        Some(reason) => String::from_utf8_lossy(reason.as_bytes()).into_owned(),
        None => status.canonical_reason().unwrap_or_default().into(),
    };
    let headers = std::mem::take(response.headers_mut());
    // The request's own timeout bounds the whole of the body.
    let mut body = Buffer::default();
    while let Some(chunk) = response.chunk().await.map_err(|error| SendError::internal(root_cause(error)))? {
        if body.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
        body.push(&chunk).map_err(|_| SendError::no_room())?;
    }
    let is_zipped = asked_for_gzip
        && headers.get(header::CONTENT_ENCODING).is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"gzip"));
    Ok(Received { status, reason, headers, body, is_zipped })
}

struct Hop {
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Bytes,
}

impl Hop {
    fn describe(&self) -> String {
        format!("{} {}://{}", self.method, self.url.scheme(), &self.url[Position::BeforeHost..Position::AfterPath])
    }

    async fn send(
        &self,
        clients: &ClientPool,
        request: &Request,
        trust: &Trust,
    ) -> Result<reqwest::Response, SendError> {
        let mut url = self.url.clone();
        let mut headers = self.headers.clone();
        let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_https = url.scheme() == "https";
        let name = &request.tls.server_name;
        let route = match &request.socket {
            Some(path) => Route::Socket(path.clone()),
            // reqwest takes the TLS name from the URL, so the URL gets that name and the resolver the real host.
            None if is_https && !name.is_empty() && name != host => {
                if let Ok(authority) = HeaderValue::from_str(&self.url[Position::BeforeHost..Position::AfterPort]) {
                    headers.entry(header::HOST).or_insert(authority);
                }
                if url.set_host(Some(name)).is_err() || url.domain().is_none() {
                    return Err(SendError::unsupported(
                        "a TLS server name that is neither a DNS name nor the URL's host",
                    ));
                }
                Route::Host(host.into())
            }
            None => Route::to(&url),
        };
        let client = clients
            .get(&Connection { trust: trust.clone(), is_https, route, cipher_suites: None })
            .await
            .map_err(SendError::internal)?;
        // Servers answer 411 to a POST that gives no length.
        if self.body.is_empty() && [Method::POST, Method::PUT, Method::PATCH].contains(&self.method) {
            headers.insert(header::CONTENT_LENGTH, 0.into());
        }
        let sent = client.request(self.method.clone(), url).headers(headers).body(self.body.clone()).send();
        sent.await.map_err(|error| SendError::network(format!("{}: {}", self.describe(), root_cause(error))))
    }

    /// Go's rules, which decide what OPA's next request is.
    fn redirect(&mut self, status: StatusCode, location: &str, first: &Url) -> Result<(), SendError> {
        let next = self.url.join(location).ok().filter(|next| matches!(next.scheme(), "http" | "https"));
        self.url = next.ok_or_else(|| SendError::network(format!("{}: invalid Location header", self.describe())))?;
        if status.as_u16() < 307 {
            self.body.clear();
            if self.method != Method::HEAD {
                self.method = Method::GET;
            }
            for name in
                [header::CONTENT_TYPE, header::CONTENT_ENCODING, header::CONTENT_LANGUAGE, header::CONTENT_LOCATION]
            {
                self.headers.remove(name);
            }
        }
        if Url::parse(location).is_ok() || location.starts_with("//") {
            self.headers.remove(header::HOST);
        }
        // Credentials go on only to the first host and its subdomains.
        let below = self.url.host_str().zip(first.host_str()).and_then(|(host, first)| host.strip_suffix(first));
        if !below.is_some_and(|below| below.is_empty() || below.ends_with('.')) {
            for name in
                ["authorization", "www-authenticate", "cookie", "cookie2", "proxy-authorization", "proxy-authenticate"]
            {
                self.headers.remove(name);
            }
        }
        Ok(())
    }
}
