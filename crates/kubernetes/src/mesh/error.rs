//! Errors of the API server, for people to read.

/// The API server's own words, where it has any. kube's message also prints the whole reply.
pub fn brief(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow::Error::msg(status.message),
        other => other.into(),
    }
}
