//! Looking into a value, and the lookups in the input that can find nothing.

use std::collections::VecDeque;
use std::rc::Rc;

use super::contract::Shape;
use super::entries::is_test;
use super::findings::Finding;
use super::flow::Flow;
use super::names::{folded, nearest};
use super::values::{Entry, Kind, Known, Literal, Part, Path, Role, Values, show};
use crate::diagnostics::source::Span;
use crate::ir::core::Target;
use crate::ir::table::NodeId;
use crate::ir::tree::RuleKind;
use crate::value::{Value, as_str, to_rego};

/// Paths under `data` are followed no deeper.
const MAX_DEPTH: usize = 32;

impl<'a> Flow<'a> {
    /// `of[key]`. `written` has the keys that the reference spells out from here on, and is empty if `key` is computed.
    pub fn get(&mut self, of: &Values<'a>, key: &Values<'a>, written: &[Value], span: Span) -> Values<'a> {
        if !self.can_afford(of.alternatives().len() * key.alternatives().len()) {
            return Values::unknown();
        }
        let mut found = Vec::new();
        for known in of.alternatives() {
            found.push(match known {
                Known::Nothing | Known::Kind(_) => Values::unknown(),
                Known::Input(part) => key.alternatives().iter().filter_map(|key| self.member(part, key)).collect(),
                Known::Data(path, node) => self.document(path, *node, key, written.first()),
                collection => self.written_member(collection, key),
            });
        }
        if key.parts().next().is_some() {
            self.check_key(of, key, span);
        }
        // Literals beside a part of the input are its defaults.
        let is_input = |known: &Known| matches!(known, Known::Input(_) | Known::Literal(_));
        if of.alternatives().iter().all(is_input) {
            for key in key.literals() {
                if let Some(part) = of.parts().next().filter(|_| of.parts().all(|part| lacks(part.shape, &key.value))) {
                    self.missing_member(part, key, written);
                }
                of.parts().for_each(|part| self.check_spelling_of_key(part, key));
            }
        }
        Values::union(found)
    }

    fn written_member(&mut self, collection: &Known<'a>, key: &Values<'a>) -> Values<'a> {
        if let (Known::Literal(literal), Some(key)) = (collection, key.constant()) {
            let member = crate::value::defined(literal.value[&key.value].clone());
            return member.map(|member| literal.inner(member)).into_iter().collect();
        }
        if !self.can_afford(collection.size()) {
            return Values::unknown();
        }
        let may_match = |entry: &Entry| key.constant().is_none_or(|key| entry.key.may_be(&key.value));
        let entries = collection.written_entries().unwrap_or_default();
        Values::union(entries.into_iter().filter(may_match).map(|entry| entry.value))
    }

    fn member(&mut self, part: &Part<'a>, key: &Known) -> Option<Known<'a>> {
        let key = key.as_literal().map(|key| &key.value);
        if key.is_some_and(|key| self.is_replaced(part, key)) {
            return Some(Known::Nothing);
        }
        let (key, shape) = match (part.shape, key) {
            (shape, Some(key)) if lacks(shape, key) => return None,
            (Shape::Record(members), Some(key)) => {
                (Some(key), &members.iter().find(|(name, _)| as_str(key) == Some(name))?.1)
            }
            (Shape::Map(_, values), _) => (key, &**values),
            (Shape::List(items), _) => (None, &**items),
            _ => return Some(Known::Nothing),
        };
        let path = Rc::new(part.path_to(key.cloned()));
        self.frame.reads.push(path.clone());
        Some(match shape {
            Shape::Any => Known::Nothing,
            Shape::Fixed(text) => Known::literal((*text).into(), Span::default()),
            _ => Known::Input(Rc::new(Part { path, shape, role: Role::Value })),
        })
    }

    /// Whether a `with` of the policy's own puts something there that the caller does not send.
    fn is_replaced(&self, part: &Part, key: &Value) -> bool {
        let is_on_the_way = |path: &[Value]| {
            path.get(part.path.len()) == Some(key) && part.path.iter().zip(path).all(|(a, b)| a.as_ref() == Some(b))
        };
        lacks(part.shape, key)
            && self.entries.replaced.iter().any(|target| matches!(target, Target::Input(path) if is_on_the_way(path)))
    }

    fn missing_member(&mut self, part: &Part, key: &Literal, written: &[Value]) {
        if self.is_replaced(part, &key.value) {
            return;
        }
        let read = show("input", &part.path_to(Some(key.value.clone())));
        let finding = |advice: &str| {
            let message = format!("{}'s input has no {read}{advice}", self.contract.caller);
            Finding::about(&key.value, key.span, message)
        };
        let (Shape::Record(members), Some(name)) = (part.shape, as_str(&key.value)) else {
            let kind = Kind::of_shape(part.shape).map_or("", Kind::with_article);
            self.frame.doubts.push((finding(&format!(": {} is {kind}", part.name())), part.path_to(None)));
            return;
        };
        let names = || members.iter().map(|(name, _)| *name);
        let misspelt = nearest(name, names()).map(|name| part.path_to(Some(name.into())));
        // Any other member at the top may be another caller's.
        let is_doubtful = misspelt.is_none() && part.path.is_empty();
        if is_doubtful && (!self.is_decision || self.frame.rule.is_some_and(|rule| self.entries.is_shared[rule])) {
            return;
        }
        let without_it = || nearest(as_str(written.get(1)?)?, names()).map(|next| part.path_to(Some(next.into())));
        let meant = misspelt.or_else(|| self.elsewhere(part, name, written.get(1))).or_else(without_it);
        let finding = finding(&match &meant {
            Some(meant) => format!(": use {}", show("input", meant)),
            None => format!(". {} has {}", part.name(), names().collect::<Vec<_>>().join(", ")),
        });
        match meant {
            _ if is_doubtful => self.frame.doubts.push((finding, Path::new())),
            Some(meant) => self.frame.doubts.push((finding, meant)),
            None => self.findings.push(finding),
        }
    }

    /// Where the input does have a member of this name, and under it `next`: best under `part`, and not deep.
    fn elsewhere(&self, part: &Part, name: &str, next: Option<&Value>) -> Option<Path> {
        let name = folded(name);
        let search = |path: Path, shape: &Shape| {
            let mut pending = VecDeque::from([(path, shape)]);
            while let Some((path, shape)) = pending.pop_front() {
                let Shape::Record(members) = shape else { continue };
                for (member, shape) in members {
                    let path: Path = path.iter().cloned().chain([Some(Value::from(*member))]).collect();
                    if folded(member) == name && !next.is_some_and(|next| lacks(shape, next)) {
                        return Some(path);
                    }
                    pending.push_back((path, shape));
                }
            }
            None
        };
        search(Path::clone(&part.path), part.shape).or_else(|| search(Path::new(), &self.contract.input))
    }

    fn check_spelling_of_key(&mut self, part: &Part, key: &Literal) {
        let Shape::Map(keys, _) = part.shape else { return };
        let Some(meant) = super::compare::respelt(keys, key) else { return };
        let message = format!(
            "the keys of {} are in lower case, so {} is never there: use {}",
            part.name(),
            to_rego(&key.value),
            to_rego(&meant),
        );
        self.frame.doubts.push((Finding::about(&key.value, key.span, message), part.path_to(Some(meant))));
    }

    /// Looking a part of the input up compares it with the collection's keys.
    fn check_key(&mut self, of: &Values<'a>, key: &Values<'a>, span: Span) {
        let mut keys = Vec::new();
        for known in of.alternatives() {
            keys.push(match known {
                Known::Data(_, None) if key.parts().all(|part| matches!(part.shape, Shape::List(_))) => {
                    Known::Kind(Kind::String).into()
                }
                Known::Literal(_) | Known::Built(_) => self.items(&known.clone().into(), span).key,
                _ => Values::unknown(),
            });
        }
        self.compare(key, &Values::union(keys), span);
    }

    fn document(&mut self, path: &Path, node: Option<NodeId>, key: &Values<'a>, written: Option<&Value>) -> Values<'a> {
        if path.len() == MAX_DEPTH {
            return Values::unknown();
        }
        let program = self.program;
        let path = Rc::new(path.iter().cloned().chain([written.cloned()]).collect::<Path>());
        let stored = Values::from(Known::Data(path.clone(), None));
        let Some(node) = node else { return stored };
        if let Some(key) = key.constant() {
            return program.tree.child(node, &key.value).map_or(stored, |child| self.node(child, path));
        }
        let children = &program.tree.nodes[node].children;
        if !self.can_afford(children.len() * key.alternatives().len()) {
            return Values::unknown();
        }
        let children = children.iter().filter(|(name, _)| key.may_be(name));
        Values::union(children.map(|(_, child)| self.node(*child, path.clone())).chain([stored]))
    }

    /// A package stays a path, so that only the rules that are read in it are followed.
    pub fn node(&mut self, node: NodeId, path: Rc<Path>) -> Values<'a> {
        let tree = &self.program.tree;
        let Some(rule) = tree.nodes[node].rule else { return Known::Data(path, Some(node)).into() };
        if matches!(tree.rules[rule].kind, RuleKind::Function(_)) || is_test(&tree.rules[rule]) {
            return Values::default();
        }
        let mut parts = vec![self.call(rule, &[])];
        if tree.nodes[node].children.is_empty() {
            return Values::union(parts);
        }
        parts.push(self.package(node, |_| true).into());
        self.merged(Kind::Object, &Values::union(parts))
    }

    /// The children of `node` that `is_wanted` accepts, as an object.
    pub fn package(&mut self, node: NodeId, is_wanted: impl Fn(NodeId) -> bool) -> Known<'a> {
        let tree = &self.program.tree;
        let mut entries = Vec::new();
        for (name, child) in tree.nodes[node].children.iter().filter(|(_, child)| is_wanted(**child)) {
            let span = tree.rules_under(*child).first().map(|rule| tree.rules[*rule].span).unwrap_or_default();
            let value = self.node(*child, Rc::new(vec![None]));
            if !value.is_undefined() {
                entries.push(Entry { key: Known::literal(name.clone(), span).into(), value });
            }
        }
        Known::built(Kind::Object, entries, false)
    }

    /// One collection with the entries of all of these.
    pub fn merged(&mut self, kind: Kind, collections: &Values<'a>) -> Values<'a> {
        if !self.can_afford(collections.alternatives().iter().map(|known| known.size() + 1).sum()) {
            return Known::Kind(kind).into();
        }
        let mut entries = Vec::new();
        let mut repeats = false;
        for known in collections.alternatives() {
            let known = match known {
                Known::Data(_, Some(node)) => &self.package(*node, |_| true),
                other => other,
            };
            repeats |= matches!(known, Known::Built(built) if built.repeats);
            let unknown = || vec![Entry { key: Values::unknown(), value: Values::unknown() }];
            entries.extend(known.written_entries().unwrap_or_else(unknown));
        }
        Known::built(kind, entries, repeats).into()
    }

    /// Any key of a collection, and any value.
    pub fn items(&mut self, of: &Values<'a>, span: Span) -> Entry<'a> {
        let unknown = || Entry { key: Values::unknown(), value: Values::unknown() };
        if !self.can_afford(of.alternatives().iter().map(|known| known.size() + 1).sum()) {
            return unknown();
        }
        let mut entries = Vec::new();
        for known in of.alternatives() {
            match known {
                Known::Input(part) => {
                    let key = match part.shape {
                        Shape::Map(keys, _) => {
                            Known::Input(Rc::new(Part { path: part.path.clone(), shape: keys, role: Role::Key }))
                        }
                        _ => Known::Nothing,
                    };
                    let value = self.member(part, &Known::Nothing).into_iter().collect();
                    entries.push(Entry { key: key.into(), value });
                }
                Known::Data(path, None) => {
                    entries.push(Entry { value: self.document(path, None, &Values::unknown(), None), ..unknown() });
                }
                other => entries.extend(other.written_entries().unwrap_or_else(|| vec![unknown()])),
            }
        }
        if let [Known::Input(part)] = of.alternatives()
            && let Some(kind @ (Kind::String | Kind::Number | Kind::Boolean)) = Kind::of_shape(part.shape)
            && !self.is_in_function()
        {
            let message = format!("{} is {}, which has no items to search", part.name(), kind.with_article());
            self.findings.push(Finding::new(span, message));
        }
        let (keys, values): (Vec<_>, Vec<_>) = entries.into_iter().map(|entry| (entry.key, entry.value)).unzip();
        Entry { key: Values::union(keys), value: Values::union(values) }
    }

    fn is_in_function(&self) -> bool {
        self.frame.rule.is_some_and(|rule| matches!(self.program.tree.rules[rule].kind, RuleKind::Function(_)))
    }
}

fn lacks(shape: &Shape, key: &Value) -> bool {
    match shape {
        Shape::Any | Shape::Map(..) => false,
        Shape::Record(members) => !members.iter().any(|(name, _)| as_str(key) == Some(name)),
        Shape::List(_) => Kind::of(key) != Kind::Number,
        Shape::Boolean | Shape::Number | Shape::Text(_) | Shape::Fixed(_) => true,
    }
}
