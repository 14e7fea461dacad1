//! Single facts about an encoded CheckRequest. One that is malformed has none of them.

use super::headers;
use super::schema::tag;
use super::wire::Message;

/// Calls `read` on the message that these tags lead to.
fn within<T>(bytes: &[u8], tags: &[usize], read: impl FnOnce(&Message) -> Option<T>) -> Option<T> {
    let message = Message::scan(bytes).ok()?;
    match tags.split_first() {
        Some((tag, rest)) => within(&message.message(*tag).ok()??, rest, read),
        None => read(&message),
    }
}

/// Whether the caller has an identity.
pub fn has_principal(request: &[u8]) -> bool {
    let is_named = |source: &Message| Some(!source.bytes(tag::PRINCIPAL).ok()?.is_empty());
    within(request, &[tag::ATTRIBUTES, tag::SOURCE], is_named) == Some(true)
}

/// `name` is in lower case.
pub fn header(request: &[u8], name: &str) -> Option<String> {
    within(request, &[tag::ATTRIBUTES, tag::REQUEST, tag::HTTP], |http| {
        let [value] = headers::find(http, [name]).ok()?;
        String::from_utf8(value?.into_owned()).ok()
    })
}
