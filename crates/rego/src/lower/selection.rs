//! Which bodies OPA's rule index hands out, and in which order. Both decide whether a conflict is met, since
//! a body that is not handed out does not run, and a rule may stop at the first body that holds.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::indexed::{Lookup, Wanted, indexed};
use crate::ir::core::{Body, Definition, Op, Operand, Origin, Step};
use crate::syntax::ast::Collection;
use crate::value;

/// Places in order of how often, then how early, a rule's bodies test them. The greatest comes first.
type Rank = (usize, Reverse<usize>);

/// Sorts one rule's definitions. Each body that `matters` starts with the tests of OPA's index.
pub fn select_as_opa(definitions: &mut Vec<Definition>, matters: impl Fn(&Body) -> bool) {
    let of_branches = |definition: &Definition| definition.branches.iter().map(indexed).collect::<Vec<_>>();
    let tests: Vec<_> = definitions.iter().map(of_branches).collect();
    let mut ranks: BTreeMap<&Lookup, Rank> = BTreeMap::new();
    for (position, (place, wanted)) in tests.iter().flatten().flatten().enumerate() {
        let (mentions, _) = ranks.entry(place).or_insert((0, Reverse(position)));
        *mentions += wanted.mentions;
    }
    let mut keyed = Vec::new();
    for (mut definition, tests) in definitions.drain(..).zip(&tests) {
        let mut keys = Vec::new();
        for (body, tests) in definition.branches.iter_mut().zip(tests) {
            let mut tests: Vec<_> = tests.iter().collect();
            tests.sort_by_key(|(place, _)| Reverse(ranks.get(place)));
            // OPA files a body under each of several values, and then looks no further.
            if let Some(last) = tests.iter().position(|(_, wanted)| wanted.values().len() > 1) {
                tests.truncate(last + 1);
            }
            // At each place: bodies that do not read it, then those that read it, then those that compare it.
            keys.push(Vec::from_iter(
                tests.iter().map(|(place, wanted)| (ranks.get(place), !wanted.values().is_empty())),
            ));
            if matters(body) {
                let first: Vec<Step> = tests.iter().flat_map(|(place, wanted)| test(body, place, wanted)).collect();
                body.steps.splice(0..0, first);
            }
        }
        keyed.push((keys.into_iter().min(), definition));
    }
    keyed.sort_by(|(left, _), (right, _)| left.cmp(right));
    definitions.extend(keyed.into_iter().map(|(_, definition)| definition));
}

fn test(body: &mut Body, place: &Lookup, wanted: &Wanted) -> Vec<Step> {
    let mut read = |origin, path: &[_]| {
        let local = body.locals.push(None);
        (local, Some(Op::Get(local, origin, path.iter().cloned().map(Operand::Const).collect())))
    };
    let (local, read) = match place {
        Lookup::Input(path) => read(Origin::Input, path),
        Lookup::Data(path) => read(Origin::Data, path),
        Lookup::Param(position) => match body.params.get(*position) {
            Some(param) => (*param, None),
            None => return Vec::new(),
        },
    };
    let mut ops = Vec::from_iter(read);
    let tested = Operand::Local(local);
    if !wanted.values().is_empty() {
        ops.push(Op::Among(tested.clone(), value::set(wanted.values().to_vec())));
    }
    if let Some((length, constants)) = &wanted.pattern {
        ops.push(Op::Shape(tested.clone(), Collection::Array, Some(*length)));
        for (position, constant) in constants {
            let item = body.locals.push(None);
            ops.push(Op::Get(item, Origin::Value(tested.clone()), vec![Operand::Const(position.clone())]));
            ops.push(Op::Equal(Operand::Local(item), Operand::Const(constant.clone())));
        }
    }
    ops.into_iter().map(|op| Step { op, span: wanted.span, expr: wanted.span }).collect()
}
