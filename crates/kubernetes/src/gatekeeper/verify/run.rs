//! Runs one Suite's cases, through the code that reviews a real request.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use regogate_rego::{Call, Environment, EvalError, EvalLimits, Value};
use regogate_runtime::lifecycle;
use regogate_runtime::watch::{self, WatchRoot};
use tokio::runtime::Runtime;

use super::suite::{Case, Suite, Test};
use crate::gatekeeper::constraint::{self, Action, Constraint, Point};
use crate::gatekeeper::constraints::ConstraintSet;
use crate::gatekeeper::document::{Document, text};
use crate::gatekeeper::inventory::Inventory;
use crate::gatekeeper::review::request_for;
use crate::gatekeeper::template::{self, Template, ViolationRule};

/// Longer than a review gets, so that a busy build machine fails no case.
const TIME_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub enum CaseOutcome {
    Passed,
    Skipped,
    Failed(String),
}

impl From<anyhow::Error> for CaseOutcome {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(format!("{error:#}"))
    }
}

pub struct Runner {
    runtime: Runtime,
    environment: Arc<Environment>,
}

/// A test's template and Constraint.
struct TestSubject {
    template: Template,
    without_inventory: ViolationRule,
    constraint: Document,
}

impl TestSubject {
    fn load(folder: &Path, test: &Test) -> anyhow::Result<Self> {
        ensure!(test.expansion.is_none(), "workload expansion is not supported");
        let document = only_of_group(&folder.join(&test.template), template::GROUP)?;
        let template = Template::read(&document).with_context(|| document.to_string())?;
        let without_inventory = template.compile(&Inventory::default()).with_context(|| document.to_string())?;
        let constraint = only_of_group(&folder.join(&test.constraint), constraint::GROUP)?;
        ensure!(constraint.kind() == template.kind, "{constraint}: the template is for the kind {}", template.kind);
        Ok(Self { template, without_inventory, constraint })
    }

    fn constraint(&self) -> anyhow::Result<Constraint> {
        Constraint::read(&self.constraint, &self.template, Point::Gator).with_context(|| self.constraint.to_string())
    }

    fn with(&self, inventory: Inventory) -> anyhow::Result<ConstraintSet> {
        let mut constraint = self.constraint()?;
        // A violation is counted once, whatever it leads to.
        if !constraint.actions.is_empty() {
            constraint.actions = [Action::Deny].into();
        }
        let rule =
            if inventory.is_supplied() { self.template.compile(&inventory)? } else { self.without_inventory.clone() };
        Ok(ConstraintSet { enforced: vec![(constraint, rule.as_in_gator())], inventory })
    }
}

impl Runner {
    pub fn new() -> anyhow::Result<Self> {
        let environment = Environment {
            limits: EvalLimits { time: TIME_LIMIT, ..EvalLimits::default() },
            printer: Some(Arc::new(|place, line| eprintln!("{place}: {line}"))),
            ..Environment::default()
        };
        Ok(Self { runtime: lifecycle::runtime()?, environment: Arc::new(environment) })
    }

    /// The name and outcome of each case. A test that has no cases counts as one.
    pub fn run(&self, suite: &Suite) -> Vec<(String, CaseOutcome)> {
        let mut outcomes = Vec::new();
        for test in &suite.tests {
            if suite.skip || test.skip {
                outcomes.push((test.name.clone(), CaseOutcome::Skipped));
                continue;
            }
            let subject = TestSubject::load(&suite.folder, test).map_err(CaseOutcome::from);
            if test.invalid || test.cases.is_empty() {
                let outcome = match subject.map(|subject| subject.constraint()) {
                    Err(failed) => failed,
                    Ok(Ok(_)) if test.invalid => {
                        CaseOutcome::Failed("the constraint is valid, but want it invalid".into())
                    }
                    Ok(Err(error)) if !test.invalid => error.into(),
                    Ok(_) => CaseOutcome::Passed,
                };
                outcomes.push((test.name.clone(), outcome));
                continue;
            }
            for case in &test.cases {
                let outcome = match &subject {
                    _ if case.skip => CaseOutcome::Skipped,
                    Err(failed) => failed.clone(),
                    Ok(subject) => {
                        self.check(&suite.folder, subject, case).map_or_else(Into::into, |()| CaseOutcome::Passed)
                    }
                };
                outcomes.push((format!("{}/{}", test.name, case.name), outcome));
            }
        }
        outcomes
    }

    fn check(&self, folder: &Path, subject: &TestSubject, case: &Case) -> anyhow::Result<()> {
        ensure!(!case.assertions.is_empty(), "the case has no assertions");
        let mut inventory = Inventory::default();
        for path in &case.inventory {
            for document in documents_at(&folder.join(path))? {
                inventory.add(&document).with_context(|| document.to_string())?;
            }
        }
        let path = folder.join(&case.object);
        let object = only(documents_at(&path)?, &path, "object")?;
        let request = request_in(&object).with_context(|| object.to_string())?;

        let constraints = subject.with(inventory)?;
        let violations = self.runtime.block_on(constraints.review(&request, None, &self.environment, Call::default()));
        // `gator` counts a conflict as a violation. Any other error is this program's, and must not pass as one.
        let mut errors = violations.iter().filter_map(|violation| violation.error.as_ref());
        if let Some(error) = errors.find(|error| !matches!(error, EvalError::Conflict { .. })) {
            bail!("the template gave no answer: {error}");
        }
        let messages: Vec<_> = violations.iter().map(|violation| violation.message.as_str()).collect();
        case.assertions.iter().try_for_each(|assertion| assertion.check(&messages))
    }
}

fn request_in(document: &Document) -> anyhow::Result<Value> {
    ensure!(!document.kind().is_empty(), "the object has no kind");
    if (document.group(), document.kind()) != ("admission.k8s.io", "AdmissionReview") {
        return Ok(request_for(document));
    }
    let request = &document.value["request"];
    let has = |key: &str| matches!(request[key], Value::Object(_));
    ensure!(has("object") || has("oldObject"), "it has neither request.object nor request.oldObject");
    ensure!(has("oldObject") || text(&request["operation"]) != "DELETE", "a DELETE needs request.oldObject");
    Ok(request.clone())
}

fn documents_at(path: &Path) -> anyhow::Result<Vec<Document>> {
    let mut documents = Vec::new();
    for files in watch::read(&[WatchRoot::file(path)]) {
        for file in files? {
            documents.extend(Document::all_in(&file)?);
        }
    }
    Ok(documents)
}

/// A template and its Constraint may share a file.
fn only_of_group(path: &Path, group: &str) -> anyhow::Result<Document> {
    let found = documents_at(path)?.into_iter().filter(|document| document.group() == group);
    only(found.collect(), path, &format!("object of {group}"))
}

fn only(documents: Vec<Document>, path: &Path, what: &str) -> anyhow::Result<Document> {
    match <[Document; 1]>::try_from(documents) {
        Ok([document]) => Ok(document),
        Err(found) => Err(anyhow!("{}: expected one {what}, and found {}", path.display(), found.len())),
    }
}
