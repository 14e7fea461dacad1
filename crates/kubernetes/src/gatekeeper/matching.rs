//! A Constraint's `spec.match`: which objects it applies to.

use regogate_rego::Value;
use serde::Deserialize;

use super::document::{or_empty, text};
use super::review::ReviewInput;
use super::selector::Selector;

/// In rising order, so that the answer for two objects is the greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Matched {
    No,
    /// All else matches, and the labels of the object's namespace are not known.
    NeedsNamespace,
    Yes,
}

impl From<bool> for Matched {
    fn from(matched: bool) -> Self {
        if matched { Self::Yes } else { Self::No }
    }
}

/// Every field must hold, and an empty one holds for everything.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Match {
    #[serde(deserialize_with = "or_empty")]
    kinds: Vec<Kinds>,
    #[serde(deserialize_with = "or_empty")]
    scope: MatchScope,
    #[serde(deserialize_with = "or_empty")]
    name: Wildcard,
    #[serde(deserialize_with = "or_empty")]
    namespaces: Vec<Wildcard>,
    #[serde(deserialize_with = "or_empty")]
    excluded_namespaces: Vec<Wildcard>,
    #[serde(deserialize_with = "or_empty")]
    label_selector: Selector,
    #[serde(deserialize_with = "or_empty")]
    namespace_selector: Selector,
    #[serde(deserialize_with = "or_empty")]
    source: ObjectSource,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Kinds {
    #[serde(deserialize_with = "or_empty")]
    api_groups: Vec<String>,
    #[serde(deserialize_with = "or_empty")]
    kinds: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
enum MatchScope {
    #[default]
    #[serde(rename = "*", alias = "")]
    Any,
    Cluster,
    Namespaced,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
enum ObjectSource {
    #[default]
    All,
    Original,
    /// What an ExpansionTemplate makes of an object, which is nothing here.
    Generated,
}

/// A name, with an optional `*` at either end.
#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "String")]
struct Wildcard {
    any_start: bool,
    middle: String,
    any_end: bool,
}

impl TryFrom<String> for Wildcard {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        let rest = pattern.strip_prefix('*').unwrap_or(&pattern);
        let middle = rest.strip_suffix('*').unwrap_or(rest);
        if !middle.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | ':' | '.')) {
            return Err(format!("{pattern:?} must be a name in lower case, with `*` only at its start or end"));
        }
        Ok(Self { any_start: pattern.starts_with('*'), middle: middle.into(), any_end: pattern.ends_with('*') })
    }
}

impl Wildcard {
    fn is_empty(&self) -> bool {
        self.middle.is_empty() && !self.any_start
    }

    fn matches(&self, name: &str) -> bool {
        match (self.any_start, self.any_end) {
            (true, true) => name.contains(&self.middle),
            (true, false) => name.ends_with(&self.middle),
            (false, true) => name.starts_with(&self.middle),
            (false, false) => name == self.middle,
        }
    }

    /// A generated name has a random end, so only a pattern that leaves the end open can match it.
    fn matches_object(&self, metadata: &Value) -> bool {
        self.matches(text(&metadata["name"])) || (self.any_end && self.matches(text(&metadata["generateName"])))
    }
}

impl Match {
    pub fn is_for_generated_objects(&self) -> bool {
        self.source == ObjectSource::Generated
    }

    /// Whether it selects by the labels of a Namespace that is not the object itself.
    pub fn needs_namespaces(&self) -> bool {
        let only_namespaces = !self.kinds.is_empty() && self.kinds.iter().all(|one| one.kinds == ["Namespace"]);
        !self.namespace_selector.is_empty() && !only_namespaces
    }

    /// An update matches if the old object does, so that taking a label off does not escape a Constraint.
    pub fn test(&self, review: &ReviewInput) -> Matched {
        review.objects().map(|object| self.test_object(object, review)).max().unwrap_or(Matched::Yes)
    }

    fn test_object(&self, object: &Value, review: &ReviewInput) -> Matched {
        let (group, kind) = review.group_and_kind(object);
        let is_namespace = (group, kind) == ("", "Namespace");
        let namespace = if is_namespace { Some(text(&object["metadata"]["name"])) } else { review.namespace_name() };
        let is_namespaced = !is_namespace && namespace.is_some();

        let lists = |names: &[String], name| names.is_empty() || names.iter().any(|one| one == "*" || one == name);
        let is_of_kind = |kinds: &Kinds| lists(&kinds.api_groups, group) && lists(&kinds.kinds, kind);
        let in_scope = match self.scope {
            MatchScope::Any => true,
            MatchScope::Cluster => !is_namespaced,
            MatchScope::Namespaced => is_namespaced,
        };
        let in_namespaces = namespace.is_none_or(|name| {
            let among = |patterns: &[Wildcard]| patterns.iter().any(|pattern| pattern.matches(name));
            (self.namespaces.is_empty() || among(&self.namespaces)) && !among(&self.excluded_namespaces)
        });
        let kind_matches = self.kinds.is_empty() || self.kinds.iter().any(is_of_kind);
        let name_matches = self.name.is_empty() || self.name.matches_object(&object["metadata"]);
        let is_selected = self.label_selector.matches(object) && !self.is_for_generated_objects();
        let all_else = kind_matches && in_scope && in_namespaces && name_matches && is_selected;

        if !all_else || namespace.is_none() || self.namespace_selector.is_empty() {
            return all_else.into();
        }
        let labelled = if is_namespace { Some(object) } else { review.namespace() };
        labelled.map_or(Matched::NeedsNamespace, |namespace| self.namespace_selector.matches(namespace).into())
    }
}
