//! JSON straight to the packed form, with the results and errors of [`json::parse`].

use jiter::{Jiter, JiterError, Peek};

use super::{Builder, Data, NoRoomError, PackError, Reference, Room};
use crate::value::bytes::held;
use crate::value::json::{self, JsonError, MAX_DEPTH, without_lone_surrogates};
use crate::value::{Value, parse_number};

pub fn pack(text: &[u8], room: &mut dyn Room) -> Result<Data, PackError<JsonError>> {
    let packed = pack_exactly(text, room);
    // Half a surrogate pair is rare, and mending it takes a copy of the text.
    if !matches!(&packed, Err(PackError::Invalid(error)) if error.message.contains("hex escape")) {
        return packed;
    } else if !room.allows(0, text.len()) {
        return Err(PackError::TooLarge);
    }
    without_lone_surrogates(text).map_or(packed, |mended| pack_exactly(&mended, room))
}

fn pack_exactly(text: &[u8], room: &mut dyn Room) -> Result<Data, PackError<JsonError>> {
    let mut reader = Reader { tokens: Jiter::new(text), builder: Builder::new(text.len(), room), pending: Vec::new() };
    match reader.document() {
        Ok(root) => Ok(reader.builder.finish(root)),
        Err(ReadError::NoRoom(error)) => Err(error.into()),
        Err(ReadError::Invalid { message, offset }) => {
            let position = reader.tokens.error_position(offset);
            Err(PackError::Invalid(JsonError { message, line: position.line, column: position.column }))
        }
    }
}

enum ReadError {
    Invalid { message: String, offset: usize },
    NoRoom(NoRoomError),
}

impl From<JiterError> for ReadError {
    fn from(error: JiterError) -> Self {
        Self::Invalid { message: error.error_type.to_string(), offset: error.index }
    }
}

impl From<NoRoomError> for ReadError {
    fn from(error: NoRoomError) -> Self {
        Self::NoRoom(error)
    }
}

struct Reader<'a> {
    tokens: Jiter<'a>,
    builder: Builder<'a>,
    /// The items, keys and values of every collection that has begun and not ended, outermost first.
    pending: Vec<Reference>,
}

impl Reader<'_> {
    fn document(&mut self) -> Result<Reference, ReadError> {
        let first = self.tokens.peek()?;
        let root = self.value(first, 0)?;
        self.tokens.finish()?;
        Ok(root)
    }

    fn value(&mut self, first: Peek, depth: usize) -> Result<Reference, ReadError> {
        let offset = self.tokens.current_index();
        let invalid = |message: String| ReadError::Invalid { message, offset };
        let scalar = match first {
            Peek::String => return Ok(self.builder.string(&held(self.tokens.known_str()?))?),
            Peek::Array | Peek::Object if depth == MAX_DEPTH => {
                return Err(invalid(format!("nested more than {MAX_DEPTH} levels deep")));
            }
            Peek::Array => return self.array(depth + 1),
            Peek::Object => return self.object(depth + 1),
            Peek::Null => self.tokens.known_null().map(|()| Value::Null)?,
            Peek::True | Peek::False => Value::Bool(self.tokens.known_bool(first)?),
            _ if first.is_num() => {
                let digits = self.tokens.known_number_bytes(first)?;
                match str::from_utf8(digits).ok().and_then(parse_number) {
                    Some(number) => number,
                    // It says which limit the number is past.
                    None => json::parse(digits).map_err(|error| invalid(error.message))?,
                }
            }
            _ => return Err(invalid("expected value".into())),
        };
        Ok(self.builder.scalar(scalar)?)
    }

    fn array(&mut self, depth: usize) -> Result<Reference, ReadError> {
        let start = self.pending.len();
        let mut next = self.tokens.known_array()?;
        while let Some(first) = next {
            let item = self.value(first, depth)?;
            self.pending.push(item);
            next = self.tokens.array_step()?;
        }
        let array = self.builder.array(self.pending.split_at(start).1)?;
        self.pending.truncate(start);
        Ok(array)
    }

    fn object(&mut self, depth: usize) -> Result<Reference, ReadError> {
        let start = self.pending.len();
        let mut next = self.tokens.known_object()?;
        while let Some(key) = next {
            let key = self.builder.string(&held(key))?;
            let first = self.tokens.peek()?;
            let value = self.value(first, depth)?;
            self.pending.extend([key, value]);
            next = self.tokens.next_key()?;
        }
        let (members, _) = self.pending.split_at_mut(start).1.as_chunks_mut();
        let object = self.builder.object(members)?;
        self.pending.truncate(start);
        Ok(object)
    }
}
