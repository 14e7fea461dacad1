//! Several arguments in one input.

/// The parts between NUL bytes. The last takes the rest, and those that are missing are empty.
pub fn split<const N: usize>(input: &[u8]) -> [&[u8]; N] {
    let mut parts = input.splitn(N, |byte| *byte == 0);
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}
