//! The algebra of sets. Building a set compares each item twice even if they come in order, and copying one compares
//! none, so a result that is most of an operand starts as a copy of it.

use std::slice;
use std::sync::Arc;

use super::args::{Args, undefined};
use super::lookup::same;
use super::size::reserve_values;
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::{self, Set, Value};

pub(super) const TABLE: BuiltinTable = &[
    ("and", |_, args| Ok(Value::Set(common(shared(args.value(0))?, shared(args.value(1))?)))),
    ("intersection", intersection),
    ("or", |context, args| union(context, vec![shared(args.value(0))?, shared(args.value(1))?])),
    ("set_diff", difference),
    ("union", |context, args| union(context, sets(args)?)),
];

/// Searching a set costs about as much as stepping over this many of its items.
const SEARCH_COST: usize = 32;

fn shared(value: &Value) -> Result<&Arc<Set>, BuiltinError> {
    if let Value::Set(items) = value { Ok(items) } else { Err(undefined("operand must be a set")) }
}

fn sets(args: &[Value]) -> Result<Vec<&Arc<Set>>, BuiltinError> {
    args.set(0)?.iter().map(shared).collect()
}

#[inline]
pub fn contains(items: &Set, wanted: &Value) -> bool {
    if items.len() <= 8 { items.iter().any(|item| same(wanted, item)) } else { items.contains(wanted) }
}

/// The order in which a set holds its items.
#[inline]
fn is_before(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::String(left), Value::String(right)) => left < right,
        (Value::Number(left), Value::Number(right)) => left < right,
        _ => left < right,
    }
}

/// For each of the items, whether `other` has it.
fn found_in(items: &Set, other: &Set) -> Vec<bool> {
    if items.len() * SEARCH_COST < other.len() {
        return items.iter().map(|item| other.contains(item)).collect();
    }
    let mut rest = other.iter().peekable();
    let has = |item| {
        while rest.next_if(|next| is_before(next, item)).is_some() {}
        rest.next_if(|next| same(next, item)).is_some()
    };
    items.iter().map(has).collect()
}

/// The items that `other` has too, or those that it lacks.
fn sifted(items: &Arc<Set>, other: &Set, keeps_common: bool) -> Arc<Set> {
    let found = found_in(items, other);
    let mut kept = found.iter().map(|is_common| *is_common == keeps_common);
    match kept.clone().filter(|is_kept| *is_kept).count() {
        count if count == items.len() => items.clone(),
        count if count < items.len() * 3 / 4 => {
            Arc::new(items.iter().filter(|_| kept.next() == Some(true)).cloned().collect())
        }
        _ => {
            let mut copy = Set::clone(items);
            copy.retain(|_| kept.next() == Some(true));
            Arc::new(copy)
        }
    }
}

fn common(left: &Arc<Set>, right: &Arc<Set>) -> Arc<Set> {
    if left.len() <= right.len() { sifted(left, right, true) } else { sifted(right, left, true) }
}

pub fn difference(_: &Context, args: &[Value]) -> BuiltinResult {
    Ok(Value::Set(sifted(shared(args.value(0))?, slice::from_ref(args.value(1)).set(0)?, false)))
}

fn intersection(context: &Context, args: &[Value]) -> BuiltinResult {
    let mut sets = sets(args)?;
    sets.sort_by_key(|set| set.len());
    let Some((smallest, others)) = sets.split_first() else { return Ok(value::set([])) };
    let narrow = |so_far, next: &&Arc<Set>| context.tick().map(|()| common(&so_far, next));
    others.iter().try_fold(Arc::clone(smallest), narrow).map(Value::Set)
}

fn union(context: &Context, sets: Vec<&Arc<Set>>) -> BuiltinResult {
    let total: usize = sets.iter().map(|set| set.len()).sum();
    reserve_values(context, total)?;
    let is_most = |set: &&&Arc<Set>| (total - set.len()) * 4 <= set.len();
    let Some(largest) = sets.iter().find(is_most) else {
        let mut items: Vec<&Value> = sets.iter().flat_map(|set| set.iter()).collect();
        items.sort_by(|left, right| value::compare(left, right));
        items.dedup_by(|next, last| same(next, last));
        return Ok(value::set(items.into_iter().cloned()));
    };
    let mut merged = Arc::clone(largest);
    for item in sets.iter().filter(|set| !Arc::ptr_eq(set, largest)).flat_map(|set| set.iter()) {
        if !contains(largest, item) {
            Arc::make_mut(&mut merged).insert(item.clone());
        }
    }
    Ok(Value::Set(merged))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::builtins::pattern::tests::context;

    #[test]
    fn each_way_of_computing_gives_the_plain_answer() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut random_set = || {
            let size = random.choice([0, 1, 3, 40, 50, 400]).unwrap();
            let item = |_| match random.u64(..200) {
                number @ ..90 => Value::from(number),
                number @ ..180 => number.to_string().into(),
                number @ ..190 => value::set([number.into()]),
                number => value::object([("a", number.into())]),
            };
            (0..size).map(item).collect::<Set>()
        };
        let context = context();
        for _ in 0..200 {
            let [left, right] = [random_set(), random_set()];
            let pair = [left.clone().into_value(), right.clone().into_value()];
            let call = |name, args: &[Value]| {
                let (_, builtin) = TABLE.iter().find(|(known, _)| *known == name).unwrap();
                builtin(&context, args).unwrap()
            };
            assert_eq!(call("and", &pair), left.intersection(&right).into());
            assert_eq!(call("or", &pair), left.union(&right).into());
            assert_eq!(call("set_diff", &pair), left.difference(&right).into());
            assert_eq!(call("intersection", &[value::set(pair.clone())]), left.intersection(&right).into());
            assert_eq!(call("union", &[value::set(pair.clone())]), left.union(&right).into());
        }
    }
}
