//! The tests in a body that must pass for it to hold, and that an index can make ahead of it.

use foldhash::HashMap;

use super::Facts;
use crate::builtins::signatures;
use crate::diagnostics::source::Span;
use crate::ir::core::{Callee, Definition, Op, Operand, Origin};
use crate::ir::table::{Local, RuleId};
use crate::value::{self, Value, as_str};

/// A test against more values than this stays in the body, since the index would repeat the body for each.
const MAX_VALUES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SubjectRoot {
    Input,
    Data,
    Param(usize),
    Rule(RuleId),
}

/// A value that can be looked up before any body runs.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub root: SubjectRoot,
    pub path: Vec<Value>,
}

#[derive(Clone)]
pub struct Guard {
    pub subject: Subject,
    /// The subject starts with one of the values, rather than is one or has one as an item.
    pub prefix: bool,
    pub values: Vec<Value>,
}

/// A definition's guards, and the place after which no more could be looked for.
pub fn guards(facts: &Facts, definition: &Definition) -> (Vec<Guard>, Option<Span>) {
    let [body] = definition.branches.as_slice() else {
        return (Vec::new(), definition.branches.get(1).map(|otherwise| otherwise.span));
    };
    let whole = |root| Subject { root, path: Vec::new() };
    let mut subjects: HashMap<Local, Subject> =
        body.params.iter().enumerate().map(|(position, param)| (*param, whole(SubjectRoot::Param(position)))).collect();
    let mut tests: HashMap<Local, Guard> = HashMap::default();
    let mut guards = Vec::new();
    for step in &body.steps {
        let behaviour = facts.of(std::slice::from_ref(step));
        if behaviour.fallible {
            return (guards, Some(step.span));
        }
        let subject = |operand: &Operand| subjects.get(&operand.local()?).cloned();
        let found = match &step.op {
            Op::Copy(_, value) => subject(value),
            Op::Rule(_, rule) => behaviour.effect.is_none().then(|| whole(SubjectRoot::Rule(*rule))),
            Op::Get(_, origin, path) => {
                let origin = match origin {
                    Origin::Input => Some(whole(SubjectRoot::Input)),
                    Origin::Data => path.iter().all(Operand::is_plain_key).then(|| whole(SubjectRoot::Data)),
                    Origin::Value(value) => subject(value),
                };
                let keys: Option<Vec<Value>> = path.iter().map(|key| key.constant().cloned()).collect();
                origin.zip(keys).map(|(Subject { root, path }, keys)| Subject { root, path: [path, keys].concat() })
            }
            Op::Equal(tested, Operand::Const(value)) | Op::Equal(Operand::Const(value), tested) => {
                guards.extend(subject(tested).map(|subject| Guard {
                    subject,
                    prefix: false,
                    values: vec![value.clone()],
                }));
                None
            }
            Op::Among(tested, set) => {
                let values: Vec<Value> = value::items(set).map(|(_, item)| item.clone()).collect();
                let subject = subject(tested).filter(|_| values.len() <= MAX_VALUES);
                guards.extend(subject.map(|subject| Guard { subject, prefix: false, values }));
                None
            }
            Op::Call(dest, Callee::Builtin(id), args) => {
                let test = test(signatures::get(*id).name, args);
                tests.extend(test.and_then(|(tested, prefix, values)| {
                    Some((*dest, Guard { subject: subject(tested)?, prefix, values }))
                }));
                None
            }
            Op::NotFalse(Operand::Local(result)) => {
                guards.extend(tests.remove(result));
                None
            }
            _ => None,
        };
        subjects.extend(step.op.dest().zip(found));
    }
    (guards, None)
}

/// What a call that is true says of one of its arguments: which one, whether the values are prefixes, and the
/// values. For `startswith(x, "/a")` that is `(x, true, ["/a"])`.
fn test<'a>(builtin: &str, args: &'a [Operand]) -> Option<(&'a Operand, bool, Vec<Value>)> {
    let (tested, prefix) = match (builtin, args) {
        ("internal.member_2", [tested, Operand::Const(collection)]) => {
            let values: Vec<Value> =
                value::items(collection).map(|(_, item)| item.clone()).take(MAX_VALUES + 1).collect();
            return (values.len() <= MAX_VALUES).then_some((tested, false, values));
        }
        ("internal.member_2", [Operand::Const(item), tested]) => return Some((tested, false, vec![item.clone()])),
        ("startswith", [tested, Operand::Const(prefix)]) => (tested, plain_start(as_str(prefix)?, "")),
        ("glob.match", [Operand::Const(glob), _, tested]) => (tested, plain_start(as_str(glob)?, "*?[{\\")),
        ("regex.match", [Operand::Const(regex), tested]) => {
            let anchored = as_str(regex)?.strip_prefix('^').filter(|rest| !rest.contains('|'))?;
            let literal = plain_start(anchored, "\\.+*?()[]{}^$");
            // A repetition can make the letter before it optional, even across an empty `\Q\E` or `(?i)`.
            let whole = anchored.get(literal.len()..)?.starts_with(['.', '+', '[', '$']) || literal == anchored;
            let certain = if whole { literal.len() } else { literal.len().saturating_sub(1) };
            (tested, literal.get(..certain)?)
        }
        _ => return None,
    };
    (!prefix.is_empty()).then(|| (tested, true, vec![prefix.into()]))
}

fn plain_start<'a>(pattern: &'a str, special: &str) -> &'a str {
    pattern.split(|letter: char| !letter.is_ascii() || special.contains(letter)).next().unwrap_or_default()
}
