//! Limits on `%TAG`. libyaml compares each directive with all those before it, and copies a directive's prefix into
//! every node that uses it. So without limits the work grows with the square of the text's length.

use super::error::{ReadError, past_limit};
use super::events::Mark;

const MAX_IN_DOCUMENT: usize = 100;
const MAX_LINE_BYTES: usize = 256;
const LINE_BREAKS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

pub fn check(text: &str) -> Result<(), ReadError> {
    if memchr::memmem::find(text.as_bytes(), b"%TAG").is_none() {
        return Ok(());
    }
    let mut at = Mark { line: 1, column: 1 };
    let mut in_document = 0;
    for line in text.split_inclusive(LINE_BREAKS) {
        if line.starts_with("---") {
            in_document = 0;
        } else if line.starts_with("%TAG") {
            in_document += 1;
            if in_document > MAX_IN_DOCUMENT {
                return Err(past_limit(format!("more than {MAX_IN_DOCUMENT} %TAG directives"), at));
            } else if line.len() > MAX_LINE_BYTES {
                return Err(past_limit(format!("a %TAG directive is longer than {MAX_LINE_BYTES} bytes"), at));
            }
        }
        at.line += usize::from(line.ends_with('\n'));
    }
    Ok(())
}
