//! Bundles, inside their gzip: the tar, the manifest, signatures, data files and delta patches.
//!
//! An input that starts with `/` is a list of files with NULs between them, each a line with its name and then its
//! content. Any other input is a tar.

#![no_main]

use std::io::Write;
use std::sync::LazyLock;

use flate2::Compression;
use flate2::write::GzEncoder;
use libfuzzer_sys::fuzz_target;
use regogate_fuzz::builtins::call;
use regogate_rego::value::bytes::from_bytes;
use regogate_rego::value::{Data, json, object};
use regogate_runtime::BundleVerifier;
use regogate_runtime::policy::fuzzing::{load, verifier};
use tar::{Builder, Header};

const BLOCK: usize = 512;
const SECRET_AS_JWK: &str = r#"{"kty": "oct", "k": "c2VjcmV0"}"#;
/// What a delta is applied to.
const BEFORE: &str = r#"{"a": [1, {"b": 2}, []], "b": {"a": {"c": null}, "0": "x"}, "n": 1}"#;

static VERIFIER: LazyLock<BundleVerifier> = LazyLock::new(|| verifier("secret").unwrap());
static PACKED: LazyLock<Data> = LazyLock::new(|| Data::pack_json(BEFORE.as_bytes(), usize::MAX).unwrap());

fuzz_target!(|input: &[u8]| {
    let tar = if input.starts_with(b"/") { pack(input) } else { with_checksums(input) };
    let mut gzip = GzEncoder::new(Vec::new(), Compression::none());
    gzip.write_all(&tar).unwrap();
    let tarball = gzip.finish().unwrap();
    let data_after = |before| load(&tarball, &VERIFIER, before).map(|files| files.data).map_err(|why| why.to_string());
    let after = data_after(PACKED.clone());
    if input.windows(10).any(|name| name == b"patch.json") {
        assert_eq!(after, data_after(PACKED.to_value().into()), "a patch does something else to packed data");
    }
});

fn pack(files: &[u8]) -> Vec<u8> {
    let mut tar = Builder::new(Vec::new());
    for file in files.split(|byte| *byte == 0) {
        let mut halves = file.splitn(2, |byte| *byte == b'\n');
        let name = String::from_utf8_lossy(halves.next().unwrap_or_default());
        let content = halves.next().unwrap_or_default();
        let (name, content) = match name.trim_start_matches('/') {
            "claims" => (".signatures.json", signatures(content)),
            name => (name, content.to_vec()),
        };
        let mut header = Header::new_gnu();
        header.set_size(content.len() as u64);
        // The builder refuses some names, which the other form of input covers.
        _ = tar.append_data(&mut header, name, content.as_slice());
    }
    tar.into_inner().unwrap()
}

/// A mutation cannot keep a signature valid, so the file `claims` is signed here.
fn signatures(claims: &[u8]) -> Vec<u8> {
    let header = r#"{"alg": "HS256", "kid": "k", "typ": "any"}"#;
    let token = call("io.jwt.encode_sign_raw", &[header.into(), from_bytes(claims), SECRET_AS_JWK.into()]).unwrap();
    json::to_string(&object([("signatures", vec![token].into())])).into()
}

/// Nor can it keep a header's checksum right.
fn with_checksums(tar: &[u8]) -> Vec<u8> {
    let mut tar = tar.to_vec();
    tar.resize(tar.len().next_multiple_of(BLOCK) + 2 * BLOCK, 0);
    for block in tar.as_chunks_mut::<BLOCK>().0 {
        let mut header = Header::from_byte_slice(block).clone();
        if header.as_ustar().is_some() || header.as_gnu().is_some() {
            header.set_cksum();
            *block = *header.as_bytes();
        }
    }
    tar
}
