//! Discovery: a bundle whose Rego gives the rest of the configuration.
//!
//! It is downloaded, verified and persisted as any bundle is. Planning a version of it means putting its configuration
//! in force, so one that fails at any step is refused, is not persisted, and is tried again.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use regogate_rego::value::{json, without};
use regogate_rego::{Call, Environment, Policy, Value};
use regogate_runtime::config::{ConfigSource, Discovery};
use regogate_runtime::lifecycle::on_large_stack;
use regogate_runtime::policy::{LivePolicy, LoadOptions, Planner, PolicySources};
use tokio::runtime::Handle;

use super::{Instance, Loaded, Switch};

/// How long the bundles of a new configuration have to load. No later one is looked for meanwhile.
const LOAD_LIMIT: Duration = Duration::from_secs(300);

/// Runs for as long as the sidecar does, unless the local settings are wrong.
pub async fn follow(Discovery { source, decision }: Discovery, switch: Arc<Switch>) -> anyhow::Result<()> {
    let runtime = Handle::current();
    let name = source.name.clone();
    let environment = switch.current().api.environment.clone();
    let configurer = Configurer { decision, environment, switch: switch.clone(), runtime: runtime.clone() };
    let loading = LoadOptions { gate: None, is_candidate: true, bundles: vec![source], ..LoadOptions::default() };
    let mut sources = PolicySources::default();
    sources.paths.version = switch.shared.settings.paths.version;
    // A persisted copy is put in force within this call.
    let start = move || {
        let _entered = runtime.enter();
        LivePolicy::start_with(sources, loading, configurer)
    };
    let bundle = tokio::task::spawn_blocking(|| on_large_stack(start)).await???;
    bundle.on_status(|mut status| switch.current().policy.set_discovery_status(status.bundles.remove(&name))).await;
    Ok(())
}

struct Configurer {
    decision: Vec<String>,
    /// Of the local configuration.
    environment: Arc<Environment>,
    switch: Arc<Switch>,
    runtime: Handle,
}

impl Planner for Configurer {
    type Plan = ();

    fn plan(&mut self, policy: &Policy) -> anyhow::Result<()> {
        let _entered = self.runtime.enter();
        let discovered = self.evaluate(policy)?;
        let applying = self.switch.shared.stopping.run_until_cancelled(self.apply(discovered));
        self.runtime.block_on(applying).context("the process is stopping")?
    }

    fn plan_waiting(&mut self, _: &Policy) -> anyhow::Result<()> {
        Ok(())
    }
}

impl Configurer {
    fn evaluate(&self, policy: &Policy) -> anyhow::Result<serde_json::Value> {
        let document =
            policy.document(&self.decision).evaluate_here(&Value::Undefined, &self.environment, Call::default())?;
        let mut document = document
            .ok_or_else(|| anyhow!("the configuration is undefined: there is no data.{}", self.decision.join(".")))?;
        if self.decision.is_empty() {
            // That is where a bundle's own manifest is.
            document = without(&document, &["system"]);
        }
        Ok(serde_json::from_str(&json::to_string(&document))?)
    }

    async fn apply(&self, discovered: serde_json::Value) -> anyhow::Result<()> {
        let shared = &self.switch.shared;
        let former = self.switch.current();
        let origin = ConfigSource { discovered: Some(discovered), ..shared.settings.config.clone() };
        let config = origin.load()?;
        if config.document == former.config.document && !former.awaits_discovery {
            return Ok(());
        }
        config.log_warnings();
        let loaded = Loaded::new(shared, origin, config, Some(&former))?;
        // The first has nothing to displace. In force, it reports on its bundles and goes on asking for them.
        if !former.awaits_discovery {
            let settled = tokio::time::timeout(LOAD_LIMIT, loaded.policy.ready_or_failed()).await;
            let settled = settled.map_err(|_| anyhow!("the configuration's bundles did not load in {LOAD_LIMIT:?}"))?;
            settled.map_err(|failure| anyhow!("the configuration's policy does not load: {}", failure.message))?;
        }
        let next = Instance::start(shared, loaded).await?;
        next.policy.set_discovery_status(former.policy.status().discovery);
        let path = next.config.deciding.path.join("/");
        let dry_run = next.is_dry_run();
        let grpc = self.switch.replace(next).await?;
        tracing::info!(%grpc, path, "dry-run" = dry_run, "Discovery update processed successfully.");
        Ok(())
    }
}
