//! A quick hash of a value. Equal values have the same one, and of a large value only the start counts.

use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;

use foldhash::fast::RandomState;

use crate::value::Value;

/// How many values inside a collection are looked at.
const MAX_VALUES: u32 = 32;

/// Random, so that a caller cannot choose keys that collide.
static STATE: LazyLock<RandomState> = LazyLock::new(RandomState::default);

pub fn fingerprint(value: &Value) -> u32 {
    let mut hasher = STATE.build_hasher();
    add(value, &mut hasher, &mut { MAX_VALUES });
    u32::try_from(hasher.finish() >> 32).unwrap_or_default()
}

fn add(value: &Value, hasher: &mut impl Hasher, left: &mut u32) {
    match value {
        Value::String(text) => hasher.write(text.as_bytes()),
        // One number can be held in several forms, such as `1` and `1.0`.
        Value::Number(number) => {
            let whole = number.as_u64().or_else(|| number.as_i64().map(i64::cast_unsigned));
            hasher.write_u64(whole.or_else(|| number.as_f64().map(f64::to_bits)).unwrap_or_default());
        }
        Value::Bool(truth) => hasher.write_u8(u8::from(*truth)),
        Value::Null | Value::Undefined => hasher.write_u8(2),
        Value::Array(items) => add_all(items.len(), items.iter(), hasher, left),
        Value::Set(items) => add_all(items.len(), items.iter(), hasher, left),
        Value::Object(members) => add_all(members.len(), members.values(), hasher, left),
    }
}

fn add_all<'a>(len: usize, items: impl Iterator<Item = &'a Value>, hasher: &mut impl Hasher, left: &mut u32) {
    hasher.write_usize(len);
    for item in items {
        let Some(fewer) = left.checked_sub(1) else { return };
        *left = fewer;
        add(item, hasher, left);
    }
}
