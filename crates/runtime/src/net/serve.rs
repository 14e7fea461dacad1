//! Accepting connections and serving them until the drain.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::{Extension, Router};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use regogate_rego_io::memory;
use rustix::io::Errno;
use rustls::pki_types::CertificateDer;
use tokio::sync::Semaphore;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tower::Layer;

use super::{ConnectionInfo, GrpcCall, Listener, ServerTls, Stream, grpc};
use crate::lifecycle::Drain;
use crate::telemetry::Throttle;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// Longer than the 90 s for which Go's clients, the API server among them, keep an idle connection.
const HEADER_LIMIT: Duration = Duration::from_secs(120);
/// What an HTTP/1 connection may buffer, which bounds a request's line and headers.
const MAX_BUFFER_BYTES: usize = 128 << 10;
/// So many connections to a listener are taken however short memory is: the proxy's and the probes' are among them.
const ASSURED_CONNECTIONS: usize = 256;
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
            builder.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_LIMIT).max_buf_size(MAX_BUFFER_BYTES);
            let serving = builder.serve_connection(TokioIo::new(stream), service);
            finish(serving, |serving| serving.graceful_shutdown(), &drain).await;
        }
    })
    .await
}

/// Hands each gRPC call to `answer`, until the drain starts.
pub async fn serve_grpc<F: Future<Output = ()> + Send + 'static>(
    listener: Listener,
    answer: impl Fn(GrpcCall) -> F + Clone + Send + 'static,
    tls: Option<ServerTls>,
    drain: Drain,
) -> io::Result<()> {
    accept(listener, tls, drain, async move |stream, _, drain| grpc::serve_connection(stream, answer, &drain).await)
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
    let limit = listener.limits.connections.min(Semaphore::MAX_PERMITS);
    let places = Arc::new(Semaphore::new(limit));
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
        let open = limit - places.available_permits();
        let has_room = open < ASSURED_CONNECTIONS || !memory::is_short();
        let Some(place) = places.clone().try_acquire_owned().ok().filter(|_| has_room) else {
            REFUSED.fetch_add(1, Ordering::Relaxed);
            if throttle.admit().is_some() {
                tracing::warn!(addr = %listener.address(), open, limit, "A connection was closed: too many are open.");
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
