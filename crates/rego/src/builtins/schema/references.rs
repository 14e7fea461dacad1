//! What a `$ref` leads to. Only the schema's own document is looked in: OPA would also fetch URLs and read files.

use std::collections::HashMap;

use url::Url;

use crate::builtins::args::{undefined, unsupported};
use crate::builtins::uri::unescape;
use crate::builtins::{BuiltinError, Context};
use crate::value::{Value, as_str, defined};

/// Stands for the address of a document that has none.
const NOWHERE: &str = "unnamed";

pub struct References<'a> {
    named: HashMap<Url, &'a Value>,
    /// Each `$ref` made absolute, by the address of the object that holds it.
    targets: HashMap<*const Value, Url>,
}

fn resolve(base: &Url, reference: &str) -> Option<Url> {
    let mut url = base.join(reference).ok()?;
    if url.fragment() == Some("") {
        url.set_fragment(None);
    }
    Some(url)
}

impl<'a> References<'a> {
    pub fn of(context: &Context, root: &'a Value) -> Result<Self, BuiltinError> {
        let base = Url::parse(&format!("{NOWHERE}:/")).map_err(|error| unsupported(error.to_string()))?;
        let mut found = Self { named: HashMap::new(), targets: HashMap::new() };
        let mut pending = vec![(root, std::rc::Rc::new(base.clone()))];
        while let Some((value, mut base)) = pending.pop() {
            context.tick()?;
            if let Value::Array(items) = value {
                pending.extend(items.iter().map(|item| (item, base.clone())));
            }
            let Value::Object(members) = value else { continue };
            let id = defined(value["id"].clone()).unwrap_or_else(|| value["$id"].clone());
            if let Some(url) = as_str(&id).and_then(|id| resolve(&base, id)) {
                if found.named.insert(url.clone(), value).is_some() {
                    return Err(undefined(format!("Reference already exists: \"{}\"", shown(&url))));
                }
                base = url.into();
            }
            if let Some(url) = as_str(&value["$ref"]).and_then(|reference| resolve(&base, reference)) {
                found.targets.insert(value, url);
            }
            for (key, member) in members.iter() {
                match (as_str(key), member) {
                    (Some("const" | "enum"), _) => {}
                    (Some("properties" | "patternProperties" | "dependencies"), Value::Object(schemas)) => {
                        pending.extend(schemas.values().map(|schema| (schema, base.clone())))
                    }
                    _ => pending.push((member, base.clone())),
                }
            }
        }
        found.named.insert(base, root);
        Ok(found)
    }

    /// Where the `$ref` of `holder` leads.
    pub fn follow(&self, holder: &Value) -> Result<&'a Value, BuiltinError> {
        let url = self.targets.get(&std::ptr::from_ref(holder)).ok_or_else(|| undefined("invalid reference"))?;
        if let Some(named) = self.named.get(url) {
            return Ok(named);
        }
        let mut address = url.clone();
        address.set_fragment(None);
        let document = self.named.get(&address).ok_or_else(|| match url.scheme() {
            "http" | "https" | "file" => unsupported("a JSON schema refers to another document"),
            _ => undefined(format!("Reference {} must be canonical", shown(url))),
        })?;
        let pointer = unescape(url.fragment().unwrap_or("")).ok_or_else(|| undefined("invalid reference"))?;
        // As in OPA, a fragment that is no pointer and names nothing leads to the whole document.
        let steps = as_str(&pointer).and_then(|pointer| pointer.strip_prefix('/')).into_iter();
        steps.flat_map(|steps| steps.split('/')).try_fold(*document, |value, step| {
            let step = step.replace("~1", "/").replace("~0", "~");
            let next = match value {
                Value::Object(members) => members.get(&step.as_str().into()),
                Value::Array(items) => step.parse().ok().and_then(|position| items.get(position)),
                _ => None,
            };
            next.ok_or_else(|| undefined(format!("Object has no key '{step}'")))
        })
    }
}

fn shown(url: &Url) -> &str {
    url.as_str().strip_prefix(NOWHERE).and_then(|rest| rest.strip_prefix(":/")).unwrap_or(url.as_str())
}
