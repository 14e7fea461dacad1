//! One block's YAML, checked and put in the form that OPA shows to a policy.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::builtins::uri::Uri;
use crate::syntax::{self, ast};
use crate::value::{Value, as_str, items, object, to_rego, type_name, yaml};

/// What OPA escapes in the path and fragment of a related resource.
const ESCAPED_IN_URL: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');

/// The error says what is wrong with the block.
type Checked<T> = Result<T, String>;

#[derive(Clone, Copy)]
pub enum BlockScope {
    Rule,
    Document,
    Package,
    Subpackages,
}

impl BlockScope {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rule => "rule",
            Self::Document => "document",
            Self::Package => "package",
            Self::Subpackages => "subpackages",
        }
    }

    /// `None` for no name.
    fn named(name: &str) -> Checked<Option<Self>> {
        let all = [Self::Rule, Self::Document, Self::Package, Self::Subpackages];
        match all.into_iter().find(|scope| scope.name() == name) {
            None if !name.is_empty() => Err("`scope` must be rule, document, package or subpackages".into()),
            found => Ok(found),
        }
    }
}

pub struct Block {
    pub scope: Option<BlockScope>,
    pub is_entrypoint: bool,
    fields: Vec<(&'static str, Value)>,
}

impl Block {
    /// `comments` starts with the line `# METADATA`.
    pub fn parse(comments: &str) -> Checked<Self> {
        // An empty first line keeps the lines in the reader's messages counted from `# METADATA`.
        let mut document = String::from("\n");
        for line in comments.lines().skip(1) {
            document.push_str(line.strip_prefix("# ").or(line.strip_prefix('#')).unwrap_or(line));
            document.push('\n');
        }
        if document.trim().is_empty() {
            return Err("it is empty".into());
        }
        let written = yaml::parse_annotations(&document).map_err(|error| format!("{error} of the block"))?;
        let written = mapping("the block", &written)?;
        check_compile(&mapping("`compile`", &written["compile"])?)?;
        let fields = vec![
            ("title", text("`title`", &written["title"])?.into()),
            ("description", text("`description`", &written["description"])?.into()),
            ("organizations", list(&written, "organizations", organization)?),
            ("related_resources", list(&written, "related_resources", related_resource)?),
            ("authors", list(&written, "authors", author)?),
            ("schemas", list(&written, "schemas", schema)?),
            ("custom", mapping("`custom`", &written["custom"])?),
            ("labels", mapping("`labels`", &written["labels"])?),
        ];
        let scope = BlockScope::named(&text("`scope`", &written["scope"])?)?;
        Ok(Self { scope, is_entrypoint: is_entrypoint(&written["entrypoint"])?, fields })
    }

    pub fn into_value(mut self, scope: BlockScope) -> Value {
        self.fields.push(("scope", scope.name().into()));
        if self.is_entrypoint {
            self.fields.push(("entrypoint", true.into()));
        }
        without_empty(self.fields)
    }
}

fn without_empty(fields: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    let is_empty = |value: &Value| match value {
        Value::String(text) => text.is_empty(),
        Value::Array(_) | Value::Object(_) => items(value).next().is_none(),
        _ => false,
    };
    object(fields.into_iter().filter(|(_, value)| !is_empty(value)))
}

fn mismatch(what: &str, wanted: &str, found: &Value) -> String {
    format!("{what} must be {wanted}, and has the type {}", type_name(found))
}

fn text(what: &str, value: &Value) -> Checked<String> {
    match value {
        Value::Undefined | Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.to_string()),
        Value::Bool(_) | Value::Number(_) => Ok(to_rego(value)),
        other => Err(mismatch(what, "text", other)),
    }
}

fn mapping(what: &str, value: &Value) -> Checked<Value> {
    match value {
        Value::Undefined | Value::Null => Ok(Value::new_object()),
        Value::Object(_) => Ok(value.clone()),
        other => Err(mismatch(what, "a mapping", other)),
    }
}

fn list(block: &Value, field: &str, read: fn(&Value) -> Checked<Value>) -> Checked<Value> {
    match &block[field] {
        Value::Undefined | Value::Null => Ok(Value::new_array()),
        Value::Array(all) => all.iter().map(read).collect::<Checked<Vec<_>>>().map(Value::from),
        other => Err(mismatch(&format!("`{field}`"), "a list", other)),
    }
}

/// Where OPA expects a boolean it still takes YAML 1.1's words.
fn is_entrypoint(value: &Value) -> Checked<bool> {
    match (value, as_str(value)) {
        (Value::Bool(true), _) | (_, Some("y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON")) => Ok(true),
        (Value::Undefined | Value::Null | Value::Bool(false), _) => Ok(false),
        (_, Some("n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF")) => Ok(false),
        _ => Err(mismatch("`entrypoint`", "true or false", value)),
    }
}

fn organization(written: &Value) -> Checked<Value> {
    text("an organization", written).map(Value::from)
}

/// A member that is no string counts as missing.
fn trimmed<'a>(mapping: &'a Value, key: &str) -> &'a str {
    as_str(&mapping[key]).unwrap_or_default().trim()
}

fn related_resource(written: &Value) -> Checked<Value> {
    let url = match written {
        Value::String(url) => url,
        Value::Object(_) => trimmed(written, "ref"),
        other => return Err(mismatch("a related resource", "a URL or a mapping", other)),
    };
    if url.is_empty() || Uri::parse(url).is_none() {
        return Err("a related resource needs a valid URL".into());
    }
    let (address, fragment) = url.split_at(url.find('#').unwrap_or(url.len()));
    let (path, query) = address.split_at(address.find('?').unwrap_or(address.len()));
    let escaped = |part| utf8_percent_encode(part, ESCAPED_IN_URL);
    let url = format!("{}{query}{}", escaped(path), escaped(fragment));
    Ok(without_empty([("ref", url.into()), ("description", trimmed(written, "description").into())]))
}

fn author(written: &Value) -> Checked<Value> {
    let named = |name: &str, email: &str| without_empty([("name", name.into()), ("email", email.into())]);
    let author = match written {
        Value::String(line) => {
            let mut words: Vec<&str> = line.split_whitespace().collect();
            let email = words.pop_if(|last| last.starts_with('<') && last.ends_with('>'));
            named(&words.join(" "), email.and_then(|email| email.get(1..email.len() - 1)).unwrap_or_default())
        }
        Value::Object(_) => named(trimmed(written, "name"), trimmed(written, "email")),
        other => return Err(mismatch("an author", "text or a mapping", other)),
    };
    if items(&author).next().is_none() {
        return Err("an author needs a name or an email address".into());
    }
    Ok(author)
}

fn term(text: &str) -> Option<ast::Term> {
    match <[ast::Expr; 1]>::try_from(syntax::parse_query(0, text, Default::default()).ok()?) {
        Ok([ast::Expr { kind: ast::ExprKind::Term(term), negated: false, .. }]) => Some(term),
        _ => None,
    }
}

/// A reference's first name and its keys. A variable among them stands as its name.
fn reference(text: &str) -> Option<Vec<Value>> {
    let part = |term: &ast::Term| match &term.kind {
        ast::TermKind::Var(name) => Some(Value::from(name.as_str())),
        _ => term.constant(),
    };
    match term(text)?.kind {
        ast::TermKind::Var(name) if matches!(name.as_str(), "input" | "data" | "schema") => Some(vec![name.into()]),
        ast::TermKind::Ref(head, keys) => [&*head].into_iter().chain(&keys).map(part).collect(),
        _ => None,
    }
}

fn schema(written: &Value) -> Checked<Value> {
    let written = mapping("an item of `schemas`", written)?;
    let (document, declared) = items(&written).next().ok_or("an item of `schemas` is empty")?;
    let path = as_str(&document).and_then(reference).ok_or("a schema must be for a reference, such as `input.user`")?;
    let declared = match declared {
        Value::Object(_) => ("definition", declared.clone()),
        other => {
            let named = as_str(other).and_then(reference).filter(|name| name.first() == Some(&"schema".into()));
            ("schema", named.ok_or("a schema must be a mapping, or a reference such as `schema.user`")?.into())
        }
    };
    Ok(object([("path", path.into()), declared]))
}

/// These are for OPA's Compile API. No policy sees them.
fn check_compile(compile: &Value) -> Checked<()> {
    let unknowns = compile["unknowns"].as_array().into_iter().flat_map(|all| all.iter());
    if unknowns.filter_map(as_str).any(|unknown| reference(unknown).is_none()) {
        return Err("each of `unknowns` must be a reference".into());
    }
    let is_name = |term: ast::Term| {
        matches!(term.kind, ast::TermKind::Var(_) | ast::TermKind::Ref(..) | ast::TermKind::Scalar(Value::String(_)))
    };
    match as_str(&compile["mask_rule"]) {
        Some(rule) if !term(rule).is_some_and(is_name) => Err("`mask_rule` must name a rule".into()),
        _ => Ok(()),
    }
}
