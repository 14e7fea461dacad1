//! Addresses as OPA's flags and settings write them.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

/// Where to listen or connect.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Address {
    /// An empty host is every interface. `tls` is set by an `http://` or `https://` prefix.
    Tcp {
        /// A name or an IP address, with no brackets.
        host: String,
        /// With 0, the system picks one.
        port: u16,
        /// `None` leaves it to whether a certificate is configured.
        tls: Option<bool>,
    },
    /// A Unix socket's file.
    Unix(PathBuf),
    /// A Linux abstract socket, named without its `@`.
    Abstract(String),
}

/// The text is not an [`Address`].
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0:?} is not an address: write HOST:PORT, :PORT, unix:///PATH or unix://@NAME")]
pub struct AddressError(String);

impl Address {
    /// Whether to speak TLS here, given whether a certificate is configured. As in OPA, a Unix socket never does.
    pub fn wants_tls(&self, has_certificate: bool) -> bool {
        matches!(self, Self::Tcp { tls, .. } if tls.unwrap_or(has_certificate))
    }
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let invalid = || AddressError(text.into());
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("grpc", text.trim()));
        let tls = match scheme.to_ascii_lowercase().as_str() {
            "unix" if rest.trim_start_matches('@').is_empty() => return Err(invalid()),
            "unix" => {
                return Ok(rest.strip_prefix('@').map_or(Self::Unix(rest.into()), |name| Self::Abstract(name.into())));
            }
            "grpc" => None,
            "http" => Some(false),
            "https" => Some(true),
            _ => return Err(invalid()),
        };
        let (host, port) = rest.trim_end_matches('/').rsplit_once(':').ok_or_else(invalid)?;
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(ipv6) => ipv6,
            None if host.contains([':', '/', ' ']) => return Err(invalid()),
            None => host,
        };
        Ok(Self::Tcp { host: host.into(), port: port.parse().map_err(|_| invalid())?, tls })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port, .. } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port, .. } => write!(f, "{host}:{port}"),
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
            Self::Abstract(name) => write!(f, "unix://@{name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_opas_forms() {
        for (text, shown) in [
            (":9191", ":9191"),
            ("grpc://127.0.0.1:9191", "127.0.0.1:9191"),
            ("https://[::1]:8443/", "[::1]:8443"),
            ("unix:///run/a.sock", "unix:///run/a.sock"),
            ("unix://@authz", "unix://@authz"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), shown);
        }
        for text in ["9191", "localhost", ":99999", "ftp://a:1", "unix://", "::1:80"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
