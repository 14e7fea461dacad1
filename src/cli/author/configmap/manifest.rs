//! The ConfigMap in YAML. Whatever a file holds, it stays the text of one key.

use data_encoding::BASE64;

use super::flatten::{Keys, TARBALL};

/// Words that YAML 1.1, which Kubernetes reads, does not take for text.
const RESERVED: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];

pub fn write(name: &str, namespace: Option<&str>, keys: &Keys) -> String {
    let mut lines = vec!["apiVersion: v1".to_owned(), "kind: ConfigMap".into(), "metadata:".into()];
    lines.push(format!("  name: {}", scalar(name)));
    lines.extend(namespace.map(|namespace| format!("  namespace: {}", scalar(namespace))));
    let (binary, texts): (Vec<_>, Vec<_>) = keys.iter().partition(|(key, _)| key.ends_with(TARBALL));
    lines.extend((!texts.is_empty()).then(|| "data:".into()));
    for (key, bytes) in texts {
        lines.push(format!("  {}: {}", scalar(key), file_text(&String::from_utf8_lossy(bytes))));
    }
    lines.extend((!binary.is_empty()).then(|| "binaryData:".into()));
    for (key, bytes) in binary {
        lines.push(format!("  {}: {}", scalar(key), quoted(&BASE64.encode(bytes))));
    }
    lines.join("\n")
}

/// About what the keys come to in the copy that `kubectl apply` keeps.
pub fn size_in_json(keys: &Keys) -> usize {
    let size = |(key, bytes): (&String, &Vec<u8>)| match str::from_utf8(bytes) {
        Ok(text) => key.len() + quoted(text).len(),
        Err(_) => key.len() + BASE64.encode_len(bytes.len()),
    };
    keys.iter().map(size).sum()
}

pub fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        && !RESERVED.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_plain { text.into() } else { quoted(text) }
}

/// YAML refuses these, or takes them for line breaks.
fn needs_escape(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}' | '\u{FEFF}' | '\u{FFFE}' | '\u{FFFF}')
}

fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|letter| match letter {
        '"' | '\\' => format!("\\{letter}"),
        '\n' | '\r' | '\t' => letter.escape_default().to_string(),
        _ if needs_escape(letter) => format!("\\u{:04x}", u32::from(letter)),
        _ => letter.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// As a block that can be read and edited, unless only quotes can hold it exactly.
fn file_text(text: &str) -> String {
    if text.trim().is_empty() || text.chars().any(|letter| needs_escape(letter) && !matches!(letter, '\n' | '\t')) {
        return quoted(text);
    }
    let indentation = if text.starts_with(char::is_whitespace) { "2" } else { "" };
    let chomping = match text.strip_suffix('\n') {
        None => "-",
        Some(rest) if rest.ends_with('\n') => "+",
        Some(_) => "",
    };
    let lines = text.lines().map(|line| if line.is_empty() { "\n".into() } else { format!("\n    {line}") });
    format!("|{indentation}{chomping}{}", lines.collect::<String>())
}
