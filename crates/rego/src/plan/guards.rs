//! The tests in a body that must pass for it to hold, and that an index can make ahead of it.

use foldhash::HashMap;

use super::Facts;
use crate::builtins::signatures;
use crate::diagnostics::source::Span;
use crate::ir::core::{self, Callee, Definition, Op, Operand, Origin, Step};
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
    let params = body.params.iter().enumerate();
    let subjects = params.map(|(position, param)| (*param, Subject::whole(SubjectRoot::Param(position)))).collect();
    let mut finder = GuardFinder { facts, subjects, tests: HashMap::default() };
    let fallible = body.steps.iter().position(|step| facts.of(std::slice::from_ref(step)).fallible);
    let (before, rest) = body.steps.split_at(fallible.unwrap_or(body.steps.len()));
    (finder.block(before), rest.first().map(|step| step.span))
}

impl Subject {
    fn whole(root: SubjectRoot) -> Self {
        Self { root, path: Vec::new() }
    }
}

struct GuardFinder<'a> {
    facts: &'a Facts<'a>,
    subjects: HashMap<Local, Subject>,
    /// What would follow from each call's result being true.
    tests: HashMap<Local, Guard>,
}

impl GuardFinder<'_> {
    fn block(&mut self, steps: &[Step]) -> Vec<Guard> {
        steps.iter().flat_map(|step| self.step(step)).collect()
    }

    fn subject(&self, operand: &Operand) -> Option<Subject> {
        self.subjects.get(&operand.local()?).cloned()
    }

    fn step(&mut self, step: &Step) -> Vec<Guard> {
        match &step.op {
            Op::Equal(tested, Operand::Const(value)) | Op::Equal(Operand::Const(value), tested) => {
                let guard = |subject| Guard { subject, prefix: false, values: vec![value.clone()] };
                return self.subject(tested).map(guard).into_iter().collect();
            }
            Op::NotFalse(Operand::Local(result)) => return self.tests.remove(result).into_iter().collect(),
            Op::Exists(steps) => return self.block(steps),
            Op::Or(alternatives) => {
                return alternatives.iter().map(|one| self.step(one)).reduce(either).unwrap_or_default();
            }
            Op::Call(dest, Callee::Builtin(id), args) => {
                if let Some((tested, prefix, values)) = test(signatures::get(*id).name, args)
                    && let Some(subject) = self.subject(tested)
                {
                    self.tests.insert(*dest, Guard { subject, prefix, values });
                }
            }
            op => {
                let read = self.read(step);
                self.subjects.extend(op.dest().zip(read));
            }
        }
        Vec::new()
    }

    /// The subject that the step's result is.
    fn read(&self, step: &Step) -> Option<Subject> {
        match &step.op {
            Op::Copy(_, value) => self.subject(value),
            Op::Rule(_, rule) if let Some(path) = &self.facts.aliases[*rule] => {
                Some(Subject { root: SubjectRoot::Data, path: path.clone() })
            }
            Op::Rule(_, rule) => {
                self.facts.rules[*rule].effect.is_none().then(|| Subject::whole(SubjectRoot::Rule(*rule)))
            }
            Op::Get(_, origin, keys) => {
                let mut subject = match origin {
                    Origin::Input => Subject::whole(SubjectRoot::Input),
                    Origin::Data => Subject::whole(SubjectRoot::Data),
                    Origin::Value(value) => self.subject(value)?,
                };
                if subject.root == SubjectRoot::Data && !keys.iter().all(Operand::is_plain_key) {
                    return None;
                }
                subject.path.extend(core::constant_path(keys)?);
                Some(subject)
            }
            _ => None,
        }
    }
}

/// The guards of `a or b`: one for each subject that both test in the same way, with the values of both.
fn either(left: Vec<Guard>, right: Vec<Guard>) -> Vec<Guard> {
    let widened = |mut guard: Guard| {
        let other = right.iter().find(|other| other.subject == guard.subject && other.prefix == guard.prefix)?;
        guard.values.extend(other.values.iter().cloned());
        guard.values.sort_unstable();
        guard.values.dedup();
        (guard.values.len() <= MAX_VALUES).then_some(guard)
    };
    left.into_iter().filter_map(widened).collect()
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
