//! Flags for which webhooks are served, and by which policies.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgAction, Args, value_parser};

use crate::gatekeeper;
use crate::policy::Paths;
use crate::webhook::{CheckLimits, ConfigMaps, Injection, Validation, Webhooks};

#[derive(Args)]
pub struct Policies {
    /// Rego and data files, or folders of them, that replace the built-in injection policy
    paths: Vec<String>,
    /// Base names to leave out of every folder
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    ignore: Vec<String>,
    #[command(flatten)]
    sidecar: Sidecar,
    #[command(flatten)]
    configmaps: Checks,
    #[command(flatten)]
    cluster: Cluster,
}

#[derive(Args)]
#[command(next_help_heading = "Injected sidecar")]
struct Sidecar {
    /// Its image
    #[arg(long, default_value = concat!("regogate:", env!("CARGO_PKG_VERSION")))]
    image: String,
    /// Its imagePullPolicy
    #[arg(long, value_name = "POLICY", value_parser = ["Always", "IfNotPresent", "Never"])]
    image_pull_policy: Option<String>,
    /// A Secret to add to each pod's imagePullSecrets
    #[arg(long, value_name = "NAME")]
    image_pull_secret: Vec<String>,
    /// With false it is an ordinary container, as Kubernetes before 1.29 needs
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    native_sidecar: bool,
    /// The value for pods that have no annotation regogate.io/NAME, such as memory-limit=512Mi
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    pod_default: Vec<(String, String)>,
}

#[derive(Args)]
#[command(next_help_heading = "Policy ConfigMaps")]
struct Checks {
    /// Serve /validate-configmap, which refuses a policy that does not compile or fails its tests
    #[arg(long)]
    validate_configmaps: bool,
    /// The decision that a policy must define, unless it has the annotation regogate.io/decision
    #[arg(long, value_name = "PATH", default_value = "istio/authz/allow", value_parser = NonEmptyStringValueParser::new())]
    configmap_decision: String,
    /// How long one check may take, and how long it may wait for its turn
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = value_parser!(u64).range(1..=30))]
    configmap_time_limit: u64,
    /// The memory of one check
    #[arg(long, value_name = "MIB", default_value_t = 320, value_parser = value_parser!(u64).range(192..=65_536))]
    configmap_memory_limit: u64,
    /// How many checks may run at once
    #[arg(long, value_name = "COUNT", default_value_t = 2, value_parser = value_parser!(u8).range(1..=32))]
    configmap_concurrency: u8,
}

#[derive(Args)]
#[command(next_help_heading = "Cluster policies")]
struct Cluster {
    /// Rego and data files, or folders, whose `deny` and `warn` rules answer /validate
    #[arg(long, value_name = "PATH")]
    admission_policy: Vec<String>,
    /// A package that holds those rules [default: kubernetes.admission]
    #[arg(long, value_name = "PACKAGE", value_delimiter = ',', requires = "admission_policy")]
    admission_package: Vec<String>,
    /// Files or folders of Gatekeeper's ConstraintTemplates and Constraints, which answer /v1/admit
    #[arg(long, value_name = "PATH")]
    gatekeeper_policy: Vec<PathBuf>,
    /// Files or folders of Kubernetes objects, for their data.inventory
    #[arg(long, value_name = "PATH", requires = "gatekeeper_policy")]
    gatekeeper_inventory: Vec<PathBuf>,
    /// Read the Namespace that a Constraint needs from the API server, rather than from the inventory
    #[arg(long)]
    look_up_namespaces: bool,
    /// Rego and data files, or folders, whose package k8s.authz answers /authorize
    #[arg(long, value_name = "PATH")]
    authorization_policy: Vec<String>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.trim_start_matches("regogate.io/").into(), value.into()))
}

impl Policies {
    pub fn webhooks(self) -> Webhooks {
        let Self { paths, ignore, sidecar, configmaps, cluster } = self;
        let to_load = |paths| Paths { paths, ignore: ignore.clone() };
        let if_any = |paths: Vec<String>| (!paths.is_empty()).then(|| to_load(paths));
        let injection = Injection {
            image: sidecar.image,
            image_pull_policy: sidecar.image_pull_policy,
            image_pull_secrets: sidecar.image_pull_secret,
            native_sidecar: sidecar.native_sidecar,
            pod_defaults: sidecar.pod_default.into_iter().collect(),
        };
        Webhooks {
            configmaps: configmaps.validate_configmaps.then(|| ConfigMaps {
                name: injection.pod_defaults.get("policy-configmap").cloned().unwrap_or("opa-policy".into()),
                decision: configmaps.configmap_decision,
                limits: CheckLimits {
                    time: Duration::from_secs(configmaps.configmap_time_limit),
                    mebibytes: configmaps.configmap_memory_limit,
                },
                concurrency: configmaps.configmap_concurrency.into(),
            }),
            injection_policy: to_load(paths),
            injection,
            validation: if_any(cluster.admission_policy)
                .map(|paths| Validation { paths, packages: cluster.admission_package }),
            gatekeeper: (!cluster.gatekeeper_policy.is_empty()).then(|| gatekeeper::Sources {
                policies: cluster.gatekeeper_policy,
                inventory: cluster.gatekeeper_inventory,
                ignore: ignore.clone(),
                looks_up_namespaces: cluster.look_up_namespaces,
            }),
            authorization: if_any(cluster.authorization_policy),
        }
    }
}
