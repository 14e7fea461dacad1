//! Checking a token's signature and claims.

use std::sync::Arc;

use regogate_rego::builtins::{Args, BuiltinError, BuiltinResult, Context, undefined};
use regogate_rego::value::bytes::to_bytes;
use regogate_rego::value::{Value, as_str, to_f64};

use super::cache::{self, KeySource, Keys, SignatureCheck, Verified};
use super::rejection::Rejection;
use super::token::{self, Parameters, member};
use crate::jws::{Algorithm, Compact, KeySet, Material};
use crate::memory;

fn shared(value: &Value) -> Result<&Arc<str>, BuiltinError> {
    match value {
        Value::String(text) => Ok(text),
        _ => Err(undefined("operand must be a string")),
    }
}

/// A token that is accepted, or why it is not.
type Verdict<T> = Result<T, Rejection>;

/// `io.jwt.verify_*`, which read no claim, and use their own algorithm whatever the header names.
pub fn signature(context: &Context, args: &[Value], algorithm: Algorithm) -> BuiltinResult {
    let note = |rejection: Rejection| rejection.note(context, "io.jwt.verify_*");
    let text = shared(args.value(0))?;
    let key = shared(args.value(1))?;
    let verdict = if let Algorithm::Hmac(_) = algorithm {
        signed_with_secret(text, key, algorithm)
    } else {
        let keys = cache::keys(KeySource::Cert(key.clone())).inspect_err(|_| note(Rejection::InvalidKey))?;
        signed_with_key(text, &keys, algorithm)
    };
    let verdict = verdict.inspect_err(|_| note(Rejection::MalformedToken))?;
    Ok(verdict.map_err(note).is_ok().into())
}

fn signed_with_secret(text: &str, secret: &str, algorithm: Algorithm) -> Result<Verdict<()>, BuiltinError> {
    let sections = Compact::split(text)?;
    let secret = Material::Secret(to_bytes(secret).into_owned());
    let is_good = secret.verify(algorithm, &to_bytes(sections.signed), &sections.signature()?)?;
    Ok(if is_good { Ok(()) } else { Err(Rejection::BadSignature) })
}

fn signed_with_key(text: &Arc<str>, keys: &Keys, algorithm: Algorithm) -> Result<Verdict<()>, BuiltinError> {
    let check = SignatureCheck::new(keys, Some(algorithm), text);
    if check.passed_before().is_some() {
        return Ok(Ok(()));
    }
    let sections = Compact::split(text)?;
    let signature = sections.signature()?;
    let header = token::header(&sections)?;
    let parameters = Parameters::read(&header)?;
    let is_good = keys.set.any(parameters.kid, Algorithm::named(parameters.alg), |key| match key {
        Material::Public(key) => key.verify_loosely(algorithm, &to_bytes(sections.signed), &signature),
        Material::Secret(_) | Material::Pair(_) => Ok(false),
    })?;
    if !is_good {
        return Ok(Err(unverified(&keys.set, parameters.kid)));
    }
    check.remember(Arc::new(Verified { answer: true.into(), algorithm: None, claims: Default::default(), bytes: 0 }));
    Ok(Ok(()))
}

/// Why no key made the signature.
fn unverified(keys: &KeySet, kid: &str) -> Rejection {
    if keys.lacks(kid) { Rejection::UnknownKey } else { Rejection::BadSignature }
}

pub fn decode_verify(context: &Context, args: &[Value]) -> BuiltinResult {
    let note = |rejection: Rejection| rejection.note(context, "io.jwt.decode_verify");
    let (source, wanted) = Constraints::read(context, args).inspect_err(|_| note(Rejection::InvalidConstraints))?;
    let keys = cache::keys(source).inspect_err(|_| note(Rejection::InvalidKey))?;
    let verdict = accept(args.value(0), &keys, &wanted).inspect_err(|_| note(Rejection::MalformedToken))?;
    Ok(verdict.unwrap_or_else(|rejection| {
        note(rejection);
        Value::from(vec![false.into(), Value::new_object(), Value::new_object()])
    }))
}

/// What `decode_verify` gives for a token that it accepts.
fn accept(token: &Value, keys: &Keys, wanted: &Constraints) -> Result<Verdict<Value>, BuiltinError> {
    let text = shared(token)?;
    let check = SignatureCheck::new(keys, None, text);
    let (verified, is_new) = match check.passed_before() {
        Some(verified) => (verified, false),
        None => match open(text, &keys.set, wanted.alg)? {
            Ok(verified) => (verified, true),
            Err(rejection) => return Ok(Err(rejection)),
        },
    };
    if let Some(rejection) = wanted.first_unmet(&verified)? {
        return Ok(Err(rejection));
    }
    let answer = verified.answer.clone();
    if is_new {
        check.remember(verified);
    }
    Ok(Ok(answer))
}

/// Checks the signature at each level of nesting.
fn open(text: &str, keys: &KeySet, wanted_alg: &str) -> Result<Verdict<Arc<Verified>>, BuiltinError> {
    let held_before = memory::held_by_thread();
    let sections = Compact::split(text)?;
    let header = token::header(&sections)?;
    let Parameters { alg, kid, nests_a_token, has_unknown_critical } = Parameters::read(&header)?;
    if alg.is_empty() || has_unknown_critical {
        return Ok(Err(Rejection::MalformedToken));
    }
    if !(wanted_alg.is_empty() || wanted_alg == alg) {
        return Ok(Err(Rejection::WrongAlgorithm));
    }
    let signature = sections.signature()?;
    let Some(algorithm) = Algorithm::named(alg) else { return Ok(Err(Rejection::WrongAlgorithm)) };
    if !keys.verify(kid, algorithm, &to_bytes(sections.signed), &signature)? {
        return Ok(Err(unverified(keys, kid)));
    }
    if nests_a_token {
        let inner = open(&String::from_utf8_lossy(&sections.payload()?), keys, wanted_alg)?;
        return Ok(inner.and_then(|inner| Arc::into_inner(inner).ok_or(Rejection::MalformedToken)).map(|inner| {
            // Levels of different algorithms can meet no `alg` constraint.
            Arc::new(Verified { algorithm: inner.algorithm.filter(|inner| *inner == algorithm), ..inner })
        }));
    }
    let payload = token::object(&sections.payload()?)?;
    let claims = ["iss", "aud", "exp", "nbf"].map(|name| member(&payload, name).cloned());
    let answer = Value::from(vec![true.into(), header, payload]);
    let bytes = memory::held_by_thread().abs_diff(held_before);
    Ok(Ok(Arc::new(Verified { answer, algorithm: Some(algorithm), claims, bytes })))
}

/// As in OPA, an empty string is no constraint.
struct Constraints<'a> {
    alg: &'a str,
    iss: &'a str,
    aud: &'a str,
    seconds: f64,
}

impl<'a> Constraints<'a> {
    fn read(context: &Context, args: &'a [Value]) -> Result<(KeySource, Self), BuiltinError> {
        let mut wanted = Self { alg: "", iss: "", aud: "", seconds: 0.0 };
        let mut cert = None;
        let mut secret = None;
        let mut time = None;
        for (name, value) in args.object(1)?.iter() {
            match (as_str(name), value) {
                (Some("cert"), Value::String(text)) => cert = Some(text),
                (Some("secret"), Value::String(text)) => secret = (!text.is_empty()).then_some(text),
                (Some("alg"), Value::String(text)) => wanted.alg = text,
                (Some("iss"), Value::String(text)) => wanted.iss = text,
                (Some("aud"), Value::String(text)) => wanted.aud = text,
                (Some("time"), Value::Number(_)) => time = Some(float(value)?),
                _ => return Err(undefined("unknown or ill-typed token validation constraint")),
            }
        }
        wanted.seconds = time.unwrap_or_else(|| context.now_ns() as f64) / 1e9;
        match (cert, secret) {
            _ if wanted.seconds < 0.0 => Err(undefined("token time constraint: must not be negative")),
            (Some(text), None) => Ok((KeySource::Cert(text.clone()), wanted)),
            (None, Some(text)) => Ok((KeySource::Secret(text.clone()), wanted)),
            _ => Err(undefined("exactly one of the constraints cert and secret is needed")),
        }
    }

    fn first_unmet(&self, token: &Verified) -> Result<Option<Rejection>, BuiltinError> {
        let [iss, aud, exp, nbf] = token.claims.each_ref().map(Option::as_ref);
        let is_ours = |audience: &Value| as_str(audience) == Some(self.aud);
        let is_for_us = match aud {
            None => self.aud.is_empty(),
            Some(Value::Array(audiences)) => audiences.iter().any(is_ours),
            Some(audience) => is_ours(audience),
        };
        let has_algorithm =
            self.alg.is_empty() || token.algorithm.is_some_and(|used| Algorithm::named(self.alg) == Some(used));
        let has_issuer = self.iss.is_empty() || iss.and_then(as_str) == Some(self.iss);
        Ok(if !has_algorithm {
            Some(Rejection::WrongAlgorithm)
        } else if !has_issuer {
            Some(Rejection::WrongIssuer)
        } else if !is_for_us {
            Some(Rejection::WrongAudience)
        } else if !exp.map(float).transpose()?.is_none_or(|exp| self.seconds < exp) {
            Some(Rejection::Expired)
        } else if !nbf.map(float).transpose()?.is_none_or(|nbf| self.seconds >= nbf) {
            Some(Rejection::NotYetValid)
        } else {
            None
        })
    }
}

fn float(value: &Value) -> Result<f64, BuiltinError> {
    to_f64(value).ok_or_else(|| undefined("exp and nbf must be numbers"))
}
