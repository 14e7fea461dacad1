//! `graphql.*`, with OPA's ASTs and verdicts.
//!
//! apollo-parser reads the tokens. Its grammar and apollo-compiler's rules are the specification's, and OPA departs
//! from both in either direction: a fragment may have variables, an `Int` has 64 bits, a schema needs no query type,
//! and introspection has a depth limit. A query that only one side could read would slip past a rule that denies, so
//! the grammar and the rules here are OPA's.

mod ast;
mod cache;
mod check_query;
mod check_schema;
mod check_values;
mod documents;
mod fragments;
mod merging;
mod parse_query;
mod parse_schema;
mod schema;
#[cfg(test)]
mod tests;
mod tokens;
mod verdict;

use std::sync::Arc;

use self::ast::QueryDocument;
use self::cache::ReadSchema;
use self::check_query::check_query;
use self::documents::{Written, to_json, to_value};
use self::verdict::if_valid;
use super::args::{Args, unsupported};
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::Value;

pub(super) const TABLE: BuiltinTable = &[
    ("graphql.is_valid", |context, args| Ok(if_valid(verify(context, args))?.is_some().into())),
    ("graphql.parse", |context, args| Ok(verify(context, args)?.asts(context)?.into())),
    ("graphql.parse_and_verify", parse_and_verify),
    ("graphql.parse_query", parse_query),
    ("graphql.parse_schema", parse_schema),
    ("graphql.schema_is_valid", schema_is_valid),
];

/// A caller writes the query.
const MAX_QUERY_BYTES: usize = 1 << 20;

fn read_query(context: &Context, argument: &Value) -> Result<QueryDocument, BuiltinError> {
    let written = Written::of(context, argument)?;
    if matches!(&written, Written::Text(text) if text.len() > MAX_QUERY_BYTES) {
        return Err(unsupported(format!("graphql: a query is longer than {MAX_QUERY_BYTES} bytes")));
    }
    written.read(context, |tokens| tokens.query_document())
}

/// A query that is valid for its schema.
struct Verified {
    query: QueryDocument,
    schema: Arc<ReadSchema>,
}

impl Verified {
    fn asts(&self, context: &Context) -> Result<Vec<Value>, BuiltinError> {
        Ok(vec![to_value(context, &to_json(&self.query)?)?, self.schema.ast(context)?])
    }
}

fn verify(context: &Context, args: &[Value]) -> Result<Verified, BuiltinError> {
    let query = read_query(context, args.value(0))?;
    let schema = ReadSchema::of(context, args.value(1))?;
    check_query(context, schema.valid()?, &query)?;
    Ok(Verified { query, schema })
}

fn parse_and_verify(context: &Context, args: &[Value]) -> BuiltinResult {
    let answer = match if_valid(verify(context, args))? {
        Some(verified) => [vec![true.into()], verified.asts(context)?].concat(),
        None => vec![false.into(), Value::new_object(), Value::new_object()],
    };
    Ok(answer.into())
}

fn parse_query(context: &Context, args: &[Value]) -> BuiltinResult {
    args.string(0)?;
    to_value(context, &to_json(&read_query(context, args.value(0))?)?)
}

fn parse_schema(context: &Context, args: &[Value]) -> BuiltinResult {
    args.string(0)?;
    ReadSchema::of(context, args.value(0))?.ast(context)
}

fn schema_is_valid(context: &Context, args: &[Value]) -> BuiltinResult {
    let schema = if_valid(ReadSchema::of(context, args.value(0)))?;
    Ok(schema.is_some_and(|schema| schema.valid().is_ok()).into())
}
