//! What each rule can do besides give a value.

use crate::builtins::signatures;
use crate::check::{Graph, dependencies};
use crate::diagnostics::source::Span;
use crate::ir::core::{self, Body, Callee, Definition, Definitions, Op, Operand, Origin, Step};
use crate::ir::table::{RuleId, Table};
use crate::ir::tree::{RuleKind, Tree};
use crate::syntax::ast::Collection;
use crate::value::Value;

#[derive(Clone, Copy, Default)]
pub struct Behaviour {
    /// Where it reads the input, if it does.
    pub input: Option<Span>,
    /// Where it prints, or reads the clock or the network, if it does.
    pub effect: Option<Span>,
    /// It can end in a conflict, so skipping it could turn an error into an answer.
    pub fallible: bool,
    /// It prints, reaches the network or reports to a trace, so it can be seen whether and how often it ran.
    pub is_visible: bool,
}

impl Behaviour {
    pub fn and(self, other: Behaviour) -> Behaviour {
        let input = self.input.or(other.input);
        let effect = self.effect.or(other.effect);
        let fallible = self.fallible || other.fallible;
        Behaviour { input, effect, fallible, is_visible: self.is_visible || other.is_visible }
    }

    /// Nothing shows whether it ran.
    pub fn is_silent(self) -> bool {
        !self.fallible && !self.is_visible
    }

    /// What makes its value differ between evaluations.
    pub fn varies(self) -> Option<Span> {
        self.input.or(self.effect)
    }
}

pub struct Facts<'a> {
    tree: &'a Tree,
    pub rules: Table<RuleId, Behaviour>,
    /// Every body gives the same constant, so the first that holds settles the rule, as in OPA.
    pub uniform: Table<RuleId, bool>,
    /// Of a rule such as `users := data.users`: the path in base data that it names.
    pub aliases: Table<RuleId, Option<Vec<Value>>>,
}

impl<'a> Facts<'a> {
    pub fn new(tree: &'a Tree, definitions: &Definitions, graph: &Graph) -> Self {
        let bodies = |rule| definitions[rule].iter().filter(|one| !one.default).flat_map(|one| &one.branches);
        let uniform = tree.rules.map(|rule, head| {
            let first = bodies(rule).next().map(|body| &body.value);
            matches!(head.kind, RuleKind::Complete | RuleKind::Function(_))
                && bodies(rule).all(|body| body.value.constant().is_some() && Some(&body.value) == first)
        });
        let aliases =
            tree.rules.map(|rule, head| alias(&definitions[rule]).filter(|_| head.kind == RuleKind::Complete));
        let mut facts = Self { tree, rules: tree.rules.map(|_, _| Behaviour::default()), uniform, aliases };
        for &rule in &graph.order {
            let several_values = |body: &Body| body.value.constant().is_none() && core::loops(&body.steps);
            let several_definitions = definitions[rule].iter().filter(|one| !one.default).count() > 1;
            let fallible = match tree.rules[rule].kind {
                RuleKind::Set => false,
                RuleKind::Object => true,
                _ => !facts.uniform[rule] && (several_definitions || bodies(rule).any(several_values)),
            };
            let all = definitions[rule].iter().flat_map(|one| &one.branches).map(|body| facts.of(&body.steps));
            facts.rules[rule] = all.fold(Behaviour { fallible, ..Behaviour::default() }, Behaviour::and);
        }
        facts
    }

    pub fn of(&self, steps: &[Step]) -> Behaviour {
        let mut found = Behaviour::default();
        core::walk(steps, &mut |step| {
            let here = Some(step.span);
            let own = match &step.op {
                Op::Get(_, Origin::Input, _) => Behaviour { input: here, ..Behaviour::default() },
                Op::Call(_, Callee::Builtin(id), _) if signatures::get(*id).varying => {
                    let is_visible = matches!(signatures::get(*id).name, "http.send" | "net.lookup_ip_addr");
                    Behaviour { effect: here, is_visible, ..Behaviour::default() }
                }
                Op::Print(_) => Behaviour { effect: here, is_visible: true, ..Behaviour::default() },
                Op::Probe(..) => Behaviour { is_visible: true, ..Behaviour::default() },
                // A replacement can be a builtin that varies, or can make a conflict where there was none.
                Op::With { .. } => Behaviour { effect: here, fallible: true, is_visible: true, input: None },
                Op::Collect { collection: Collection::Object, .. } => {
                    Behaviour { fallible: true, ..Behaviour::default() }
                }
                _ => Behaviour::default(),
            };
            found = dependencies(self.tree, step)
                .into_iter()
                .map(|rule| self.rules[rule])
                .fold(found.and(own), Behaviour::and);
        });
        found
    }
}

fn alias(definitions: &[Definition]) -> Option<Vec<Value>> {
    let [Definition { branches, .. }] = definitions else { return None };
    let [body] = branches.as_slice() else { return None };
    let mut steps = body.steps.iter().filter(|step| !matches!(step.op, Op::Probe(..)));
    let Op::Get(first, Origin::Data, keys) = &steps.next()?.op else { return None };
    let last = steps.try_fold(*first, |value, step| match step.op {
        Op::Copy(dest, Operand::Local(source)) if source == value => Some(dest),
        _ => None,
    })?;
    let path = keys.iter().map(|key| key.constant().filter(|_| key.is_plain_key()).cloned()).collect::<Option<_>>();
    path.filter(|_| body.value == Operand::Local(last))
}
