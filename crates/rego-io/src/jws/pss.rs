//! RSASSA-PSS with a salt of any length. OPA's `io.jwt.verify_ps*` accept such signatures, and aws-lc-rs has to be
//! told the length, so the `rsa` crate checks them. No secret is involved.

use rsa::sha2::digest::FixedOutputReset;
use rsa::sha2::{Digest, Sha256, Sha384, Sha512};
use rsa::{BoxedUint, Pss, PublicKey};

use super::Sha;

/// The modulus `n` and the exponent `e` are big-endian, with no leading zeros.
pub(super) fn verify_any_salt(n: &[u8], e: &[u8], sha: Sha, message: &[u8], signature: &[u8]) -> bool {
    let number = BoxedUint::from_be_slice_vartime;
    let Ok(key) = PublicKey::new_with_size_limits(number(n), number(e), 1024..=PublicKey::MAX_SIZE) else {
        return false;
    };
    if signature.len() != n.len() {
        return false;
    }
    match sha {
        Sha::S256 => verify::<Sha256>(&key, message, signature),
        Sha::S384 => verify::<Sha384>(&key, message, signature),
        Sha::S512 => verify::<Sha512>(&key, message, signature),
    }
}

fn verify<D: Digest + FixedOutputReset>(key: &PublicKey, message: &[u8], signature: &[u8]) -> bool {
    let any_salt = Pss { salt_len: None, ..Pss::<D>::new() };
    key.verify(any_salt, &D::digest(message), signature).is_ok()
}
