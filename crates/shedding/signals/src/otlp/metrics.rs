//! Picks the metrics that signals name out of a push.

use alse_net::api::Invalid;

use super::encoded::Encoded;
use super::messages::{self, Scope};
use super::points::{KINDS, Reader};
use crate::errors::Rejected;
use crate::point::{Labels, MAX_ITEMS, MAX_POINTS, Point, Value, hash};
use crate::{Metric, Signal, Signals, Source};

/// What a push has for the gate's signals.
pub(super) struct Selection<'a> {
    signals: Vec<Selected<'a>>,
    /// Each point once, however many signals wanted it.
    rejected: Rejected,
    points: usize,
    items: usize,
}

struct Selected<'a> {
    name: &'a str,
    metric: &'a Metric,
    points: Vec<Point>,
    rejected: Rejected,
}

impl Signals {
    /// On an error nothing has changed.
    pub(super) fn take_metrics(&self, push: Encoded) -> Result<Rejected, Invalid> {
        let settings = self.0.settings.load_full();
        let Selection { signals, mut rejected, .. } = Selection::of(push, &settings.signals)?;
        let (cache, now) = (&self.0.cache, self.0.gate.now());
        for signal in signals {
            cache.reject(now, signal.name, &signal.rejected);
            if !signal.points.is_empty() {
                let unused = cache.report_points(now, signal.name, &signal.points);
                rejected
                    .add(unused.count, || format!("the metric {:?}: {}", signal.metric.name, unused.reason));
            }
        }
        Ok(rejected)
    }
}

impl<'a> Selection<'a> {
    pub fn of(push: Encoded, signals: &'a [Signal]) -> Result<Self, Invalid> {
        let signals = signals.iter().filter_map(|signal| {
            let Source::Otlp(metric) = &signal.source else { return None };
            Some(Selected { name: &signal.name, metric, points: Vec::new(), rejected: Rejected::default() })
        });
        let mut selection =
            Self { signals: signals.collect(), rejected: Rejected::default(), points: 0, items: 0 };
        for batch in push.list((1, "resourceMetrics")) {
            let batch = batch?;
            let resource = messages::resource(batch)?;
            let origin = hash(&resource);
            for group in batch.list((2, "scopeMetrics")) {
                let group = group?;
                let scope = hash(group.child((1, "scope"))?.map(Encoded::scalars::<Scope>).transpose()?);
                for metric in group.list((2, "metrics")) {
                    selection.read(metric?, &resource, origin, scope)?;
                }
            }
        }
        Ok(selection)
    }

    fn read(&mut self, metric: Encoded, resource: &Labels, origin: u64, scope: u64) -> Result<(), Invalid> {
        let messages::Metric { name, unit } = metric.scalars()?;
        if !self.signals.iter().any(|signal| signal.metric.name == name || signal.is_divided_by(&name)) {
            return Ok(());
        }
        let named = |Invalid(cause)| Invalid(format!("the metric {name:?}: {cause}"));
        for (field, kind) in KINDS {
            let Some(data) = metric.child(field).map_err(named)? else { continue };
            let reader = Reader::new(kind, &unit, &data.scalars().map_err(named)?);
            for point in data.list((1, "dataPoints")) {
                let (point, problem) = point.and_then(|point| reader.read(point)).map_err(named)?;
                self.offer(&name, resource, &Point { origin, scope, ..point }, problem);
            }
        }
        Ok(())
    }

    fn offer(&mut self, name: &str, resource: &Labels, point: &Point, problem: Option<&'static str>) {
        let mut rejection = None;
        for signal in &mut self.signals {
            let has =
                |(key, value): (&String, &String)| resource.has(key, value) || point.labels.has(key, value);
            let value = if signal.metric.name == name && signal.metric.labels.iter().all(has) {
                Ok(point.value.clone())
            } else if signal.metric.name != name && signal.is_divided_by(name) {
                match point.value {
                    Value::Gauge(value) => Ok(Value::Divisor(value)),
                    Value::Ended => Ok(Value::Divisor(f64::NAN)),
                    _ => Err("is not a gauge, so `over` cannot divide by it"),
                }
            } else {
                continue;
            };
            let is_full = self.points >= MAX_POINTS || self.items >= MAX_ITEMS;
            let full =
                is_full.then_some("takes the push over 10,000 points, or 500,000 attributes and buckets");
            match problem.or(full).map_or(value, Err) {
                Ok(value) => {
                    (self.points, self.items) = (self.points + 1, self.items + point.items());
                    signal.points.push(Point { value, labels: point.labels.clone(), ..*point });
                }
                Err(reason) => {
                    signal.rejected.add(1, || format!("the metric {name:?} {reason}"));
                    rejection = Some(reason);
                }
            }
        }
        if let Some(reason) = rejection {
            self.rejected.add(1, || format!("the metric {name:?} {reason}"));
        }
    }
}

impl Selected<'_> {
    fn is_divided_by(&self, name: &str) -> bool {
        self.metric.over.as_deref() == Some(name)
    }
}
