//! What several commands need.

/// The exit code of a command that could not do its job. 1 is kept for an answer of no.
pub const TROUBLE: u8 = 2;

/// Runs a command's one call over the network.
pub fn block_on<T>(call: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(call)
}
