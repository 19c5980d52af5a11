//! Exports a span for each decision, in the trace that the request came with.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use alse_gate::{Arrival, Gate};
use http::HeaderMap;
use opentelemetry::KeyValue;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{Span, TraceContextExt, Tracer, TracerProvider};
use opentelemetry_otlp::{SpanExporter, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData};
use reqwest::Url;
use tracing::{info, warn};

const MAX_TEXT_BYTES: usize = 256;
const EXPORT_WITHIN: Duration = Duration::from_secs(10);
const FLUSH_WITHIN: Duration = Duration::from_secs(2);

pub struct Traces(SdkTracerProvider);

/// The SDK drops an export's error. No request waits for a span or depends on one, so the log alone is told.
#[derive(Debug)]
struct Logged {
    exporter: SpanExporter,
    is_failing: AtomicBool,
}

struct Headers<'a>(&'a HeaderMap);

impl Traces {
    /// Spans wait in a bounded queue, and are dropped while the collector is away.
    pub fn start(gate: &Gate, collector: &Url) -> anyhow::Result<Self> {
        let exporter = SpanExporter::builder()
            .with_tonic()
            .with_channel(alse_net::client::channel(collector)?)
            .with_interceptor(|mut export: tonic::Request<()>| {
                export.set_timeout(EXPORT_WITHIN);
                Ok(export)
            })
            .build()?;
        let exporter = Logged { exporter, is_failing: AtomicBool::new(false) };
        let resource = Resource::builder().with_service_name("alse").build();
        let provider =
            SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource).build();
        let tracer = provider.tracer("alse");
        gate.set_listener(Box::new(move |arrival, decision, took| {
            let Some(headers) = arrival.headers.filter(|headers| headers.contains_key("traceparent")) else {
                return;
            };
            let parent = TraceContextPropagator::new().extract(&Headers(headers));
            if !parent.span().span_context().is_sampled() {
                return;
            }
            let (verdict, reason) = match decision {
                Ok(slot) => (if slot.stage > 0 { "degraded" } else { "admitted" }, slot.reason()),
                Err(refusal) => ("shed", refusal.reason.name()),
            };
            let span = tracer.span_builder("alse.decision").with_start_time(SystemTime::now() - took);
            span.with_attributes(attributes(arrival, verdict, reason, took))
                .start_with_context(&tracer, &parent)
                .end();
        }));
        Ok(Self(provider))
    }

    pub async fn flush(&self) {
        let provider = self.0.clone();
        let flushing = tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_WITHIN));
        if let Err(error) = async { anyhow::Ok(flushing.await??) }.await {
            warn!(%error, "the last spans were not exported");
        }
    }
}

impl opentelemetry_sdk::trace::SpanExporter for Logged {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.exporter.export(batch).await;
        match (&outcome, self.is_failing.swap(outcome.is_err(), Ordering::Relaxed)) {
            (Err(error), false) => {
                warn!(%error, "the collector does not take spans, so they are being dropped")
            }
            (Ok(()), true) => info!("the collector takes spans again"),
            _ => {}
        }
        outcome
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

fn attributes(
    arrival: &Arrival,
    verdict: &'static str,
    reason: &'static str,
    took: Duration,
) -> [KeyValue; 5] {
    let tenant = &arrival.tenant_id[..arrival.tenant_id.len().min(MAX_TEXT_BYTES)];
    [
        KeyValue::new("alse.decision", verdict),
        KeyValue::new("alse.reason", reason),
        KeyValue::new("alse.latency_seconds", took.as_secs_f64()),
        KeyValue::new("alse.priority", arrival.priority.name()),
        KeyValue::new("alse.tenant", String::from_utf8_lossy(tenant).into_owned()),
    ]
}

impl Extractor for Headers<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(|name| name.as_str()).collect()
    }
}
