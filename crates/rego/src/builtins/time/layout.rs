//! Go's layouts, which show how the time `Mon Jan 2 15:04:05 MST 2006` would be written.

use jiff::civil::DateTime;

pub const RFC3339: &str = "2006-01-02T15:04:05Z07:00";

pub const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
#[rustfmt::skip]
pub const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
];

pub fn weekday(wall: DateTime) -> &'static str {
    WEEKDAYS.get(wall.weekday().to_monday_zero_offset() as usize).unwrap_or(&"")
}

/// The layout that OPA knows by this name, or else the name itself.
pub fn named(name: &str) -> &str {
    match name {
        "ANSIC" => "Mon Jan _2 15:04:05 2006",
        "UnixDate" => "Mon Jan _2 15:04:05 MST 2006",
        "RubyDate" => "Mon Jan 02 15:04:05 -0700 2006",
        "RFC822" => "02 Jan 06 15:04 MST",
        "RFC822Z" => "02 Jan 06 15:04 -0700",
        "RFC850" => "Monday, 02-Jan-06 15:04:05 MST",
        "RFC1123" => "Mon, 02 Jan 2006 15:04:05 MST",
        "RFC1123Z" => "Mon, 02 Jan 2006 15:04:05 -0700",
        "RFC3339" => RFC3339,
        "RFC3339Nano" => "2006-01-02T15:04:05.999999999Z07:00",
        layout => layout,
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Year,
    ShortYear,
    Month,
    Day,
    DayOfYear,
    Hour,
    Hour12,
    Minute,
    Second,
}

impl Unit {
    pub fn width(self) -> usize {
        match self {
            Self::Year => 4,
            Self::DayOfYear => 3,
            _ => 2,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Padding {
    Bare,
    Zeros,
    Spaces,
}

#[derive(Clone, Copy)]
pub enum Piece {
    Literal(u8),
    Number(Unit, Padding),
    MonthName {
        short: bool,
    },
    Weekday {
        short: bool,
    },
    /// The words for morning and afternoon.
    Meridiem([&'static str; 2]),
    Abbreviation,
    /// `shape` is what follows the sign, such as `07:00`. With `zulu`, UTC is `Z`.
    Offset {
        shape: &'static str,
        zulu: bool,
    },
    /// With `trimmed`, trailing zeros are left out.
    Fraction {
        mark: u8,
        digits: usize,
        trimmed: bool,
    },
}

/// Of two that start alike, the longer comes first.
const SPELLINGS: &[(&str, Piece)] = {
    use Padding::*;
    use Piece::*;
    use Unit::*;
    &[
        ("2006", Number(Year, Zeros)),
        ("01", Number(Month, Zeros)),
        ("02", Number(Day, Zeros)),
        ("15", Number(Hour, Zeros)),
        ("04", Number(Minute, Zeros)),
        ("05", Number(Second, Zeros)),
        ("03", Number(Hour12, Zeros)),
        ("06", Number(ShortYear, Zeros)),
        ("002", Number(DayOfYear, Zeros)),
        ("1", Number(Month, Bare)),
        ("2", Number(Day, Bare)),
        ("3", Number(Hour12, Bare)),
        ("4", Number(Minute, Bare)),
        ("5", Number(Second, Bare)),
        ("_2", Number(Day, Spaces)),
        ("__2", Number(DayOfYear, Spaces)),
        ("January", MonthName { short: false }),
        ("Jan", MonthName { short: true }),
        ("Monday", Weekday { short: false }),
        ("Mon", Weekday { short: true }),
        ("MST", Abbreviation),
        ("PM", Meridiem(["AM", "PM"])),
        ("pm", Meridiem(["am", "pm"])),
    ]
};

pub fn pieces(mut layout: &[u8]) -> impl Iterator<Item = Piece> + Clone {
    std::iter::from_fn(move || {
        let (length, piece) = field(layout).unwrap_or((1, Piece::Literal(*layout.first()?)));
        layout = layout.get(length..)?;
        Some(piece)
    })
}

/// The field that `layout` starts with, and its length.
fn field(layout: &[u8]) -> Option<(usize, Piece)> {
    match layout {
        [b'_', b'2', b'0', b'0', b'6', ..] => None,
        [sign @ (b'-' | b'Z'), rest @ ..] => {
            let shapes = ["070000", "07:00:00", "0700", "07:00", "07"];
            let shape = shapes.into_iter().find(|shape| rest.starts_with(shape.as_bytes()))?;
            Some((1 + shape.len(), Piece::Offset { shape, zulu: *sign == b'Z' }))
        }
        [mark @ (b'.' | b','), digit @ (b'0' | b'9'), ..] => {
            let digits = layout.iter().skip(1).take_while(|next| *next == digit).count();
            let fraction = Piece::Fraction { mark: *mark, digits, trimmed: *digit == b'9' };
            (!layout.get(1 + digits).is_some_and(u8::is_ascii_digit)).then_some((1 + digits, fraction))
        }
        _ => {
            let (spelling, piece) = SPELLINGS.iter().find(|(spelling, _)| layout.starts_with(spelling.as_bytes()))?;
            let in_a_word = matches!(*spelling, "Jan" | "Mon") && layout.get(3).is_some_and(u8::is_ascii_lowercase);
            (!in_a_word).then_some((spelling.len(), *piece))
        }
    }
}

pub fn abbreviated(name: &str, short: bool) -> &str {
    if short { name.get(..3).unwrap_or(name) } else { name }
}
