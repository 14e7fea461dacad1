//! Credentials that expire: each is kept, and replaced ahead of its time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::HeaderValue;
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::ServiceError;
use super::transport::authorization;

/// A credential is replaced this long before it expires, or halfway through a life that is short.
const MARGIN: Duration = Duration::from_secs(300);
/// An issuer that has failed is left alone for this long. Azure's asks for it.
const PAUSE: Duration = Duration::from_secs(1);

pub struct Grant<T> {
    pub value: T,
    /// With zero, it is used once.
    pub lifetime: Duration,
}

/// The lifetime of something that expires at `expiry`.
pub fn time_until(expiry: Timestamp) -> Duration {
    Timestamp::now().duration_until(expiry).try_into().unwrap_or_default()
}

pub struct Renewed<T> {
    state: Mutex<State<T>>,
    is_refused: AtomicBool,
}

struct State<T> {
    /// With the time at which it was asked for.
    kept: Option<(Grant<T>, Instant)>,
    failed_at: Option<Instant>,
}

impl<T> Default for Renewed<T> {
    fn default() -> Self {
        Self { state: Mutex::new(State { kept: None, failed_at: None }), is_refused: AtomicBool::new(false) }
    }
}

impl<T: Clone> Renewed<T> {
    /// The kept credential, or one from `fetch`. While that fails, the kept one serves until it has expired.
    pub async fn get(&self, fetch: impl Future<Output = Result<Grant<T>, ServiceError>>) -> Result<T, ServiceError> {
        let mut state = self.state.lock().await;
        if self.is_refused.swap(false, Ordering::Relaxed) {
            state.kept = None;
        }
        if let Some((grant, since)) = &state.kept
            && since.elapsed() < grant.lifetime - MARGIN.min(grant.lifetime / 2)
        {
            return Ok(grant.value.clone());
        }
        if let Some(failed_at) = state.failed_at.take() {
            tokio::time::sleep_until(failed_at + PAUSE).await;
        }
        let asked_at = Instant::now();
        let error = match fetch.await {
            Ok(grant) => return Ok(state.kept.insert((grant, asked_at)).0.value.clone()),
            Err(error) => error,
        };
        // A missing variable or file has troubled no issuer, and must not delay the next source.
        if !matches!(error, ServiceError::Unset(_) | ServiceError::File(..)) {
            state.failed_at = Some(Instant::now());
        }
        let Some((grant, _)) = state.kept.as_ref().filter(|(grant, since)| since.elapsed() < grant.lifetime) else {
            return Err(error);
        };
        tracing::warn!(err = %error, "A service's credentials were not renewed; the last ones are used until they expire.");
        Ok(grant.value.clone())
    }

    /// For when the service has refused the credential, which may have been revoked before its time.
    pub fn forget(&self) {
        self.is_refused.store(true, Ordering::Relaxed);
    }
}

/// An issuer's reply in JSON.
pub struct TokenReply(pub Value);

impl TokenReply {
    pub fn parse(body: &[u8]) -> Result<Self, ServiceError> {
        serde_json::from_slice(body).map(Self).map_err(|_| ServiceError::Invalid("the reply is not JSON"))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_str().filter(|text| !text.is_empty())
    }

    /// Azure writes its numbers as strings, and ECR has fractions.
    pub fn seconds(&self, name: &str) -> Option<Duration> {
        let seconds = self.0.get(name)?.as_f64().or_else(|| self.text(name)?.parse().ok())?;
        Duration::try_from_secs_f64(seconds).ok()
    }

    /// The time left until the member `name`, which counts seconds since 1970.
    pub fn time_until(&self, name: &str) -> Option<Duration> {
        Timestamp::UNIX_EPOCH.checked_add(self.seconds(name)?).ok().map(time_until)
    }

    /// OAuth2's `access_token`, as the value of an `Authorization` header.
    pub fn bearer(&self) -> Result<Grant<HeaderValue>, ServiceError> {
        let token = self.text("access_token").ok_or(ServiceError::Invalid("the reply has no bearer token"))?;
        let lifetime = self.seconds("expires_in").or_else(|| self.time_until("expires_on")).unwrap_or_default();
        Ok(Grant { value: authorization("Bearer", token)?, lifetime })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    async fn holding(value: u8, lifetime: Duration, age: Duration) -> Renewed<u8> {
        let renewed = Renewed::default();
        renewed.state.lock().await.kept = Some((Grant { value, lifetime }, Instant::now() - age));
        renewed
    }

    #[tokio::test]
    async fn a_credential_is_replaced_before_it_expires_and_outlasts_a_failing_issuer() {
        let new = || async { Ok(Grant { value: 2, lifetime: HOUR }) };
        let failing = || async { Err(ServiceError::Invalid("down")) };
        let nearly_over = HOUR - MARGIN + Duration::from_secs(1);
        assert_eq!(holding(1, HOUR, HOUR / 2).await.get(new()).await.unwrap(), 1);
        assert_eq!(holding(1, HOUR, nearly_over).await.get(new()).await.unwrap(), 2);
        assert_eq!(holding(1, HOUR, nearly_over).await.get(failing()).await.unwrap(), 1);
        assert!(holding(1, HOUR, HOUR).await.get(failing()).await.is_err());
        let refused = holding(1, HOUR, Duration::ZERO).await;
        refused.forget();
        assert_eq!(refused.get(new()).await.unwrap(), 2);
    }
}
