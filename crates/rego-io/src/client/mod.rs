//! What all outgoing HTTP shares, whether a policy sends it or it goes to a service: connections, TLS, a bound on
//! bodies, and waits between retries.
//!
//! Each of the two follows redirects itself. `http.send` has to treat them as Go does, to give OPA's answers.
//! Services are stricter: a POST never becomes a GET, and credentials never leave their origin.

mod backoff;
mod body;
mod pool;
mod trust;

pub use backoff::Backoff;
pub use body::{BodyError, read_body, root_cause};
pub use pool::{ClientPool, Connection, Route};
pub use trust::{Trust, provider_with};
