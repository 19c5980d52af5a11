//! A service's latency, from its spans.

use alse_net::api::Invalid;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;

use super::encoded::Encoded;
use super::messages::{self, Span};
use crate::errors::Rejected;
use crate::samples::Samples;
use crate::series::Reading;
use crate::{Signals, Source};

impl Signals {
    /// On an error nothing has changed.
    pub(super) fn take_spans(&self, push: Encoded) -> Result<Rejected, Invalid> {
        let (settings, mut rejected) = (self.0.settings.load_full(), Rejected::default());
        let signals = settings.signals.iter().filter_map(|signal| {
            let Source::Spans { service } = &signal.source else { return None };
            Some((&signal.name, service, Samples::default(), Rejected::default()))
        });
        let mut signals: Vec<_> = signals.collect();
        for batch in push.list((1, "resourceSpans")) {
            let batch = batch?;
            let resource = messages::resource(batch)?;
            let mut wanting: Vec<_> =
                signals.iter_mut().filter(|(_, service, ..)| resource.has("service.name", service)).collect();
            if wanting.is_empty() {
                continue;
            }
            each_request(batch, |span| {
                let reason = || format!("the span {:?} has no start, or ends before it", span.name);
                let seconds = seconds(span);
                rejected.add(seconds.is_none().into(), reason);
                for (_, _, samples, rejected) in &mut wanting {
                    match seconds {
                        Some(seconds) => samples.add(seconds, 1.0),
                        None => rejected.add(1, reason),
                    }
                }
            })?;
        }
        let (cache, now) = (&self.0.cache, self.0.gate.now());
        for (name, _, samples, rejected) in signals {
            cache.report(now, name, Reading::Samples(samples));
            cache.reject(now, name, &rejected);
        }
        Ok(rejected)
    }
}

fn each_request(batch: Encoded, mut take: impl FnMut(&Span)) -> Result<(), Invalid> {
    for group in batch.list((2, "scopeSpans")) {
        for span in group?.list((2, "spans")) {
            let span: Span = span?.scalars()?;
            if matches!(span.kind.try_into(), Ok(SpanKind::Server | SpanKind::Consumer)) {
                take(&span);
            }
        }
    }
    Ok(())
}

fn seconds(span: &Span) -> Option<f64> {
    let nanos = span.end_time_unix_nano.checked_sub(span.start_time_unix_nano)?;
    (span.start_time_unix_nano > 0).then(|| nanos as f64 / 1e9)
}
