//! Runs a template's tree.

use super::datum::{Datum, NO_VALUE, append, sorted_members};
use super::failure::{invalid, not_supported};
use super::functions::Function;
use super::syntax::{Block, BlockKind, Node, Pipeline, Term};
use crate::builtins::{BuiltinError, Context};
use crate::value::Value;
use crate::value::bytes::joined;

type Rendered<T> = Result<T, BuiltinError>;

pub fn render(context: &Context, nodes: &[Node], data: &Value) -> Rendered<String> {
    let dot = Datum::Json(data.clone());
    let mut renderer = Renderer { context, variables: vec![("", dot.clone())], output: String::new() };
    renderer.nodes(nodes, &dot)?;
    Ok(renderer.output)
}

/// How a list of nodes ended.
#[derive(PartialEq)]
enum Flow {
    Done,
    Break,
    Continue,
}

struct Renderer<'a> {
    context: &'a Context,
    /// By name, the innermost last.
    variables: Vec<(&'a str, Datum)>,
    output: String,
}

impl<'a> Renderer<'a> {
    fn nodes(&mut self, nodes: &'a [Node], dot: &Datum) -> Rendered<Flow> {
        for node in nodes {
            match node {
                Node::Text(text) => append(self.context, &mut self.output, text)?,
                Node::Action(pipeline) => match self.pipeline(pipeline, dot)? {
                    _ if !pipeline.variables.is_empty() => {}
                    Datum::Missing => append(self.context, &mut self.output, NO_VALUE)?,
                    result => result.print(self.context, &mut self.output)?,
                },
                Node::Block(block) => match self.block(block, dot)? {
                    Flow::Done => {}
                    interrupted => return Ok(interrupted),
                },
                Node::Break => return Ok(Flow::Break),
                Node::Continue => return Ok(Flow::Continue),
            }
        }
        Ok(Flow::Done)
    }

    fn block(&mut self, block: &'a Block, dot: &Datum) -> Rendered<Flow> {
        let outer_variables = self.variables.len();
        let subject = self.pipeline(&block.pipeline, dot)?;
        let flow = match block.kind {
            BlockKind::Range => self.range(block, &subject, dot)?,
            BlockKind::If if subject.is_true() => self.nodes(&block.body, dot)?,
            BlockKind::With if subject.is_true() => self.nodes(&block.body, &subject)?,
            BlockKind::If | BlockKind::With => self.nodes(&block.otherwise, dot)?,
        };
        self.variables.truncate(outer_variables);
        Ok(flow)
    }

    fn range(&mut self, block: &'a Block, subject: &Datum, dot: &Datum) -> Rendered<Flow> {
        if block.pipeline.assigns {
            return Err(not_supported("`range` with `=`"));
        }
        let json = |value: &Value| Datum::Json(value.clone());
        let entries: Box<dyn Iterator<Item = [Datum; 2]>> = match subject {
            Datum::Missing => Box::new(std::iter::empty()),
            Datum::Integer(count) if block.pipeline.variables.len() < 2 => {
                Box::new((0..*count).map(|number| [number; 2].map(Datum::Integer)))
            }
            Datum::Json(Value::Array(items)) => {
                Box::new((0..).zip(items.iter()).map(|(position, item)| [Datum::Integer(position), json(item)]))
            }
            Datum::Json(Value::Object(members)) => {
                Box::new(sorted_members(members).into_iter().map(|(key, member)| [json(key), json(member)]))
            }
            _ => return Err(invalid()),
        };
        let mut entries = entries.peekable();
        if entries.peek().is_none() {
            // In Go, a `break` in the `else` ends this range and not the one around it.
            let flow = self.nodes(&block.otherwise, dot)?;
            return Ok(if flow == Flow::Break { Flow::Done } else { flow });
        }
        let outer_variables = self.variables.len();
        for [key, item] in entries {
            // The last variable takes the item, and one before it the key.
            let declared = self.variables.iter_mut().rev().take(block.pipeline.variables.len());
            for ((_, variable), value) in declared.zip([&item, &key]) {
                *variable = value.clone();
            }
            let flow = self.nodes(&block.body, &item)?;
            self.variables.truncate(outer_variables);
            if flow == Flow::Break {
                break;
            }
        }
        Ok(Flow::Done)
    }

    fn variable(&mut self, name: &str) -> Rendered<&mut Datum> {
        self.variables.iter_mut().rev().find(|(known, _)| *known == name).map(|(_, value)| value).ok_or_else(invalid)
    }

    fn pipeline(&mut self, pipeline: &'a Pipeline, dot: &Datum) -> Rendered<Datum> {
        let mut piped = None;
        for command in &pipeline.commands {
            if matches!(command.first, Term::Nil) {
                return Err(invalid());
            }
            let result = self.term(&command.first, &command.arguments, piped, dot)?;
            piped = Some(if result.is_nil() { Datum::Missing } else { result });
        }
        let result = piped.ok_or_else(invalid)?;
        for name in &pipeline.variables {
            if pipeline.assigns {
                *self.variable(name)? = result.clone();
            } else {
                self.variables.push((name, result.clone()));
            }
        }
        Ok(result)
    }

    fn operand(&mut self, term: &'a Term, dot: &Datum) -> Rendered<Datum> {
        self.term(term, &[], None, dot)
    }

    /// `piped` is the result of the command before, and comes after the other arguments.
    fn term(&mut self, term: &'a Term, arguments: &'a [Term], piped: Option<Datum>, dot: &Datum) -> Rendered<Datum> {
        self.context.tick()?;
        let is_called = !arguments.is_empty() || piped.is_some();
        match term {
            Term::Function(function) => self.call(*function, arguments, piped, dot),
            Term::Fields(owner, names) => {
                let mut found = self.operand(owner, dot)?;
                for (position, name) in names.iter().enumerate() {
                    found = match found {
                        Datum::Missing => break,
                        Datum::Json(Value::Object(members)) if !is_called || position + 1 < names.len() => {
                            members.get(&Value::from(*name)).cloned().map_or(Datum::Missing, Datum::Json)
                        }
                        _ => return Err(invalid()),
                    };
                }
                Ok(found)
            }
            _ if is_called => Err(invalid()),
            Term::Dot => Ok(dot.clone()),
            Term::Nil => Ok(Datum::Missing),
            Term::Boolean(truth) => Ok(Datum::Json((*truth).into())),
            Term::Integer(number) => Ok(Datum::Integer(*number)),
            Term::Text(text) => Ok(Datum::Json(joined(text))),
            Term::Variable(name) => self.variable(name).cloned(),
            Term::Parenthesized(pipeline) => self.pipeline(pipeline, dot),
        }
    }

    fn call(
        &mut self,
        function: Function,
        arguments: &'a [Term],
        piped: Option<Datum>,
        dot: &Datum,
    ) -> Rendered<Datum> {
        let mut values = Vec::new();
        for argument in arguments {
            let value = self.operand(argument, dot)?;
            if matches!(function, Function::ShortCircuit { stops_at } if value.is_true() == stops_at) {
                return Ok(value);
            }
            values.push(value);
        }
        values.extend(piped);
        match function {
            Function::ShortCircuit { .. } => values.pop().ok_or_else(invalid),
            Function::Eager(compute) => compute(self.context, &values),
        }
    }
}
