//! RSASSA-PSS with a salt of any length (RFC 8017, 9.1.2). OPA's `io.jwt.verify_ps*` accept such signatures,
//! and aws-lc-rs takes only a salt as long as the digest. No secret is involved.

use aws_lc_rs::digest::digest;
use num_bigint::BigUint;

use super::Sha;
use super::encoding::{bits, padded, unpadded};

/// `None` if the signature does not even have PSS's layout.
pub(super) fn verify_any_salt(n: &[u8], e: &[u8], sha: Sha, message: &[u8], signature: &[u8]) -> Option<bool> {
    if signature.len() != n.len() || signature >= n {
        return None;
    }
    let number = BigUint::from_bytes_be;
    let encoded_bits = bits(n).checked_sub(1)?;
    let encoded = padded(&number(signature).modpow(&number(e), &number(n)).to_bytes_be(), encoded_bits.div_ceil(8))?;
    let used_bits = 0xff_u8 >> (encoded.len() * 8 - encoded_bits);
    let body = encoded.strip_suffix(&[0xbc]).filter(|body| body.first().is_some_and(|first| *first <= used_bits))?;
    let (masked, hash) = body.split_at(body.len().checked_sub(sha.digest().output_len())?);

    let sum = |parts: &[&[u8]]| digest(sha.digest(), &parts.concat()).as_ref().to_vec();
    let mask = (0_u32..).flat_map(|counter| sum(&[hash, &counter.to_be_bytes()]));
    let mut block: Vec<u8> = masked.iter().zip(mask).map(|(byte, mask)| byte ^ mask).collect();
    *block.first_mut()? &= used_bits;
    let salt = unpadded(&block).strip_prefix(&[1])?;
    Some(sum(&[&[0; 8], &sum(&[message]), salt]) == hash)
}
