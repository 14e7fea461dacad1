//! The fields of a CheckRequest, by the names that they have in the input.

use FieldKind::*;

pub struct Field {
    pub tag: usize,
    pub name: &'static str,
    pub kind: FieldKind,
    /// For a member of a `oneof`, the tags of the others.
    pub rivals: Option<&'static [usize]>,
}

#[derive(Clone, Copy)]
pub enum FieldKind {
    Text,
    /// Declared as a string, but Envoy puts any bytes in it.
    Payload,
    Base64,
    Bool,
    Int32,
    Int64,
    Uint32,
    Struct,
    Message(&'static [Field]),
    List(&'static [Field]),
    Map(&'static FieldKind),
    /// A map of strings that Envoy may send as `header_map` instead.
    Headers,
}

pub mod tag {
    pub const ATTRIBUTES: usize = 1;
    pub const SOURCE: usize = 1;
    pub const PRINCIPAL: usize = 4;
    pub const REQUEST: usize = 4;
    pub const HTTP: usize = 2;
    pub const CONTEXT_EXTENSIONS: usize = 10;
    pub const METHOD: usize = 2;
    pub const HEADERS: usize = 3;
    pub const PATH: usize = 4;
    pub const BODY: usize = 11;
    pub const RAW_BODY: usize = 12;
    pub const HEADER_MAP: usize = 13;
}

const fn field(tag: usize, name: &'static str, kind: FieldKind) -> Field {
    Field { tag, name, kind, rivals: None }
}

const fn one_of(tag: usize, name: &'static str, kind: FieldKind, rivals: &'static [usize]) -> Field {
    Field { tag, name, kind, rivals: Some(rivals) }
}

pub const CHECK_REQUEST: &[Field] = &[field(tag::ATTRIBUTES, "attributes", Message(ATTRIBUTES))];

const ATTRIBUTES: &[Field] = &[
    field(tag::SOURCE, "source", Message(PEER)),
    field(2, "destination", Message(PEER)),
    field(tag::REQUEST, "request", Message(REQUEST)),
    field(tag::CONTEXT_EXTENSIONS, "contextExtensions", Map(&Text)),
    field(11, "metadataContext", Message(METADATA)),
    field(12, "tlsSession", Message(&[field(1, "sni", Text)])),
    field(13, "routeMetadataContext", Message(METADATA)),
];

const PEER: &[Field] = &[
    field(1, "address", Message(ADDRESS)),
    field(2, "service", Text),
    field(3, "labels", Map(&Text)),
    field(tag::PRINCIPAL, "principal", Text),
    field(5, "certificate", Text),
];

const ADDRESS: &[Field] = &[
    one_of(1, "socketAddress", Message(SOCKET_ADDRESS), &[2, 3]),
    one_of(2, "pipe", Message(&[field(1, "path", Text), field(2, "mode", Uint32)]), &[1, 3]),
    one_of(3, "envoyInternalAddress", Message(INTERNAL_ADDRESS), &[1, 2]),
];

const SOCKET_ADDRESS: &[Field] = &[
    field(1, "protocol", Int32),
    field(2, "address", Text),
    one_of(3, "portValue", Uint32, &[4]),
    one_of(4, "namedPort", Text, &[3]),
    field(5, "resolverName", Text),
    field(6, "ipv4Compat", Bool),
    field(7, "networkNamespaceFilepath", Text),
];

const INTERNAL_ADDRESS: &[Field] = &[one_of(1, "serverListenerName", Text, &[]), field(2, "endpointId", Text)];

const REQUEST: &[Field] = &[
    field(1, "time", Message(&[field(1, "seconds", Int64), field(2, "nanos", Int32)])),
    field(tag::HTTP, "http", Message(HTTP)),
];

const HTTP: &[Field] = &[
    field(1, "id", Text),
    field(tag::METHOD, "method", Text),
    field(tag::HEADERS, "headers", Headers),
    field(tag::PATH, "path", Text),
    field(5, "host", Text),
    field(6, "scheme", Text),
    field(7, "query", Text),
    field(8, "fragment", Text),
    field(9, "size", Int64),
    field(10, "protocol", Text),
    field(tag::BODY, "body", Payload),
    field(tag::RAW_BODY, "rawBody", Base64),
    field(tag::HEADER_MAP, "headerMap", Message(&[field(1, "headers", List(HEADER))])),
];

const HEADER: &[Field] = &[field(1, "key", Text), field(2, "value", Text), field(3, "rawValue", Base64)];

const METADATA: &[Field] =
    &[field(1, "filterMetadata", Map(&Struct)), field(2, "typedFilterMetadata", Map(&Message(ANY)))];

const ANY: &[Field] = &[field(1, "typeUrl", Text), field(2, "value", Base64)];
