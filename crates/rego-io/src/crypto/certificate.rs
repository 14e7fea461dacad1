//! Reading certificates.

use regogate_rego::builtins::{Args, BuiltinResult, Context};
use regogate_rego::value::{Value, object};
use x509_parser::asn1_rs::Tag;
use x509_parser::prelude::{ASN1Time, FromDer, X509Certificate};

use super::extensions::Extensions;
use super::shape::{self, Fields, bytes, list};
use crate::jws::encoding::{self, BAD_DER, tagged};
use crate::jws::{Error, PublicKey};

pub struct Certificate<'a> {
    pub raw: &'a [u8],
    pub parsed: X509Certificate<'a>,
    pub key: Option<PublicKey>,
    pub extensions: Extensions<'a>,
    pub fields: Fields,
}

pub fn parse_certificates(_: &Context, args: &[Value]) -> BuiltinResult {
    let der = der_of(args.string(0)?)?;
    let certificates = Certificate::read_all(&der)?;
    Ok(certificates.iter().map(Certificate::with_uri_strings).collect::<Result<Vec<_>, _>>()?.into())
}

/// The certificates of PEM, of PEM in base64 or of DER in base64, one after the other.
pub fn der_of(text: &str) -> Result<Vec<u8>, Error> {
    let bytes = if text.starts_with("-----BEGIN") { text.into() } else { encoding::base64(text)? };
    if !bytes.starts_with(b"-----BEGIN") {
        return Ok(bytes);
    }
    let blocks = encoding::pem_blocks(&bytes);
    if blocks.iter().any(|block| block.label != "CERTIFICATE") {
        return Err(Error::Invalid("a PEM block is not a CERTIFICATE"));
    }
    Ok(blocks.into_iter().flat_map(|block| block.der).collect())
}

impl<'a> Certificate<'a> {
    pub fn read_all(mut der: &'a [u8]) -> Result<Vec<Self>, Error> {
        let mut certificates = Vec::new();
        while !der.is_empty() {
            let (rest, parsed) = X509Certificate::from_der(der).map_err(|_| BAD_DER)?;
            certificates.push(Self::new(der.split_at(der.len() - rest.len()).0, parsed)?);
            der = rest;
        }
        Ok(certificates)
    }

    fn new(raw: &'a [u8], parsed: X509Certificate<'a>) -> Result<Self, Error> {
        let is_negative = parsed.raw_serial().first().is_none_or(|first| *first >= 0x80);
        if is_negative || parsed.version.0 > 2 || raw != wrapped(&parsed)? {
            return Err(Error::Invalid("malformed certificate"));
        }
        encoding::check_der(raw)?;
        let key = PublicKey::from_der(parsed.public_key().raw)?;
        let extensions = Extensions::read(if parsed.version.0 == 2 { parsed.extensions() } else { &[] })?;
        let mut fields = extensions.fields()?;
        fields.extend(shape::public_key(key.as_ref())?);
        fields.extend([
            ("Raw", bytes(raw)),
            ("RawTBSCertificate", bytes(parsed.tbs_certificate.as_ref())),
            ("RawSubjectPublicKeyInfo", bytes(parsed.public_key().raw)),
            ("RawSubject", bytes(parsed.subject.as_raw())),
            ("RawIssuer", bytes(parsed.issuer.as_raw())),
            ("Signature", bytes(&parsed.signature_value.data)),
            ("SignatureAlgorithm", shape::signature_algorithm(&parsed.signature_algorithm).into()),
            ("Version", u64::from(parsed.version.0 + 1).into()),
            ("SerialNumber", shape::integer(parsed.raw_serial())?),
            ("Subject", shape::name(&parsed.subject)?),
            ("Issuer", shape::name(&parsed.issuer)?),
            ("NotBefore", timestamp(parsed.validity.not_before)?),
            ("NotAfter", timestamp(parsed.validity.not_after)?),
        ]);
        Ok(Self { raw, parsed, key, extensions, fields })
    }

    pub fn value(&self) -> Value {
        object(self.fields.iter().cloned())
    }

    /// With the field that OPA adds to Go's.
    pub fn with_uri_strings(&self) -> Result<Value, Error> {
        let uris = list(self.extensions.names.parsed_uris()?.into_iter().map(|uri| uri.text));
        Ok(object(self.fields.iter().cloned().chain([("URIStrings", uris)])))
    }
}

/// The one right encoding of the signed part with its signature. The parser takes others too, and they would
/// give one certificate many fingerprints.
fn wrapped(parsed: &X509Certificate) -> Result<Vec<u8>, Error> {
    let signed = parsed.tbs_certificate.as_ref();
    let algorithm =
        encoding::sequence(signed)?.into_iter().find(|member| member.tag() == Tag::Sequence).ok_or(BAD_DER)?;
    let signature = [&[0], &*parsed.signature_value.data].concat();
    Ok(tagged(0x30, &[signed, &tagged(0x30, algorithm.data), &tagged(3, &signature)].concat()))
}

fn timestamp(time: ASN1Time) -> Result<Value, Error> {
    // The last second of 9999, which certificates use for "never", is past the range of `jiff::Timestamp`.
    let time = time.to_datetime();
    if !time.offset().is_utc() {
        return Err(Error::Unsupported("a certificate whose validity is not in UTC"));
    }
    let (hour, minute, second) = time.to_hms();
    let month = u8::from(time.month());
    Ok(format!("{:04}-{month:02}-{:02}T{hour:02}:{minute:02}:{second:02}Z", time.year(), time.day()).into())
}
