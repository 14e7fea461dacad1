//! One gRPC call: its message in, within the memory budget, and its answer out.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use bytes::{Buf, Bytes};
use futures_util::stream;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use regogate_rego_io::memory::{Buffer, NoRoomError, Reservation};
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::GRPC_CONTENT_TYPE;
use tonic::service::Routes;
use tower::ServiceExt;

/// Before each message: whether it is compressed, and its length.
pub const GRPC_PREFIX_BYTES: usize = 5;
/// What a call that has a task of its own holds, besides its message.
const CALL_BYTES: usize = 8 << 10;

/// Why a unary call has no message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MessageError {
    /// It does not hold exactly one uncompressed message.
    Malformed,
    /// The message is longer than the limit.
    TooLarge,
    /// The memory budget has no room for it.
    NoRoom,
    /// It did not arrive in time.
    Late,
    /// The caller reset the call, or went away.
    Cancelled,
}

impl From<NoRoomError> for MessageError {
    fn from(_: NoRoomError) -> Self {
        Self::NoRoom
    }
}

/// A call whose headers have come.
pub struct GrpcCall {
    /// Its path and metadata.
    pub head: Parts,
    /// When the connection had it to be read, which may be well before it was.
    pub arrived: Instant,
    body: RecvStream,
    respond: SendResponse<Bytes>,
}

impl GrpcCall {
    pub(super) fn new(request: Request<RecvStream>, respond: SendResponse<Bytes>, arrived: Instant) -> Self {
        let (head, body) = request.into_parts();
        Self { head, arrived, body, respond }
    }

    /// The only message of a unary call. One that is too large is refused from its length, before it is read.
    pub async fn read_message(&mut self, max_bytes: usize, until: Instant) -> Result<Bytes, MessageError> {
        let first = match poll_chunk(&mut self.body, &mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Some(chunk)) => chunk.map_err(|_| MessageError::Cancelled)?,
            _ => Bytes::new(),
        };
        if let Some((prefix, message)) = first.split_first_chunk()
            && message_length(prefix, max_bytes)? == message.len()
            && self.body.is_end_stream()
        {
            // A copy, since the chunk shares the connection's whole read buffer.
            return Ok(Bytes::copy_from_slice(message));
        }
        let reading = Box::pin(tokio::time::timeout_at(until.into(), self.read_in_pieces(first, max_bytes)));
        reading.await.unwrap_or(Err(MessageError::Late))
    }

    async fn read_in_pieces(&mut self, first: Bytes, max_bytes: usize) -> Result<Bytes, MessageError> {
        let _room = room_for_a_call()?;
        let mut prefix = [0; GRPC_PREFIX_BYTES];
        let mut chunk = first;
        for byte in &mut prefix {
            while chunk.is_empty() {
                chunk = self.next_chunk().await?.ok_or(MessageError::Malformed)?;
            }
            *byte = chunk.get_u8();
        }
        let length = message_length(&prefix, max_bytes)?;
        let mut message = Buffer::with_capacity(length)?;
        let mut next = Some(chunk);
        while let Some(chunk) = next {
            if message.len() + chunk.len() > length {
                return Err(MessageError::Malformed);
            }
            message.push(&chunk)?;
            drop(chunk);
            next = self.next_chunk().await?;
        }
        if message.len() == length { Ok(message.into_bytes()) } else { Err(MessageError::Malformed) }
    }

    async fn next_chunk(&mut self) -> Result<Option<Bytes>, MessageError> {
        poll_fn(|context| poll_chunk(&mut self.body, context)).await.transpose().map_err(|_| MessageError::Cancelled)
    }

    /// Resolves if the caller resets the call or goes away.
    pub async fn cancelled(&mut self) {
        _ = poll_fn(|context| self.respond.poll_reset(context)).await;
    }

    /// Ends the call well, with this message, which begins with its prefix. A caller that has gone is no error.
    pub fn answer(&mut self, message: Bytes) {
        let mut head = Response::new(());
        head.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
        let mut trailers = HeaderMap::with_capacity(1);
        trailers.insert(Status::GRPC_STATUS, const { HeaderValue::from_static("0") });
        if let Ok(mut stream) = self.respond.send_response(head, false) {
            _ = stream.send_data(message, false).and_then(|()| stream.send_trailers(trailers));
        }
    }

    /// Has one of tonic's services answer it.
    pub async fn route(self, routes: Routes) {
        let Self { head, mut body, mut respond, .. } = self;
        let Ok(_room) = room_for_a_call() else { return respond.send_reset(Reason::REFUSED_STREAM) };
        let frames = stream::poll_fn(move |context| poll_chunk(&mut body, context).map_ok(Frame::data));
        let request = Request::from_parts(head, StreamBody::new(frames));
        let Ok(response) = tokio::select! {
            response = routes.oneshot(request) => response,
            _ = poll_fn(|context| respond.poll_reset(context)) => return,
        };
        let (head, body) = response.into_parts();
        let is_empty = hyper::body::Body::is_end_stream(&body);
        if let Ok(stream) = respond.send_response(Response::from_parts(head, ()), is_empty)
            && !is_empty
        {
            _ = send_body(body, stream).await;
        }
    }
}

fn room_for_a_call() -> Result<Reservation, NoRoomError> {
    let mut room = Reservation::default();
    room.grow_urgently(CALL_BYTES)?;
    room.settle();
    Ok(room)
}

/// The next piece of a body. The peer may send as much again.
fn poll_chunk(body: &mut RecvStream, context: &mut Context) -> Poll<Option<Result<Bytes, h2::Error>>> {
    let chunk = ready!(body.poll_data(context));
    if let Some(Ok(chunk)) = &chunk {
        _ = body.flow_control().release_capacity(chunk.len());
    }
    Poll::Ready(chunk)
}

fn message_length(prefix: &[u8; GRPC_PREFIX_BYTES], max_bytes: usize) -> Result<usize, MessageError> {
    let [0, length @ ..] = *prefix else { return Err(MessageError::Malformed) };
    let length = u32::from_be_bytes(length) as usize;
    if length > max_bytes { Err(MessageError::TooLarge) } else { Ok(length) }
}

/// Takes no more from `body` than the peer reads. Dropping the stream early resets it.
async fn send_body(body: Body, mut stream: SendStream<Bytes>) -> Option<()> {
    let mut body = pin!(body);
    loop {
        let frame = tokio::select! {
            frame = body.frame() => frame,
            _ = poll_fn(|context| stream.poll_reset(context)) => return None,
        };
        let Some(frame) = frame else { return stream.send_data(Bytes::new(), true).ok() };
        let data = match frame.ok()?.into_data() {
            Ok(data) => data,
            Err(frame) => return stream.send_trailers(frame.into_trailers().ok()?).ok(),
        };
        stream.reserve_capacity(1);
        while stream.capacity() == 0 {
            poll_fn(|context| stream.poll_capacity(context)).await?.ok()?;
        }
        stream.send_data(data, false).ok()?;
    }
}
