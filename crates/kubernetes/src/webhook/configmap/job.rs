//! What the webhook hands to the process that checks a ConfigMap, and what comes back.

use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A message ends up in a terminal, an event and the API server's audit log.
const MAX_MESSAGE: usize = 4096;
/// The API server cuts warnings short once they come to 4,096 characters in all.
pub const MAX_MISTAKES: usize = 15;

/// Names the decision, where the configuration that the webhook can see does not.
pub const DECISION_ANNOTATION: &str = "regogate.io/decision";
/// Its value for a ConfigMap that need not hold the decision.
pub const NO_DECISION: &str = "none";
/// With `true`, tests that the data makes fail get a warning instead of a refusal.
pub const OVERRIDE_ANNOTATION: &str = "regogate.io/allow-failing-tests";
/// With `true`, a baseline that stops a team's policy compiling gets a warning instead of a refusal.
pub const BREAKING_ANNOTATION: &str = "regogate.io/allow-breaking-policies";

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct CheckLimits {
    pub time: Duration,
    /// For all that the process can write to, its stacks included.
    pub mebibytes: u64,
}

/// A ConfigMap's `data` and `binaryData`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub text: Vec<(String, String)>,
    pub base64: Vec<(String, String)>,
}

#[derive(Serialize, Deserialize)]
pub enum Job {
    Team(Box<CheckJob>),
    Baseline(BaselineJob),
    Callers(CallersJob),
}

/// A baseline that is being applied.
#[derive(Clone, Serialize, Deserialize)]
pub struct BaselineJob {
    pub content: Content,
    pub allows_failing_tests: bool,
}

/// The same, and stored policies that may call it.
#[derive(Serialize, Deserialize)]
pub struct CallersJob {
    pub baseline: Content,
    pub replaced: Option<Content>,
    pub policies: Vec<TeamPolicy>,
}

#[derive(Serialize, Deserialize)]
pub struct TeamPolicy {
    pub namespace: String,
    pub name: String,
    pub content: Content,
}

#[derive(Serialize, Deserialize)]
pub struct BrokenPolicy {
    pub namespace: String,
    pub name: String,
    pub cause: String,
}

/// A policy and a configuration that a sidecar would load together. At least one is being applied.
#[derive(Serialize, Deserialize)]
pub struct CheckJob {
    pub policy: Option<PolicyMap>,
    pub config: Option<ConfigMap>,
    /// The decision where the configuration has no `plugins` section, such as `istio/authz/allow`.
    pub default_decision: String,
    /// How to have request bodies sent, unless they are by default.
    pub body_advice: Option<String>,
    /// The settings that hold where the configuration has none of its own.
    pub default_config: Map<String, Value>,
    /// `None` where sidecars expect no baseline. Empty if they do, and there is none.
    pub baseline: Option<Content>,
}

#[derive(Serialize, Deserialize)]
pub struct PolicyMap {
    pub name: String,
    pub content: Content,
    pub role: Role,
    /// The value of [`DECISION_ANNOTATION`].
    pub decision: Option<String>,
    pub allows_failing_tests: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Role {
    /// It is stored already, and its configuration is being applied.
    Stored,
    /// Sidecars load it unless they are told otherwise.
    Usual,
    /// Its label or annotation says that some sidecars load it, perhaps with another configuration.
    Declared,
    /// It may be another tool's Rego, so it must define the decision only if the version that it replaces did.
    Guessed { replaced: Content },
}

#[derive(Serialize, Deserialize)]
pub struct ConfigMap {
    pub name: String,
    pub content: Content,
    pub is_applied: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Finding {
    pub refusal: Option<String>,
    pub warnings: Vec<String>,
    pub broken: Vec<BrokenPolicy>,
}

impl Content {
    pub fn files(&self) -> anyhow::Result<Vec<(String, Vec<u8>)>> {
        let mut files: Vec<_> = self.text.iter().map(|(key, text)| (key.clone(), text.clone().into_bytes())).collect();
        for (key, text) in &self.base64 {
            let bytes = data_encoding::BASE64.decode(text.as_bytes()).with_context(|| key.clone())?;
            files.push((key.clone(), bytes));
        }
        Ok(files)
    }

    /// The keys that hold Rego, or may.
    pub fn rego(&self) -> impl Iterator<Item = &(String, String)> {
        self.text.iter().chain(&self.base64).filter(|(key, _)| key.ends_with(".rego") || key.ends_with(".tar.gz"))
    }

    /// False if no baseline could keep it from compiling. A name can be spelt with escapes.
    pub fn may_name_baseline(&self) -> bool {
        !self.base64.is_empty() || self.text.iter().any(|(_, text)| text.contains("baseline") || text.contains("\\u"))
    }
}

impl CheckJob {
    /// One that passes under any usable limits.
    pub fn trial() -> Self {
        let text = vec![("trial.rego".into(), "package trial\ntest_sum if 1 + 1 == 2\n".into())];
        let policy = PolicyMap {
            name: "trial".into(),
            content: Content { text, base64: Vec::new() },
            role: Role::Usual,
            decision: None,
            allows_failing_tests: false,
        };
        Self {
            policy: Some(policy),
            config: None,
            default_decision: NO_DECISION.into(),
            body_advice: None,
            default_config: Map::new(),
            baseline: None,
        }
    }
}

impl Finding {
    pub fn refused(mut cause: String) -> Self {
        if cause.len() > MAX_MESSAGE {
            cause.truncate(cause.floor_char_boundary(MAX_MESSAGE));
            cause.push_str("… (`regogate test` prints the rest)");
        }
        Self { refusal: Some(cause), ..Self::default() }
    }
}
