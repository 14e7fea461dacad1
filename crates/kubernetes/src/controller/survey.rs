//! Asks every sidecar what it enforces, for the same counts that `kubectl regogate status` prints.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::{StreamExt, stream};
use reqwest::redirect::Policy;

use super::Controller;
use super::metrics::SurveyCounts;
use crate::status::{self, MAX_PAGE_BYTES, Report, SCRAPE_TIMEOUT, Subject, Wiring};

const SHORTEST_PAUSE: Duration = Duration::from_secs(10);
/// A large mesh is surveyed less often: once a minute for 5,000 pods.
const PAUSE_FOR_EACH_POD: Duration = Duration::from_millis(12);
const SCRAPES_AT_ONCE: usize = 32;

pub async fn run(controller: Arc<Controller>) -> anyhow::Result<()> {
    let builder = reqwest::Client::builder().tls_certs_only([]).no_proxy().no_gzip().redirect(Policy::none());
    let http = builder.pool_max_idle_per_host(0).timeout(SCRAPE_TIMEOUT).build()?;
    while !controller.state().is_listed() {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let mut logged = Vec::new();
    loop {
        let (subjects, mut wiring) = {
            let inventory = &controller.state().inventory;
            (status::subjects(inventory, &controller.installation), Wiring::of(inventory, &controller.installation))
        };
        wiring.check_istio(&controller.client, &controller.installation, &subjects).await;
        let faults: Vec<_> = wiring.faults.iter().map(|fault| fault.message.clone()).collect();
        for fault in faults.iter().filter(|fault| !logged.contains(*fault)) {
            tracing::warn!(fault, "The wiring is broken.");
        }
        logged = faults;

        let pause = SHORTEST_PAUSE.max(PAUSE_FOR_EACH_POD.saturating_mul(subjects.len() as u32));
        let pods = count(&http, subjects, &wiring).await;
        controller
            .metrics
            .publish(SurveyCounts { pods, faults: wiring.faults.iter().map(|fault| fault.part).collect() });
        tokio::time::sleep(pause).await;
    }
}

async fn count(
    http: &reqwest::Client,
    subjects: Vec<Subject>,
    wiring: &Wiring,
) -> BTreeMap<(String, status::PodState, bool), u64> {
    let assess = |subject: Subject| async move {
        let report = if subject.has_report() { Some(scrape(http, &subject).await) } else { None };
        subject.assess(report.as_ref(), wiring)
    };
    let mut statuses = stream::iter(subjects).map(assess).buffer_unordered(SCRAPES_AT_ONCE);
    let mut counts = BTreeMap::new();
    while let Some(status) = statuses.next().await {
        *counts.entry((status.namespace, status.state, status.current)).or_default() += 1;
    }
    counts
}

async fn scrape(http: &reqwest::Client, subject: &Subject) -> anyhow::Result<Report> {
    let address = subject.metrics_address().context("it has no address")?;
    let mut response = http.get(format!("http://{address}/metrics")).send().await?.error_for_status()?;
    let mut page = Vec::new();
    while page.len() < MAX_PAGE_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        page.extend(chunk);
    }
    Report::parse(&page)
}
