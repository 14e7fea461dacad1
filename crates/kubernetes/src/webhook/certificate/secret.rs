//! How a keyring is stored in a Secret. Every later release must open what this writes.

use std::collections::BTreeMap;

use anyhow::bail;
use k8s_openapi::ByteString;

use super::keyring::Keyring;

const FORMAT: &str = "1";

pub type Data = BTreeMap<String, ByteString>;

pub fn encode(keyring: &Keyring) -> Data {
    [("format", FORMAT), ("tls.crt", &keyring.certificate), ("tls.key", &keyring.key), ("ca.crt", &keyring.bundle())]
        .map(|(name, text)| (name.into(), ByteString(text.into())))
        .into()
}

/// `None` if the Secret is empty, or ours and damaged. An error means that it must not be overwritten.
pub fn decode(data: &Data) -> anyhow::Result<Option<Keyring>> {
    let text = |name: &str| data.get(name).map(|bytes| String::from_utf8_lossy(&bytes.0)).unwrap_or_default();
    match text("format").trim() {
        "" if data.values().all(|bytes| bytes.0.is_empty()) => Ok(None),
        "" => bail!("it holds data that regogate did not write: name another Secret, or mount it with --tls-cert-file"),
        FORMAT => Ok(Keyring::open(&text("tls.crt"), &text("tls.key"), &text("ca.crt"))
            .inspect_err(|error| tracing::warn!(err = format!("{error:#}"), "The certificate Secret is damaged."))
            .ok()),
        other => bail!("its format is {other:?}, and this release reads {FORMAT}: upgrade, or delete the Secret"),
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

    use super::*;

    fn data(entries: &[(&str, &str)]) -> Data {
        entries.iter().map(|(name, text)| (name.to_string(), ByteString(text.as_bytes().into()))).collect()
    }

    /// Spelt out without `encode`, so that it goes on describing format 1. Keys are made here, never committed.
    #[test]
    fn format_1_opens() {
        let authority = || {
            let mut params = CertificateParams::default();
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
        };
        let current = authority();
        let old = authority();
        let key = KeyPair::generate().unwrap();
        let serving = CertificateParams::new(["a.b.svc".into()]).unwrap().signed_by(&key, &current).unwrap();
        let stored = data(&[
            ("format", "1"),
            ("tls.crt", &serving.pem()),
            ("tls.key", &key.serialize_pem()),
            ("ca.crt", &(current.pem() + &old.pem())),
        ]);
        let keyring = decode(&stored).unwrap().unwrap();
        assert_eq!(keyring.names, ["a.b.svc".into()].into());
        assert_eq!(keyring.authority.contents(), current.der().as_ref());
        assert!(encode(&keyring) == stored);
    }

    #[test]
    fn only_an_empty_or_damaged_secret_may_be_replaced() {
        assert!(decode(&data(&[])).unwrap().is_none());
        assert!(decode(&data(&[("format", "1"), ("tls.crt", "x")])).unwrap().is_none());
        let refusal = |entries: &[(&str, &str)]| decode(&data(entries)).err().unwrap().to_string();
        assert!(refusal(&[("tls.crt", "x")]).contains("regogate did not write"));
        assert!(refusal(&[("format", "2")]).contains(r#"its format is "2""#));
    }
}
