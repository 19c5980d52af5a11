//! A service's latency, from its spans.

use alse_net::api::Invalid;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::{Span, span::SpanKind};

use super::has;
use crate::series::Reading;
use crate::{Signals, Source};

impl Signals {
    /// On an error nothing has changed.
    pub(super) fn take_spans(&self, push: &ExportTraceServiceRequest) -> Result<(), Invalid> {
        let (settings, mut readings) = (self.0.settings.load(), Vec::new());
        for signal in &settings.signals {
            let Source::Spans { service } = &signal.source else { continue };
            let batches = push.resource_spans.iter().filter(|batch| {
                batch.resource.iter().any(|origin| has(&origin.attributes, "service.name", service))
            });
            let spans = batches.flat_map(|batch| &batch.scope_spans).flat_map(|scope| &scope.spans);
            readings.push((
                &signal.name,
                spans.filter(|span| is_a_request(span)).map(sample).collect::<Result<_, _>>()?,
            ));
        }
        readings.into_iter().for_each(|(name, samples)| {
            self.0.cache.report(self.0.gate.now(), name, Reading::Samples(samples))
        });
        Ok(())
    }
}

fn is_a_request(span: &Span) -> bool {
    matches!(span.kind(), SpanKind::Server | SpanKind::Consumer)
}

fn sample(span: &Span) -> Result<(f64, f64), Invalid> {
    let nanos = span
        .end_time_unix_nano
        .checked_sub(span.start_time_unix_nano)
        .filter(|_| span.start_time_unix_nano > 0);
    nanos
        .map(|nanos| (nanos as f64 / 1e9, 1.0))
        .ok_or_else(|| Invalid(format!("the span {:?} has no start, or ends before it", span.name)))
}
