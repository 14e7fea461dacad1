//! `tests/e2e/test_crypto_against_opa.py` holds these builtins against OPA in full.

use std::sync::Arc;

use data_encoding::BASE64;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, SanType};
use regogate_rego::builtins::Context;
use serde_json::json;

use crate::jwt::tests::{call, call_in};
use crate::memory::held_by_thread;

fn authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.distinguished_name.push(rcgen::DnType::CommonName, "root");
    CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
}

#[test]
fn a_chain_verifies_against_its_own_root_only() {
    let root = authority();
    let mut parameters = CertificateParams::default();
    parameters.subject_alt_names.push(SanType::URI("spiffe://td/ns/a/../b".try_into().unwrap()));
    let leaf = parameters.signed_by(&KeyPair::generate().unwrap(), &root).unwrap().pem();
    let verify = |chain: String| call("crypto.x509.parse_and_verify_certificates", &[chain.into()]).unwrap();

    let answer = verify(root.pem() + &leaf);
    assert_eq!(answer[0], true);
    assert_eq!(answer[1][0]["URIStrings"], json!(["spiffe://td/ns/a/../b"]));
    assert_eq!(answer[1][1]["Subject"]["CommonName"], "root");
    for chain in [authority().pem() + &leaf, leaf.clone() + &root.pem(), leaf] {
        assert_eq!(verify(chain), json!([false, []]));
    }
}

#[test]
fn damaged_der_never_panics_and_never_verifies() {
    let root = authority();
    let key = KeyPair::generate().unwrap();
    let parameters = CertificateParams::new(["a.example".into()]).unwrap();
    let leaf = parameters.signed_by(&key, &root).unwrap();
    let request = parameters.serialize_request(&key).unwrap();
    let context = Context::new(held_by_thread, Arc::default(), None);
    let mut random = fastrand::Rng::with_seed(1);
    let mut damage = |der: &[u8]| {
        let mut der = der.to_vec();
        let position = random.usize(..der.len());
        der[position] ^= 1 << random.u8(..8);
        der
    };
    for _ in 0..2000 {
        let chain = BASE64.encode(&[root.der().as_ref(), &damage(leaf.der())].concat());
        let answer = call_in(&context, "crypto.x509.parse_and_verify_certificates", &[chain.as_str().into()]);
        assert!(!answer.is_ok_and(|answer| answer[0] == true.into()), "{chain}");
        _ = call_in(&context, "crypto.x509.parse_certificate_request", &[BASE64.encode(&damage(request.der())).into()]);
        let pair = [BASE64.encode(leaf.der()).into(), BASE64.encode(&damage(&key.serialize_der())).into()];
        _ = call_in(&context, "crypto.x509.parse_keypair", &pair);
    }
}
