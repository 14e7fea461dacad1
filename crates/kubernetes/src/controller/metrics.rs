//! The controller's part of `/metrics`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use regogate_runtime::telemetry::{Counter, Metrics, Scrape};

use super::Controller;
use crate::status::{PodState, WiringPart};

#[derive(Default)]
pub struct ControllerMetrics {
    pub pod_writes: WriteCounters,
    pub configmap_writes: WriteCounters,
    pub watch_errors: Counter,
    /// The last survey, and its time in seconds since 1970.
    survey: Mutex<(SurveyCounts, i64)>,
}

#[derive(Default)]
pub struct WriteCounters {
    pub written: Counter,
    /// Another writer came first, or the object is gone.
    pub stale: Counter,
    pub failed: Counter,
}

#[derive(Default)]
pub struct SurveyCounts {
    /// By namespace, state, and whether they are current.
    pub pods: BTreeMap<(String, PodState, bool), u64>,
    pub faults: Vec<WiringPart>,
}

pub fn register(controller: Arc<Controller>, page: &mut Metrics) {
    page.on_scrape(move |scrape| {
        let queued = controller.state().queue.len() as u64;
        scrape.gauge("regogate_controller_queued_jobs", "Pods and ConfigMaps that may still need a write.", queued)?;
        controller.metrics.write_counters(scrape)?;
        controller.metrics.write_survey(scrape)
    });
}

impl ControllerMetrics {
    pub fn publish(&self, counts: SurveyCounts) {
        *self.survey.lock().unwrap_or_else(PoisonError::into_inner) = (counts, jiff::Timestamp::now().as_second());
    }

    fn write_counters(&self, scrape: &mut Scrape) -> fmt::Result {
        let kinds = [("pod", &self.pod_writes), ("configmap", &self.configmap_writes)];
        let writes = kinds.into_iter().flat_map(|(kind, counters)| {
            let outcomes = [("written", &counters.written), ("stale", &counters.stale), ("failed", &counters.failed)];
            outcomes.map(|(outcome, count)| (vec![("kind", kind.into()), ("outcome", outcome.into())], count.get()))
        });
        scrape.counters("regogate_controller_writes_total", "Writes to the API server.", writes)?;
        scrape.counter("regogate_controller_watch_errors_total", "Interrupted watches.", self.watch_errors.get())
    }

    fn write_survey(&self, scrape: &mut Scrape) -> fmt::Result {
        let (counts, time) = &*self.survey.lock().unwrap_or_else(PoisonError::into_inner);
        let pods = counts.pods.iter().map(|((namespace, state, current), count)| {
            // Prometheus gives the label `namespace` to the webhook's own.
            let labels = vec![
                ("pod_namespace", namespace.clone()),
                ("state", state.name().into()),
                ("current", current.to_string()),
            ];
            (labels, *count)
        });
        scrape.gauges("regogate_pods", "Pods in labelled namespaces, by what they enforce.", pods)?;
        let faults = WiringPart::ALL.map(|part| {
            let count = counts.faults.iter().filter(|found| **found == part).count() as u64;
            (vec![("part", part.name().into())], count)
        });
        scrape.gauges("regogate_wiring_faults", "What is missing or wrong between Istio and regogate.", faults)?;
        scrape.gauge("regogate_controller_survey_timestamp_seconds", "When the pods were last counted.", *time)
    }
}
