//! `# METADATA` blocks: what each describes, and the values of `rego.metadata.rule()` and `rego.metadata.chain()`.

mod block;

use std::cell::Cell;
use std::collections::BTreeMap;

use self::block::{Block, BlockScope};
use crate::diagnostics::error::ErrorCode;
use crate::diagnostics::source::{CompileError, SourceFiles, Span};
use crate::syntax::ast::{Branch, Module, Rule};
use crate::value::{Value, object};

/// The annotations of all of a policy's files.
#[derive(Default)]
pub struct Metadata {
    /// By the head of one definition, in the order written.
    rules: BTreeMap<Span, Vec<Value>>,
    packages: BTreeMap<Vec<Value>, Value>,
    /// Those of scope `document` or `subpackages`, which cover all that is under a path.
    documents: BTreeMap<Vec<Value>, Value>,
    is_used: Cell<bool>,
}

/// Where a call of `rego.metadata.*` stands: in one definition of a rule, or after one of its `else`s.
pub struct Head {
    span: Span,
    package: Vec<Value>,
    path: Vec<Value>,
}

impl Head {
    pub fn new(package: &[String], rule: &Rule, branch: &Branch) -> Self {
        Self { span: branch.span, package: package_path(package), path: rule_path(package, rule) }
    }
}

/// The statement that a block stands above.
#[derive(Clone, Copy)]
enum Described<'a> {
    Package,
    Rule(&'a Rule),
}

fn package_path(package: &[String]) -> Vec<Value> {
    package.iter().map(|name| name.as_str().into()).collect()
}

/// The rule's path under `data`, up to its first variable.
fn rule_path(package: &[String], rule: &Rule) -> Vec<Value> {
    let mut path = package_path(package);
    path.push(rule.name.as_str().into());
    path.extend(rule.path.iter().map_while(|key| key.constant()));
    path
}

/// `None` for a block above an import, or above nothing.
fn described(module: &Module, block: Span) -> Option<Described<'_>> {
    if block.start < module.package_span.start {
        return Some(Described::Package);
    }
    let rule = module.rules.get(module.rules.partition_point(|rule| rule.span.start < block.start))?;
    let imports_above = |place: Span| module.import_spans.partition_point(|import| import.start < place.start);
    (imports_above(block) == imports_above(rule.span)).then_some(Described::Rule(rule))
}

impl Metadata {
    pub fn read(files: &SourceFiles, modules: &[Module], errors: &mut Vec<CompileError>) -> Self {
        let mut metadata = Self::default();
        for module in modules {
            let added = module.metadata.iter().map(|span| metadata.add(module, *span, files.text(*span)));
            errors.extend(added.filter_map(Result::err));
        }
        metadata
    }

    fn add(&mut self, module: &Module, span: Span, comments: &str) -> Result<(), CompileError> {
        let refuse = |message: &str| span.error(ErrorCode::Parse, format!("invalid METADATA block: {message}"));
        let block = Block::parse(comments).map_err(|message| refuse(&message))?;
        let described = described(module, span).ok_or_else(|| refuse("it must stand above a package or a rule"))?;
        let scope = block.scope.unwrap_or(match described {
            Described::Package => BlockScope::Package,
            Described::Rule(_) if block.is_entrypoint => BlockScope::Document,
            Described::Rule(_) => BlockScope::Rule,
        });
        if block.is_entrypoint && !matches!(scope, BlockScope::Document | BlockScope::Package) {
            return Err(refuse("an entrypoint must have the scope `document` or `package`"));
        }
        let annotations = block.into_value(scope);
        let earlier = match (scope, described) {
            (BlockScope::Rule, Described::Rule(rule)) => {
                self.rules.entry(rule.span).or_default().push(annotations);
                None
            }
            (BlockScope::Document, Described::Rule(rule)) => {
                self.documents.insert(rule_path(&module.package, rule), annotations)
            }
            (BlockScope::Package, Described::Package) => {
                self.packages.insert(package_path(&module.package), annotations)
            }
            (BlockScope::Subpackages, Described::Package) => {
                self.documents.insert(package_path(&module.package), annotations)
            }
            (_, Described::Package) => return Err(refuse(&format!("scope `{}` is for a rule", scope.name()))),
            (_, Described::Rule(_)) => return Err(refuse(&format!("scope `{}` is for a package", scope.name()))),
        };
        match earlier {
            Some(_) => Err(span.error(ErrorCode::Type, format!("{} annotation redeclared", scope.name()))),
            None => Ok(()),
        }
    }

    /// Whether any rule has asked for its annotations.
    pub fn is_used(&self) -> bool {
        self.is_used.get()
    }

    fn of_head(&self, head: &Head) -> &[Value] {
        self.is_used.set(true);
        self.rules.get(&head.span).map_or(&[], Vec::as_slice)
    }

    /// The value of `rego.metadata.rule()`.
    pub fn rule(&self, head: &Head) -> Value {
        self.of_head(head).first().cloned().unwrap_or_else(Value::new_object)
    }

    /// The value of `rego.metadata.chain()`: from the rule outwards, to the outermost package.
    pub fn chain(&self, head: &Head) -> Value {
        let link = |path: &[Value], annotations: &Value| {
            object([("path", path.to_vec().into()), ("annotations", annotations.clone())])
        };
        let Head { package, path, .. } = head;
        let mut chain: Vec<Value> = self.of_head(head).iter().rev().map(|own| link(path, own)).collect();
        if chain.is_empty() {
            chain.push(object([("path", path.clone().into())]));
        }
        chain.extend(self.documents.get(path).map(|annotations| link(path, annotations)));
        chain.extend(self.packages.get(package).map(|annotations| link(package, annotations)));
        for outer in (1..=package.len()).rev().filter_map(|length| package.get(..length)) {
            chain.extend(self.documents.get(outer).map(|annotations| link(outer, annotations)));
        }
        chain.into()
    }
}
