//! `GET /metrics`, and the metrics that are read off other modules' state.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use regogate_rego::builtins::CacheStats;

use regogate_rego_io::{HttpCache, cache_stats, memory, scheduler};
use regogate_runtime::net;
use regogate_runtime::policy::{BundleStatus, LivePolicy, PolicyStatus};
use regogate_runtime::telemetry::{Labels, Metrics, Scrape};

use super::{Api, ApiError};
use crate::authz::CheckPlan;

pub async fn page(State(api): State<Arc<Api>>) -> Result<impl IntoResponse, ApiError> {
    let page: Result<String, _> = api.metrics.iter().map(|part| part.render()).collect();
    Ok(([(header::CONTENT_TYPE, Metrics::CONTENT_TYPE)], page.map_err(ApiError::internal)?))
}

/// Of the policy, its bundles, its caches, the listeners and the work in flight.
pub fn register_state(metrics: &mut Metrics, policy: LivePolicy<CheckPlan>, responses: Arc<HttpCache>) {
    metrics.on_scrape(move |scrape| {
        let status = policy.status();
        let dry_run = policy.snapshot().plan.enforcement().is_dry_run();
        scrape.gauge("regogate_dry_run", "1 if the policy's denials are let through.", u64::from(dry_run))?;
        scrape.gauge("regogate_connections", "Open connections, on all ports.", net::open_connections())?;
        let help = "Connections closed for being past the limit.";
        scrape.counter("regogate_connections_refused_total", help, net::refused_connections())?;
        let help = "Evaluations on an evaluator thread: running, queued or waiting for the network.";
        scrape.gauge("regogate_evaluations_offloaded", help, scheduler::offloaded() as u64)?;
        let help = "What requests in flight hold of the memory budget.";
        scrape.gauge("regogate_memory_reserved_bytes", help, memory::in_flight() as u64)?;
        loading(scrape, &status)?;
        bundles(scrape, &status)?;
        caches(scrape, &cache_stats(&responses))
    });
}

fn label(name: &'static str, value: &str) -> Labels {
    vec![(name, value.into())]
}

fn loading(scrape: &mut Scrape, status: &PolicyStatus) -> fmt::Result {
    scrape.gauge("regogate_policy_ready", "1 once a policy is active.", u64::from(status.ready))?;
    scrape.gauges("regogate_policy_info", "The active revision.", [(label("revision", &status.revision), 1)])?;
    let age = status.loaded_at.elapsed().unwrap_or_default().as_secs_f64();
    scrape.gauge("regogate_policy_age_seconds", "Time since the active policy was loaded.", age)?;
    scrape.gauge("regogate_policy_load_seconds", "How long it took to load.", status.load_time.as_secs_f64())?;
    let reloads = [(label("result", "loaded"), status.reloads), (label("result", "refused"), status.failed_reloads)];
    scrape.counters("regogate_policy_reloads_total", "Versions of the policy after the first.", reloads)?;
    let help = "1 while the latest files or bundle could not be loaded.";
    scrape.gauge("regogate_policy_load_failing", help, u64::from(status.last_error.is_some()))?;
    let mut tests: Vec<_> = status.last_error.iter().flat_map(|error| &error.failing_tests).collect();
    tests.extend(&status.failing_tests);
    tests.sort();
    tests.dedup();
    let tests = tests.into_iter().map(|name| (label("test", name), 1));
    scrape.gauges("regogate_policy_failing_test", "Tests that fail in the active or the latest version.", tests)
}

fn caches(scrape: &mut Scrape, caches: &[CacheStats]) -> fmt::Result {
    let each = |read: fn(&CacheStats) -> u64| caches.iter().map(move |cache| (label("cache", cache.name), read(cache)));
    scrape.gauges("regogate_cache_entries", "Entries in each cache of the builtins.", each(|cache| cache.entries))?;
    scrape.counters("regogate_cache_hits_total", "Look-ups that found an entry.", each(|cache| cache.hits))?;
    scrape.counters("regogate_cache_misses_total", "Look-ups that found none.", each(|cache| cache.misses))
}

fn bundles(scrape: &mut Scrape, status: &PolicyStatus) -> fmt::Result {
    let all = || status.bundles.values().map(|bundle| (label("name", &bundle.name), bundle));
    let revision =
        |(labels, bundle): (Labels, &BundleStatus)| ([labels, label("revision", &bundle.active_revision)].concat(), 1);
    scrape.gauges("regogate_bundle_info", "Each bundle's active revision.", all().map(revision))?;
    let failing = all().map(|(labels, bundle)| (labels, u64::from(bundle.code.is_some())));
    scrape.gauges("regogate_bundle_failing", "1 while the last attempt at a bundle has failed.", failing)?;
    let since_epoch = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    let heard = all().filter_map(|(labels, bundle)| Some((labels, since_epoch(bundle.last_successful_request?))));
    scrape.gauges("regogate_bundle_last_success_timestamp_seconds", "When its service last answered.", heard)
}
