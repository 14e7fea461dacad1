//! Asking a running sidecar, as Envoy would.

use std::collections::HashMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use envoy_types::pb::envoy::config::core::v3::HeaderValueOption;
use envoy_types::pb::envoy::service::auth::v3::attribute_context::{HttpRequest, Peer, Request};
use envoy_types::pb::envoy::service::auth::v3::authorization_client::AuthorizationClient;
use envoy_types::pb::envoy::service::auth::v3::check_response::HttpResponse;
use envoy_types::pb::envoy::service::auth::v3::{AttributeContext, CheckRequest, CheckResponse};
use envoy_types::pb::google::protobuf::Timestamp;
use hyper_util::rt::TokioIo;
use regogate_rego::value::json;
use regogate_runtime::net::{self, Address};
use tonic::transport::Endpoint;

use super::{metadata, response};

/// An HTTP request to ask about.
#[derive(Debug, Clone, Default)]
pub struct Question {
    /// Such as `GET`.
    pub method: String,
    /// `http` or `https`.
    pub scheme: String,
    /// The authority, unless `headers` has a `host`.
    pub host: String,
    /// With its query.
    pub path: String,
    /// Repeated names are joined, as Envoy joins them.
    pub headers: Vec<(String, String)>,
    /// Empty if there is none.
    pub body: Vec<u8>,
    /// The caller's mTLS identity.
    pub principal: Option<String>,
}

impl Question {
    /// The encoded CheckRequest that Envoy would send.
    pub fn encode(&self) -> Vec<u8> {
        prost::Message::encode_to_vec(&self.request())
    }

    fn request(&self) -> CheckRequest {
        let mut headers = HashMap::<String, String>::new();
        for (name, value) in &self.headers {
            let known = headers.entry(name.to_ascii_lowercase());
            known.and_modify(|known| known.extend([",", value])).or_insert_with(|| value.clone());
        }
        let host = headers.remove("host").unwrap_or_else(|| self.host.clone());
        let pseudo =
            [(":authority", &host), (":method", &self.method), (":path", &self.path), (":scheme", &self.scheme)];
        headers.extend(pseudo.map(|(name, value)| (name.to_owned(), value.clone())));
        // Without a length, a request that usually has a body is taken to have one that was not sent.
        if !self.body.is_empty() || !matches!(self.method.as_str(), "GET" | "HEAD" | "OPTIONS") {
            headers.entry("content-length".into()).or_insert(self.body.len().to_string());
        }
        let is_grpc = headers.get("content-type").is_some_and(|kind| kind.starts_with("application/grpc"));
        let (body, raw_body) = match str::from_utf8(&self.body) {
            Ok(text) if !is_grpc => (text.to_owned(), Vec::new()),
            _ => (String::new(), self.body.clone()),
        };
        let http = HttpRequest {
            id: fastrand::u64(..).to_string(),
            method: self.method.clone(),
            scheme: self.scheme.clone(),
            path: self.path.clone(),
            protocol: "HTTP/1.1".into(),
            size: self.body.len() as i64,
            host,
            headers,
            body,
            raw_body,
            ..HttpRequest::default()
        };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let time = Timestamp { seconds: now.as_secs() as i64, nanos: now.subsec_nanos() as i32 };
        let attributes = AttributeContext {
            source: self.principal.clone().map(|principal| Peer { principal, ..Peer::default() }),
            request: Some(Request { time: Some(time), http: Some(http) }),
            ..AttributeContext::default()
        };
        CheckRequest { attributes: Some(attributes) }
    }
}

pub async fn ask(address: &Address, question: &Question, timeout: Duration) -> anyhow::Result<SidecarReply> {
    let call = async {
        let stream = net::connect(address).await.with_context(|| format!("no sidecar answers at {address}"))?;
        let mut stream = Some(TokioIo::new(stream));
        let connector = tower::service_fn(move |_| std::future::ready(stream.take().context("the connection closed")));
        let channel = endpoint(address)?.connect_with_connector(connector).await?;
        let answer = AuthorizationClient::new(channel).check(question.request()).await;
        let failed =
            |status: tonic::Status| anyhow::anyhow!("{address} did not answer the Check: {}", status.message());
        Ok(SidecarReply(answer.map_err(failed)?.into_inner()))
    };
    tokio::time::timeout(timeout, call).await.with_context(|| format!("{address} did not answer within {timeout:?}"))?
}

/// A proxy in the mesh routes by the call's authority.
fn endpoint(address: &Address) -> Result<Endpoint, tonic::transport::Error> {
    match address {
        Address::Tcp { host, .. } if !host.is_empty() => Endpoint::from_shared(format!("http://{address}")),
        _ => Ok(Endpoint::from_static("http://localhost")),
    }
}

/// A CheckResponse. It displays for a person to read.
pub struct SidecarReply(CheckResponse);

impl SidecarReply {
    pub fn is_allowed(&self) -> bool {
        response::is_allowed(&self.0)
    }
}

impl fmt::Display for SidecarReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines: Vec<(&str, String)> = Vec::new();
        let headers = |label: &'static str, options: &[HeaderValueOption]| -> Vec<(&str, String)> {
            let headers = options.iter().filter_map(|option| option.header.as_ref());
            headers.map(|header| (label, format!("{}: {}", header.key, header.value))).collect()
        };
        let mut status = http::StatusCode::FORBIDDEN;
        match &self.0.http_response {
            Some(HttpResponse::OkResponse(ok)) => {
                lines.extend(headers("set header", &ok.headers));
                lines.extend(ok.headers_to_remove.iter().map(|name| ("remove header", name.clone())));
                let set = ok.query_parameters_to_set.iter();
                lines.extend(set.map(|parameter| ("set query", format!("{}={}", parameter.key, parameter.value))));
                lines.extend(ok.query_parameters_to_remove.iter().map(|name| ("remove query", name.clone())));
                lines.extend(headers("response header", &ok.response_headers_to_add));
            }
            Some(HttpResponse::DeniedResponse(denied) | HttpResponse::ErrorResponse(denied)) => {
                let code = denied.status.and_then(|status| u16::try_from(status.code).ok());
                status = code.and_then(|code| code.try_into().ok()).unwrap_or(status);
                lines.extend(headers("response header", &denied.headers));
                lines.extend(denied.body.lines().map(|line| ("body", line.to_owned())));
            }
            None => {}
        }
        if let Some(mut metadata) = self.0.dynamic_metadata.clone() {
            let id = metadata.fields.remove("decision_id").and_then(|id| id.kind);
            if !metadata.fields.is_empty() {
                lines.push(("metadata", json::to_string(&metadata::from_struct(&metadata))));
            }
            if let Some(envoy_types::pb::google::protobuf::value::Kind::StringValue(id)) = id {
                lines.push(("decision id", id));
            }
        }
        if self.is_allowed() { write!(f, "ALLOWED") } else { write!(f, "DENIED {status}") }?;
        for (label, text) in lines {
            write!(f, "\n  {label:<15}  {}", text.replace(char::is_control, "\u{FFFD}"))?;
        }
        Ok(())
    }
}
