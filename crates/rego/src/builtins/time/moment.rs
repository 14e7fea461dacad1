//! A builtin's argument that stands for a time: nanoseconds, alone or with a zone and a layout.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::zone;
use crate::builtins::{Args, BuiltinError, undefined};
use crate::value::Value;

pub struct Moment<'a> {
    pub instant: Timestamp,
    pub zone: TimeZone,
    pub layout: &'a str,
}

impl<'a> Moment<'a> {
    pub fn of(value: &'a Value) -> Result<Self, BuiltinError> {
        let parts = match value {
            Value::Array(parts) => parts.as_slice(),
            alone => std::slice::from_ref(alone),
        };
        let optional = |position| if position < parts.len() { parts.string(position) } else { Ok("") };
        let nanoseconds = match parts.value(0) {
            Value::Number(number) => number.as_i64(),
            _ => None,
        };
        Ok(Self {
            instant: nanoseconds
                .and_then(|nanoseconds| Timestamp::from_nanosecond(nanoseconds.into()).ok())
                .ok_or_else(|| undefined("a time must be a whole number of nanoseconds that fits 64 bits"))?,
            zone: zone::find(optional(1)?).ok_or_else(|| undefined("unknown time zone"))?,
            layout: optional(2)?,
        })
    }

    pub fn wall(&self) -> DateTime {
        self.zone.to_datetime(self.instant)
    }
}
