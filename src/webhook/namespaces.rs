//! Namespaces, read from the API server for each review that needs one, so that a new label counts at once.

use std::time::Duration;

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, Config};

use crate::rego::Value;
use crate::rego::value::json;
use crate::telemetry::Throttle;

/// Leaves time to answer within the API server's default timeout.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Namespaces {
    api: Api<Namespace>,
    log: Throttle,
}

impl Namespaces {
    pub async fn connect() -> anyhow::Result<Self> {
        let config = Config::infer().await.context("--look-up-namespaces needs a service account or KUBECONFIG")?;
        Ok(Self { api: Api::all(Client::try_from(config)?), log: Throttle::default() })
    }

    /// `None` if it cannot be read, which is logged.
    pub async fn get(&self, name: &str) -> Option<Value> {
        let read = self.read(name).await;
        if let Err(error) = &read
            && let Some(suppressed) = self.log.admit()
        {
            tracing::error!(namespace = name, suppressed, err = format!("{error:#}"), "Cannot read a Namespace.");
        }
        read.ok()
    }

    async fn read(&self, name: &str) -> anyhow::Result<Value> {
        // The name is the caller's text, and becomes part of a URL.
        let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        ensure!(is_name && (1..=63).contains(&name.len()), "no Namespace can have that name");
        let found = tokio::time::timeout(PATIENCE, self.api.get(name)).await.context("the API server is slow")??;
        Ok(json::parse(&serde_json::to_vec(&found)?)?)
    }
}
