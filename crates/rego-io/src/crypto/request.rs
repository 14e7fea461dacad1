//! Reading certificate signing requests.

use regogate_rego::builtins::{Args, BuiltinResult, Context, undefined};
use regogate_rego::value::bytes::from_text;
use regogate_rego::value::{Value, object};
use x509_parser::asn1_rs::{Any, Oid, Tag};
use x509_parser::prelude::{FromDer, SubjectAlternativeName, X509CertificationRequest};

use super::extensions::Names;
use super::shape::{self, arcs, bytes, list};
use crate::jws::encoding::{self, BAD_DER, elements};
use crate::jws::{Error, PublicKey};

const EXTENSION_REQUEST: &str = "1.2.840.113549.1.9.14";
const ALTERNATIVE_NAMES: &str = "2.5.29.17";

pub fn parse(_: &Context, args: &[Value]) -> BuiltinResult {
    let text = args.string(0)?;
    let given =
        if text.starts_with("-----BEGIN CERTIFICATE REQUEST-----") { text.into() } else { encoding::base64(text)? };
    Ok(match encoding::pem_blocks(&given).first() {
        Some(block) if block.label == "CERTIFICATE REQUEST" => read(&block.der)?,
        Some(_) => return Err(undefined("invalid PEM-encoded certificate signing request")),
        None => read(&given)?,
    })
}

fn read(der: &[u8]) -> Result<Value, Error> {
    let Ok(([], request)) = X509CertificationRequest::from_der(der) else { return Err(BAD_DER) };
    let info = &request.certification_request_info;
    let mut attributes = Vec::new();
    let mut extensions = Vec::new();
    let mut names = Names::default();
    for attribute in info.attributes() {
        let values = elements(Any::from_der(attribute.value).map_err(|_| BAD_DER)?.1.data)?;
        // Go shows only the attributes whose values are lists of typed values.
        if let Ok(shown) = values.iter().map(typed_values).collect::<Result<Vec<_>, _>>() {
            attributes.push(object([("Type", arcs(&attribute.oid)?), ("Value", shown.into())]));
        }
        let Some(requested) = values.first().filter(|_| attribute.oid.to_id_string() == EXTENSION_REQUEST) else {
            continue;
        };
        for extension in elements(requested.data)? {
            let members = elements(extension.data)?;
            let [id, flags @ .., value] = members.as_slice() else { return Err(BAD_DER) };
            let id = Oid::try_from(id).map_err(|_| BAD_DER)?;
            extensions.push(shape::extension(&id, flags.iter().any(|critical| critical.data != [0]), value.data)?);
            if id.to_id_string() == ALTERNATIVE_NAMES {
                names =
                    Names::read(&SubjectAlternativeName::from_der(value.data).map_err(|_| BAD_DER)?.1.general_names)?;
            }
        }
    }
    let mut fields = names.as_alternative_names()?;
    fields.extend(shape::public_key(PublicKey::from_der(info.subject_pki.raw)?.as_ref())?);
    fields.extend([
        ("Raw", bytes(der)),
        ("RawTBSCertificateRequest", bytes(info.raw)),
        ("RawSubjectPublicKeyInfo", bytes(info.subject_pki.raw)),
        ("RawSubject", bytes(info.subject.as_raw())),
        ("Version", u64::from(info.version.0).into()),
        ("Signature", bytes(&request.signature_value.data)),
        ("SignatureAlgorithm", shape::signature_algorithm(&request.signature_algorithm).into()),
        ("Subject", shape::name(&info.subject)?),
        ("Attributes", list(attributes)),
        ("Extensions", list(extensions)),
        ("ExtraExtensions", Value::Null),
    ]);
    Ok(object(fields))
}

fn typed_values(values: &Any) -> Result<Value, Error> {
    let typed = |pair: &Any| {
        let members = elements(pair.data)?;
        let Tag::Sequence = pair.tag() else { return Err(BAD_DER) };
        let [id, value, ..] = members.as_slice() else { return Err(BAD_DER) };
        let value = match value.tag() {
            Tag::Boolean => (value.data != [0]).into(),
            Tag::OctetString => bytes(value.data),
            _ => shape::string(value).map_or(Value::Null, |text| from_text(&text)),
        };
        Ok(object([("Type", arcs(&Oid::try_from(id).map_err(|_| BAD_DER)?)?), ("Value", value)]))
    };
    if values.tag() != Tag::Sequence {
        return Err(BAD_DER);
    }
    elements(values.data)?.iter().map(typed).collect::<Result<Vec<_>, _>>().map(Value::from)
}
