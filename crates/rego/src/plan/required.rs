//! Puts an [`Op::Require`] before each step that could read a withheld part of the input.
//!
//! Passing the input around reads nothing. With the body withheld, only the last of these lines stops:
//!
//! ```rego
//! context := {"request": input.attributes.request.http}
//! context.request.method == "POST"
//! contains(context.request.body, "DROP")
//! ```

use foldhash::{HashMap, HashSet};

use crate::builtins::signatures;
use crate::check::dependencies;
use crate::check::program::Program;
use crate::ir::core::{
    self, Block, Body, Callee, Extent, MemberSelector, Op, Operand, Origin, Replacement, Step, Target,
};
use crate::ir::table::{Local, RuleId};
use crate::ir::tree::{RuleKind, Tree};
use crate::ir::withheld::Withholdable;
use crate::value::{self, Value};

/// These move members about without looking at them, so a marker in an argument may be in the result.
const REARRANGING: [&str; 3] = ["json.remove", "object.filter", "object.remove"];

/// Where a value may hold a marker. No local is ever the marker itself: reading it has stopped the evaluation.
#[derive(Debug, Clone, Default, PartialEq)]
enum Holds {
    #[default]
    Nothing,
    /// The value is the input at this path, which leads to a withholdable part.
    AsInput(Vec<Value>),
    Anywhere,
}

impl Holds {
    fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nothing, only) | (only, Self::Nothing) => only,
            (left, right) if left == right => left,
            _ => Self::Anywhere,
        }
    }

    /// Of a collection that has the value in it.
    fn wrapped(self) -> Self {
        if self == Self::Nothing { self } else { Self::Anywhere }
    }
}

/// What flows between rules. It only grows, so going over the rules again and again ends.
#[derive(Clone, Default, PartialEq)]
struct Shared {
    values: HashMap<RuleId, Holds>,
    params: HashMap<(RuleId, usize), Holds>,
    /// Some `with` makes another input out of the real one.
    is_input_rearranged: bool,
}

pub fn require_input(program: &mut Program, parts: &[&Withholdable]) {
    let keys = |path: &&[&str]| path.iter().map(|key| Value::from(*key)).collect();
    let paths: Vec<Vec<Value>> = parts.iter().flat_map(|part| part.paths).map(keys).collect();
    if paths.is_empty() {
        return;
    }
    let mut shared = Shared::default();
    loop {
        let before = shared.clone();
        visit_all(program, &paths, &mut shared, false);
        if shared == before {
            return visit_all(program, &paths, &mut shared, true);
        }
    }
}

fn visit_all(program: &mut Program, paths: &[Vec<Value>], shared: &mut Shared, inserts: bool) {
    let Program { tree, definitions, graph, .. } = program;
    for &rule in &graph.order {
        for body in definitions[rule].iter_mut().flat_map(|definition| &mut definition.branches) {
            let mut flow = Flow {
                tree,
                paths,
                shared,
                inserts,
                printed: core::printed(&body.steps),
                locals: HashMap::default(),
                required: Vec::new(),
            };
            flow.body(rule, body);
        }
    }
}

struct Flow<'a> {
    tree: &'a Tree,
    paths: &'a [Vec<Value>],
    shared: &'a mut Shared,
    /// False until all that flows between rules is known.
    inserts: bool,
    printed: HashSet<Local>,
    locals: HashMap<Local, Holds>,
    /// What is to go before the current step.
    required: Vec<Op>,
}

impl Flow<'_> {
    fn body(&mut self, rule: RuleId, body: &mut Body) {
        for (position, param) in body.params.iter().enumerate() {
            if let Some(holds) = self.shared.params.get(&(rule, position)) {
                self.locals.insert(*param, holds.clone());
            }
        }
        self.block(&mut body.steps);
        if matches!(self.tree.rules[rule].kind, RuleKind::Complete | RuleKind::Function(_)) {
            let holds = self.holds(&body.value);
            grow(&mut self.shared.values, rule, holds);
        } else {
            body.keys.iter().chain([&body.value]).for_each(|result| self.read_whole(result));
            let required = self.take_required().map(|op| Step { op, span: body.span, expr: body.span });
            body.steps.extend(required);
        }
    }

    fn block(&mut self, steps: &mut Block) {
        for mut step in std::mem::take(steps) {
            // What is only printed decides nothing.
            if !step.op.dest().is_some_and(|dest| self.printed.contains(&dest)) {
                if let Some(inner) = step.op.inner_mut() {
                    self.block(inner);
                }
                let holds = self.step(&step);
                self.locals.extend(step.op.dest().map(|dest| (dest, holds)));
                steps.extend(self.take_required().map(|op| Step { op, span: step.span, expr: step.expr }));
            }
            steps.push(step);
        }
    }

    fn take_required(&mut self) -> impl Iterator<Item = Op> + use<> {
        let mut required = std::mem::take(&mut self.required);
        if !self.inserts {
            required.clear();
        }
        required.into_iter()
    }

    fn holds(&self, operand: &Operand) -> Holds {
        operand.local().and_then(|local| self.locals.get(&local)).cloned().unwrap_or_default()
    }

    fn holds_any<'o>(&self, operands: impl IntoIterator<Item = &'o Operand>) -> Holds {
        operands.into_iter().map(|operand| self.holds(operand)).fold(Holds::Nothing, Holds::or).wrapped()
    }

    fn value_of(&self, rule: RuleId) -> Holds {
        self.shared.values.get(&rule).cloned().unwrap_or_default()
    }

    fn read_whole(&mut self, operand: &Operand) {
        if self.holds(operand) != Holds::Nothing {
            self.required.push(Op::Require(Origin::Value(operand.clone()), Extent::Whole));
        }
    }

    fn read_selected(&mut self, operand: &Operand, selector: MemberSelector, argument: &Operand) {
        if self.holds(operand) != Holds::Nothing {
            let extent = Extent::Selected(selector, argument.clone());
            self.required.push(Op::Require(Origin::Value(operand.clone()), extent));
        }
    }

    /// Notes what the step reads, and says what its result may hold.
    fn step(&mut self, step: &Step) -> Holds {
        match &step.op {
            Op::Copy(_, value) => return self.holds(value),
            Op::Rule(_, rule) => return self.value_of(*rule),
            Op::Get(_, origin, keys) => return self.get(origin, keys),
            Op::Call(_, Callee::Builtin(id), args) => return self.builtin(signatures::get(*id).name, args),
            Op::Call(_, Callee::Function(function), args) => {
                for (position, arg) in args.iter().enumerate() {
                    let holds = self.holds(arg);
                    grow(&mut self.shared.params, (*function, position), holds);
                }
                return self.value_of(*function);
            }
            Op::Document(..) => {
                let rules = dependencies(self.tree, step).into_iter();
                return rules.map(|rule| self.value_of(rule)).fold(Holds::Nothing, Holds::or).wrapped();
            }
            Op::Array(..) | Op::Set(..) | Op::Object(..) | Op::Collect { .. } => {
                return self.holds_any(step.op.operands());
            }
            Op::Equal(left, right) => self.compare(left, right),
            Op::Each(items) | Op::Every(items, _) => self.read_whole(&items.of),
            Op::With { changes, .. } => {
                for (target, replacement) in changes {
                    let Replacement::Value(value) = replacement else { continue };
                    match target {
                        Target::Input(_) => self.shared.is_input_rearranged |= self.holds(value) != Holds::Nothing,
                        _ => self.read_whole(value),
                    }
                }
            }
            _ => {}
        }
        Holds::Nothing
    }

    fn get(&mut self, origin: &Origin, keys: &[Operand]) -> Holds {
        keys.iter().for_each(|key| self.read_whole(key));
        let mut holds = match origin {
            Origin::Input if self.shared.is_input_rearranged => Holds::Anywhere,
            Origin::Input => Holds::AsInput(Vec::new()),
            Origin::Data => Holds::Nothing,
            Origin::Value(value) => self.holds(value),
        };
        let mut may_meet_marker = false;
        for key in keys {
            holds = match (holds, key.constant()) {
                (Holds::Nothing, _) => Holds::Nothing,
                (Holds::AsInput(mut path), Some(key)) => {
                    path.push(key.clone());
                    may_meet_marker |= self.paths.contains(&path);
                    let leads_on = |part: &Vec<Value>| part.len() > path.len() && part.starts_with(&path);
                    if self.paths.iter().any(leads_on) { Holds::AsInput(path) } else { Holds::Nothing }
                }
                _ => {
                    may_meet_marker = true;
                    Holds::Anywhere
                }
            };
        }
        if may_meet_marker {
            self.required.push(Op::Require(origin.clone(), Extent::Path(keys.to_vec())));
        }
        holds
    }

    fn builtin(&mut self, name: &str, args: &[Operand]) -> Holds {
        match (name, args) {
            ("object.get", [object, Operand::Const(key), default]) => {
                let path = key.as_array().map_or_else(|_| vec![key.clone()], |keys| keys.to_vec());
                let keys: Vec<Operand> = path.into_iter().map(Operand::Const).collect();
                return self.get(&Origin::Value(object.clone()), &keys).or(self.holds(default));
            }
            ("object.get", [object, key, default]) => {
                self.read_whole(key);
                self.read_selected(object, MemberSelector::Key, key);
                return self.holds(object).wrapped().or(self.holds(default));
            }
            ("object.union", [base, overlay]) => {
                self.read_selected(base, MemberSelector::Overlay, overlay);
                return self.holds_any(args);
            }
            ("object.subset", [object, pattern]) => {
                self.read_whole(pattern);
                self.read_selected(object, MemberSelector::Pattern, pattern);
            }
            ("json.filter", [object, paths]) if let Some(paths) = paths.constant().and_then(plain_paths) => {
                for path in paths {
                    self.get(&Origin::Value(object.clone()), &path);
                }
                return self.holds(object).wrapped();
            }
            _ if REARRANGING.contains(&name) => return self.holds_any(args),
            _ if name == "type_name" || name.starts_with("is_") => {}
            ("equal" | "neq", [left, right]) => self.compare(left, right),
            _ => args.iter().for_each(|arg| self.read_whole(arg)),
        }
        Holds::Nothing
    }

    /// Comparing a collection with a scalar, or with an empty one, does not look inside it.
    fn compare(&mut self, left: &Operand, right: &Operand) {
        let has_no_items = |operand: &Operand| operand.constant().is_some_and(|it| value::items(it).next().is_none());
        if !has_no_items(left) && !has_no_items(right) {
            self.read_whole(left);
            self.read_whole(right);
        }
    }
}

/// The paths of `json.filter`, if each is a string of names with no escape, such as `"a/b"`.
fn plain_paths(paths: &Value) -> Option<Vec<Vec<Operand>>> {
    let is_name = |key: &str| key.starts_with(char::is_alphabetic) && !key.contains(['~', '%']);
    let keys = |path: &str| path.split('/').map(|key| is_name(key).then(|| Operand::Const(key.into()))).collect();
    value::items(paths).map(|(_, path)| keys(value::as_str(path)?.trim_start_matches('/'))).collect()
}

fn grow<K: std::hash::Hash + Eq>(known: &mut HashMap<K, Holds>, key: K, more: Holds) {
    if more != Holds::Nothing {
        let known = known.entry(key).or_default();
        *known = std::mem::take(known).or(more);
    }
}
