//! A pattern as a tree, whichever syntax it was written in.

use super::char_set::CharSet;

/// Fewer alternatives than this are as quickly tried in turn.
const MIN_FACTORED: usize = 8;
const MAX_FACTORING_DEPTH: usize = 8;

pub struct Tree {
    pub root: Node,
    /// The name of each group after the whole match, or an empty one. Go allows a name to repeat.
    pub groups: Vec<Box<str>>,
}

pub enum Node {
    /// Never empty. In any case, it is ASCII and in lower case.
    Text {
        text: String,
        any_case: bool,
    },
    Set(CharSet),
    Look(Look),
    Sequence(Vec<Node>),
    /// The first that leads to a match wins.
    Choice(Vec<Node>),
    Repeat(Repeat, Box<Node>),
    Group(u32, Box<Node>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Look {
    Start,
    End,
    LineStart,
    LineEnd,
    WordEdge,
    NoWordEdge,
}

#[derive(Clone, Copy)]
pub struct Repeat {
    pub min: u32,
    pub max: Option<u32>,
    pub lazy: bool,
}

impl Node {
    pub fn can_be_empty(&self) -> bool {
        match self {
            Self::Text { .. } | Self::Set(_) => false,
            Self::Look(_) => true,
            Self::Sequence(parts) => parts.iter().all(Self::can_be_empty),
            Self::Choice(choices) => choices.iter().any(Self::can_be_empty),
            Self::Repeat(repeat, inner) => repeat.min == 0 || inner.can_be_empty(),
            Self::Group(_, inner) => inner.can_be_empty(),
        }
    }

    /// Whether it surely matches only at the start of the text.
    pub fn is_anchored(&self) -> bool {
        match self {
            Self::Look(look) => *look == Look::Start,
            Self::Sequence(parts) => parts.first().is_some_and(Self::is_anchored),
            Self::Choice(choices) => choices.iter().all(Self::is_anchored),
            Self::Group(_, inner) => inner.is_anchored(),
            _ => false,
        }
    }

    /// Visits parts that every match goes through, none of them a sequence, a group or a repeat.
    pub fn each_required<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        match self {
            Self::Sequence(parts) => parts.iter().for_each(|part| part.each_required(visit)),
            Self::Repeat(Repeat { min: 0, .. }, _) => {}
            Self::Repeat(_, inner) | Self::Group(_, inner) => inner.each_required(visit),
            _ => visit(self),
        }
    }

    /// Gathers a long list of words by their first letters, so that `ab|c|ad` becomes `a(?:b|d)|c`.
    pub fn factor(&mut self) {
        match self {
            Self::Sequence(parts) => parts.iter_mut().for_each(Self::factor),
            Self::Choice(choices) => {
                choices.iter_mut().for_each(Self::factor);
                *choices = factored(std::mem::take(choices), 0);
            }
            Self::Repeat(_, inner) | Self::Group(_, inner) => inner.factor(),
            _ => {}
        }
    }

    fn leading_text(&self) -> Option<(&str, bool)> {
        match self {
            Self::Text { text, any_case } => Some((text, *any_case)),
            Self::Sequence(parts) => parts.first()?.leading_text(),
            _ => None,
        }
    }

    fn cut_leading_text(&mut self, length: usize) {
        match self {
            Self::Text { text, .. } if text.len() > length => _ = text.drain(..length),
            Self::Sequence(parts) => {
                parts.iter_mut().take(1).for_each(|first| first.cut_leading_text(length));
                if matches!(parts.first(), Some(Self::Sequence(nothing)) if nothing.is_empty()) {
                    parts.remove(0);
                }
            }
            _ => *self = Self::Sequence(Vec::new()),
        }
    }
}

fn factored(mut choices: Vec<Node>, depth: usize) -> Vec<Node> {
    if choices.len() < MIN_FACTORED || depth == MAX_FACTORING_DEPTH {
        return choices;
    }
    let case = |node: &Node| node.leading_text().map(|(_, any_case)| any_case);
    let initial = |node: &Node| node.leading_text().map(|(text, any_case)| (text.chars().next(), any_case));
    // Neighbours that start with different letters never both match, so their order does not count.
    choices.chunk_by_mut(|left, right| case(left) == case(right)).for_each(|run| run.sort_by_key(initial));
    let mut gathered = Vec::new();
    let mut rest = choices.into_iter().peekable();
    while let Some(first) = rest.next() {
        let wanted = initial(&first);
        let mut alike = vec![first];
        alike.extend(std::iter::from_fn(|| rest.next_if(|next| wanted.is_some() && initial(next) == wanted)));
        match (alike.iter().filter_map(Node::leading_text).reduce(common_start), alike.len()) {
            (Some((start, any_case)), 2..) => {
                let text = start.to_owned();
                alike.iter_mut().for_each(|choice| choice.cut_leading_text(text.len()));
                let endings = Node::Choice(factored(alike, depth + 1));
                gathered.push(Node::Sequence(vec![Node::Text { text, any_case }, endings]));
            }
            _ => gathered.append(&mut alike),
        }
    }
    gathered
}

fn common_start<'a>((left, any_case): (&'a str, bool), (right, _): (&'a str, bool)) -> (&'a str, bool) {
    let length = left.chars().zip(right.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum();
    (left.split_at(length).0, any_case)
}

/// Builds a sequence, joining letters into texts.
#[derive(Default)]
pub struct Sequence {
    parts: Vec<Node>,
    /// Whether a repeat would apply to the last letter of the last part, and not to all of it.
    ends_in_letter: bool,
}

impl Sequence {
    pub fn push(&mut self, node: Node) {
        self.parts.push(node);
        self.ends_in_letter = false;
    }

    /// A surrogate matches nothing.
    pub fn push_letter(&mut self, code: u32, any_case: bool) {
        let Some(letter) = char::from_u32(code).filter(|letter| letter.is_ascii() || !any_case) else {
            let set = CharSet::of([(code, code)]);
            return self.push(Node::Set(if any_case { set.in_any_case() } else { set }));
        };
        let letter = if any_case { letter.to_ascii_lowercase() } else { letter };
        match self.parts.last_mut() {
            Some(Node::Text { text, any_case: same }) if *same == any_case => text.push(letter),
            _ => {
                let mut text = String::with_capacity(16);
                text.push(letter);
                self.parts.push(Node::Text { text, any_case });
            }
        }
        self.ends_in_letter = true;
    }

    pub fn repeat_last(&mut self, repeat: Repeat) {
        let last = match self.parts.pop() {
            Some(Node::Text { mut text, any_case }) if self.ends_in_letter => {
                let set = CharSet::of(text.pop().map(|letter| (letter.into(), letter.into())));
                if !text.is_empty() {
                    self.parts.push(Node::Text { text, any_case });
                }
                Node::Set(if any_case { set.in_any_case() } else { set })
            }
            Some(last) => last,
            None => return,
        };
        self.push(Node::Repeat(repeat, last.into()));
    }

    pub fn finish(self) -> Node {
        match <[Node; 1]>::try_from(self.parts) {
            Ok([only]) => only,
            Err(parts) => Node::Sequence(parts),
        }
    }

    /// As the last of some alternatives.
    pub fn finish_after(self, mut earlier: Vec<Node>) -> Node {
        if earlier.is_empty() {
            return self.finish();
        }
        earlier.push(self.finish());
        Node::Choice(earlier)
    }
}
