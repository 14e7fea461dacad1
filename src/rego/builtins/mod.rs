//! Builtin functions, each with OPA's behaviour. One that `signatures.txt` lists and no table here has is
//! refused at load.

mod aggregates;
mod args;
mod cidr;
mod collections;
mod crypto;
mod encoding;
mod glob;
mod http;
mod json;
mod jwt;
mod numbers;
mod objects;
mod operators;
mod regex;
pub(super) mod signatures;
mod size;
mod sprintf;
mod strings;
mod types;

pub use super::context::{Answer, Context, Failure, Reply};
use super::value::Value;
pub use http::HttpCache;
pub(super) use operators::join_optional;

pub type Outcome = Result<Value, Failure>;

#[derive(Clone, Copy)]
pub enum Builtin {
    /// Called with as many arguments as its signature has, all defined, of any type.
    Ours(fn(&Context, &[Value]) -> Outcome),
    /// regorus's function of the same name, where it is shown to agree with OPA.
    Regorus,
}

type Table = &'static [(&'static str, Builtin)];

const TABLES: &[Table] = &[
    aggregates::TABLE,
    cidr::TABLE,
    collections::TABLE,
    crypto::TABLE,
    encoding::TABLE,
    glob::TABLE,
    http::TABLE,
    json::TABLE,
    jwt::TABLE,
    numbers::TABLE,
    objects::TABLE,
    operators::TABLE,
    regex::TABLE,
    sprintf::TABLE,
    strings::TABLE,
    types::TABLE,
];

pub fn find(name: &str) -> Option<Builtin> {
    TABLES.iter().copied().flatten().find(|(known, _)| *known == name).map(|(_, builtin)| *builtin)
}
