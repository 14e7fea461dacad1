//! A time as text, by a layout.

use std::io::Write;

use jiff::civil::DateTime;

use super::layout::{MONTHS, Padding, Piece, Unit, abbreviated, pieces, weekday};
use super::moment::Moment;
use crate::value::Value;
use crate::value::bytes::{from_bytes, to_bytes};

pub(super) fn write(moment: &Moment, layout: &str) -> Value {
    let wall = moment.wall();
    let zone = moment.zone.to_offset_info(moment.instant);
    let offset = zone.offset().seconds();
    let mut text = Vec::with_capacity(layout.len() + 16);
    for piece in pieces(&to_bytes(layout)) {
        match piece {
            Piece::Literal(byte) => text.push(byte),
            Piece::Number(unit, padding) => {
                let number = number(wall, unit);
                let width = unit.width();
                _ = match padding {
                    Padding::Bare => write!(text, "{number}"),
                    Padding::Zeros => write!(text, "{number:0width$}"),
                    Padding::Spaces => write!(text, "{number:width$}"),
                };
            }
            Piece::MonthName { short } => {
                text.extend(abbreviated(MONTHS.get(wall.month() as usize - 1).unwrap_or(&""), short).bytes())
            }
            Piece::Weekday { short } => text.extend(abbreviated(weekday(wall), short).bytes()),
            Piece::Meridiem([morning, afternoon]) => {
                text.extend(if wall.hour() < 12 { morning } else { afternoon }.bytes())
            }
            Piece::Abbreviation => text.extend(zone.abbreviation().bytes()),
            Piece::Offset { zulu: true, .. } if offset == 0 => text.push(b'Z'),
            Piece::Offset { shape, .. } => {
                let size = offset.abs();
                let colon = if shape.contains(':') { ":" } else { "" };
                let full = format!("{:02}{colon}{:02}{colon}{:02}", size / 3600, size / 60 % 60, size % 60);
                text.push(if offset <= -60 { b'-' } else { b'+' });
                text.extend(full.bytes().take(shape.len()));
            }
            Piece::Fraction { mark, digits, trimmed } => {
                let all = format!("{:09}", wall.subsec_nanosecond());
                let kept = all.get(..digits).unwrap_or(&all);
                let kept = if trimmed { kept.trim_end_matches('0') } else { kept };
                text.extend((!kept.is_empty()).then_some(mark).into_iter().chain(kept.bytes()));
            }
        }
    }
    from_bytes(&text)
}

fn number(wall: DateTime, unit: Unit) -> i16 {
    match unit {
        Unit::Year => wall.year(),
        Unit::ShortYear => wall.year() % 100,
        Unit::Month => wall.month().into(),
        Unit::Day => wall.day().into(),
        Unit::DayOfYear => wall.day_of_year(),
        Unit::Hour => wall.hour().into(),
        Unit::Hour12 => ((wall.hour() + 11) % 12 + 1).into(),
        Unit::Minute => wall.minute().into(),
        Unit::Second => wall.second().into(),
    }
}
