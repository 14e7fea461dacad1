//! YAML values: as data, settings and manifests, packed, and through the builtins.

#![no_main]

use libfuzzer_sys::fuzz_target;
use regogate_fuzz::builtins::call;
use regogate_rego::value::bytes::from_text;
use regogate_rego::value::{Data, PackError, yaml};

/// Aliases can make a short text stand for millions of values, which take seconds to compare.
const MAX_COMPARED_BYTES: usize = 64 << 10;

fuzz_target!(|input: &[u8]| {
    let Ok(text) = str::from_utf8(input) else { return };
    _ = yaml::parse_settings(text);
    _ = yaml::parse_manifests(text);
    _ = call("yaml.unmarshal", &[from_text(text)]);
    match (yaml::parse(text), Data::pack_yaml(text, usize::MAX)) {
        (Ok(value), Ok(packed)) if packed.packed_size() <= MAX_COMPARED_BYTES => {
            assert_eq!(packed.to_value(), value, "packed");
            if let Ok(written) = call("yaml.marshal", &[value]) {
                _ = call("yaml.unmarshal", &[written]);
            }
        }
        (plain, packed) => assert_eq!(packed.err(), plain.err().map(PackError::Invalid), "packed"),
    }
});
