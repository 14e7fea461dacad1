//! The child process: loads one ConfigMap as a sidecar would, and says what it found.

use std::io;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};

use crate::policy::{Files, Gate};

/// A message ends up in a terminal, an event and the API server's audit log.
const MAX_MESSAGE: usize = 4096;
const DECISION: [&str; 3] = ["istio", "authz", "allow"];
const NO_DECISION: &str = "data.istio.authz.allow is not defined, so a sidecar starts on this policy only if its \
    configuration names another decision or a bundle";

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct CheckLimits {
    pub time: Duration,
    /// For all that the process can write to, its stacks included.
    pub mebibytes: u64,
}

/// A ConfigMap's `data` and `binaryData`.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub text: Vec<(String, String)>,
    pub base64: Vec<(String, String)>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Finding {
    pub refusal: Option<String>,
    pub warning: Option<String>,
}

impl Job {
    /// One that passes under any usable limits.
    pub fn trial() -> Self {
        Self { text: vec![("trial.rego".into(), "package trial\ntest_sum if 1 + 1 == 2\n".into())], base64: Vec::new() }
    }

    /// `Ok` may hold a warning.
    fn load(self) -> anyhow::Result<Option<String>> {
        let mut files: Vec<_> = self.text.into_iter().map(|(key, text)| (key, text.into_bytes())).collect();
        for (key, text) in self.base64 {
            let bytes = data_encoding::BASE64.decode(text.as_bytes()).with_context(|| key.clone())?;
            files.push((key, bytes));
        }
        let policy = Files::from_memory(files)?.admit(Some(&Gate::default()))?;
        // Only a warning, as the configuration is not in this review.
        Ok((!policy.document(&DECISION).exists()).then(|| NO_DECISION.into()))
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
