//! Where packages and rules lie under `data`, and the clashes between them that OPA refuses.

use std::collections::BTreeMap;

use crate::diagnostics::error::ErrorCode;
use crate::diagnostics::source::{CompileError, Span};
use crate::ir::table::{NodeId, RuleId, Table};
use crate::syntax::ast::{self, Module};
use crate::value::{Data, Value, as_str, to_rego};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RuleKind {
    Complete,
    Set,
    /// A rule with a variable in its name, such as `a[b].c`.
    Object,
    Function(usize),
}

#[derive(Default)]
pub struct Node {
    pub children: BTreeMap<Value, NodeId>,
    pub rule: Option<RuleId>,
    /// How many keys lead down to the deepest node under this one.
    pub height: usize,
}

pub struct RuleHead {
    /// Under `data`, up to the first key that is no scalar.
    pub path: Vec<Value>,
    /// How many of those keys name the package.
    pub package: usize,
    pub node: NodeId,
    pub kind: RuleKind,
    pub span: Span,
}

impl RuleHead {
    /// Whether a part of the rule's own name, after its package, starts with `prefix`.
    pub fn is_named(&self, prefix: &str) -> bool {
        self.path.iter().skip(self.package).filter_map(as_str).any(|name| name.starts_with(prefix))
    }
}

pub struct Tree {
    pub root: NodeId,
    pub nodes: Table<NodeId, Node>,
    pub rules: Table<RuleId, RuleHead>,
}

/// A rule as written, and the file that it is in.
pub struct Written<'a> {
    pub module: usize,
    pub rule: &'a ast::Rule,
    /// The keys of its name that are left after the rule's path.
    pub keys: &'a [ast::Term],
}

/// `path` as Rego would write it, after `root`.
pub fn show_path(root: &str, path: &[Value]) -> String {
    let is_name = |key: &&str| {
        key.starts_with(|first: char| !first.is_ascii_digit())
            && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    path.iter().fold(root.to_owned(), |text, key| match as_str(key).filter(is_name) {
        Some(name) => format!("{text}.{name}"),
        None if *key == Value::Undefined => format!("{text}[_]"),
        None => format!("{text}[{}]", to_rego(key)),
    })
}

/// Whether two rule heads can name the same place: no constant key tells them apart.
fn may_meet(left: &[ast::Term], right: &[ast::Term]) -> bool {
    left.iter().zip(right).all(|(left, right)| left.constant().zip(right.constant()).is_none_or(|(a, b)| a == b))
}

impl Tree {
    pub fn build<'a>(
        modules: &'a [Module],
        data: &Data,
        errors: &mut Vec<CompileError>,
    ) -> (Self, Table<RuleId, Vec<Written<'a>>>) {
        let mut nodes = Table::default();
        let mut tree = Self { root: nodes.push(Node::default()), nodes, rules: Table::default() };
        let mut written: Table<RuleId, Vec<Written>> = Table::default();
        for (position, module) in modules.iter().enumerate() {
            let package: Vec<Value> = module.package.iter().map(|name| name.as_str().into()).collect();
            tree.insert(&package);
            for rule in &module.rules {
                let scalar = |key: &ast::Term| key.constant().filter(|_| matches!(key.kind, ast::TermKind::Scalar(_)));
                let constants: Vec<Value> = rule.path.iter().map_while(scalar).collect();
                let keys = rule.path.get(constants.len()..).unwrap_or_default();
                let path = [package.as_slice(), &[rule.name.as_str().into()], &constants].concat();
                let kind = match rule.params.len() {
                    0 if !keys.is_empty() => RuleKind::Object,
                    0 if rule.contains => RuleKind::Set,
                    0 => RuleKind::Complete,
                    arity => RuleKind::Function(arity),
                };
                let node = tree.insert(&path);
                let id = *tree.nodes[node].rule.get_or_insert_with(|| {
                    written.push(Vec::new());
                    tree.rules.push(RuleHead { path, package: package.len(), node, kind, span: rule.span })
                });
                let is_mixed = |other: &Written| other.rule.contains != rule.contains && may_meet(other.keys, keys);
                let differs_in_contains = kind == RuleKind::Object && written[id].iter().any(is_mixed);
                if tree.rules[id].kind != kind || differs_in_contains {
                    errors.push(rule.span.error(ErrorCode::Type, format!("conflicting rules {} found", tree.name(id))));
                }
                if rule.default && written[id].iter().any(|other| other.rule.default) {
                    errors.push(
                        rule.span.error(ErrorCode::Type, format!("multiple default rules {} found", tree.name(id))),
                    );
                }
                written[id].push(Written { module: position, rule, keys });
            }
        }
        errors.extend(tree.rules.iter().filter_map(|(id, _)| tree.clash(id, data)));
        errors.extend(modules.iter().filter_map(|module| tree.package_clash(module)));
        (tree, written)
    }

    fn insert(&mut self, path: &[Value]) -> NodeId {
        let mut node = self.root;
        for (key, height) in path.iter().zip((1..=path.len()).rev()) {
            self.nodes[node].height = self.nodes[node].height.max(height);
            node = self.child(node, key).unwrap_or_else(|| {
                let child = self.nodes.push(Node::default());
                self.nodes[node].children.insert(key.clone(), child);
                child
            });
        }
        node
    }

    fn clash(&self, id: RuleId, data: &Data) -> Option<CompileError> {
        let RuleHead { path, node, kind, span, .. } = &self.rules[id];
        let fits =
            |other: &RuleId| *kind == RuleKind::Object && !matches!(self.rules[*other].kind, RuleKind::Function(_));
        if let Some(other) = self.rules_under(*node).into_iter().find(|other| *other != id && !fits(other)) {
            return Some(
                span.error(ErrorCode::Type, format!("rule {} conflicts with {}", self.name(id), self.name(other))),
            );
        }
        // Data is in the way if it has a value at the rule's path, or one that is no object above it.
        let mut base = data.clone();
        for key in path {
            if !base.is_object() {
                break;
            }
            base = base.get(key)?;
        }
        Some(span.error(ErrorCode::Compile, format!("conflicting rule for data path {} found", self.name(id))))
    }

    fn package_clash(&self, module: &Module) -> Option<CompileError> {
        let path: Vec<Value> = module.package.iter().map(|name| name.as_str().into()).collect();
        let rule = self.nodes[self.find(&path)?].rule.filter(|rule| self.rules[*rule].kind != RuleKind::Object)?;
        let message = format!("package {} conflicts with rule {}", module.package.join("."), self.name(rule));
        Some(module.package_span.error(ErrorCode::Type, message))
    }

    pub fn name(&self, rule: RuleId) -> String {
        show_path("data", &self.rules[rule].path)
    }

    pub fn child(&self, node: NodeId, key: &Value) -> Option<NodeId> {
        self.nodes[node].children.get(key).copied()
    }

    pub fn find(&self, path: &[Value]) -> Option<NodeId> {
        path.iter().try_fold(self.root, |node, key| self.child(node, key))
    }

    /// The first rule on the way down `path`, and the keys that are left after it.
    pub fn first_rule<'p>(&self, path: &'p [Value]) -> Option<(RuleId, &'p [Value])> {
        let mut node = self.root;
        let mut rest = path;
        loop {
            if let Some(rule) = self.nodes[node].rule {
                return Some((rule, rest));
            }
            let (key, after) = rest.split_first()?;
            node = self.child(node, key)?;
            rest = after;
        }
    }

    pub fn function(&self, path: &[Value]) -> Option<(RuleId, usize)> {
        let rule = self.nodes[self.find(path)?].rule?;
        match self.rules[rule].kind {
            RuleKind::Function(arity) => Some((rule, arity)),
            _ => None,
        }
    }

    /// The rules at or under `node`, functions included.
    pub fn rules_under(&self, node: NodeId) -> Vec<RuleId> {
        let mut rules = Vec::new();
        let mut pending = vec![node];
        while let Some(node) = pending.pop() {
            rules.extend(self.nodes[node].rule);
            pending.extend(self.nodes[node].children.values().rev());
        }
        rules
    }

    /// The rules that reading `path` may evaluate, where `None` stands for any key. With `keys_only`, what
    /// is read is only which keys the document has.
    pub fn reachable(&self, path: &[Option<&Value>], keys_only: bool) -> Vec<RuleId> {
        let mut rules = Vec::new();
        let mut pending = vec![(self.root, path, false)];
        while let Some((node, path, under_rule)) = pending.pop() {
            let Node { children, rule, .. } = &self.nodes[node];
            let under_rule = under_rule || rule.is_some();
            match path.split_first() {
                None if keys_only && !under_rule => continue,
                None => {
                    rules.extend(self.rules_under(node));
                    continue;
                }
                Some((Some(key), rest)) => pending.extend(children.get(key).map(|child| (*child, rest, under_rule))),
                Some((None, rest)) => pending.extend(children.values().map(|child| (*child, rest, under_rule))),
            }
            rules.extend(*rule);
        }
        rules.retain(|rule| !matches!(self.rules[*rule].kind, RuleKind::Function(_)));
        rules
    }
}
