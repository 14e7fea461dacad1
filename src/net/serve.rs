//! Accepting connections and serving them until the drain.

use std::convert::Infallible;
use std::io;
use std::pin::{Pin, pin};
use std::time::Duration;

use axum::{Extension, Router};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http2;
use hyper::service::Service;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use rustix::io::Errno;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tower::Layer;

use super::{Listener, Stream, Tls};
use crate::lifecycle::Drain;
use crate::telemetry::Throttle;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// Longer than the 90 s for which Go's clients, the API server among them, keep an idle connection.
const HEADER_LIMIT: Duration = Duration::from_secs(120);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
const MAX_GRPC_STREAMS: u32 = 4096;

/// In the extensions of every request that [`serve_http`] passes on.
#[derive(Debug, Clone, Copy)]
pub struct Connection {
    /// Whether it was made to a loopback or Unix address. The peer's address cannot tell: Istio forwards
    /// the mesh's traffic from 127.0.0.6.
    pub local: bool,
}

/// Serves HTTP/1.1 and HTTP/2 until the drain starts.
pub async fn serve_http(listener: Listener, router: Router, tls: Option<Tls>, drain: Drain) -> io::Result<()> {
    accept(listener, tls, drain, move |stream, connection, drain| {
        let service = TowerToHyperService::new(Extension(connection).layer(router));
        async move {
            let mut builder = auto::Builder::new(TokioExecutor::new());
            builder.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_LIMIT);
            let serving = builder.serve_connection(TokioIo::new(stream), service);
            finish(serving, |serving| serving.graceful_shutdown(), &drain).await;
        }
    })
    .await
}

/// Serves HTTP/2 alone, with nothing between the connection and `service`, until the drain starts.
pub async fn serve_grpc<S, B>(listener: Listener, service: S, tls: Option<Tls>, drain: Drain) -> io::Result<()>
where
    S: Service<http::Request<Incoming>, Response = http::Response<B>, Error = Infallible> + Clone + Send + 'static,
    S::Future: Send + 'static,
    B: Body<Data: Send, Error: Into<tower::BoxError>> + Send + 'static,
{
    accept(listener, tls, drain, move |stream, _, drain| {
        let serving = http2::Builder::new(TokioExecutor::new())
            .auto_date_header(false)
            .max_concurrent_streams(MAX_GRPC_STREAMS)
            // Envoy resets a Check whose client went away; a burst of those must not cost the others their connection.
            .max_pending_accept_reset_streams(MAX_GRPC_STREAMS as usize)
            .serve_connection(TokioIo::new(stream), service.clone());
        async move { finish(serving, |serving| serving.graceful_shutdown(), &drain).await }
    })
    .await
}

async fn finish<C: Future>(serving: C, wind_down: impl FnOnce(Pin<&mut C>), drain: &Drain) {
    let mut serving = pin!(serving);
    tokio::select! {
        biased;
        _ = &mut serving => return,
        () = drain.started() => wind_down(serving.as_mut()),
    }
    serving.await;
}

async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: Listener,
    tls: Option<Tls>,
    drain: Drain,
    serve: impl FnOnce(Either<Stream, Box<TlsStream<Stream>>>, Connection, Drain) -> F + Clone + Send + 'static,
) -> io::Result<()> {
    let throttle = Throttle::default();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = drain.started() => return Ok(()),
        };
        let (stream, connection) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::BADF | Errno::INVAL | Errno::NOTSOCK) => return Err(error),
                Some(Errno::CONNABORTED) => continue,
                _ => {
                    if throttle.admit().is_some() {
                        tracing::warn!(addr = %listener.address(), err = %error, "Cannot accept a connection.");
                    }
                    tokio::time::sleep(ACCEPT_RETRY).await;
                    continue;
                }
            },
        };
        let (serve, tls, winding) = (serve.clone(), tls.clone(), drain.clone());
        drain.spawn(async move {
            let stream = match tls {
                None => Either::Left(stream),
                Some(tls) => match tokio::time::timeout(HANDSHAKE_LIMIT, tls.accept(stream)).await {
                    Ok(Ok(stream)) => Either::Right(stream),
                    Ok(Err(error)) => return tracing::debug!(err = %error, "A TLS handshake failed."),
                    Err(_) => return,
                },
            };
            serve(stream, connection, winding).await;
        });
    }
}
