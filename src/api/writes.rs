//! `PUT`, `PATCH` and `DELETE` on `/v1/data`, and `/v1/policies`.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use percent_encoding::percent_decode_str;
use regogate_runtime::policy::{Module, Write, Written};
use serde_json::{Value, json};

use super::data::keys_of;
use super::{Api, ApiError, body};

pub async fn put_data(
    State(api): State<Arc<Api>>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode, ApiError> {
    let path = keys_of(&uri)?;
    let only_if_absent = headers.get(header::IF_NONE_MATCH).is_some_and(|tag| tag == "*");
    let body = body::read(&headers, body, api.settings.write_limits).await?;
    Ok(match api.policy.write(Write::PutData { path, body, only_if_absent }).await? {
        Written::Done => StatusCode::NO_CONTENT,
        Written::AlreadyThere => StatusCode::NOT_MODIFIED,
    })
}

pub async fn patch_data(
    State(api): State<Arc<Api>>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode, ApiError> {
    let path = keys_of(&uri)?;
    let body = body::read(&headers, body, api.settings.write_limits).await?;
    api.policy.write(Write::PatchData { path, body }).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn delete_data(State(api): State<Arc<Api>>, uri: Uri) -> Result<StatusCode, ApiError> {
    api.policy.write(Write::DeleteData { path: keys_of(&uri)? }).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn put_policy(
    State(api): State<Arc<Api>>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, ApiError> {
    let body = body::read(&headers, body, api.settings.write_limits).await?;
    api.policy.write(Write::PutPolicy { id: id_of(&uri), body }).await?;
    Ok(Json(json!({})))
}

pub async fn delete_policy(State(api): State<Arc<Api>>, uri: Uri) -> Result<Json<Value>, ApiError> {
    api.policy.write(Write::DeletePolicy { id: id_of(&uri) }).await?;
    Ok(Json(json!({})))
}

pub async fn get_policy(State(api): State<Arc<Api>>, uri: Uri) -> Result<Json<Value>, ApiError> {
    Ok(Json(json!({"result": shown(api.policy.module(id_of(&uri)).await?)})))
}

pub async fn list_policies(State(api): State<Arc<Api>>) -> Result<Json<Value>, ApiError> {
    let modules: Vec<Value> = api.policy.modules().await?.into_iter().map(shown).collect();
    Ok(Json(json!({"result": modules})))
}

fn shown(module: Module) -> Value {
    json!({"id": module.id, "raw": module.text})
}

fn id_of(uri: &Uri) -> String {
    percent_decode_str(uri.path().strip_prefix("/v1/policies/").unwrap_or_default()).decode_utf8_lossy().into()
}
