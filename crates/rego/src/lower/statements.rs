//! Each kind of statement, with `not` and `with` around it.

use super::unify::Pattern;
use super::{Lowered, Lowerer, UnboundError};
use crate::builtins::signatures;
use crate::ir::core::{Block, Callee, Items, Negation, Op, Operand, Replacement};
use crate::resolve::flat::{self, Closure, Statement, StatementKind, Term};
use crate::syntax::ast::Collection;

/// An operand of the statement itself. A reference there is evaluated inside a `not`, and after the rest.
enum Outermost<'a> {
    Reference(super::references::Reference),
    Comprehension { written: &'a flat::Comprehension, may_group: bool },
    Other(Pattern),
}

impl<'a> Lowerer<'a> {
    pub(super) fn statement(&mut self, statement: &'a Statement) -> Lowered<()> {
        self.span = statement.span;
        self.expr = statement.expr;
        self.settled = self.trail.len();
        if statement.with.is_empty() {
            return self.unmodified(statement);
        }
        let changes = statement.with.iter().map(|with| {
            let replacement = match with.replacement {
                flat::Replacement::Value(var) => Replacement::Value(self.value(Pattern::Var(var))?),
                flat::Replacement::Call(callee) => Replacement::Call(callee),
            };
            Ok((with.target.clone(), replacement))
        });
        let changes = changes.collect::<Lowered<_>>()?;
        let bound = self.trail.len();
        let (steps, lowered) = self.block(|lowerer| lowerer.unmodified(statement));
        let outputs = self.trail.iter().skip(bound).filter_map(|var| self.bound[*var]).collect();
        self.emit(Op::With { changes, steps, outputs });
        lowered
    }

    /// Evaluates the operands, and only then, inside any `not`, the statement. That is why
    /// `not startswith(input.missing, "a")` fails while `not input.missing == "a"` holds.
    fn unmodified(&mut self, statement: &'a Statement) -> Lowered<()> {
        let bound = self.trail.len();
        match &statement.kind {
            StatementKind::Test(term) => {
                let term = self.outermost(term, false)?;
                self.negatable(statement, bound, |lowerer| {
                    let pattern = lowerer.evaluate(term)?;
                    lowerer.value(pattern).map(|value| lowerer.emit(Op::NotFalse(value)))
                })
            }
            StatementKind::Unify(left, right)
            | StatementKind::Assign(left, right)
            | StatementKind::Equal(left, right) => {
                // OPA groups a comprehension only where it is unified with a variable.
                let is_variable = |other: &Term| matches!(other, Term::Var(_)) && !statement.negated;
                let left_may_group = is_variable(right);
                let right_may_group = is_variable(left);
                let left = self.outermost(left, left_may_group)?;
                let right = self.outermost(right, right_may_group)?;
                self.negatable(statement, bound, |lowerer| {
                    let (left, right) = lowerer.sides(left, right)?;
                    match statement.kind {
                        StatementKind::Unify(..) => lowerer.unify(left, right),
                        StatementKind::Assign(..) => {
                            lowerer.value(right).and_then(|value| lowerer.destructure(left, value))
                        }
                        _ => {
                            let equal = Op::Equal(lowerer.value(left)?, lowerer.value(right)?);
                            lowerer.emit(equal);
                            Ok(())
                        }
                    }
                })
            }
            StatementKind::Call(callee, args, output) => {
                let args = self.patterns(args)?;
                let output = output.as_ref().map(|output| self.pattern(output)).transpose()?;
                self.negatable(statement, bound, |lowerer| lowerer.call(*callee, args, output))
            }
            StatementKind::Print(args) => {
                let args = self.patterns(args)?;
                self.values(args).map(|args| self.emit(Op::Print(args)))
            }
            StatementKind::Every { key, value, domain, closure } => {
                let of = self.pattern(domain).and_then(|domain| self.value(domain))?;
                let (steps, vars) = self.closure(closure, |lowerer| {
                    let vars = (lowerer.bind_new(*key), lowerer.bind_new(*value));
                    lowerer.body(&closure.body, [].into_iter());
                    Some(vars)
                })?;
                if let Some((key, value)) = vars {
                    self.emit(Op::Every(Items { of, key, value }, steps));
                }
                Ok(())
            }
            StatementKind::Not(closure) => {
                let steps = self.condition(closure)?;
                self.emit(Op::Not(Negation::Whole { operands: self.test_start }, steps));
                Ok(())
            }
            StatementKind::NotBody { closure, was_set } => {
                let steps = self.condition(closure)?;
                self.emit(Op::Not(Negation::Body { was_set: *was_set }, steps));
                Ok(())
            }
            StatementKind::And(closures) => self.conditions(closures),
            StatementKind::Or(closures) => {
                let (alternatives, lowered) = self.block(|lowerer| lowerer.conditions(closures));
                self.emit(Op::Or(alternatives));
                lowered
            }
        }
    }

    fn condition(&mut self, closure: &'a Closure) -> Lowered<Block> {
        let (steps, _) = self.closure(closure, |lowerer| lowerer.body(&closure.body, [].into_iter()))?;
        Ok(steps)
    }

    fn conditions(&mut self, closures: &'a [Closure]) -> Lowered<()> {
        closures.iter().try_for_each(|closure| self.condition(closure).map(|steps| self.emit(Op::Exists(steps))))
    }

    /// `bound` is how many variables were bound before the statement: a negated one may bind no more.
    fn negatable(
        &mut self,
        statement: &Statement,
        bound: usize,
        fill: impl FnOnce(&mut Self) -> Lowered<()>,
    ) -> Lowered<()> {
        if !statement.negated {
            let test_start = self.steps.len();
            let lowered = fill(self);
            self.test_start = test_start;
            return lowered;
        }
        let (steps, lowered) = self.block(fill);
        self.emit(Op::Not(Negation::Test, steps));
        lowered?;
        match self.trail.get(bound) {
            Some(newly_bound) => Err(UnboundError(*newly_bound)),
            None => Ok(()),
        }
    }

    fn outermost(&mut self, term: &'a Term, may_group: bool) -> Lowered<Outermost<'a>> {
        Ok(match term {
            Term::Ref(root, path, span) => Outermost::Reference(self.reference(*root, path, *span)?),
            Term::Comprehension(written) => Outermost::Comprehension { written, may_group },
            other => Outermost::Other(self.pattern(other)?),
        })
    }

    /// As in OPA, a comprehension is not evaluated where the other side is undefined. Nor is it after a value of
    /// another kind, unless that is a set or comes from base data.
    fn sides(&mut self, left: Outermost<'a>, right: Outermost<'a>) -> Lowered<(Pattern, Pattern)> {
        use Outermost::{Comprehension, Reference};
        match (left, right) {
            (left @ Comprehension { .. }, right @ Reference(_)) => {
                self.sides(right, left).map(|(right, left)| (left, right))
            }
            (left, right @ Comprehension { written, .. }) => {
                let is_stored = matches!(&left, Reference(reference) if self.is_stored(reference));
                let mut left = self.evaluate(left)?;
                if self.unbound(&left).is_none() && !is_stored {
                    let value = self.value(left)?;
                    self.is_set_or(&value, written.collection);
                    left = Pattern::Value(value);
                }
                Ok((left, self.evaluate(right)?))
            }
            (left, right) => Ok((self.evaluate(left)?, self.evaluate(right)?)),
        }
    }

    fn is_set_or(&mut self, value: &Operand, collection: Collection) {
        if collection == Collection::Set {
            return self.emit(Op::Shape(value.clone(), collection, None));
        }
        let (alternatives, ()) = self.block(|lowerer| {
            for kind in [collection, Collection::Set] {
                let (test, ()) = lowerer.block(|lowerer| lowerer.emit(Op::Shape(value.clone(), kind, None)));
                lowerer.emit(Op::Exists(test));
            }
        });
        self.emit(Op::Or(alternatives));
    }

    fn evaluate(&mut self, term: Outermost<'a>) -> Lowered<Pattern> {
        match term {
            Outermost::Reference(reference) => self.follow(reference).map(Pattern::Value),
            Outermost::Comprehension { written, may_group } => {
                self.comprehension(written, may_group).map(Pattern::Value)
            }
            Outermost::Other(pattern) => Ok(pattern),
        }
    }

    fn call(&mut self, callee: Callee, args: Vec<Pattern>, output: Option<Pattern>) -> Lowered<()> {
        let args = self.values(args)?;
        let mut result = self.compute(|dest| Op::Call(dest, callee, args));
        // `walk` is a relation: ours gives all its pairs at once.
        if matches!(callee, Callee::Builtin(id) if signatures::get(id).name == "walk") {
            result = Operand::Local(self.each(result).value);
        }
        match output {
            Some(output) => self.unify(output, Pattern::Value(result)),
            None => {
                self.emit(Op::NotFalse(result));
                Ok(())
            }
        }
    }
}
