//! The two kinds of object that hold the certificate: its Secret, and the configurations that trust it.

use anyhow::Context;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration, WebhookClientConfig,
};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, ApiResource, DynamicObject, Patch, PatchParams};
use kube::{Client, Config};
use serde::Deserialize;
use serde_json::json;

use super::Managed;
use super::secret::Data;

const MANAGER: &str = "regogate-webhook";

pub struct Cluster {
    secrets: Api<Secret>,
    pub secret: String,
    configurations: Vec<(Api<DynamicObject>, String)>,
}

/// A webhook configuration of any kind, as it was read.
pub struct Configuration {
    api: Api<DynamicObject>,
    name: String,
    version: Option<String>,
    pub webhooks: Vec<Webhook>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Webhook {
    name: String,
    client_config: WebhookClientConfig,
}

impl Cluster {
    pub async fn connect(managed: Managed) -> anyhow::Result<Self> {
        let config = Config::infer().await.context("--certificate-secret needs a service account or KUBECONFIG")?;
        let client = Client::try_from(config)?;
        let mut configurations = Vec::new();
        for (kind, names) in [
            (ApiResource::erase::<MutatingWebhookConfiguration>(&()), managed.mutating_webhooks),
            (ApiResource::erase::<ValidatingWebhookConfiguration>(&()), managed.validating_webhooks),
        ] {
            configurations.extend(names.into_iter().map(|name| (Api::all_with(client.clone(), &kind), name)));
        }
        Ok(Self { secrets: Api::default_namespaced(client), secret: managed.secret, configurations })
    }

    /// Those that exist.
    pub async fn configurations(&self) -> anyhow::Result<Vec<Configuration>> {
        let mut found = Vec::new();
        for (api, name) in &self.configurations {
            let Some(object) = api.get_opt(name).await.map_err(brief)? else { continue };
            let webhooks = object.data.get("webhooks").map(Vec::deserialize).transpose()?.unwrap_or_default();
            let version = object.metadata.resource_version;
            found.push(Configuration { api: api.clone(), name: name.clone(), version, webhooks });
        }
        Ok(found)
    }

    /// Creates it empty if it is missing. That is done by applying, which RBAC can limit to one name, and
    /// which leaves alone what another replica has just written.
    pub async fn read_secret(&self) -> anyhow::Result<Secret> {
        if let Some(secret) = self.secrets.get_opt(&self.secret).await.map_err(brief)? {
            return Ok(secret);
        }
        let empty = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": self.secret}});
        self.secrets.patch(&self.secret, &PatchParams::apply(MANAGER), &Patch::Apply(empty)).await.map_err(brief)
    }

    /// Fails with [`WriteConflictError`] if the Secret is no longer as it was `read`.
    pub async fn write_secret(&self, read: &Secret, data: Data) -> anyhow::Result<()> {
        let patch = json!({"metadata": {"resourceVersion": read.metadata.resource_version}, "data": data});
        self.secrets.patch(&self.secret, &as_manager(), &Patch::Merge(patch)).await.map(drop).map_err(brief)
    }
}

impl Configuration {
    /// Sets every `caBundle`, and says whether any differed. Fails with [`WriteConflictError`] if the object has changed.
    pub async fn trust(&self, bundle: &str) -> anyhow::Result<bool> {
        let stale = self.webhooks.iter().filter(|webhook| webhook.bundle() != bundle.as_bytes());
        let client_config = json!({"caBundle": ByteString(bundle.into())});
        let webhooks: Vec<_> =
            stale.map(|webhook| json!({"name": webhook.name, "clientConfig": client_config})).collect();
        if webhooks.is_empty() {
            return Ok(false);
        }
        let patch = json!({"metadata": {"resourceVersion": self.version}, "webhooks": webhooks});
        self.api.patch(&self.name, &as_manager(), &Patch::Strategic(patch)).await.map_err(brief)?;
        Ok(true)
    }
}

impl Webhook {
    /// The name that the API server expects in the certificate.
    pub fn host(&self) -> Option<String> {
        if let Some(service) = &self.client_config.service {
            return Some(format!("{}.{}.svc", service.name, service.namespace));
        }
        Some(url::Url::parse(self.client_config.url.as_ref()?).ok()?.host_str()?.trim_matches(['[', ']']).into())
    }

    pub fn bundle(&self) -> &[u8] {
        self.client_config.ca_bundle.as_ref().map_or(&[], |bundle| &bundle.0)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("another writer came first")]
pub struct WriteConflictError;

fn as_manager() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}

fn brief(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) if status.code == http::StatusCode::CONFLICT => WriteConflictError.into(),
        other => crate::mesh::brief(other),
    }
}
