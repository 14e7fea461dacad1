//! YAML to values, as OPA reads it: YAML 1.2 with anchors and merge keys, and every key made a string.

mod events;
mod scalar;

use std::collections::{HashMap, HashSet};

pub(crate) use scalar::{Scalar, old_boolean};

use self::events::{Event, Events, Mark};
use self::scalar::is_old_number;
use super::decode::without_bom;
use super::json::MAX_DEPTH;
use super::{Object, Set, Value};

/// How many values and bytes of text aliases may add to a file, beyond ten times its size.
const MAX_ALIAS_EXPANSION: usize = 10_000_000;

/// Why a text is not YAML, or is past a limit.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message} at line {line} column {column}")]
pub struct YamlError {
    /// Never quotes the document.
    pub message: String,
    /// Counted from 1.
    pub line: usize,
    /// Counted from 1.
    pub column: usize,
    /// The document may be valid, but is past a limit of nesting or alias expansion.
    pub past_limit: bool,
}

/// A file of one document; `null` if it has none. OPA would drop a second document, so that is an error here.
pub fn parse(text: &str) -> Result<Value, YamlError> {
    only_document(Reader::new(text, Dialect::Data))
}

/// As [`parse`], for a configuration file. A repeated key is an error, since it would drop a whole section, and `007`
/// and `1_000` stay text, since they are more likely a token or a label than a number.
pub fn parse_settings(text: &str) -> Result<Value, YamlError> {
    only_document(Reader::new(text, Dialect::Settings))
}

fn only_document(mut reader: Reader) -> Result<Value, YamlError> {
    let mut only = None;
    while let Some((value, start)) = reader.document()? {
        if !matches!(value, Value::Null) && only.replace(value).is_some() {
            return Err(error_at("expected one YAML document, but a second starts", start));
        }
    }
    Ok(only.unwrap_or(Value::Null))
}

/// Every document of a file of Kubernetes objects, but for the empty ones that a stray `---` makes. Kubernetes reads
/// YAML 1.1, so here `privileged: yes` is true, as it would be in a cluster.
pub fn parse_manifests(text: &str) -> Result<Vec<Value>, YamlError> {
    let mut reader = Reader::new(text, Dialect::Kubernetes);
    let mut documents = Vec::new();
    while let Some((value, _)) = reader.document()? {
        documents.extend((!matches!(value, Value::Null)).then_some(value));
    }
    Ok(documents)
}

/// The first document, which is what `yaml.unmarshal` gives. Only the syntax of the others is checked.
pub fn parse_first(text: &str) -> Result<Value, YamlError> {
    let mut reader = Reader::new(text, Dialect::Data);
    let first = reader.document()?;
    reader.skip_to_end()?;
    Ok(first.map_or(Value::Null, |(value, _)| value))
}

/// The first document of a `# METADATA` block, in which a key may not repeat.
pub(crate) fn parse_annotations(text: &str) -> Result<Value, YamlError> {
    let mut reader = Reader::new(text, Dialect::Annotations);
    Ok(reader.document()?.map_or(Value::Null, |(value, _)| value))
}

fn error_at(message: &str, at: Mark) -> YamlError {
    YamlError { message: message.into(), line: at.line, column: at.column, past_limit: false }
}

fn too_deep(at: Mark) -> YamlError {
    YamlError { past_limit: true, ..error_at(&format!("nested more than {MAX_DEPTH} levels deep"), at) }
}

/// Scalars keep their YAML type until it is known whether they are a key or a value.
#[derive(Clone)]
enum Node {
    Scalar(Scalar),
    Collection(Value),
}

struct Anchor {
    node: Node,
    size: usize,
    height: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Data,
    Kubernetes,
    Annotations,
    Settings,
}

struct Reader<'a> {
    events: Events<'a>,
    dialect: Dialect,
    anchors: HashMap<String, Anchor>,
    /// Values and bytes of text read so far, with aliases written out.
    size: usize,
    max_size: usize,
    /// The greatest depth reached inside the node being read.
    deepest: usize,
}

impl<'a> Reader<'a> {
    fn new(text: &'a str, dialect: Dialect) -> Self {
        Self {
            events: Events::new(without_bom(text)),
            dialect,
            anchors: HashMap::new(),
            size: 0,
            max_size: text.len().saturating_mul(10).saturating_add(MAX_ALIAS_EXPANSION),
            deepest: 0,
        }
    }

    fn next(&mut self) -> Result<(Event, Mark), YamlError> {
        self.events.next().map_err(|(message, at)| error_at(&message, at))
    }

    fn document(&mut self) -> Result<Option<(Value, Mark)>, YamlError> {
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

    fn skip_to_end(&mut self) -> Result<(), YamlError> {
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

    fn value(&mut self, event: Event, at: Mark, depth: usize) -> Result<Value, YamlError> {
        match self.node(event, at, depth)? {
            Node::Scalar(scalar) => scalar.into_value().map_err(|why| error_at(why, at)),
            Node::Collection(value) => Ok(value),
        }
    }

    fn node(&mut self, event: Event, at: Mark, depth: usize) -> Result<Node, YamlError> {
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
            self.anchors.insert(anchor, Anchor { node: node.clone(), size, height });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(node)
    }

    fn alias(&mut self, anchor: &str, at: Mark, depth: usize) -> Result<Node, YamlError> {
        let anchor =
            self.anchors.get(anchor).ok_or_else(|| error_at("alias of no anchor, or of one that it is inside", at))?;
        self.size += anchor.size;
        self.deepest = depth + anchor.height;
        if self.deepest > MAX_DEPTH {
            return Err(too_deep(at));
        }
        if self.size > self.max_size {
            let message = format!("aliases expand to more than {MAX_ALIAS_EXPANSION} values and bytes");
            return Err(YamlError { past_limit: true, ..error_at(&message, at) });
        }
        Ok(anchor.node.clone())
    }

    fn sequence(&mut self, depth: usize) -> Result<Value, YamlError> {
        self.deepest = depth;
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::CollectionEnd, _) => return Ok(Value::from(items)),
                (event, at) => items.push(self.value(event, at, depth)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Value, YamlError> {
        self.deepest = depth;
        let mut members = Object::new();
        let mut written = Set::new();
        loop {
            let (event, key_at) = self.next()?;
            let merges = match &event {
                Event::CollectionEnd => return Ok(members.into_value()),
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
            let is_list = matches!(event, Event::Sequence { .. });
            let value = self.value(event, at, depth)?;
            if !merges {
                members.insert(key, value);
                continue;
            }
            let sources = match &value {
                Value::Array(sources) if is_list => sources.as_slice(),
                single => std::slice::from_ref(single),
            };
            // Earlier sources win.
            let mut merged = Object::new();
            for source in sources.iter().rev() {
                let Value::Object(source) = source else {
                    return Err(error_at("`<<` takes a mapping or a list of mappings", at));
                };
                merged.extend(source.iter().map(|(key, value)| (key.clone(), value.clone())));
            }
            // The mapping's own keys win too, but in Kubernetes not those above the `<<`.
            for (key, value) in merged.iter() {
                if self.dialect == Dialect::Kubernetes || !members.contains_key(key) {
                    members.insert(key.clone(), value.clone());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::json;
    use super::*;

    fn read(text: &str) -> String {
        json::to_string(&parse(text).unwrap())
    }

    #[test]
    fn scalars_are_read_as_in_opa() {
        assert_eq!(
            read("[NO, on, True, ~, 017, 0x1f, 1_000, 1e3, .5, 09, 1:30, 2001-01-01, !!str 1, !!binary aGk=]"),
            r#"["NO","on",true,null,15,31,1000,1000,0.5,9,"1:30","2001-01-01","1","hi"]"#
        );
        assert_eq!(read("1: a\non: b\n1.5: c\nd:\n"), r#"{"1":"a","1.5":"c","d":null,"on":"b"}"#);
    }

    #[test]
    fn reads_anchors_merges_bom_and_crlf() {
        let text = "\u{FEFF}a: &a {x: 1, z: 1}\r\nb:\r\n  <<: [*a, {x: 2, w: 2}]\r\n  z: |\r\n    t\r\n";
        assert_eq!(read(text), r#"{"a":{"x":1,"z":1},"b":{"w":2,"x":1,"z":"t\n"}}"#);
    }

    #[test]
    fn own_keys_win_over_merged_ones_wherever_they_stand() {
        assert_eq!(read("{a: 1, <<: {a: 2, b: 2}, <<: {b: 3, c: 3}}"), r#"{"a":1,"b":2,"c":3}"#);
    }

    #[test]
    fn manifests_are_read_as_kubernetes_reads_them() {
        let documents = parse_manifests("{a: 1, <<: [{a: yes}, {a: 3}], b: 'no', c: Off}").unwrap();
        assert_eq!(json::to_string(&documents.into()), r#"[{"a":true,"b":"no","c":false}]"#);
    }

    #[test]
    fn what_follows_the_first_document_must_be_yaml() {
        assert!(parse_first("  a:\nb: 1").is_err());
        assert_eq!(parse_first("1\n---\n.inf"), Ok(1.into()));
    }

    #[test]
    fn quotes_and_brackets_need_no_indentation() {
        let text = "a:\n  b: \"one\ntwo\"# note\n  c: [\n  x,\n{k: 1\n}]\n  d: |\n    end";
        assert_eq!(read(text), r#"{"a":{"b":"one two","c":["x",{"k":1}],"d":"end"}}"#);
    }

    #[test]
    fn an_error_has_its_place() {
        for (text, place) in [("a: 1\nb: c: d\n", (2, 5)), ("a: 1\né: \x07", (2, 4))] {
            let error = parse(text).unwrap_err();
            assert_eq!((error.line, error.column), place, "{error}");
        }
    }

    #[test]
    fn no_document_is_lost() {
        assert_eq!(parse("a: 1\n---\nb: 2\n").unwrap_err().line, 3);
        assert_eq!(read("---\n# note\n---\na: 1\n---\n"), r#"{"a":1}"#);
        assert_eq!(parse_manifests("a: 1\n---\n---\nb: 2\n").unwrap().len(), 2);
        assert_eq!(read(""), "null");
    }

    #[test]
    fn refuses_what_is_past_a_limit() {
        for deep in ["[".repeat(100_000), "- ".repeat(100_000)] {
            assert!(parse(&deep).unwrap_err().past_limit);
        }
        let chain = |width: usize, length: usize| {
            let links = (1..length).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(width)));
            format!("a0: &a0 x\n{}", links.collect::<String>())
        };
        assert!(parse(&chain(10, 10)).unwrap_err().message.contains("aliases expand"));
        assert!(parse(&chain(1, 300)).unwrap_err().message.contains("nested"));
        assert!(parse("&a [*a]").is_err());
    }
}
