//! Type checking. It refuses what OPA's checker is sure to refuse, and takes any type when in doubt.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::Graph;
use super::graph::{replaced_by, rules_at};
use crate::builtins::signatures;
use crate::diagnostics::error::ErrorCode;
use crate::diagnostics::source::{CompileError, SourceFiles};
use crate::ir::core::{
    self, Body, Callee, Definition, Definitions, Items, Negation, Op, Operand, Origin, Replacement, Step, Target,
};
use crate::ir::table::{Local, NodeId, RuleId, Table};
use crate::ir::tree::{Node, RuleKind, Tree};
use crate::ir::types::Type;
use crate::syntax::ast::Collection;
use crate::value::{Value, is_collection, to_rego};

#[derive(Clone)]
struct RuleType {
    params: Vec<Type>,
    value: Type,
}

pub fn check_types(
    files: &SourceFiles,
    tree: &Tree,
    graph: &Graph,
    definitions: &Definitions,
    query: Option<&Body>,
) -> Vec<CompileError> {
    let mut rules = definitions.map(|_, _| RuleType { params: Vec::new(), value: Type::Any });
    let replaced: HashSet<RuleId> = definitions.iter().flat_map(|(_, own)| replaced_by(tree, own)).collect();
    let mut errors = Vec::new();
    for rule in &graph.order {
        // A rule such as `default limits := {}` may be there to be replaced, so its keys are not known.
        let is_open = replaced.contains(rule) && !matches!(tree.rules[*rule].kind, RuleKind::Function(_));
        let mut types = Vec::new();
        let errors_before = errors.len();
        for definition in &definitions[*rule] {
            for (position, body) in definition.branches.iter().enumerate() {
                match Inference::new(files, tree, graph, &rules, body).branch(definition, body) {
                    // OPA does not extend that to an `else`.
                    Ok(found) if is_open && position == 0 => {
                        types.push(RuleType { value: found.value.with_empties_open(), ..found });
                    }
                    Ok(found) => types.push(found),
                    Err(error) => errors.push(error),
                }
            }
        }
        if errors.len() == errors_before {
            rules[*rule] = merge(tree.rules[*rule].kind, &types);
        }
    }
    errors.extend(query.and_then(|body| Inference::new(files, tree, graph, &rules, body).block(&body.steps).err()));
    errors
}

/// One type for a rule from those of its bodies.
fn merge(kind: RuleKind, types: &[RuleType]) -> RuleType {
    let union = |types: Vec<Type>| Type::union(types).unwrap_or(Type::Any).bounded();
    let value = union(types.iter().map(|found| found.value.clone()).collect());
    let value = match (kind, value.items()) {
        (RuleKind::Set, _) => Type::set(value),
        (RuleKind::Object, Some((keys, values))) => Type::map(keys, values),
        _ => value,
    };
    let arity = types.first().map_or(0, |first| first.params.len());
    let param = |position| union(types.iter().filter_map(|found| found.params.get(position).cloned()).collect());
    RuleType { params: (0..arity).map(param).collect(), value }
}

struct Inference<'a> {
    files: &'a SourceFiles,
    tree: &'a Tree,
    graph: &'a Graph,
    rules: &'a Table<RuleId, RuleType>,
    /// The types that rules have under the `with` around the current step.
    modified: HashMap<RuleId, RuleType>,
    /// What that `with` replaces.
    targets: Vec<Target>,
    /// A parameter has no type until its first use gives it one.
    locals: Table<Local, Option<Type>>,
    /// In the body of an `every`, `and`, `or` or new `not`, where OPA checks only references and comprehensions.
    loose: bool,
    /// The parameters that are patterns, such as `[x, _]`, and their parts.
    patterns: HashSet<Local>,
    /// The values of references.
    references: HashSet<Local>,
    /// Values of unknown type that a pattern takes apart, and their parts.
    unknown_parts: HashSet<Local>,
    /// The variables in each literal.
    members: HashMap<Local, Vec<Local>>,
}

impl<'a> Inference<'a> {
    fn new(
        files: &'a SourceFiles,
        tree: &'a Tree,
        graph: &'a Graph,
        rules: &'a Table<RuleId, RuleType>,
        body: &Body,
    ) -> Self {
        Self {
            files,
            tree,
            graph,
            rules,
            modified: HashMap::default(),
            targets: Vec::new(),
            locals: body.locals.map(|_, _| None),
            loose: false,
            references: HashSet::default(),
            unknown_parts: HashSet::default(),
            patterns: body.params.iter().copied().filter(|param| body.locals[*param].is_none()).collect(),
            members: HashMap::default(),
        }
    }

    fn branch(mut self, definition: &Definition, body: &Body) -> Result<RuleType, CompileError> {
        self.block(&body.steps)?;
        let params = body.params.iter().map(|param| self.of(&Operand::Local(*param))).collect();
        let value = match body.keys.as_slice() {
            [] => self.of(&body.value),
            keys => {
                let value = self.of(&body.value);
                let innermost = if definition.contains { Type::set(value) } else { value };
                keys.iter().rfold(innermost, |inner, key| Type::map(self.of(key), inner))
            }
        };
        Ok(RuleType { params, value })
    }

    fn rule(&self, rule: RuleId) -> &RuleType {
        self.modified.get(&rule).unwrap_or(&self.rules[rule])
    }

    /// Under `with`, a replaced rule may also have its replacement's type, and what depends on it may have any.
    fn with(&mut self, changes: &[(Target, Replacement)], steps: &[Step]) -> Result<(), CompileError> {
        let mut modified = self.modified.clone();
        for (target, _) in changes {
            for rule in self.graph.dependents(rules_at(self.tree, target)) {
                if !matches!(target, Target::Call(Callee::Function(function)) if *function == rule) {
                    modified.insert(rule, RuleType { params: Vec::new(), value: Type::Any });
                }
            }
        }
        for change in changes {
            if let (Target::Data(path), Replacement::Value(value)) = change
                && let Some((rule, [])) = self.tree.first_rule(path)
            {
                let value = Type::union([self.rule(rule).value.clone(), self.so_far(value)]).unwrap_or(Type::Any);
                modified.insert(rule, RuleType { params: Vec::new(), value });
            }
        }
        let outer = std::mem::replace(&mut self.modified, modified);
        self.targets.extend(changes.iter().map(|(target, _)| target.clone()));
        self.block(steps)?;
        self.targets.truncate(self.targets.len() - changes.len());
        self.modified = outer;
        Ok(())
    }

    fn of(&mut self, operand: &Operand) -> Type {
        self.expecting(operand, &Type::Any)
    }

    /// Leaves a parameter that has no type yet without one.
    fn so_far(&self, operand: &Operand) -> Type {
        match operand {
            Operand::Const(value) => Type::of(value),
            Operand::Local(local) => self.locals[*local].clone().unwrap_or(Type::Any),
        }
    }

    fn expecting(&mut self, operand: &Operand, expected: &Type) -> Type {
        match operand {
            Operand::Const(value) => Type::of(value),
            Operand::Local(local) => self.locals[*local].get_or_insert_with(|| expected.clone()).clone(),
        }
    }

    fn all(&mut self, operands: &[Operand]) -> Vec<Type> {
        operands.iter().map(|operand| self.of(operand)).collect()
    }

    fn block(&mut self, steps: &[Step]) -> Result<(), CompileError> {
        steps.iter().try_for_each(|step| self.step(step))
    }

    /// What a comprehension learns or forgets about a type stays inside it. In a loose body it holds afterwards too.
    fn closure<T>(
        &mut self,
        steps: &[Step],
        loose: bool,
        then: impl FnOnce(&mut Self) -> T,
    ) -> Result<T, CompileError> {
        let mut read = Vec::new();
        core::walk(steps, &mut |step| read.extend(step.op.operands().into_iter().filter_map(Operand::local)));
        let before: Vec<_> =
            read.into_iter().filter(|_| !loose).map(|local| (local, self.locals[local].clone())).collect();
        let outer = std::mem::replace(&mut self.loose, loose);
        self.block(steps)?;
        self.loose = outer;
        let result = then(self);
        before.into_iter().for_each(|(local, earlier)| self.locals[local] = earlier);
        Ok(result)
    }

    /// Forgets the types that OPA loses at this step. With them we would refuse a policy that it loads.
    fn forget(&mut self, op: &Op) {
        match op {
            Op::Shape(value, _, Some(_)) if self.so_far(value) == Type::Any => self.unknown_parts.extend(value.local()),
            Op::Get(part, Origin::Value(Operand::Local(of)), _) if self.unknown_parts.contains(of) => {
                self.unknown_parts.insert(*part);
            }
            // The `x` in `[x, y] = input.pair`.
            Op::Equal(Operand::Local(variable), Operand::Local(part))
                if !self.loose && self.unknown_parts.contains(part) =>
            {
                self.locals[*variable] = Some(Type::Any);
            }
            Op::Get(reference, ..) | Op::Rule(reference, _) | Op::Document(reference, _) => {
                self.references.insert(*reference);
            }
            Op::Each(items) => _ = self.references.insert(items.value),
            // A reference that is put in a variable, if its type has an empty set in it.
            Op::Copy(..) | Op::Call(..) | Op::Array(..) | Op::Set(..) | Op::Object(..) => {
                for local in op.operands().into_iter().filter_map(Operand::local) {
                    if self.references.contains(&local) && self.locals[local].as_ref().is_some_and(Type::has_empty_set)
                    {
                        self.locals[local] = Some(Type::Any);
                    }
                }
            }
            _ => {}
        }
    }

    fn step(&mut self, step: &Step) -> Result<(), CompileError> {
        self.forget(&step.op);
        let refuse = |message: String| step.span.error(ErrorCode::Type, message);
        let found = match &step.op {
            // A variable in such a pattern is a parameter like any other.
            Op::Get(part, Origin::Value(Operand::Local(of)), _) if self.patterns.contains(of) => {
                self.patterns.insert(*part);
                return Ok(());
            }
            Op::Copy(_, Operand::Local(part)) if self.patterns.contains(part) => return Ok(()),
            Op::Copy(..)
            | Op::NotFalse(_)
            | Op::Array(..)
            | Op::Set(..)
            | Op::Object(..)
            | Op::Call(..)
            | Op::Equal(..)
            | Op::Shape(..)
                if self.loose =>
            {
                Type::Any
            }
            Op::Copy(_, value) | Op::NotFalse(value) => self.of(value),
            Op::Get(_, Origin::Value(origin), path) => {
                let origin = self.of(origin);
                self.lookup(origin, path, step)?
            }
            Op::Get(_, origin, path) => self.base(origin, path, step)?,
            Op::Keys(_, path) => Type::list(self.document(path, step)?.items().map_or(Type::Any, |(keys, _)| keys)),
            Op::Rule(_, rule) => self.rule(*rule).value.clone(),
            Op::Document(_, path) => self.document(path, step)?,
            Op::Array(_, items) => Type::array(self.all(items)).bounded(),
            Op::Set(_, items) => Type::set(Type::union(self.all(items)).unwrap_or(Type::Any)).bounded(),
            Op::Object(_, members) => self.object(members).bounded(),
            Op::Call(_, callee, args) => self.call(*callee, args).map_err(refuse)?,
            Op::Equal(left, right) => {
                let typed = |operand: &Operand| operand.local().is_none_or(|local| self.locals[local].is_some());
                let (first, second) = if typed(left) { (left, right) } else { (right, left) };
                let first = self.of(first);
                let second = self.expecting(second, &first);
                if !first.overlaps(&second) {
                    return Err(refuse(format!("match error: {first} can never equal {second}")));
                }
                Type::Any
            }
            Op::Shape(_, _, None) => Type::Any,
            Op::Shape(value, collection, Some(size)) => {
                let wanted = match collection {
                    Collection::Array => Type::array(vec![Type::Any; *size]),
                    _ => Type::map(Type::Any, Type::Any),
                };
                let found = self.expecting(value, &wanted);
                if !found.overlaps(&wanted) {
                    return Err(refuse(format!("match error: {found} can never equal {wanted}")));
                }
                Type::Any
            }
            Op::Each(items) => return self.items(items).map_err(|found| self.undefined_ref(step, &found)),
            Op::Every(items, steps) => {
                // OPA does not carry the domain's type into the body.
                self.locals[items.key] = Some(Type::Any);
                self.locals[items.value] = Some(Type::Any);
                return self.closure(steps, true, |_| ());
            }
            Op::Not(Negation::Test, steps) | Op::Or(steps) => return self.block(steps),
            Op::Not(_, steps) | Op::Exists(steps) => return self.closure(steps, true, |_| ()),
            // OPA looks at the modifiers of a body's own expressions only.
            Op::With { steps, .. } if self.loose => return self.block(steps),
            Op::With { changes, steps, .. } => return self.with(changes, steps),
            Op::Collect { collection, steps, key, value, .. } => self.closure(steps, false, |inference| {
                let value = inference.so_far(value);
                match (collection, key) {
                    (_, Some(key)) => Type::map(inference.so_far(key), value),
                    (Collection::Set, _) => Type::set(value),
                    _ => Type::list(value),
                }
            })?,
            Op::Print(_) | Op::Probe(..) | Op::Require(..) | Op::Planned(..) => Type::Any,
        };
        if let Some(dest) = step.op.dest() {
            self.locals[dest] = Some(found);
            // A variable in a template is collected with no steps.
            let literal = matches!(step.op, Op::Array(..) | Op::Set(..) | Op::Object(..));
            if literal || matches!(&step.op, Op::Collect { steps, .. } if steps.is_empty()) {
                self.members.insert(dest, step.op.operands().into_iter().filter_map(Operand::local).collect());
            }
        }
        Ok(())
    }

    fn undefined_ref(&self, step: &Step, why: &str) -> CompileError {
        let written: String = self.files.text(step.span).chars().take(80).collect();
        // Control characters are escaped, and quotes are not.
        let written = written.escape_debug().to_string().replace("\\\"", "\"");
        step.span.error(ErrorCode::Type, format!("undefined ref: {written}: {why}"))
    }

    fn items(&mut self, items: &Items) -> Result<(), String> {
        let collection = self.of(&items.of);
        let (key, value) = collection.iterated().ok_or_else(|| format!("{collection} has no items"))?;
        self.locals[items.key] = Some(key);
        self.locals[items.value] = Some(value);
        Ok(())
    }

    fn lookup(&mut self, origin: Type, path: &[Operand], step: &Step) -> Result<Type, CompileError> {
        path.iter().try_fold(origin, |collection, key| match key {
            Operand::Const(key) if !is_collection(key) => collection
                .at(key)
                .ok_or_else(|| self.undefined_ref(step, &format!("{collection} has no key {}", to_rego(key)))),
            _ => {
                let (keys, values) = collection.iterated().unzip();
                let key = self.expecting(key, keys.as_ref().unwrap_or(&Type::Any));
                let values = values.filter(|_| keys.is_some_and(|keys| keys.overlaps(&key)));
                values.ok_or_else(|| self.undefined_ref(step, &format!("{collection} has no key of type {key}")))
            }
        })
    }

    fn document(&mut self, path: &[Operand], step: &Step) -> Result<Type, CompileError> {
        let constants: Vec<Value> = path.iter().map_while(|key| key.constant().cloned()).collect();
        match self.tree.first_rule(&constants) {
            Some((rule, rest)) => {
                let keys = path.get(constants.len() - rest.len()..).unwrap_or_default();
                let node = self.tree.rules[rule].node;
                if self.modified.contains_key(&rule) {
                    return self.lookup(self.rule(rule).value.clone(), keys, step);
                }
                let found = self.lookup(self.merged(node), keys, step)?;
                Ok(self.under(node, keys).unwrap_or(found))
            }
            None => {
                // The keys of a package, or of a rule head's start, are strings and whatever its rules use.
                let node = self.tree.find(&constants).filter(|node| !self.tree.rules_under(*node).is_empty());
                let names = node.iter().flat_map(|node| self.tree.nodes[*node].children.keys()).map(Type::of);
                let keys = node.and(Type::union(names.chain([Type::String])));
                self.lookup(
                    keys.map_or(Type::Any, |keys| Type::map(keys, Type::Any)),
                    path.get(constants.len()..).unwrap_or_default(),
                    step,
                )
            }
        }
    }

    /// The type of what is at `node`, with the members that the rules under it add.
    fn merged(&self, node: NodeId) -> Type {
        let Node { children, rule, .. } = &self.tree.nodes[node];
        let own = rule.map(|rule| self.rule(rule).value.clone());
        if children.is_empty() || own == Some(Type::Any) {
            return own.unwrap_or(Type::Any);
        }
        let members = children.iter().map(|(key, child)| (Type::of(key), self.merged(*child)));
        let (keys, values): (Vec<_>, Vec<_>) = members.chain(own.and_then(|own| own.items())).unzip();
        Type::union(keys).zip(Type::union(values)).map_or(Type::Any, |(key, value)| Type::map(key, value))
    }

    /// Where the keys name a rule under an object rule, OPA takes the type from that one alone.
    fn under(&self, node: NodeId, keys: &[Operand]) -> Option<Type> {
        let (first, rest) = keys.split_first()?;
        let child = self.tree.child(node, first.constant()?)?;
        self.under(child, rest).or_else(|| {
            let own = match self.tree.nodes[child].rule {
                Some(_) => self.merged(child),
                None => Type::map(Type::String, Type::Any),
            };
            let inside = |collection: Type, key: &Operand| match key.constant() {
                Some(key) if !is_collection(key) => collection.at(key),
                _ => collection.iterated().map(|(_, values)| values),
            };
            Some(rest.iter().try_fold(own, inside).unwrap_or(Type::Any))
        })
    }

    fn is_above_target(&self, origin: &Origin, path: &[Value]) -> bool {
        self.targets.iter().any(|target| match (origin, target) {
            (Origin::Input, Target::Input(keys)) | (Origin::Data, Target::Data(keys)) => {
                keys.len() > path.len() && keys.starts_with(path)
            }
            _ => false,
        })
    }

    /// A reference into the input or base data. What lies above the target of a `with` is known to be an object.
    fn base(&mut self, origin: &Origin, path: &[Operand], step: &Step) -> Result<Type, CompileError> {
        let constants: Vec<Value> = path.iter().map_while(|key| key.constant().cloned()).collect();
        // OPA wants the first two keys to be names, where it knows what they go into.
        for (position, key) in constants.iter().enumerate().take(2) {
            let above = constants.get(..position).unwrap_or_default();
            if !matches!(key, Value::String(_)) && self.is_above_target(origin, above) {
                return Err(self.undefined_ref(step, &format!("{} is no string", to_rego(key))));
            }
        }
        let reached =
            if self.is_above_target(origin, &constants) { Type::map(Type::String, Type::Any) } else { Type::Any };
        self.lookup(reached, path.get(constants.len()..).unwrap_or_default(), step)
    }

    fn object(&mut self, members: &[(Operand, Operand)]) -> Type {
        let mut fixed = BTreeMap::new();
        let mut keys = Vec::new();
        let mut values = Vec::new();
        for (key, value) in members {
            let value = self.of(value);
            match key {
                Operand::Const(key) => _ = fixed.insert(key.clone(), value),
                Operand::Local(_) => {
                    keys.push(self.of(key));
                    values.push(value);
                }
            }
        }
        Type::object(fixed, Type::union(keys).zip(Type::union(values)))
    }

    /// `value in collection` or `key, value in collection`, which must be able to hold.
    fn membership(&mut self, args: &[Operand]) -> Result<(), String> {
        let Some((collection, sought)) = args.split_last() else { return Ok(()) };
        let Some((keys, values)) = self.so_far(collection).items() else { return Ok(()) };
        // OPA takes `{set()}` for a collection of anything.
        if values == Type::EmptySet {
            return Ok(());
        }
        for (operand, wanted) in sought.iter().rev().zip([values, keys]) {
            let found = self.expecting(operand, &wanted);
            if !found.overlaps(&wanted) {
                return Err(format!("match error: {found} can never equal {wanted}"));
            }
        }
        Ok(())
    }

    fn call(&mut self, callee: Callee, args: &[Operand]) -> Result<Type, String> {
        let (name, RuleType { params, value: result }) = match callee {
            Callee::Function(rule) => (self.tree.name(rule), self.rule(rule).clone()),
            Callee::Builtin(id) => {
                let signature = signatures::get(id);
                (
                    signature.name.to_owned(),
                    RuleType { params: signature.params.to_vec(), value: signature.result.clone() },
                )
            }
        };
        if name.starts_with("internal.member_") {
            self.membership(args)?;
        }
        // OPA lets a rule be called only if it knows nothing of the rule's type.
        if matches!(callee, Callee::Function(_)) && args.is_empty() && result != Type::Any {
            return Err(format!("undefined function {name}: it takes no arguments, so use it without parentheses"));
        }
        for (position, (arg, wanted)) in (1..).zip(args.iter().zip(&params)) {
            let found = self.expecting(arg, wanted);
            // OPA forgets the types of variables in a literal that it passes where several types would do.
            let several = matches!(wanted, Type::Any | Type::Union(_)) || name == "internal.template_string";
            let mut forgotten = Vec::from_iter(arg.local().filter(|_| several));
            while let Some(members) = forgotten.pop().map(|local| self.members.remove(&local).unwrap_or_default()) {
                members.iter().for_each(|member| self.locals[*member] = Some(Type::Any));
                forgotten.extend(members);
            }
            if !found.overlaps(wanted) {
                return Err(format!(
                    "{name}: invalid argument(s): argument {position} is {found}, and must be {wanted}"
                ));
            }
        }
        // Lowering loops over the pairs of `walk`.
        Ok(if name == "walk" { Type::list(result) } else { result })
    }
}
