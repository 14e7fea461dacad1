//! What the caller of a policy gives it, and what it reads of the answer.

/// The input that one kind of caller sends, and the decision that it takes.
#[derive(Debug, Clone)]
pub struct Contract {
    /// What messages call the caller.
    pub caller: &'static str,
    /// A [`Shape::Record`].
    pub input: Shape,
    /// The paths under `data` that the caller asks for by default. A rule there is for this caller, whatever it reads.
    pub usual_decisions: &'static [&'static [&'static str]],
    /// Members of the input that are never left out.
    pub always_present: &'static [&'static str],
    /// A rule that reads at or under one of these paths of the input was written for this caller.
    pub signs: &'static [&'static [&'static str]],
    /// A body that reads at or under one of these was written for another caller.
    pub foreign_signs: &'static [&'static [&'static str]],
    /// For a decision that is an object.
    pub decision: DecisionShape,
}

/// What one part of the input can hold.
#[derive(Debug, Clone)]
pub enum Shape {
    /// Free-form.
    Any,
    /// `true` or `false`.
    Boolean,
    /// Any number.
    Number,
    /// A string.
    Text(Spelling),
    /// Always this string.
    Fixed(&'static str),
    /// An array.
    List(Box<Shape>),
    /// An object that has no members but these.
    Record(Vec<(&'static str, Shape)>),
    /// An object with any keys: the shape of its keys, and that of its values.
    Map(Box<Shape>, Box<Shape>),
}

/// What is known of a string.
#[derive(Debug, Clone, Copy)]
pub enum Spelling {
    /// Nothing.
    Free,
    /// It has no capitals.
    LowerCase,
    /// It has no small letters.
    UpperCase,
    /// It is usually one of these, and never a misspelling of one.
    Usual(&'static [&'static str]),
}

/// The keys of a decision.
#[derive(Debug, Clone)]
pub struct DecisionShape {
    /// The key that is `true` for an allow.
    pub verdict: &'static str,
    /// All that are read.
    pub keys: &'static [DecisionKey],
    /// Names under a key that [keeps one value](DecisionKey::keeps_one_value) which make sense only in a denial.
    pub names_for_denials: &'static [&'static str],
}

/// One key that the caller reads.
#[derive(Debug, Clone)]
pub struct DecisionKey {
    /// As it must be spelt.
    pub name: &'static str,
    /// What authors call it by mistake, besides misspellings.
    pub mistaken_for: &'static [&'static str],
    /// It gives values to names, and an allow keeps only the last value of each. This is what to do instead.
    pub keeps_one_value: Option<&'static str>,
}
