//! What a denial's line says of the request.

use prost::encoding::decode_varint;
use regogate_runtime::audit::SecretDetector;

/// What is kept of each text until its line is written.
const MAX_BYTES: usize = 2048;

/// The fields of an encoded CheckRequest, by their numbers in `attribute_context.proto`. Those that it lacks, or that
/// come after a malformed part, are empty.
///
/// Every denial is read for these on the request path, so this passes over the headers and builds nothing.
#[derive(Default)]
pub struct RequestFacts<'a> {
    pub principal: &'a [u8],
    pub method: &'a [u8],
    pub path: &'a [u8],
    /// Of all its headers together.
    pub header_bytes: usize,
    source_address: &'a [u8],
    destination: &'a [u8],
    http: Option<&'a [u8]>,
}

/// Visits each field's number with its bytes. Those of a varint are its encoding.
#[inline]
fn each_field<'a>(mut rest: &'a [u8], mut visit: impl FnMut(u64, &'a [u8])) -> Option<()> {
    while !rest.is_empty() {
        let key = varint(&mut rest)?;
        let length = match key & 7 {
            0 => rest.iter().position(|byte| *byte < 0x80)? + 1,
            2 => usize::try_from(varint(&mut rest)?).ok()?,
            _ => return None,
        };
        visit(key >> 3, rest.split_off(..length)?);
    }
    Some(())
}

#[inline]
fn varint(rest: &mut &[u8]) -> Option<u64> {
    match rest.split_first()? {
        (&small @ ..0x80, after) => {
            *rest = after;
            Some(small.into())
        }
        _ => decode_varint(rest).ok(),
    }
}

/// The field that these numbers lead to.
fn field<'a>(message: &'a [u8], numbers: &[u64]) -> &'a [u8] {
    numbers.iter().fold(message, |message, wanted| {
        let mut found: &[u8] = &[];
        each_field(message, |number, bytes| found = if number == *wanted { bytes } else { found });
        found
    })
}

impl<'a> RequestFacts<'a> {
    pub fn read(request: &'a [u8]) -> Self {
        let mut facts = Self::default();
        // A forwarded identity comes in a second copy of the attributes.
        each_field(request, |_, attributes| {
            each_field(attributes, |number, bytes| match number {
                1 => facts.read_source(bytes),
                2 => facts.destination = bytes,
                4 => facts.read_http(field(bytes, &[2])),
                _ => {}
            });
        });
        facts
    }

    fn read_source(&mut self, peer: &'a [u8]) {
        each_field(peer, |number, bytes| match number {
            1 => self.source_address = bytes,
            4 => self.principal = bytes,
            _ => {}
        });
    }

    fn read_http(&mut self, http: &'a [u8]) {
        self.http = Some(http);
        each_field(http, |number, bytes| match number {
            2 => self.method = bytes,
            3 | 13 => self.header_bytes += bytes.len(),
            4 => self.path = bytes,
            _ => {}
        });
    }

    /// The destination's port, if the Check is about a TCP connection and not an HTTP request.
    pub fn tcp_port(&self) -> Option<u64> {
        if self.http.is_some() {
            return None;
        }
        // Peer.address.socket_address.port_value
        varint(&mut field(self.destination, &[1, 1, 3]))
    }
}

/// The same, for a line that is written once the request has gone.
pub struct KeptRequest {
    id: String,
    method: String,
    path: String,
    /// Its mTLS identity, or else its address.
    caller: String,
    pub tcp_port: Option<u64>,
}

impl KeptRequest {
    /// `header_id` is the `x-request-id`, which Envoy's access log has. Without one, it is Envoy's id of the stream.
    pub fn new(facts: &RequestFacts, header_id: Option<String>) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes.get(..MAX_BYTES).unwrap_or(bytes)).into_owned();
        let stream_id = field(facts.http.unwrap_or_default(), &[1]);
        // Address.socket_address.address
        let caller = if facts.principal.is_empty() { field(facts.source_address, &[1, 2]) } else { facts.principal };
        Self {
            id: text(header_id.as_ref().map_or(stream_id, String::as_bytes)),
            method: text(facts.method),
            path: text(facts.path),
            caller: text(caller),
            tcp_port: facts.tcp_port(),
        }
    }

    pub fn show(&self, secrets: &SecretDetector) -> ShownRequest {
        ShownRequest {
            id: secrets.show_text(&self.id),
            method: secrets.show_words(&self.method),
            path: secrets.show_path(&self.path),
            caller: secrets.show_text(&self.caller),
        }
    }
}

/// With no credential in it. What the request lacks is empty.
pub struct ShownRequest {
    pub id: String,
    pub method: String,
    pub path: String,
    pub caller: String,
}

impl ShownRequest {
    /// A policy's message may repeat these, since the line has them anyway.
    pub fn safe_values(&self) -> [&str; 3] {
        [&self.method, &self.path, &self.caller]
    }
}
