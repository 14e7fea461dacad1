use regogate_rego::value::{as_str, items, json, yaml};
use regogate_runtime::policy::Files;

use super::*;

const POLICY: &str = "package p\n";

fn manifest(files: &[(&str, &str)]) -> anyhow::Result<String> {
    let folder = tempfile::Builder::new().prefix("a:b").tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let folder = folder.path().to_str().unwrap().into();
    ConfigMapArgs { folder, name: "no".into(), namespace: Some("123".into()), ignore: Vec::new(), baseline: None }
        .manifest()
}

/// The keys, as Kubernetes reads them from what is printed.
fn read(manifest: &str) -> Keys {
    let [object] = yaml::parse_manifests(&format!("{manifest}\n")).unwrap().try_into().unwrap();
    assert_eq!(json::to_string(&object["metadata"]), r#"{"name":"no","namespace":"123"}"#);
    items(&object["data"]).map(|(key, text)| (as_str(&key).unwrap().into(), as_str(text).unwrap().into())).collect()
}

#[test]
fn data_in_folders_keeps_its_place() {
    let files = [
        ("top.yaml", "top: 1\n"),
        ("rbac/data.yaml", "---\n# Who may do what.\nbase: &base [read]\nroles:\n  a: *base\nnote: |\n  x\n\n  y\n"),
        ("rbac/on/list.yml", "\u{feff}- 1\r\n- no\r\n"),
        ("007/a \"b\"/any.json", "123456789012345678901234567890"),
        ("old/data.yaml", "%YAML 1.1\n---\nk: v\n"),
        ("cut/data.yaml", "k: |\n  no line end"),
    ];
    let manifest = manifest(&files).unwrap();
    assert!(manifest.contains("  rbac.data.yaml: |\n    rbac:\n      # Who may do what.\n"), "{manifest}");
    let wanted = r#"{"007": {"a \"b\"": 123456789012345678901234567890}, "cut": {"k": "no line end"}, "old": {"k": "v"},
        "rbac": {"base": ["read"], "note": "x\n\ny\n", "on": [1, "no"], "roles": {"a": ["read"]}}, "top": 1}"#;
    let wanted = Files::from_memory([("wanted.json".into(), wanted.into())]).unwrap();
    assert_eq!(Files::from_memory(read(&manifest)).unwrap().data, wanted.data);
}

#[test]
fn every_file_gets_a_valid_key_of_its_own() {
    let long = format!("{0}/{0}.rego", "x".repeat(200));
    let names = ["a/b.rego", "a.b.rego", "é ü.rego", "_ _.rego", ".hidden/.c.rego", &long, "README.md"];
    let keys = read(&manifest(&names.map(|name| (name, POLICY))).unwrap());
    let cut = format!("{}.{}.rego", "x".repeat(200), "x".repeat(47));
    assert_eq!(
        Vec::from_iter(keys.keys()),
        ["___-2.rego", "___.rego", "a.b-2.rego", "a.b.rego", "hidden..c.rego", &cut]
    );
}

#[test]
fn any_text_stays_text() {
    let pieces = [
        "a", " ", "\t", "\n", "\n", "\r", "---", "...", "#", ": ", "\"", "\\", "\u{85}", "\u{2028}", "\0", "\u{a0}",
        "é", "😀",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..3000 {
        // Half of the texts can be blocks.
        let pieces = &pieces[..if round % 2 == 0 { 5 } else { pieces.len() }];
        let mut text = || (0..rng.usize(..8)).map(|_| *rng.choice(pieces).unwrap()).collect::<String>().into_bytes();
        let keys = Keys::from([("-.rego".into(), text()), ("z.yaml".into(), text())]);
        assert_eq!(read(&manifest::write("no", Some("123"), &keys)), keys);
    }
}

#[test]
fn a_folder_that_a_sidecar_could_not_serve_is_refused() {
    let large = format!("\"{}\"", "x".repeat(MAX_BYTES));
    for (files, cause) in [
        (&[("p.rego", "package p\ntest_a if false\n")][..], "p.rego:2: data.p.test_a failed"),
        (&[("p.rego", "package p\nallow if nothing\n")], "var nothing is unsafe"),
        (&[("a/x.json", "1"), ("a/y.json", "2")], "merge error"),
        (&[("p.rego", POLICY), ("big/data.json", &large)], "at most 1048576. The largest is big.data.json"),
        (&[("README.md", "text")], "has no policy or data file"),
    ] {
        let error = format!("{:#}", manifest(files).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}
