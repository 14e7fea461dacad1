//! A rule whose bodies all give the same value stops at the first that holds, so their order decides whether
//! a conflict in another is met. This puts them in the order in which OPA's rule index hands them out.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::rego::core::{Body, Definition, Op, Operand, Origin};
use crate::rego::value::Value;

/// A path in the input or in base data, or a parameter's position.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Input(Vec<Value>),
    Data(Vec<Value>),
    Param(usize),
}

/// OPA sorts by each place in turn, the most tested first: bodies that do not read it, then those that
/// only read it, then those that compare it.
pub fn order_as_opa(definitions: &mut Vec<Definition>) {
    if definitions.len() < 2 {
        return;
    }
    let reads: Vec<_> =
        definitions.iter().map(|definition| definition.branches.first().map(places).unwrap_or_default()).collect();
    let mut ranks: BTreeMap<&Place, (usize, Reverse<usize>)> = BTreeMap::new();
    for (position, (place, _)) in reads.iter().flatten().enumerate() {
        ranks.entry(place).or_insert((0, Reverse(position))).0 += 1;
    }
    let mut keyed: Vec<_> = reads
        .iter()
        .zip(definitions.drain(..))
        .map(|(reads, definition)| {
            let mut key: Vec<_> = reads.iter().map(|(place, compared)| (ranks.get(place), *compared)).collect();
            key.sort_unstable_by_key(|part| Reverse(*part));
            key.dedup_by_key(|(rank, _)| *rank);
            (key, definition)
        })
        .collect();
    keyed.sort_by(|(left, _), (right, _)| left.cmp(right));
    definitions.extend(keyed.into_iter().map(|(_, definition)| definition));
}

/// What OPA indexes the body by, and whether each is compared with a constant.
fn places(body: &Body) -> Vec<(Place, bool)> {
    if body.steps.iter().any(|step| matches!(step.op, Op::Print(_))) {
        return Vec::new();
    }
    let compares = |op: &Op| match op {
        Op::Equal(Operand::Local(local), Operand::Const(value))
        | Op::Equal(Operand::Const(value), Operand::Local(local)) => Some((*local, super::guards::is_indexed(value))),
        _ => None,
    };
    let place = |(position, op): (usize, &Op)| {
        let Op::Get(dest, origin, path) = op else {
            let (local, _) = compares(op).filter(|(_, indexed)| *indexed)?;
            return Some((Place::Param(body.params.iter().position(|param| *param == local)?), true));
        };
        let path = path.iter().map(|key| key.constant().cloned()).collect::<Option<_>>()?;
        let place = match origin {
            Origin::Input => Place::Input(path),
            Origin::Data => Place::Data(path),
            Origin::Value(_) => return None,
        };
        match body.steps.get(position + 1).map(|next| &next.op) {
            Some(Op::Each(items)) if items.of == Operand::Local(*dest) => None,
            next => match next.and_then(compares).filter(|(local, _)| local == dest) {
                Some((_, indexed)) => indexed.then_some((place, true)),
                None => Some((place, false)),
            },
        }
    };
    body.steps.iter().map(|step| &step.op).enumerate().filter_map(place).collect()
}
