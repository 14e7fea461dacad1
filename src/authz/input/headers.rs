//! A request's headers, however Envoy encodes them: as a map, or as a list under `encode_raw_headers`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use regogate_rego::Value;
use regogate_rego::value::Object;
use regogate_rego::value::bytes::from_bytes;

use super::keys::WantedKeys;
use super::loose;
use super::schema::tag;
use super::wire::{self, MalformedError, Message};

/// Refuses a header that is not text, whether or not the policy reads it.
pub fn check_text(http: &Message) -> Result<(), MalformedError> {
    http.each(tag::HEADERS, |entry| {
        let (name, value) = wire::entry(entry)?;
        if entry.is_ascii() || wire::is_text(name) && wire::is_text(value) { Ok(()) } else { Err(MalformedError) }
    })
}

/// The `headers` member of the input; `None` if the request has none.
pub fn value(http: &Message, keys: &WantedKeys) -> Result<Option<Value>, MalformedError> {
    let mut members = Object::new();
    let any = visit(http, |name, value| {
        if let Some(key) = keys.wanted(name)? {
            members.insert(key, from_bytes(&value));
        }
        Ok(())
    })?;
    Ok(any.then(|| loose(members)))
}

/// The values of the headers with these lower-case names.
pub fn find<'a, const N: usize>(
    http: &Message<'a>,
    names: [&str; N],
) -> Result<[Option<Cow<'a, [u8]>>; N], MalformedError> {
    let mut values = [const { None }; N];
    visit(http, |found, value| {
        if let Some((slot, _)) = values.iter_mut().zip(names).find(|(_, name)| name.as_bytes() == found) {
            *slot = Some(value);
        }
        Ok(())
    })?;
    Ok(values)
}

/// False if there are no headers.
fn visit<'a>(
    http: &Message<'a>,
    mut visit: impl FnMut(&[u8], Cow<'a, [u8]>) -> Result<(), MalformedError>,
) -> Result<bool, MalformedError> {
    if http.has(tag::HEADERS) {
        http.each(tag::HEADERS, |entry| wire::entry(entry).and_then(|(name, value)| visit(name, value.into())))?;
        return Ok(true);
    }
    let Some(list) = http.message(tag::HEADER_MAP)? else { return Ok(false) };
    // Repeated headers are joined as Envoy joins them for the map.
    let mut joined = BTreeMap::<Vec<u8>, Vec<u8>>::new();
    Message::scan(&list)?.each(1, |header| {
        let header = Message::scan(header)?;
        let name = header.bytes(1)?;
        let text = header.bytes(2)?;
        let raw = header.bytes(3)?;
        let value = if raw.is_empty() { text } else { raw };
        let known = joined.entry(name.to_ascii_lowercase());
        known.and_modify(|known| known.extend(b",".iter().chain(value))).or_insert_with(|| value.to_vec());
        Ok(())
    })?;
    let any = !joined.is_empty();
    joined.into_iter().try_for_each(|(name, value)| visit(&name, value.into()))?;
    Ok(any)
}
