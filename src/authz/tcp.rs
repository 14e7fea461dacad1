//! A Check about a TCP connection. Its client only sees the connection close, so the log has to say why.

use envoy_types::pb::envoy::config::core::v3::address::Address;
use envoy_types::pb::envoy::config::core::v3::socket_address::PortSpecifier;
use envoy_types::pb::envoy::service::auth::v3::CheckRequest;
use prost::Message;

use super::input;

pub struct TcpConnection {
    pub port: u32,
    pub principal: Option<String>,
}

impl TcpConnection {
    /// `None` if the Check is about an HTTP request.
    pub fn of(request: &[u8]) -> Option<Self> {
        if input::is_about_http(request) {
            return None;
        }
        let attributes = CheckRequest::decode(request).ok()?.attributes?;
        let Address::SocketAddress(destination) = attributes.destination?.address?.address? else { return None };
        let PortSpecifier::PortValue(port) = destination.port_specifier? else { return None };
        let principal = attributes.source.map(|source| source.principal).filter(|name| !name.is_empty());
        Some(Self { port, principal })
    }
}
