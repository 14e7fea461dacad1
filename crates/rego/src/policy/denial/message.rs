//! The message of a rule that denied, less every value that went into it.
//!
//! A message can be built from a token, a claim or a body, in any encoding, so searching it for secrets would prove
//! nothing. It is put together anew from the rule's source instead, and none of the message itself is copied:
//!
//! ```text
//! sprintf("%s may not %s", [claims.sub, http.method])   gives   {claims.sub} may not DELETE
//! ```

use crate::builtins::signatures;
use crate::ir::core::{self, Body, Callee, Op, Operand, Step};
use crate::ir::table::RuleId;
use crate::value::bytes::to_text;
use crate::value::{self, Value, as_str};
use crate::vm::Linked;

/// The members of an object that hold a message.
const MEMBERS: [&str; 4] = ["body", "msg", "message", "reason"];
/// The last word in the name of a rule or a variable that holds a message, with or without an `s`.
const NAMES: [&str; 11] =
    ["body", "denial", "denie", "denied", "deny", "error", "message", "msg", "problem", "reason", "violation"];

/// A piece of a message.
#[derive(Debug, Clone, PartialEq)]
pub enum MessagePart {
    /// A literal of the rule.
    Text(String),
    /// A value that the caller said may be shown.
    Shown(String),
    /// The source of a term whose value is left out.
    Term(String),
}

/// Empty if what the body gave is no message, or has nothing that may be shown.
pub fn of(linked: &Linked, rule: RuleId, body: &Body, given: &Value, shown: &[&str]) -> Vec<MessagePart> {
    let reader = Reader { linked, body };
    let Some((message, given)) = reader.message(rule, given) else { return Vec::new() };
    let parts = fill(reader.template(&message), as_str(given).unwrap_or_default(), shown);
    if parts.iter().all(|part| matches!(part, MessagePart::Term(_))) { Vec::new() } else { parts }
}

fn names_a_message(name: &str) -> bool {
    let word = name.rsplit('_').next().unwrap_or(name);
    NAMES.contains(&word.strip_suffix('s').unwrap_or(word))
}

struct Reader<'a> {
    linked: &'a Linked,
    body: &'a Body,
}

impl<'a> Reader<'a> {
    /// The operand that is the body's message, and its value. The members of other sets may be keys or passwords.
    fn message<'v>(&self, rule: RuleId, given: &'v Value) -> Option<(Operand, &'v Value)> {
        let rule_name = self.linked.program.tree.rules[rule].path.last().and_then(as_str);
        let is_named = |operand| rule_name.into_iter().chain(self.name(operand)).any(names_a_message);
        let value = &self.body.value;
        match (given, self.body.keys.last()) {
            (Value::String(_), _) => is_named(value).then(|| (value.clone(), given)),
            (Value::Object(_), _) if is_named(value) || given["allowed"] == Value::Bool(false) => {
                MEMBERS.into_iter().find_map(|name| Some((self.member(value, name)?, &given[name])))
            }
            // As in `deny[msg] if …`.
            (Value::Bool(true), Some(key)) => is_named(key).then(|| (key.clone(), &Value::Undefined)),
            _ => None,
        }
    }

    fn name(&self, operand: &Operand) -> Option<&'a str> {
        self.body.locals[operand.local()?].as_deref()
    }

    fn step_of(&self, operand: &Operand) -> Option<&'a Step> {
        let local = operand.local()?;
        let mut found = None;
        core::walk(&self.body.steps, &mut |step| {
            if step.op.dest() == Some(local) {
                found = Some(step);
            }
        });
        found
    }

    /// What the operand is a copy of.
    fn origin(&self, operand: &Operand) -> Operand {
        match self.step_of(operand).map(|step| &step.op) {
            Some(Op::Copy(_, from)) => self.origin(from),
            _ => operand.clone(),
        }
    }

    fn member(&self, object: &Operand, name: &str) -> Option<Operand> {
        let object = self.origin(object);
        if let Some(constant) = object.constant() {
            return value::defined(constant[name].clone()).map(Operand::Const);
        }
        let Op::Object(_, members) = &self.step_of(&object)?.op else { return None };
        let (_, member) = members.iter().find(|(key, _)| key.constant().and_then(as_str) == Some(name))?;
        Some(member.clone())
    }

    fn items(&self, array: &Operand) -> Option<Vec<Operand>> {
        let array = self.origin(array);
        if let Some(constant) = array.constant() {
            return Some(value::items(constant).map(|(_, item)| Operand::Const(item.clone())).collect());
        }
        match &self.step_of(&array)?.op {
            Op::Array(_, items) => Some(items.clone()),
            // This is how a term of a template string is held.
            Op::Collect { value, .. } => Some(vec![value.clone()]),
            _ => None,
        }
    }

    fn template(&self, message: &Operand) -> Vec<MessagePart> {
        let message = self.origin(message);
        self.composition(&message).unwrap_or_else(|| vec![self.part(&message)])
    }

    /// Of a message that a builtin puts together.
    fn composition(&self, message: &Operand) -> Option<Vec<MessagePart>> {
        let Op::Call(_, Callee::Builtin(id), args) = &self.step_of(message)?.op else { return None };
        let parts = |array| Some(self.items(array)?.iter().map(|item| self.part(item)).collect::<Vec<_>>());
        match (signatures::get(*id).name, args.as_slice()) {
            ("sprintf", [format, values]) => {
                let format = self.origin(format);
                Some(formatted(as_str(format.constant()?)?, parts(values).unwrap_or_default()))
            }
            ("concat", [separator, items]) => {
                let separated = parts(items)?.into_iter().flat_map(|part| [self.part(separator), part]);
                Some(separated.skip(1).collect())
            }
            ("internal.template_string", [pieces]) => {
                let pieces: Option<Vec<_>> = self.items(pieces)?.iter().map(parts).collect();
                Some(pieces?.concat())
            }
            _ => None,
        }
    }

    /// A variable is named, even if it holds a constant: `key := "…"` is no part of a sentence.
    fn part(&self, operand: &Operand) -> MessagePart {
        if let Some(constant) = operand.constant() {
            return MessagePart::Text(
                as_str(constant).map_or_else(|| value::to_rego(constant), |text| to_text(text).into()),
            );
        }
        let source = || Some(self.linked.files.text(self.step_of(&self.origin(operand))?.span));
        MessagePart::Term(self.name(operand).or_else(source).unwrap_or("…").into())
    }
}

/// The text between the verbs of a format, with an argument for each verb.
fn formatted(format: &str, arguments: Vec<MessagePart>) -> Vec<MessagePart> {
    // A verb such as `%[2]s` takes its argument out of turn.
    let mut arguments = arguments.into_iter().filter(|_| !format.contains("%["));
    let mut parts = Vec::new();
    let mut rest = format;
    while let Some((before, verb)) = rest.split_once('%') {
        let mut letters = verb.trim_start_matches(|letter: char| "+-# .*[]0123456789".contains(letter)).chars();
        let argument = match letters.next() {
            Some('%') => Some(MessagePart::Text("%".into())),
            _ => arguments.next(),
        };
        parts.push(MessagePart::Text(to_text(before).into()));
        parts.push(argument.unwrap_or_else(|| MessagePart::Term("…".into())));
        rest = letters.as_str();
    }
    parts.push(MessagePart::Text(to_text(rest).into()));
    parts
}

/// Follows the template through the `message` that it gave, and fills in each term whose whole value is among `shown`.
fn fill(mut template: Vec<MessagePart>, message: &str, shown: &[&str]) -> Vec<MessagePart> {
    template.retain(|part| *part != MessagePart::Text(String::new()));
    let mut rest = Some(message);
    let mut parts = template.into_iter().peekable();
    let mut filled = Vec::new();
    while let Some(part) = parts.next() {
        if let MessagePart::Text(text) = &part {
            rest = rest.and_then(|rest| rest.strip_prefix(text.as_str()));
            filled.push(part);
            continue;
        }
        let length = rest.and_then(|rest| match parts.peek() {
            Some(MessagePart::Text(next)) => rest.find(next.as_str()),
            Some(_) => None,
            None => Some(rest.len()),
        });
        let split = rest.zip(length).and_then(|(rest, length)| rest.split_at_checked(length));
        let known = split.and_then(|(value, _)| shown.iter().find(|known| !value.is_empty() && **known == value));
        filled.push(known.map_or(part, |known| MessagePart::Shown((*known).into())));
        rest = split.map(|(_, after)| after);
    }
    filled
}
