//! What a service's error reply may add to a message.

use std::fmt;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;

/// The codes of S3, STS, Azure Storage and OCI registries that tell an operator more than the status does. Only these
/// are ever taken from a body, which can also quote the request's credentials.
const CODES: &[&str] = &[
    "AccessDenied",
    "AuthenticationFailed",
    "AuthorizationHeaderMalformed",
    "AuthorizationPermissionMismatch",
    "BlobNotFound",
    "ContainerNotFound",
    "DENIED",
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidAccessKeyId",
    "InvalidAuthenticationInfo",
    "InvalidClientTokenId",
    "InvalidIdentityToken",
    "InvalidToken",
    "MANIFEST_UNKNOWN",
    "NAME_UNKNOWN",
    "NoSuchBucket",
    "NoSuchKey",
    "PermanentRedirect",
    "RequestTimeTooSkewed",
    "SignatureDoesNotMatch",
    "SlowDown",
];

#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    code: Option<&'static str>,
}

impl Refusal {
    /// `retry_after` is that header: seconds, or a date.
    pub(super) fn new(status: StatusCode, retry_after: Option<&str>) -> Self {
        let until =
            |date| Timestamp::now().duration_until(DateTimeParser::new().parse_timestamp(date).ok()?).try_into().ok();
        let retry_after =
            retry_after.and_then(|text| text.parse().ok().map(Duration::from_secs).or_else(|| until(text)));
        Self { status, retry_after, code: None }
    }

    pub(super) fn find_code(&mut self, body: &[u8]) {
        let mut words = body.split(|byte| b"<>\"".contains(byte));
        self.code = words.find_map(|word| CODES.iter().copied().find(|code| code.as_bytes() == word));
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.status)?;
        self.code.map_or(Ok(()), |code| write!(f, " ({code})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_code_is_taken_from_a_body() {
        let shown = |body: &str| {
            let mut refusal = Refusal::new(StatusCode::FORBIDDEN, None);
            refusal.find_code(body.as_bytes());
            refusal.to_string()
        };
        assert_eq!(shown("<Error><Code>SlowDown</Code><Token>HUSH</Token></Error>"), "403 Forbidden (SlowDown)");
        assert_eq!(shown(r#"{"errors": [{"code": "DENIED"}]}"#), "403 Forbidden (DENIED)");
        assert_eq!(shown("<Code>HUSH</Code>"), "403 Forbidden");
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let wait = |text| Refusal::new(StatusCode::TOO_MANY_REQUESTS, Some(text)).retry_after;
        assert_eq!(wait("7"), Some(Duration::from_secs(7)));
        assert!(wait("Wed, 01 Jan 2200 00:00:00 GMT").is_some_and(|wait| wait.as_secs() > 3600));
        assert_eq!([wait("Thu, 01 Jan 1970 00:00:00 GMT"), wait("soon")], [None, None]);
    }
}
