//! Which bodies OPA's rule index hands out. A body that it passes over does not run, so a conflict or an
//! `http.send` in it is not reached. Such a body is given the index's tests as its first steps.

use super::indexed::{Lookup, Requirements, Wanted, indexed};
use crate::builtins::signatures;
use crate::ir::core::{Block, Body, Callee, Op, Operand, Origin, Step};
use crate::ir::table::Local;
use crate::syntax::ast::Collection;
use crate::value::{self, Value};

/// Starts the body with the tests that OPA's index makes before it runs it.
pub fn select_as_opa(body: &mut Body) {
    let alternatives = indexed(body);
    let mut writer = TestWriter { body };
    let tests = alternatives.iter().map(|requirements| writer.requirements(requirements)).collect();
    let first = writer.any_of(tests);
    body.steps.splice(0..0, first);
}

/// Whether OPA's index looks at or under one of `targets`. There it finds only what a `with` has put in place, while
/// a body that reads through a variable can find the stored value too.
pub fn is_selected_by_replaced(body: &Body, targets: &[Vec<Value>]) -> bool {
    let is_replaced = |lookup: &Lookup| match lookup {
        Lookup::Data(path) => targets.iter().any(|target| target.len() > 1 && path.starts_with(target)),
        _ => false,
    };
    !targets.is_empty() && indexed(body).iter().flat_map(Requirements::keys).any(is_replaced)
}

struct TestWriter<'a> {
    body: &'a mut Body,
}

impl TestWriter<'_> {
    fn step(&self, op: Op) -> Step {
        Step { op, span: self.body.span, expr: self.body.span }
    }

    fn any_of(&self, alternatives: Vec<Block>) -> Block {
        match <[Block; 1]>::try_from(alternatives) {
            Ok([only]) => only,
            Err(several) if several.is_empty() || several.iter().any(Vec::is_empty) => Vec::new(),
            Err(several) => {
                vec![self.step(Op::Or(several.into_iter().map(|steps| self.step(Op::Exists(steps))).collect()))]
            }
        }
    }

    fn requirements(&mut self, requirements: &Requirements) -> Block {
        let mut steps = Vec::new();
        for (lookup, wanted) in requirements {
            let tested = match lookup {
                Lookup::Input(path) => self.read(Origin::Input, path, &mut steps),
                Lookup::Data(path) => self.read(Origin::Data, path, &mut steps),
                Lookup::Param(param) => Operand::Local(*param),
            };
            let tests = self.tests(&tested, wanted);
            steps.extend(self.any_of(tests));
        }
        steps
    }

    fn local(&mut self) -> Local {
        self.body.locals.push(None)
    }

    fn read(&mut self, origin: Origin, path: &[Value], steps: &mut Block) -> Operand {
        let local = self.local();
        steps.push(self.step(Op::Get(local, origin, path.iter().cloned().map(Operand::Const).collect())));
        Operand::Local(local)
    }

    /// One test for each way in which the value can be what is wanted.
    fn tests(&mut self, tested: &Operand, wanted: &[Wanted]) -> Vec<Block> {
        let mut tests = Vec::new();
        let mut values = Vec::new();
        for one in wanted {
            match one {
                Wanted::Defined(_) => {}
                Wanted::Anything => return Vec::new(),
                Wanted::Value(value) => values.push(value.clone()),
                Wanted::Item(item) => {
                    tests.push(self.call("internal.member_2", [Operand::Const(item.clone()), tested.clone()]));
                }
                Wanted::Affix(builtin, affix) => {
                    tests.push(self.call(builtin, [tested.clone(), Operand::Const(affix.clone())]));
                }
                Wanted::Pattern(items) => tests.push(self.pattern(tested, items)),
            }
        }
        match values.as_slice() {
            [] => {}
            [value] => tests.push(vec![self.step(Op::Equal(tested.clone(), Operand::Const(value.clone())))]),
            _ => tests.push(self.call("internal.member_2", [tested.clone(), Operand::Const(value::set(values))])),
        }
        tests
    }

    fn call(&mut self, builtin: &str, args: [Operand; 2]) -> Block {
        let Some(id) = signatures::find(builtin) else { return Vec::new() };
        let result = self.local();
        vec![
            self.step(Op::Call(result, Callee::Builtin(id), args.into())),
            self.step(Op::NotFalse(Operand::Local(result))),
        ]
    }

    fn pattern(&mut self, tested: &Operand, items: &[Option<Value>]) -> Block {
        let mut steps = vec![self.step(Op::Shape(tested.clone(), Collection::Array, Some(items.len())))];
        for (position, constant) in items.iter().enumerate() {
            let Some(constant) = constant else { continue };
            let item = self.read(Origin::Value(tested.clone()), &[position.into()], &mut steps);
            steps.push(self.step(Op::Equal(item, Operand::Const(constant.clone()))));
        }
        steps
    }
}
