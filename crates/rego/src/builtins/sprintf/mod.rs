//! `sprintf`, which is Go's: the same verbs and flags, and mistakes shown in the text as `%!d(string=x)`.

mod verbs;

use std::borrow::Cow;
use std::fmt::Write;

use self::verbs::{Operand, Spec};
use super::args::{Args, integer};
use super::size::check_tree;
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::bytes::joined;
use crate::value::{Value, is_float, number_text, to_f64, to_integer, to_rego};

pub(super) const TABLE: BuiltinTable = &[("sprintf", sprintf)];

/// Go's bound on widths and precisions.
const MAX_WIDTH: usize = 1_000_000;

pub(super) fn sprintf(context: &Context, args: &[Value]) -> BuiltinResult {
    let format = args.string(0)?;
    let operands = args.array(1)?;
    let text = String::with_capacity(format.len() + 16 * operands.len());
    let mut formatter =
        Formatter { context, rest: format, operands, next: 0, reordered: false, bad_index: false, text };
    while let Some((plain, rest)) = formatter.rest.split_once('%') {
        context.tick()?;
        formatter.text.push_str(plain);
        formatter.rest = rest;
        formatter.directive()?;
    }
    formatter.text.push_str(formatter.rest);
    formatter.extras()?;
    Ok(joined(&formatter.text))
}

fn operand<'a>(context: &Context, value: &'a Value) -> Result<Operand<'a>, BuiltinError> {
    Ok(match value {
        Value::String(text) => Operand::Text(Cow::Borrowed(text)),
        Value::Number(_) if is_float(value) => Operand::Float(to_f64(value).unwrap_or_default()),
        Value::Number(_) if let Some(small) = integer(value) => Operand::Integer(small),
        Value::Number(_) if let Some(text) = past_doubles(value) => Operand::Text(text.into()),
        Value::Number(_) if let Some(big) = to_integer(value) => Operand::Big(big),
        Value::Number(_) => Operand::Float(to_f64(value).unwrap_or_default()),
        _ => {
            check_tree(context, value, 0, 0)?;
            Operand::Text(to_rego(value).into())
        }
    })
}

/// OPA shows a number that is too large for a double as it was written. We no longer have that text, so a number
/// with few significant digits is assumed to have had an exponent: `2e308` is shown as `2e308`.
fn past_doubles(number: &Value) -> Option<String> {
    to_f64(number).filter(|float| float.is_infinite())?;
    let text = number_text(number);
    if text.contains(['.', 'e']) {
        return Some(text);
    }
    let (sign, digits) = text.split_at(text.starts_with('-').into());
    let (first, rest) = Some(digits.trim_end_matches('0')).filter(|kept| kept.len() <= 17)?.split_at_checked(1)?;
    Some(format!("{sign}{first}{}{rest}e{}", if rest.is_empty() { "" } else { "." }, digits.len() - 1))
}

struct Formatter<'a> {
    context: &'a Context,
    rest: &'a str,
    operands: &'a [Value],
    next: usize,
    /// A directive chose an operand with `[n]`, so unused operands are no mistake.
    reordered: bool,
    bad_index: bool,
    text: String,
}

impl Formatter<'_> {
    fn eat(&mut self, letter: char) -> bool {
        self.rest.strip_prefix(letter).map(|rest| self.rest = rest).is_some()
    }

    fn directive(&mut self) -> Result<(), BuiltinError> {
        self.bad_index = false;
        let after_flags = self.rest.trim_start_matches(['#', '0', '+', '-', ' ']);
        let (flags, rest) = self.rest.split_at(self.rest.len() - after_flags.len());
        self.rest = rest;
        let mut spec = Spec::with_flags(flags);
        let mut indexed = self.index();
        if self.eat('*') {
            let width = self.starred();
            if width.is_none() {
                self.text.push_str("%!(BADWIDTH)");
            }
            spec.left |= width.is_some_and(i64::is_negative);
            spec.width = width.map(|width| width.unsigned_abs() as usize);
            indexed = false;
        } else {
            spec.width = number(&mut self.rest);
            self.bad_index |= indexed && spec.width.is_some();
        }
        if self.rest.len() > 1 && self.eat('.') {
            self.bad_index |= indexed;
            indexed = self.index();
            if self.eat('*') {
                spec.precision = self.starred().and_then(|precision| usize::try_from(precision).ok());
                if spec.precision.is_none() {
                    self.text.push_str("%!(BADPREC)");
                }
                indexed = false;
            } else {
                spec.precision = number(&mut self.rest).or(Some(0));
            }
        }
        if !indexed {
            self.index();
        }
        let mut letters = self.rest.chars();
        let verb = letters.next();
        self.rest = letters.as_str();
        match (verb, self.operands.get(self.next)) {
            (None, _) => self.text.push_str("%!(NOVERB)"),
            (Some('%'), _) => self.text.push('%'),
            (Some(verb), _) if self.bad_index => _ = write!(self.text, "%!{verb}(BADINDEX)"),
            (Some(verb), None) => _ = write!(self.text, "%!{verb}(MISSING)"),
            (Some(verb), Some(value)) => {
                spec.write(&mut self.text, verb, &operand(self.context, value)?)?;
                self.next += 1;
            }
        }
        Ok(())
    }

    /// Takes a `[n]`, and says whether it was well formed.
    fn index(&mut self) -> bool {
        let long_enough = self.rest.len() >= 3;
        if !self.eat('[') {
            return false;
        }
        self.reordered = true;
        let position = self.rest.split_once(']').filter(|_| long_enough).and_then(|(mut inside, rest)| {
            self.rest = rest;
            number(&mut inside).filter(|_| inside.is_empty())
        });
        match position {
            Some(position) if (1..=self.operands.len()).contains(&position) => self.next = position - 1,
            _ => self.bad_index = true,
        }
        position.is_some()
    }

    fn starred(&mut self) -> Option<i64> {
        let value = self.operands.get(self.next)?;
        self.next += 1;
        integer(value).filter(|size| !is_float(value) && size.unsigned_abs() <= MAX_WIDTH as u64)
    }

    fn extras(&mut self) -> Result<(), BuiltinError> {
        let extras = self.operands.get(self.next..).filter(|_| !self.reordered).unwrap_or_default();
        for (position, value) in extras.iter().enumerate() {
            self.context.tick()?;
            self.text.push_str(if position == 0 { "%!(EXTRA " } else { ", " });
            Spec::default().write_typed(&mut self.text, &operand(self.context, value)?)?;
        }
        if !extras.is_empty() {
            self.text.push(')');
        }
        Ok(())
    }
}

/// Takes digits from the start of `text`. Like Go, it gives up on all of `text` if there are too many.
fn number(text: &mut &str) -> Option<usize> {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let size = digits.parse::<usize>().ok().filter(|size| size / 10 <= MAX_WIDTH);
    *text = if size.is_some() || digits.is_empty() { rest } else { "" };
    size
}
