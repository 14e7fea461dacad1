use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use envoy_types::pb::envoy::service::auth::v3::authorization_client::AuthorizationClient;
use envoy_types::pb::envoy::service::auth::v3::{CheckRequest, CheckResponse};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use regogate::internals::DESCRIPTORS;
use regogate::{App, SidecarSettings};
use regogate_runtime::config::ConfigSource;
use regogate_runtime::lifecycle::{self, Periods};
use regogate_runtime::net;
use regogate_runtime::policy::PolicyPaths;
use serde_json::{Value, json};
use tonic::transport::Channel;

pub fn run(test: impl AsyncFnOnce() + Send) {
    lifecycle::on_large_stack(|| lifecycle::runtime().unwrap().block_on(test())).unwrap();
}

pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < Duration::from_secs(30), "it never came true");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// How many versions of the policy or configuration the sidecar has read and refused.
pub async fn failed_reloads(app: &App) -> u64 {
    let request = http::Request::get("/v1/status");
    let (_, body) = net::exchange(&app.http_addresses[0], request, Default::default()).await.unwrap();
    serde_json::from_str::<Value>(&body).unwrap()["result"]["failed_reloads"].as_u64().unwrap()
}

pub fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// The text of a configuration file with these plugin settings.
pub fn config(settings: &Value) -> String {
    config_with(settings, json!({}))
}

/// The same, with these other sections.
pub fn config_with(settings: &Value, mut sections: Value) -> String {
    let mut plugin = json!({"addr": "127.0.0.1:0", "path": "istio/authz/allow"});
    plugin.as_object_mut().unwrap().extend(settings.as_object().cloned().unwrap_or_default());
    sections["plugins"] = json!({"envoy_ext_authz_grpc": plugin});
    sections.to_string()
}

pub async fn start(config: &Path, paths: &[&Path]) -> anyhow::Result<(App, Client)> {
    let app = App::start(SidecarSettings {
        config: ConfigSource { file: Some(config.into()), ..ConfigSource::default() },
        paths: PolicyPaths {
            paths: paths.iter().map(|path| path.display().to_string()).collect(),
            ..PolicyPaths::default()
        },
        loading: Default::default(),
        platform: Default::default(),
        addresses: vec!["127.0.0.1:0".parse()?],
        diagnostic_addresses: Vec::new(),
        socket_mode: None,
        access: Default::default(),
        tls: None,
        min_tls_version: Default::default(),
        shutdown: Periods { wait: Duration::ZERO, grace: Duration::ZERO },
        delivers_promptly: false,
    })
    .await?;
    let client = AuthorizationClient::connect(format!("http://{}", app.grpc_address)).await.unwrap();
    let pool = DescriptorPool::decode(DESCRIPTORS).unwrap();
    Ok((app, Client(client, pool)))
}

#[derive(Clone)]
pub struct Client(AuthorizationClient<Channel>, DescriptorPool);

impl Client {
    fn descriptor(&self, name: &str) -> MessageDescriptor {
        self.1.get_message_by_name(&format!("envoy.service.auth.v3.{name}")).unwrap()
    }

    /// Takes a CheckRequest and gives a CheckResponse, both in protobuf's JSON. A gRPC error fails the test.
    pub async fn check(&mut self, request: &Value) -> Value {
        let request = DynamicMessage::deserialize(self.descriptor("CheckRequest"), request).unwrap();
        let response = self.0.check(request.transcode_to::<CheckRequest>().unwrap()).await.unwrap();
        let mut reflected = DynamicMessage::new(self.descriptor("CheckResponse"));
        reflected.transcode_from::<CheckResponse>(response.get_ref()).unwrap();
        serde_json::to_value(reflected).unwrap()
    }
}

pub fn is_allowed(response: &Value) -> bool {
    response["status"] == json!({})
}
