//! Tokens and keys. The input is a token, a key, a header and a payload, with NULs between them.

#![no_main]

use libfuzzer_sys::fuzz_target;
use regogate_fuzz::builtins::call;
use regogate_fuzz::parts::split;
use regogate_rego::Value;
use regogate_rego::value::bytes::from_bytes;
use regogate_rego::value::object;

const SECRET: &str = "secret";
const SECRET_AS_JWK: &str = r#"{"kty": "oct", "k": "c2VjcmV0"}"#;
/// No seed is signed with it.
const UNUSED_SECRET: &str = "nothing is signed with this";

fuzz_target!(|input: &[u8]| {
    let [token, key, header, payload] = split(input).map(from_bytes);
    read(&token, &key);
    // A mutation cannot keep a signature valid, so what lies behind the check is reached by signing here.
    _ = call("io.jwt.encode_sign_raw", &[header.clone(), payload.clone(), key.clone()]);
    if let Ok(signed) = call("io.jwt.encode_sign_raw", &[header, payload, SECRET_AS_JWK.into()]) {
        read(&signed, &key);
        if let Some(verified) = accepted(&signed, "secret", SECRET.into())
            && let Ok(decoded) = call("io.jwt.decode", &[signed])
        {
            assert_eq!(verified[2_usize], decoded[1_usize], "decoding and verifying give different claims");
        }
    }
});

fn read(token: &Value, key: &Value) {
    _ = call("io.jwt.decode", std::slice::from_ref(token));
    for builtin in ["verify_hs256", "verify_rs256", "verify_ps384", "verify_es256", "verify_es512", "verify_eddsa"] {
        _ = call(&format!("io.jwt.{builtin}"), &[token.clone(), key.clone()]);
    }
    let first = accepted(token, "cert", key.clone());
    assert_eq!(accepted(token, "cert", key.clone()), first, "the cache gives another answer");
    assert_eq!(accepted(token, "secret", UNUSED_SECRET.into()), None, "a forged token is accepted");
}

fn accepted(token: &Value, kind: &str, key: Value) -> Option<Value> {
    let answer = call("io.jwt.decode_verify", &[token.clone(), object([(kind, key)])]).ok()?;
    (answer[0_usize] == Value::Bool(true)).then_some(answer)
}
