//! From the bytes of a file or a body to text.

use std::str::Utf8Error;

/// The bytes as UTF-8, without the byte order mark that some editors put first. No other encoding is tried.
pub fn decode_text(bytes: &[u8]) -> Result<&str, Utf8Error> {
    str::from_utf8(bytes).map(without_bom)
}

/// For text that did not come through [`decode_text`], such as a policy in a ConfigMap or a builtin's argument.
pub fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{FEFF}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leading_mark_is_dropped_and_other_encodings_are_refused() {
        assert_eq!(decode_text("\u{FEFF}a\u{FEFF}\r\n".as_bytes()), Ok("a\u{FEFF}\r\n"));
        assert!(decode_text(b"\xFF\xFEa\0").is_err());
    }
}
