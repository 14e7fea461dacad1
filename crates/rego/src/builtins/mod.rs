//! Builtin functions, each with OPA's behaviour. One that `signatures.txt` lists and no table here has is
//! refused at load.

mod aggregates;
mod args;
mod cache_stats;
mod cidr;
mod collections;
pub(crate) mod context;
mod encoding;
mod glob;
mod graph;
mod graphql;
mod haystack;
pub(crate) mod host;
mod json;
mod numbers;
mod objects;
mod operators;
mod outside;
mod patch;
mod pointers;
mod regex;
pub(crate) mod schema;
mod semver;
pub(super) mod signatures;
mod size;
mod sprintf;
mod strings;
mod template;
#[cfg(test)]
mod tests;
mod time;
mod types;
mod units;
pub mod uri;
mod urlquery;
mod uuid;
mod yaml;

pub use args::{Args, undefined};
pub use cache_stats::{CacheStats, HitCounter};
pub use context::{
    Answer, Builtin, BuiltinError, BuiltinFailure, BuiltinResult, BuiltinTable, Context, PendingAnswer, Reply,
};
pub(super) use operators::join_optional;
pub use time::duration::parse as parse_duration;

pub(crate) const TABLES: &[BuiltinTable] = &[
    aggregates::TABLE,
    cidr::TABLE,
    collections::TABLE,
    encoding::TABLE,
    glob::TABLE,
    graph::TABLE,
    graphql::TABLE,
    outside::TABLE,
    json::TABLE,
    numbers::TABLE,
    objects::TABLE,
    operators::TABLE,
    patch::TABLE,
    pointers::TABLE,
    regex::TABLE,
    schema::TABLE,
    semver::TABLE,
    sprintf::TABLE,
    strings::TABLE,
    template::TABLE,
    time::TABLE,
    types::TABLE,
    units::TABLE,
    uri::TABLE,
    urlquery::TABLE,
    uuid::TABLE,
    yaml::TABLE,
];

/// Of the caches of compiled patterns. It builds no cache that has not been used yet.
pub fn pattern_cache_stats() -> [CacheStats; 2] {
    [regex::PATTERNS.stats("regex"), glob::PATTERNS.stats("glob")]
}

/// What `json.marshal` gives.
pub fn marshal_json(context: &Context, value: &crate::Value) -> BuiltinResult {
    json::marshal(context, value, None)
}

/// The name of every builtin that OPA has, whether or not it is implemented.
pub fn builtin_names() -> impl Iterator<Item = &'static str> {
    signatures::all().map(|(_, signature)| signature.name)
}

/// The names of those whose result depends on their arguments alone.
pub fn pure_builtin_names() -> impl Iterator<Item = &'static str> {
    signatures::all().filter(|(_, signature)| !signature.varying).map(|(_, signature)| signature.name)
}
