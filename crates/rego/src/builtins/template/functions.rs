//! The functions that every Go template has.

use std::cmp::Ordering;

use super::datum::{Datum, NO_VALUE};
use super::failure::{invalid, not_supported};
use crate::builtins::{BuiltinError, Context, sprintf, urlquery};
use crate::value::bytes::{from_bytes, joined, to_bytes};
use crate::value::{Value, from_i64};

type Computed = Result<Datum, BuiltinError>;

#[derive(Clone, Copy)]
pub enum Function {
    /// `and` and `or`, which stop at the first argument that is as true as this.
    ShortCircuit {
        stops_at: bool,
    },
    Eager(fn(&Context, &[Datum]) -> Computed),
}

impl Function {
    pub fn named(name: &str) -> Option<Self> {
        Some(Self::Eager(match name {
            "and" => return Some(Self::ShortCircuit { stops_at: false }),
            "or" => return Some(Self::ShortCircuit { stops_at: true }),
            // No value is a function.
            "call" => |_, _| Err(invalid()),
            "eq" => |_, args| equals_any(args).map(boolean),
            "ge" => |_, args| Ok(boolean(order(args)?.is_ge())),
            "gt" => |_, args| Ok(boolean(order(args)?.is_gt())),
            "html" => html,
            "index" => |_, args| index(args),
            "js" => |_, _| Err(not_supported("`js`")),
            "le" => |_, args| Ok(boolean(order(args)?.is_le())),
            "len" => |_, args| length(only(args)?),
            "lt" => |_, args| Ok(boolean(order(args)?.is_lt())),
            "ne" => |_, args| if args.len() == 2 { Ok(boolean(!equals_any(args)?)) } else { Err(invalid()) },
            "not" => |_, args| Ok(boolean(!only(args)?.is_true())),
            "print" => |context, args| Ok(string(&print(context, args)?)),
            "printf" => printf,
            "println" => println,
            "slice" => |_, args| slice(args),
            "urlquery" => |context, args| Ok(string(&urlquery::encode(&text_to_escape(context, args, 3)?))),
            _ => return None,
        }))
    }
}

fn boolean(truth: bool) -> Datum {
    Datum::Json(truth.into())
}

fn string(text: &str) -> Datum {
    Datum::Json(joined(text))
}

fn only(args: &[Datum]) -> Result<&Datum, BuiltinError> {
    if let [only] = args { Ok(only) } else { Err(invalid()) }
}

fn compare(left: &Datum, right: &Datum) -> Result<Ordering, BuiltinError> {
    if let (Datum::Integer(left), Datum::Integer(right)) = (left, right) {
        return Ok(left.cmp(right));
    }
    let (left, right) = left.text().zip(right.text()).ok_or_else(invalid)?;
    Ok(to_bytes(&left).cmp(&to_bytes(&right)))
}

fn order(args: &[Datum]) -> Result<Ordering, BuiltinError> {
    if let [left, right] = args { compare(left, right) } else { Err(invalid()) }
}

fn equals_any(args: &[Datum]) -> Result<bool, BuiltinError> {
    let (first, others) = args.split_first().filter(|(_, others)| !others.is_empty()).ok_or_else(invalid)?;
    for other in others {
        let is_equal = match (first, other) {
            _ if first.is_nil() || other.is_nil() => first.is_nil() && other.is_nil(),
            (Datum::Json(Value::Bool(left)), Datum::Json(Value::Bool(right))) => left == right,
            _ => compare(first, other)?.is_eq(),
        };
        if is_equal {
            return Ok(true);
        }
    }
    Ok(false)
}

fn length(datum: &Datum) -> Computed {
    let length = match datum {
        Datum::Json(Value::Array(items)) => items.len(),
        Datum::Json(Value::Object(members)) => members.len(),
        _ => to_bytes(&datum.text().ok_or_else(invalid)?).len(),
    };
    Ok(Datum::Integer(length as i64))
}

fn position(datum: &Datum) -> Result<usize, BuiltinError> {
    if let Datum::Integer(position) = datum {
        usize::try_from(*position).map_err(|_| invalid())
    } else {
        Err(invalid())
    }
}

fn index(args: &[Datum]) -> Computed {
    let (whole, keys) = args.split_first().filter(|(whole, _)| !whole.is_nil()).ok_or_else(invalid)?;
    keys.iter().try_fold(whole.clone(), |outer, key| match (&outer, key) {
        (Datum::Json(Value::Array(items)), _) => {
            items.as_slice().get(position(key)?).cloned().map(Datum::Json).ok_or_else(invalid)
        }
        (Datum::Json(Value::Object(members)), Datum::Json(name @ Value::String(_))) => {
            Ok(Datum::Json(members.get(name).cloned().unwrap_or(Value::Null)))
        }
        (_, Datum::Integer(_)) if outer.text().is_some() => Err(not_supported("`index` of a string")),
        _ => Err(invalid()),
    })
}

fn slice(args: &[Datum]) -> Computed {
    let (whole, bounds) = args.split_first().ok_or_else(invalid)?;
    let bounds = bounds.iter().map(position).collect::<Result<Vec<_>, _>>()?;
    let range = |length| match bounds.as_slice() {
        [] => Some(0..length),
        [start] => Some(*start..length),
        [start, end] => Some(*start..*end),
        _ => None,
    };
    match whole {
        Datum::Json(Value::String(text)) => {
            let bytes = to_bytes(text);
            let part = range(bytes.len()).and_then(|range| bytes.get(range)).ok_or_else(invalid)?;
            Ok(Datum::Json(from_bytes(part)))
        }
        // Go can reach past an array's end, into whatever room it was given.
        Datum::Json(Value::Array(items)) => match range(items.len()).and_then(|range| items.as_slice().get(range)) {
            Some(part) => Ok(Datum::Json(part.to_vec().into())),
            None => Err(not_supported("`slice` outside an array")),
        },
        Datum::Json(Value::Number(_)) => Err(not_supported("`slice` of a number")),
        _ => Err(invalid()),
    }
}

/// A space parts two arguments if neither is a string.
fn print(context: &Context, args: &[Datum]) -> Result<String, BuiltinError> {
    let mut output = String::new();
    let mut follows_other = false;
    for arg in args {
        let is_other = arg.text().is_none();
        output.push_str(if follows_other && is_other { " " } else { "" });
        arg.print(context, &mut output)?;
        follows_other = is_other;
    }
    Ok(output)
}

fn println(context: &Context, args: &[Datum]) -> Computed {
    let mut output = String::new();
    for (position, arg) in args.iter().enumerate() {
        output.push_str(if position == 0 { "" } else { " " });
        arg.print(context, &mut output)?;
    }
    Ok(string(&(output + "\n")))
}

/// Escaping makes it at most `growth` times as long.
fn text_to_escape(context: &Context, args: &[Datum], growth: usize) -> Result<String, BuiltinError> {
    let named = |arg: &Datum| if arg.is_nil() { string(NO_VALUE) } else { arg.clone() };
    let text = print(context, &args.iter().map(named).collect::<Vec<_>>())?;
    context.reserve(text.len().saturating_mul(growth))?;
    Ok(text)
}

fn html(context: &Context, args: &[Datum]) -> Computed {
    let escapes = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&#34;"), ('\'', "&#39;"), ('\0', "\u{FFFD}")];
    let text = text_to_escape(context, args, 5)?;
    Ok(string(&escapes.into_iter().fold(text, |text, (letter, escape)| text.replace(letter, escape))))
}

/// `sprintf` treats strings and integers as Go does. Anything else is handed to it as text, which gives Go's answer
/// for the plainest verbs only.
fn printf(context: &Context, args: &[Datum]) -> Computed {
    let [Datum::Json(Value::String(format)), args @ ..] = args else { return Err(invalid()) };
    let mut directives = plain_directives(format).into_iter();
    let mut operands = Vec::new();
    for arg in args {
        let directive = directives.next().unwrap_or_default();
        operands.push(match arg {
            Datum::Integer(number) => from_i64(*number),
            Datum::Json(text @ Value::String(_)) => text.clone(),
            _ if directive == "v" || (arg.text().is_some() && directive.ends_with(['s', 'v', 'q'])) => {
                joined(&print(context, std::slice::from_ref(arg))?)
            }
            _ => return Err(not_supported("this `printf` verb for a value that is not a string")),
        });
    }
    sprintf::sprintf(context, &[Value::String(format.clone()), operands.into()]).map(Datum::Json)
}

/// What follows each `%` that takes an operand, such as `-8s`. None at all if one has more than a width and a precision.
fn plain_directives(format: &str) -> Vec<&str> {
    let mut directives = Vec::new();
    let mut rest = format;
    while let Some((_, directive)) = rest.split_once('%') {
        let from_verb = directive.trim_start_matches(|letter: char| letter.is_ascii_digit() || "-.".contains(letter));
        let Some(after) = from_verb.strip_prefix(|verb: char| verb.is_ascii_alphabetic() || verb == '%') else {
            return Vec::new();
        };
        if !from_verb.starts_with('%') {
            directives.push(directive.split_at(directive.len() - after.len()).0);
        }
        rest = after;
    }
    directives
}
