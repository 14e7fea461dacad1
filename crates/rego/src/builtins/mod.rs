//! Builtin functions, each with OPA's behaviour. One that `signatures.txt` lists and no table here has is
//! refused at load.

mod affixes;
mod aggregates;
mod args;
mod cache;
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
mod index;
mod json;
pub(crate) mod lookup;
mod numbers;
mod objects;
mod operators;
mod outside;
mod patch;
mod pattern;
mod pointers;
mod regex;
pub(crate) mod schema;
mod semver;
mod sets;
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
pub use cache::fit_caches_to;
pub use cache_stats::{CacheStats, HitCounter};
pub use context::{
    Answer, Builtin, BuiltinError, BuiltinFailure, BuiltinResult, BuiltinTable, Context, PendingAnswer, Reply,
};
pub(crate) use index::{PatternIndex, PatternKind};
pub(super) use operators::join_optional;
pub use time::duration::parse as parse_duration;
pub use time::format_time;

use crate::Value;

pub(crate) const TABLES: &[BuiltinTable] = &[
    affixes::TABLE,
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
    sets::TABLE,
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

/// A builtin made for one call, some of whose arguments are constants. It is still given all of them.
pub(crate) type BoundBuiltin = Box<dyn Fn(&Context, &[Value]) -> BuiltinResult + Send + Sync>;

/// The builtin for a call with these constant arguments, if knowing them saves work. It gives the same answers.
pub(crate) fn bind(name: &str, constants: &[Option<&Value>]) -> Option<BoundBuiltin> {
    match (name, constants) {
        ("glob.match", _) => glob::bind(constants),
        ("json.match_schema", [_, Some(_)]) => Some(schema::bind_matches()),
        ("net.cidr_contains", [Some(outer), ..]) => cidr::bind_contains(outer),
        ("strings.any_prefix_match", [_, Some(ends)]) => affixes::bind(PatternKind::Prefix, ends),
        ("strings.any_suffix_match", [_, Some(ends)]) => affixes::bind(PatternKind::Suffix, ends),
        _ => regex::bind(name, constants),
    }
}

/// Of the cache of compiled patterns, for regular expressions and for globs.
pub fn pattern_cache_stats() -> [CacheStats; 2] {
    pattern::stats()
}

/// What `json.marshal` gives.
pub fn marshal_json(context: &Context, value: &Value) -> BuiltinResult {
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
