//! OPA's status reports: the state of each bundle, sent whenever it changes.

use std::time::Duration;

use regogate_rego_io::client::Backoff;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::PolicyStatus;
use super::status::StatusTracker;
use crate::audit::console_line;
use crate::config::PLUGIN_NAME;
use crate::config::bundles::Reports;
use crate::services::ServiceClient;

const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// Changes that come closer together than this make one report.
const SETTLE: Duration = Duration::from_millis(50);

/// Only the latest state is ever sent, so a server that is down costs no memory.
pub async fn send(settings: Reports, labels: Value, mut tracker: watch::Receiver<StatusTracker>) {
    let client = settings.service.map(ServiceClient::new);
    let resource = format!("status/{}", settings.partition);
    let mut backoff = Backoff::up_to(LONGEST_RETRY);
    let mut is_news = true;
    loop {
        tokio::time::sleep(SETTLE).await;
        is_news |= tracker.has_changed().unwrap_or(false);
        let report =
            report(&labels, settings.older_bundle.as_deref(), &tracker.borrow_and_update().status()).to_string();
        if settings.console && std::mem::take(&mut is_news) {
            console_line(&report, "Status Log", "openpolicyagent.org/status");
        }
        if let Some(client) = &client
            && let Err(error) = client.post(&resource, &[("content-type", "application/json")], report.into()).await
        {
            tracing::error!(service = client.name(), err = %error, "The status report was not delivered.");
            tokio::time::sleep(backoff.next_wait()).await;
            continue;
        }
        if tracker.changed().await.is_err() {
            return;
        }
        backoff.reset();
        is_news = true;
    }
}

fn report(labels: &Value, older_bundle: Option<&str>, status: &PolicyStatus) -> Value {
    let state = |is_ready| json!({"state": if is_ready { "OK" } else { "NOT_READY" }});
    let is_discovered = status.discovery.as_ref().is_none_or(|bundle| bundle.last_successful_activation.is_some());
    let plugins = json!({
        "bundle": state(status.ready),
        "discovery": state(is_discovered),
        "status": state(true),
        PLUGIN_NAME: state(true),
    });
    let mut report = json!({"labels": labels, "bundles": status.bundles, "plugins": plugins});
    if let (Some(members), Some(older)) =
        (report.as_object_mut(), older_bundle.and_then(|name| status.bundles.get(name)))
    {
        members.insert("bundle".into(), json!(older));
    }
    if let Some((members, discovery)) = report.as_object_mut().zip(status.discovery.as_ref()) {
        members.insert("discovery".into(), json!(discovery));
    }
    report
}
