//! `system.log.drop` and `system.log.mask`.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use regogate_rego::value::{as_str, defined, in_order, items};
use regogate_rego::{Call, Entry, Environment, Policy, Reads, Value};

use crate::config::decision_logs::DecisionLogs;

/// As deep as an event is written.
const MAX_SEGMENTS: usize = 100;

/// Those of the two that a policy defines, and what the settings add to each event.
#[derive(Clone, Default)]
pub struct LogRules {
    drop: Option<Entry>,
    mask: Option<Entry>,
    /// Whether an event has `nd_builtin_cache`.
    pub logs_calls: bool,
    /// The headers of a query of the Data API that its event has.
    pub request_headers: Vec<String>,
}

pub(super) struct Edit {
    /// Starts with `/`.
    path: String,
    /// With none, the member is removed.
    value: Option<Value>,
}

impl LogRules {
    /// Finds the rules at the configured paths.
    pub fn of(policy: &Policy, settings: &DecisionLogs) -> Self {
        let find = |path: &[String]| policy.document(path).exists().then(|| policy.entry(path));
        Self {
            drop: find(&settings.drop_path),
            mask: find(&settings.mask_path),
            logs_calls: settings.logs_calls,
            request_headers: settings.request_headers.clone(),
        }
    }

    pub(super) fn are_absent(&self) -> bool {
        self.drop.is_none() && self.mask.is_none()
    }

    pub(super) fn read_the_event(&self) -> bool {
        self.drop.iter().chain(&self.mask).any(|rule| *rule.reads() != Reads::default())
    }

    /// `None` if the event is to be dropped.
    pub(super) async fn edits(
        &self,
        event: &Value,
        environment: &Arc<Environment>,
    ) -> anyhow::Result<Option<Vec<Edit>>> {
        if let Some(drop) = &self.drop
            && regogate_rego_io::evaluate(drop, event, environment, Call::default()).await? == Some(Value::Bool(true))
        {
            return Ok(None);
        }
        let Some(mask) = &self.mask else { return Ok(Some(Vec::new())) };
        let edits: anyhow::Result<_> =
            match &regogate_rego_io::evaluate(mask, event, environment, Call::default()).await? {
                None => Ok(Vec::new()),
                Some(Value::Set(entries)) => in_order(entries).map(Edit::read).collect(),
                Some(Value::Array(entries)) => entries.iter().map(Edit::read).collect(),
                Some(_) => bail!("the mask must be a set or an array"),
            };
        edits.map(Some)
    }
}

impl Edit {
    /// No error quotes the entry, which may have been built from a request.
    fn read(entry: &Value) -> anyhow::Result<Self> {
        let (path, value) = match (entry, as_str(&entry["op"])) {
            (Value::String(_), _) => (entry, None),
            (_, Some("remove")) => (&entry["path"], None),
            (_, Some("upsert")) => (&entry["path"], defined(entry["value"].clone()).or(Some(Value::Null))),
            _ => bail!("an entry of the mask must be a path, or an object whose op is remove or upsert"),
        };
        let path = as_str(path).context("a path of the mask must be a string")?;
        let root = path.strip_prefix('/').and_then(|path| path.split('/').next());
        ensure!(
            matches!(root, Some("input" | "result" | "nd_builtin_cache")),
            "a path of the mask must start with /input, /result or /nd_builtin_cache"
        );
        ensure!(path.matches('/').count() <= MAX_SEGMENTS, "a path of the mask has more than {MAX_SEGMENTS} segments");
        Ok(Self { path: path.into(), value })
    }
}

/// Edits the event and its lists. What is done to `result` is also done to the members named in `like_result`.
pub(super) fn apply<'a>(edits: &[Edit], event: &mut Value, like_result: impl Iterator<Item = &'a str> + Clone) {
    let mut done = Vec::new();
    for Edit { path, value } in edits {
        let for_results = path.strip_prefix("/result").into_iter();
        let copies = for_results.flat_map(|rest| like_result.clone().map(move |name| format!("/{name}{rest}")));
        for path in [path.clone()].into_iter().chain(copies) {
            let segments: Vec<&str> = path.split('/').skip(1).collect();
            let has_root = segments.first().is_some_and(|root| event[*root] != Value::Undefined);
            if has_root && edit(event, &segments, value.as_ref()).is_some() {
                done.push((if value.is_some() { "masked" } else { "erased" }, Value::from(path)));
            }
        }
    }
    let edited: BTreeSet<&Value> = done.iter().map(|(_, pointer)| pointer).collect();
    for name in ["erased", "masked"] {
        let earlier = items(&event[name]).map(|(_, pointer)| pointer).filter(|pointer| !edited.contains(pointer));
        let added = done.iter().filter(|(list, _)| *list == name).map(|(_, pointer)| pointer);
        let pointers: Vec<Value> = earlier.chain(added).cloned().collect();
        edit(event, &[name], (!pointers.is_empty()).then(|| Value::from(pointers)).as_ref());
    }
}

/// `None` if there was nothing to remove, or no place for the value.
fn edit(place: &mut Value, segments: &[&str], value: Option<&Value>) -> Option<()> {
    let (segment, rest) = segments.split_first()?;
    match place {
        Value::Object(members) => {
            let members = Arc::make_mut(members);
            let mut key = Value::from(*segment);
            if !members.contains_key(&key) {
                key = segment.replace("~1", "/").replace("~0", "~").into();
            }
            match (rest, value) {
                ([], None) => return members.remove(&key).map(drop),
                ([], Some(value)) => _ = members.insert(key, value.clone()),
                _ => {
                    if value.is_some() && !members.contains_key(&key) {
                        members.insert(key.clone(), Value::new_object());
                    }
                    edit(members.get_mut(&key)?, rest, value)?;
                }
            }
        }
        Value::Array(items) => {
            let position: usize = segment.parse().ok().filter(|position| *position < items.len())?;
            match (rest, value) {
                ([], None) => {
                    let others = items.iter().enumerate().filter(|(at, _)| *at != position);
                    *place = others.map(|(_, item)| item.clone()).collect::<Vec<_>>().into();
                }
                ([], Some(value)) => *Arc::make_mut(items).get_mut(position)? = value.clone(),
                _ => edit(Arc::make_mut(items).get_mut(position)?, rest, value)?,
            }
        }
        _ => return None,
    }
    Some(())
}
