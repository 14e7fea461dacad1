//! Addresses, listeners, TLS, and serving HTTP on them.

mod address;
mod call;
mod exchange;
mod grpc;
mod listener;
mod serve;
mod tls;

pub use address::{Address, AddressError};
pub use call::{GRPC_PREFIX_BYTES, GrpcCall, MessageError};
pub use exchange::exchange;
pub use listener::{BindError, ConnectionInfo, Listener, ListenerLimits, Stream, connect};
pub use serve::{ClientChain, open_connections, refused_connections, serve_grpc, serve_http};
pub use tls::{ServerTls, TlsError, TlsFiles, TlsVersion};
