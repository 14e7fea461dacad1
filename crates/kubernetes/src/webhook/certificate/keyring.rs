//! A serving certificate, its key, and the CAs that callers should trust.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Context;
use pem::Pem;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use time::OffsetDateTime;
use x509_parser::extensions::GeneralName;
use x509_parser::parse_x509_certificate;

/// Certificates start this far in the past, for API servers whose clocks are behind.
const BACKDATING: Duration = Duration::from_secs(3600);

pub type HostNames = BTreeSet<String>;

#[derive(Clone)]
pub struct Keyring {
    pub certificate: String,
    pub key: String,
    /// The CA that signed `certificate`.
    pub authority: Pem,
    /// Earlier CAs, whose certificates other replicas may still be serving.
    pub retiring: Vec<Pem>,
    pub names: HostNames,
    pub renew_at: OffsetDateTime,
    pub expires_at: OffsetDateTime,
}

impl Keyring {
    /// Makes a CA that signs one certificate. The CA's key is not kept, so it can never sign another.
    /// What has not expired in the PEM bundle `trusted` stays trusted.
    pub fn issue(names: &HostNames, lifetime: Duration, now: OffsetDateTime, trusted: &[u8]) -> anyhow::Result<Self> {
        let params = |names: Vec<String>, common_name: String| {
            let mut params = CertificateParams::new(names)?;
            params.distinguished_name.push(DnType::CommonName, common_name);
            params.not_before = now - BACKDATING;
            params.not_after = now + lifetime;
            Ok::<_, rcgen::Error>(params)
        };
        let mut authority = params(Vec::new(), format!("regogate CA {}", uuid::Uuid::new_v4()))?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut serving = params(names.iter().cloned().collect(), "regogate-webhook".into())?;
        serving.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        serving.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        serving.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = serving.signed_by(&key, &authority)?;

        let mut keyring = Self::open(&certificate.pem(), &key.serialize_pem(), &authority.pem())?;
        keyring.retiring = pem::parse_many(trusted).unwrap_or_default();
        keyring.retiring.retain(|old| {
            parse_x509_certificate(old.contents()).is_ok_and(|(_, old)| old.validity().not_after.to_datetime() > now)
        });
        Ok(keyring)
    }

    /// Takes PEM text, and checks that the three parts belong together.
    pub fn open(certificate: &str, key: &str, bundle: &str) -> anyhow::Result<Self> {
        let der = pem::parse(certificate).context("the certificate is not PEM")?;
        let (_, serving) = parse_x509_certificate(der.contents()).context("the certificate is not X.509")?;
        let public_key = KeyPair::from_pem(key).context("the key is not usable")?.subject_public_key_info();
        anyhow::ensure!(public_key == serving.public_key().raw, "the key is not the certificate's");

        let mut retiring = pem::parse_many(bundle).context("the CA bundle is not PEM")?;
        let signed = |ca: &Pem| {
            parse_x509_certificate(ca.contents())
                .is_ok_and(|(_, ca)| serving.verify_signature(Some(ca.public_key())).is_ok())
        };
        let authority = retiring.remove(retiring.iter().position(signed).context("no CA signed the certificate")?);

        let alternative = serving.subject_alternative_name()?;
        let names = alternative.iter().flat_map(|found| &found.value.general_names).filter_map(host).collect();
        let issued_at = serving.validity().not_before.to_datetime() + BACKDATING;
        let expires_at = serving.validity().not_after.to_datetime();
        // By the certificate's own lifetime, so that replicas with different settings agree.
        let renew_at = expires_at - (expires_at - issued_at) / 3;
        Ok(Self { certificate: certificate.into(), key: key.into(), authority, retiring, names, renew_at, expires_at })
    }

    /// Every trusted CA, as PEM.
    pub fn bundle(&self) -> String {
        let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        [&self.authority].into_iter().chain(&self.retiring).map(|ca| pem::encode_config(ca, config)).collect()
    }
}

fn host(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.into()),
        GeneralName::IPAddress(bytes) => {
            let address =
                <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
            Some(address.ok()?.to_string())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    fn issue(day: u32, trusted: &str) -> Keyring {
        let names = ["a.b.svc", "127.0.0.1", "::1"].map(String::from).into();
        let keyring = Keyring::issue(&names, 90 * DAY, OffsetDateTime::UNIX_EPOCH + day * DAY, trusted.as_bytes());
        assert_eq!(keyring.as_ref().unwrap().names, names);
        keyring.unwrap()
    }

    #[test]
    fn renewal_is_due_after_two_thirds_of_the_lifetime() {
        assert_eq!(issue(10, "").renew_at, OffsetDateTime::UNIX_EPOCH + 70 * DAY);
    }

    #[test]
    fn earlier_cas_stay_trusted_until_they_expire() {
        let first = issue(10, "not PEM");
        let second = issue(70, &first.bundle());
        assert_eq!(second.retiring, [first.authority]);
        assert_eq!(issue(130, &second.bundle()).retiring, [second.authority]);
    }

    #[test]
    fn parts_of_different_keyrings_do_not_open() {
        let a = issue(10, "");
        let b = issue(10, "");
        let refusal = |key: &str, bundle: &str| Keyring::open(&a.certificate, key, bundle).err().unwrap().to_string();
        assert_eq!(refusal(&b.key, &a.bundle()), "the key is not the certificate's");
        assert_eq!(refusal(&a.key, &b.bundle()), "no CA signed the certificate");
        assert_eq!(Keyring::open(&a.certificate, &a.key, &(b.bundle() + &a.bundle())).unwrap().authority, a.authority);
    }
}
