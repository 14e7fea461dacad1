//! Files of bearer tokens and of passwords.

use anyhow::{bail, ensure};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{Digest, SHA256, digest};

/// How the lines of an htpasswd file start their hashes.
const HASHES: [&str; 7] = ["$apr1$", "$2a$", "$2b$", "$2y$", "$5$", "$6$", "{SHA}"];

/// Digests, so that a comparison takes the same time whatever the secrets' lengths.
pub struct SecretDigests(Vec<Digest>);

impl SecretDigests {
    pub fn tokens(text: &str) -> anyhow::Result<Self> {
        Self::parse(text, |line| {
            let is_token = line.chars().all(|letter| letter.is_ascii_graphic() && letter != ',');
            (!is_token).then_some("write one token to a line, in ASCII with no space or comma")
        })
    }

    pub fn passwords(text: &str) -> anyhow::Result<Self> {
        Self::parse(text, |line| match line.split_once(':') {
            None | Some(("", _) | (_, "")) => Some("write USER:PASSWORD"),
            Some((_, password)) => {
                HASHES.iter().any(|hash| password.starts_with(hash)).then_some("write the password, not its hash")
            }
        })
    }

    fn parse(text: &str, fault: impl Fn(&str) -> Option<&'static str>) -> anyhow::Result<Self> {
        let mut digests = Vec::new();
        let lines = (1..).zip(text.lines().map(str::trim));
        for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
            match fault(line) {
                Some(fix) => bail!("line {number}: {fix}"),
                None => digests.push(digest(&SHA256, line.as_bytes())),
            }
        }
        ensure!(!digests.is_empty(), "it holds no credential");
        Ok(Self(digests))
    }

    /// In constant time: every entry is compared.
    pub fn contains(&self, shown: &[u8]) -> bool {
        let shown = digest(&SHA256, shown);
        // `|` and not `||`, which would stop at the first match.
        self.0
            .iter()
            .fold(false, |found, known| found | verify_slices_are_equal(known.as_ref(), shown.as_ref()).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_line_matches() {
        let tokens = SecretDigests::tokens("# old\r\n\r\n first \r\nsecond").unwrap();
        assert!(tokens.contains(b"first") && tokens.contains(b"second"));
        for wrong in ["", "# old", "firs", "firstx", "FIRST"] {
            assert!(!tokens.contains(wrong.as_bytes()), "{wrong}");
        }
        assert!(SecretDigests::passwords("api:a b:c\n").unwrap().contains(b"api:a b:c"));
    }

    #[test]
    fn a_bad_line_is_named_and_not_quoted() {
        for (parsed, message) in [
            (SecretDigests::tokens("\n# none\n"), "it holds no credential"),
            (
                SecretDigests::tokens("a\nhidden,user,1"),
                "line 2: write one token to a line, in ASCII with no space or comma",
            ),
            (SecretDigests::passwords("hidden"), "line 1: write USER:PASSWORD"),
            (SecretDigests::passwords("api:"), "line 1: write USER:PASSWORD"),
            (SecretDigests::passwords("api:$2y$05$hidden"), "line 1: write the password, not its hash"),
        ] {
            assert_eq!(parsed.err().unwrap().to_string(), message);
        }
    }
}
