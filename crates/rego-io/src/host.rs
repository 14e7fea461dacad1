//! The engine as the product runs it.

use std::ffi::OsString;
use std::sync::{Arc, LazyLock};

use regogate_rego::builtins::{CacheStats, pattern_cache_stats};
use regogate_rego::value::bytes::from_bytes;
use regogate_rego::value::object;
use regogate_rego::{Environment, EvalLimits, Host, Printer, Value};

use crate::http::{HttpCache, network};
use crate::{aws, crypto, jwt, memory, scheduler};

/// The host that every policy is compiled for. The allocator that it reads is installed by this same crate, so no
/// program can have one without the other.
pub static HOST: LazyLock<Host> = LazyLock::new(|| {
    let mut host = Host::new(memory::held_by_thread, &[aws::TABLE, crypto::TABLE, jwt::TABLE]);
    host.cpu_time = Some(scheduler::thread_cpu_time);
    host.has_room = memory::has_room;
    regogate_rego::builtins::fit_caches_to(memory::limit().unwrap_or(usize::MAX));
    host
});

/// For a policy that is trusted: it reaches the network, and `opa.runtime()` shows it the process's environment
/// variables and `config`. One evaluation may use all that the memory budget has room for.
pub fn trusted_environment(config: Option<Value>, printer: Printer) -> Environment {
    let text = |text: OsString| from_bytes(text.as_encoded_bytes());
    let variables = object(std::env::vars_os().map(|(name, value)| (text(name), text(value))));
    let facts = [("env", variables), ("version", env!("CARGO_PKG_VERSION").into())];
    let runtime = object(facts.into_iter().chain(config.map(|config| ("config", config))));
    let limits = EvalLimits { memory: memory::budget_bytes(), ..EvalLimits::default() };
    Environment { limits, cpu_deadline: None, runtime, network: Some(network(Arc::default())), printer: Some(printer) }
}

/// Of every cache that builtins keep. It builds no cache that has not been used yet.
pub fn cache_stats(http: &HttpCache) -> Vec<CacheStats> {
    [http.stats()].into_iter().chain(jwt::cache::stats()).chain(pattern_cache_stats()).collect()
}

#[cfg(test)]
mod tests {
    use regogate_rego::builtins::builtin_names;

    use super::*;

    #[test]
    fn only_the_documented_builtins_are_refused() {
        let refused = ["rego."];
        // These are syntax, or what OPA rewrites syntax to.
        let syntax = ["assign", "eq", "print", "internal.print", "internal.test_case"];
        for name in builtin_names().filter(|name| !syntax.contains(name)) {
            let listed = refused.iter().any(|prefix| name.starts_with(prefix));
            assert_eq!(HOST.find(name).is_none(), listed, "{name}");
        }
    }
}
