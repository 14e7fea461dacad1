//! The validator behind `json.match_schema`, for use outside a policy.

use std::rc::Rc;
use std::sync::Arc;

use super::rules::Schema;
use super::{compile, validate};
use crate::builtins::context::{BlockingScheduler, Observed};
use crate::builtins::host::Host;
use crate::builtins::{BuiltinError, Context};
use crate::value::{Value, as_str};

/// A compiled JSON Schema of draft 4, 6 or 7, as its `$schema` says. It reads no other document.
///
/// Compiling and validating each have an evaluation's default limits of time and memory.
pub struct JsonSchema {
    host: &'static Host,
    schemas: Vec<Schema>,
}

/// A schema is not valid, or a limit was reached.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SchemaError(String);

/// One way in which a document does not match a schema.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SchemaViolation {
    /// The keys that lead to the value, joined by dots. For the whole document it is `(Root)`.
    pub field: String,
    /// What is wrong with the value, in OPA's words.
    pub description: String,
}

impl JsonSchema {
    /// `schema` holds only what JSON can.
    pub fn compile(host: &'static Host, schema: &Value) -> Result<Self, SchemaError> {
        let schemas = within_limits(host, |context| compile::compile(context, schema))?;
        Ok(Self { host, schemas })
    }

    /// Every violation in `document`, which holds only what JSON can.
    pub fn validate(&self, document: &Value) -> Result<Vec<SchemaViolation>, SchemaError> {
        let errors = within_limits(self.host, |context| validate::errors(context, &self.schemas, document))?;
        let text = |error: &Value, name: &str| as_str(&error[name]).unwrap_or_default().to_owned();
        Ok(errors
            .iter()
            .map(|error| SchemaViolation { field: text(error, "field"), description: text(error, "desc") })
            .collect())
    }
}

fn within_limits<T>(host: &Host, work: impl FnOnce(&Context) -> Result<T, BuiltinError>) -> Result<T, SchemaError> {
    let environment = Arc::default();
    let scheduler = Rc::new(BlockingScheduler::new(&environment, None).on(host));
    let context = Context::scheduled(host.held_by_thread, environment, Observed::default(), scheduler);
    work(&context).map_err(|error| match error {
        BuiltinError::Undefined(why) => SchemaError(why.into()),
        BuiltinError::Halt(error) => SchemaError(error.to_string()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::HOST;
    use crate::value::json;

    fn parse(text: &str) -> Value {
        json::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn a_violation_names_its_field() {
        let schema =
            JsonSchema::compile(&HOST, &parse(r#"{"properties": {"a": {"items": {"type": "string"}}}}"#)).unwrap();
        assert_eq!(schema.validate(&parse(r#"{"a": ["x"]}"#)), Ok(Vec::new()));
        let description = "Invalid type. Expected: string, given: integer".into();
        assert_eq!(
            schema.validate(&parse(r#"{"a": ["x", 1]}"#)),
            Ok(vec![SchemaViolation { field: "a.1".into(), description }])
        );
    }

    #[test]
    fn a_faulty_schema_is_an_error() {
        let error = JsonSchema::compile(&HOST, &parse(r#"{"required": 1}"#)).err().unwrap();
        assert_eq!(error.to_string(), "required must be of an array");
    }
}
