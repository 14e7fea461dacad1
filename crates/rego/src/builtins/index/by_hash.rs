//! Patterns that are equal to one end of what they match. That end is looked up once for each length that they have.

pub struct ByHash {
    lengths: Box<[u8]>,
    /// Part of a hash, and a position. They are sorted.
    entries: Box<[(u32, u32)]>,
}

impl ByHash {
    /// A pattern is given by its length and hash. The position of one that has none goes to `left_out`.
    pub fn new(patterns: impl Iterator<Item = (Option<(u8, u64)>, u32)>, left_out: &mut Vec<u32>) -> Self {
        let mut lengths = std::collections::BTreeSet::new();
        let mut entries = Vec::new();
        for (key, position) in patterns {
            match key {
                Some((length, hash)) => {
                    lengths.insert(length);
                    entries.push((tag(length, hash), position));
                }
                None => left_out.push(position),
            }
        }
        entries.sort_unstable();
        Self { lengths: lengths.into_iter().collect(), entries: entries.into() }
    }

    /// `hash_at` hashes that much of the subject, if it is so long.
    pub fn find(&self, hash_at: impl Fn(u8) -> Option<u64>, found: &mut Vec<u32>) {
        for wanted in self.lengths.iter().map_while(|length| Some(tag(*length, hash_at(*length)?))) {
            let (_, rest) = self.entries.split_at(self.entries.partition_point(|(tag, _)| *tag < wanted));
            found.extend(rest.iter().take_while(|(tag, _)| *tag == wanted).map(|(_, position)| position));
        }
    }

    pub fn positions(&self) -> impl Iterator<Item = u32> {
        self.entries.iter().map(|(_, position)| *position)
    }
}

/// With the length in it, so that no entry is found for two lengths.
fn tag(length: u8, hash: u64) -> u32 {
    (hash as u32) << 8 | u32::from(length)
}
