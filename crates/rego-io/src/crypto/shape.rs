//! The parts that certificates, requests and keys share, as Go writes them in JSON.

use data_encoding::BASE64;
use num_bigint::BigUint;
use regogate_rego::value::bytes::from_text;
use regogate_rego::value::{Value, object, parse_number};
use x509_parser::asn1_rs::{Any, Class, Oid, Tag};
use x509_parser::prelude::{AlgorithmIdentifier, X509Name};
use x509_parser::signature_algorithm::RsaSsaPssParams;

use crate::jws::encoding::{self, BAD_DER};
use crate::jws::{Error, PublicKey};

pub type Fields = Vec<(&'static str, Value)>;

pub fn bytes(bytes: &[u8]) -> Value {
    BASE64.encode(bytes).into()
}

/// Go writes a list that nothing was added to as null.
pub fn list<T: Into<Value>>(items: impl IntoIterator<Item = T>) -> Value {
    let items: Vec<Value> = items.into_iter().map(Into::into).collect();
    if items.is_empty() { Value::Null } else { items.into() }
}

pub fn integer(big_endian: &[u8]) -> Result<Value, Error> {
    let number = (big_endian.len() <= 4096).then(|| parse_number(&BigUint::from_bytes_be(big_endian).to_string()));
    number.flatten().ok_or(Error::Unsupported("a number of more than 32768 bits"))
}

/// The numbers of an identifier. The parser's own reading goes wrong from 2.40 on, and stops at 64 bits.
fn numbers(oid: &Oid) -> Result<Vec<BigUint>, Error> {
    // Each number is in base 128, with the high bit set on all bytes but its last.
    let groups = oid.as_bytes().split_inclusive(|byte| *byte < 0x80).map(|group| {
        let is_whole = group.len() <= 64 && group.first() != Some(&0x80) && group.last() < Some(&0x80);
        BigUint::from_radix_be(&group.iter().map(|byte| byte & 0x7f).collect::<Vec<_>>(), 128).filter(|_| is_whole)
    });
    let mut numbers = groups.collect::<Option<Vec<_>>>().ok_or(BAD_DER)?;
    let first = numbers.first_mut().ok_or(BAD_DER)?;
    // The first group holds two numbers, as 40 * top + second, where top is at most 2.
    let top = (&*first / 40_u8).min(2_u8.into());
    *first -= &top * 40_u8;
    numbers.insert(0, top);
    Ok(numbers)
}

/// An identifier as a list, whose numbers in Go have 31 bits.
pub fn arcs(oid: &Oid) -> Result<Value, Error> {
    let arcs = numbers(oid)?.into_iter().map(|arc| i32::try_from(arc).map(i64::from).map_err(|_| BAD_DER));
    arcs.collect::<Result<Vec<_>, _>>().map(list)
}

pub fn dotted(oid: &Oid) -> Result<String, Error> {
    Ok(numbers(oid)?.iter().map(BigUint::to_string).collect::<Vec<_>>().join("."))
}

pub fn extension(id: &Oid, critical: bool, value: &[u8]) -> Result<Value, Error> {
    Ok(object([("Critical", critical.into()), ("Id", arcs(id)?), ("Value", bytes(value))]))
}

pub fn string(element: &Any) -> Result<String, Error> {
    let data = element.data;
    let is_printable = |byte: &u8| byte.is_ascii_alphanumeric() || b" '()+,-./:=?*&".contains(byte);
    match element.tag() {
        _ if element.class() != Class::Universal => None,
        Tag::PrintableString if !data.iter().all(is_printable) => None,
        Tag::NumericString if !data.iter().all(|byte| byte.is_ascii_digit() || *byte == b' ') => None,
        Tag::Ia5String if !data.is_ascii() => None,
        Tag::PrintableString | Tag::NumericString | Tag::Ia5String | Tag::Utf8String => {
            String::from_utf8(data.into()).ok()
        }
        Tag::T61String => Some(data.iter().copied().map(char::from).collect()),
        Tag::BmpString if data.len().is_multiple_of(2) => {
            let units = data.strip_suffix(&[0, 0]).unwrap_or(data).as_chunks().0;
            units.iter().map(|unit| char::from_u32(u16::from_be_bytes(*unit).into())).collect()
        }
        _ => None,
    }
    .ok_or(BAD_DER)
}

/// The parser passes over wrong tags in a name, and may then read only a part of it.
fn check_name(name: &X509Name) -> Result<(), Error> {
    let is = |element: &Any, tag| element.class() == Class::Universal && element.tag() == tag;
    for set in encoding::sequence(name.as_raw())? {
        for pair in encoding::elements(set.data)? {
            let has_type = encoding::elements(pair.data)?.first().is_some_and(|id| is(id, Tag::Oid));
            if !(is(&set, Tag::Set) && is(&pair, Tag::Sequence) && has_type) {
                return Err(BAD_DER);
            }
        }
    }
    Ok(())
}

pub fn name(name: &X509Name) -> Result<Value, Error> {
    check_name(name)?;
    let mut names = Vec::new();
    let mut attributes = Vec::new();
    for attribute in name.iter_attributes() {
        let value = from_text(&string(attribute.attr_value())?);
        names.push(object([("Type", arcs(attribute.attr_type())?), ("Value", value.clone())]));
        attributes.push((attribute.attr_type().as_bytes(), value));
    }
    // Each of these identifiers is 2.5.4.N.
    let all = |arc: u8| attributes.iter().filter(move |(id, _)| *id == [0x55, 4, arc]).map(|(_, value)| value.clone());
    let last = |arc| all(arc).next_back().unwrap_or_else(|| "".into());
    Ok(object([
        ("CommonName", last(3)),
        ("SerialNumber", last(5)),
        ("Country", list(all(6))),
        ("Locality", list(all(7))),
        ("Province", list(all(8))),
        ("StreetAddress", list(all(9))),
        ("Organization", list(all(10))),
        ("OrganizationalUnit", list(all(11))),
        ("PostalCode", list(all(17))),
        ("Names", list(names)),
        ("ExtraNames", Value::Null),
    ]))
}

/// The members of an RSA or ECDSA key, which a private key has too.
pub fn key_fields(key: &PublicKey) -> Result<Fields, Error> {
    Ok(match key {
        PublicKey::Rsa { n, e } => vec![("N", integer(n)?), ("E", integer(e)?)],
        PublicKey::Ec { x, y, .. } => vec![("Curve", Value::new_object()), ("X", integer(x)?), ("Y", integer(y)?)],
        PublicKey::Ed25519(_) | PublicKey::X25519(_) => Vec::new(),
    })
}

pub fn public_key(key: Option<&PublicKey>) -> Result<Fields, Error> {
    let (algorithm, key): (u64, _) = match key {
        Some(key @ PublicKey::Rsa { .. }) => (1, object(key_fields(key)?)),
        Some(key @ PublicKey::Ec { .. }) => (3, object(key_fields(key)?)),
        Some(PublicKey::Ed25519(key)) => (4, bytes(key)),
        Some(PublicKey::X25519(_)) | None => (0, Value::Null),
    };
    Ok(vec![("PublicKeyAlgorithm", algorithm.into()), ("PublicKey", key)])
}

/// The number of Go's `x509.SignatureAlgorithm`, where 0 is unknown.
pub fn signature_algorithm(identifier: &AlgorithmIdentifier) -> u64 {
    match identifier.algorithm.to_id_string().as_str() {
        "1.2.840.113549.1.1.4" => 2,
        "1.2.840.113549.1.1.5" | "1.3.14.3.2.29" => 3,
        "1.2.840.113549.1.1.11" => 4,
        "1.2.840.113549.1.1.12" => 5,
        "1.2.840.113549.1.1.13" => 6,
        "1.2.840.10040.4.3" => 7,
        "2.16.840.1.101.3.4.3.2" => 8,
        "1.2.840.10045.4.1" => 9,
        "1.2.840.10045.4.3.2" => 10,
        "1.2.840.10045.4.3.3" => 11,
        "1.2.840.10045.4.3.4" => 12,
        "1.2.840.113549.1.1.10" => identifier.parameters.as_ref().and_then(pss_algorithm).unwrap_or(0),
        "1.3.101.112" if identifier.parameters.is_none() => 16,
        _ => 0,
    }
}

fn pss_algorithm(parameters: &Any) -> Option<u64> {
    let parameters = RsaSsaPssParams::try_from(parameters).ok()?;
    let hash = parameters.hash_algorithm_oid();
    if parameters.mask_gen_algorithm().ok()?.hash != *hash || parameters.trailer_field() != 1 {
        return None;
    }
    match (hash.to_id_string().as_str(), parameters.salt_length()) {
        ("2.16.840.1.101.3.4.2.1", 32) => Some(13),
        ("2.16.840.1.101.3.4.2.2", 48) => Some(14),
        ("2.16.840.1.101.3.4.2.3", 64) => Some(15),
        _ => None,
    }
}
