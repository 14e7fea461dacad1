//! From YAML's events to a tree: anchors, merge keys, and the limits on nesting and expansion.

use std::collections::{HashMap, HashSet};

use super::directives;
use super::error::{ReadError, error_at, past_limit, too_deep};
use super::events::{Event, Events, Mark};
use super::scalar::{Scalar, is_old_number, old_boolean};
use super::tree::Tree;
use crate::value::Set;
use crate::value::decode::without_bom;
use crate::value::json::MAX_DEPTH;

/// How many values and bytes of text aliases may add to a file, beyond ten times its size.
const MAX_ALIAS_EXPANSION: usize = 10_000_000;
/// The same for a `# METADATA` block. A policy has many, and the compiler goes through one at each use.
const MAX_ANNOTATION_EXPANSION: usize = 10_000;
/// What an anchor takes in the reader's table, beside its name.
const ANCHOR_BYTES: usize = 256;

/// Scalars keep their YAML type until it is known whether they are a key or a value.
#[derive(Clone)]
enum Node<Item> {
    Scalar(Scalar),
    Collection(Item),
}

struct Anchor<Item> {
    node: Node<Item>,
    size: usize,
    height: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Data,
    Kubernetes,
    Annotations,
    Settings,
}

impl Dialect {
    fn max_expansion(self) -> usize {
        if self == Self::Annotations { MAX_ANNOTATION_EXPANSION } else { MAX_ALIAS_EXPANSION }
    }
}

pub struct Reader<'a, T: Tree> {
    events: Events<'a>,
    tree: &'a mut T,
    dialect: Dialect,
    anchors: HashMap<String, Anchor<T::Item>>,
    /// Values and bytes of text read so far, with aliases written out.
    size: usize,
    max_size: usize,
    /// The greatest depth reached inside the node being read.
    deepest: usize,
}

impl<'a, T: Tree> Reader<'a, T> {
    pub fn new(text: &'a str, dialect: Dialect, tree: &'a mut T) -> Result<Self, ReadError> {
        let text = without_bom(text);
        directives::check(text)?;
        Ok(Self {
            events: Events::new(text),
            tree,
            dialect,
            anchors: HashMap::new(),
            size: 0,
            max_size: text.len().saturating_mul(10).saturating_add(dialect.max_expansion()),
            deepest: 0,
        })
    }

    fn next(&mut self) -> Result<(Event, Mark), ReadError> {
        self.tree.charge(0)?;
        self.events.next().map_err(|(message, at)| error_at(&message, at))
    }

    /// The one document that is not empty.
    pub fn only_document(mut self) -> Result<Option<T::Item>, ReadError> {
        let mut only = None;
        while let Some((root, start)) = self.document()? {
            if !T::is_null(&root) && only.replace(root).is_some() {
                return Err(error_at("expected one YAML document, but a second starts", start));
            }
        }
        Ok(only)
    }

    pub fn document(&mut self) -> Result<Option<(T::Item, Mark)>, ReadError> {
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(None),
                (Event::Start | Event::DocumentEnd, _) => {}
                (event, at) => {
                    self.anchors.clear();
                    let value = self.value(event, at, 0)?;
                    // What is wrong with the rest of the document shows at its end.
                    self.next()?;
                    return Ok(Some((value, at)));
                }
            }
        }
    }

    pub fn skip_to_end(&mut self) -> Result<(), ReadError> {
        let mut anchors: HashSet<String> = self.anchors.keys().cloned().collect();
        let mut depth = 0;
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(()),
                (Event::Alias(anchor), at) if !anchors.contains(&anchor) => {
                    return Err(error_at("alias of no anchor", at));
                }
                (Event::Scalar { anchor, .. }, _) => anchors.extend(anchor),
                (Event::Sequence { .. } | Event::Mapping { .. }, at) if depth == MAX_DEPTH => return Err(too_deep(at)),
                (Event::Sequence { anchor } | Event::Mapping { anchor }, _) => {
                    anchors.extend(anchor);
                    depth += 1;
                }
                (Event::CollectionEnd, _) => depth -= 1,
                _ => {}
            }
        }
    }

    fn value(&mut self, event: Event, at: Mark, depth: usize) -> Result<T::Item, ReadError> {
        match self.node(event, at, depth)? {
            Node::Scalar(scalar) => Ok(self.tree.scalar(scalar.into_value().map_err(|why| error_at(why, at))?)?),
            Node::Collection(value) => Ok(value),
        }
    }

    fn node(&mut self, event: Event, at: Mark, depth: usize) -> Result<Node<T::Item>, ReadError> {
        let size_before = self.size;
        let deepest_before = std::mem::replace(&mut self.deepest, depth);
        self.size += 1;
        let (anchor, node) = match event {
            Event::Scalar { text, plain, tag, anchor } => {
                self.size += text.len();
                let may_be_boolean = tag.as_deref().map_or(plain, |tag| tag == "tag:yaml.org,2002:bool");
                let scalar = match old_boolean(&text) {
                    Some(truth) if self.dialect == Dialect::Kubernetes && may_be_boolean => Ok(Scalar::Bool(truth)),
                    _ if self.dialect == Dialect::Settings && is_old_number(&text) => {
                        Scalar::read(&text, false, tag.as_deref())
                    }
                    _ => Scalar::read(&text, plain, tag.as_deref()),
                };
                (anchor, Node::Scalar(scalar.map_err(|why| error_at(why, at))?))
            }
            Event::Alias(anchor) => (None, self.alias(&anchor, at, depth)?),
            Event::Sequence { .. } | Event::Mapping { .. } if depth == MAX_DEPTH => return Err(too_deep(at)),
            Event::Sequence { anchor } => (anchor, Node::Collection(self.sequence(depth + 1)?)),
            Event::Mapping { anchor } => (anchor, Node::Collection(self.mapping(depth + 1)?)),
            _ => return Err(error_at("expected a value", at)),
        };
        if let Some(anchor) = anchor {
            let size = self.size - size_before;
            let height = self.deepest - depth;
            self.tree.charge(ANCHOR_BYTES + anchor.len())?;
            self.anchors.insert(anchor, Anchor { node: node.clone(), size, height });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(node)
    }

    fn alias(&mut self, anchor: &str, at: Mark, depth: usize) -> Result<Node<T::Item>, ReadError> {
        let anchor =
            self.anchors.get(anchor).ok_or_else(|| error_at("alias of no anchor, or of one that it is inside", at))?;
        self.size += anchor.size;
        self.deepest = depth + anchor.height;
        if self.deepest > MAX_DEPTH {
            return Err(too_deep(at));
        }
        if self.size > self.max_size {
            let message = format!("aliases expand to more than {} values and bytes", self.dialect.max_expansion());
            return Err(past_limit(message, at));
        }
        Ok(anchor.node.clone())
    }

    fn sequence(&mut self, depth: usize) -> Result<T::Item, ReadError> {
        self.deepest = depth;
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::CollectionEnd, _) => return Ok(self.tree.sequence(items)?),
                (event, at) => items.push(self.value(event, at, depth)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<T::Item, ReadError> {
        self.deepest = depth;
        let mut members = Vec::new();
        // What each `<<` brings.
        let mut merged: Vec<Vec<[T::Item; 2]>> = Vec::new();
        let mut written = Set::new();
        loop {
            let (event, key_at) = self.next()?;
            let merges = match &event {
                Event::CollectionEnd => break,
                Event::Scalar { text, plain, tag, .. } if tag.as_deref().is_none_or(|tag| tag == "!") => {
                    text == "<<" && *plain
                }
                Event::Scalar { text, tag: Some(tag), .. } => text == "<<" && tag == "tag:yaml.org,2002:merge",
                _ => false,
            };
            let key = match self.node(event, key_at, depth)? {
                Node::Scalar(scalar) => scalar.into_key().map_err(|why| error_at(why, key_at))?,
                Node::Collection(_) => return Err(error_at("a key cannot be a list or a mapping", key_at)),
            };
            if matches!(self.dialect, Dialect::Annotations | Dialect::Settings) && !written.insert(key.clone()) {
                return Err(error_at("duplicate key", key_at));
            }
            let (event, at) = self.next()?;
            if !merges {
                members.push([self.tree.scalar(key)?, self.value(event, at, depth)?]);
            } else if self.dialect == Dialect::Kubernetes {
                // There, merged keys win over the mapping's own keys above the `<<`.
                members.extend(self.merged_members(event, at, depth)?);
            } else {
                merged.push(self.merged_members(event, at, depth)?);
            }
        }
        // The later of two keys wins, so the mapping's own come last, and before them those of the first `<<`.
        members.splice(..0, merged.into_iter().rev().flatten());
        Ok(self.tree.mapping(members)?)
    }

    /// The members that the value of a `<<` stands for. Those of earlier sources come last, so that they win.
    fn merged_members(&mut self, event: Event, at: Mark, depth: usize) -> Result<Vec<[T::Item; 2]>, ReadError> {
        let is_list = matches!(event, Event::Sequence { .. });
        let value = self.value(event, at, depth)?;
        let sources = self.tree.items(&value).filter(|_| is_list).unwrap_or_else(|| vec![value]);
        let not_mapping = || error_at("`<<` takes a mapping or a list of mappings", at);
        let mut members = Vec::new();
        for source in sources.iter().rev() {
            let copied = self.tree.members(source).ok_or_else(not_mapping)?;
            self.tree.charge(size_of_val(copied.as_slice()))?;
            members.extend(copied);
        }
        Ok(members)
    }
}
