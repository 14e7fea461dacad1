//! One operand written by one of Go's verbs.

use std::borrow::Cow;
use std::fmt::Write;
use std::iter::repeat_n;

use num_bigint::{BigInt, Sign};

use crate::builtins::BuiltinError;
use crate::builtins::args::unsupported;
use crate::value::bytes::{count_runes, held, split_at_rune, strict_text, to_bytes};
use crate::value::unicode::is_printable;
use crate::value::{Quoting, quote, shortest_float};

/// The Go value that OPA passes for a Rego value.
pub enum Operand<'a> {
    Integer(i64),
    Big(BigInt),
    Float(f64),
    Text(Cow<'a, str>),
}

impl Operand<'_> {
    fn go_type(&self) -> &'static str {
        match self {
            Self::Integer(_) => "int64",
            Self::Big(_) => "*big.Int",
            Self::Float(_) => "float64",
            Self::Text(_) => "string",
        }
    }
}

#[derive(Default, Clone, Copy, PartialEq)]
pub struct Spec {
    pub left: bool,
    pub width: Option<usize>,
    pub precision: Option<usize>,
    alternate: bool,
    zeros: bool,
    plus: bool,
    space: bool,
}

impl Spec {
    pub fn with_flags(flags: &str) -> Self {
        let [alternate, zeros, plus, left, space] = b"#0+- ".map(|flag| flags.as_bytes().contains(&flag));
        Self { left, alternate, zeros, plus, space, width: None, precision: None }
    }

    pub fn write(self, text: &mut String, verb: char, operand: &Operand) -> Result<(), BuiltinError> {
        // With `%v`, `#` asks for Go's syntax and `+` for field names.
        let bare = Self { alternate: false, plus: false, ..self };
        match (operand, verb) {
            (Operand::Integer(whole), 'd' | 'v') if self == Self::default() => _ = write!(text, "{whole}"),
            (_, 'T') => self.pad(text, self.cut(operand.go_type())),
            (Operand::Text(string), 'v') if self.alternate => bare.quoted(text, string),
            (Operand::Text(string), 's' | 'v') => self.pad(text, self.cut(string)),
            (Operand::Text(string), 'q') => self.quoted(text, string),
            (Operand::Text(string), 'x' | 'X') => self.hex(text, verb, &to_bytes(string)),
            (Operand::Integer(whole), 'v') => bare.integer(text, 'd', &(*whole).into(), false),
            (Operand::Integer(whole), 'd' | 'b' | 'o' | 'O' | 'x' | 'X') => {
                self.integer(text, verb, &(*whole).into(), false)
            }
            (Operand::Integer(code), 'c' | 'q' | 'U') => self.character(text, verb, *code),
            (Operand::Big(_), 'p' | 'w') => return Err(unsupported("sprintf: %p and %w of a large integer")),
            (Operand::Big(whole), 'd' | 'b' | 'o' | 'O' | 'x' | 'X' | 's' | 'v') => {
                self.integer(text, verb, whole, true)
            }
            (Operand::Big(whole), _) => _ = write!(text, "%!{verb}(big.Int={whole})"),
            (Operand::Float(float), 'v') => bare.float(text, 'g', *float),
            (Operand::Float(float), 'e' | 'E' | 'f' | 'F' | 'g' | 'G') => self.float(text, verb, *float),
            (Operand::Float(_), 'b' | 'x' | 'X') => return Err(unsupported("sprintf: %b and %x of a fraction")),
            _ => {
                _ = write!(text, "%!{verb}(");
                if verb == 'w' && self.alternate {
                    _ = write!(text, "{}=", operand.go_type());
                    self.write(text, 'v', operand)?;
                } else {
                    let spec = if verb == 'w' { bare } else { self };
                    spec.write_typed(text, operand)?;
                }
                text.push(')');
            }
        }
        Ok(())
    }

    /// As `int64=1`, for a mistake.
    pub fn write_typed(self, text: &mut String, operand: &Operand) -> Result<(), BuiltinError> {
        _ = write!(text, "{}=", operand.go_type());
        let verb = match operand {
            Operand::Integer(_) | Operand::Big(_) => 'd',
            Operand::Float(_) => 'g',
            Operand::Text(_) => 's',
        };
        self.write(text, verb, operand)
    }

    fn cut(self, string: &str) -> &str {
        self.precision.map_or(string, |kept| split_at_rune(string, kept).0)
    }

    fn pad(self, text: &mut String, body: &str) {
        let missing = self.width.map_or(0, |width| width.saturating_sub(count_runes(body)));
        text.extend(repeat_n(if self.zeros { '0' } else { ' ' }, if self.left { 0 } else { missing }));
        text.push_str(body);
        text.extend(repeat_n(' ', if self.left { missing } else { 0 }));
    }

    fn pad_with_spaces(self, text: &mut String, body: &str) {
        Self { zeros: false, ..self }.pad(text, body);
    }

    /// The width that zeros are to fill, after `taken` other characters.
    fn zero_width(self, taken: usize) -> usize {
        self.width.filter(|_| self.zeros && !self.left).unwrap_or(0).saturating_sub(taken)
    }

    fn sign(self, negative: bool) -> &'static str {
        match (negative, self.plus, self.space) {
            (true, ..) => "-",
            (_, true, _) => "+",
            (.., true) => " ",
            _ => "",
        }
    }

    fn quoted(self, text: &mut String, string: &str) {
        let string = self.cut(string);
        let needs_escape = |letter: char| letter.is_ascii_control() && letter != '\t' || "`\u{FEFF}".contains(letter);
        if self.alternate && !string.contains(needs_escape) && strict_text(string).is_some() {
            return self.pad(text, &format!("`{string}`"));
        }
        let mut body = String::new();
        quote(&mut body, string, Quoting { single: false, ascii_only: self.plus });
        self.pad(text, &body);
    }

    fn hex(self, text: &mut String, verb: char, bytes: &[u8]) {
        let mut body = String::new();
        for (position, byte) in bytes.iter().take(self.precision.unwrap_or(usize::MAX)).enumerate() {
            let gap = if self.space && position > 0 { " " } else { "" };
            let prefix = if self.alternate && (self.space || position == 0) { "0x" } else { "" };
            _ = write!(body, "{gap}{prefix}{byte:02x}");
        }
        self.pad(text, &cased(body, verb));
    }

    fn character(self, text: &mut String, verb: char, code: i64) {
        let letter = u32::try_from(code).ok().and_then(char::from_u32);
        let mut body = held(&letter.unwrap_or(char::REPLACEMENT_CHARACTER).to_string()).into_owned();
        match verb {
            'q' => {
                let letter = std::mem::take(&mut body);
                quote(&mut body, &letter, Quoting { single: true, ascii_only: self.plus });
            }
            'U' => {
                body = format!("U+{}", zero_filled(&format!("{code:04X}"), self.precision.unwrap_or(0)));
                if let Some(letter) = letter.filter(|letter| self.alternate && is_printable(*letter)) {
                    _ = write!(body, " '{letter}'");
                }
                return self.pad_with_spaces(text, &body);
            }
            _ => {}
        }
        self.pad(text, &body);
    }

    fn integer(self, text: &mut String, verb: char, whole: &BigInt, big: bool) {
        if self.precision == Some(0) && whole.sign() == Sign::NoSign {
            return self.pad_with_spaces(text, "");
        }
        let (radix, prefix) = match verb {
            'b' => (2, "0b"),
            'o' | 'O' => (8, "0"),
            'x' | 'X' => (16, "0x"),
            _ => (10, ""),
        };
        let sign = self.sign(whole.sign() == Sign::Minus);
        let always = if verb == 'O' { "0o" } else { "" };
        let prefix = if self.alternate && !(big && verb == 'O') { prefix } else { "" };
        // Only for a large integer does Go count the prefix toward the width.
        let taken = sign.len() + if big { always.len() + prefix.len() } else { 0 };
        let digits =
            zero_filled(&whole.magnitude().to_str_radix(radix), self.precision.unwrap_or(self.zero_width(taken)));
        let prefix = if prefix == "0" && digits.starts_with('0') && !big { "" } else { prefix };
        self.pad_with_spaces(text, &cased(format!("{sign}{always}{prefix}{digits}"), verb));
    }

    fn float(self, text: &mut String, verb: char, float: f64) {
        let size = float.abs();
        let precision = self.precision.unwrap_or(6);
        let mut body = match verb {
            'f' | 'F' => fixed(size, precision),
            'e' | 'E' => scientific(size, precision),
            _ => self.precision.map_or_else(|| shortest_float(size, 6), |digits| general(size, digits.max(1))),
        };
        if self.alternate {
            let exponent = body.split_off(body.find('e').unwrap_or(body.len()));
            let wanted = if matches!(verb, 'g' | 'G') { precision } else { 0 };
            let shown = body.trim_start_matches(['0', '.']).bytes().filter(u8::is_ascii_digit).count();
            let missing = wanted.saturating_sub(shown + usize::from(body == "0"));
            body = format!("{body}{}{}{exponent}", if body.contains('.') { "" } else { "." }, "0".repeat(missing));
        }
        let sign = self.sign(float.is_sign_negative());
        self.pad_with_spaces(text, &cased(format!("{sign}{}", zero_filled(&body, self.zero_width(sign.len()))), verb));
    }
}

fn cased(mut body: String, verb: char) -> String {
    if matches!(verb, 'X' | 'E' | 'G') {
        body.make_ascii_uppercase();
    }
    body
}

fn zero_filled(digits: &str, width: usize) -> String {
    "0".repeat(width.saturating_sub(digits.len())) + digits
}

/// A double's digits are all zero past this many, and Rust's formatter panics on a very large precision.
const EXACT_DIGITS: usize = 1100;

fn fixed(size: f64, precision: usize) -> String {
    format!("{size:.*}{}", precision.min(EXACT_DIGITS), "0".repeat(precision.saturating_sub(EXACT_DIGITS)))
}

fn mantissa_and_exponent(size: f64, precision: usize) -> (String, i64) {
    let text = format!("{size:.*e}", precision.min(EXACT_DIGITS));
    let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
    (mantissa.to_owned() + &"0".repeat(precision.saturating_sub(EXACT_DIGITS)), exponent.parse().unwrap_or(0))
}

fn scientific(size: f64, precision: usize) -> String {
    let (mantissa, exponent) = mantissa_and_exponent(size, precision);
    format!("{mantissa}e{exponent:+03}")
}

fn general(size: f64, digits: usize) -> String {
    let trimmed = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
    };
    let (mantissa, exponent) = mantissa_and_exponent(size, digits - 1);
    match usize::try_from(digits as i64 - 1 - exponent) {
        Ok(decimals) if exponent >= -4 => trimmed(&fixed(size, decimals)),
        _ => format!("{}e{exponent:+03}", trimmed(&mantissa)),
    }
}
