//! `regogate flush`, for a preStop hook in an image with no shell.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use clap::Args;
use regogate_runtime::net::{self, Address};

use super::common::block_on;

const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct FlushArgs {
    /// The sidecar's plain HTTP address
    #[arg(long, short, default_value = "127.0.0.1:8181")]
    addr: Address,
}

impl FlushArgs {
    pub fn execute(self) -> anyhow::Result<ExitCode> {
        let call = net::exchange(&self.addr, http::Request::post("/v1/flush"), Bytes::new());
        let answer = block_on(async { tokio::time::timeout(TIMEOUT, call).await.context("no answer")? });
        let (status, body) = answer.with_context(|| self.addr.to_string())?;
        ensure!(status.is_success(), "{} answered {status} {body}", self.addr);
        Ok(ExitCode::SUCCESS)
    }
}
