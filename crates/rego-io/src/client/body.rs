//! Reading a response's body within bounds.

use std::error::Error;
use std::time::Duration;

use tokio::time::timeout;

/// Why a body was not read to its end.
#[derive(Debug)]
pub enum BodyError {
    /// It has more bytes than the limit.
    TooLarge,
    /// No more of it came in time.
    Stalled,
    /// The connection failed, for this reason.
    Broken(String),
}

/// Reads a body of at most `limit` bytes, waiting at most `stall` for each piece of it.
pub async fn read_body(mut response: reqwest::Response, limit: u64, stall: Duration) -> Result<Vec<u8>, BodyError> {
    let mut body = Vec::new();
    loop {
        let chunk = timeout(stall, response.chunk()).await.map_err(|_| BodyError::Stalled)?;
        let Some(chunk) = chunk.map_err(|error| BodyError::Broken(root_cause(error)))? else { return Ok(body) };
        if (body.len() + chunk.len()) as u64 > limit {
            return Err(BodyError::TooLarge);
        }
        body.extend_from_slice(&chunk);
    }
}

/// The innermost error, which says what happened and does not repeat the URL.
pub fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}
