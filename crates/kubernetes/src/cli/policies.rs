//! Flags for which webhooks are served, and by which policies.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgAction, Args, value_parser};
use regogate_rego::RegoVersion;
use regogate_runtime::policy::PolicyPaths;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::gatekeeper;
use crate::webhook::{CheckLimits, ConfigMaps, ExemptNamespaces, Gateway, Injection, Mounts, Validation, Webhooks};

#[derive(Args)]
pub struct PolicyFlags {
    /// Rego and data files, or folders of them, that replace the built-in injection policy
    paths: Vec<String>,
    /// Base names to leave out of every folder
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    ignore: Vec<String>,
    /// The ConfigMap, in the webhook's own namespace, of the baseline that every sidecar is to enforce
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    baseline_configmap: Option<String>,
    #[command(flatten)]
    sidecar: SidecarArgs,
    #[command(flatten)]
    configmaps: ConfigMapArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Injected sidecar")]
struct SidecarArgs {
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
    /// The pods of a gateway that asks the shared authorizer, which get no sidecar
    #[arg(long, value_name = "NAMESPACE:LABEL=VALUE,...", value_parser = gateway)]
    gateway: Vec<Gateway>,
    /// The settings that hold where a pod's config.yaml has none of its own
    #[arg(long, value_name = "JSON", value_parser = json::<Map<String, Value>>)]
    sidecar_config: Option<Map<String, Value>>,
    /// One more of its `env`, as in a pod's specification
    #[arg(long, value_name = "JSON", value_parser = named)]
    sidecar_env: Vec<Value>,
    /// One more of its pod's `volumes`
    #[arg(long, value_name = "JSON", value_parser = named)]
    sidecar_volume: Vec<Value>,
    /// One more of its `volumeMounts`
    #[arg(long, value_name = "JSON", value_parser = named)]
    sidecar_volume_mount: Vec<Value>,
}

#[derive(Args)]
#[command(next_help_heading = "Policy and configuration ConfigMaps")]
struct ConfigMapArgs {
    /// Serve /validate-configmap, which refuses a policy or configuration that would not load
    #[arg(long)]
    validate_configmaps: bool,
    /// Check a policy with the stored configuration and the reverse, reading them from the API server
    #[arg(long, requires = "validate_configmaps")]
    look_up_configmaps: bool,
    /// The namespace of the shared authorizer, whose ConfigMaps are checked too
    #[arg(long, value_name = "NAME", requires = "validate_configmaps")]
    authorizer_namespace: Option<String>,
    /// Its policy
    #[arg(long, value_name = "NAME", default_value = "opa-policy")]
    authorizer_policy_configmap: String,
    /// Its configuration
    #[arg(long, value_name = "NAME", requires = "authorizer_namespace")]
    authorizer_config_configmap: Option<String>,
    /// The settings that hold where that has none of its own
    #[arg(long, value_name = "JSON", value_parser = json::<Map<String, Value>>, requires = "authorizer_namespace")]
    authorizer_config: Option<Map<String, Value>>,
    /// It is sent request bodies, so a policy that reads them gets no warning
    #[arg(long, requires = "authorizer_namespace")]
    authorizer_gets_bodies: bool,
    /// The decision that a policy must define, unless its configuration or annotation names another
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
struct ClusterArgs {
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
    /// A namespace that may have the label admission.gatekeeper.sh/ignore, as /v1/admitlabel answers
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    exempt_namespace: Vec<String>,
    /// The start of such namespaces' names
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    exempt_namespace_prefix: Vec<String>,
    /// The end of such namespaces' names
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    exempt_namespace_suffix: Vec<String>,
    /// Rego and data files, or folders, whose package k8s.authz answers /authorize
    #[arg(long, value_name = "PATH")]
    authorization_policy: Vec<String>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.trim_start_matches("regogate.io/").into(), value.into()))
}

fn json<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(text)
}

fn named(text: &str) -> Result<Value, String> {
    let item: Value = json(text).map_err(|error| error.to_string())?;
    let has_name = item.get("name").is_some_and(Value::is_string);
    has_name.then_some(item).ok_or_else(|| "write an object that has a name".into())
}

fn gateway(text: &str) -> Result<Gateway, &'static str> {
    let form = "write NAMESPACE:LABEL=VALUE,...";
    let (namespace, labels) = text.split_once(':').ok_or(form)?;
    let label = |pair: &str| pair.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or(form);
    Ok(Gateway { namespace: namespace.into(), labels: labels.split(',').map(label).collect::<Result<_, _>>()? })
}

impl ConfigMapArgs {
    fn configmaps(self, injection: &Injection, baseline: Option<String>) -> Option<ConfigMaps> {
        let pod_default = |name: &str, usual| injection.pod_defaults.get(name).map_or(usual, String::as_str);
        let lacks_bodies = pod_default("request-body", "false").eq_ignore_ascii_case("false");
        let sidecars = Mounts {
            policy: pod_default("policy-configmap", "opa-policy").into(),
            config: Some(pod_default("config-configmap", "opa-istio-config").into()),
            body_advice: lacks_bodies.then(|| "annotate its pods regogate.io/request-body=true".into()),
            default_config: injection.config.clone(),
        };
        let authorizer = Mounts {
            policy: self.authorizer_policy_configmap,
            config: self.authorizer_config_configmap,
            body_advice: (!self.authorizer_gets_bodies).then(|| "set the chart's authorizer.requestBody".into()),
            default_config: self.authorizer_config.unwrap_or_default(),
        };
        self.validate_configmaps.then_some(ConfigMaps {
            sidecars,
            authorizer: self.authorizer_namespace.map(|namespace| (namespace, authorizer)),
            decision: self.configmap_decision,
            looks_up_partners: self.look_up_configmaps,
            baseline,
            limits: CheckLimits {
                time: Duration::from_secs(self.configmap_time_limit),
                mebibytes: self.configmap_memory_limit,
            },
            concurrency: self.configmap_concurrency.into(),
        })
    }
}

impl PolicyFlags {
    pub fn baseline_configmap(&self) -> Option<&str> {
        self.baseline_configmap.as_deref()
    }

    pub fn webhooks(self, version: RegoVersion) -> Webhooks {
        let baseline = self.baseline_configmap().map(String::from);
        let Self { paths, ignore, sidecar, configmaps, cluster, .. } = self;
        let to_load = |paths| PolicyPaths { paths, ignore: ignore.clone(), version };
        let if_any = |paths: Vec<String>| (!paths.is_empty()).then(|| to_load(paths));
        let injection = Injection {
            image: sidecar.image,
            image_pull_policy: sidecar.image_pull_policy,
            image_pull_secrets: sidecar.image_pull_secret,
            native_sidecar: sidecar.native_sidecar,
            pod_defaults: sidecar.pod_default.into_iter().collect(),
            gateways: sidecar.gateway,
            baseline: baseline.is_some(),
            config: sidecar.sidecar_config.unwrap_or_default(),
            env: sidecar.sidecar_env,
            volumes: sidecar.sidecar_volume,
            volume_mounts: sidecar.sidecar_volume_mount,
        };
        Webhooks {
            configmaps: configmaps.configmaps(&injection, baseline),
            injection_policy: to_load(paths),
            injection,
            validation: if_any(cluster.admission_policy)
                .map(|paths| Validation { paths, packages: cluster.admission_package }),
            gatekeeper: (!cluster.gatekeeper_policy.is_empty()).then(|| gatekeeper::ConstraintSources {
                policies: cluster.gatekeeper_policy,
                inventory: cluster.gatekeeper_inventory,
                ignore: ignore.clone(),
                looks_up_namespaces: cluster.look_up_namespaces,
            }),
            exempt_namespaces: ExemptNamespaces {
                names: cluster.exempt_namespace,
                prefixes: cluster.exempt_namespace_prefix,
                suffixes: cluster.exempt_namespace_suffix,
            },
            authorization: if_any(cluster.authorization_policy),
        }
    }
}
