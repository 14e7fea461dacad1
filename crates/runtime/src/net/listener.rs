//! TCP and Unix sockets behind one type.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio_util::either::Either;

use super::Address;

/// An open connection.
pub type Stream = Either<TcpStream, UnixStream>;

/// A listener could not be opened.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}")]
pub struct BindError {
    address: Address,
    cause: io::Error,
}

/// How much one listener takes on at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ListenerLimits {
    /// Open connections to one listener. A further one is closed at once.
    pub connections: usize,
}

impl Default for ListenerLimits {
    fn default() -> Self {
        Self { connections: 4096 }
    }
}

/// In the extensions of every request that [`serve_http`](super::serve_http) passes on.
#[derive(Debug, Clone, Copy)]
pub struct ConnectionInfo {
    /// Whether it was made to a loopback or Unix address. The peer's address cannot tell: Istio forwards
    /// the mesh's traffic from 127.0.0.6.
    pub local: bool,
    /// `None` on a Unix socket.
    pub peer: Option<SocketAddr>,
}

/// A bound socket, ready to be served.
pub struct Listener {
    socket: Socket,
    address: Address,
    pub(super) limits: ListenerLimits,
}

enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Listener {
    /// Binds, with the default limits. The Unix socket of a process that is gone is replaced.
    pub async fn bind(address: &Address) -> Result<Self, BindError> {
        Self::open(address.clone()).await.map_err(|cause| BindError { address: address.clone(), cause })
    }

    async fn open(mut address: Address) -> io::Result<Self> {
        let socket = match &mut address {
            Address::Tcp { host, port, .. } => {
                let listener = bind_tcp(host, *port).await?;
                *port = listener.local_addr()?.port();
                Socket::Tcp(listener)
            }
            Address::Unix(path) => {
                remove_stale_socket(path)?;
                Socket::Unix(UnixListener::bind(path)?)
            }
            Address::Abstract(name) => Socket::Unix(UnixListener::bind(abstract_path(name))?),
        };
        Ok(Self { socket, address, limits: ListenerLimits::default() })
    }

    /// Replaces the limits.
    pub fn limited(self, limits: ListenerLimits) -> Self {
        Self { limits, ..self }
    }

    /// The address as it was asked for, with the real port in place of 0.
    pub fn address(&self) -> &Address {
        &self.address
    }

    pub(super) async fn accept(&self) -> io::Result<(Stream, ConnectionInfo)> {
        match &self.socket {
            Socket::Tcp(listener) => {
                let (stream, peer) = listener.accept().await?;
                // Fails only on a connection that is already gone.
                _ = stream.set_nodelay(true);
                let local = stream.local_addr().is_ok_and(|ours| ours.ip().to_canonical().is_loopback());
                let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
                Ok((Either::Left(stream), ConnectionInfo { local, peer: Some(peer) }))
            }
            Socket::Unix(listener) => {
                Ok((Either::Right(listener.accept().await?.0), ConnectionInfo { local: true, peer: None }))
            }
        }
    }
}

/// Connects to a server that listens on `address`; to loopback if that is every interface.
pub async fn connect(address: &Address) -> io::Result<Stream> {
    Ok(match address {
        Address::Tcp { host, port, .. } => {
            let host = if is_wildcard(host) { "127.0.0.1" } else { host };
            let stream = TcpStream::connect((host, *port)).await?;
            stream.set_nodelay(true)?;
            Either::Left(stream)
        }
        Address::Unix(path) => Either::Right(UnixStream::connect(path).await?),
        Address::Abstract(name) => Either::Right(UnixStream::connect(abstract_path(name)).await?),
    })
}

fn is_wildcard(host: &str) -> bool {
    matches!(host, "" | "0.0.0.0" | "::")
}

async fn bind_tcp(host: &str, port: u16) -> io::Result<TcpListener> {
    if is_wildcard(host) {
        // Go listens on both IP versions for any wildcard, so probes of `0.0.0.0` work in IPv6 clusters.
        let ipv6_only = std::fs::read("/proc/sys/net/ipv6/bindv6only").is_ok_and(|flag| flag.starts_with(b"1"));
        if (host == "::" || !ipv6_only)
            && let Ok(listener) = TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await
        {
            return Ok(listener);
        }
        return TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await;
    }
    if host == "localhost" {
        return TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    }
    // Go prefers a name's IPv4 address.
    let found = tokio::net::lookup_host((host, port)).await?.min_by_key(SocketAddr::is_ipv6);
    TcpListener::bind(found.ok_or(io::ErrorKind::AddrNotAvailable)?).await
}

/// Removes the socket of a process that is gone. Any other file, or a socket in use, makes the bind fail.
fn remove_stale_socket(path: &Path) -> io::Result<()> {
    let is_socket = path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket());
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err() {
        std::fs::remove_file(path)?;
    }
    Ok(())
}

fn abstract_path(name: &str) -> PathBuf {
    format!("\0{name}").into()
}
