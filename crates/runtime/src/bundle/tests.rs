use aws_lc_rs::{digest, hmac};
use data_encoding::{BASE64URL_NOPAD, HEXLOWER};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use tar::{EntryType, Header};

use super::store::Store;
use super::*;
use crate::config::bundles::{DEFAULT_SIZE_LIMIT, Signing};
use crate::config::keys::ConfiguredKey;

const POLICY: (&str, &str) = ("/p/policy.rego", "package p\nallow := true\n");
const DATA: (&str, &str) = ("/data.json", r#"{"a":1,"b":2}"#);

/// Writes each name as it is given, which the tar crate's own setters refuse to.
fn pack_as(entries: &[(&str, &str, EntryType)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, text, kind) in entries {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(text.len() as u64);
        header.set_entry_type(*kind);
        header.set_cksum();
        archive.append(&header, text.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

pub fn pack(files: &[(&str, &str)]) -> Vec<u8> {
    pack_as(&files.iter().map(|(name, text)| (*name, *text, EntryType::Regular)).collect::<Vec<_>>())
}

fn refusal(tarball: &[u8], verifier: &BundleVerifier) -> String {
    Bundle::unpack(tarball, 1000, verifier).unwrap_err().to_string()
}

fn signatures(files: &[(&str, &str)], secret: &str, algorithm: &str, scope: &str) -> String {
    let hash = |text: &str| HEXLOWER.encode(digest::digest(&digest::SHA256, text.as_bytes()).as_ref());
    let files: Vec<_> =
        files.iter().map(|(name, text)| json!({"name": name, "hash": hash(text), "algorithm": "SHA-256"})).collect();
    let parts = [json!({"alg": algorithm, "kid": "k"}), json!({"files": files, "scope": scope})];
    let signed = parts.map(|part| BASE64URL_NOPAD.encode(part.to_string().as_bytes())).join(".");
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), signed.as_bytes());
    let signature = if algorithm == "none" { String::new() } else { BASE64URL_NOPAD.encode(tag.as_ref()) };
    json!({"signatures": [format!("{signed}.{signature}")]}).to_string()
}

fn verifier(exclude_files: &[&str]) -> BundleVerifier {
    let key = ConfiguredKey {
        algorithm: "HS256",
        verifying: Some("secret".to_owned().into()),
        signing: None,
        scope: "".into(),
    };
    let exclude_files = exclude_files.iter().map(ToString::to_string).collect();
    BundleVerifier::new(&Signing { keys: [("k".into(), key)].into(), exclude_files, ..Signing::default() }).unwrap()
}

#[test]
fn takes_only_rego_and_files_named_data() {
    let manifest = ("./.manifest", "\u{feff}{\"Revision\": \"r1\", \"roots\": [\"/p/\", \"a%2Fb\"]}\r\n");
    let tarball = pack(&[POLICY, ("x/data.yml", "1"), ("other.json", "{"), ("p/._policy.rego", "\0"), manifest]);
    let bundle = Bundle::unpack(&tarball, 1000, &BundleVerifier::default()).unwrap();
    let names: Vec<_> = bundle.files.iter().map(|file| file.path.to_str().unwrap()).collect();
    assert_eq!(names, ["p/policy.rego", "x/data.yml"]);
    assert_eq!(bundle.manifest.revision, "r1");
    assert_eq!(bundle.manifest.roots, [BundleRoot(vec!["p".into()]), BundleRoot(vec!["a%2Fb".into()])]);
}

#[test]
fn refusals_name_the_cause() {
    for (tarball, message) in [
        (b"<html>".to_vec(), "not a gzipped tar"),
        (pack(&[("a/../../x.rego", "")]), "leads out of the bundle"),
        (pack(&[("..\\x.rego", "")]), "leads out of the bundle"),
        (pack_as(&[("x.rego", "", EntryType::Symlink)]), "is a link"),
        (pack(&[DATA, ("./data.json", "{}")]), "is in the bundle twice"),
        (pack(&[("data.json", &" ".repeat(1001))]), "larger than the limit of 1000 bytes"),
        (pack(&[("patch.json", r#"{"data": [{}]}"#)]), "it is a delta bundle"),
        (pack(&[DATA, ("patch.json", r#"{"Data": [{}]}"#)]), "a delta bundle may hold no Rego or data"),
        (pack(&[("patch.json", r#"{"data": [{"#)]), r#""patch.json": "#),
        (pack(&[("patch.json", "[{}]")]), "it must hold"),
        (pack(&[(".manifest", r#"{"wasm": [{}]}"#)]), "Wasm bundles are not supported"),
        (pack(&[(".manifest", r#"{"roots": ["a", "a-b", "a/b"]}"#)]), r#"the roots "a" and "a/b" overlap"#),
        (pack(&[("a/.manifest", "{}")]), r#""a/.manifest" must be at the bundle's root"#),
        (pack(&[("a/patch.json", "{}")]), r#""a/patch.json" must be at the bundle's root"#),
        (pack(&[(".manifest.pb", "")]), ".manifest.pb is not supported"),
    ] {
        let error = refusal(&tarball, &BundleVerifier::default());
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_name_and_the_headers_that_hold_it_are_limited() {
    let unpack = |folders: usize| {
        let name = "a/".repeat(folders) + "data.json";
        let tarball = pack_as(&[("././@LongLink", &name, EntryType::GNULongName), ("x", "1", EntryType::Regular)]);
        Bundle::unpack(&tarball, DEFAULT_SIZE_LIMIT, &BundleVerifier::default()).map_err(|error| error.to_string())
    };
    assert_eq!(unpack(2000).unwrap().files.len(), 1);
    assert!(unpack(2100).unwrap_err().contains("has a name of over 4096 bytes"));
    assert!(unpack(1 << 19).unwrap_err().contains("headers are larger than"));
}

/// A copy that an earlier release persisted may be laid out like this too.
#[test]
fn a_served_bundle_may_have_its_manifest_out_of_place() {
    let served = |files: &[_]| Served::unpack("b", &pack(files), 1000, &BundleVerifier::default());
    for name in ["p/.manifest", "authz.manifest"] {
        let Ok(Served::Snapshot(bundle)) = served(&[POLICY, (name, r#"{"revision": "r1"}"#)]) else { panic!() };
        assert_eq!(bundle.manifest.revision, "r1");
        assert_eq!(bundle.files[0].path, Path::new("p/policy.rego"));
    }
    assert!(served(&[(".manifest", "{}"), ("a/.manifest", "{}")]).unwrap_err().to_string().contains("it has both"));
}

#[test]
fn many_small_files_are_held_to_the_limit_on_the_whole() {
    let names: Vec<_> = (0..800).map(|n| format!("{n}.txt")).collect();
    let text = " ".repeat(1000);
    let files: Vec<_> = names.iter().map(|name| (name.as_str(), text.as_str())).collect();
    assert!(refusal(&pack(&files), &BundleVerifier::default()).contains("it unpacks to more than the limit"));
}

#[test]
fn no_part_of_a_bundle_passes_for_the_whole() {
    let whole = pack(&[POLICY, DATA]);
    for length in 0..whole.len() {
        assert!(Bundle::unpack(&whole[..length], 1000, &BundleVerifier::default()).is_err(), "{length}");
    }
}

#[test]
fn a_flipped_bit_is_refused_or_changes_nothing() {
    let whole = pack(&[POLICY, DATA]);
    let files =
        |tarball: &[u8]| Bundle::unpack(tarball, 1000, &BundleVerifier::default()).ok().map(|bundle| bundle.files);
    let expected = files(&whole).unwrap();
    for at in 0..whole.len() {
        let mut damaged = whole.clone();
        damaged[at] ^= 1 << (at % 8);
        assert!(files(&damaged).is_none_or(|files| files == expected), "{at}");
    }
}

#[test]
fn a_signature_covers_what_data_means_and_may_exclude_files() {
    let signed = signatures(&[POLICY, DATA], "secret", "HS256", "");
    let files = [POLICY, ("data.json", "{ \"b\": 2,\r\n \"a\": 1 }"), ("notes/a.md", ""), (SIGNATURES, &signed)];
    assert_eq!(Bundle::unpack(&pack(&files), 1000, &verifier(&["notes/*"])).unwrap().files.len(), 2);
}

#[test]
fn a_bundle_must_be_exactly_what_was_signed() {
    let sign = |secret, algorithm, scope| signatures(&[POLICY, DATA], secret, algorithm, scope);
    let good = sign("secret", "HS256", "");
    for (files, signed, message) in [
        (vec![POLICY, (DATA.0, r#"{"a":1,"b":3}"#)], &good, r#""data.json" has changed"#),
        (vec![(POLICY.0, "package p"), DATA], &good, r#""p/policy.rego" has changed"#),
        (vec![POLICY], &good, r#""data.json" was signed, but is missing"#),
        (vec![POLICY, DATA, ("q.rego", "package q")], &good, r#""q.rego" is not covered"#),
        (vec![POLICY, DATA, (".manifest", "{}")], &good, r#"".manifest" is not covered"#),
        (vec![POLICY, DATA, ("more.signatures.json", "{}")], &good, r#""more.signatures.json" is not covered"#),
        (vec![POLICY, DATA, ("p/.signatures.json", "{}")], &good, "must be at the bundle's root"),
        (vec![POLICY, DATA], &sign("other", "HS256", ""), "does not verify"),
        (vec![POLICY, DATA], &sign("secret", "none", ""), "does not verify"),
        (vec![POLICY, DATA], &sign("secret", "HS256", "staging"), r#"its scope is "staging""#),
        (vec![POLICY, DATA], &r#"{"signatures": []}"#.into(), "exactly one JWT"),
    ] {
        let error = refusal(&pack(&[files, vec![(SIGNATURES, signed)]].concat()), &verifier(&[]));
        assert!(error.contains(message), "{error}");
    }
    assert!(refusal(&pack(&[POLICY]), &verifier(&[])).contains("it is not signed"));
    let keyless = BundleVerifier::new(&Signing::default()).unwrap();
    assert!(refusal(&pack(&[POLICY, DATA, (SIGNATURES, &good)]), &keyless).contains("no verification key"));
}

/// The layout is written out here, since every later release must open it.
#[test]
fn the_store_reads_format_1_and_opas_copy_but_no_later_format() {
    let root = tempfile::tempdir().unwrap();
    let store = Store::new(root.path(), "authz");
    let folder = root.path().join("bundles/authz");
    assert_eq!(store.load(DEFAULT_SIZE_LIMIT).unwrap(), None);
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("bundle.tar.gz"), "old").unwrap();
    assert_eq!(store.load(DEFAULT_SIZE_LIMIT).unwrap().unwrap(), b"old");

    std::fs::write(folder.join(".unfinished-x"), "").unwrap();
    store.save(b"new").unwrap();
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 2);
    assert_eq!(std::fs::read(folder.join("format")).unwrap(), b"1\n");
    assert_eq!(store.load(DEFAULT_SIZE_LIMIT).unwrap().unwrap(), b"new");

    std::fs::write(folder.join("format"), "2\n").unwrap();
    assert!(store.load(DEFAULT_SIZE_LIMIT).unwrap_err().to_string().contains(r#"its format, "2""#));
}

#[test]
fn a_bundles_name_cannot_lead_out_of_the_store() {
    for (name, folder) in [("..", "%2E."), ("../x", "%2E.%2Fx"), ("/etc", "%2Fetc")] {
        assert_eq!(Store::new("s".as_ref(), name).folder, Path::new("s/bundles").join(folder));
    }
}
