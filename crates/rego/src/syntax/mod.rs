//! Parsing: Rego v0 and v1, told apart by each file's own syntax, and v2.

pub mod ast;
mod exprs;
mod literals;
mod logic;
mod rules;
mod scan;
mod terms;

use scan::{Keywords, Parser};

use crate::diagnostics::error::ErrorCode;
use crate::diagnostics::source::{CompileError, RegoVersion, Span};

/// The largest Rego file, in bytes. Larger tables belong in data files.
pub const MAX_FILE_BYTES: usize = 16 << 20;

pub fn parse_module(file: u32, text: &str, version: RegoVersion) -> Result<ast::Module, CompileError> {
    check_size(file, text)?;
    check_line_ends(file, text)?;
    // In v0, `in`, `every`, `if` and `contains` are ordinary names unless they are imported.
    Parser::new(file, text, Keywords::All, version).module().or_else(|as_v1| {
        let further = |as_v0: CompileError| if as_v0.span.start > as_v1.span.start { as_v0 } else { as_v1 };
        Parser::new(file, text, Keywords::Imported, version).module().map_err(further)
    })
}

/// Reads no further than the package's name, which is the same in every version.
pub fn parse_package(file: u32, text: &str) -> Result<Vec<String>, CompileError> {
    check_size(file, text)?;
    Parser::new(file, text, Keywords::Imported, RegoVersion::default()).package().map(|(package, _)| package)
}

pub fn parse_query(file: u32, text: &str, version: RegoVersion) -> Result<ast::Body, CompileError> {
    check_size(file, text)?;
    Parser::new(file, text, Keywords::All, version).query()
}

/// An editor shows a new line after a lone carriage return, but a comment would go on, and swallow the rules after it.
fn check_line_ends(file: u32, text: &str) -> Result<(), CompileError> {
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        if line.split_once('#').is_some_and(|(_, comment)| comment.trim_end().contains('\r')) {
            let message = "a comment ends in a lone carriage return; save the file with LF or CRLF line ends";
            return Err(Span { file, start, end: start }.error(ErrorCode::Unsupported, message));
        }
        start += line.len() as u32;
    }
    Ok(())
}

fn check_size(file: u32, text: &str) -> Result<(), CompileError> {
    if text.len() <= MAX_FILE_BYTES {
        return Ok(());
    }
    let message = format!("file is larger than {} MiB; put large tables in a data file", MAX_FILE_BYTES >> 20);
    Err(Span { file, start: 0, end: 0 }.error(ErrorCode::Unsupported, message))
}
