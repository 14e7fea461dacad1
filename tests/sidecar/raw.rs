//! Check over bare HTTP/2, so that any bytes can be sent.

use bytes::Bytes;
use envoy_types::pb::envoy::service::auth::v3::CheckResponse;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use regogate::internals::Question;
use regogate_runtime::net::{self, Address};

pub struct RawClient(SendRequest<Full<Bytes>>);

pub fn framed(message: &[u8]) -> Vec<u8> {
    [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat()
}

/// With the headers that an Istio sidecar sends.
pub fn question(path: &str, further: &[(&str, &str)], body: &[u8]) -> Question {
    let headers = [
        ("accept", "application/json"),
        ("authorization", "Bearer alice-token"),
        ("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-00"),
        ("user-agent", "Mozilla/5.0 (X11; Linux x86_64)"),
        ("x-forwarded-client-cert", "By=spiffe://td/ns/a/sa/a;Hash=00;Subject=\"\";URI=spiffe://td/ns/a/sa/b"),
        ("x-forwarded-proto", "http"),
        ("x-request-id", "6f1c1f0e-3f0b-4c58-9a44-0d6f0b7a1c11"),
    ];
    Question {
        method: "GET".into(),
        scheme: "http".into(),
        host: "orders".into(),
        path: path.into(),
        headers: headers.iter().chain(further).map(|(name, value)| (name.to_string(), value.to_string())).collect(),
        body: body.into(),
        principal: Some("spiffe://td/ns/a/sa/b".into()),
    }
}

impl RawClient {
    pub async fn connect(address: &Address) -> Self {
        let stream = TokioIo::new(net::connect(address).await.unwrap());
        let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    /// A gRPC error fails the test.
    pub async fn check(&mut self, body: Vec<u8>) -> CheckResponse {
        let request = http::Request::post("http://authz/envoy.service.auth.v3.Authorization/Check");
        let request = request.header("content-type", "application/grpc").body(Full::new(body.into())).unwrap();
        let response = self.0.send_request(request).await.unwrap().collect().await.unwrap();
        assert_eq!(response.trailers().unwrap()["grpc-status"], "0");
        CheckResponse::decode(response.to_bytes().split_off(5)).unwrap()
    }
}
