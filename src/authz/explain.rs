//! Why a request is decided as it is, for a person to read.

use std::sync::Arc;

use regogate_rego::{Call, Environment};

use super::evaluate::Decider;
use super::{CheckError, CheckPlan, Enforcement, response};

impl CheckPlan {
    /// It compiles the policy again, and blocks.
    pub fn explain(&self, request: &[u8], environment: &Arc<Environment>) -> String {
        let enforcement = self.enforcement();
        let baseline = self.platform.baseline().map(|baseline| explain(&*baseline, "baseline", request, environment));
        let (mut lines, is_allowed, is_blocked) = match baseline {
            Some((mut lines, false)) => {
                lines.push("The baseline denies it, whatever the policy decides.".into());
                (lines, false, enforcement != Enforcement::Audit)
            }
            _ if self.platform.lacks_baseline() => {
                (vec![format!("Denied because {}.", CheckError::NoBaseline)], false, enforcement != Enforcement::Audit)
            }
            _ => {
                let (lines, is_allowed) = explain(self, "policy", request, environment);
                (lines, is_allowed, enforcement == Enforcement::Enforcing)
            }
        };
        if !is_allowed && !is_blocked {
            let what = if enforcement == Enforcement::Audit { "audit mode" } else { "dry run" };
            lines.push(format!("The {what} lets it through."));
        }
        lines.join("\n").trim_start().into()
    }
}

/// The lines, and whether the request is allowed.
fn explain(decider: &impl Decider, name: &str, request: &[u8], environment: &Arc<Environment>) -> (Vec<String>, bool) {
    let input = match decider.input_for(request) {
        Ok(input) => input,
        Err(fault) => return (vec![format!("The {name} was not asked: {fault}.")], false),
    };
    let explanation = decider.entry().explain(&input, environment, Call::default());
    let mut lines = vec![explanation.to_string().trim_end().to_owned()];
    let decided = explanation.outcome.map_err(CheckError::from).and_then(|result| result.ok_or(CheckError::Undefined));
    let response = decided.and_then(|result| decider.respond(&result));
    lines.extend(response.as_ref().err().map(|fault| format!("Denied because {fault}.")));
    (lines, response.is_ok_and(|response| response::is_allowed(&response)))
}
