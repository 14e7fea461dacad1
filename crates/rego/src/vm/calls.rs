//! The calls that bytecode makes out of the VM: builtins, and the links between rules.

use regorus::LimitError;
use regorus::rvm::Program;
use regorus::rvm::program::BuiltinInfo;
use regorus::unstable::{BuiltinFcn, Expr, Ref, Span};

use super::linked::Site;
use super::run::{RUNNING, Run, internal};
use crate::builtins::signatures::Signature;
use crate::builtins::{BuiltinError, BuiltinResult, join_optional, signatures};
use crate::ir::core::Callee;
use crate::ir::table::{BuiltinId, Id, OperationId, ProbeId, RuleId};
use crate::value::bytes::to_text;
use crate::value::{self, Value, at, ordered_runs};

/// Host calls come after the builtins in a program's table of functions.
const FIRST_HOST: u16 = 232;

/// Enough for the scheduler to be polled.
const MAX_TICKS_FOR_LOOP: usize = 32;

#[derive(Clone, Copy)]
pub enum HostCall {
    Tick,
    TickFor,
    Input,
    Rule,
    Function,
    Document,
    Keys,
    Runs,
    With,
    Object,
    ArrayOf,
    SetOf,
    ObjectOf,
    Print,
    Probe,
    Require,
    /// A planned operation with no, one, two or three arguments, or with an array of more.
    Planned0,
    Planned1,
    Planned2,
    Planned3,
    PlannedMany,
    /// A call that reads members itself, of no, one or two values.
    Members0,
    Members1,
    Members2,
}

/// Each call and how many arguments it takes, in the order of the enum.
const HOST_CALLS: [(HostCall, u8); 24] = [
    (HostCall::Tick, 0),
    (HostCall::TickFor, 1),
    (HostCall::Input, 1),
    (HostCall::Rule, 1),
    (HostCall::Function, 2),
    (HostCall::Document, 1),
    (HostCall::Keys, 1),
    (HostCall::Runs, 1),
    (HostCall::With, 3),
    (HostCall::Object, 2),
    (HostCall::ArrayOf, 2),
    (HostCall::SetOf, 2),
    (HostCall::ObjectOf, 2),
    (HostCall::Print, 2),
    (HostCall::Probe, 2),
    (HostCall::Require, 3),
    (HostCall::Planned0, 1),
    (HostCall::Planned1, 2),
    (HostCall::Planned2, 3),
    (HostCall::Planned3, 4),
    (HostCall::PlannedMany, 2),
    (HostCall::Members0, 1),
    (HostCall::Members1, 2),
    (HostCall::Members2, 3),
];

impl HostCall {
    pub fn index(self) -> u16 {
        FIRST_HOST + self as u16
    }
}

type Trampoline = fn(&Span, &[Ref<Expr>], &[Value], bool) -> anyhow::Result<Value>;

/// The VM calls plain function pointers, so each position in its table needs a function of its own.
fn trampoline<const ROW: u16, const COLUMN: u16>(
    _: &Span,
    _: &[Ref<Expr>],
    args: &[Value],
    _: bool,
) -> anyhow::Result<Value> {
    dispatch(ROW * 16 + COLUMN, args)
}

/// An array of `$function` for each of the numbers 0 to 15. Sixteen rows of sixteen make the 256 trampolines.
macro_rules! sixteen {
    ($function:ident $($row:ident)?) => { sixteen!(@ $function [$($row)?] 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15) };
    (@ $function:ident [] $($n:literal)*) => { [$($function::<$n>()),*] };
    (@ $function:ident [$row:ident] $($n:literal)*) => { [$($function::<$row, $n>),*] };
}

const fn row<const ROW: u16>() -> [Trampoline; 16] {
    sixteen!(trampoline ROW)
}

const TRAMPOLINES: [[Trampoline; 16]; 16] = sixteen!(row);

pub fn empty_program() -> Program {
    // No call could match a saturated count, and a test shows that there is none.
    let arity = |signature: &Signature| u8::try_from(signature.params.len()).unwrap_or(u8::MAX);
    let mut arities: Vec<u8> = signatures::all().map(|(_, signature)| arity(signature)).collect();
    arities.resize(FIRST_HOST.into(), 0);
    arities.extend(HOST_CALLS.map(|(_, arity)| arity));
    let mut program = Program::new();
    program.resolved_builtins = TRAMPOLINES
        .into_iter()
        .flatten()
        .zip(&arities)
        .map(|(trampoline, arity)| -> BuiltinFcn { (trampoline, *arity) })
        .collect();
    // With no name, the VM does not keep results of its own, as it would for `time.now_ns`.
    program.builtin_info_table =
        arities.into_iter().map(|arity| BuiltinInfo { name: String::new(), num_args: arity.into() }).collect();
    program
}

#[inline(never)]
fn dispatch(index: u16, args: &[Value]) -> anyhow::Result<Value> {
    // The VM makes any other error of a builtin undefined, and goes on.
    let stop = || anyhow::Error::from(LimitError::MemoryLimitExceeded { usage: 0, limit: 0 });
    let run = RUNNING.take().ok_or_else(stop)?;
    let outcome = match index.checked_sub(FIRST_HOST).and_then(|host| HOST_CALLS.get(usize::from(host))) {
        Some((host, _)) => run.host(*host, args),
        None => run.call(Callee::Builtin(BuiltinId::new(index.into())), args),
    };
    let outcome = match outcome {
        Ok(value) => Ok(value),
        Err(BuiltinError::Undefined(_)) => Ok(Value::Undefined),
        Err(halt) => {
            run.stopped.set(Some(halt));
            Err(stop())
        }
    };
    RUNNING.set(Some(run));
    outcome
}

fn number(value: &Value) -> usize {
    match value {
        Value::Number(number) => number.as_u64().and_then(|number| usize::try_from(number).ok()).unwrap_or_default(),
        _ => 0,
    }
}

/// `size` is null where any will do.
fn fits(size: &Value, length: usize) -> Value {
    (matches!(size, Value::Null) || number(size) == length).into()
}

impl Run {
    #[inline]
    fn host(&self, host: HostCall, args: &[Value]) -> BuiltinResult {
        match (host, args) {
            (HostCall::Tick, _) => self.context.tick().map(|()| Value::Null),
            (HostCall::TickFor, [collection]) => {
                let ticks = value::len(collection).clamp(1, MAX_TICKS_FOR_LOOP);
                (0..ticks).try_for_each(|_| self.context.tick()).map(|()| Value::Null)
            }
            (HostCall::Input, [Value::Array(path)]) => Ok(at(&self.frame.borrow().input, path.as_slice()).clone()),
            (HostCall::Rule, [rule]) => self.rule(RuleId::new(number(rule))),
            (HostCall::Function, [rule, packed]) => {
                let rule = RuleId::new(number(rule));
                if self.unmodified.get() {
                    return self.function(rule, packed);
                }
                self.call(Callee::Function(rule), self.unpacked(rule, packed))
            }
            (HostCall::Document, [Value::Array(path)]) => self.document(path.as_slice()),
            (HostCall::Planned0 | HostCall::Planned1 | HostCall::Planned2 | HostCall::Planned3, [id, args @ ..]) => {
                self.planned(OperationId::new(number(id)), args)
            }
            (HostCall::PlannedMany, [id, Value::Array(args)]) => {
                self.planned(OperationId::new(number(id)), args.as_slice())
            }
            (HostCall::Members0 | HostCall::Members1 | HostCall::Members2, [site, passed @ ..]) => {
                self.call_in_turn(&self.site(site)?.member_calls, passed)
            }
            (HostCall::Runs, [collection]) => Ok(ordered_runs(collection).into()),
            (HostCall::Keys, [Value::Array(path)]) => self.keys(path.as_slice()),
            (HostCall::With, [site, Value::Array(values), captured]) => {
                self.with(self.site(site)?, values.as_slice(), captured)
            }
            (HostCall::Object, [site, Value::Array(pairs)]) => self.object(self.site(site)?.span, pairs.as_slice()),
            (HostCall::ArrayOf, [size, Value::Array(items)]) => Ok(fits(size, items.len())),
            (HostCall::SetOf, [size, Value::Set(members)]) => Ok(fits(size, members.len())),
            (HostCall::ObjectOf, [size, Value::Object(members)]) => Ok(fits(size, members.len())),
            (HostCall::ArrayOf | HostCall::SetOf | HostCall::ObjectOf, _) => Ok(false.into()),
            (HostCall::Print, [site, Value::Array(parts)]) => {
                if self.context.environment().printer.is_some() {
                    let place = self.linked.files.place(self.site(site)?.span);
                    self.context.print(place, to_text(&join_optional(parts.as_slice(), " ")).into_owned());
                }
                Ok(true.into())
            }
            (HostCall::Probe, [probe, value]) => {
                if let Some(mut trace) = self.linked.trace.as_ref().and_then(|trace| trace.lock().ok()) {
                    trace.report(&self.linked.program.tree, self.nesting.get(), ProbeId::new(number(probe)), value);
                }
                Ok(Value::Null)
            }
            (HostCall::Require, _) if self.withheld.is_empty() => Ok(Value::Null),
            (HostCall::Require, [site, value, path]) => {
                let site = self.site(site)?;
                let span = Some(site.span);
                match (site.selector, path) {
                    (Some(selector), argument) => self.require_selected(value, selector, argument, span)?,
                    (None, Value::Array(path)) => self.require_path(value, path.as_slice(), span)?,
                    _ => self.require_whole(value, span)?,
                }
                Ok(Value::Null)
            }
            _ => Err(internal("a host call has the wrong arguments")),
        }
    }

    fn site(&self, position: &Value) -> Result<&Site, BuiltinError> {
        self.linked.sites.get(number(position)).ok_or_else(|| internal("a host call names no site"))
    }

    /// Calls a builtin or a function, or what `with` has put in its place.
    #[inline]
    pub(super) fn call(&self, callee: Callee, args: &[Value]) -> BuiltinResult {
        if !self.unmodified.get()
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
        let builtin = self.linked.host.builtin(id).ok_or_else(|| internal(signatures::get(id).name))?;
        builtin(&self.context, args).inspect_err(|error| self.trace_error(id, error))
    }

    #[cold]
    fn trace_error(&self, builtin: BuiltinId, error: &BuiltinError) {
        if let BuiltinError::Undefined(message) = error
            && let Some(mut trace) = self.linked.trace.as_ref().and_then(|trace| trace.lock().ok())
        {
            trace.builtin_failed(&self.linked.program.tree, self.nesting.get(), signatures::get(builtin).name, message);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_has_room_for_every_builtin_and_host_call() {
        assert!(signatures::all().all(|(_, signature)| signature.params.len() <= super::super::assemble::WIDTH));
        assert!(signatures::all().count() <= FIRST_HOST.into());
        assert!(HOST_CALLS.iter().enumerate().all(|(position, (host, _))| *host as usize == position));
        assert!(usize::from(FIRST_HOST) + HOST_CALLS.len() <= 256);
    }
}
