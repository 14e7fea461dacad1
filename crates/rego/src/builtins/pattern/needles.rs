//! Texts without which a pattern cannot match, for an index over many patterns.

use super::char_set::FOLDED_INTO_ASCII;
use super::syntax::Syntax;
use super::tree::Node;

/// A longer text is no better at telling patterns apart, and makes an index larger.
const MAX_NEEDLE_BYTES: usize = 48;

/// Every match has at least one of these, once both are [`folded`]. None is empty.
pub type Needles = Vec<String>;

/// The text in one case, such that what matches under `(?i)` in ASCII is equal.
pub fn folded(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let inside = |letter| FOLDED_INTO_ASCII.into_iter().find(|(_, outside)| *outside == letter);
    text.chars().map(|letter| inside(letter).map_or(letter.to_ascii_lowercase(), |(byte, _)| byte.into())).collect()
}

/// Conditions that each hold for every match. There are none for a pattern that cannot be read.
pub fn of_pattern(syntax: &Syntax, source: &str) -> Vec<Needles> {
    syntax.parse(source).map(|tree| of_node(&tree.root)).unwrap_or_default()
}

/// The same for a text that is searched for as it stands.
pub fn of_text(text: &str) -> Vec<Needles> {
    let text = folded(text);
    let ends = match text.len() {
        0 => Vec::new(),
        1..=MAX_NEEDLE_BYTES => vec![text],
        length => {
            let (head, _) = text.split_at(text.floor_char_boundary(MAX_NEEDLE_BYTES));
            let (_, tail) = text.split_at(text.ceil_char_boundary(length - MAX_NEEDLE_BYTES));
            vec![head.into(), tail.into()]
        }
    };
    ends.into_iter().map(|end| vec![end]).collect()
}

pub fn shortest(needles: &Needles) -> usize {
    needles.iter().map(String::len).min().unwrap_or(0)
}

fn of_node(node: &Node) -> Vec<Needles> {
    let mut conditions = Vec::new();
    node.each_required(&mut |part| match part {
        Node::Text { text, .. } => conditions.extend(of_text(text)),
        Node::Choice(choices) => {
            let each = choices.iter().map(|choice| of_node(choice).into_iter().max_by_key(shortest));
            conditions.extend(each.collect::<Option<Vec<_>>>().map(|each| each.concat()));
        }
        _ => {}
    });
    conditions
}
