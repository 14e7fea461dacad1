//! One version of the baseline, ready for Checks.

use std::path::Path;
use std::sync::Arc;

use envoy_types::pb::envoy::service::auth::v3::CheckResponse;
use regogate_rego::value::{in_order, type_name};
use regogate_rego::{CompileOptions, Entry, Value};
use regogate_runtime::audit::SecretDetector;
use regogate_runtime::policy::{Baseline, PolicyError, Snapshot};
use regogate_runtime::watch::LoadedFile;

use super::reasons::Vocabulary;
use crate::authz::evaluate::Decider;
use crate::authz::input::{InputBuilder, InputOptions, SizeCheck};
use crate::authz::{CheckError, CheckPlan, response};

/// How many members of `deny` are logged.
const MAX_REASONS: usize = 8;
/// Where the input has the request's path.
const PATHS: [&[&str]; 3] = [
    &["parsed_path"],
    &["attributes", "request", "http", "path"],
    &["attributes", "request", "http", "headers", ":path"],
];

/// What every version of the baseline is planned with.
pub struct BaselineSettings {
    pub compiling: CompileOptions,
    /// The team's, as they were at the start.
    pub input: InputOptions,
    pub secrets: Arc<SecretDetector>,
}

pub struct BaselinePlan {
    pub baseline: Arc<Baseline>,
    input: InputBuilder,
    vocabulary: Vocabulary,
    secrets: Arc<SecretDetector>,
}

impl BaselinePlan {
    pub(super) fn load(
        folder: &Path,
        found: Vec<LoadedFile>,
        settings: &BaselineSettings,
    ) -> Result<Self, PolicyError> {
        let vocabulary = Vocabulary::of(&found);
        let baseline = Arc::new(Baseline::load(folder, found, &settings.compiling)?);
        let reads = baseline.deny.reads_to_decide();
        // A team's settings must neither hide a body from the baseline, nor show it `/public/../admin`.
        let options = InputOptions {
            skip_body_parse: false,
            allow_dot_segments: !PATHS.iter().any(|path| reads.touches(path)),
            ..settings.input.clone()
        };
        let input = InputBuilder::for_entry(&baseline.deny, options);
        Ok(Self { baseline, input, vocabulary, secrets: settings.secrets.clone() })
    }

    /// Whether the team's policy was compiled with this version.
    pub(super) fn is_library_of(&self, snapshot: &Snapshot<CheckPlan>) -> bool {
        snapshot.baseline.as_ref().is_some_and(|library| library.digest == self.baseline.digest)
    }
}

impl Decider for BaselinePlan {
    fn entry(&self) -> &Entry {
        &self.baseline.deny
    }

    fn build_input(&self, request: &[u8], make_room: SizeCheck) -> Result<Value, CheckError> {
        self.input.build_within(request, make_room)
    }

    fn respond(&self, result: &Value) -> Result<CheckResponse, CheckError> {
        match result {
            Value::Set(members) => response::from_decision(&Value::Bool(members.is_empty())),
            other => Err(CheckError::decision(format!("data.baseline.deny must be a set, not {}", type_name(other)))),
        }
    }
}

/// The baseline has denied a request, or could not be evaluated for it.
#[derive(Clone)]
pub struct BaselineDenial {
    plan: Arc<BaselinePlan>,
    /// The first few.
    members: Vec<Value>,
}

impl BaselineDenial {
    pub fn new(plan: Arc<BaselinePlan>, deny: Option<&Value>) -> Self {
        let members = match deny {
            Some(Value::Set(members)) => in_order(members).take(MAX_REASONS).cloned().collect(),
            _ => Vec::new(),
        };
        Self { plan, members }
    }

    /// The members, fit for a log. They may repeat `shown`, which the log has anyway. It is not for the request path.
    pub fn reasons(&self, request: &[u8], shown: &[&str]) -> Vec<String> {
        let BaselinePlan { input, vocabulary, secrets, .. } = &*self.plan;
        let filter = vocabulary.filter_for(request, input, shown, secrets);
        self.members.iter().map(|member| filter.show(member)).collect()
    }
}
