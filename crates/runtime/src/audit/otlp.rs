//! The connection to a trace collector, by gRPC or HTTP.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use hyper_util::rt::TokioIo;
use opentelemetry::KeyValue;
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SpanExporter as _;
use regogate_rego_io::client::Trust;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use tonic::transport::{Channel, Endpoint};
use url::Url;

use crate::config::traces::{Protocol, Traces};
use crate::net::{self, Address};

/// The exporter reads `OTEL_EXPORTER_OTLP_HEADERS` and `_TIMEOUT` itself.
pub fn exporter(settings: &Traces) -> anyhow::Result<SpanExporter> {
    fn timed<B: WithExportConfig>(builder: B, settings: &Traces) -> B {
        match settings.export_timeout {
            Some(timeout) => builder.with_timeout(timeout),
            None => builder,
        }
    }
    let url = Url::parse(settings.endpoint.reveal())?;
    let tls = trust(settings)?.config(url.scheme() == "https").map_err(anyhow::Error::msg)?;
    let built = match settings.protocol {
        Protocol::Grpc => {
            let builder = SpanExporter::builder().with_tonic().with_protocol(opentelemetry_otlp::Protocol::Grpc);
            timed(builder.with_channel(channel(&url, tls)?), settings).build()
        }
        Protocol::Http => {
            let client = reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy();
            let client = client.redirect(reqwest::redirect::Policy::none()).build()?;
            let builder = SpanExporter::builder().with_http().with_protocol(opentelemetry_otlp::Protocol::HttpBinary);
            timed(builder.with_http_client(client).with_endpoint(url), settings).build()
        }
    };
    // Its own message would quote the endpoint, which may hold a token.
    let mut exporter = built.map_err(|_| anyhow!("the exporter does not take the endpoint or an OTEL_ variable"))?;
    let attributes = settings.resource.iter().map(|(key, value)| KeyValue::new(*key, value.clone()));
    exporter.set_resource(&Resource::builder().with_attributes(attributes).build());
    Ok(exporter)
}

fn trust(settings: &Traces) -> anyhow::Result<Trust> {
    let read = |path: &PathBuf| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    let identity = settings.tls.identity.as_ref().map(|(chain, key)| anyhow::Ok((read(chain)?, read(key)?)));
    Ok(Trust {
        authorities: settings.tls.ca_cert.iter().map(read).collect::<Result<_, _>>()?,
        identity: identity.transpose()?,
        use_system_roots: settings.tls.ca_cert.is_none(),
        skip_verification: settings.tls.insecure,
    })
}

/// With our own TLS in place of tonic's, so that certificates are judged as they are for `services`.
fn channel(url: &Url, mut tls: ClientConfig) -> anyhow::Result<Channel> {
    let (host, port) = url.host_str().zip(url.port_or_known_default()).context("the endpoint has no host")?;
    let authority = format!("{host}:{port}");
    let address: Address = authority.parse()?;
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())?;
    tls.alpn_protocols = vec![b"h2".to_vec()];
    let tls = (url.scheme() == "https").then(|| TlsConnector::from(Arc::new(tls)));
    let connector = tower::service_fn(move |_| {
        let address = address.clone();
        let name = name.clone();
        let tls = tls.clone();
        async move {
            let stream = net::connect(&address).await?;
            std::io::Result::Ok(TokioIo::new(match tls {
                Some(tls) => Either::Left(tls.connect(name, stream).await?),
                None => Either::Right(stream),
            }))
        }
    });
    let origin = format!("{}://{authority}", url.scheme()).parse()?;
    Ok(Endpoint::from_shared(format!("http://{authority}"))?.origin(origin).connect_with_connector_lazy(connector))
}
