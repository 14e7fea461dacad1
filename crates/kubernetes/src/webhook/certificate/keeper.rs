//! One replica's loop: renew the stored certificate, publish its CA, and serve it once that is safe.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use regogate_runtime::lifecycle::Wait;
use regogate_runtime::net::ServerTls;
use time::OffsetDateTime;

use super::cluster::{Cluster, Webhook, WriteConflictError};
use super::keyring::{HostNames, Keyring};
use super::{Managed, secret};

const ROUND_LIMIT: Duration = Duration::from_secs(20);
const SOON: Duration = Duration::from_millis(250);

/// Together these fit into the last third of a certificate's life, however short that is.
struct RotationTiming {
    /// Between rounds.
    poll: Duration,
    /// For every API server to learn of a new CA, while the old certificate still works.
    settle: Duration,
    /// The same, when there is nothing else to serve.
    hurried: Duration,
    /// For every replica to move on, before the old CA is dropped.
    overlap: Duration,
}

impl RotationTiming {
    fn new(lifetime: Duration) -> Self {
        let part = |divisor: u32, at_most: u64| (lifetime / divisor).min(Duration::from_secs(at_most));
        Self { poll: part(48, 5), settle: part(12, 60), hurried: part(12, 1), overlap: part(6, 3600) }
    }
}

/// A keyring, and since when this replica has been in some state with it.
struct Since {
    keyring: Keyring,
    at: Instant,
}

impl Since {
    fn is(&self, keyring: &Keyring) -> bool {
        self.keyring.certificate == keyring.certificate
    }
}

pub struct Keeper {
    cluster: Cluster,
    tls: ServerTls,
    lifetime: Duration,
    timing: RotationTiming,
    waiting: Option<Wait>,
    serving: Option<Since>,
    /// The stored keyring, while it is trusted but not yet served.
    published: Option<Since>,
}

impl Keeper {
    /// `waiting` is dropped when `tls` first has a certificate.
    pub async fn connect(managed: Managed, tls: ServerTls, waiting: Wait) -> anyhow::Result<Self> {
        let lifetime = managed.lifetime;
        let cluster = Cluster::connect(managed).await?;
        let timing = RotationTiming::new(lifetime);
        Ok(Self { cluster, tls, lifetime, timing, waiting: Some(waiting), serving: None, published: None })
    }

    /// Never returns: whatever fails is logged and tried again, and the last certificate keeps serving.
    pub async fn run(mut self) -> anyhow::Result<()> {
        loop {
            let round = tokio::time::timeout(ROUND_LIMIT, self.round()).await;
            let pause = match round.context("the API server did not answer").flatten() {
                Ok(()) if self.serving.is_some() => self.timing.poll,
                Ok(()) => SOON,
                Err(error) if error.is::<WriteConflictError>() => SOON,
                Err(error) => {
                    tracing::error!(err = format!("{error:#}"), "Cannot keep the certificate up to date.");
                    self.timing.poll
                }
            };
            tokio::time::sleep(pause.min(self.timing.poll)).await;
        }
    }

    async fn round(&mut self) -> anyhow::Result<()> {
        // Read before the Secret. A `caBundle` written against these versions then never replaces a newer one.
        let configurations = self.cluster.configurations().await?;
        let webhooks: Vec<_> = configurations.iter().flat_map(|configuration| &configuration.webhooks).collect();
        let keyring = self.stored(&webhooks).await?;
        let bundle = keyring.bundle();
        for configuration in &configurations {
            if configuration.trust(&bundle).await? {
                tracing::info!("Updated caBundle.");
                self.published = None;
            }
        }
        self.serve_when_trusted(keyring)
    }

    /// The Secret's keyring, after any change that is due.
    async fn stored(&self, webhooks: &[&Webhook]) -> anyhow::Result<Keyring> {
        let names: HostNames = webhooks.iter().filter_map(|webhook| webhook.host()).collect();
        ensure!(!names.is_empty(), "what --mutating-webhook or --validating-webhook names is missing or empty");
        let read = self.cluster.read_secret().await?;
        let stored = read.data.as_ref().map_or(Ok(None), secret::decode);
        let now = OffsetDateTime::now_utc();
        let issue = |names: &HostNames, trusted: &[u8]| Keyring::issue(names, self.lifetime, now, trusted);
        let (keyring, change) = match stored.with_context(|| format!("Secret {}", self.cluster.secret))? {
            // Replicas may still be serving what a deleted Secret held, so what is trusted now stays so.
            None => (issue(&names, webhooks.first().map_or(&[], |webhook| webhook.bundle()))?, "Issued a certificate."),
            Some(old) if now >= old.renew_at => (issue(&names, old.bundle().as_bytes())?, "Renewed the certificate."),
            // With the old names too, or replicas that know different ones would replace each other's for ever.
            Some(old) if !names.is_subset(&old.names) => {
                (issue(&(&names | &old.names), old.bundle().as_bytes())?, "Issued a certificate for a new name.")
            }
            Some(kept) if !kept.retiring.is_empty() && self.has_long_served(&kept) => {
                (Keyring { retiring: Vec::new(), ..kept }, "Retired the earlier CA.")
            }
            Some(kept) => return Ok(kept),
        };
        self.cluster.write_secret(&read, secret::encode(&keyring)).await?;
        tracing::info!(secret = self.cluster.secret, "{change}");
        Ok(keyring)
    }

    fn has_long_served(&self, keyring: &Keyring) -> bool {
        self.serving.as_ref().is_some_and(|serving| serving.is(keyring) && serving.at.elapsed() >= self.timing.overlap)
    }

    /// Whether the old certificate will do while API servers learn of the new one's CA.
    fn can_keep_serving(&self, old: &Keyring, new: &Keyring) -> bool {
        let is_trusted = new.retiring.contains(&old.authority);
        let has_every_name = new.names.is_subset(&old.names);
        let lasts_another_round = old.expires_at > OffsetDateTime::now_utc() + self.timing.poll;
        is_trusted && has_every_name && lasts_another_round
    }

    fn serve_when_trusted(&mut self, keyring: Keyring) -> anyhow::Result<()> {
        let settle = match &self.serving {
            Some(serving) if serving.is(&keyring) => return Ok(()),
            Some(serving) if self.can_keep_serving(&serving.keyring, &keyring) => self.timing.settle,
            _ => self.timing.hurried,
        };
        let at = self.published.take().filter(|since| since.is(&keyring)).map_or_else(Instant::now, |since| since.at);
        if at.elapsed() < settle {
            self.published = Some(Since { keyring, at });
            return Ok(());
        }
        self.tls.set_identity(keyring.certificate.as_bytes(), keyring.key.as_bytes(), None)?;
        let expires = jiff::Timestamp::from_second(keyring.expires_at.unix_timestamp())?;
        tracing::info!(%expires, "Serving the certificate.");
        self.serving = Some(Since { keyring, at: Instant::now() });
        self.waiting = None;
        Ok(())
    }
}
