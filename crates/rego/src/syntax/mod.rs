//! Parsing: Rego v0 and v1, told apart by each file's own syntax.

pub mod ast;
mod exprs;
mod literals;
mod rules;
mod scan;
mod terms;

use scan::{Keywords, Parser};

use crate::diagnostics::error::ErrorCode;
use crate::diagnostics::source::{CompileError, Span};

/// The largest Rego file, in bytes. Larger tables belong in data files.
pub const MAX_FILE_BYTES: usize = 16 << 20;

pub fn parse_module(file: u32, text: &str) -> Result<ast::Module, CompileError> {
    check_size(file, text)?;
    // In v0, `in`, `every`, `if` and `contains` are ordinary names unless they are imported.
    Parser::new(file, text, Keywords::All).module().or_else(|as_v1| {
        let further = |as_v0: CompileError| if as_v0.span.start > as_v1.span.start { as_v0 } else { as_v1 };
        Parser::new(file, text, Keywords::Imported).module().map_err(further)
    })
}

pub fn parse_query(file: u32, text: &str) -> Result<ast::Body, CompileError> {
    check_size(file, text)?;
    Parser::new(file, text, Keywords::All).query()
}

fn check_size(file: u32, text: &str) -> Result<(), CompileError> {
    if text.len() <= MAX_FILE_BYTES {
        return Ok(());
    }
    let message = format!("file is larger than {} MiB; put large tables in a data file", MAX_FILE_BYTES >> 20);
    Err(Span { file, start: 0, end: 0 }.error(ErrorCode::Unsupported, message))
}
