//! Metrics in Prometheus's text format. Each module registers its own, and keeps the handles.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeGaugeValue, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
pub use prometheus_client::metrics::counter::Counter;
pub use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

/// The names and values of one series' labels.
pub type Labels = Vec<(&'static str, String)>;

/// All that `/metrics` shows.
#[derive(Default)]
pub struct Metrics(Registry);

impl Metrics {
    /// The format that OPA serves. OpenMetrics has no counter named like OPA-Envoy's `error_counter`.
    pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

    /// A counter named `name` and `_total`.
    pub fn counter(&mut self, name: &str, help: &'static str) -> Counter {
        let name = format!("{name}_total");
        let counter = Counter::default();
        let read = counter.clone();
        self.on_scrape(move |scrape| scrape.counter(&name, help, read.get()));
        counter
    }

    /// A counter for each value of one label.
    pub fn counters<const N: usize>(
        &mut self,
        name: &str,
        help: &'static str,
        label: &'static str,
        values: [&'static str; N],
    ) -> [Counter; N] {
        let name = format!("{name}_total");
        let counters = values.map(|_| Counter::default());
        let read = counters.clone();
        self.on_scrape(move |scrape| {
            let series = values.iter().zip(&read).map(|(value, count)| (vec![(label, value.to_string())], count.get()));
            scrape.counters(&name, help, series)
        });
        counters
    }

    /// Adds values that are read when they are asked for.
    pub fn on_scrape(&mut self, read: impl Fn(&mut Scrape) -> fmt::Result + Send + Sync + 'static) {
        self.0.register_collector(Box::new(ScrapeCollector(read)));
    }

    /// The page, in the format of [`Metrics::CONTENT_TYPE`].
    pub fn render(&self) -> Result<String, fmt::Error> {
        let mut page = String::new();
        text::encode_registry(&mut page, &self.0).map(|()| page)
    }
}

/// One request for the metrics. Names are written as they are given.
pub struct Scrape<'a>(DescriptorEncoder<'a>);

impl Scrape<'_> {
    /// Writes a gauge with no labels.
    pub fn gauge(&mut self, name: &str, help: &str, value: impl EncodeGaugeValue) -> fmt::Result {
        self.0.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
    }

    /// Writes a counter with no labels.
    pub fn counter(&mut self, name: &str, help: &str, value: impl EncodeGaugeValue) -> fmt::Result {
        self.0.encode_descriptor(name, help, None, MetricType::Counter)?.encode_gauge(&value)
    }

    /// Writes a gauge with several series.
    pub fn gauges<V: EncodeGaugeValue>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, V)>,
    ) -> fmt::Result {
        self.numbers(name, help, MetricType::Gauge, series)
    }

    /// Writes a counter with several series.
    pub fn counters(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, u64)>) -> fmt::Result {
        self.numbers(name, help, MetricType::Counter, series)
    }

    /// Writes a histogram with several series.
    pub fn histograms<'h>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, &'h Histogram)>,
    ) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        series.into_iter().try_for_each(|(labels, histogram)| histogram.encode(metric.encode_family(&labels)?))
    }

    fn numbers<V: EncodeGaugeValue>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        series: impl IntoIterator<Item = (Labels, V)>,
    ) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, kind)?;
        series.into_iter().try_for_each(|(labels, value)| metric.encode_family(&labels)?.encode_gauge(&value))
    }
}

struct ScrapeCollector<F>(F);

impl<F> fmt::Debug for ScrapeCollector<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Reader")
    }
}

impl<F: Fn(&mut Scrape) -> fmt::Result + Send + Sync + 'static> Collector for ScrapeCollector<F> {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        self.0(&mut Scrape(encoder))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_value_stays_text() {
        let mut metrics = Metrics::default();
        metrics.counters("drops", "Drops.", "why", ["a\"} 1\nb"])[0].inc();
        let page = metrics.render().unwrap();
        assert_eq!(
            page,
            "# HELP drops_total Drops.\n# TYPE drops_total counter\ndrops_total{why=\"a\\\"} 1\\nb\"} 1\n"
        );
    }
}
