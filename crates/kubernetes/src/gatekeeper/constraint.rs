//! A Constraint: what it matches, its parameters, and what a violation of it leads to.

use std::collections::BTreeSet;

use anyhow::{bail, ensure};
use regogate_rego::Value;
use regogate_rego::value::json;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::document::{Document, or_empty};
use super::matching::Match;
use super::template::Template;

pub const GROUP: &str = "constraints.gatekeeper.sh";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Deny,
    Warn,
    Dryrun,
}

/// Where a Constraint is enforced. This program is the first two.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum Point {
    #[serde(rename = "validation.gatekeeper.sh")]
    Webhook,
    #[serde(rename = "gator.gatekeeper.sh")]
    Gator,
    #[serde(rename = "audit.gatekeeper.sh")]
    Audit,
    #[serde(rename = "vap.k8s.io")]
    AdmissionPolicy,
    #[serde(rename = "*")]
    All,
}

/// A field that is misspelt or wrongly indented would change what is enforced, so unknown ones are refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConstraintObject {
    #[serde(default, deserialize_with = "or_empty")]
    spec: ConstraintSpec,
    #[serde(rename = "apiVersion")]
    _api_version: IgnoredAny,
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    #[serde(rename = "metadata")]
    _metadata: IgnoredAny,
    #[serde(default, rename = "status")]
    _status: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct ConstraintSpec {
    #[serde(rename = "match", deserialize_with = "or_empty")]
    matcher: Match,
    parameters: serde_json::Value,
    #[serde(deserialize_with = "or_empty")]
    enforcement_action: Enforcement,
    #[serde(deserialize_with = "or_empty")]
    scoped_enforcement_actions: Vec<Scoped>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Enforcement {
    #[default]
    Deny,
    Warn,
    Dryrun,
    Scoped,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Scoped {
    action: Action,
    enforcement_points: Vec<NamedPoint>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NamedPoint {
    name: Point,
}

pub struct Constraint {
    pub name: String,
    pub matcher: Match,
    pub parameters: Value,
    /// Empty if it is enforced only elsewhere.
    pub actions: BTreeSet<Action>,
}

impl Constraint {
    /// Reads it as `point` enforces it.
    pub fn read(document: &Document, template: &Template, point: Point) -> anyhow::Result<Self> {
        document.expect_group(GROUP)?;
        ensure!(document.kind() == template.kind, "its template is for the kind {}", template.kind);
        let spec = document.read::<ConstraintObject>()?.spec;
        let actions = match spec.enforcement_action {
            Enforcement::Deny => [Action::Deny].into(),
            Enforcement::Warn => [Action::Warn].into(),
            Enforcement::Dryrun => [Action::Dryrun].into(),
            Enforcement::Scoped => scoped_actions(&spec.scoped_enforcement_actions, point)?,
        };
        let parameters = json::parse(&serde_json::to_vec(&template.schema.apply(spec.parameters)?)?)?;
        Ok(Self { name: document.name().into(), matcher: spec.matcher, parameters, actions })
    }
}

fn scoped_actions(listed: &[Scoped], point: Point) -> anyhow::Result<BTreeSet<Action>> {
    if listed.is_empty() || listed.iter().any(|scoped| scoped.enforcement_points.is_empty()) {
        bail!("`enforcementAction: scoped` needs scopedEnforcementActions, each with its enforcementPoints");
    }
    let applies = |scoped: &&Scoped| scoped.enforcement_points.iter().any(|at| [point, Point::All].contains(&at.name));
    Ok(listed.iter().filter(applies).map(|scoped| scoped.action).collect())
}
