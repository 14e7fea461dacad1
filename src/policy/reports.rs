//! OPA's status reports: the state of each bundle, sent whenever it changes.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch;

use super::Status;
use super::status::Board;
use crate::config::PLUGIN_NAME;
use crate::config::bundles::Reports;
use crate::services::{Backoff, Client};
use crate::telemetry::write_line;

const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// Changes that come closer together than this make one report.
const SETTLE: Duration = Duration::from_millis(50);

/// Only the latest state is ever sent, so a server that is down costs no memory.
pub async fn send(settings: Reports, labels: Value, mut board: watch::Receiver<Board>) {
    let client = settings.service.map(Client::new);
    let resource = format!("status/{}", settings.partition);
    let (mut backoff, mut is_news) = (Backoff::default(), true);
    loop {
        tokio::time::sleep(SETTLE).await;
        is_news |= board.has_changed().unwrap_or(false);
        let report = report(&labels, &board.borrow_and_update().status());
        if settings.console && std::mem::take(&mut is_news) {
            write_to_console(report.clone());
        }
        if let Some(client) = &client
            && let Err(error) =
                client.post(&resource, &[("content-type", "application/json")], report.to_string().into()).await
        {
            tracing::error!(service = client.name(), err = %error, "The status report was not delivered.");
            tokio::time::sleep(backoff.next(LONGEST_RETRY)).await;
            continue;
        }
        if board.changed().await.is_err() {
            return;
        }
        (backoff, is_news) = (Backoff::default(), true);
    }
}

fn write_to_console(mut report: Value) {
    let time = format!("{:.0}", jiff::Timestamp::now());
    let framing = [("level", "info"), ("msg", "Status Log"), ("time", &time), ("type", "openpolicyagent.org/status")];
    if let Value::Object(members) = &mut report {
        members.extend(framing.map(|(name, text)| (name.into(), text.into())));
    }
    write_line(report.to_string().as_bytes());
}

fn report(labels: &Value, status: &Status) -> Value {
    let state = |is_ready| json!({"state": if is_ready { "OK" } else { "NOT_READY" }});
    let plugins = json!({"bundle": state(status.ready), "status": state(true), PLUGIN_NAME: state(true)});
    json!({"labels": labels, "bundles": status.bundles, "plugins": plugins})
}
