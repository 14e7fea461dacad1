//! Finds the reads of members that a [`MemberCall`] can make itself, and the tests that can share one host call.

use foldhash::{HashMap, HashSet};

use crate::ir::core::{self, Callee, Op, Operand, Origin, Step};
use crate::ir::table::Local;
use crate::plan::operations::{Argument, Function, MAX_ARGUMENTS, MemberCall};
use crate::value::Value;
use crate::vm::calls::HostCall;
use crate::vm::linked::Site;

/// The host call, by how many values the VM passes.
const HOST_CALLS: [HostCall; 3] = [HostCall::Members0, HostCall::Members1, HostCall::Members2];

/// How bytecode makes the member calls of one site.
#[derive(Clone)]
pub struct Invocation {
    pub host: HostCall,
    pub site: usize,
    pub passed: Vec<Operand>,
}

/// The member calls of one body.
#[derive(Default)]
pub struct MemberCalls {
    /// The locals that get no register. Each has one reader, which is part of the same site.
    absorbed: HashSet<Local>,
    /// By the first read that the site's last call absorbs.
    invocations: HashMap<Local, Invocation>,
}

/// What [`MemberCalls::find`] needs to know of the body, and where it puts the calls.
pub struct Search<'a> {
    /// How many times each local is read.
    pub reads: &'a HashMap<Local, usize>,
    pub sites: &'a mut Vec<Site>,
}

impl Search<'_> {
    fn is_read_once(&self, local: Local) -> bool {
        self.reads.get(&local) == Some(&1)
    }
}

/// A step as a member call.
struct Found {
    call: MemberCall,
    absorbed: Vec<Local>,
    passed: Vec<Operand>,
}

/// The latest member call, while nothing has followed it but a test of its result.
#[derive(Clone, Copy)]
struct Latest {
    first_read: Local,
    result: Option<Local>,
    is_tested: bool,
}

impl MemberCalls {
    pub fn find(steps: &[Step], search: &mut Search) -> Self {
        let mut found = Self::default();
        found.add_block(steps, false, search);
        found
    }

    /// Whether a later step does this one's work, so that it needs no bytecode.
    pub fn absorbs(&self, step: &Step) -> bool {
        let mut locals = step.op.operands().into_iter().filter_map(Operand::local).chain(step.op.dest());
        locals.any(|local| self.absorbed.contains(&local)) && self.invocation(step).is_none()
    }

    pub fn invocation(&self, step: &Step) -> Option<&Invocation> {
        step.op.operands().into_iter().find_map(|operand| self.invocations.get(&operand.local()?))
    }

    fn add_block(&mut self, steps: &[Step], mut is_in_loop: bool, search: &mut Search) {
        let mut latest: Option<Latest> = None;
        // A read has no effect, so it may move past other reads, as far as the next step of any other kind.
        for run in steps.split_inclusive(|step| !matches!(step.op, Op::Get(..) | Op::Copy(..))) {
            let Some((last, reads)) = run.split_last() else { continue };
            latest = match (&last.op, latest) {
                (Op::NotFalse(Operand::Local(tested)), Some(call))
                    if reads.is_empty() && call.result == Some(*tested) && search.is_read_once(*tested) =>
                {
                    Some(Latest { is_tested: true, ..call })
                }
                _ => self.add_call(last, reads, latest.filter(|call| call.is_tested), is_in_loop, search),
            };
            match &last.op {
                Op::Each(_) | Op::With { .. } => is_in_loop = true,
                Op::Every(_, inner) => self.add_block(inner, true, search),
                other => other.inner().into_iter().for_each(|inner| self.add_block(inner, is_in_loop, search)),
            }
        }
    }

    fn add_call(
        &mut self,
        step: &Step,
        reads: &[Step],
        test_before: Option<Latest>,
        is_in_loop: bool,
        search: &mut Search,
    ) -> Option<Latest> {
        let find = |passed| as_member_call(step, reads, passed, is_in_loop, search);
        let joined = test_before.and_then(|test| {
            let before = self.invocations.get(&test.first_read)?;
            let found = find(before.passed.clone()).filter(|found| found.absorbed.len() == reads.len())?;
            Some((test, before.site, found))
        });
        let (site, Found { call, absorbed, passed }) = match joined {
            Some((test, site, found)) => {
                self.invocations.remove(&test.first_read);
                self.absorbed.extend(test.result);
                (site, found)
            }
            None => {
                let found = find(Vec::new())?;
                search.sites.push(Site { span: step.span, ..Site::default() });
                (search.sites.len() - 1, found)
            }
        };
        search.sites.get_mut(site)?.member_calls.push(call);
        let first_read = *absorbed.first()?;
        self.invocations.insert(first_read, Invocation { host: *HOST_CALLS.get(passed.len())?, site, passed });
        self.absorbed.extend(absorbed);
        let result = step.op.dest();
        Some(Latest { first_read, result, is_tested: result.is_none() })
    }
}

/// `passed` are the values that the VM passes to the site already.
fn as_member_call(
    step: &Step,
    reads: &[Step],
    mut passed: Vec<Operand>,
    is_in_loop: bool,
    search: &Search,
) -> Option<Found> {
    let function = match step.op {
        Op::Call(_, Callee::Builtin(id), _) => Function::Builtin(id),
        Op::Planned(_, id, _) => Function::Planned(id),
        Op::Equal(..) => Function::Equal,
        _ => return None,
    };
    let mut absorbed = Vec::new();
    let mut arguments = Vec::new();
    for operand in step.op.operands() {
        let only_here = operand.local().filter(|local| search.is_read_once(*local));
        let argument = match (operand, only_here.and_then(|local| member_read(reads, local))) {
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
    let fits = arguments.len() <= MAX_ARGUMENTS && passed.len() < HOST_CALLS.len();
    (fits && !absorbed.is_empty()).then_some(Found { call: MemberCall { function, arguments }, absorbed, passed })
}

/// Where `local` is read from, if one of `reads` finds it by constant keys.
fn member_read(reads: &[Step], local: Local) -> Option<(&Origin, Vec<Value>)> {
    let Op::Get(_, origin, keys) = &reads.iter().rfind(|step| step.op.dest() == Some(local))?.op else { return None };
    Some((origin, core::constant_path(keys)?))
}

/// Adds the operand if it is not there.
fn position_among(passed: &mut Vec<Operand>, operand: &Operand) -> usize {
    passed.iter().position(|known| known.local().is_some() && known == operand).unwrap_or_else(|| {
        passed.push(operand.clone());
        passed.len() - 1
    })
}
