//! Whether a string starts or ends with another, or with any of many.

use super::args::{Args, undefined};
use super::index::{PatternIndex, PatternKind};
use super::{BoundBuiltin, BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::Value;
use crate::value::bytes::{has_raw, to_bytes};

pub(super) const TABLE: BuiltinTable = &[
    ("endswith", |_, args| Ok(ends_with(args.string(0)?, args.string(1)?).into())),
    ("startswith", |_, args| Ok(starts_with(args.string(0)?, args.string(1)?).into())),
    ("strings.any_prefix_match", |context, args| any_match(context, args, PatternKind::Prefix)),
    ("strings.any_suffix_match", |context, args| any_match(context, args, PatternKind::Suffix)),
];

/// Fewer strings than this are sooner tried in turn than indexed.
const MIN_INDEXED: usize = 16;

#[inline]
fn starts_with(text: &str, prefix: &str) -> bool {
    text.starts_with(prefix) || has_raw(prefix) && to_bytes(text).starts_with(&to_bytes(prefix))
}

#[inline]
fn ends_with(text: &str, suffix: &str) -> bool {
    text.ends_with(suffix) || has_raw(suffix) && to_bytes(text).ends_with(&to_bytes(suffix))
}

#[inline]
fn has_affix(kind: PatternKind, text: &Value, affix: &Value) -> bool {
    let (Value::String(text), Value::String(affix)) = (text, affix) else { return false };
    // Most of a list differs in the outermost byte, and no raw byte stands for an ASCII one.
    let may_match = |ours: Option<u8>, theirs: Option<u8>| theirs.is_none() || ours == theirs || ours > Some(0x7F);
    match kind {
        PatternKind::Prefix => may_match(text.bytes().next(), affix.bytes().next()) && starts_with(text, affix),
        _ => may_match(text.bytes().next_back(), affix.bytes().next_back()) && ends_with(text, affix),
    }
}

/// One string, or an array or a set of them.
fn strings(operand: &Value) -> Result<Vec<&Value>, BuiltinError> {
    let strings: Vec<_> = match operand {
        Value::Array(items) => items.iter().collect(),
        Value::Set(items) => items.iter().collect(),
        _ => vec![operand],
    };
    if !strings.iter().all(|item| matches!(item, Value::String(_))) {
        return Err(undefined("operand must hold only strings"));
    }
    Ok(strings)
}

fn any_match(context: &Context, args: &[Value], kind: PatternKind) -> BuiltinResult {
    let texts = strings(args.value(0))?;
    let affixes = strings(args.value(1))?;
    if texts.len().min(affixes.len()) >= MIN_INDEXED {
        return Indexed::new(kind, &affixes).any_match(context, &texts);
    }
    for text in texts {
        context.tick()?;
        if affixes.iter().any(|affix| has_affix(kind, text, affix)) {
            return Ok(true.into());
        }
    }
    Ok(false.into())
}

/// For a call whose prefixes or suffixes are a constant.
pub(super) fn bind(kind: PatternKind, affixes: &Value) -> Option<BoundBuiltin> {
    let indexed = Indexed::new(kind, &strings(affixes).ok().filter(|affixes| affixes.len() >= MIN_INDEXED)?);
    Some(Box::new(move |context, args| indexed.any_match(context, &strings(args.value(0))?)))
}

struct Indexed {
    kind: PatternKind,
    affixes: Vec<Value>,
    index: PatternIndex,
}

impl Indexed {
    fn new(kind: PatternKind, affixes: &[&Value]) -> Self {
        let affixes: Vec<Value> = affixes.iter().copied().cloned().collect();
        Self { kind, index: PatternIndex::new(kind, affixes.iter().cloned().zip(0..)), affixes }
    }

    fn any_match(&self, context: &Context, texts: &[&Value]) -> BuiltinResult {
        let mut found = Vec::new();
        for text in texts {
            context.tick()?;
            self.index.candidates(text, &mut found);
            let mut candidates = found.drain(..).filter_map(|position| self.affixes.get(position as usize));
            if candidates.any(|affix| has_affix(self.kind, text, affix)) {
                return Ok(true.into());
            }
        }
        Ok(false.into())
    }
}
