//! How a credential is known: by the name that it goes under, or by its looks.

use std::ops::Range;

use percent_encoding::percent_decode_str;
use regex::bytes::{Regex, RegexBuilder};

use crate::config::redaction::{RedactedNames, Redaction};

/// Anywhere in any name.
const WORDS: &str = "authorization|cookie|token|secret|passw|passphrase|credential|bearer|jwt|assertion|signature|\
    session|sessid|csrf|xsrf|(api|access|private|subscription)[-_.]?key|^(pass|pwd)$";
/// In headers and query parameters. In other JSON these words often name something harmless.
const ENDINGS: &str = r"(key|auth|authentication|pwd)$|(^|[-_.])(sig|otp|totp|hmac|pin|pass)$";
/// Names under which an object or a number is a credential too. A `token` that is an object is its claims.
const HOLDERS: &str = "(cookie|credential|secret|password|passwd)s?$";
const HEADERS: &str = "oidc-data|^sec-websocket-protocol$";
const PARAMETERS: &str = r"^(code|code_verifier|ticket|sid|samlresponse|samlart)$|(key|auth)\]?(\[[0-9]*\])?$";
/// A JSON Web Token, what follows an HTTP scheme, and the password of a URL.
const LOOKS: &str = r"(?-i:eyJ)[\w-]{4,}\.[\w-]*\.[\w.-]*|(bearer|basic) +[\w.~+/-]{8,}=*|://[\w.~%+-]*:[^\s/@]+@";
/// How many layers of percent-encoding are looked through, as in a `redirect` that holds a whole URL.
const MAX_DECODINGS: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Treatment {
    Erase,
    /// As it is, whatever it looks like.
    Keep,
    /// Less the parts that look like credentials.
    Search,
}

/// Tells which headers, parameters, members and pieces of text are credentials.
pub struct SecretDetector {
    headers: Matcher,
    parameters: Matcher,
    members: Matcher,
    holders: Regex,
    looks: Regex,
    pub(super) keeps_bodies: bool,
}

struct Matcher {
    erase: Regex,
    keep: Option<Regex>,
}

fn compile(pattern: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(pattern).case_insensitive(true).unicode(false).dot_matches_new_line(true).build()
}

impl Matcher {
    fn new(defaults: &[&str], names: &RedactedNames) -> Result<Self, regex::Error> {
        let whole = |name: &String| format!("^{}$", regex::escape(name).replace(r"\*", ".*"));
        let erase: Vec<_> = defaults.iter().map(ToString::to_string).chain(names.erase.iter().map(whole)).collect();
        let keep: Vec<_> = names.keep.iter().map(whole).collect();
        let keep = if keep.is_empty() { None } else { Some(compile(&keep.join("|"))?) };
        Ok(Self { erase: compile(&erase.join("|"))?, keep })
    }

    fn treatment(&self, name: &str) -> Treatment {
        if self.keep.as_ref().is_some_and(|keep| keep.is_match(name.as_bytes())) {
            Treatment::Keep
        } else if self.erase.is_match(name.as_bytes()) {
            Treatment::Erase
        } else {
            Treatment::Search
        }
    }
}

impl SecretDetector {
    /// The default patterns, widened and narrowed by `settings`.
    pub fn new(settings: &Redaction) -> Result<Self, regex::Error> {
        // Erasing every header is not meant to erase the method and the path.
        let mut members = settings.headers.clone();
        members.erase.retain(|name| name != "*");
        Ok(Self {
            headers: Matcher::new(&[WORDS, ENDINGS, HEADERS], &settings.headers)?,
            parameters: Matcher::new(&[WORDS, ENDINGS, PARAMETERS], &settings.query_parameters)?,
            members: Matcher::new(&[WORDS], &members)?,
            holders: compile(HOLDERS)?,
            looks: compile(LOOKS)?,
            keeps_bodies: settings.keep_bodies,
        })
    }

    pub(super) fn header(&self, name: &str) -> Treatment {
        // The settings for query parameters govern `:path`.
        if name == ":path" { Treatment::Search } else { self.headers.treatment(name) }
    }

    pub(super) fn parameter(&self, name: &str) -> Treatment {
        self.parameters.treatment(name)
    }

    pub(super) fn is_holder(&self, name: &str) -> bool {
        self.holders.is_match(name.as_bytes())
    }

    /// For a member that holds text or is a holder, outside headers and queries.
    pub(super) fn member(&self, name: &str) -> Treatment {
        match self.members.treatment(name) {
            // `keep_headers: ["*"]` says nothing of `path`.
            Treatment::Keep if !self.members.erase.is_match(name.as_bytes()) => Treatment::Search,
            treatment => treatment,
        }
    }

    /// The parts of `text` to hide, in order and apart.
    pub(super) fn find(&self, text: &str) -> Vec<Range<usize>> {
        if !may_hold_secret(text) {
            return Vec::new();
        }
        joined(self.find_within(text, MAX_DECODINGS))
    }

    fn find_within(&self, text: &str, decodings: usize) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        let mut kept = Vec::new();
        let is_encoded = memchr::memchr2(b'=', b'%', text.as_bytes()).is_some();
        for (start, piece) in marked_pieces(text).take_while(|_| is_encoded) {
            match self.value_in(piece, decodings) {
                Some((Treatment::Keep, at)) => kept.push(start + at..start + piece.len()),
                Some((_, at)) if at < piece.len() => found.push(start + at..start + piece.len()),
                _ => {}
            }
        }
        let is_kept = |at: usize| {
            kept.get(kept.partition_point(|range| range.end <= at)).is_some_and(|range| range.contains(&at))
        };
        let looks = self.looks.find_iter(text.as_bytes()).filter(|look| !is_kept(look.start()));
        found.extend(looks.filter_map(|look| match look.as_bytes() {
            // The first byte tells which pattern matched: `://user:password@`, `eyJ…`, or a scheme and its token.
            [b':', ..] => Some(look.start() + "://".len()..look.end() - "@".len()),
            [b'e', ..] => Some(look.range()),
            phrase => {
                let token = phrase.rsplit(|byte| *byte == b' ').next()?;
                // As in "Basic authentication".
                let is_word = token.iter().all(u8::is_ascii_lowercase);
                (!is_word).then(|| look.end() - token.len()..look.end())
            }
        }));
        found
    }

    /// Where, in a piece with no `&`, the first value starts whose name settles its treatment.
    fn value_in(&self, piece: &str, decodings: usize) -> Option<(Treatment, usize)> {
        let mut after = 0;
        for before in piece.split_inclusive('=') {
            let Some(name) = before.strip_suffix('=') else { break };
            after += before.len();
            let name = name.rsplit(['?', ';', ',', '"']).next().unwrap_or(name);
            match self.parameter(&percent_decode_str(name).decode_utf8_lossy()) {
                Treatment::Search => {}
                settled => return Some((settled, after)),
            }
        }
        if decodings == 0 || memchr::memchr2(b'%', b'+', piece.as_bytes()).is_none() {
            return None;
        }
        let hides = |text: &str| {
            let spaced = text.replace('+', " ");
            !self.find_within(&percent_decode_str(&spaced).decode_utf8_lossy(), decodings - 1).is_empty()
        };
        match piece.split_once('=') {
            Some((name, _)) if hides(name) => Some((Treatment::Erase, 0)),
            Some((name, value)) => hides(value).then_some((Treatment::Erase, name.len() + 1)),
            None => hides(piece).then_some((Treatment::Erase, 0)),
        }
    }
}

/// The same bytes, as parts that are in order and apart.
pub(super) fn joined(mut parts: Vec<Range<usize>>) -> Vec<Range<usize>> {
    parts.sort_by_key(|range| range.start);
    parts.dedup_by(|next, last| {
        let overlaps = next.start <= last.end;
        if overlaps {
            last.end = last.end.max(next.end);
        }
        overlaps
    });
    parts
}

/// A value needs a `=` or a `%` to be found. Each of the [`LOOKS`] has a `@`, or else a dot or a space in 9 bytes or more.
fn may_hold_secret(text: &str) -> bool {
    let bytes = text.as_bytes();
    memchr::memchr3(b'=', b'%', b'@', bytes).is_some()
        || bytes.len() >= 9 && memchr::memchr2(b'.', b' ', bytes).is_some()
}

/// The parts between `&`, `#` and spaces that have a `=`, a `%` or a `+`, each with where it starts.
fn marked_pieces(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let is_separator = |byte: &u8| matches!(byte, b'&' | b'#' | b' ' | b'\t' | b'\n');
    let mut from = 0;
    std::iter::from_fn(move || {
        let rest = text.as_bytes().get(from..)?;
        let (before, after) = rest.split_at(memchr::memchr3(b'=', b'%', b'+', rest)?);
        let start = from + before.iter().rposition(is_separator).map_or(0, |separator| separator + 1);
        from += before.len() + after.iter().position(is_separator).unwrap_or(after.len());
        Some((start, text.get(start..from)?))
    })
}

/// `text` with each of these parts, which are in order and apart, replaced.
pub(super) fn hide(text: &str, parts: &[Range<usize>]) -> String {
    let mut shown = String::with_capacity(text.len());
    let mut from = 0;
    for part in parts {
        shown.extend([text.get(from..text.floor_char_boundary(part.start)).unwrap_or_default(), "REDACTED"]);
        from = text.ceil_char_boundary(part.end);
    }
    shown + text.get(from..).unwrap_or_default()
}
