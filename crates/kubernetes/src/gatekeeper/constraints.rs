//! Compiled Constraints, and what they find wrong with a request.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use regogate_rego::value::{as_str, items, object, to_rego};
use regogate_rego::{Call, Environment, EvalError, Value};

use super::constraint::{Action, Constraint};
use super::inventory::Inventory;
use super::matching::Matched;
use super::review::ReviewInput;
use super::template::ViolationRule;

/// It displays as Gatekeeper words it: `[constraint] message`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    pub action: Action,
    pub constraint: String,
    pub message: String,
    /// Why the template gave no answer, which counts as a violation.
    pub error: Option<EvalError>,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}", self.constraint, self.message)
    }
}

/// One version of the templates, their Constraints and the inventory.
pub struct ConstraintSet {
    pub(super) enforced: Vec<(Constraint, ViolationRule)>,
    pub(super) inventory: Inventory,
}

impl ConstraintSet {
    /// Whether the answer to this AdmissionRequest depends on its Namespace object.
    pub fn needs_namespace(&self, request: &Value) -> bool {
        let review = ReviewInput::new(request, None, &Inventory::default());
        self.enforced.iter().any(|(constraint, rule)| applies(constraint, rule, &review) == Matched::NeedsNamespace)
    }

    /// Every violation by an AdmissionRequest. Without `namespace`, the request's Namespace is looked up in the
    /// inventory. A Constraint that cannot be decided counts as violated, with its own action.
    pub async fn review(
        &self,
        request: &Value,
        namespace: Option<&Value>,
        environment: &Arc<Environment>,
        call: Call,
    ) -> Vec<Violation> {
        let review = ReviewInput::new(request, namespace, &self.inventory);
        let mut violations = Vec::new();
        for (constraint, rule) in &self.enforced {
            let (messages, error) = match applies(constraint, rule, &review) {
                Matched::No => continue,
                Matched::NeedsNamespace => (vec![unknown_namespace(&review)], None),
                Matched::Yes => match evaluate(constraint, rule, &review, environment, call).await {
                    Ok(messages) => (messages, None),
                    Err(error) => (vec![format!("the template gave no answer: {error}")], Some(error)),
                },
            };
            for &action in &constraint.actions {
                violations.extend(messages.iter().map(|message| Violation {
                    action,
                    constraint: constraint.name.clone(),
                    message: message.clone(),
                    error: error.clone(),
                }));
            }
        }
        violations
    }
}

fn applies(constraint: &Constraint, rule: &ViolationRule, review: &ReviewInput) -> Matched {
    if constraint.actions.is_empty() || !rule.covers(review.operation()) {
        return Matched::No;
    }
    let lacks_namespace = review.namespace_name().is_some() && review.namespace().is_none();
    match constraint.matcher.test(review) {
        Matched::Yes if rule.reads_namespace && lacks_namespace => Matched::NeedsNamespace,
        matched => matched,
    }
}

fn unknown_namespace(review: &ReviewInput) -> String {
    let name = review.namespace_name().unwrap_or_default();
    format!("unable to match constraints: missing Namespace {name:?}, whose labels are needed")
}

async fn evaluate(
    constraint: &Constraint,
    rule: &ViolationRule,
    review: &ReviewInput,
    environment: &Arc<Environment>,
    call: Call,
) -> Result<Vec<String>, EvalError> {
    let input = object([("review", review.value.clone()), ("parameters", constraint.parameters.clone())]);
    let found: Vec<Value> = match regogate_rego_io::evaluate(&rule.violation, &input, environment, call).await? {
        None | Some(Value::Bool(false)) => Vec::new(),
        // `violation[{"msg": …}] if …` makes an object, with the violations as its keys.
        Some(Value::Object(members)) => {
            members.iter().filter(|(_, value)| **value != Value::Bool(false)).map(|(key, _)| key.clone()).collect()
        }
        Some(all @ (Value::Set(_) | Value::Array(_))) => items(&all).map(|(_, one)| one.clone()).collect(),
        Some(other) => vec![other],
    };
    // Gatekeeper keeps only `msg` and `details`, so two violations that agree on those are one.
    let distinct: BTreeSet<_> = found.iter().map(|violation| (message(violation), &violation["details"])).collect();
    Ok(distinct.into_iter().map(|(message, _)| message).collect())
}

/// Gatekeeper drops a violation that has no `msg`, and so admits the object. Here it counts.
fn message(violation: &Value) -> String {
    as_str(&violation["msg"]).or(as_str(violation)).map_or_else(|| to_rego(violation), Into::into)
}
