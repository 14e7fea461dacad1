//! A mistake, and how it gets its line.

use crate::diagnostics::error::LoadWarning;
use crate::diagnostics::source::{SourceFiles, Span};
use crate::value::{Value, as_str, to_rego};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    span: Span,
    message: String,
    /// The constant at fault, which may be one of many in the span.
    literal: Option<Value>,
}

impl Finding {
    pub fn new(span: Span, message: String) -> Self {
        Self { span, message, literal: None }
    }

    pub fn about(literal: &Value, span: Span, message: String) -> Self {
        Self { span, message, literal: Some(literal.clone()) }
    }

    fn narrowed(&self, files: &SourceFiles) -> Span {
        let text = files.text(self.span);
        let find = |literal: &Value| {
            let as_member = || text.find(&format!(".{}", as_str(literal)?));
            text.find(&to_rego(literal)).or_else(as_member)
        };
        let offset = self.literal.as_ref().and_then(find).unwrap_or(0);
        Span { start: self.span.start + offset as u32, ..self.span }
    }
}

/// In the order of the files, and each once.
pub fn locate(mut findings: Vec<Finding>, files: &SourceFiles) -> Vec<LoadWarning> {
    findings.sort();
    findings.dedup();
    let mut located: Vec<_> = findings
        .into_iter()
        .map(|finding| {
            let span = finding.narrowed(files);
            (span.file, LoadWarning { place: files.place(span), message: finding.message })
        })
        .collect();
    located.sort_by(|(file, one), (other_file, other)| {
        (file, one.place.line, &one.message).cmp(&(other_file, other.place.line, &other.message))
    });
    located.dedup_by(|(file, one), (other_file, other)| {
        (file, one.place.line, &one.message) == (other_file, other.place.line, &other.message)
    });
    located.into_iter().map(|(_, warning)| warning).collect()
}
