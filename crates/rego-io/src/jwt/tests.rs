//! `tests/e2e/test_crypto_against_opa.py` holds these builtins against OPA. Here is what one call cannot show.

use std::sync::Arc;

use data_encoding::BASE64URL_NOPAD;
use rcgen::KeyPair;
use regogate_rego::builtins::{BuiltinError, BuiltinResult, Context};
use regogate_rego::value::bytes::from_bytes;
use regogate_rego::value::{Value, json};
use serde_json::{Value as Json, json};

use crate::HOST;
use crate::memory::held_by_thread;

pub fn value(json: &Json) -> Value {
    json::parse(json.to_string().as_bytes()).unwrap()
}

pub fn call_in(context: &Context, name: &str, args: &[Value]) -> BuiltinResult {
    let Some(builtin) = HOST.find(name) else { panic!("{name} is missing") };
    builtin(context, args)
}

fn call_at(seconds: i64, name: &str, args: &[Json]) -> Option<Json> {
    let context = Context::new(held_by_thread, Arc::default(), Some(seconds * 1_000_000_000));
    match call_in(&context, name, &args.iter().map(value).collect::<Vec<_>>()) {
        Ok(answer) => serde_json::from_str(&json::to_string(&answer)).ok(),
        Err(BuiltinError::Undefined(_)) => None,
        Err(other) => panic!("{other:?}"),
    }
}

pub fn call(name: &str, args: &[Json]) -> Option<Json> {
    call_at(1_800_000_000, name, args)
}

pub fn sign(header: Json, payload: Json, jwk: &Json) -> String {
    call("io.jwt.encode_sign", &[header, payload, jwk.clone()]).unwrap().as_str().unwrap().into()
}

pub(super) fn sign_with_secret(payload: Json, secret: &str) -> String {
    sign(json!({"alg": "HS256"}), payload, &json!({"kty": "oct", "k": BASE64URL_NOPAD.encode(secret.as_bytes())}))
}

pub(super) fn is_valid(token: &str, constraints: Json, seconds: i64) -> bool {
    call_at(seconds, "io.jwt.decode_verify", &[token.into(), constraints]).unwrap()[0] == true
}

/// A new private JWK, and its public half.
fn jwks(key: &KeyPair, kid: &str) -> (Json, Json) {
    let mut private = call("crypto.x509.parse_rsa_private_key", &[key.serialize_pem().into()]).unwrap();
    private["kid"] = kid.into();
    let mut public = private.clone();
    public.as_object_mut().unwrap().retain(|name, _| !["d", "p", "q", "dp", "dq", "qi"].contains(&name.as_str()));
    (private, public)
}

pub fn es256_jwks(kid: &str) -> (Json, Json) {
    jwks(&KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(), kid)
}

#[test]
fn every_algorithm_verifies_with_its_own_key_only() {
    let kinds = [
        (&rcgen::PKCS_RSA_SHA256, &["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"][..]),
        (&rcgen::PKCS_ECDSA_P256_SHA256, &["ES256"]),
        (&rcgen::PKCS_ECDSA_P384_SHA384, &["ES384"]),
        (&rcgen::PKCS_ECDSA_P521_SHA512, &["ES512"]),
        (&rcgen::PKCS_ED25519, &["EdDSA"]),
    ];
    for (kind, algorithms) in kinds {
        let [key, other] = [(); 2].map(|()| KeyPair::generate_for(kind).unwrap());
        let (private, public) = jwks(&key, "a");
        for alg in algorithms {
            let token = sign(json!({"alg": alg}), json!({}), &private);
            let verify = |name: &str, cert: &str| call(name, &[token.as_str().into(), cert.into()]).unwrap();
            let name = format!("io.jwt.verify_{}", alg.to_lowercase());
            // The second round meets the cache.
            for _ in 0..2 {
                for cert in [key.public_key_pem(), public.to_string()] {
                    assert!(is_valid(&token, json!({"cert": cert}), 0), "{alg}");
                    assert_eq!(verify(&name, &cert), true, "{alg}");
                    assert_eq!(
                        verify(if *alg == "RS256" { "io.jwt.verify_ps256" } else { "io.jwt.verify_rs256" }, &cert),
                        false
                    );
                }
                assert!(!is_valid(&token, json!({"cert": other.public_key_pem()}), 0), "{alg}");
                assert_eq!(verify(&name, &other.public_key_pem()), false, "{alg}");
            }
        }
    }
}

#[test]
fn claims_are_checked_on_every_call() {
    let token = sign_with_secret(json!({"iss": "i", "aud": "a", "nbf": 10, "exp": 20}), "s");
    let wanted = json!({"secret": "s", "iss": "i", "aud": "a", "alg": "HS256"});
    for (seconds, valid) in [(10, true), (9, false), (20, false), (19, true)] {
        assert_eq!(is_valid(&token, wanted.clone(), seconds), valid, "at {seconds}");
    }
    for (name, other) in [("secret", "t"), ("iss", "j"), ("aud", "b"), ("aud", ""), ("alg", "HS512"), ("alg", "x")] {
        let mut changed = wanted.clone();
        changed[name] = other.into();
        assert!(!is_valid(&token, changed, 15), "{name}");
    }
}

#[test]
fn neither_alg_none_nor_a_public_key_as_a_secret_verifies() {
    let key = KeyPair::generate().unwrap();
    for cert in [key.public_key_pem(), jwks(&key, "a").1.to_string()] {
        let forged = sign_with_secret(json!({}), &cert);
        // The same text as a secret must not warm the cache for `cert`.
        assert!(is_valid(&forged, json!({"secret": cert}), 0));
        assert!(!is_valid(&forged, json!({"cert": cert}), 0));
        let unsigned = format!("{}.e30.", BASE64URL_NOPAD.encode(br#"{"alg":"none"}"#));
        assert!(!is_valid(&unsigned, json!({"cert": cert}), 0));
        assert!(!is_valid(&unsigned, json!({"secret": cert}), 0));
    }
}

#[test]
fn the_key_is_chosen_by_kid_and_unusable_keys_are_skipped() {
    let [(private, public), (_, other)] = ["a", "b"].map(es256_jwks);
    let encrypts = json!({"kty": "RSA", "kid": "a", "use": "enc", "alg": "RSA-OAEP", "n": "AQAB", "e": "AQAB"});
    let keys = json!({"keys": [{"kty": "future"}, {"kty": "EC", "crv": "P-256"}, 7, encrypts, other, public]});
    for (kid, valid) in [("a", true), ("b", false), ("unknown", true)] {
        let token = sign(json!({"alg": "ES256", "kid": kid}), json!({}), &private);
        assert_eq!(is_valid(&token, json!({"cert": keys.to_string()}), 0), valid, "{kid}");
    }
}

#[test]
fn a_secret_may_be_any_bytes() {
    let secret = [0xff, 0, 0xf4, 0x80];
    let token = sign(json!({"alg": "HS256"}), json!({}), &json!({"kty": "oct", "k": BASE64URL_NOPAD.encode(&secret)}));
    let answer = call_in(
        &Context::new(held_by_thread, Arc::default(), None),
        "io.jwt.verify_hs256",
        &[token.into(), from_bytes(&secret)],
    );
    assert_eq!(answer.unwrap(), Value::Bool(true));
}

#[test]
fn a_claim_of_private_use_characters_is_not_taken_for_bytes() {
    let name = "jos\u{10FFC3}\u{10FFA9}";
    let token = sign_with_secret(json!({"sub": name}), "secret");
    assert_eq!(call("io.jwt.decode", &[token.into()]).unwrap()[1]["sub"], name);
}

#[test]
fn a_rejected_token_is_noted_with_its_cause() {
    let causes = |name: &str, token: &str, second: Json| {
        let context = Context::new(held_by_thread, Arc::default(), Some(100_000_000_000));
        _ = call_in(&context, name, &[token.into(), value(&second)]);
        context.into_observed().failures.iter().map(|failure| failure.cause).collect::<Vec<_>>().join(" ")
    };
    let verify = |token: &str, constraints| causes("io.jwt.decode_verify", token, constraints);
    let token = sign_with_secret(json!({"iss": "us", "exp": 200, "nbf": 50}), "noted");
    // The signature is cached from here on.
    assert_eq!(verify(&token, json!({"secret": "noted"})), "");
    for (constraints, cause) in [
        (json!({"secret": "noted", "time": 200e9}), "expired"),
        (json!({"secret": "noted", "time": 1}), "not_yet_valid"),
        (json!({"secret": "noted", "iss": "them"}), "wrong_issuer"),
        (json!({"secret": "noted", "aud": "shop"}), "wrong_audience"),
        (json!({"secret": "noted", "alg": "HS512"}), "wrong_algorithm"),
        (json!({"secret": "another"}), "bad_signature"),
        (json!({"cert": "no key"}), "invalid_key"),
        (json!({}), "invalid_constraints"),
    ] {
        assert_eq!(verify(&token, constraints), cause);
    }
    assert_eq!(verify("a.b", json!({"secret": "noted"})), "malformed_token");
    assert_eq!(causes("io.jwt.verify_hs256", &token, json!("another")), "bad_signature");

    let named = sign(json!({"alg": "HS256", "kid": "new"}), json!({}), &json!({"kty": "oct", "k": "bmV3"}));
    let keys = |kid| json!({"cert": json!({"keys": [{"kty": "oct", "k": "b2xk", "kid": kid}]}).to_string()});
    assert_eq!([verify(&named, keys("old")), verify(&named, keys("new"))], ["unknown_key", "bad_signature"]);
}
