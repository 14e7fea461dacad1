//! How reviews have ended and how long they took, for each webhook.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use regogate_runtime::telemetry::{Counter, Histogram, Metrics};

const BUCKETS: [f64; 9] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 25.0];

/// An answer carries it in its extensions. One that has none was to something other than a review.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ReviewOutcome {
    Allowed,
    Refused,
    /// Refused for a fault of the webhook's or its policy's.
    Failed,
}

struct Series {
    webhook: &'static str,
    allowed: Counter,
    refused: Counter,
    failed: Counter,
    malformed: Counter,
    duration: Histogram,
}

#[derive(Default)]
pub struct ReviewMetrics(Vec<Arc<Series>>);

impl ReviewMetrics {
    /// Counts what `router` answers under this name.
    pub fn count(&mut self, webhook: &'static str, router: Router) -> Router {
        let series = Arc::new(Series {
            webhook,
            allowed: Counter::default(),
            refused: Counter::default(),
            failed: Counter::default(),
            malformed: Counter::default(),
            duration: Histogram::new(BUCKETS),
        });
        self.0.push(series.clone());
        router.route_layer(middleware::from_fn_with_state(series, observe))
    }

    /// Serves `/metrics`: these, after those that `metrics` has.
    pub fn router(self, mut metrics: Metrics) -> Router {
        metrics.on_scrape(move |scrape| {
            let counts = self.0.iter().flat_map(|series| {
                let outcomes = [
                    ("allowed", &series.allowed),
                    ("refused", &series.refused),
                    ("failed", &series.failed),
                    ("malformed", &series.malformed),
                ];
                let labels = |outcome: &str| vec![("webhook", series.webhook.into()), ("outcome", outcome.into())];
                outcomes.map(|(outcome, count)| (labels(outcome), count.get()))
            });
            scrape.counters("regogate_webhook_reviews_total", "Reviews, by how they were answered.", counts)?;
            let durations = self.0.iter().map(|series| (vec![("webhook", series.webhook.into())], &series.duration));
            scrape.histograms("regogate_webhook_review_duration_seconds", "From a review to its answer.", durations)
        });
        Router::new().route("/metrics", get(page)).with_state(Arc::new(metrics))
    }
}

async fn observe(State(series): State<Arc<Series>>, request: Request, next: Next) -> Response {
    let began = Instant::now();
    let response = next.run(request).await;
    series.duration.observe(began.elapsed().as_secs_f64());
    match response.extensions().get() {
        Some(ReviewOutcome::Allowed) => series.allowed.inc(),
        Some(ReviewOutcome::Refused) => series.refused.inc(),
        Some(ReviewOutcome::Failed) => series.failed.inc(),
        None => series.malformed.inc(),
    };
    response
}

async fn page(State(metrics): State<Arc<Metrics>>) -> Result<impl IntoResponse, StatusCode> {
    let text = metrics.render().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, Metrics::CONTENT_TYPE)], text))
}
