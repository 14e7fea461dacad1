//! Paths under `data` that nothing gives a value.

use std::collections::{BTreeMap, BTreeSet};

use super::findings::Finding;
use super::names::nearest;
use super::values::{Path, show};
use crate::check::program::Program;
use crate::diagnostics::source::Span;
use crate::ir::core::{self, Op, Origin, Target};
use crate::ir::table::{NodeId, RuleId};
use crate::ir::tree::Tree;
use crate::policy::compile::Policy;
use crate::value::{Data, Value, as_str};

/// An object with more members is a table. Its keys are not names, and its rows are not searched.
const MAX_MEMBERS: usize = 1000;

const MAX_GATHERED: usize = 32;

/// Where base data is read.
#[derive(Default)]
pub struct DataReads {
    reads: BTreeMap<Path, BTreeMap<Span, Need>>,
    /// What each rule that builds a set reads, as far as [`MAX_GATHERED`].
    gathered: BTreeMap<RuleId, Vec<Path>>,
    /// The paths that a `with` outside the tests gives a value.
    replaced: Vec<Vec<Value>>,
}

/// What it takes for a read that finds nothing to be a mistake.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Another caller may ask for this rule, with other data. Only a misspelt rule counts.
    NearRule,
    /// The policy allows for its absence. Only a misspelling counts.
    NearName,
    /// A flag may be left out of its object, as in `not data.config.maintenance`. The object must be there.
    Parent,
    Nothing,
}

impl DataReads {
    /// Those that are spelt out in any rule.
    pub fn of(program: &Program, replaced: &[Target]) -> Self {
        let paths = replaced
            .iter()
            .filter_map(|target| if let Target::Data(path) = target { Some(path.clone()) } else { None });
        let mut found = Self { replaced: paths.collect(), ..Self::default() };
        for body in program.tree.rules.iter().flat_map(|(rule, _)| program.bodies(rule)) {
            core::walk(&body.steps, &mut |step| {
                if let Op::Get(_, Origin::Data, keys) = &step.op {
                    found.note(keys.iter().map(|key| key.constant().cloned()).collect(), step.span, Need::NearRule);
                }
            });
        }
        found
    }

    /// A read on the way to the caller's decision.
    pub fn add(&mut self, path: Path, span: Span, need: Need, set_rule: Option<RuleId>) {
        if let Some(paths) =
            set_rule.map(|rule| self.gathered.entry(rule).or_default()).filter(|paths| paths.len() < MAX_GATHERED)
        {
            paths.push(path.clone());
        }
        self.note(path, span, need);
    }

    fn note(&mut self, path: Path, span: Span, need: Need) {
        let known = self.reads.entry(path).or_default().entry(span).or_insert(need);
        *known = need.max(*known);
    }

    /// The missing paths at which a set also looks for data that it finds higher or deeper, as with `data.rbac.items`
    /// beside `data.items`.
    fn other_layouts(&self, policy: &Policy) -> BTreeSet<&[Option<Value>]> {
        let is_deeper = |long: &Path, short: &Path| {
            let mut keys = long.iter();
            long.last() == short.last() && short.iter().all(|key| keys.any(|other| other == key))
        };
        let mut layouts = BTreeSet::new();
        for paths in self.gathered.values().filter(|paths| paths.len() > 1) {
            let gaps: Vec<_> = paths.iter().map(|path| (path, Gap::on(path, policy))).collect();
            let found = || gaps.iter().filter(|(_, gap)| gap.is_none()).map(|(path, _)| *path);
            let moved =
                gaps.iter().filter(|(path, _)| found().any(|other| is_deeper(path, other) || is_deeper(other, path)));
            layouts.extend(moved.filter_map(|(path, gap)| path.get(..=gap.as_ref()?.depth)));
        }
        layouts
    }

    pub fn unsupplied(&self, policy: &Policy, may_be_supplied: &dyn Fn(&[&str]) -> bool) -> Vec<Finding> {
        let other_layouts = self.other_layouts(policy);
        // Each missing path is reported where it is first read, and not again for what is read under it.
        let mut gaps: BTreeMap<Path, (Span, String)> = BTreeMap::new();
        for (path, places) in &self.reads {
            let Some(gap) = Gap::on(path, policy) else { continue };
            let missing = path.get(..=gap.depth).unwrap_or_default();
            let names: Vec<&str> = missing.iter().map_while(|key| as_str(key.as_ref()?)).collect();
            let is_replaced =
                |target: &Vec<Value>| missing.iter().zip(target).all(|(a, b)| a.as_ref().is_none_or(|a| a == b));
            if other_layouts.contains(missing)
                || names.first() == Some(&"system")
                || may_be_supplied(&names)
                || self.replaced.iter().any(is_replaced)
            {
                continue;
            }
            let Some((span, _)) = places.iter().find(|(_, need)| **need >= gap.counts_for) else { continue };
            let advice = gap.meant.map_or_else(
                || ": load its data file, or configure the bundle that has it".to_owned(),
                |meant| format!(": use {}", show("data", &meant)),
            );
            let first = (*span, format!("no rule or data file defines {}{advice}", show("data", missing)));
            gaps.entry(missing.to_vec()).and_modify(|known| *known = first.clone().min(known.clone())).or_insert(first);
        }
        gaps.into_values().map(|(span, message)| Finding::new(span, message)).collect()
    }
}

/// The first key of a path at which there is neither data nor a rule.
struct Gap {
    depth: usize,
    meant: Option<Path>,
    counts_for: Need,
}

impl Gap {
    fn on(path: &Path, policy: &Policy) -> Option<Self> {
        let tree = &policy.linked.program.tree;
        let mut node = Some(tree.root);
        // After a computed key, there is one for each row.
        let mut objects = vec![policy.linked.data.clone()];
        for (depth, key) in path.iter().enumerate() {
            if node.is_some_and(|node| tree.nodes[node].rule.is_some()) {
                return None;
            }
            let Some(key) = key else {
                let is_small = objects.iter().map(Data::len).sum::<usize>() <= MAX_MEMBERS;
                if node.is_some() || !is_small {
                    return None;
                }
                objects = objects.iter().flat_map(Data::entries).map(|(_, member)| member).collect();
                continue;
            };
            // OPA reads "0" in base data as an array's first item.
            as_str(key).filter(|name| name.parse::<i64>().is_err())?;
            let child = node.and_then(|node| tree.child(node, key));
            let inner: Vec<_> = objects.iter().filter_map(|object| object.get(key)).collect();
            if child.is_none() && inner.is_empty() {
                return Self::at(path, depth, &objects, tree, node);
            }
            node = child;
            objects = inner;
        }
        None
    }

    fn at(path: &Path, depth: usize, objects: &[Data], tree: &Tree, node: Option<NodeId>) -> Option<Self> {
        let (above, [Some(key), rest @ ..]) = path.split_at_checked(depth)? else { return None };
        let name = as_str(key)?;
        // An empty table is one that has no rows yet.
        if node.is_none() && objects.iter().all(Data::is_empty) {
            return None;
        }
        let under =
            |keys: &[&Value]| Some(above.iter().cloned().chain(keys.iter().map(|key| Some((*key).clone()))).collect());
        let children = node.into_iter().flat_map(|node| &tree.nodes[node].children).take(MAX_MEMBERS);
        if let Some(near) = nearest(name, children.clone().filter_map(|(name, _)| as_str(name))).map(Value::from) {
            let is_rule = children.clone().any(|(name, child)| *name == near && tree.nodes[*child].rule.is_some());
            let counts_for = if is_rule { Need::NearRule } else { Need::NearName };
            return Some(Self { depth, meant: under(&[&near]), counts_for });
        }
        let siblings: Vec<_> = objects
            .iter()
            .filter(|object| object.len() <= MAX_MEMBERS)
            .flat_map(Data::entries)
            .take(MAX_MEMBERS)
            .collect();
        if let Some(near) = nearest(name, siblings.iter().filter_map(|(name, _)| as_str(name))) {
            return Some(Self { depth, meant: under(&[&near.into()]), counts_for: Need::NearName });
        }
        // A member that no row has may be one that few rows ever get.
        if above.contains(&None) {
            return None;
        }
        // A data file lands at its folder's path whatever it is called, and a ConfigMap has no folders.
        let next = rest.first().and_then(Option::as_ref);
        let higher = next.filter(|next| siblings.iter().any(|(name, _)| name == *next)).and_then(|next| under(&[next]));
        let deeper =
            || siblings.iter().find(|(_, object)| object.get(key).is_some()).and_then(|(name, _)| under(&[name, key]));
        let meant = higher.or_else(deeper);
        let may_be_flag = meant.is_none() && node.is_none() && rest.is_empty();
        Some(Self { depth, meant, counts_for: if may_be_flag { Need::Nothing } else { Need::Parent } })
    }
}
