//! Bytecode under construction: programs, their units, and one unit's registers.

use std::sync::Arc;

use foldhash::HashMap;
use regorus::rvm::instructions::{ArrayCreateParams, BuiltinCallParams, GuardMode, LoopMode, LoopStartParams};
use regorus::rvm::{Instruction, Program};

use crate::diagnostics::source::Span;
use crate::ir::core::Operand;
use crate::ir::table::Local;
use crate::value::{Value, is_float};

/// A register's number is a byte. Locals past this many live in an object, and the rest are for scratch.
const LOCAL_REGISTERS: usize = 192;
const MAX_PINNED: usize = 8;
/// The most operands that one instruction is given.
pub const WIDTH: usize = 8;

/// What a unit returns. Where its body never holds, that is undefined or an empty collection.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Yields {
    First,
    Set,
    Array,
}

pub struct Unit {
    pub program: usize,
    pub entry: usize,
    pub registers: usize,
    pub yields: Yields,
    pub span: Span,
}

/// Registers that hold no local.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scratch {
    Operand(usize),
    /// A result on its way to a spilled local, or one that is used at once.
    Result(usize),
    /// Whether the last loop found anything.
    Found,
    Spilled,
    /// A constant that is loaded before a loop, and not in each turn.
    Pinned(usize),
    /// A part of the input that is read before a loop, and not in each turn.
    Hoisted(usize),
    /// The collection being built at this depth of nesting.
    Collection(usize),
}

#[derive(Clone)]
enum Home {
    Register(u8),
    Spilled(u16),
    Const(Value),
}

pub struct Assembler<'a> {
    program: &'a mut Program,
    homes: HashMap<Local, Home>,
    scratch: HashMap<Scratch, u8>,
    pinned: Vec<Value>,
    pub registers: usize,
    /// Some number did not fit its field of an instruction, so the bytecode must not run.
    pub overflowed: bool,
}

/// An open loop.
pub struct Loop(u16);

/// The length of the program's longest table. Jumps and positions in tables are 16 bits.
pub fn size(program: &Program) -> usize {
    program.instructions.len().max(program.literals.len())
}

/// Of these, two that are equal cannot be told apart. `1.0` and `1` can.
fn is_pinnable(value: &Value) -> bool {
    matches!(value, Value::String(_) | Value::Number(_)) && !is_float(value)
}

pub fn finish(programs: Vec<Program>) -> Vec<Arc<Program>> {
    programs.into_iter().map(Arc::new).collect()
}

impl<'a> Assembler<'a> {
    pub fn new(program: &'a mut Program, locals: usize) -> Self {
        let mut assembler = Self {
            program,
            homes: HashMap::default(),
            scratch: HashMap::default(),
            pinned: Vec::new(),
            // An idle VM keeps what is in its first register, so that one is never used.
            registers: 1,
            overflowed: false,
        };
        if locals > LOCAL_REGISTERS / 2 {
            let spilled = assembler.scratch(Scratch::Spilled);
            assembler.load(spilled, Value::new_object());
        }
        assembler
    }

    /// `number` as a register, a jump target or a position in a table. If it does not fit, the unit is refused.
    pub fn narrow<T: TryFrom<usize> + Default>(&mut self, number: usize) -> T {
        T::try_from(number).unwrap_or_else(|_| {
            self.overflowed = true;
            T::default()
        })
    }

    /// The position after the instruction that is pushed next.
    fn after_next(&mut self) -> u16 {
        self.narrow(self.program.instructions.len() + 1)
    }

    pub fn push(&mut self, instruction: Instruction) {
        self.program.instructions.push(instruction);
    }

    pub fn program(&mut self) -> &mut Program {
        self.program
    }

    pub fn literal(&mut self, value: Value) -> u16 {
        self.program.literals.push(value);
        self.narrow(self.program.literals.len() - 1)
    }

    pub fn load(&mut self, dest: u8, value: Value) {
        let literal_idx = self.literal(value);
        self.push(Instruction::Load { dest, literal_idx });
    }

    fn fresh(&mut self) -> u8 {
        self.registers += 1;
        self.narrow(self.registers - 1)
    }

    pub fn scratch(&mut self, which: Scratch) -> u8 {
        self.scratch.get(&which).copied().unwrap_or_else(|| {
            let register = self.fresh();
            self.scratch.insert(which, register);
            register
        })
    }

    /// A register that holds the operand, loaded into operand slot `slot` if it has none.
    pub fn read(&mut self, operand: &Operand, slot: usize) -> u8 {
        match self.home(operand) {
            Home::Register(register) => register,
            Home::Const(value) if let Some(position) = self.pinned_at(&value) => {
                self.scratch(Scratch::Pinned(position))
            }
            Home::Const(value) => {
                let dest = self.scratch(Scratch::Operand(slot));
                self.load(dest, value);
                dest
            }
            Home::Spilled(literal_idx) => {
                let dest = self.scratch(Scratch::Operand(slot));
                let container = self.scratch(Scratch::Spilled);
                self.push(Instruction::IndexLiteral { dest, container, literal_idx });
                dest
            }
        }
    }

    /// Keeps a string or an integer in a register of its own until [`Self::unpin`], if there is one to spare.
    pub fn pin(&mut self, value: &Value) {
        if is_pinnable(value) && self.pinned.len() < MAX_PINNED && self.pinned_at(value).is_none() {
            let dest = self.scratch(Scratch::Pinned(self.pinned.len()));
            self.load(dest, value.clone());
            self.pinned.push(value.clone());
        }
    }

    pub fn unpin(&mut self) {
        self.pinned.clear();
    }

    fn pinned_at(&self, value: &Value) -> Option<usize> {
        self.pinned.iter().position(|pinned| is_pinnable(value) && pinned == value)
    }

    pub fn read_all(&mut self, operands: &[Operand]) -> Vec<u8> {
        operands.iter().enumerate().map(|(slot, operand)| self.read(operand, slot)).collect()
    }

    fn home(&self, operand: &Operand) -> Home {
        match operand {
            Operand::Local(local) => self.homes.get(local).cloned().unwrap_or(Home::Const(Value::Undefined)),
            Operand::Const(value) => Home::Const(value.clone()),
        }
    }

    /// A local is assigned in one place, so a copy of it can share its home.
    pub fn alias(&mut self, local: Local, of: &Operand) {
        self.homes.insert(local, self.home(of));
    }

    /// The local's value is in this register already.
    pub fn place(&mut self, local: Local, register: u8) {
        self.homes.insert(local, Home::Register(register));
    }

    /// The register to compute a local in. [`Self::keep`] must follow the computing.
    pub fn target(&mut self, local: Local, slot: usize) -> u8 {
        if self.registers >= LOCAL_REGISTERS && self.scratch.contains_key(&Scratch::Spilled) {
            let key = self.literal(self.homes.len().into());
            self.homes.insert(local, Home::Spilled(key));
            return self.scratch(Scratch::Result(slot));
        }
        let register = self.fresh();
        self.homes.insert(local, Home::Register(register));
        register
    }

    pub fn keep(&mut self, local: Local, value: u8) {
        if let Some(&Home::Spilled(literal_idx)) = self.homes.get(&local) {
            let obj = self.scratch(Scratch::Spilled);
            let key = self.scratch(Scratch::Operand(0));
            self.push(Instruction::Load { dest: key, literal_idx });
            self.push(Instruction::ObjectSet { obj, key, value });
        }
    }

    pub fn guard(&mut self, register: u8, mode: GuardMode) {
        self.push(Instruction::Guard { register, mode });
    }

    pub fn call(&mut self, dest: u8, builtin_index: u16, registers: &[u8]) {
        self.overflowed |= registers.len() > WIDTH;
        let mut args = [0; WIDTH];
        args.iter_mut().zip(registers).for_each(|(arg, register)| *arg = *register);
        let params = BuiltinCallParams { dest, builtin_index, num_args: self.narrow(registers.len()), args };
        let params_index = self.program.add_builtin_call_params(params);
        self.push(Instruction::BuiltinCall { params_index });
    }

    pub fn array(&mut self, dest: u8, items: &[Operand]) {
        let (first, rest) = items.split_at(items.len().min(WIDTH));
        let params = ArrayCreateParams { dest, elements: self.read_all(first) };
        let params_index = self.program.instruction_data.add_array_create_params(params);
        self.push(Instruction::ArrayCreate { params_index });
        for item in rest {
            let value = self.read(item, 0);
            self.push(Instruction::ArrayPush { arr: dest, value });
        }
    }

    /// Inside a loop a failed guard goes on with the next item. `key` and `value` may be one register.
    pub fn open(&mut self, mode: LoopMode, collection: u8, key_reg: u8, value_reg: u8) -> Loop {
        let result_reg = self.scratch(Scratch::Found);
        let body_start = self.after_next();
        let params = LoopStartParams { mode, collection, key_reg, value_reg, result_reg, body_start, loop_end: 0 };
        let params_index = self.program.add_loop_params(params);
        self.push(Instruction::LoopStart { params_index });
        Loop(params_index)
    }

    /// A loop of one iteration, which keeps a failure inside it from ending what is around it.
    pub fn open_once(&mut self) -> Loop {
        let once = self.read(&Operand::Const(vec![Value::Null].into()), 0);
        let ignored = self.scratch(Scratch::Result(0));
        self.open(LoopMode::Any, once, ignored, ignored)
    }

    /// Gives the register that says whether the loop held.
    pub fn close(&mut self, Loop(params_index): Loop) -> u8 {
        let loop_end = self.after_next();
        let mut body_start = 0;
        self.program.update_loop_params(params_index, |params| {
            body_start = params.body_start;
            params.loop_end = loop_end;
        });
        self.push(Instruction::LoopNext { body_start, loop_end });
        self.scratch(Scratch::Found)
    }
}
