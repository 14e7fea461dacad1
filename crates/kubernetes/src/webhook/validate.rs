//! Validating admission: `deny` and `warn` rules, or OPA's `data.system.main`, answer each review.

use std::sync::Arc;

use anyhow::{Context, ensure};
use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use regogate_rego::{Entry, Environment, Policy};
use regogate_runtime::policy::{LivePolicy, PolicyPaths, PolicySources};

use super::admission::{AdmissionReview, AdmissionVerdict};
use super::document::messages;
use super::evaluator::Evaluator;

const USUAL_PACKAGE: &str = "kubernetes.admission";

pub struct Validation {
    pub paths: PolicyPaths,
    /// Those whose `deny` and `warn` count. With none, `data.system.main` answers, or else the usual package.
    pub packages: Vec<String>,
}

#[derive(Clone)]
enum AdmissionPlan {
    Main(Entry),
    Rules { deny: Vec<Entry>, warn: Vec<Entry> },
}

struct AdmissionValidator {
    policy: LivePolicy<AdmissionPlan>,
    evaluator: Evaluator,
}

pub fn router(Validation { paths, packages }: Validation, environment: &Arc<Environment>) -> anyhow::Result<Router> {
    let policy = LivePolicy::start(PolicySources { paths, ..PolicySources::default() }, move |policy: &Policy| {
        plan(policy, &packages)
    })?;
    let validator = AdmissionValidator { policy, evaluator: Evaluator::new("admission", environment) };
    // A configuration that was written for OPA has no path.
    Ok(Router::new().route("/validate", post(validate)).route("/", post(validate)).with_state(Arc::new(validator)))
}

fn plan(policy: &Policy, packages: &[String]) -> anyhow::Result<AdmissionPlan> {
    if packages.is_empty() {
        let main = policy.entry(&["system", "main"]);
        return if main.exists() { Ok(AdmissionPlan::Main(main)) } else { plan(policy, &[USUAL_PACKAGE.into()]) };
    }
    let mut deny = Vec::new();
    let mut warn = Vec::new();
    for package in packages {
        let package = package.strip_prefix("data.").unwrap_or(package);
        let rule = |name| Some(policy.entry(&package.split(['.', '/']).chain([name]).collect::<Vec<_>>()));
        let [denies, warns] = ["deny", "warn"].map(|name| rule(name).filter(Entry::exists));
        ensure!(
            denies.is_some() || warns.is_some(),
            "the policy has no `deny` or `warn` rule in `package {package}`: name its package with --admission-package"
        );
        deny.extend(denies);
        warn.extend(warns);
    }
    Ok(AdmissionPlan::Rules { deny, warn })
}

async fn validate(State(validator): State<Arc<AdmissionValidator>>, review: AdmissionReview) -> Response {
    let verdict = validator.decide(&review).await;
    review.answer(
        &verdict.unwrap_or_else(|error| AdmissionVerdict::failure(validator.evaluator.failure(&review.uid, &error))),
    )
}

impl AdmissionValidator {
    async fn decide(&self, review: &AdmissionReview) -> anyhow::Result<AdmissionVerdict> {
        let plan = self.policy.snapshot().plan.clone();
        let call = Evaluator::call();
        let (deny, warn) = match plan {
            AdmissionPlan::Rules { deny, warn } => (deny, warn),
            AdmissionPlan::Main(main) => {
                let document = self.evaluator.evaluate(&main, &review.document, call).await?;
                let document = document.context("data.system.main is undefined")?;
                return AdmissionVerdict::from_review(&document).context("data.system.main is not an AdmissionReview");
            }
        };
        let mut denials = Vec::new();
        let mut warnings = Vec::new();
        for (name, rules, said) in [("deny", deny, &mut denials), ("warn", warn, &mut warnings)] {
            for rule in rules {
                said.extend(messages(name, self.evaluator.evaluate(&rule, &review.document, call).await?.as_ref())?);
            }
        }
        Ok(AdmissionVerdict::from_messages(denials, ", ", warnings))
    }
}
