//! Kubernetes label selectors.

use std::collections::BTreeMap;

use regogate_rego::Value;
use regogate_rego::value::as_str;
use serde::Deserialize;

use super::document::or_empty;

/// An empty selector matches everything.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Selector {
    #[serde(deserialize_with = "or_empty")]
    match_labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_empty")]
    match_expressions: Vec<Requirement>,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "LabelExpression")]
struct Requirement(LabelExpression);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct LabelExpression {
    key: String,
    operator: LabelOperator,
    #[serde(default, deserialize_with = "or_empty")]
    values: Vec<String>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
enum LabelOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl TryFrom<LabelExpression> for Requirement {
    type Error = String;

    fn try_from(expression: LabelExpression) -> Result<Self, String> {
        match (expression.operator, expression.values.is_empty()) {
            (operator @ (LabelOperator::In | LabelOperator::NotIn), true) => Err(format!("{operator:?} needs values")),
            (operator @ (LabelOperator::Exists | LabelOperator::DoesNotExist), false) => {
                Err(format!("{operator:?} takes no values"))
            }
            _ => Ok(Self(expression)),
        }
    }
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    pub fn matches(&self, object: &Value) -> bool {
        let label = |key: &str| as_str(&object["metadata"]["labels"][key]);
        let holds = |Requirement(LabelExpression { key, operator, values }): &Requirement| {
            let listed = || label(key).is_some_and(|found| values.iter().any(|value| value == found));
            match operator {
                LabelOperator::In => listed(),
                LabelOperator::NotIn => !listed(),
                LabelOperator::Exists => label(key).is_some(),
                LabelOperator::DoesNotExist => label(key).is_none(),
            }
        };
        self.match_labels.iter().all(|(key, value)| label(key) == Some(value))
            && self.match_expressions.iter().all(holds)
    }
}
