//! A time from text, by a layout, taking just what Go takes.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};

use super::layout::{MONTHS, Padding, Piece, Unit, WEEKDAYS, abbreviated, pieces};
use super::zone;

/// The time since 1970, or `None` if the text does not fit the layout.
pub fn read(layout: &[u8], text: &[u8]) -> Option<SignedDuration> {
    let mut reader = Reader { rest: text, ..Reader::default() };
    let mut pieces = pieces(layout);
    let mut after_space = false;
    while let Some(piece) = pieces.next() {
        let is_space = matches!(piece, Piece::Literal(b' '));
        if !(is_space && after_space) {
            reader.piece(piece)?;
        }
        after_space = is_space;
        // Seconds may have a fraction that the layout does not mention.
        if matches!(piece, Piece::Number(Unit::Second, _)) {
            let next_field = pieces.clone().find(|next| !matches!(next, Piece::Literal(_)));
            if !matches!(next_field, Some(Piece::Fraction { .. })) {
                reader.optional_fraction()?;
            }
        }
    }
    reader.rest.is_empty().then(|| reader.since_1970())?
}

#[derive(Default)]
struct Reader<'a> {
    rest: &'a [u8],
    year: i16,
    month: Option<i8>,
    day: Option<i8>,
    day_of_year: Option<i16>,
    hour: i8,
    minute: i8,
    second: i8,
    nanosecond: i32,
    morning: bool,
    afternoon: bool,
    utc: bool,
    offset: Option<i32>,
    abbreviation: Option<&'a [u8]>,
}

fn integer<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

fn count_leading(text: &[u8], of: fn(&u8) -> bool) -> usize {
    text.iter().take_while(|byte| of(byte)).count()
}

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..length)
    }

    fn eat(&mut self, word: &[u8]) -> bool {
        self.rest.starts_with(word) && self.take(word.len()).is_some()
    }

    fn digits(&mut self, least: usize, most: usize) -> Option<i16> {
        let length = count_leading(self.rest.get(..most).unwrap_or(self.rest), u8::is_ascii_digit);
        integer(self.take(length).filter(|_| length >= least)?)
    }

    /// Its position among `names`, from 1.
    fn name(&mut self, names: &[&str], short: bool) -> Option<i8> {
        let starts =
            |name: &str| self.rest.get(..name.len()).is_some_and(|it| it.eq_ignore_ascii_case(name.as_bytes()));
        let (position, name) =
            (1..).zip(names.iter().map(|name| abbreviated(name, short))).find(|(_, name)| starts(name))?;
        self.take(name.len()).map(|_| position)
    }

    fn piece(&mut self, piece: Piece) -> Option<()> {
        match piece {
            Piece::Literal(b' ') if self.rest.is_empty() => {}
            Piece::Literal(b' ') => {
                _ = self.take(count_leading(self.rest, |byte| *byte == b' ')).filter(|it| !it.is_empty())?
            }
            Piece::Literal(byte) => self.eat(&[byte]).then_some(())?,
            Piece::Number(unit, padding) => self.number(unit, padding)?,
            Piece::MonthName { short } => self.month = Some(self.name(&MONTHS, short)?),
            Piece::Weekday { short } => _ = self.name(&WEEKDAYS, short)?,
            Piece::Meridiem([morning, _]) if self.eat(morning.as_bytes()) => self.morning = true,
            Piece::Meridiem([_, afternoon]) => self.afternoon = self.eat(afternoon.as_bytes()).then_some(true)?,
            Piece::Abbreviation if self.eat(b"UTC") => self.utc = true,
            Piece::Abbreviation => self.abbreviation = Some(self.take(abbreviation_length(self.rest)?)?),
            Piece::Offset { zulu: true, .. } if self.eat(b"Z") => self.utc = true,
            Piece::Offset { shape, .. } => self.offset = Some(self.offset(shape)?),
            Piece::Fraction { trimmed: true, .. } => self.optional_fraction()?,
            Piece::Fraction { digits, .. } => self.fraction(digits)?,
        }
        Some(())
    }

    fn number(&mut self, unit: Unit, padding: Padding) -> Option<()> {
        let width = unit.width();
        if padding == Padding::Spaces {
            (1..width).for_each(|_| _ = self.eat(b" "));
        }
        let number = match unit {
            Unit::ShortYear => integer(self.take(2)?)?,
            _ if padding == Padding::Zeros && unit != Unit::Hour => self.digits(width, width)?,
            _ => self.digits(1, width)?,
        };
        let within = |range: std::ops::RangeInclusive<i16>| range.contains(&number).then_some(number as i8);
        match unit {
            Unit::Year => self.year = number,
            Unit::ShortYear => self.year = number + if number >= 69 { 1900 } else { 2000 },
            Unit::Month => self.month = Some(within(1..=12)?),
            Unit::Day => self.day = Some(within(0..=99)?),
            Unit::DayOfYear => self.day_of_year = Some(number),
            Unit::Hour => self.hour = within(0..=23)?,
            Unit::Hour12 => self.hour = within(0..=12)?,
            Unit::Minute => self.minute = within(0..=59)?,
            Unit::Second => self.second = within(0..=59)?,
        }
        Some(())
    }

    fn optional_fraction(&mut self) -> Option<()> {
        match self.rest {
            [b'.' | b',', digits @ ..] if digits.first().is_some_and(u8::is_ascii_digit) => {
                self.fraction(count_leading(digits, u8::is_ascii_digit))
            }
            _ => Some(()),
        }
    }

    fn fraction(&mut self, length: usize) -> Option<()> {
        let [b'.' | b',', digits @ ..] = self.take(1 + length)? else { return None };
        let digits = digits.get(..9).unwrap_or(digits);
        self.nanosecond = integer::<i32>(digits).filter(|number| *number >= 0)? * 10i32.pow(9 - digits.len() as u32);
        Some(())
    }

    fn offset(&mut self, shape: &str) -> Option<i32> {
        let sign = if self.eat(b"-") { -1 } else { self.eat(b"+").then_some(1)? };
        let mut seconds = 0;
        // Hours, minutes and seconds, as far as the shape has two digits for them.
        let fields = shape.matches(char::is_numeric).count() / 2;
        for (unit, most) in [(3600, 24), (60, 60), (1, 60)].into_iter().take(fields) {
            if unit < 3600 && shape.contains(':') && !self.eat(b":") {
                return None;
            }
            seconds += unit * i32::from(self.digits(2, 2).filter(|number| *number <= most)?);
        }
        Some(sign * seconds)
    }

    fn date(&self) -> Option<Date> {
        let Some(day_of_year) = self.day_of_year else {
            return Date::new(self.year, self.month.unwrap_or(1), self.day.unwrap_or(1)).ok();
        };
        let date = Date::new(self.year, 1, 1).ok()?.with().day_of_year(day_of_year).build().ok()?;
        let month_agrees = self.month.is_none_or(|month| month == date.month());
        let day_agrees = self.day.is_none_or(|day| day == date.day());
        (month_agrees && day_agrees).then_some(date)
    }

    fn since_1970(&self) -> Option<SignedDuration> {
        let hour = match self.hour {
            hour @ ..12 if self.afternoon => hour + 12,
            12 if self.morning => 0,
            hour => hour,
        };
        let wall = self.date()?.to_datetime(Time::new(hour, self.minute, self.second, self.nanosecond).ok()?);
        // As in Go, an abbreviation that the local zone does not use means UTC.
        let offset = self.offset.or_else(|| zone::local_offset(self.abbreviation?, wall)).filter(|_| !self.utc);
        let epoch = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
        Some(wall.duration_since(epoch) - SignedDuration::from_secs(offset.unwrap_or(0).into()))
    }
}

/// How much of `text` looks like a zone's abbreviation.
fn abbreviation_length(text: &[u8]) -> Option<usize> {
    let signed_hours = |text: &[u8]| {
        let [b'+' | b'-', digits @ ..] = text else { return None };
        let length = count_leading(digits, u8::is_ascii_digit);
        (integer::<u8>(digits.get(..length)?)? <= 23).then_some(1 + length)
    };
    match text {
        [] | [_] | [_, _] => None,
        [b'C', b'h', b'S', b'T', ..] | [b'M', b'e', b'S', b'T', ..] => Some(4),
        [b'G', b'M', b'T', rest @ ..] => Some(3 + signed_hours(rest).unwrap_or(0)),
        [b'+' | b'-', ..] => signed_hours(text),
        _ => match text.get(..count_leading(text, u8::is_ascii_uppercase))? {
            name @ ([_, _, _] | [_, _, _, b'T'] | [_, _, _, _, b'T'] | b"WITA") => Some(name.len()),
            _ => None,
        },
    }
}
