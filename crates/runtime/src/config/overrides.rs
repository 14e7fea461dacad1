//! The syntax of `--set`: `a.b=c,list={d,e},list[2]=f`, where `\` escapes the next character.

use std::str::Chars;

use serde_json::{Map, Value};

const MAX_INDEX: usize = 1000;
const MAX_DEPTH: usize = 32;

/// Applies each assignment to `document`. No error quotes a value, which may be a secret.
pub fn apply(list: &str, document: &mut Value, read: impl Fn(&str) -> Result<Value, String>) -> Result<(), String> {
    let mut rest = list.chars();
    while !rest.as_str().is_empty() {
        let place = place(&mut rest, document)?;
        *place = match rest.as_str().strip_prefix('{') {
            None => read(&until(&mut rest, &[',']).0)?,
            Some(items) => {
                rest = items.chars();
                let mut items = Vec::new();
                loop {
                    let (item, end) = until(&mut rest, &[',', '}']);
                    items.push(read(&item)?);
                    if end.ok_or("a list has no closing }")? == '}' {
                        break;
                    }
                }
                rest = rest.as_str().trim_start_matches(',').chars();
                Value::Array(items)
            }
        };
    }
    Ok(())
}

pub fn typed(text: &str) -> Value {
    match text.to_ascii_lowercase().as_str() {
        "true" => true.into(),
        "false" => false.into(),
        // OPA's way to switch on a section that has no settings.
        "null" => Map::new().into(),
        digits if digits == "0" || !digits.starts_with('0') => digits.parse::<i64>().map_or(text.into(), Value::from),
        _ => text.into(),
    }
}

/// Reads a key up to its `=`, and makes room for it.
fn place<'a>(rest: &mut Chars, mut place: &'a mut Value) -> Result<&'a mut Value, String> {
    for _ in 0..MAX_DEPTH {
        let (name, mut end) = until(rest, &['.', '=', '[', ',']);
        if !place.is_object() {
            *place = Map::new().into();
        }
        place = place.as_object_mut().ok_or("not a mapping")?.entry(&name).or_insert(Value::Null);
        if end == Some('[') {
            let index = until(rest, &[']']).0.parse::<usize>().ok().filter(|index| *index < MAX_INDEX);
            let index = index.ok_or_else(|| format!("the index of {name:?} is not a number below {MAX_INDEX}"))?;
            let mut items = place.as_array().cloned().unwrap_or_default();
            items.resize(items.len().max(index + 1), Value::Null);
            *place = items.into();
            place = place.get_mut(index).ok_or("not a list")?;
            end = rest.next();
        }
        match end {
            Some('.') => {}
            Some('=') => return Ok(place),
            _ => return Err("a key has no value: write KEY=VALUE, and \\, for a comma in a value".into()),
        }
    }
    Err(format!("a key is more than {MAX_DEPTH} levels deep"))
}

fn until(rest: &mut Chars, ends: &[char]) -> (String, Option<char>) {
    let mut text = String::new();
    while let Some(letter) = rest.next() {
        match letter {
            '\\' => text.extend(rest.next()),
            _ if ends.contains(&letter) => return (text, Some(letter)),
            _ => text.push(letter),
        }
    }
    (text, None)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(list: &str) -> Result<Value, String> {
        let mut document = Value::Null;
        apply(list, &mut document, |text| Ok(typed(text))).map(|()| document)
    }

    #[test]
    fn reads_keys_lists_and_types() {
        assert_eq!(
            parse(r"a.b=1,a.c=007,d\.e=x\,y=z,l={True,u},m[1].k=,n=null").unwrap(),
            json!({"a": {"b": 1, "c": "007"}, "d.e": "x,y=z", "l": [true, "u"], "m": [null, {"k": ""}], "n": {}})
        );
        for bad in ["a", "a=1,b", "a={1", "a[x]=1", "a[9999999]=1"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
