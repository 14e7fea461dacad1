//! `regogate probe`, for exec probes in an image with no shell.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use clap::Args;
use http::uri::PathAndQuery;
use regogate_runtime::net::{self, Address};

use super::common::block_on;

#[derive(Args)]
pub struct ProbeArgs {
    /// The sidecar's plain HTTP address
    #[arg(long, short, default_value = "127.0.0.1:8181")]
    addr: Address,
    /// What to ask for, such as /health/live
    #[arg(long, default_value = "/health")]
    path: PathAndQuery,
    /// How long to wait for the answer
    #[arg(long, default_value_t = 3, value_name = "SECONDS")]
    timeout: u32,
}

impl ProbeArgs {
    pub fn execute(self) -> anyhow::Result<ExitCode> {
        ensure!(!self.addr.wants_tls(false), "probe speaks no TLS: give the sidecar an http:// --diagnostic-addr");
        let limit = Duration::from_secs(self.timeout.into());
        let health = block_on(async { tokio::time::timeout(limit, self.get()).await.context("no answer")? });
        Ok(match health {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                eprintln!("{} is not healthy: {error:#}", self.addr);
                ExitCode::FAILURE
            }
        })
    }

    async fn get(&self) -> anyhow::Result<()> {
        let (status, body) = net::exchange(&self.addr, http::Request::get(self.path.clone()), Bytes::new()).await?;
        ensure!(status.is_success(), "{status} {body}");
        Ok(())
    }
}
