//! OPA-Envoy's input document, built straight from a CheckRequest's bytes: only the parts that a policy reads.

mod body;
mod body_signs;
mod discard;
mod grpc;
mod headers;
mod keys;
mod logged;
mod media;
mod multipart;
mod options;
mod peek;
pub mod schema;
mod shape;
#[cfg(test)]
mod tests;
mod url;
mod wire;
mod withheld;

use std::sync::LazyLock;

use body::RequestBody;
use body_signs::BodyHeaders;
pub use discard::discard;
pub use media::SizeCheck;
pub use options::InputOptions;
pub use peek::{has_principal, header};
use regogate_rego::value::json::Wanted;
use regogate_rego::value::{Object, loose, object};
use regogate_rego::{Entry, Reads, Value};
use schema::tag;
use shape::Shape;
use wire::Message;
pub use withheld::{BODY_NOT_SENT, PRINCIPAL_NOT_SENT, UNKNOWN_PRINCIPAL, Withholding, withholdable};

use super::CheckError;

static VERSION: LazyLock<Value> =
    LazyLock::new(|| object([("ext_authz", "v3".into()), ("encoding", "protojson".into())]));

/// Builds the input of one decision from each request.
pub struct InputBuilder {
    options: InputOptions,
    request: Shape,
    withholding: Withholding,
    // The key of each member that is added to the request's own, if it is read.
    parsed_path: Option<Value>,
    parsed_query: Option<Value>,
    parsed_body: Option<(Value, Wanted)>,
    truncated_body: Option<Value>,
    source_principal: Option<Value>,
    version: Option<(Value, Value)>,
}

impl InputBuilder {
    /// Builds what the decision reads, with a marker for whatever of that Envoy did not send.
    pub fn for_entry(entry: &Entry, options: InputOptions) -> Self {
        Self { withholding: Withholding::of(entry, &options), ..Self::new(entry.reads(), options) }
    }

    /// Builds what `reads` names, and marks nothing as withheld.
    pub fn new(reads: &Reads, options: InputOptions) -> Self {
        let key = |name: &str| reads.field(name).map(|_| Value::from(name));
        Self {
            request: Shape::new(schema::CHECK_REQUEST, reads),
            withholding: Withholding::default(),
            parsed_path: key("parsed_path"),
            parsed_query: key("parsed_query"),
            parsed_body: key("parsed_body")
                .zip(reads.field("parsed_body").map(body::wanted))
                .filter(|_| !options.skip_body_parse),
            truncated_body: key("truncated_body").filter(|_| !options.skip_body_parse),
            source_principal: key("source_principal"),
            version: key("version").map(|key| (key, VERSION.clone())),
            options,
        }
    }

    /// Those that it was made with.
    pub fn options(&self) -> &InputOptions {
        &self.options
    }

    /// `request` is an encoded CheckRequest.
    pub fn build(&self, request: &[u8]) -> Result<Value, CheckError> {
        self.build_within(request, &mut |_| Ok(()))
    }

    /// As [`Self::build`]. A parsed body can be many times larger than its text, so `check` may stop building it.
    pub fn build_within(&self, request: &[u8], check: SizeCheck) -> Result<Value, CheckError> {
        let request = Message::scan(request)?;
        let mut input = self.request.members(&request)?;
        input.extend(self.version.clone());

        let attributes = request.message(tag::ATTRIBUTES)?.unwrap_or_default();
        let attributes = Message::scan(&attributes)?;
        if let Some(key) = &self.source_principal {
            let source = attributes.message(tag::SOURCE)?.unwrap_or_default();
            let principal = Message::scan(&source)?.bytes(tag::PRINCIPAL)?;
            if !principal.is_empty() {
                input.insert(key.clone(), wire::text(principal)?);
            }
        }
        self.withholding.mark_principal(&attributes, &mut input)?;
        let request = attributes.message(tag::REQUEST)?.unwrap_or_default();
        let http = Message::scan(&request)?.message(tag::HTTP)?.unwrap_or_default();
        let http = Message::scan(&http)?;
        self.add_parsed(&http, &mut input, check)?;
        Ok(loose(input))
    }

    fn add_parsed(&self, http: &Message, input: &mut Object, check: SizeCheck) -> Result<(), CheckError> {
        headers::check_text(http)?;
        let (path, query) = url::split(http.bytes(tag::PATH)?)?;
        let path = url::decode_path(path, self.options.allow_dot_segments)?;
        if let Some(key) = &self.parsed_path {
            input.insert(key.clone(), url::parse_path(&path));
        }
        if let Some(key) = &self.parsed_query {
            input.insert(key.clone(), url::parse_query(query)?);
        }
        let reads_body = self.parsed_body.is_some() || self.truncated_body.is_some();
        if !reads_body && !self.withholding.guards_body() {
            return Ok(());
        }
        let headers = BodyHeaders::find(http)?;
        if reads_body {
            let body = RequestBody::of(http, &headers, &path, self.options.descriptors.as_ref())?;
            if let Some(key) = &self.truncated_body {
                input.insert(key.clone(), Value::Bool(matches!(body, RequestBody::Truncated)));
            }
            if let Some((key, wanted)) = &self.parsed_body {
                input.insert(key.clone(), body.parse(wanted, check)?);
            }
        }
        Ok(self.withholding.mark_body(http, &headers, &self.options, input)?)
    }
}
