//! An edit of the baseline: it must load, and must leave every team's policy compiling.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use regogate_rego::Value;
use tokio::time::{Instant, timeout_at};

use super::job::{
    BREAKING_ANNOTATION, BaselineJob, BrokenPolicy, CallersJob, Content, Finding, Job, OVERRIDE_ANNOTATION, TeamPolicy,
};
use super::pairing::{Mounts, content, is_on, name};
use super::sandbox::Sandbox;
use crate::mesh::{BASELINE_COPY, INJECTION_LABEL};
use crate::webhook::lookup::ClusterReader;

/// From the review's arrival. The chart has the API server wait for 25 s.
const TIME_LIMIT: Duration = Duration::from_secs(20);
const CONCURRENT_LISTS: usize = 8;
const NAMESPACES_PER_PROCESS: usize = 16;
const MAX_CAUSES: usize = 10;

/// The ConfigMap that the platform team edits.
pub struct BaselineSource {
    pub namespace: String,
    pub name: String,
}

pub struct BaselineEdit {
    job: BaselineJob,
    replaced: Option<Content>,
    may_break_policies: bool,
    deadline: Instant,
}

/// Where the policies that may call the baseline are.
pub struct Teams<'a> {
    pub cluster: &'a ClusterReader,
    pub sidecars: &'a Mounts,
    pub authorizer: Option<&'a (String, Mounts)>,
}

#[derive(Default)]
struct Survey {
    broken: Vec<BrokenPolicy>,
    /// The namespaces whose policies are not known to compile, or not to.
    unchecked: BTreeSet<String>,
}

impl BaselineEdit {
    /// `None` for an edit of metadata alone.
    pub fn new(new: &Value, old: Option<&Value>) -> Option<Self> {
        let job = BaselineJob { content: content(new), allows_failing_tests: is_on(new, OVERRIDE_ANNOTATION) };
        let replaced = old.map(content);
        let may_break_policies = is_on(new, BREAKING_ANNOTATION);
        let deadline = Instant::now() + TIME_LIMIT;
        (replaced.as_ref() != Some(&job.content)).then_some(Self { job, replaced, may_break_policies, deadline })
    }

    pub async fn check(self, sandbox: &Sandbox, teams: Teams<'_>) -> anyhow::Result<Finding> {
        let mut finding = sandbox.run(&Job::Baseline(self.job.clone())).await?;
        if let Some(cause) = finding.refusal {
            return Ok(Finding::refused(format!("the baseline would not load: {cause}")));
        }
        // Data cannot stop a policy compiling, so a revocation waits for no team.
        if self.replaced.as_ref().is_some_and(|replaced| replaced.rego().eq(self.job.content.rego())) {
            return Ok(finding);
        }
        let mut survey = Survey::default();
        let surveyed = timeout_at(self.deadline, self.survey(sandbox, teams, &mut survey)).await;
        let objection = match surveyed {
            _ if !survey.broken.is_empty() => Some(describe(&survey.broken)),
            Ok(Err(error)) => Some(format!("the baseline was not checked with the teams' policies: {error}")),
            _ => None,
        };
        if let Some(objection) = objection {
            if !self.may_break_policies {
                let how = format!("To apply it all the same, annotate the ConfigMap {BREAKING_ANNOTATION}=true");
                // It is not cut short as other refusals are, so that every namespace is named.
                return Ok(Finding { refusal: Some(format!("{objection}\n{how}.")), ..Finding::default() });
            }
            finding.warnings.push(objection);
        }
        // A policy that is too slow to compile must not give its team a veto.
        if !survey.unchecked.is_empty() {
            let names = Vec::from_iter(survey.unchecked).join(", ");
            finding.warnings.push(format!("there was no time or memory to compile it with the policies of {names}"));
        }
        Ok(finding)
    }

    async fn survey(&self, sandbox: &Sandbox, teams: Teams<'_>, survey: &mut Survey) -> anyhow::Result<()> {
        let mut namespaces = teams.cluster.namespace_names(&format!("{INJECTION_LABEL}=enabled")).await?;
        namespaces.extend(teams.authorizer.map(|(home, _)| home.clone()));
        survey.unchecked.clone_from(&namespaces);
        let read = stream::iter(namespaces).map(|namespace| teams.callers_in(namespace)).buffered(CONCURRENT_LISTS);
        let mut batches = pin!(read.try_chunks(NAMESPACES_PER_PROCESS));
        while let Some(batch) = batches.try_next().await.map_err(|failed| failed.1)? {
            let (namespaces, policies): (Vec<String>, Vec<Vec<TeamPolicy>>) = batch.into_iter().unzip();
            let policies: Vec<_> = policies.into_iter().flatten().collect();
            if !policies.is_empty() {
                let job = CallersJob { baseline: self.job.content.clone(), replaced: self.replaced.clone(), policies };
                let finding = sandbox.run(&Job::Callers(job)).await?;
                if finding.refusal.is_some() {
                    continue;
                }
                survey.broken.extend(finding.broken);
            }
            survey.unchecked.retain(|namespace| !namespaces.contains(namespace));
        }
        Ok(())
    }
}

impl Teams<'_> {
    /// The namespace again, and those of its policies that may name the baseline.
    async fn callers_in(&self, namespace: String) -> anyhow::Result<(String, Vec<TeamPolicy>)> {
        let caller = |object: &Value| {
            let content = content(object);
            content.may_name_baseline().then(|| TeamPolicy {
                namespace: namespace.clone(),
                name: name(object).into(),
                content,
            })
        };
        let policies = match self.authorizer.filter(|(home, _)| *home == namespace) {
            Some((_, mounts)) => {
                Vec::from_iter(self.cluster.configmap(&namespace, &mounts.policy).await?.as_ref().and_then(caller))
            }
            None => {
                let is_policy = |object: &&Value| name(object) != BASELINE_COPY && self.sidecars.is_policy(object);
                self.cluster
                    .pick_configmaps(&namespace, |object| Some(object).filter(is_policy).and_then(caller))
                    .await?
            }
        };
        Ok((namespace, policies))
    }
}

fn describe(broken: &[BrokenPolicy]) -> String {
    let namespaces: BTreeSet<&str> = broken.iter().map(|policy| policy.namespace.as_str()).collect();
    let mut lines = vec![format!("the baseline stops policies compiling in {}", Vec::from_iter(namespaces).join(", "))];
    let line = |BrokenPolicy { namespace, name, cause }: &BrokenPolicy| format!("{namespace}/{name}: {cause:.300}");
    lines.extend(broken.iter().take(MAX_CAUSES).map(line));
    lines.join("\n")
}
