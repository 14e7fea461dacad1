//! `uuid.*`.

use uuid::{Uuid, Variant};

use super::args::{Args, undefined};
use super::{BuiltinResult, BuiltinTable, Context, Reply};
use crate::value::bytes::to_bytes;
use crate::value::{Value, object};

pub(super) const TABLE: BuiltinTable = &[("uuid.parse", parse), ("uuid.rfc4122", random)];

/// Tenths of a microsecond from the start of the Gregorian calendar to 1970.
const TICKS_TO_1970: i64 = 122_192_928_000_000_000;

fn random(context: &Context, args: &[Value]) -> BuiltinResult {
    let key = vec!["uuid.rfc4122".into(), args.value(0).clone()];
    context.once(key.into(), || Reply::Now(Ok(Uuid::new_v4().to_string().into())))
}

fn read(text: &[u8]) -> Option<Uuid> {
    let bare = match text.len() {
        // OPA does not look at what stands in the braces' places.
        38 => text.get(1..37)?,
        45 => text.get(9..).filter(|_| text.to_ascii_lowercase().starts_with(b"urn:uuid:"))?,
        _ => text,
    };
    Uuid::try_parse_ascii(bare).ok()
}

fn parse(_: &Context, args: &[Value]) -> BuiltinResult {
    let id = read(&to_bytes(args.string(0)?)).ok_or_else(|| undefined("not a UUID"))?;
    let variant = match id.get_variant() {
        Variant::RFC4122 => "RFC4122",
        Variant::Microsoft => "Microsoft",
        Variant::Future => "Future",
        _ => "Reserved",
    };
    let version = id.get_version_num();
    let mut fields = vec![("version", version.into()), ("variant", variant.into())];
    let (low, middle, high, &[sequence, domain, ref node @ ..]) = id.as_fields();
    if matches!(version, 1 | 2) {
        let ticks = i64::from(high & 0xFFF) << 48 | i64::from(middle) << 32 | i64::from(low);
        let scope = if node[0] & 2 == 0 { "global" } else { "local" };
        let cast = if node[0] & 1 == 0 { "unicast" } else { "multicast" };
        fields.extend([
            ("time", Value::from((ticks - TICKS_TO_1970).wrapping_mul(100))),
            ("nodeid", node.map(|byte| format!("{byte:02x}")).join("-").into()),
            ("macvariables", format!("{scope}:{cast}").into()),
            ("clocksequence", u32::from(u16::from_be_bytes([sequence & 0x3F, domain])).into()),
        ]);
    }
    if version == 2 {
        let named = ["Person", "Group", "Org"].get(usize::from(domain));
        let domain = named.map_or_else(|| format!("Domain{domain}"), ToString::to_string);
        fields.extend([("id", low.into()), ("domain", domain.into())]);
    }
    Ok(object(fields))
}
