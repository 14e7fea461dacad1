//! The child process: loads one ConfigMap as a sidecar would, and says what it found.

use std::io;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};

use crate::policy::{Files, Gate};
use crate::rego::Policy;

/// A message ends up in a terminal, an event and the API server's audit log.
const MAX_MESSAGE: usize = 4096;
/// The sidecar's configuration is not in the review, so this annotation says which decision it names.
pub const DECISION_ANNOTATION: &str = "regogate.io/decision";
/// Its value for a ConfigMap that need not hold the decision.
const NO_DECISION: &str = "none";

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct CheckLimits {
    pub time: Duration,
    /// For all that the process can write to, its stacks included.
    pub mebibytes: u64,
}

/// A ConfigMap's `data` and `binaryData`.
#[derive(Default, Serialize, Deserialize)]
pub struct Content {
    pub text: Vec<(String, String)>,
    pub base64: Vec<(String, String)>,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub content: Content,
    /// A path such as `istio/authz/allow`.
    pub decision: String,
    pub role: Role,
}

#[derive(Serialize, Deserialize)]
pub enum Role {
    /// Its name, label or annotation says that sidecars load it.
    Declared,
    /// It may be another tool's Rego, so it must define the decision only if the version that it replaces did.
    Guessed { replaced: Content },
}

#[derive(Default, Serialize, Deserialize)]
pub struct Finding {
    pub refusal: Option<String>,
    pub warning: Option<String>,
}

impl Content {
    fn compile(self, gate: Option<&Gate>) -> anyhow::Result<Policy> {
        let mut files: Vec<_> = self.text.into_iter().map(|(key, text)| (key, text.into_bytes())).collect();
        for (key, text) in self.base64 {
            let bytes = data_encoding::BASE64.decode(text.as_bytes()).with_context(|| key.clone())?;
            files.push((key, bytes));
        }
        Ok(Files::from_memory(files)?.admit(gate)?)
    }
}

impl Job {
    /// One that passes under any usable limits.
    pub fn trial() -> Self {
        let text = vec![("trial.rego".into(), "package trial\ntest_sum if 1 + 1 == 2\n".into())];
        Self { content: Content { text, base64: Vec::new() }, decision: NO_DECISION.into(), role: Role::Declared }
    }

    /// `Ok` may hold a warning.
    fn load(self) -> anyhow::Result<Option<String>> {
        let path: Vec<_> = self.decision.split('/').filter(|key| !key.is_empty()).collect();
        ensure!(!path.is_empty(), "{DECISION_ANNOTATION} is empty: set it to a path such as istio/authz/allow");
        let decides = |policy: Policy| policy.document(&path).exists();
        if decides(self.content.compile(Some(&Gate::default()))?) || self.decision == NO_DECISION {
            return Ok(None);
        }
        let cause = format!(
            "data.{} is not defined: check the names of the package and the rule. If the sidecar asks for another \
             decision, annotate the ConfigMap {DECISION_ANNOTATION}=ITS/PATH, or ={NO_DECISION} if a bundle holds it",
            path.join(".")
        );
        let is_needed = match self.role {
            Role::Declared => true,
            Role::Guessed { replaced } => replaced.compile(None).is_ok_and(decides),
        };
        ensure!(!is_needed, cause);
        Ok(Some(cause))
    }
}

impl Finding {
    pub fn refused(mut cause: String) -> Self {
        if cause.len() > MAX_MESSAGE {
            cause.truncate(cause.floor_char_boundary(MAX_MESSAGE));
            cause.push_str("… (`regogate test` prints the rest)");
        }
        Self { refusal: Some(cause), warning: None }
    }
}

/// Reads [`CheckLimits`] and a [`Job`], and prints a [`Finding`]. Call it on a large stack.
pub fn check_standard_input() -> anyhow::Result<()> {
    let (limits, job): (CheckLimits, Job) = serde_json::from_reader(io::stdin().lock())?;
    for (resource, limit) in [
        (Resource::Data, limits.mebibytes << 20),
        // Ends a child whose parent was killed.
        (Resource::Cpu, limits.time.as_secs() + 2),
        (Resource::Core, 0),
        // The test gate already keeps Rego off the network. From here on no socket or file can be opened at all.
        (Resource::Nofile, 0),
    ] {
        setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) })?;
    }
    let finding = match job.load() {
        Ok(warning) => Finding { refusal: None, warning },
        Err(error) => Finding::refused(error.to_string()),
    };
    Ok(serde_json::to_writer(io::stdout().lock(), &finding)?)
}
