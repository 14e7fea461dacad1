//! Finds the reads of members that a [`MemberCall`] can make itself.

use foldhash::HashMap;

use crate::ir::core::{Callee, Op, Operand, Origin, Step};
use crate::ir::table::Local;
use crate::value::Value;
use crate::vm::calls::HostCall;
use crate::vm::linked::Site;
use crate::vm::member_call::{Argument, Function, MAX_ARGUMENTS, MemberCall};

/// The host call, by how many values the VM passes.
const HOST_CALLS: [HostCall; 3] = [HostCall::Members0, HostCall::Members1, HostCall::Members2];

/// How bytecode makes one member call.
#[derive(Clone)]
pub struct Invocation {
    pub host: HostCall,
    pub site: usize,
    pub passed: Vec<Operand>,
}

/// The member calls of one body, by each of the locals that they stand in for.
#[derive(Default)]
pub struct MemberCalls(HashMap<Local, Invocation>);

/// What [`MemberCalls::find`] needs to know of the body, and where it puts the calls.
pub struct Search<'a> {
    /// How many times each local is read.
    pub reads: &'a HashMap<Local, usize>,
    pub sites: &'a mut Vec<Site>,
}

impl MemberCalls {
    pub fn find(steps: &[Step], search: &mut Search) -> Self {
        let mut found = Self::default();
        found.add_block(steps, false, search);
        found
    }

    /// Whether a later call makes this step's read, so that it needs no bytecode.
    pub fn absorbs(&self, step: &Step) -> bool {
        matches!(&step.op, Op::Get(dest, ..) if self.0.contains_key(dest))
    }

    pub fn invocation(&self, step: &Step) -> Option<&Invocation> {
        step.op.operands().into_iter().find_map(|operand| self.0.get(&operand.local()?))
    }

    fn add_block(&mut self, steps: &[Step], mut is_in_loop: bool, search: &mut Search) {
        // A read has no effect, so it may move past other reads, as far as the next step of any other kind.
        for run in steps.split_inclusive(|step| !matches!(step.op, Op::Get(..) | Op::Copy(..))) {
            let Some((last, reads)) = run.split_last() else { continue };
            self.add_call(last, reads, is_in_loop, search);
            match &last.op {
                Op::Each(_) | Op::With { .. } => is_in_loop = true,
                Op::Every(_, inner) => self.add_block(inner, true, search),
                other => other.inner().into_iter().for_each(|inner| self.add_block(inner, is_in_loop, search)),
            }
        }
    }

    fn add_call(&mut self, call: &Step, reads: &[Step], is_in_loop: bool, search: &mut Search) {
        let function = match call.op {
            Op::Call(_, Callee::Builtin(id), _) => Function::Builtin(id),
            Op::Planned(_, id, _) => Function::Planned(id),
            Op::Equal(..) => Function::Equal,
            _ => return,
        };
        let mut absorbed = Vec::new();
        let mut passed = Vec::new();
        let mut arguments = Vec::new();
        for operand in call.op.operands() {
            let only_here = operand.local().filter(|local| search.reads.get(local) == Some(&1));
            let read = only_here.and_then(|local| member_read(reads, local));
            let argument = match (operand, read) {
                (Operand::Const(value), _) => Argument::Const(value.clone()),
                // In a loop, the input is read once, before it starts.
                (Operand::Local(local), Some((Origin::Input, path))) if !is_in_loop => {
                    absorbed.push(*local);
                    Argument::Input(path)
                }
                (Operand::Local(local), Some((Origin::Value(holder), path))) => {
                    absorbed.push(*local);
                    Argument::Passed(position_among(&mut passed, holder), path)
                }
                _ => Argument::Passed(position_among(&mut passed, operand), Vec::new()),
            };
            arguments.push(argument);
        }
        let Some(host) = HOST_CALLS.get(passed.len()) else { return };
        if absorbed.is_empty() || arguments.len() > MAX_ARGUMENTS {
            return;
        }
        let invocation = Invocation { host: *host, site: search.sites.len(), passed };
        let member_call = Some(MemberCall { function, arguments });
        search.sites.push(Site { span: call.span, member_call, ..Site::default() });
        self.0.extend(absorbed.into_iter().map(|local| (local, invocation.clone())));
    }
}

/// Where `local` is read from, if one of `reads` finds it by constant keys.
fn member_read(reads: &[Step], local: Local) -> Option<(&Origin, Vec<Value>)> {
    let Op::Get(_, origin, keys) = &reads.iter().rfind(|step| step.op.dest() == Some(local))?.op else { return None };
    let path = keys.iter().map(|key| key.constant().cloned()).collect::<Option<_>>()?;
    Some((origin, path))
}

/// Adds the operand if it is not there.
fn position_among(passed: &mut Vec<Operand>, operand: &Operand) -> usize {
    passed.iter().position(|known| known.local().is_some() && known == operand).unwrap_or_else(|| {
        passed.push(operand.clone());
        passed.len() - 1
    })
}
