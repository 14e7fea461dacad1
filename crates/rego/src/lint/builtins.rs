//! The builtins that pass values on or compare them, and arguments from the input that a builtin cannot take.

use std::rc::Rc;

use super::contract::{Shape, Spelling};
use super::flow::Flow;
use super::values::{Entry, Kind, Known, Part, Role, Values};
use crate::builtins::signatures::{self, Signature};
use crate::diagnostics::source::Span;
use crate::ir::core::Operand;
use crate::ir::table::BuiltinId;
use crate::value::{self, Value};

static LOWER_CASE: Shape = Shape::Text(Spelling::LowerCase);
static UPPER_CASE: Shape = Shape::Text(Spelling::UpperCase);

impl<'a> Flow<'a> {
    pub fn builtin(&mut self, builtin: BuiltinId, operands: &[Operand], args: &[Values<'a>], span: Span) -> Values<'a> {
        let signature = signatures::get(builtin);
        self.check_arguments(signature, args, span);
        match (signature.name, args) {
            ("object.get", [object, key, default]) => {
                let is_written = matches!(operands.get(1), Some(Operand::Const(_)));
                let found = self.object_get(object, key, is_written, span);
                self.note_data_reads(&found, span, true);
                return Values::union([found, default.clone()]);
            }
            ("object.keys", [object]) => {
                let key = self.items(object, span).key;
                return Known::built(Kind::Set, vec![Entry { key: key.clone(), value: key }], true).into();
            }
            ("object.union", _) => return self.merged(Kind::Object, &Values::union(args.iter().cloned())),
            ("object.union_n", [objects]) => {
                let objects = self.items(objects, span).value;
                return self.merged(Kind::Object, &objects);
            }
            ("or", _) => return self.merged(Kind::Set, &Values::union(args.iter().cloned())),
            ("array.concat", _) => {
                let item = self.items(&Values::union(args.iter().cloned()), span).value;
                let entry = Entry { key: Known::Kind(Kind::Number).into(), value: item };
                return Known::built(Kind::Array, vec![entry], true).into();
            }
            ("equal" | "neq", [left, right]) => self.compare(left, right, span),
            ("lt" | "lte" | "gt" | "gte", [left, right])
                if self.can_afford(left.alternatives().len() * right.alternatives().len()) =>
            {
                self.check_kinds(left, right, span);
                self.check_kinds(right, left, span);
            }
            ("internal.member_2", [item, collection]) => {
                let items = self.items(collection, span);
                self.compare(item, &items.value, span);
            }
            ("internal.member_3", [key, item, collection]) => {
                let found = self.get(collection, key, &[], span);
                self.compare(item, &found, span);
            }
            ("and", [left, right]) => {
                let left = self.items(left, span).value;
                let right = self.items(right, span).value;
                self.compare(&left, &right, span);
            }
            ("object.subset", [object, pattern]) => self.check_subset(object, pattern, span),
            ("startswith" | "endswith" | "contains", [text, piece]) => {
                let has_one_case =
                    |shape: &Shape| matches!(shape, Shape::Text(Spelling::LowerCase | Spelling::UpperCase));
                if text.parts().all(|part| has_one_case(part.shape))
                    && self.can_afford(text.alternatives().len() * piece.alternatives().len())
                {
                    self.check_spelling(text, piece);
                }
            }
            ("lower" | "upper", [text]) if let [Known::Input(part)] = text.alternatives() => {
                let shape = if signature.name == "lower" { &LOWER_CASE } else { &UPPER_CASE };
                let role = Role::Converted(signature.name);
                return Known::Input(Rc::new(Part { path: part.path.clone(), shape, role })).into();
            }
            // The author allows for more than one type, and what follows may be for another.
            ("is_array" | "is_boolean" | "is_number" | "is_set" | "is_string" | "type_name", _) => {
                operands.iter().for_each(|operand| self.forget(operand));
            }
            ("is_object", [value]) if value.parts().any(|part| Kind::of_shape(part.shape) != Some(Kind::Object)) => {
                operands.iter().for_each(|operand| self.forget(operand));
            }
            _ => {}
        }
        Kind::of_type(&signature.result).map_or(Known::Nothing, Known::Kind).into()
    }

    fn object_get(&mut self, object: &Values<'a>, key: &Values<'a>, is_written: bool, span: Span) -> Values<'a> {
        let keys: Vec<Values> = match key.alternatives() {
            [path @ Known::Literal(_)] | [path @ Known::Built(_)] if path.kind() == Some(Kind::Array) => {
                if matches!(path, Known::Built(built) if built.repeats) || !self.can_afford(path.size()) {
                    return Values::unknown();
                }
                path.written_entries().into_iter().flatten().map(|entry| entry.value).collect()
            }
            // It may be a path.
            keys if keys.iter().any(|key| key.kind().is_none_or(|kind| kind == Kind::Array)) => {
                return Values::unknown();
            }
            _ => vec![key.clone()],
        };
        let written = keys.iter().filter_map(|key| key.constant().filter(|_| is_written));
        let written: Vec<Value> = written.map(|key| key.value.clone()).collect();
        keys.iter().enumerate().fold(object.clone(), |found, (position, key)| {
            self.get(&found, key, written.get(position..).unwrap_or_default(), span)
        })
    }

    pub fn check_subset(&mut self, object: &Values<'a>, pattern: &Values<'a>, span: Span) {
        let ([Known::Input(_)], Some(pattern)) = (object.alternatives(), pattern.constant()) else { return };
        let Value::Object(_) = pattern.value else { return };
        for (key, wanted) in value::items(&pattern.value) {
            let found = self.get(object, &pattern.inner(key).into(), &[], span);
            let wanted = pattern.inner(wanted.clone()).into();
            self.compare(&found, &wanted, span);
            self.check_subset(&found, &wanted, span);
        }
    }

    fn check_arguments(&mut self, signature: &Signature, args: &[Values<'a>], span: Span) {
        for (arg, wanted) in args.iter().zip(&signature.params) {
            // Literals beside a part of the input are its defaults.
            let fits =
                |known: &Known| known.as_literal().is_none() && known.kind().is_none_or(|kind| kind.fits(wanted));
            if self.can_afford(arg.alternatives().len())
                && let Some(part) = arg.parts().next()
                && !arg.alternatives().iter().any(fits)
            {
                let misuse = format!("{} does not take one", signature.name);
                self.wrong_kind(part, &misuse, Kind::of_type(wanted), span);
            }
        }
    }
}
