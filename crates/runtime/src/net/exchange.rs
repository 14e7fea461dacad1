//! One plain HTTP request to a running sidecar, for the commands that talk to it.

use bytes::Bytes;
use http::request::Builder;
use http::{StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;

use super::{Address, connect};

const MAX_ANSWER_BYTES: usize = 16 << 20;

/// Sends the request on a new connection, and gives the response's status and text.
pub async fn exchange(address: &Address, request: Builder, body: Bytes) -> anyhow::Result<(StatusCode, String)> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(connect(address).await?)).await?;
    tokio::spawn(connection);
    let request = request.header(header::HOST, "localhost").body(Full::new(body))?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes();
    Ok((head.status, String::from_utf8_lossy(&body).into()))
}
