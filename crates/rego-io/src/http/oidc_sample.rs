//! The policy in `config/oidc`, against a provider that rotates its keys and goes down.

use std::sync::{Arc, Mutex};

use axum::extract::Request;
use axum::response::IntoResponse;
use http::StatusCode;
use regogate_rego::value::yaml;
use regogate_rego::{Call, CompileOptions, Policy, Source};
use serde_json::{Value as Json, json};

use super::tests::{Origin, online};
use crate::HOST;
use crate::jwt::tests::{es256_jwks, sign, value};

#[tokio::test]
async fn tokens_are_checked_through_rotations_and_outages() {
    let [(old, old_public), (new, new_public), (forged, _)] = ["old", "new", "old"].map(es256_jwks);
    // `None` while the provider is down.
    let published = Arc::new(Mutex::new(Some(json!([old_public]))));
    let keys = published.clone();
    let provider = Origin::start(move |request: &Request| {
        let issuer = format!("http://{}", request.headers()["host"].to_str().unwrap());
        match (request.uri().path(), &*keys.lock().unwrap()) {
            ("/.well-known/openid-configuration", Some(_)) => {
                axum::Json(json!({"issuer": issuer, "jwks_uri": format!("{issuer}/keys")})).into_response()
            }
            ("/keys", Some(keys)) => axum::Json(json!({"keys": keys})).into_response(),
            _ => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        }
    })
    .await;

    let data = include_str!("../../../../config/oidc/data.yaml").replace("https://id.example.com", &provider.url);
    let source = Source::new("policy.rego", include_str!("../../../../config/oidc/policy.rego"));
    let policy = Policy::compile(&HOST, &[source], yaml::parse(&data).unwrap(), &CompileOptions::default()).unwrap();
    let entry = policy.entry(&["istio", "authz", "allow"]);
    let environment = online(None);
    let decide = async |authorization: &str, seconds: i64| {
        let input = value(&json!({"attributes": {"request": {"http": {"headers": {"authorization": authorization}}}}}));
        let call = Call { now_ns: Some(seconds * 1_000_000_000), deadline: None };
        crate::evaluate(&entry, &input, &environment, call).await.unwrap().unwrap()
    };
    let bearer = |key: &Json, changes: Json| {
        let mut claims = json!({"iss": provider.url, "aud": "orders", "sub": "ann", "exp": 9000});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        claims.as_object_mut().unwrap().retain(|_, claim| !claim.is_null());
        format!("Bearer {}", sign(json!({"alg": "ES256", "kid": key["kid"]}), claims, key))
    };
    let allowed = value(&json!({"allowed": true, "headers": {"x-user": "ann"}}));
    let refused = value(&json!({"allowed": false, "http_status": 401, "headers": {"www-authenticate": "Bearer"}}));
    let unavailable = value(&json!({"allowed": false, "http_status": 503}));
    let [by_old, by_new, by_forger] = [&old, &new, &forged].map(|key| bearer(key, json!({})));

    assert_eq!(decide("Basic x", 0).await, refused);
    assert_eq!(provider.requests(), 0);
    assert_eq!(decide(&by_old, 0).await, allowed);
    assert_eq!(decide(&by_forger, 1).await, refused);
    for change in [json!({"iss": "x"}), json!({"aud": "x"}), json!({"exp": 1}), json!({"exp": null}), json!({"nbf": 9})]
    {
        assert_eq!(decide(&bearer(&old, change), 1).await, refused);
    }
    assert_eq!(provider.requests(), 2);

    // A key that is not published yet costs one fetch in ten seconds.
    for seconds in 10..20 {
        assert_eq!(decide(&by_new, seconds).await, refused);
    }
    assert_eq!(provider.requests(), 3);
    *published.lock().unwrap() = Some(json!([new_public]));
    assert_eq!(decide(&by_new, 20).await, allowed);
    assert_eq!(decide(&by_old, 299).await, allowed);
    assert_eq!(decide(&by_old, 300).await, refused);

    let keys = published.lock().unwrap().take();
    assert_eq!(decide(&by_new, 599).await, allowed);
    assert_eq!(decide(&by_new, 600).await, unavailable);
    assert_eq!(decide("", 600).await, refused);
    *published.lock().unwrap() = keys;
    assert_eq!(decide(&by_new, 601).await, allowed);
}
