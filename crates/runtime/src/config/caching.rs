//! The `caching` section.

use super::section::Section;

/// The size of `http.send`'s cache, if one is set. Zero is OPA's "no limit", and here means the default.
pub fn read(mut caching: Section) -> Option<u64> {
    let mut responses = caching.section("inter_query_builtin_cache");
    let is_zero = responses.get("max_size_bytes").is_some_and(|size| size == 0 || size == "0");
    let max_bytes = if is_zero { None } else { responses.size("max_size_bytes") };
    // These tune how OPA's caches evict. Ours keep to their bounds without them.
    responses.get("forced_eviction_threshold_percentage");
    responses.get("stale_entry_eviction_period_seconds");
    caching.get("inter_query_builtin_value_cache");
    responses.finish();
    caching.finish();
    max_bytes.map(|bytes| bytes as u64)
}

#[cfg(test)]
mod tests {
    use crate::config::ConfigSource;

    #[test]
    fn reads_the_size_of_the_response_cache() {
        let read = |size| {
            let text = format!("caching: {{inter_query_builtin_cache: {{max_size_bytes: {size}}}}}");
            ConfigSource::default().parse(&text).map(|config| (config.http_cache_bytes, config.warnings.len()))
        };
        assert_eq!(read("1000").unwrap(), (Some(1000), 0));
        assert_eq!(read("0").unwrap(), (None, 0));
        assert!(read("10MB").unwrap_err().to_string().contains("max_size_bytes"));
    }
}
