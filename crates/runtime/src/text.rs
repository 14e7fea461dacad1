//! Bytes as text, for the few inputs in which OPA tolerates bytes that are not UTF-8.

use std::borrow::Cow;

use regogate_rego::decode_text;

/// [`decode_text`], after each invalid sequence has become U+FFFD. It is for a request's body, which Go reads that
/// way, and for PEM, whose comments may be in any encoding.
pub fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    // Neither call can fail: the text is valid by then.
    match String::from_utf8_lossy(bytes) {
        Cow::Borrowed(text) => decode_text(text.as_bytes()).unwrap_or_default().into(),
        Cow::Owned(text) => decode_text(text.as_bytes()).unwrap_or_default().to_owned().into(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn drops_the_mark_and_replaces_what_is_not_text() {
        assert_eq!(super::decode_lossy(b"\xEF\xBB\xBFa"), "a");
        assert_eq!(super::decode_lossy(b"\xEF\xBB\xBF# caf\xE9"), "# caf\u{FFFD}");
    }
}
