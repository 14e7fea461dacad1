//! Comparisons with a part of the input that can never be equal.

use super::contract::{Shape, Spelling};
use super::findings::Finding;
use super::flow::Flow;
use super::names::nearest;
use super::values::{Kind, Known, Literal, Part, Values};
use crate::diagnostics::source::Span;
use crate::value::{Value, as_str, to_rego};

/// How far comparing goes into collections that hold parts of the input.
const MAX_DEPTH: usize = 3;

/// The right spelling of a literal that no string of this shape can equal.
pub fn respelt(shape: &Shape, literal: &Literal) -> Option<Value> {
    let text = as_str(&literal.value)?;
    let meant = match shape {
        Shape::Text(Spelling::LowerCase) => text.to_ascii_lowercase(),
        Shape::Text(Spelling::UpperCase) => text.to_ascii_uppercase(),
        Shape::Text(Spelling::Usual(usual)) if !usual.contains(&text) => {
            let in_other_case = usual.iter().copied().find(|name| name.eq_ignore_ascii_case(text));
            // A word in another case, such as "host", is more likely no such string at all than a misspelt one.
            let is_cased_alike =
                |name: &&str| (*name == name.to_ascii_uppercase()) == (text == text.to_ascii_uppercase());
            in_other_case.or_else(|| nearest(text, usual.iter().copied()).filter(is_cased_alike))?.to_owned()
        }
        _ => return None,
    };
    Some(Value::from(meant)).filter(|meant| *meant != literal.value && !literal.is_listed_with(meant))
}

impl<'a> Flow<'a> {
    pub fn compare(&mut self, left: &Values<'a>, right: &Values<'a>, span: Span) {
        self.compare_side(left, right, span, MAX_DEPTH);
        self.compare_side(right, left, span, MAX_DEPTH);
    }

    fn compare_side(&mut self, own: &Values<'a>, other: &Values<'a>, span: Span, depth: usize) {
        if !self.can_afford(own.alternatives().len()) {
            return;
        }
        if own.parts().next().is_some() && self.can_afford(own.alternatives().len() * other.alternatives().len()) {
            self.check_kinds(own, other, span);
            self.check_spelling(own, other);
        }
        // As in `[method, path] == ["GET", "/"]`.
        let ([Known::Built(built)], 1..) = (own.alternatives(), depth) else { return };
        let is_alike = |known: &&Known| known.kind().is_none_or(|kind| kind == built.kind);
        if built.kind == Kind::Set || !self.can_afford(built.entries.len() * other.alternatives().len()) {
            return;
        }
        let others: Values = other
            .alternatives()
            .iter()
            .filter(is_alike)
            .filter(|known| !matches!(known, Known::Input(_)))
            .cloned()
            .collect();
        for entry in built.entries.iter().filter(|entry| entry.key.constant().is_some()) {
            let counterpart = self.get(&others, &entry.key, &[], span);
            self.compare_side(&entry.value, &counterpart, span, depth - 1);
        }
    }

    pub fn check_kinds(&mut self, own: &Values<'a>, other: &Values<'a>, span: Span) {
        // Where both come from the input, the one that is no string is named.
        if other.parts().next().is_some() && own.parts().all(|part| matches!(part.shape, Shape::Text(_))) {
            return;
        }
        let may_equal = |known: &Known| match known {
            Known::Literal(default) => other.literals().any(|literal| literal.value == default.value),
            known => {
                other.alternatives().iter().any(|other| known.kind().zip(other.kind()).is_none_or(|(a, b)| a == b))
            }
        };
        // `x != null` and `x != false` only ask whether it is there.
        let is_telling =
            |known: &&Known| !known.as_literal().is_some_and(|it| matches!(it.value, Value::Null | Value::Bool(false)));
        let Some(kind) = other.alternatives().iter().filter(is_telling).find_map(Known::kind) else { return };
        if let Some(part) = own.parts().next().filter(|_| !own.alternatives().iter().any(may_equal)) {
            self.wrong_kind(part, &format!("is compared with {}", kind.with_article()), Some(kind), span);
        }
    }

    pub fn check_spelling(&mut self, own: &Values<'a>, other: &Values<'a>) {
        let Some(part) = own.parts().next() else { return };
        for literal in other.literals() {
            let Some(meant) = respelt(part.shape, literal) else { continue };
            let differs = |known: &Known| match known {
                Known::Input(part) => respelt(part.shape, literal).is_some(),
                Known::Literal(default) => default.value != literal.value,
                _ => false,
            };
            if own.alternatives().iter().all(differs) {
                let message = format!("{} is never {}: use {}", part.name(), to_rego(&literal.value), to_rego(&meant));
                self.findings.push(Finding::about(&literal.value, literal.span, message));
            }
        }
    }

    /// `misuse` goes on from "it is an array, and".
    pub fn wrong_kind(&mut self, part: &Part, misuse: &str, wanted: Option<Kind>, span: Span) {
        let Some(kind) = Kind::of_shape(part.shape) else { return };
        let name = part.name();
        let advice = match (kind, wanted) {
            (Kind::Array, Some(Kind::String | Kind::Number) | None) => {
                format!(": use `in`, or one item, as in {name}[0]")
            }
            (Kind::String, Some(Kind::Number)) => ": convert it with to_number".into(),
            (Kind::String, Some(Kind::Boolean)) => ": put the value in quotes".into(),
            (Kind::String, Some(Kind::Array | Kind::Set)) => ": use `in` to test for one of several".into(),
            (Kind::Number | Kind::Boolean, Some(Kind::String)) => ": write the value without quotes".into(),
            _ => match part.shape {
                Shape::Record(members) => {
                    format!(". It has {}", members.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", "))
                }
                _ => String::new(),
            },
        };
        let finding = Finding::new(span, format!("{name} is {}, and {misuse}{advice}", kind.with_article()));
        self.frame.doubts.push((finding, part.path_to(None)));
    }
}
