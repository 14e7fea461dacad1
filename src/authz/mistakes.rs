//! What Envoy gives a policy and reads of its decision, for the warnings about a policy's mistakes.

mod log;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use regogate_rego::lint::{Contract, DecisionKey, DecisionShape, Shape, Spelling};
use regogate_rego::value::{as_str, items};
use regogate_rego::{Call, Policy, Value};

pub use self::log::MistakeLog;
use super::input::schema::{CHECK_REQUEST, Field, FieldKind};

const USUAL_DECISIONS: &[&[&str]] = &[&["istio", "authz", "allow"], &["envoy", "authz", "allow"]];

const METHODS: &[&str] = &[
    "CONNECT",
    "COPY",
    "DELETE",
    "GET",
    "HEAD",
    "LOCK",
    "MKCOL",
    "MOVE",
    "OPTIONS",
    "PATCH",
    "POST",
    "PROPFIND",
    "PROPPATCH",
    "PURGE",
    "PUT",
    "REPORT",
    "SEARCH",
    "TRACE",
    "TRACK",
    "UNLOCK",
];

const fn key(name: &'static str, mistaken_for: &'static [&'static str]) -> DecisionKey {
    DecisionKey { name, mistaken_for, keeps_one_value: None }
}

const DECISION_KEYS: &[DecisionKey] = &[
    key("allowed", &["allow", "is_allowed", "authorized"]),
    key("body", &["response_body", "http_body"]),
    key("dynamic_metadata", &["metadata"]),
    DecisionKey {
        keeps_one_value: Some("join the values with concat"),
        ..key(
            "headers",
            &["request_headers", "headers_to_add", "headers_to_set", "request_headers_to_add", "http_headers"],
        )
    },
    key("http_status", &["status", "status_code", "code", "http_code", "response_code", "response_status"]),
    DecisionKey {
        keeps_one_value: Some("give one, or join them with concat"),
        ..key("query_parameters_to_set", &["query_params", "query_params_to_set", "query_params_to_add"])
    },
    key("query_parameters_to_remove", &[]),
    key("request_headers_to_remove", &["headers_to_remove", "remove_headers"]),
    key("response_headers_to_add", &["response_header"]),
];

/// The input of a Check as a policy sees it, and the keys of a decision that become the response.
pub fn envoy_contract() -> Contract {
    let mut input = members(CHECK_REQUEST);
    input.extend([
        ("parsed_path", Shape::List(text().into())),
        ("parsed_query", Shape::Map(text().into(), Shape::List(text().into()).into())),
        ("parsed_body", Shape::Any),
        ("truncated_body", Shape::Boolean),
        ("source_principal", text()),
        ("version", Shape::Record(vec![("ext_authz", Shape::Fixed("v3")), ("encoding", Shape::Fixed("protojson"))])),
    ]);
    Contract {
        caller: "Envoy",
        input: Shape::Record(input),
        usual_decisions: USUAL_DECISIONS,
        always_present: &["attributes", "parsed_path", "version"],
        signs: &[
            &["attributes", "request"],
            &["attributes", "source", "address"],
            &["attributes", "source", "principal"],
            &["attributes", "destination", "address"],
            &["attributes", "destination", "principal"],
            &["attributes", "contextExtensions"],
            &["attributes", "metadataContext"],
            &["parsed_path"],
            &["parsed_query"],
            &["parsed_body"],
        ],
        // The API server's reviews, and Gatekeeper's.
        foreign_signs: &[
            &["apiVersion"],
            &["kind"],
            &["review"],
            &["spec"],
            &["request", "kind"],
            &["request", "namespace"],
            &["request", "object"],
            &["request", "oldObject"],
            &["request", "operation"],
            &["request", "userInfo"],
        ],
        decision: DecisionShape {
            verdict: "allowed",
            keys: DECISION_KEYS,
            names_for_denials: &["set-cookie", "www-authenticate", "proxy-authenticate"],
        },
    }
}

/// The decision that a sidecar asks for by default, if the policy has it.
pub fn usual_decision(policy: &Policy) -> Option<Vec<String>> {
    let path = USUAL_DECISIONS.iter().find(|path| policy.document(path).exists())?;
    Some(path.iter().map(ToString::to_string).collect())
}

fn text() -> Shape {
    Shape::Text(Spelling::Free)
}

fn members(fields: &[Field]) -> Vec<(&'static str, Shape)> {
    let member = |field: &Field| match field.name {
        "method" => Shape::Text(Spelling::Usual(METHODS)),
        _ => shape(field.kind),
    };
    fields.iter().map(|field| (field.name, member(field))).collect()
}

fn shape(kind: FieldKind) -> Shape {
    match kind {
        FieldKind::Text | FieldKind::Payload | FieldKind::Base64 => text(),
        FieldKind::Bool => Shape::Boolean,
        FieldKind::Int32 | FieldKind::Int64 | FieldKind::Uint32 => Shape::Number,
        FieldKind::Struct => Shape::Any,
        FieldKind::Message(fields) => Shape::Record(members(fields)),
        FieldKind::List(fields) => Shape::List(Shape::Record(members(fields)).into()),
        FieldKind::Map(values) => Shape::Map(text().into(), shape(*values).into()),
        FieldKind::Headers => Shape::Map(Shape::Text(Spelling::LowerCase).into(), text().into()),
    }
}

/// The roots in the manifests of the bundles that the policy was loaded with.
pub struct BundleRoots(Vec<Vec<String>>);

impl BundleRoots {
    /// Of those bundles whose name `is_wanted` accepts.
    pub fn of(policy: &Policy, is_wanted: impl Fn(&str) -> bool) -> Self {
        let bundles =
            policy.document(&["system", "bundles"]).evaluate_here(&Value::Undefined, &Arc::default(), Call::default());
        let bundles = bundles.ok().flatten().unwrap_or(Value::Null);
        let wanted = items(&bundles).filter(|(name, _)| as_str(name).is_some_and(&is_wanted));
        let roots =
            wanted.flat_map(|(_, bundle)| items(&bundle["manifest"]["roots"])).filter_map(|(_, root)| as_str(root));
        Self(roots.map(|root| root.split('/').filter(|key| !key.is_empty()).map(String::from).collect()).collect())
    }

    /// Whether `path` is at or under one of them.
    pub fn hold(&self, path: &[&str]) -> bool {
        self.0.iter().any(|root| root.len() <= path.len() && root.iter().zip(path).all(|(own, key)| own == key))
    }
}
