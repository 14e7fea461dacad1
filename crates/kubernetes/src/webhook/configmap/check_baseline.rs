//! In the child process: loads a baseline as a sidecar would, alone and with teams' policies.

use anyhow::ensure;
use regogate_rego::CompileOptions;
use regogate_rego::lint::{Contract, Linter};
use regogate_runtime::config::BODY_PATHS;
use regogate_runtime::policy::{Baseline, FailedTestsError, Files, Gate};

use super::job::{
    BaselineJob, BrokenPolicy, CallersJob, Content, Finding, MAX_MISTAKES, OVERRIDE_ANNOTATION, TeamPolicy,
};

pub fn load(content: &Content) -> anyhow::Result<Baseline> {
    Ok(Baseline::from_memory(content.files()?)?)
}

pub fn check_alone(job: &BaselineJob, envoy: &Contract) -> anyhow::Result<Finding> {
    let baseline = load(&job.content)?;
    let mut warnings = Vec::new();
    let failed = FailedTestsError::from(Gate::default().run(&baseline.policy));
    if !failed.tests.is_empty() {
        ensure!(
            job.allows_failing_tests,
            "{failed}\nTo apply an urgent change all the same, annotate the ConfigMap {OVERRIDE_ANNOTATION}=true."
        );
        warnings.extend([failed.to_string(), format!("mend the tests and remove {OVERRIDE_ANNOTATION}")]);
    }
    let mistakes = Linter::new(envoy.clone(), None).warnings(&baseline.policy, &|_| false);
    warnings.extend(baseline.policy.warnings().iter().chain(&mistakes).take(MAX_MISTAKES).map(ToString::to_string));
    let reads = baseline.deny.reads_to_decide();
    if BODY_PATHS.iter().any(|member| reads.touches(member)) {
        warnings.push(
            "the baseline reads request bodies, and a request is denied if its body is read but not sent: see the \
             chart's sidecar.defaults.request-body and authorizer.requestBody"
                .into(),
        );
    }
    Ok(Finding { warnings, ..Finding::default() })
}

/// A policy that did not compile before either is not this edit's doing.
pub fn check_callers(job: &CallersJob) -> anyhow::Result<Finding> {
    let baseline = load(&job.baseline)?;
    let replaced = job.replaced.as_ref().and_then(|content| load(content).ok());
    let broken = |TeamPolicy { namespace, name, content }: &TeamPolicy| {
        let files = Files::from_memory(content.files().ok()?).ok()?;
        let compile = |baseline: Option<&Baseline>| {
            let files = baseline.map_or(Ok(files.clone()), |baseline| baseline.add_to(files.clone()))?;
            files.compile(&CompileOptions::default())
        };
        let error = compile(Some(&baseline)).err()?.to_string();
        // Where the ConfigMap is created anew, sidecars may still have an earlier baseline.
        let lacks_library = replaced.is_none() && error.lines().all(|line| line.contains("data.baseline"));
        let cause = error.lines().next()?.into();
        (lacks_library || compile(replaced.as_ref()).is_ok()).then(|| BrokenPolicy {
            namespace: namespace.clone(),
            name: name.clone(),
            cause,
        })
    };
    Ok(Finding { broken: job.policies.iter().filter_map(broken).collect(), ..Finding::default() })
}
