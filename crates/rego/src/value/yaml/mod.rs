//! YAML to values, as OPA reads it: YAML 1.2 with anchors and merge keys, and every key made a string.

mod directives;
mod error;
mod events;
mod reader;
mod scalar;
mod tree;

pub use error::YamlError;
pub(crate) use scalar::{Scalar, old_boolean};

use self::reader::{Dialect, Reader};
use self::tree::{Tree, Values, unchecked};
use super::data::{Builder, Reference};
use super::json::SizeCheck;
use super::{Data, PackError, Room, Value};

/// A file of one document; `null` if it has none. OPA would drop a second document, so that is an error here.
pub fn parse(text: &str) -> Result<Value, YamlError> {
    Ok(Reader::new(text, Dialect::Data, &mut unchecked())?.only_document()?.unwrap_or(Value::Null))
}

/// As [`parse`], straight to the packed form. An alias takes no more room than a reference to its anchor.
pub(super) fn pack(text: &str, room: &mut dyn Room) -> Result<Data, PackError<YamlError>> {
    let mut builder = Builder::new(text.len(), room);
    let root = Reader::new(text, Dialect::Data, &mut builder)?.only_document()?;
    Ok(builder.finish(root.unwrap_or(Reference::NULL)))
}

/// As [`parse`], for a configuration file. A repeated key is an error, since it would drop a whole section, and `007`
/// and `1_000` stay text, since they are more likely a token or a label than a number.
pub fn parse_settings(text: &str) -> Result<Value, YamlError> {
    Ok(Reader::new(text, Dialect::Settings, &mut unchecked())?.only_document()?.unwrap_or(Value::Null))
}

/// Every document of a file of Kubernetes objects, but for the empty ones that a stray `---` makes. Kubernetes reads
/// YAML 1.1, so here `privileged: yes` is true, as it would be in a cluster.
pub fn parse_manifests(text: &str) -> Result<Vec<Value>, YamlError> {
    let mut values = unchecked();
    let mut reader = Reader::new(text, Dialect::Kubernetes, &mut values)?;
    let mut documents = Vec::new();
    while let Some((value, _)) = reader.document()? {
        documents.extend((!matches!(value, Value::Null)).then_some(value));
    }
    Ok(documents)
}

/// The first document, which is what `yaml.unmarshal` gives. Only the syntax of the others is checked.
///
/// Merge keys can make a value far larger than its text, so `check` may stop building it. The outer error is the one
/// that `check` gave.
pub fn parse_first_within<E>(text: &str, check: SizeCheck<E>) -> Result<Result<Value, YamlError>, E> {
    let mut stopped = None;
    let parsed = first_document(text, &mut Values(|bytes| check(bytes).map_err(|error| stopped = Some(error)).is_ok()));
    stopped.map_or(Ok(parsed), Err)
}

fn first_document(text: &str, values: &mut impl Tree<Item = Value>) -> Result<Value, YamlError> {
    let mut reader = Reader::new(text, Dialect::Data, values)?;
    let first = reader.document()?;
    reader.skip_to_end()?;
    Ok(first.map_or(Value::Null, |(value, _)| value))
}

/// The first document of a `# METADATA` block, in which a key may not repeat.
pub(crate) fn parse_annotations(text: &str) -> Result<Value, YamlError> {
    Ok(Reader::new(text, Dialect::Annotations, &mut unchecked())?.document()?.map_or(Value::Null, |(value, _)| value))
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
        let parse_first = |text| parse_first_within::<()>(text, &mut |_| Ok(())).unwrap();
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
    fn tag_directives_are_limited_in_number_and_length() {
        let directives =
            |count: usize, end: &str| (0..count).map(|n| format!("%TAG !t{n}! x{end}")).collect::<String>();
        let within = format!("{}--- 1\n...\n", directives(100, "\n"));
        assert_eq!(parse_manifests(&within.repeat(2)).unwrap().len(), 2);
        for past in [directives(101, "\n"), directives(101, "\u{85}"), format!("%TAG ! {}\n", "x".repeat(256))] {
            let error = parse(&format!("{past}--- 1")).unwrap_err();
            assert!(error.past_limit && error.message.contains("%TAG"), "{error}");
        }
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
