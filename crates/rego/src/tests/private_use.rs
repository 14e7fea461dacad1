//! The private-use characters that stand for raw bytes are still themselves when text holds them.

use data_encoding::{BASE64, HEXLOWER};

use super::{answer, compile};
use crate::CompileOptions;
use crate::value::bytes::{from_bytes, from_text, runes, to_bytes};
use crate::value::{Value, as_str, json, object, yaml};

/// Among these, the stand-ins for the bytes of `é`, and for those of a stand-in.
const LETTERS: &str = "aé\u{10FFC3}\u{10FFA9}\u{10FFF4}\u{10FF8F}\u{10FFBF}\u{10FF80}\u{10FFFF}\u{10FF7F}";

fn texts() -> impl Iterator<Item = String> {
    let letters: Vec<char> = LETTERS.chars().collect();
    let mut random = fastrand::Rng::with_seed(1);
    let drawn = (0..60).map(move |_| (0..random.usize(1..7)).filter_map(|_| random.choice(&letters)).collect());
    drawn.chain(["\u{10FFC3}\u{10FFA9}".into(), "\u{10FFF4}\u{10FF8F}\u{10FFBF}\u{10FF80}".into()])
}

fn json_escapes(text: &str) -> String {
    text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect()
}

#[test]
fn any_bytes_come_back_and_text_has_its_own_characters() {
    let mut random = fastrand::Rng::with_seed(2);
    for text in texts() {
        let value = from_text(&text);
        assert!(runes(as_str(&value).unwrap()).map(|rune| rune.letter).eq(text.chars().map(Ok)));
        let damaged: Vec<u8> = text.bytes().filter(|_| random.u8(..8) > 0).collect();
        assert_eq!(to_bytes(as_str(&from_bytes(&damaged)).unwrap()), damaged);
    }
}

#[test]
fn json_and_yaml_keep_them_in_keys_and_values() {
    for text in texts() {
        let wanted = object([(from_text(&text), from_text(&text))]);
        let member = |spelled: &str| format!(r#"{{"{spelled}":"{spelled}"}}"#);
        let yaml_escapes: String = text.chars().map(|letter| format!("\\U{:08x}", u32::from(letter))).collect();
        for document in [member(&text), member(&json_escapes(&text))] {
            assert_eq!(json::parse(document.as_bytes()).unwrap(), wanted);
        }
        let binary = format!("{text}: !!binary {}", BASE64.encode(text.as_bytes()));
        for document in [member(&text), member(&yaml_escapes), format!("{text}: {text}"), binary] {
            assert_eq!(yaml::parse(&document).unwrap(), wanted);
        }
        assert_eq!(json::to_string(&wanted), member(&text));
    }
}

#[test]
fn every_way_to_a_string_in_a_policy_gives_the_bytes_of_the_text() {
    for text in texts() {
        let escapes = json_escapes(&text);
        let hex = HEXLOWER.encode(text.as_bytes());
        let codes: Vec<u32> = text.chars().map(u32::from).collect();
        let ways = [
            format!(r#""{text}", `{text}`, "{escapes}", $"{text}", $"{escapes}", $"{{input}}""#),
            format!(r#"json.unmarshal(`"{escapes}"`), hex.decode("{hex}")"#),
            format!(r#"concat("", [sprintf("%c", [code]) | some code in {codes:?}])"#),
            r#"concat("", [input]), concat("", split(input, "")), sprintf("%s", [input]), lower(upper(input)),
            strings.reverse(strings.reverse(input)), substring(input, 0, -1), trim(input, "\udbff\udffe"),
            concat("", regex.find_n(".", input, -1)), regex.replace(input, "(.)", "$1"),
            json.unmarshal(json.marshal(input)), yaml.unmarshal(yaml.marshal(input)),
            urlquery.decode(urlquery.encode(input)), base64.decode(base64.encode(input))"#
                .into(),
        ];
        let policy = format!("package t\np := [count(input), {{hex.encode(s) | some s in [{}]}}]", ways.join(", "));
        let entry = compile(&policy, "{}", &CompileOptions::default()).unwrap().entry(&["t", "p"]);
        let input: Value = json::parse(format!(r#""{escapes}""#).as_bytes()).unwrap();
        assert_eq!(answer(&entry, &input), format!(r#"[{},["{hex}"]]"#, codes.len()), "{escapes}");
    }
}
