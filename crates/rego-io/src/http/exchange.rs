//! One request on the wire, with its retries and redirects.

use std::error::Error;
use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, StatusCode};
use tokio::time::{Instant, sleep, timeout_at};
use url::{Position, Url};

use super::SendError;
use super::clients::{Clients, Connection, Route};
use super::request::Request;
use crate::client::Trust;

const MAX_BODY_BYTES: usize = 16 << 20;
const MAX_REDIRECTS: usize = 20;
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

pub struct Received {
    pub status: StatusCode,
    pub reason: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub is_zipped: bool,
}

impl Received {
    /// Takes off the compression that we asked for, as opposed to the policy.
    pub fn unzip(&mut self) -> Result<(), SendError> {
        if self.is_zipped && !self.body.is_empty() {
            let mut plain = Vec::new();
            let mut reader = flate2::read::MultiGzDecoder::new(self.body.as_slice()).take(MAX_BODY_BYTES as u64 + 1);
            reader.read_to_end(&mut plain).map_err(|error| SendError::internal(format!("gzip: {error}")))?;
            within_limit(plain.len())?;
            self.body = plain;
            self.headers.remove(header::CONTENT_ENCODING);
            self.headers.remove(header::CONTENT_LENGTH);
        }
        Ok(())
    }
}

fn within_limit(bytes: usize) -> Result<(), SendError> {
    if bytes > MAX_BODY_BYTES { Err(SendError::unsupported("a response of more than 16 MiB")) } else { Ok(()) }
}

/// `conditions` are sent besides the request's own headers.
pub async fn send(clients: &Clients, request: &Request, conditions: HeaderMap) -> Result<Received, SendError> {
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
    let mut delay = Duration::ZERO;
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
            Err(error) if retries == 0 || error.code != super::NETWORK => return Err(error),
            Err(_) => retries -= 1,
        }
        sleep(delay.mul_f64(0.8 + 0.4 * fastrand::f64())).await;
        delay = delay.max(FIRST_RETRY_DELAY).mul_f64(1.6).min(MAX_RETRY_DELAY);
    }
}

async fn follow(
    clients: &Clients,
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
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| SendError::internal(cause(error)))? {
        within_limit(body.len() + chunk.len())?;
        body.extend_from_slice(&chunk);
    }
    let is_zipped = asked_for_gzip
        && headers.get(header::CONTENT_ENCODING).is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"gzip"));
    Ok(Received { status, reason, headers, body, is_zipped })
}

/// The innermost error, which says what happened and does not repeat the URL.
fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
    chain.last().map(ToString::to_string).unwrap_or_default()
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

    async fn send(&self, clients: &Clients, request: &Request, trust: &Trust) -> Result<reqwest::Response, SendError> {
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
            None => Route::to(host),
        };
        let client = clients.get(&Connection { trust: trust.clone(), is_https, route }).await?;
        // Servers answer 411 to a POST that gives no length.
        if self.body.is_empty() && [Method::POST, Method::PUT, Method::PATCH].contains(&self.method) {
            headers.insert(header::CONTENT_LENGTH, 0.into());
        }
        let sent = client.request(self.method.clone(), url).headers(headers).body(self.body.clone()).send();
        sent.await.map_err(|error| SendError::network(format!("{}: {}", self.describe(), cause(error))))
    }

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
