//! The report of `regogate test --coverage`, in OPA's format.

use std::collections::{BTreeMap, BTreeSet};

use regogate_rego::{Coverage, CoveredRange, Place};
use serde::{Serialize, Serializer};

#[derive(Serialize)]
pub struct CoverageReport {
    files: BTreeMap<String, FileReport>,
    covered_lines: usize,
    not_covered_lines: usize,
    pub coverage: Percentage,
}

#[derive(Serialize)]
struct FileReport {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    covered: Vec<Range>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    not_covered: Vec<Range>,
    #[serde(skip_serializing_if = "is_zero")]
    covered_lines: usize,
    #[serde(skip_serializing_if = "is_zero")]
    not_covered_lines: usize,
    #[serde(skip_serializing_if = "is_zero")]
    coverage: Percentage,
}

#[derive(Clone, Copy, Serialize)]
struct Range {
    start: Position,
    end: Position,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Position {
    row: u32,
    col: u32,
}

#[derive(Default, PartialEq)]
pub struct Percentage(pub f64);

fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
}

impl Percentage {
    fn of(covered: usize, not_covered: usize) -> Self {
        Self(100.0 * covered as f64 / (covered + not_covered).max(1) as f64)
    }
}

impl Serialize for Percentage {
    /// Scripts compare it with `100`, as OPA writes it, and not with `100.0`.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.fract() == 0.0 { serializer.serialize_u64(self.0 as u64) } else { serializer.serialize_f64(self.0) }
    }
}

impl From<&CoveredRange> for Range {
    fn from(range: &CoveredRange) -> Self {
        let position = |place: &Place| Position { row: place.line, col: place.column };
        Self { start: position(&range.start), end: position(&range.end) }
    }
}

fn rows(ranges: &[Range]) -> BTreeSet<u32> {
    ranges.iter().flat_map(|range| range.start.row..=range.end.row).collect()
}

impl FileReport {
    /// As in OPA, what lies within a covered expression is not counted as missed, and a line can count both ways.
    fn new(ranges: &[CoveredRange]) -> Self {
        let covered: Vec<Range> = ranges.iter().filter(|range| range.is_covered).map(Range::from).collect();
        let mut not_covered = Vec::new();
        let mut earlier = covered.iter().peekable();
        let mut covered_until = None;
        for missed in ranges.iter().filter(|range| !range.is_covered).map(Range::from) {
            while let Some(range) = earlier.next_if(|range| range.start <= missed.start) {
                covered_until = covered_until.max(Some(range.end));
            }
            if covered_until < Some(missed.end) {
                not_covered.push(missed);
            }
        }
        let covered_lines = rows(&covered).len();
        let not_covered_lines = rows(&not_covered).len();
        let coverage = Percentage::of(covered_lines, not_covered_lines);
        Self { covered, not_covered, covered_lines, not_covered_lines, coverage }
    }
}

impl CoverageReport {
    pub fn new(coverage: Coverage) -> Self {
        // Tools look a file up by the name that OPA gives it.
        let name = |path: &str| path.trim_start_matches("./").to_owned();
        let files: BTreeMap<_, _> = coverage.iter().map(|(path, all)| (name(path), FileReport::new(all))).collect();
        let covered_lines = files.values().map(|file| file.covered_lines).sum();
        let not_covered_lines = files.values().map(|file| file.not_covered_lines).sum();
        Self { files, covered_lines, not_covered_lines, coverage: Percentage::of(covered_lines, not_covered_lines) }
    }

    /// Each run of lines that is not covered, such as `policy.rego:11-13`.
    pub fn gaps(&self) -> Vec<String> {
        let mut gaps = Vec::new();
        for (name, file) in &self.files {
            let rows = Vec::from_iter(rows(&file.not_covered));
            gaps.extend(rows.chunk_by(|row, next| row + 1 == *next).filter_map(|run| match run {
                [only] => Some(format!("{name}:{only}")),
                [first, .., last] => Some(format!("{name}:{first}-{last}")),
                [] => None,
            }));
        }
        gaps
    }
}
