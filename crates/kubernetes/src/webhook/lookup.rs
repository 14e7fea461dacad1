//! Objects that are read from the API server for each review that needs one, so that an edit counts at once.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::api::ListParams;
use kube::{Api, Client, Config};
use regogate_rego::Value;
use regogate_rego::value::json;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Leaves time to answer within the API server's default timeout.
const TIMEOUT: Duration = Duration::from_secs(3);
/// Each ConfigMap may hold 1 MiB.
const PAGE_SIZE: u32 = 25;

pub struct ClusterReader(Client);

impl ClusterReader {
    /// `flag` is what asks for it.
    pub async fn connect(flag: &str) -> anyhow::Result<Self> {
        let config = Config::infer().await.with_context(|| format!("{flag} needs a service account or KUBECONFIG"))?;
        Ok(Self(Client::try_from(config)?))
    }

    /// That of the service account, or of the kubeconfig's context.
    pub fn own_namespace(&self) -> &str {
        self.0.default_namespace()
    }

    pub async fn namespace_names(&self, selector: &str) -> anyhow::Result<BTreeSet<String>> {
        let found =
            Api::<Namespace>::all(self.0.clone()).list_metadata(&ListParams::default().labels(selector)).await?;
        Ok(found.into_iter().filter_map(|namespace| namespace.metadata.name).collect())
    }

    /// What `pick` makes of each ConfigMap of the namespace. Only one page of them is held at a time.
    pub async fn pick_configmaps<T>(
        &self,
        namespace: &str,
        pick: impl Fn(&Value) -> Option<T>,
    ) -> anyhow::Result<Vec<T>> {
        let api = Api::<ConfigMap>::namespaced(self.0.clone(), namespace_name(namespace)?);
        let mut request = ListParams::default().limit(PAGE_SIZE);
        let mut picked = Vec::new();
        loop {
            let page = api.list(&request).await?;
            for object in &page.items {
                picked.extend(pick(&as_value(object)?));
            }
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => request = request.continue_token(&token),
                None => return Ok(picked),
            }
        }
    }

    pub async fn namespace(&self, name: &str) -> anyhow::Result<Value> {
        let found = get(Api::<Namespace>::all(self.0.clone()), namespace_name(name)?).await?;
        found.context("it does not exist")
    }

    /// `name` is from the webhook's own flags.
    pub async fn configmap(&self, namespace: &str, name: &str) -> anyhow::Result<Option<Value>> {
        get(Api::<ConfigMap>::namespaced(self.0.clone(), namespace_name(namespace)?), name).await
    }
}

/// The name is the caller's text, and becomes part of a URL.
fn namespace_name(name: &str) -> anyhow::Result<&str> {
    let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    ensure!(is_name && (1..=63).contains(&name.len()), "no Namespace can have that name");
    Ok(name)
}

async fn get<K: Clone + Debug + DeserializeOwned + Serialize>(
    api: Api<K>,
    name: &str,
) -> anyhow::Result<Option<Value>> {
    let found = tokio::time::timeout(TIMEOUT, api.get_opt(name)).await.context("the API server is slow")??;
    found.as_ref().map(as_value).transpose()
}

fn as_value(object: &impl Serialize) -> anyhow::Result<Value> {
    Ok(json::parse(&serde_json::to_vec(object)?)?)
}
