//! Short texts for a log line that is written by default: a request's path, and a piece of a policy's source.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::bytes::{Regex, RegexBuilder};

use super::SecretDetector;
use super::secrets::{Treatment, hide};

const MAX_CHARACTERS: usize = 200;
/// What is searched of a longer text. It is well past what is shown, so a credential is seen whole or not shown.
const MAX_SEARCHED_BYTES: usize = 2048;
/// How much of an opaque word is kept: enough to tell two apart.
const KEPT_OF_OPAQUE: usize = 4;

/// Builtins that are given keys and credentials.
const TAKE_SECRETS: [&str; 5] = ["io.jwt.", "crypto.", "http.send", "providers.", "base64"];

/// The commonest keys in their arguments.
const OPTIONS: [&str; 10] = ["alg", "aud", "body", "cert", "headers", "iss", "method", "secret", "timeout", "url"];

/// Segments of a path that a one-time code may follow.
const TAKE_CODES: [&str; 6] = ["activat", "confirm", "invit", "magic", "reset", "verif"];

/// Of Rego: a comment, a string, a long number, or a name with its fields. A string may have been cut short.
static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    RegexBuilder::new(r#"#[^\n]*|"(\\.|[^"\\])*"?|`[^`]*`?|[A-Za-z_][\w.]*|[0-9]{4,}"#).unicode(false).build().ok()
});

impl SecretDetector {
    /// Without its query and its segments' parameters, and with whatever may be a credential cut short.
    pub fn show_path(&self, path: &str) -> String {
        let path = searched(path.split(['?', '#']).next().unwrap_or_default());
        let mut follows_a_name = false;
        let show = |segment: &str| {
            let (segment, parameters) = segment.split_once(';').map_or((segment, ""), |(name, _)| (name, ";…"));
            let decoded = percent_decode_str(segment).decode_utf8_lossy();
            // As in `/reset-password/k3Xq` and `/tokens/8d1f`, but not `/sessions/new` or `/TokenService/GetToken`.
            let is_named = follows_a_name && decoded.len() > 2 && !decoded.split(['-', '_']).all(is_words);
            follows_a_name = self.parameter(&decoded) == Treatment::Erase
                || TAKE_CODES.iter().any(|word| decoded.to_lowercase().contains(word));
            let has_password = decoded.split_once('@').is_some_and(|(user, _)| user.contains(':'));
            if is_named || has_password || decoded.contains(['?', '=', '&']) || !self.find(&decoded).is_empty() {
                return "REDACTED".to_owned();
            }
            if is_opaque(&decoded) || is_like_base64(&decoded) {
                cut_opaque(&decoded) + parameters
            } else {
                [segment, parameters].concat()
            }
        };
        shorten(&path.split('/').map(show).collect::<Vec<_>>().join("/"))
    }

    /// Prose or a name, less what looks like a credential.
    pub fn show_text(&self, text: &str) -> String {
        let text = searched(text);
        shorten(&hide(text, &self.find(text)))
    }

    /// As [`SecretDetector::show_text`], for a text whose author may have put anything in it.
    pub fn show_words(&self, text: &str) -> String {
        let text = searched(text);
        let text = hide(text, &self.find(text));
        let show = |piece: &str| {
            let word = piece.trim_end_matches(is_separator);
            let separator = piece.get(word.len()..).unwrap_or_default();
            if is_opaque(word) { cut_opaque(word) + separator } else { piece.to_owned() }
        };
        shorten(&text.split_inclusive(is_separator).map(show).collect::<String>())
    }

    /// Rego on one line. A policy can hold credentials too, so an expression that deals in one loses its strings.
    pub fn show_source(&self, source: &str) -> String {
        self.show_expression(source, "")
    }

    /// As [`SecretDetector::show_source`], for an expression whose variables come from the source `fed_by`.
    pub fn show_expression(&self, source: &str, fed_by: &str) -> String {
        let source = searched(source);
        let Some(token) = &*TOKEN else { return String::new() };
        let tokens: Vec<_> = token.find_iter(source.as_bytes()).map(|found| Token::at(source, found.range())).collect();
        // What a token has been decoded into is its claims, and a role that they are compared with is no secret.
        let fed_by = if fed_by.contains("io.jwt.decode") { "" } else { fed_by };
        let mut earlier = token.find_iter(fed_by.as_bytes()).map(|found| Token::at(fed_by, found.range()));
        let deals_in_secrets =
            tokens.iter().any(|token| self.names_a_secret(token)) || earlier.any(|token| self.names_a_secret(&token));
        let mut shown = String::new();
        let mut from = 0;
        for Token { kind, text, end } in tokens {
            shown += source.get(from..end - text.len()).unwrap_or_default();
            match kind {
                TokenKind::Comment => {}
                TokenKind::Name => shown += text,
                TokenKind::Literal if deals_in_secrets && text.len() > "\"x\"".len() => shown += "\"…\"",
                TokenKind::Literal | TokenKind::Key => shown += &self.show_words(text),
            }
            from = end;
        }
        shown += source.get(from..).unwrap_or_default();
        shorten(&shown.lines().map(str::trim).collect::<Vec<_>>().join(" "))
    }

    /// `token` names one, and `token.roles` does not.
    fn names_a_secret(&self, token: &Token) -> bool {
        let is_secret = |name: &str| [self.header(name), self.parameter(name)].contains(&Treatment::Erase);
        match token.kind {
            TokenKind::Name => {
                let takes_secrets = TAKE_SECRETS.iter().any(|builtin| token.text.starts_with(builtin));
                takes_secrets || token.text.rsplit('.').next().is_some_and(is_secret)
            }
            // A string may name a header too, as in `object.get(headers, "x-api-key", "")`.
            TokenKind::Key | TokenKind::Literal => {
                let name = token.text.trim_matches(['"', '`']);
                !name.contains(['/', ' ']) && is_secret(name)
            }
            TokenKind::Comment => false,
        }
    }
}

struct Token<'a> {
    kind: TokenKind,
    text: &'a str,
    end: usize,
}

enum TokenKind {
    Comment,
    Name,
    /// A string that names a member, as in `headers["x-team"]` or `{"iss": issuer}`.
    Key,
    Literal,
}

impl<'a> Token<'a> {
    fn at(source: &'a str, range: std::ops::Range<usize>) -> Self {
        let before = source.get(..range.start).unwrap_or_default();
        let after = source.get(range.end..).unwrap_or_default();
        let text = source.get(range.clone()).unwrap_or_default();
        let is_indexed = |term: &str| term.ends_with(|last: char| last.is_alphanumeric() || "_])".contains(last));
        let kind = match text.as_bytes() {
            [b'#', ..] => TokenKind::Comment,
            [b'"' | b'`', ..] if before.strip_suffix('[').is_some_and(is_indexed) => TokenKind::Key,
            // The keys of other objects may be credentials themselves.
            [b'"', ..] if after.starts_with(':') && OPTIONS.contains(&text.trim_matches('"')) => TokenKind::Key,
            [b'"' | b'`' | b'0'..=b'9', ..] => TokenKind::Literal,
            _ => TokenKind::Name,
        };
        Self { kind, text, end: range.start + text.len() }
    }
}

fn is_separator(letter: char) -> bool {
    letter.is_whitespace() || "/.,:;\"'`()[]{}".contains(letter)
}

/// Letters in one case, or with a capital first, and no more of them than a word has.
fn is_plain_word(word: &str) -> bool {
    let is_one_case = word.chars().skip(1).all(char::is_lowercase) || word.chars().all(char::is_uppercase);
    is_one_case && word.chars().all(char::is_alphabetic) && word.chars().count() < 16
}

/// One word, or several in camel case.
fn is_words(text: &str) -> bool {
    let mut words = text.split(char::is_uppercase).enumerate();
    is_plain_word(text) || words.all(|(position, word)| is_plain_word(word) && (position == 0 || word.len() >= 2))
}

/// Whether it is long, and not made of words and short numbers as `order-history-2024` and `GetOrderHistory` are.
fn is_opaque(text: &str) -> bool {
    let is_readable = |part: &str| part.len() <= 3 || part.parse::<u16>().is_ok() || is_words(part);
    let parts = || text.split(|letter: char| !letter.is_alphanumeric());
    let has_a_word = parts().any(|part| part.len() > 3 && part.chars().all(char::is_alphabetic));
    text.chars().count() >= 12 && !(has_a_word && parts().all(is_readable))
}

/// Base64 has slashes, so in a path its pieces may be short.
fn is_like_base64(segment: &str) -> bool {
    let mut parts = segment.split(|letter: char| !letter.is_alphanumeric());
    parts.any(|part| part.len() > KEPT_OF_OPAQUE + 1 && part.contains(char::is_uppercase) && !is_words(part))
}

fn cut_opaque(text: &str) -> String {
    text.chars().take(KEPT_OF_OPAQUE).chain(['…']).collect()
}

fn searched(text: &str) -> &str {
    text.get(..text.floor_char_boundary(MAX_SEARCHED_BYTES)).unwrap_or_default()
}

fn shorten(text: &str) -> String {
    text.chars().take(MAX_CHARACTERS).chain(text.chars().nth(MAX_CHARACTERS).map(|_| '…')).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets() -> SecretDetector {
        SecretDetector::new(&Default::default()).unwrap()
    }

    #[test]
    fn a_path_keeps_its_words_and_loses_what_may_be_a_credential() {
        let secrets = secrets();
        for kept in [
            "/",
            "/api/v1/orders/1234567/order-history-2024.json",
            "/shop.v1.OrderService/GetOrderHistory",
            "/sessions/new",
            "/auth.TokenService/GetToken",
            "/caf%C3%A9",
        ] {
            assert_eq!(secrets.show_path(kept), kept);
        }
        for (path, shown) in [
            ("/a?page=2#b", "/a"),
            ("/hooks/xQ9fK2mZ7pLw/send", "/hooks/xQ9f…/send"),
            ("/d/3f2504e0-4f89-11d3-9a0c-0305e82c3301", "/d/3f25…"),
            ("/d/qwhdkslapwoeirutyzmx", "/d/qwhd…"),
            ("/cards/4111111111111111", "/cards/4111…"),
            ("/cards/4111-1111-1111-1111", "/cards/4111…"),
            ("/reset-password/k3Xq", "/reset-password/REDACTED"),
            ("//u:word@h/a", "//REDACTED/a"),
            ("/k/wJalrXUtnFE/K7MDENG", "/k/wJal…/K7MD…"),
            ("/verify/482913", "/verify/REDACTED"),
            ("/a;jsessionid=1/b", "/a;…/b"),
            ("/a%3Ftoken%3Dx", "/REDACTED"),
            ("/eyJhbGci.e30.c2ln", "/REDACTED"),
        ] {
            assert_eq!(secrets.show_path(path), shown);
        }
        assert_eq!(secrets.show_path(&"/é".repeat(5000)).chars().count(), MAX_CHARACTERS + 1);
    }

    #[test]
    fn source_loses_the_strings_that_may_be_credentials() {
        let secrets = secrets();
        for kept in [
            r#""admin" in token.payload.roles"#,
            r#"http.headers["x-team"] == "payments""#,
            r#"http.path == "/oauth/token""#,
            r#"input.source_principal == "spiffe://cluster.local/ns/shop/sa/web""#,
            r#"split(http.headers.authorization, " ")"#,
        ] {
            assert_eq!(secrets.show_source(kept), kept);
        }
        for (source, shown) in [
            (r#"http.headers["x-api-key"] == "open sesame""#, r#"http.headers["x-api-key"] == "…""#),
            (r#"object.get(h, "x-api-key", "") in ["a\"b", `cd`]"#, r#"object.get(h, "…", "") in ["…", "…"]"#),
            (r#"io.jwt.decode_verify(t, {"secret": "word"})"#, r#"io.jwt.decode_verify(t, {"secret": "…"})"#),
            (r#"password in {"word": 1}"#, r#"password in {"…": 1}"#),
            (r#"parts[1] == "sk_live_9fK2mZ7pLw""#, r#"parts[1] == "sk_l…""#),
            ("x in {\n\t1, # was hunter2\n\t2,\n}", "x in { 1, 2, }"),
        ] {
            assert_eq!(secrets.show_source(source), shown);
        }
    }
}
