//! The calls that bytecode makes out of the VM: builtins, and the links between rules.

use regorus::LimitError;
use regorus::rvm::Program;
use regorus::rvm::program::BuiltinInfo;
use regorus::unstable::{BuiltinFcn, Expr, Ref, Span};

use super::run::{RUN, Run};
use crate::builtins::{Failure, Outcome, join_optional, signatures};
use crate::resolve::flat::Callee;
use crate::table::{BuiltinId, Id, ProbeId, RuleId};
use crate::value::{Value, items};

/// Host calls come after the builtins in a program's table of functions.
const FIRST_HOST: u16 = 240;

#[derive(Clone, Copy)]
pub enum Host {
    Tick,
    Rule,
    Function,
    Document,
    Keys,
    Stored,
    With,
    Object,
    ArrayOf,
    SetOf,
    ObjectOf,
    Among,
    Print,
    Probe,
    Require,
}

const HOSTS: [(Host, u16); 15] = [
    (Host::Tick, 0),
    (Host::Rule, 1),
    (Host::Function, 2),
    (Host::Document, 1),
    (Host::Keys, 1),
    (Host::Stored, 1),
    (Host::With, 3),
    (Host::Object, 2),
    (Host::ArrayOf, 2),
    (Host::SetOf, 2),
    (Host::ObjectOf, 2),
    (Host::Among, 2),
    (Host::Print, 2),
    (Host::Probe, 2),
    (Host::Require, 3),
];

impl Host {
    pub fn index(self) -> u16 {
        FIRST_HOST + self as u16
    }
}

type Entry = fn(&Span, &[Ref<Expr>], &[Value], bool) -> anyhow::Result<Value>;

/// The VM calls plain function pointers, so each position in its table needs a function of its own.
fn entry<const ROW: u16, const COLUMN: u16>(
    _: &Span,
    _: &[Ref<Expr>],
    args: &[Value],
    _: bool,
) -> anyhow::Result<Value> {
    dispatch(ROW * 16 + COLUMN, args)
}

macro_rules! sixteen {
    ($function:ident $($row:ident)?) => { sixteen!(@ $function [$($row)?] 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15) };
    (@ $function:ident [] $($n:literal)*) => { [$($function::<$n>()),*] };
    (@ $function:ident [$row:ident] $($n:literal)*) => { [$($function::<$row, $n>),*] };
}

const fn row<const ROW: u16>() -> [Entry; 16] {
    sixteen!(entry ROW)
}

const ENTRIES: [[Entry; 16]; 16] = sixteen!(row);

pub fn empty_program() -> Program {
    let mut arities: Vec<u16> = signatures::all().map(|(_, signature)| signature.params.len() as u16).collect();
    arities.resize(FIRST_HOST.into(), 0);
    arities.extend(HOSTS.map(|(_, arity)| arity));
    let mut program = Program::new();
    program.resolved_builtins = ENTRIES
        .into_iter()
        .flatten()
        .zip(&arities)
        .map(|(entry, arity)| -> BuiltinFcn { (entry, *arity as u8) })
        .collect();
    // With no name, the VM does not keep results of its own, as it would for `time.now_ns`.
    program.builtin_info_table =
        arities.into_iter().map(|num_args| BuiltinInfo { name: String::new(), num_args }).collect();
    program
}

#[inline(never)]
fn dispatch(index: u16, args: &[Value]) -> anyhow::Result<Value> {
    RUN.with(|run| {
        let outcome = match index.checked_sub(FIRST_HOST).and_then(|host| HOSTS.get(usize::from(host))) {
            Some((host, _)) => run.host(*host, args),
            None => run.call(Callee::Builtin(BuiltinId::new(index.into())), args),
        };
        match outcome {
            Ok(value) => Ok(value),
            Err(Failure::Undefined(_)) => Ok(Value::Undefined),
            Err(stop) => {
                run.stopped.set(Some(stop));
                // The VM makes any other error of a builtin undefined, and goes on.
                Err(LimitError::MemoryLimitExceeded { usage: 0, limit: 0 }.into())
            }
        }
    })
}

fn number(value: &Value) -> usize {
    match value {
        Value::Number(number) => number.as_u64().unwrap_or_default() as usize,
        _ => 0,
    }
}

/// `size` is null where any will do.
fn fits(size: &Value, length: usize) -> Value {
    (matches!(size, Value::Null) || number(size) == length).into()
}

impl Run {
    #[inline]
    fn host(&self, host: Host, args: &[Value]) -> Outcome {
        match (host, args) {
            (Host::Tick, _) => self.context.tick().map(|()| Value::Null),
            (Host::Rule, [rule]) => self.rule(RuleId::new(number(rule))),
            (Host::Function, [rule, packed]) => {
                let rule = RuleId::new(number(rule));
                if self.plain.get() {
                    return self.function(rule, packed);
                }
                self.call(Callee::Function(rule), self.unpacked(rule, packed))
            }
            (Host::Document, [Value::Array(path)]) => self.document(path.as_slice()),
            (Host::Stored, [Value::Array(path)]) => Ok(self.base(path.as_slice())),
            (Host::Keys, [Value::Array(path)]) => self.keys(path.as_slice()),
            (Host::With, [site, Value::Array(values), captured]) => {
                self.with(self.site(site)?, values.as_slice(), captured)
            }
            (Host::Object, [site, Value::Array(pairs)]) => self.object(self.site(site)?.span, pairs.as_slice()),
            (Host::ArrayOf, [size, Value::Array(items)]) => Ok(fits(size, items.len())),
            (Host::SetOf, [size, Value::Set(members)]) => Ok(fits(size, members.len())),
            (Host::ObjectOf, [size, Value::Object(members)]) => Ok(fits(size, members.len())),
            (Host::ArrayOf | Host::SetOf | Host::ObjectOf, _) => Ok(false.into()),
            (Host::Among, [value, Value::Set(set)]) => {
                Ok((set.contains(value) || items(value).any(|(_, item)| set.contains(item))).into())
            }
            (Host::Print, [site, Value::Array(parts)]) => {
                if self.context.environment().printer.is_some() {
                    let place = self.linked.files.place(self.site(site)?.span);
                    self.context.print(place, join_optional(parts.as_slice(), " "));
                }
                Ok(true.into())
            }
            (Host::Probe, [probe, value]) => {
                if let Some(mut trace) = self.linked.trace.as_ref().and_then(|trace| trace.lock().ok()) {
                    trace.report(&self.linked.program.tree, self.nesting.get(), ProbeId::new(number(probe)), value);
                }
                Ok(Value::Null)
            }
            (Host::Require, _) if self.withheld.is_empty() => Ok(Value::Null),
            (Host::Require, [site, value, path]) => {
                let span = Some(self.site(site)?.span);
                match path {
                    Value::Array(path) => self.require_path(value, path.as_slice(), span)?,
                    _ => self.require_whole(value, span)?,
                }
                Ok(Value::Null)
            }
            _ => Err(super::run::internal("a host call has the wrong arguments")),
        }
    }

    fn site(&self, position: &Value) -> Result<&super::emit::Site, Failure> {
        self.linked.sites.get(number(position)).ok_or_else(|| super::run::internal("a host call names no site"))
    }

    /// Calls a builtin or a function, or what `with` has put in its place.
    #[inline]
    fn call(&self, callee: Callee, args: &[Value]) -> Outcome {
        if !self.plain.get()
            && let Some(replaced) = self.replaced_call(callee, |other| self.call(other, args))
        {
            // Planning has not followed the input through the replacement.
            let result = replaced?;
            args.iter().chain([&result]).try_for_each(|value| self.require_whole(value, None))?;
            return Ok(result);
        }
        self.context.tick()?;
        let id = match (callee, args) {
            (Callee::Builtin(id), _) => id,
            (Callee::Function(rule), [arg]) => return self.single(rule, arg),
            (Callee::Function(rule), _) => return self.single(rule, &args.to_vec().into()),
        };
        let builtin = self.linked.host.builtin(id).ok_or_else(|| super::run::internal(signatures::get(id).name))?;
        builtin(&self.context, args)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_has_room_for_every_builtin_and_host_call() {
        assert!(signatures::all().count() <= FIRST_HOST.into());
        assert!(HOSTS.iter().enumerate().all(|(position, (host, _))| *host as usize == position));
        assert!(usize::from(FIRST_HOST) + HOSTS.len() <= 256);
    }
}
