//! Runs each check in a new process of this binary, without our environment and with limits that the kernel enforces.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, bail};
use regogate_rego_io::memory::{self, NoRoomError, Reservation};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::job::{CheckLimits, Finding, Job};

pub struct Sandbox {
    program: PathBuf,
    limits: CheckLimits,
}

impl Sandbox {
    pub fn new(limits: CheckLimits) -> io::Result<Self> {
        Ok(Self { program: std::env::current_exe()?, limits })
    }

    /// The process is killed when its time is up, or when the caller stops waiting.
    pub async fn run(&self, job: &Job) -> anyhow::Result<Finding> {
        let CheckLimits { time, mebibytes } = self.limits;
        let _room = room_for_child(mebibytes).context("the webhook's memory budget has no room for the check")?;
        let mut child = self.command().spawn()?;
        let mut input = child.stdin.take().context("no pipe")?;
        let job = serde_json::to_vec(&(self.limits, job))?;
        let finished = async {
            // A child that dies before it has read everything says why by how it ended.
            _ = input.write_all(&job).await;
            drop(input);
            child.wait_with_output().await
        };
        let Ok(output) = tokio::time::timeout(time, finished).await else {
            return Ok(Finding::refused(format!("compiling and testing it took longer than the limit of {time:?}")));
        };
        let output = output?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        match output.status.signal() {
            None if output.status.success() => Ok(serde_json::from_slice(&output.stdout)?),
            Some(libc::SIGABRT) if complaint.contains("memory allocation") => Ok(Finding::refused(format!(
                "compiling and testing it needed more memory than the limit of {mebibytes} MiB"
            ))),
            _ => bail!("the check ended with {}: {}", output.status, complaint.trim()),
        }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.arg("check-configmap").env_clear().current_dir("/").kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Or the allocator would map a gigabyte before `main`, which counts against the limit.
        command.env("MIMALLOC_ARENA_RESERVE", "32MiB");
        command
    }
}

/// A child shares our cgroup, and is no part of our resident size. Its own limit is on address space, which is
/// well above what it uses.
fn room_for_child(mebibytes: u64) -> Result<Reservation, NoRoomError> {
    let mut room = Reservation::default();
    if let Some(limit) = memory::limit() {
        room.grow_urgently((limit / 4).min((mebibytes as usize) << 20))?;
    }
    Ok(room)
}
