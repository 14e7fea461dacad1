//! Accepting connections and serving them until the drain.

use std::convert::Infallible;
use std::io;

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::{Extension, Router};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http2;
use hyper::service::Service;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use rustix::io::Errno;
use rustls::pki_types::CertificateDer;
use tokio::sync::Semaphore;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tower::Layer;

use super::{ConnectionInfo, Listener, ListenerLimits, ServerTls, Stream};
use crate::lifecycle::Drain;
use crate::telemetry::Throttle;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// Longer than the 90 s for which Go's clients, the API server among them, keep an idle connection.
const HEADER_LIMIT: Duration = Duration::from_secs(120);
/// Envoy copies a client's `tracestate` into its own call, where too long a one would make a gRPC error.
const MAX_METADATA_BYTES: u32 = 1 << 20;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

static OPEN: AtomicU64 = AtomicU64::new(0);
static REFUSED: AtomicU64 = AtomicU64::new(0);

/// Over all of the process's listeners.
pub fn open_connections() -> u64 {
    OPEN.load(Ordering::Relaxed)
}

/// How many were closed for being past a listener's limit.
pub fn refused_connections() -> u64 {
    REFUSED.load(Ordering::Relaxed)
}

/// The chain that the client showed in the handshake, beside [`ConnectionInfo`]. It may be empty.
#[derive(Clone)]
pub struct ClientChain(pub Arc<[CertificateDer<'static>]>);

/// Serves HTTP/1.1 and HTTP/2 until the drain starts.
pub async fn serve_http(listener: Listener, router: Router, tls: Option<ServerTls>, drain: Drain) -> io::Result<()> {
    accept(listener, tls, drain, move |stream, connection, drain| {
        let chain = match &stream {
            Either::Left(_) => None,
            Either::Right(tls) => tls.get_ref().1.peer_certificates(),
        };
        let chain = ClientChain(chain.unwrap_or_default().into());
        let service = TowerToHyperService::new((Extension(connection), Extension(chain)).layer(router));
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
pub async fn serve_grpc<S, B>(listener: Listener, service: S, tls: Option<ServerTls>, drain: Drain) -> io::Result<()>
where
    S: Service<http::Request<Incoming>, Response = http::Response<B>, Error = Infallible> + Clone + Send + 'static,
    S::Future: Send + 'static,
    B: Body<Data: Send, Error: Into<tower::BoxError>> + Send + 'static,
{
    let streams = listener.limits.streams;
    accept(listener, tls, drain, move |stream, _, drain| {
        let serving = http2::Builder::new(TokioExecutor::new())
            .auto_date_header(false)
            .max_concurrent_streams(streams)
            .max_header_list_size(MAX_METADATA_BYTES)
            // Envoy resets a Check whose client went away; a burst of those must not cost the others their connection.
            .max_pending_accept_reset_streams(streams.max(ListenerLimits::default().streams) as usize)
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
    tls: Option<ServerTls>,
    drain: Drain,
    serve: impl FnOnce(Either<Stream, Box<TlsStream<Stream>>>, ConnectionInfo, Drain) -> F + Clone + Send + 'static,
) -> io::Result<()> {
    let throttle = Throttle::default();
    let places = Arc::new(Semaphore::new(listener.limits.connections.min(Semaphore::MAX_PERMITS)));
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
        let Ok(place) = places.clone().try_acquire_owned() else {
            REFUSED.fetch_add(1, Ordering::Relaxed);
            if throttle.admit().is_some() {
                let limit = listener.limits.connections;
                tracing::warn!(addr = %listener.address(), limit, "A connection was closed: too many are open.");
            }
            continue;
        };
        let serve = serve.clone();
        let tls = tls.clone();
        let winding = drain.clone();
        drain.spawn(async move {
            let stream = match tls {
                None => Either::Left(stream),
                Some(tls) => match tokio::time::timeout(HANDSHAKE_LIMIT, tls.accept(stream)).await {
                    Ok(Ok(stream)) => Either::Right(stream),
                    Ok(Err(error)) => return tracing::debug!(err = %error, "A TLS handshake failed."),
                    Err(_) => return,
                },
            };
            OPEN.fetch_add(1, Ordering::Relaxed);
            serve(stream, connection, winding).await;
            OPEN.fetch_sub(1, Ordering::Relaxed);
            drop(place);
        });
    }
}
