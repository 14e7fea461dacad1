//! Builtin functions, each with OPA's behaviour. One that `signatures.txt` lists and no table here has is
//! refused at load.

mod aggregates;
mod args;
mod cache_stats;
mod cidr;
mod collections;
mod crypto;
mod encoding;
mod glob;
mod graph;
mod http;
mod json;
mod jwt;
mod numbers;
mod objects;
mod operators;
mod patch;
mod pointers;
mod regex;
mod schema;
mod semver;
pub(super) mod signatures;
mod size;
mod sprintf;
mod strings;
#[cfg(test)]
mod tests;
mod time;
mod types;
mod units;
mod uri;
mod urlquery;
mod uuid;
mod yaml;

pub use super::context::{Answer, Context, Failure, Reply};
use super::value::Value;
pub use cache_stats::CacheStats;
pub use http::HttpCache;
pub(super) use operators::join_optional;

pub type Outcome = Result<Value, Failure>;

/// Called with as many arguments as its signature has, all defined, of any type.
pub type Builtin = fn(&Context, &[Value]) -> Outcome;

type Table = &'static [(&'static str, Builtin)];

const TABLES: &[Table] = &[
    aggregates::TABLE,
    cidr::TABLE,
    collections::TABLE,
    crypto::TABLE,
    encoding::TABLE,
    glob::TABLE,
    graph::TABLE,
    http::TABLE,
    json::TABLE,
    jwt::TABLE,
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
    time::TABLE,
    types::TABLE,
    units::TABLE,
    uri::TABLE,
    urlquery::TABLE,
    uuid::TABLE,
    yaml::TABLE,
];

/// Builds no cache that has not been used yet.
pub fn cache_stats(http: &HttpCache) -> Vec<CacheStats> {
    let [keys, tokens] = jwt::cache::stats();
    vec![http.stats(), keys, tokens, regex::PATTERNS.stats("regex"), glob::PATTERNS.stats("glob")]
}

pub fn find(name: &str) -> Option<Builtin> {
    TABLES.iter().copied().flatten().find(|(known, _)| *known == name).map(|(_, builtin)| *builtin)
}
