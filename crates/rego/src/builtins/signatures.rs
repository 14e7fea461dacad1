//! Every builtin that OPA has, with its types, whether or not it is implemented here.
//!
//! A line of `signatures.txt` is `name(parameters) result`, then `deprecated` or `varying` where that holds.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use crate::ir::table::{BuiltinId, Table};
use crate::ir::types::Type;

pub struct Signature {
    pub name: &'static str,
    pub params: Vec<Type>,
    pub result: Type,
    pub deprecated: bool,
    /// It can give different results for the same arguments.
    pub varying: bool,
}

static ALL: LazyLock<Table<BuiltinId, Signature>> =
    LazyLock::new(|| include_str!("signatures.txt").lines().filter_map(signature).collect());

static BY_NAME: LazyLock<foldhash::HashMap<&str, BuiltinId>> =
    LazyLock::new(|| ALL.iter().map(|(id, signature)| (signature.name, id)).collect());

pub fn find(name: &str) -> Option<BuiltinId> {
    BY_NAME.get(name).copied()
}

pub fn get(id: BuiltinId) -> &'static Signature {
    let all: &Table<_, _> = &ALL;
    &all[id]
}

pub fn all() -> impl Iterator<Item = (BuiltinId, &'static Signature)> {
    ALL.iter()
}

fn signature(line: &'static str) -> Option<Signature> {
    let (name, rest) = line.split_once('(')?;
    let mut text = Notation(rest);
    let params = text.list(")", Notation::union)?;
    let result = if text.eat(" ") { text.union()? } else { Type::Any };
    let deprecated = text.0.contains("deprecated");
    let varying = text.0.contains("varying");
    Some(Signature { name, params, result, deprecated, varying })
}

struct Notation(&'static str);

impl Notation {
    fn eat(&mut self, token: &str) -> bool {
        self.0.strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn list<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            _ = self.eat(", ") || self.eat(": ");
        }
        Some(items)
    }

    fn optional<T>(&mut self, [open, close]: [&str; 2], item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        if self.eat(open) { self.list(close, item) } else { Some(Vec::new()) }
    }

    fn union(&mut self) -> Option<Type> {
        let first = self.single()?;
        if self.eat("|") { Type::union([first, self.union()?]) } else { Some(first) }
    }

    fn single(&mut self) -> Option<Type> {
        if self.eat("array") {
            let fixed = self.optional(["<", ">"], Self::union)?;
            return Some(Type::Array(fixed.into(), self.optional(["[", "]"], Self::union)?.pop().map(Arc::new)));
        }
        if self.eat("set") {
            return self.optional(["[", "]"], Self::union)?.pop().map(Type::set);
        }
        if self.eat("object") {
            let fixed = self.optional(["<", ">"], |text| {
                let (key, rest) = text.0.split_once(": ")?;
                text.0 = rest;
                Some((key.into(), text.union()?))
            })?;
            let mut others = self.optional(["[", "]"], Self::union)?.into_iter();
            return Some(Type::object(BTreeMap::from_iter(fixed), others.next().zip(others.next())));
        }
        [Type::Any, Type::Null, Type::Boolean, Type::Number, Type::String]
            .into_iter()
            .find(|plain| self.eat(&plain.to_string()))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_line_is_read() {
        assert_eq!(super::all().count(), include_str!("signatures.txt").lines().count());
    }
}
