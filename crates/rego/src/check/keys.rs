//! The values that a computed key can have, where a body takes it from literals.
//!
//! They keep `some name in ["a", "b"]; data.checks[name]` from depending on every rule in `checks`.

use foldhash::HashMap;

use crate::ir::core::{Body, Op, Operand, Origin};
use crate::ir::table::Local;
use crate::value::{self, Value};

/// How many values a key, or how many paths a reference, is followed through.
const MAX_CHOICES: usize = 64;

pub struct KnownKeys(HashMap<Local, Vec<Value>>);

impl KnownKeys {
    pub fn of(body: &Body) -> Self {
        let mut known = Self(HashMap::default());
        for step in &body.steps {
            let (local, values) = match &step.op {
                Op::Copy(local, value) => (*local, known.values(value)),
                Op::Each(items) => (items.value, known.values(&items.of).and_then(|all| members(&all, None))),
                Op::Get(local, Origin::Value(of), keys) => {
                    let inside = |all| keys.iter().try_fold(all, |all: Vec<_>, key| members(&all, key.constant()));
                    (*local, known.values(of).and_then(inside))
                }
                _ => continue,
            };
            known.0.extend(values.map(|values| (local, values)));
        }
        known
    }

    fn values(&self, operand: &Operand) -> Option<Vec<Value>> {
        match operand {
            Operand::Const(value) => Some(vec![value.clone()]),
            Operand::Local(local) => self.0.get(local).cloned(),
        }
    }

    /// The paths that `keys` can come to. A key that can be anything is `None`.
    pub fn paths(&self, keys: &[Operand]) -> Vec<Vec<Option<Value>>> {
        let mut paths = vec![Vec::new()];
        for key in keys {
            let choices: Vec<Option<Value>> = match self.values(key) {
                Some(values) if (1..=MAX_CHOICES).contains(&(paths.len() * values.len())) => {
                    values.into_iter().map(Some).collect()
                }
                _ => vec![None],
            };
            let longer = |path: &Vec<_>, choice| [path.as_slice(), std::slice::from_ref(choice)].concat();
            paths = paths.iter().flat_map(|path| choices.iter().map(move |choice| longer(path, choice))).collect();
        }
        paths
    }
}

/// What the collections hold at `key`, or at any key. `None` if that is too many values.
fn members(collections: &[Value], key: Option<&Value>) -> Option<Vec<Value>> {
    let found: Vec<Value> = match key {
        Some(key) => {
            let at_key = |collection| value::defined(value::at(collection, std::slice::from_ref(key)).clone());
            collections.iter().filter_map(at_key).collect()
        }
        None => collections.iter().flat_map(value::items).map(|(_, item)| item.clone()).take(MAX_CHOICES + 1).collect(),
    };
    (found.len() <= MAX_CHOICES).then_some(found)
}
