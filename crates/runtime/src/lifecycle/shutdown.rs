//! Stopping without failing a call: readiness fails, serving goes on for a while, then work in flight ends.

use std::io;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Readiness;

/// SIGTERM and SIGINT. Make it before anything reports ready: until then they kill the process.
pub struct Signals([Signal; 2]);

impl Signals {
    /// Starts to catch both signals.
    pub fn new() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    /// Waits for either signal.
    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// Tells work in flight to finish, and lets shutdown wait for it.
#[derive(Debug, Clone, Default)]
pub struct Drain {
    started: CancellationToken,
    work: TaskTracker,
}

impl Drain {
    /// Spawns work that shutdown waits for, up to the grace period.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.work.spawn(work);
    }

    /// For the work of one listener. It starts with this one, or earlier by [`Drain::start`].
    pub fn child(&self) -> Self {
        Self { started: self.started.child_token(), work: self.work.clone() }
    }

    /// Tells its work to finish.
    pub fn start(&self) {
        self.started.cancel();
    }

    /// Resolves once no new work should be taken.
    pub async fn started(&self) {
        self.started.cancelled().await;
    }
}

/// The two stages of shutdown.
#[derive(Debug, Clone, Copy)]
pub struct Periods {
    /// How long to keep serving, while not ready, after being told to stop.
    pub wait: Duration,
    /// How long work in flight then has to finish.
    pub grace: Duration,
}

/// A server's tasks, and the order in which they stop.
#[derive(Default)]
pub struct Lifecycle {
    /// Fails from the moment that shutdown begins.
    pub readiness: Readiness,
    /// Starts once the wait period is over.
    pub drain: Drain,
    vital: JoinSet<anyhow::Result<()>>,
}

impl Lifecycle {
    /// Spawns a task, such as a listener, whose end before shutdown ends the process.
    pub fn spawn_vital<E: Into<anyhow::Error>>(
        &mut self,
        name: impl Into<String>,
        task: impl Future<Output = Result<(), E>> + Send + 'static,
    ) {
        let name = name.into();
        self.vital.spawn(async move {
            task.await.map_err(Into::into).with_context(|| format!("{name} failed"))?;
            Err(anyhow!("{name} stopped"))
        });
    }

    /// Serves until `stop` resolves or a vital task ends, then shuts down.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>, periods: Periods) -> anyhow::Result<()> {
        tokio::select! {
            () = stop => {}
            Some(ended) = self.vital.join_next() => return ended?,
        }
        tracing::info!("Shutting down...");
        // Never released: connections that outlast the grace period must not see the server ready again.
        std::mem::forget(self.readiness.wait_for("shutdown"));
        tokio::time::sleep(periods.wait).await;
        self.drain.start();
        self.drain.work.close();
        if tokio::time::timeout(periods.grace, self.drain.work.wait()).await.is_err() {
            tracing::warn!(unfinished = self.drain.work.len(), "The shutdown grace period ended before all work did.");
        }
        self.vital.shutdown().await;
        tracing::info!("Server shutdown.");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_listener_that_dies_ends_the_server() {
        let mut lifecycle = Lifecycle::default();
        lifecycle.spawn_vital("the listener", async { Err(io::Error::other("gone")) });
        let periods = Periods { wait: Duration::MAX, grace: Duration::MAX };
        let error = lifecycle.run_until(std::future::pending(), periods).await.unwrap_err();
        assert_eq!(format!("{error:#}"), "the listener failed: gone");
    }
}
