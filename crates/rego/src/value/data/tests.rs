//! Packed data against the values that the same text parses to.

use fastrand::Rng;

use super::{Data, PackError};
use crate::value::{Value, items, json, object, yaml};

const ANY_ROOM: usize = usize::MAX;

const NUMBERS: &[&str] = &[
    "0",
    "-0",
    "63",
    "64",
    "-1",
    "1073741823",
    "1073741824",
    "9223372036854775807",
    "9223372036854775808",
    "-9223372036854775809",
    "123456789012345678901234567890",
    "1.0",
    "-0.0",
    "1e3",
    "0.1",
    "0.10000000000000001",
    "1e400",
    "2.5E-7",
];
const STRINGS: &[&str] = &[
    "",
    "a",
    "0",
    "é",
    r"\u00e9",
    r"\n",
    r"\ud83d\ude00",
    r"\ud83d",
    r"\ude00x",
    "\u{10FF80}",
    "\u{10FFFF}z",
    "\u{FFFF}",
];

fn string(rng: &mut Rng) -> String {
    match rng.u8(..8) {
        0..3 => format!("\"{}\"", rng.choice(STRINGS).unwrap()),
        3 => format!("\"{}\"", "long".repeat(rng.usize(..80))),
        _ => format!("\"k{}\"", rng.u16(..300)),
    }
}

fn document(rng: &mut Rng, depth: usize) -> String {
    let len = if rng.u8(..10) == 0 { rng.usize(..40) } else { rng.usize(..4) };
    let list = |items: Vec<String>| items.join(",\n ");
    match rng.u8(if depth == 0 { 0..5 } else { 2..12 }) {
        0 | 1 => string(rng),
        2 => (*rng.choice(NUMBERS).unwrap()).into(),
        3 => (rng.i64(..) >> rng.u8(..64)).to_string(),
        4 => rng.choice(["null", "true", "false"]).unwrap().into(),
        5..8 => format!("[{}]", list((0..len).map(|_| document(rng, depth - 1)).collect())),
        _ => format!(
            "{{{}}}",
            list((0..len).map(|_| format!("{}: {}", string(rng), document(rng, depth - 1))).collect())
        ),
    }
}

fn pack(text: &str) -> Data {
    Data::pack_json(text.as_bytes(), ANY_ROOM).unwrap()
}

/// Every way of reading `data` gives what `value` holds.
fn assert_same(data: &Data, value: &Value) {
    let unpacked = data.to_value();
    assert_eq!(unpacked, *value);
    // `1.0` equals `1`, but is not formatted as it is.
    assert_eq!(crate::value::is_float(&unpacked), crate::value::is_float(value));
    assert_eq!(*data, Data::from(value.clone()));
    assert_eq!(data.is_object(), matches!(value, Value::Object(_)));
    assert_eq!(data.is_array(), matches!(value, Value::Array(_)));
    assert_eq!(data.packed_size() == 0, data.as_value().is_some());
    assert_eq!(data.len(), items(value).count());
    assert_eq!(data.entries().count(), data.len());
    assert_eq!(data.entry(data.len()), None);
    for (position, ((key, member), (expected_key, expected))) in data.entries().zip(items(value)).enumerate() {
        assert_eq!(key, expected_key);
        assert_eq!(data.get(&key).map(|found| found.id()), Some(member.id()));
        assert_eq!(data.entry(position).map(|(key, found)| (key, found.id())), Some((key, member.id())));
        assert!(member.id() != data.id() || data.as_value().is_some());
        assert_same(&member, expected);
    }
    let others = json::parse(br#"["0", "k7", "missing", 0, 1.0, 0.5, -1, 1e30, null, true, [], {}]"#).unwrap();
    for (_, key) in items(&others) {
        assert_eq!(data.get(key).map_or(Value::Undefined, |found| found.to_value()), value[key], "{key}");
    }
}

fn assert_same_outcome<E: std::fmt::Debug + PartialEq>(packed: Result<Data, PackError<E>>, parsed: Result<Value, E>) {
    match parsed {
        Ok(value) => assert_same(&packed.unwrap(), &value),
        Err(error) => assert_eq!(packed, Err(PackError::Invalid(error))),
    }
}

#[test]
fn packed_json_and_yaml_equal_parsed() {
    for seed in 0..200 {
        let text = document(&mut Rng::with_seed(seed), 3);
        assert_same(&pack(&text), &json::parse(text.as_bytes()).unwrap());
        assert_same_outcome(Data::pack_yaml(&text, ANY_ROOM), yaml::parse(&text));
    }
}

#[test]
fn damaged_json_gives_the_same_error() {
    for seed in 0..1000 {
        let mut rng = Rng::with_seed(seed);
        let mut text = document(&mut rng, 2).into_bytes();
        let at = rng.usize(..text.len());
        match rng.u8(..3) {
            0 => text.truncate(at),
            1 => _ = text.remove(at),
            _ => text[at] = *rng.choice(b"{}[],:\"\\e-0N \n\xFF").unwrap(),
        }
        assert_same_outcome(Data::pack_json(&text, ANY_ROOM), json::parse(&text));
    }
    let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    for text in [nested(json::MAX_DEPTH + 1), "[1e999999999]".into(), format!("[\n0.{}]", "3".repeat(200_000))] {
        let error = json::parse(text.as_bytes()).unwrap_err();
        assert_eq!(Data::pack_json(text.as_bytes(), ANY_ROOM), Err(PackError::Invalid(error)));
    }
    assert!(pack(&nested(json::MAX_DEPTH)).is_array());
}

#[test]
fn yaml_anchors_merges_and_errors_are_the_same_packed() {
    for text in [
        "",
        "---\n# note\n---\na: 1\n---\n",
        "a: 1\n---\nb: 2\n",
        "a: &a {x: 1, z: [1, 2]}\nb:\n  z: own\n  <<: [*a, {x: 2, w: 2}]\n  <<: {w: 3, v: 3}\nc: [*a, *a]\n",
        "&k 1: &v 017\n*v : *k\n1.5: [~, 0x1f, 1e3, 18446744073709551615, -7]\n",
        "a: &a [1]\n<<: *a\n",
        "a: .inf",
        "&a [*a]",
    ] {
        assert_same_outcome(Data::pack_yaml(text, ANY_ROOM), yaml::parse(text));
    }
}

#[test]
fn an_alias_counts_in_the_packed_size_as_often_as_it_is_used() {
    let text = format!("one: &a [{}]\nmany: [{}]", "7,".repeat(100), "*a,".repeat(50));
    let data = Data::pack_yaml(&text, ANY_ROOM).unwrap();
    let size = |key: &str| data.get(&key.into()).unwrap().packed_size();
    assert!(size("many") >= 50 * size("one"));
}

fn users(numbers: impl Iterator<Item = usize>) -> String {
    let user = |n: usize| format!(r#""user{n}": {{"roles": ["role{}", "role{}", "role{}"]}}"#, n % 200, n % 7, n % 31);
    format!("{{{}}}", numbers.map(user).collect::<Vec<_>>().join(", "))
}

#[test]
fn a_user_with_three_roles_takes_under_40_bytes() {
    let text = users(0..5000);
    let data = pack(&text);
    assert!(data.packed_size() < 5000 * 40, "{}", data.packed_size());
    assert_eq!(data, json::parse(text.as_bytes()).unwrap().into());
    assert!((0..10_000).all(|n| data.get(&format!("user{n}").into()).is_some() == (n < 5000)));
}

#[test]
fn references_of_the_greatest_width_are_read() {
    let far = format!(r#"{{"first": [1], "filler": "{}", "last": 1073741823}}"#, "x".repeat(5 << 20));
    assert_same(&pack(&far), &json::parse(far.as_bytes()).unwrap());
}

#[test]
fn packing_stops_when_it_has_no_room() {
    let unfinished_array = format!("[{}", "0,".repeat(50_000));
    for text in [users(0..5000), unfinished_array] {
        assert_eq!(Data::pack_json(text.as_bytes(), 150_000), Err(PackError::TooLarge));
        assert_eq!(Data::pack_yaml(&text, 150_000), Err(PackError::TooLarge));
    }
    assert!(Data::pack_json(users(0..5000).as_bytes(), 600_000).is_ok());
}

/// Objects with few names, so that two of them often share a path.
fn tree(rng: &mut Rng, depth: usize) -> Value {
    if depth == 0 || (depth < 3 && rng.u8(..8) == 0) {
        return rng.u64(..3).into();
    }
    let names = if depth == 1 { 40 } else { 4 };
    object((0..rng.usize(..4)).map(|_| (format!("k{}", rng.u8(..names)), tree(rng, depth - 1))))
}

#[test]
fn merging_and_changing_give_the_same_whatever_is_packed() {
    let mut conflicts = 0;
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut plain = Data::default();
        let mut mixed = Data::default();
        for _ in 0..5 {
            let value = tree(&mut rng, 3);
            let added = if rng.u8(..3) == 0 { value.clone().into() } else { pack(&json::to_string(&value)) };
            let key = Value::from(format!("k{}", rng.u8(..5)));
            let earlier = rng.bool().then(|| (mixed.clone(), plain.to_value()));
            let outcomes = match rng.u8(..6) {
                0 => {
                    assert_eq!(mixed.remove(&key), plain.remove(&key));
                    [Ok(()), Ok(())]
                }
                1 => {
                    mixed.insert(key.clone(), added);
                    plain.insert(key, value.into());
                    [Ok(()), Ok(())]
                }
                2 => [
                    mixed.merge(&Data::under(key.clone(), added), ANY_ROOM),
                    plain.merge(&Data::under(key, value.into()), ANY_ROOM),
                ],
                _ => [mixed.merge(&added, ANY_ROOM), plain.merge(&value.into(), ANY_ROOM)],
            };
            assert_eq!(outcomes[0], outcomes[1]);
            if let Some((handle, value)) = earlier {
                assert_eq!(handle.to_value(), value, "another handle on the node must not see the change");
            }
            if outcomes[0].is_err() {
                conflicts += 1;
                break;
            }
            assert_same(&mixed, plain.as_value().unwrap());
        }
    }
    assert!((30..270).contains(&conflicts), "{conflicts}");
}

#[test]
fn merging_unpacks_nothing() {
    let even = pack(&users((0..200).step_by(2)));
    let mut all = pack(&users((1..200).step_by(2)));
    assert_eq!(all.clone().merge(&even, 1000), Err(PackError::TooLarge));
    all.merge(&even, ANY_ROOM).unwrap();
    assert_eq!(all, pack(&users(0..200)));
    assert_ne!(all, pack(&users(1..201)));
    assert!(even.entries().all(|(name, user)| all.get(&name).unwrap().id() == user.id()));
    assert_eq!(all.merge(&even, ANY_ROOM), Err(PackError::Invalid(vec!["user0".into(), "roles".into()])));
}
