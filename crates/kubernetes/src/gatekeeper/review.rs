//! An admission request, in the shape that Gatekeeper gives to templates as `input.review`.

use regogate_rego::Value;
use regogate_rego::value::{Object, items, object};

use super::document::{Document, group_and_version, text};
use super::inventory::Inventory;

pub struct ReviewInput {
    pub value: Value,
}

fn is_object(value: &Value) -> bool {
    matches!(value, Value::Object(_))
}

fn texts<const N: usize>(members: [(&str, &str); N]) -> Value {
    object(members.map(|(key, text)| (key, text.into())))
}

/// The request that `gator` makes up for a bare object. It has no operation and no user.
pub fn request_for(document: &Document) -> Value {
    let (group, version) = group_and_version(document.api_version());
    let kind = texts([("group", group), ("version", version), ("kind", document.kind())]);
    let names = ["name", "namespace"].map(|key| (key, text(&document.value["metadata"][key])));
    let names = names.into_iter().filter(|(_, name)| !name.is_empty()).map(|(key, name)| (key, name.into()));
    object([("kind", kind), ("object", document.value.clone())].into_iter().chain(names))
}

impl ReviewInput {
    /// `namespace` is the request's Namespace. Without it, the inventory's copy is used.
    pub fn new(request: &Value, namespace: Option<&Value>, inventory: &Inventory) -> Self {
        // Gatekeeper passes each request through a Go struct, so these are there even if they were not sent.
        let always = [
            ("uid", "".into()),
            ("kind", texts([("group", ""), ("version", ""), ("kind", "")])),
            ("resource", texts([("group", ""), ("version", ""), ("resource", "")])),
            ("operation", "".into()),
            ("userInfo", Value::new_object()),
            ("object", Value::Null),
            ("oldObject", Value::Null),
            ("options", Value::Null),
        ];
        // The API server names a Namespace as its own namespace, and Gatekeeper takes that out.
        let is_namespace = text(&request["kind"]["kind"]) == "Namespace" && text(&request["kind"]["group"]).is_empty();
        let sent = items(request).filter(|(key, _)| !(is_namespace && text(key) == "namespace"));
        let mut members: Object = always.into_iter().map(|(key, value)| (Value::from(key), value)).collect();
        members.extend(sent.map(|(key, value)| (key, value.clone())));
        if text(&request["operation"]) == "DELETE" && is_object(&request["oldObject"]) {
            members.insert("object".into(), request["oldObject"].clone());
        }

        let mut review = Self { value: members.into_value() };
        let known = review.namespace_name().and_then(|name| namespace.or_else(|| inventory.namespace(name)));
        let known = known.cloned().unwrap_or(Value::Null);
        if let Ok(members) = review.value.as_object_mut() {
            members.insert("namespaceObject".into(), known);
        }
        review
    }

    /// The new object and the old one, of which a request has one or both.
    pub fn objects(&self) -> impl Iterator<Item = &Value> {
        [&self.value["object"], &self.value["oldObject"]].into_iter().filter(|value| is_object(value))
    }

    pub fn operation(&self) -> &str {
        text(&self.value["operation"])
    }

    /// The object's own, or else the request's.
    pub fn group_and_kind<'a>(&'a self, object: &'a Value) -> (&'a str, &'a str) {
        match (text(&object["apiVersion"]), text(&object["kind"])) {
            ("", _) | (_, "") => (text(&self.value["kind"]["group"]), text(&self.value["kind"]["kind"])),
            (api_version, kind) => (group_and_version(api_version).0, kind),
        }
    }

    /// `None` for an object of the cluster's.
    pub fn namespace_name(&self) -> Option<&str> {
        let of_objects = self.objects().map(|object| &object["metadata"]["namespace"]);
        of_objects.chain([&self.value["namespace"]]).map(text).find(|name| !name.is_empty())
    }

    pub fn namespace(&self) -> Option<&Value> {
        Some(&self.value["namespaceObject"]).filter(|value| is_object(value))
    }
}
