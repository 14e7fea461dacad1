//! One gRPC connection. Its own task answers each call that needs no waiting, so a quick Check costs no task, no
//! wake-up of another thread and no write of its own.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use bytes::Bytes;
use h2::server::{Builder, Connection};
use tokio::io::{AsyncRead, AsyncWrite};

use super::GrpcCall;
use crate::lifecycle::Drain;

/// Envoy copies a client's `tracestate` into its own call, where too long a one would make a gRPC error.
const MAX_METADATA_BYTES: u32 = 1 << 20;
/// How much of all messages, and of one, may be on its way. A message that is refused wastes no more than this.
const CONNECTION_WINDOW: u32 = 1 << 20;
const STREAM_WINDOW: u32 = 256 << 10;
/// Calls that were reset before we had seen them. Envoy resets one whenever its client goes away.
const MAX_UNSEEN_RESETS: usize = 1 << 16;
/// For the bookkeeping of small frames that have not been read.
const SMALL_FRAME_BYTES: usize = 16 << 20;

/// HTTP/2 enforces its limits with errors, and an error lets a request through under `failure_mode_allow`. So calls
/// are not limited here, but by the memory budget, which denies.
fn settings() -> Builder {
    let mut builder = Builder::new();
    builder
        .initial_connection_window_size(CONNECTION_WINDOW)
        .initial_window_size(STREAM_WINDOW)
        .max_header_list_size(MAX_METADATA_BYTES)
        .max_pending_accept_reset_streams(MAX_UNSEEN_RESETS)
        .max_local_error_reset_streams(None)
        .data_frame_budget(SMALL_FRAME_BYTES);
    builder
}

/// Serves until the peer closes the connection, or the drain has started and the last call has ended.
pub(super) async fn serve_connection<F: Future<Output = ()> + Send + 'static>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(GrpcCall) -> F,
    drain: &Drain,
) {
    let mut drain_started = pin!(drain.started());
    let mut connection = tokio::select! {
        handshake = settings().handshake(stream) => match handshake {
            Ok(connection) => connection,
            Err(_) => return,
        },
        () = &mut drain_started => return,
    };
    let alarm = Arc::new(Alarm::default());
    let waker = Waker::from(alarm.clone());
    let mut is_draining = false;
    let mut calls = Vec::new();
    loop {
        let mut has_slept = false;
        let is_open = poll_fn(|context| {
            if !is_draining && drain_started.as_mut().poll(context).is_ready() {
                is_draining = true;
                connection.graceful_shutdown();
            }
            let is_open = accept_all(&mut connection, alarm.take(), &waker, &mut calls);
            if !is_open || !calls.is_empty() {
                return Poll::Ready(is_open);
            }
            has_slept = true;
            alarm.forward_to(context.waker());
            Poll::Pending
        })
        .await;
        if !is_open {
            return;
        }
        if !has_slept {
            // However busy this connection is, timers and other sockets get their turn.
            tokio::task::yield_now().await;
        }
        calls.drain(..).for_each(|call| start(answer(call)));
    }
}

/// Writes what is ready, and takes every call that has come, so that none waits unseen in the socket. Gives whether
/// the connection is still open.
fn accept_all(
    connection: &mut Connection<impl AsyncRead + AsyncWrite + Unpin, Bytes>,
    arrived: Instant,
    waker: &Waker,
    calls: &mut Vec<GrpcCall>,
) -> bool {
    loop {
        match connection.poll_accept(&mut Context::from_waker(waker)) {
            Poll::Ready(Some(Ok((request, respond)))) => calls.push(GrpcCall::new(request, respond, arrived)),
            Poll::Ready(_) => return false,
            Poll::Pending => return true,
        }
    }
}

/// Runs `answering` here until it has to wait, and only then gives it a task. A panic must not take the
/// connection's other calls with it.
fn start(answering: impl Future<Output = ()> + Send + 'static) {
    let mut answering = Box::pin(answering);
    let poll = || answering.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    if catch_unwind(AssertUnwindSafe(poll)).is_ok_and(|polled| polled.is_pending()) {
        tokio::spawn(answering);
    }
}

/// The connection's waker. It notes when there was first something to do, since a call's time runs from then, and
/// not from when a busy thread came to read it.
#[derive(Default)]
struct Alarm(Mutex<AlarmState>);

#[derive(Default)]
struct AlarmState {
    rang_at: Option<Instant>,
    /// Set only while the task sleeps, so that it does not wake itself with each answer.
    task: Option<Waker>,
}

impl Alarm {
    fn state(&self) -> MutexGuard<'_, AlarmState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self) -> Instant {
        std::mem::take(&mut *self.state()).rang_at.unwrap_or_else(Instant::now)
    }

    fn forward_to(&self, task: &Waker) {
        let mut state = self.state();
        match state.rang_at {
            Some(_) => task.wake_by_ref(),
            None => state.task = Some(task.clone()),
        }
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        let mut state = self.state();
        state.rang_at.get_or_insert_with(Instant::now);
        if let Some(task) = state.task.take() {
            drop(state);
            task.wake();
        }
    }
}
