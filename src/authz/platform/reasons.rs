//! The members of `data.baseline.deny`, as a log may show them.
//!
//! A member can be built from a token, a claim or a body, in any encoding, so searching it for secrets would prove
//! nothing. A word of it is shown only if the baseline's own files have that word too:
//!
//! ```text
//! sprintf("%s is revoked", [claims.sub])   gives   mallory is revoked   if the data lists mallory
//! sprintf("bad token %s", [token])         gives   bad token …
//! ```

use std::hash::BuildHasher;

use data_encoding::BASE64;
use foldhash::HashSet;
use foldhash::quality::RandomState;
use regogate_rego::Value;
use regogate_rego::value::bytes::to_text;
use regogate_rego::value::{as_str, to_rego};
use regogate_runtime::audit::{EventWriter, SecretDetector};
use regogate_runtime::watch::LoadedFile;

use crate::authz::input::{self, InputBuilder};

/// How many of a member's pieces between spaces are looked at.
const MAX_PIECES: usize = 64;
/// A longer piece of nothing but punctuation may be a password.
const MAX_PUNCTUATION: usize = 2;

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// The strings of a line of Rego that have a space in them, which a key or a password seldom has.
fn sentences(line: &str) -> impl Iterator<Item = &str> {
    let quoted = |mark| line.split(mark).skip(1).step_by(2);
    quoted('"').chain(quoted('`')).filter(|text| text.contains(' '))
}

/// The words of the baseline's files, by their hashes.
#[derive(Default)]
pub struct Vocabulary {
    hasher: RandomState,
    all: HashSet<u64>,
    of_sentences: HashSet<u64>,
}

impl Vocabulary {
    pub fn of(files: &[LoadedFile]) -> Self {
        let mut vocabulary = Self::default();
        let Self { hasher, all, of_sentences } = &mut vocabulary;
        for file in files {
            let text = file.text().unwrap_or_default();
            all.extend(words(text).map(|word| hasher.hash_one(word)));
            if file.path.extension().is_some_and(|extension| extension == "rego") {
                let text = text.replace("\\\"", " ");
                of_sentences.extend(text.lines().flat_map(sentences).flat_map(words).map(|word| hasher.hash_one(word)));
            }
        }
        vocabulary
    }

    pub fn filter_for<'a>(
        &'a self,
        request: &[u8],
        input: &InputBuilder,
        shown: &'a [&'a str],
        secrets: &'a SecretDetector,
    ) -> ReasonFilter<'a> {
        let mut sent = String::from_utf8_lossy(request).into_owned();
        sent.extend(basic_credentials(request));
        let mut redacted = Vec::new();
        input.write_whole(request, &mut EventWriter::open(&mut redacted, Some(secrets)));
        let redacted = String::from_utf8_lossy(&redacted).into_owned();
        ReasonFilter { vocabulary: self, sent, redacted, shown, secrets }
    }
}

fn basic_credentials(request: &[u8]) -> Option<String> {
    let header = input::header(request, "authorization")?;
    let decoded = BASE64.decode(header.split_whitespace().last()?.as_bytes()).ok()?;
    Some(String::from_utf8_lossy(&decoded).into_owned())
}

/// Shows the members that one request led to.
pub struct ReasonFilter<'a> {
    vocabulary: &'a Vocabulary,
    /// The request whole, and as a decision log has it. What is only in the first is a credential or a body.
    sent: String,
    redacted: String,
    shown: &'a [&'a str],
    secrets: &'a SecretDetector,
}

impl ReasonFilter<'_> {
    pub fn show(&self, member: &Value) -> String {
        let text = as_str(member).map_or_else(|| to_rego(member).into(), to_text);
        let pieces: Vec<_> = text.split_whitespace().take(MAX_PIECES).map(|piece| self.show_piece(piece)).collect();
        self.secrets.show_words(&pieces.join(" "))
    }

    fn show_piece<'p>(&self, piece: &'p str) -> &'p str {
        let is_punctuation = words(piece).next().is_none();
        let is_safe = match is_punctuation {
            true => piece.chars().count() <= MAX_PUNCTUATION,
            false => words(piece).all(|word| self.is_safe(word)),
        };
        if is_safe { piece } else { "…" }
    }

    fn is_safe(&self, word: &str) -> bool {
        let Vocabulary { hasher, all, of_sentences } = self.vocabulary;
        let hash = hasher.hash_one(word);
        let is_shown_anyway = || self.shown.iter().flat_map(|text| words(text)).any(|known| known == word);
        // The data may list revoked keys, and the request may carry one.
        let is_secret = || self.sent.contains(word) && !self.redacted.contains(word);
        of_sentences.contains(&hash) || is_shown_anyway() || all.contains(&hash) && !is_secret()
    }
}
