//! Our bytecode on regorus's VM, held against regorus's interpreter on the same core printed as Rego.

use std::sync::Arc;

use super::generate::{self, DATA};
use super::{HOST, compile, parse, setting};
use crate::builtins::Context;
use crate::ir::core::{Callee, Items, Op, Operand, Origin, Step};
use crate::ir::stored::stored_at;
use crate::ir::table::{BuiltinId, Id, Local, RuleId};
use crate::syntax::ast::Collection;
use crate::value::{self, Value, to_rego};
use crate::vm::Goal;
use crate::{Call, CompileOptions, Environment, Policy};

fn name(local: &Local) -> String {
    format!("l{}", local.position())
}

fn operand(operand: &Operand) -> String {
    match operand {
        Operand::Local(local) => name(local),
        Operand::Const(value) => to_rego(value),
    }
}

fn list(operands: &[Operand]) -> String {
    operands.iter().map(operand).collect::<Vec<_>>().join(", ")
}

fn each(Items { of, key, value }: &Items) -> String {
    format!("some {}, {} in items({})", name(key), name(value), operand(of))
}

/// `None` for a step that the interpreter has no plain form of. Those are host calls, and not bytecode.
fn block(steps: &[Step]) -> Option<String> {
    let line = |step: &Step| {
        // The interpreter takes a variable in brackets for a loop of its own, and reorders the body around it.
        let get = |origin: String, path: &[Operand]| {
            path.iter().fold(origin, |origin, key| match key {
                Operand::Const(_) => format!("{origin}[{}]", operand(key)),
                Operand::Local(_) => format!("member({origin}, {})", operand(key)),
            })
        };
        let value = match &step.op {
            Op::Equal(left, right) => return Some(format!("{} == {}", operand(left), operand(right))),
            Op::NotFalse(value) => return Some(format!("{} != false", operand(value))),
            Op::Shape(value, collection, size) => {
                let kind = format!("{collection:?}").to_lowercase();
                let value = operand(value);
                let size = size.map(|size| format!("; count({value}) == {size}")).unwrap_or_default();
                return Some(format!("is_{kind}({value}){size}"));
            }
            Op::Each(items) => return Some(each(items)),
            Op::Every(items, steps) => {
                let collection = operand(&items.of);
                return Some(format!(
                    "count([1 | {}; count([1 | {}]) == 0]) == 0; items({collection}) == {collection}",
                    each(items),
                    block(steps)?
                ));
            }
            Op::Not(_, steps) => return Some(format!("count([1 | {}]) == 0", block(steps)?)),
            Op::Exists(steps) => return Some(format!("count([1 | {}]) > 0", block(steps)?)),
            Op::Or(alternatives) => {
                let count = |one: &Step| Some(format!("count([1 | {}])", block(one.op.inner()?)?));
                let counts = alternatives.iter().map(count).collect::<Option<Vec<_>>>()?;
                return Some(format!("{} > 0", counts.join(" + ")));
            }
            Op::Copy(_, value) => operand(value),
            Op::Get(_, Origin::Input, path) => get("input".into(), path),
            Op::Get(_, Origin::Data, path) => format!("stored([{}])", list(path)),
            Op::Get(_, Origin::Value(value), path) => get(operand(value), path),
            Op::Rule(_, rule) => format!("rule({})", rule.position()),
            Op::Array(_, items) => format!("[{}]", list(items)),
            Op::Set(_, items) => format!("{{{}}}", list(items)),
            Op::Object(_, members) => {
                let members: Vec<String> =
                    members.iter().map(|(key, value)| format!("{}: {}", operand(key), operand(value))).collect();
                format!("{{{}}}", members.join(", "))
            }
            Op::Call(_, Callee::Builtin(id), args) => format!("builtin({}, [{}])", id.position(), list(args)),
            Op::Collect { collection: Collection::Array, steps, value, .. } => {
                format!("[{} | {}]", operand(value), block(steps)?)
            }
            Op::Collect { collection: Collection::Set, steps, value, .. } => {
                format!("{{{} | {}}}", operand(value), block(steps)?)
            }
            _ => return None,
        };
        Some(format!("{} := {value}", name(&step.op.dest()?)))
    };
    Some([Some("true".into())].into_iter().chain(steps.iter().map(line)).collect::<Option<Vec<_>>>()?.join("; "))
}

fn interpreter(policy: &Policy, input: &Value) -> regorus::Engine {
    let mut engine = regorus::Engine::new();
    engine.set_strict_builtin_errors(false);
    engine.set_policy_length_config(regorus::PolicyLengthConfig {
        max_col: 100_000.try_into().unwrap(),
        ..Default::default()
    });
    engine.set_input(input.clone());
    let number = |value: &Value| value.as_u64().unwrap() as usize;
    let policy = policy.clone();
    let input = input.clone();
    let data = value::Data::from(parse(DATA));
    let rule = move |args: Vec<Value>| {
        let path = policy.linked.program.tree.rules[RuleId::new(number(&args[0]))].path.clone();
        let value = policy.goal(Goal::Document(path)).evaluate_here(&input, &Arc::default(), Call::default());
        Ok(value.ok().flatten().unwrap_or(Value::Undefined))
    };
    let builtin = move |args: Vec<Value>| {
        let Some(builtin) = HOST.builtin(BuiltinId::new(number(&args[0]))) else { panic!() };
        Ok(builtin(&Context::new(HOST.held_by_thread, Arc::default(), None), args[1].as_array()?.as_slice())
            .unwrap_or(Value::Undefined))
    };
    let stored = move |args: Vec<Value>| {
        Ok(stored_at(&data, args[0].as_array()?.as_slice()).map_or(Value::Undefined, |node| node.to_value()))
    };
    // The interpreter fails on a loop over what is no collection.
    let items = |args: Vec<Value>| match &args[0] {
        collection @ (Value::Array(_) | Value::Set(_) | Value::Object(_)) => Ok(collection.clone()),
        _ => Ok(Value::new_array()),
    };
    engine.add_extension("rule".into(), 1, Box::new(rule)).unwrap();
    engine.add_extension("builtin".into(), 2, Box::new(builtin)).unwrap();
    engine.add_extension("stored".into(), 1, Box::new(stored)).unwrap();
    engine.add_extension("member".into(), 2, Box::new(|args: Vec<Value>| Ok(args[0][&args[1]].clone()))).unwrap();
    engine.add_extension("items".into(), 1, Box::new(items)).unwrap();
    engine
}

#[test]
fn the_vm_and_the_interpreter_agree_on_the_core() {
    let environment = Arc::new(Environment::default());
    let mut held = 0;
    for seed in 0..setting("REGO_POLICIES", 400) {
        let Ok(policy) = compile(&generate::policy(seed).text(), DATA, &CompileOptions::default()) else { continue };
        let input = parse(&generate::input(&mut fastrand::Rng::with_seed(seed)).to_string());
        let definitions = policy.linked.program.definitions.iter().flat_map(|(rule, definitions)| {
            definitions
                .iter()
                .filter(|definition| !definition.default)
                .zip(policy.linked.rules[rule].definitions.iter())
        });
        for (body, unit) in definitions.flat_map(|(core, linked)| core.branches.iter().zip(&linked.units)) {
            let Some(steps) = block(&body.steps).filter(|_| body.params.is_empty()) else { continue };
            let Ok(ran) = policy.goal(Goal::Unit(*unit)).evaluate_here(&input, &environment, Call::default()) else {
                continue;
            };
            let result = match body.keys.as_slice() {
                [] => operand(&body.value),
                keys => format!("[{}, {}]", list(keys), operand(&body.value)),
            };
            let core = format!("package core\np := {{{result} | {steps}}}");
            let mut engine = interpreter(&policy, &input);
            let interpreted =
                engine.add_policy("core".into(), core.clone()).and_then(|_| engine.eval_rule("data.core.p".into()));
            let solutions = policy.linked.solutions(*unit, ran);
            held += usize::from(!solutions.is_empty());
            assert_eq!(value::set(solutions), interpreted.unwrap(), "seed {seed}\n{core}\n{input}");
        }
    }
    assert!(held > 100, "only {held} bodies held");
}
