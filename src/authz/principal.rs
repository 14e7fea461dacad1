//! The caller's identity at a shared authorizer. An ambient waypoint sends no `source.principal`, even for a caller
//! that has one, so there a missing principal must not be taken for an anonymous caller.

use bytes::{Bytes, BytesMut};
use envoy_types::pb::envoy::service::auth::v3::attribute_context::Peer;
use envoy_types::pb::envoy::service::auth::v3::{AttributeContext, CheckRequest};
use http::HeaderMap;
use prost::Message;
use regogate_runtime::config::SourcePrincipal;

use super::input::{self, UNKNOWN_PRINCIPAL};

const CLIENT_CERTIFICATE: &str = "x-forwarded-client-cert";

/// What the lack of a principal means in the Checks of one gateway.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum MissingPrincipal {
    Anonymous,
    /// Istio replaces or removes `x-forwarded-client-cert` at a waypoint, so a caller cannot forge it.
    Forwarded,
    Unknown,
}

impl MissingPrincipal {
    /// `metadata` is that of the Check call itself, to which the authorizer's own proxy adds the gateway's identity.
    pub fn of(settings: &SourcePrincipal, metadata: &HeaderMap) -> Self {
        if !settings.required {
            return Self::Anonymous;
        }
        let gateway = gateway_account(metadata);
        let is_among = |accounts: &[String]| gateway.as_ref().is_some_and(|gateway| accounts.contains(gateway));
        match (is_among(&settings.optional_from), is_among(&settings.forwarded_by)) {
            (true, false) => Self::Anonymous,
            (false, true) => Self::Forwarded,
            _ => Self::Unknown,
        }
    }

    /// Adds what is known to the encoded request, so that the policy, the log and a shadow all see the same.
    pub fn complete(self, request: Bytes) -> Bytes {
        if self == Self::Anonymous || input::has_principal(&request) {
            return request;
        }
        let header = input::header(&request, CLIENT_CERTIFICATE).filter(|_| self == Self::Forwarded);
        let mut more = AttributeContext::default();
        match header.as_deref().and_then(forwarded_identity) {
            Some(principal) => more.source = Some(Peer { principal: principal.into(), ..Peer::default() }),
            None => more.context_extensions = [(UNKNOWN_PRINCIPAL.into(), "true".into())].into(),
        }
        // Protobuf merges a message with what follows it.
        let mut request = BytesMut::from(request);
        CheckRequest { attributes: Some(more) }.encode_raw(&mut request);
        request.freeze()
    }
}

/// `NAMESPACE/SERVICE_ACCOUNT`, from the last certificate in the header. The gateway could forge those before it.
fn gateway_account(metadata: &HeaderMap) -> Option<String> {
    let header = metadata.get_all(CLIENT_CERTIFICATE).iter().next_back()?.to_str().ok()?;
    let uri = header.rsplit(',').next()?.split(';').find_map(|field| field.strip_prefix("URI=spiffe://"))?;
    match uri.split('/').collect::<Vec<_>>().as_slice() {
        [_trust_domain, "ns", namespace, "sa", account] => Some(format!("{namespace}/{account}")),
        _ => None,
    }
}

/// Only the exact form that a waypoint writes: `By=ITS_OWN;URI=THE_CALLERS`.
fn forwarded_identity(header: &str) -> Option<&str> {
    let (own, caller) = header.strip_prefix("By=")?.split_once(";URI=")?;
    let is_identity = |text: &str| text.starts_with("spiffe://") && !text.contains([',', ';', '"']);
    (is_identity(own) && is_identity(caller)).then_some(caller)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gateway_is_the_last_certificate_in_the_calls_metadata() {
        let settings = SourcePrincipal {
            required: true,
            optional_from: vec!["edge/ingress".into()],
            forwarded_by: vec!["shop/waypoint".into()],
        };
        let certificate =
            |account| format!(r#"By=spiffe://td/ns/a/sa/b;Hash=1;Subject="";URI=spiffe://td/ns/{account}"#);
        for (header, expected) in [
            (certificate("edge/sa/ingress"), MissingPrincipal::Anonymous),
            (certificate("shop/sa/waypoint"), MissingPrincipal::Forwarded),
            (format!("{},{}", certificate("edge/sa/ingress"), certificate("shop/sa/other")), MissingPrincipal::Unknown),
            (String::new(), MissingPrincipal::Unknown),
        ] {
            let metadata = HeaderMap::from_iter([(CLIENT_CERTIFICATE.parse().unwrap(), header.parse().unwrap())]);
            assert_eq!(MissingPrincipal::of(&settings, &metadata), expected, "{header}");
        }
    }

    #[test]
    fn only_a_waypoints_own_form_names_a_caller() {
        assert_eq!(forwarded_identity("By=spiffe://w;URI=spiffe://c"), Some("spiffe://c"));
        for other in
            ["By=spiffe://w;URI=-", "URI=spiffe://c", "By=spiffe://w;URI=spiffe://c,By=spiffe://w;URI=spiffe://d"]
        {
            assert_eq!(forwarded_identity(other), None, "{other}");
        }
    }
}
