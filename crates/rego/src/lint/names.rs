//! Which name an author probably meant.

/// Longer names are not compared, since that takes the product of their lengths.
const MAX_LENGTH: usize = 100;

/// Without case or separators, so that `socket_address` is `socketAddress`.
pub fn folded(name: &str) -> String {
    name.chars().filter(|letter| !matches!(letter, '_' | '-')).flat_map(char::to_lowercase).collect()
}

/// The candidate that `written` is a misspelling of.
pub fn nearest<'a>(written: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if written.len() > MAX_LENGTH {
        return None;
    }
    let written = folded(written);
    let distance = |candidate: &'a str| {
        let name = folded(candidate);
        let allowed = match name.len().max(written.len()) {
            0..=3 => 0,
            4..=6 => 1,
            _ => 2,
        };
        if name.len().abs_diff(written.len()) > allowed {
            return None;
        }
        let distance = strsim::osa_distance(&written, &name);
        (distance <= allowed).then_some((distance, candidate))
    };
    candidates.into_iter().filter_map(distance).min().map(|(_, candidate)| candidate)
}

/// How many words of three or more letters two names in snake case share.
pub fn shared_words(left: &str, right: &str) -> usize {
    left.split('_').filter(|word| word.len() > 2 && right.split('_').any(|other| other == *word)).count()
}
