//! The steps that compute a value.

use regorus::rvm::Instruction;
use regorus::rvm::instructions::{ChainedIndexParams, LiteralOrRegister};

use super::Emitter;
use crate::ir::core::{self, Callee, Op, Operand, Origin, Step};
use crate::ir::table::{Id, Local, OperationId};
use crate::syntax::ast::Collection;
use crate::value::Value;
use crate::vm::assemble::{Scratch, WIDTH, Yields};
use crate::vm::calls::HostCall;
use crate::vm::comparison::{Comparison, comparison};
use crate::vm::linked::Site;

/// From this many keys on, a host call finds a part of the input sooner than the VM's own comparisons do.
const DEEP_PATH: usize = 3;

/// The host call for a planned operation, by how many arguments it has.
pub(super) const PLANNED: [HostCall; 4] =
    [HostCall::Planned0, HostCall::Planned1, HostCall::Planned2, HostCall::Planned3];

impl<'a> Emitter<'a, '_> {
    /// Computes the step's result. Gives its register, and whether it can be undefined.
    pub(super) fn value(&mut self, local: Local, step: &'a Step) -> (u8, bool) {
        if let Op::Get(_, Origin::Input, path) = &step.op
            && let Some(position) = self.hoisted.iter().position(|hoisted| hoisted == path)
        {
            let register = self.code.scratch(Scratch::Hoisted(position));
            self.code.place(local, register);
            return (register, true);
        }
        let dest = self.code.target(local, 0);
        match &step.op {
            _ if let Some(invocation) = self.member_calls.invocation(step).cloned() => self.invoke(dest, invocation),
            Op::Planned(_, operation, args) => self.planned(dest, *operation, args),
            Op::Get(_, origin, path) => self.get(dest, origin, path),
            Op::Rule(_, rule) => self.host(dest, HostCall::Rule, rule.position(), &[]),
            Op::Document(_, path) => self.at_path(dest, HostCall::Document, path),
            Op::Keys(_, path) => self.at_path(dest, HostCall::Keys, path),
            Op::Call(_, callee @ Callee::Builtin(id), args) => {
                match (self.comparison(*callee, args), self.code.read_all(args).as_slice()) {
                    (Some(instruction), &[left, right]) => self.code.push(instruction(dest, left, right)),
                    (_, args) => {
                        let index = self.code.narrow(id.position());
                        self.code.call(dest, index, args);
                    }
                }
            }
            Op::Call(_, Callee::Function(rule), args) if args.is_empty() => {
                self.host(dest, HostCall::Rule, rule.position(), &[])
            }
            Op::Call(_, Callee::Function(rule), args) => {
                let args = self.pack(args);
                self.host(dest, HostCall::Function, rule.position(), &[args]);
            }
            Op::Array(_, items) => self.code.array(dest, items),
            Op::Set(_, items) => {
                self.code.push(Instruction::SetNew { dest });
                for item in items {
                    let value = self.code.read(item, 0);
                    self.code.push(Instruction::SetAdd { set: dest, value });
                }
            }
            Op::Object(_, members) => {
                self.code.load(dest, Value::new_object());
                for (key, value) in members {
                    let key = self.code.read(key, 0);
                    let value = self.code.read(value, 1);
                    self.code.push(Instruction::ObjectSet { obj: dest, key, value });
                }
            }
            Op::Collect { key: Some(key), steps, value, .. } => {
                let pairs = self.collect(steps, &[key.clone(), value.clone()], Yields::Array);
                let site = self.site(Site { span: step.span, ..Site::default() });
                self.host(dest, HostCall::Object, site, &[pairs]);
            }
            Op::Collect { collection, steps, value, .. } => {
                let yields = if *collection == Collection::Set { Yields::Set } else { Yields::Array };
                let outside = std::mem::replace(&mut self.order_shows, yields == Yields::Array);
                let src = self.collect(steps, std::slice::from_ref(value), yields);
                self.order_shows = outside;
                self.code.push(Instruction::Move { dest, src });
            }
            _ => {}
        }
        self.code.keep(local, dest);
        (dest, matches!(step.op, Op::Get(..) | Op::Rule(..) | Op::Document(..) | Op::Call(..) | Op::Planned(..)))
    }

    pub(super) fn comparison(&self, callee: Callee, args: &[Operand]) -> Option<Comparison> {
        comparison(callee, args, &self.counts).filter(|_| !self.replaced.contains(&callee))
    }

    fn planned(&mut self, dest: u8, operation: OperationId, args: &[Operand]) {
        let (host, args) = match PLANNED.get(args.len()) {
            Some(host) => (*host, self.code.read_all(args)),
            None => (HostCall::PlannedMany, vec![self.temporary_array(args, 1)]),
        };
        self.host(dest, host, operation.position(), &args);
    }

    fn at_path(&mut self, dest: u8, host: HostCall, path: &[Operand]) {
        let path = self.temporary_array(path, 1);
        self.code.call(dest, host.index(), &[path]);
    }

    pub(super) fn get(&mut self, dest: u8, origin: &Origin, path: &[Operand]) {
        if let (Origin::Input, DEEP_PATH..) = (origin, path.len())
            && let Some(keys) = core::constant_path(path)
        {
            let keys = self.code.read(&Operand::Const(keys.into()), 0);
            return self.code.call(dest, HostCall::Input.index(), &[keys]);
        }
        let mut root = dest;
        match origin {
            Origin::Input => self.code.push(Instruction::LoadInput { dest }),
            // Planning has made an operation of each read of base data.
            Origin::Data => self.code.overflowed = true,
            Origin::Value(value) => root = self.code.read(value, WIDTH),
        }
        for keys in path.chunks(WIDTH) {
            let keys = keys.iter().enumerate().map(|(slot, key)| match key {
                Operand::Const(key) => LiteralOrRegister::Literal(self.code.literal(key.clone())),
                Operand::Local(_) => LiteralOrRegister::Register(self.code.read(key, slot)),
            });
            let container = std::mem::replace(&mut root, dest);
            let path_components: Vec<_> = keys.collect();
            let instruction = match *path_components.as_slice() {
                [LiteralOrRegister::Literal(literal_idx)] => Instruction::IndexLiteral { dest, container, literal_idx },
                [LiteralOrRegister::Register(key)] => Instruction::Index { dest, container, key },
                _ => {
                    let params = ChainedIndexParams { dest, root: container, path_components };
                    let params_index = self.code.program().instruction_data.add_chained_index_params(params);
                    Instruction::ChainedIndex { params_index }
                }
            };
            self.code.push(instruction);
        }
    }
}
