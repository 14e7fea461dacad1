//! `time.*`. A time is nanoseconds since 1970 in 64 bits, alone or in an array with a zone and a layout.

pub(super) mod duration;
mod layout;
mod moment;
pub(super) mod read;
mod write;
mod zone;

use jiff::civil::{Date, DateTime};
use jiff::{SignedDuration, Timestamp};
pub(super) use layout::RFC3339;
use moment::Moment;

use super::args::{Args, undefined};
use super::{BuiltinResult, BuiltinTable, Context};
use crate::value::Value;
use crate::value::bytes::to_bytes;

pub(super) const TABLE: BuiltinTable = &[
    ("time.add_date", add_date),
    ("time.clock", |_, args| Ok(numbers(&clock(Moment::of(args.value(0))?.wall())))),
    ("time.date", |_, args| Ok(numbers(&date(Moment::of(args.value(0))?.wall())))),
    ("time.diff", difference),
    ("time.format", format),
    ("time.now_ns", |context, _| Ok(context.now_ns().into())),
    ("time.parse_duration_ns", parse_duration),
    ("time.parse_ns", |_, args| parse(layout::named(args.string(0)?), args.string(1)?)),
    ("time.parse_rfc3339_ns", |_, args| parse(RFC3339, args.string(0)?)),
    ("time.weekday", |_, args| Ok(layout::weekday(Moment::of(args.value(0))?.wall()).into())),
];

fn date(wall: DateTime) -> [i64; 3] {
    [wall.year().into(), wall.month().into(), wall.day().into()]
}

fn clock(wall: DateTime) -> [i64; 3] {
    [wall.hour(), wall.minute(), wall.second()].map(i64::from)
}

fn numbers(numbers: &[i64]) -> Value {
    numbers.iter().copied().map(Value::from).collect::<Vec<_>>().into()
}

fn nanoseconds(since_1970: Option<SignedDuration>) -> BuiltinResult {
    let fitting = since_1970.and_then(|since| i64::try_from(since.as_nanos()).ok());
    fitting.map(Value::from).ok_or_else(|| undefined("not a time, or outside the valid range"))
}

fn parse(layout: &str, text: &str) -> BuiltinResult {
    nanoseconds(read::read(&to_bytes(layout), &to_bytes(text)))
}

fn parse_duration(_: &Context, args: &[Value]) -> BuiltinResult {
    duration::with_days(args.string(0)?).map(Value::from).ok_or_else(|| undefined("invalid duration"))
}

/// `instant` in UTC, by one of Go's layouts.
pub fn format_time(instant: Timestamp, layout: &str) -> String {
    let written = write::write(&Moment { instant, zone: jiff::tz::TimeZone::UTC, layout }, layout);
    crate::value::as_str(&written).unwrap_or_default().into()
}

fn format(context: &Context, args: &[Value]) -> BuiltinResult {
    let moment = Moment::of(args.value(0))?;
    context.reserve(moment.layout.len() * 2)?;
    Ok(write::write(&moment, layout::named(if moment.layout.is_empty() { "RFC3339Nano" } else { moment.layout })))
}

/// Days that a month lacks run on into the next: a month after 31 January is in March.
fn add_date(_: &Context, args: &[Value]) -> BuiltinResult {
    let moment = Moment::of(args.value(0))?;
    let years = args.integer(1)?;
    let months = args.integer(2)?;
    let days = args.integer(3)?;
    let wall = moment.wall();
    let [year, month, day] = date(wall);
    let moved = || {
        let month = year.checked_add(years)?.checked_mul(12)?.checked_add(month - 1)?.checked_add(months)?;
        let first = Date::new(month.div_euclid(12).try_into().ok()?, month.rem_euclid(12) as i8 + 1, 1).ok()?;
        let days = SignedDuration::from_secs(days.checked_add(day - 1)?.checked_mul(86_400)?);
        zone::instant(&moment.zone, first.to_datetime(wall.time()).checked_add(days).ok()?)
    };
    nanoseconds(moved().map(Timestamp::as_duration))
}

/// Years, months, days, hours, minutes and seconds between the two, on the first one's clock.
fn difference(_: &Context, args: &[Value]) -> BuiltinResult {
    let first = Moment::of(args.value(0))?;
    let second = Moment::of(args.value(1))?;
    let early = first.zone.to_datetime(first.instant.min(second.instant));
    let late = first.zone.to_datetime(first.instant.max(second.instant));
    // Subtracts field by field from the seconds up, borrowing from the next field as in long subtraction.
    let fields = |wall| date(wall).into_iter().chain(clock(wall)).rev();
    let sizes = [60, 60, 24, early.days_in_month().into(), 12, 0];
    let mut borrowed = 0;
    let mut parts: Vec<i64> = (fields(late).zip(fields(early)).zip(sizes))
        .map(|((late, early), size)| {
            let part = late - early - borrowed;
            borrowed = i64::from(part < 0);
            part + borrowed * size
        })
        .collect();
    parts.reverse();
    Ok(numbers(&parts))
}
