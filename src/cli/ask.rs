//! `regogate ask`.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use regogate_runtime::net::{self, Address};

use super::common::block_on;
use crate::authz::{self, Question};

#[derive(Args)]
pub struct AskArgs {
    /// The HTTP method, such as GET
    method: String,
    /// A path with its query, or a whole URL
    target: String,
    /// A request header; may be repeated
    #[arg(long, short = 'H', value_name = "NAME: VALUE", value_parser = header)]
    header: Vec<(String, String)>,
    /// The request body, or @FILE
    #[arg(long, short, value_name = "BODY", allow_hyphen_values = true)]
    data: Option<String>,
    /// The caller's mTLS identity, such as spiffe://cluster.local/ns/shop/sa/web
    #[arg(long)]
    principal: Option<String>,
    /// The sidecar's gRPC address
    #[arg(long, short, default_value = "127.0.0.1:9191")]
    addr: Address,
    /// Say why, in the policy's own source. This asks the HTTP port too, at a loopback or Unix address
    #[arg(long)]
    explain: bool,
    /// The sidecar's plain HTTP address, for --explain
    #[arg(long, default_value = "127.0.0.1:8181", value_name = "ADDR")]
    http_addr: Address,
    /// How long to wait for the answer
    #[arg(long, default_value_t = 10, value_name = "SECONDS")]
    timeout: u32,
}

impl AskArgs {
    pub fn execute(self) -> anyhow::Result<ExitCode> {
        let question = self.question()?;
        let limit = Duration::from_secs(self.timeout.into());
        let verdict = block_on(authz::ask(&self.addr, &question, limit))?;
        // The exit code tells the answer even if the reader has gone.
        _ = writeln!(std::io::stdout(), "{verdict}");
        if self.explain {
            let explanation = block_on(self.explanation(&question, limit));
            let explanation =
                explanation.with_context(|| format!("no explanation from --http-addr {}", self.http_addr))?;
            _ = writeln!(std::io::stdout(), "\n{explanation}");
        }
        Ok(if verdict.is_allowed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    async fn explanation(&self, question: &Question, limit: Duration) -> anyhow::Result<String> {
        let asked = net::exchange(&self.http_addr, http::Request::post("/v1/explain"), question.encode().into());
        let (status, text) = tokio::time::timeout(limit, asked).await??;
        ensure!(status.is_success(), "{status} {text}");
        Ok(text)
    }

    fn question(&self) -> anyhow::Result<Question> {
        // Split by hand: a URL parser would resolve the dot segments that one may want to ask about.
        let (scheme, host, path) = match self.target.split_once("://").filter(|_| !self.target.starts_with('/')) {
            Some((scheme, rest)) => {
                let (host, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
                (scheme, host, path)
            }
            None => ("http", "localhost", self.target.as_str()),
        };
        let data = self.data.as_deref().unwrap_or_default();
        let body = match data.strip_prefix('@') {
            Some(file) => std::fs::read(file).with_context(|| format!("cannot read {file}"))?,
            None => data.into(),
        };
        Ok(Question {
            method: self.method.to_uppercase(),
            scheme: scheme.into(),
            host: host.into(),
            path: if path.starts_with('/') { path.into() } else { format!("/{path}") },
            headers: self.header.clone(),
            principal: self.principal.clone(),
            body,
        })
    }
}

fn header(line: &str) -> Result<(String, String), &'static str> {
    let (name, value) = line.split_once(':').filter(|(name, _)| !name.trim().is_empty()).ok_or("write NAME: VALUE")?;
    Ok((name.trim().into(), value.trim().into()))
}
