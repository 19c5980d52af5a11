//! Picks the metrics that signals name out of a push. Times become seconds.

use alse_net::api::Invalid;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, ExponentialHistogramDataPoint, HistogramDataPoint, Metric, NumberDataPoint,
    metric::Data, number_data_point,
};
use prost::Message;

use super::has;
use crate::series::{Point, Value};
use crate::{Signals, Source};

const MAX_POINTS: usize = 10_000;
const MAX_BUCKETS: usize = 1_024;
/// An exponential histogram's buckets shift, so they are folded onto fixed ones, from 2^-20 to 2^30.
const PER_OCTAVE: f64 = 4.0;
const MIN_OCTAVE: f64 = -20.0;
const FIXED_BUCKETS: usize = 200;

impl Signals {
    /// On an error nothing has changed.
    pub(super) fn take_metrics(&self, push: &ExportMetricsServiceRequest) -> Result<(), Invalid> {
        let (settings, mut found) = (self.0.settings.load(), Vec::new());
        let key = |attributes: &[KeyValue], seed: u64| {
            let bytes: Vec<u8> =
                attributes.iter().flat_map(KeyValue::encode_to_vec).chain(seed.to_le_bytes()).collect();
            self.0.gate.key(&bytes).unwrap_or_default()
        };
        let mut room = MAX_POINTS;
        for signal in &settings.signals {
            let Source::Otlp(wanted) = &signal.source else { continue };
            for batch in &push.resource_metrics {
                let (origin, mut points) =
                    (batch.resource.as_ref().map_or(&[][..], |origin| &origin.attributes), Vec::new());
                let origin_key = key(origin, 0);
                let labels: Vec<_> =
                    wanted.labels.iter().filter(|(key, value)| !has(origin, key, value)).collect();
                let metrics = batch.scope_metrics.iter().flat_map(|scope| &scope.metrics);
                for metric in metrics
                    .filter(|metric| metric.name == wanted.name || wanted.over.as_ref() == Some(&metric.name))
                {
                    let too_many = || {
                        Invalid(format!(
                            "the metric {:?} takes the push over {MAX_POINTS} points",
                            metric.name
                        ))
                    };
                    room = room.checked_sub(count(metric)).ok_or_else(too_many)?;
                    for (attributes, value) in values(metric)
                        .map_err(|cause| Invalid(format!("the metric {:?} {cause}", metric.name)))?
                    {
                        let series = key(attributes, origin_key);
                        let is_wanted = labels.iter().all(|(key, value)| has(attributes, key, value));
                        match value {
                            Value::Gauge(value) if metric.name != wanted.name => {
                                points.push(Point { series, value: Value::Divisor(value) })
                            }
                            value if metric.name == wanted.name && is_wanted => {
                                points.push(Point { series, value })
                            }
                            _ => {}
                        }
                    }
                }
                found.push((&signal.name, points));
            }
        }
        found
            .into_iter()
            .for_each(|(name, points)| self.0.cache.report_points(self.0.gate.now(), name, points));
        Ok(())
    }
}

fn count(metric: &Metric) -> usize {
    match &metric.data {
        Some(Data::Gauge(gauge)) => gauge.data_points.len(),
        Some(Data::Sum(sum)) => sum.data_points.len(),
        Some(Data::Histogram(histogram)) => histogram.data_points.len(),
        Some(Data::ExponentialHistogram(histogram)) => histogram.data_points.len(),
        Some(Data::Summary(_)) | None => 0,
    }
}

fn values(metric: &Metric) -> Result<Vec<(&[KeyValue], Value)>, &'static str> {
    let unit = match metric.unit.as_str() {
        "ms" => 1e-3,
        "us" => 1e-6,
        "ns" => 1e-9,
        _ => 1.0,
    };
    let is_cumulative = |temporality| temporality != AggregationTemporality::Delta;
    let number = |point: &NumberDataPoint| match point.value {
        Some(number_data_point::Value::AsDouble(value)) => value * unit,
        Some(number_data_point::Value::AsInt(value)) => value as f64 * unit,
        None => f64::NAN,
    };
    match metric.data.as_ref().ok_or("has no data that can be read")? {
        Data::Gauge(gauge) => Ok(gauge
            .data_points
            .iter()
            .map(|point| (&*point.attributes, Value::Gauge(number(point))))
            .collect()),
        Data::Sum(sum) => {
            let value = |point: &NumberDataPoint| match (
                sum.is_monotonic,
                is_cumulative(sum.aggregation_temporality()),
            ) {
                (false, true) => Value::Gauge(number(point)),
                (false, false) => Value::Change(number(point)),
                (true, true) => Value::Counter(number(point)),
                (true, false) => Value::Rate(
                    number(point) * 1e9
                        / point.time_unix_nano.saturating_sub(point.start_time_unix_nano) as f64,
                ),
            };
            Ok(sum.data_points.iter().map(|point| (&*point.attributes, value(point))).collect())
        }
        Data::Histogram(histogram) => {
            let is_cumulative = is_cumulative(histogram.aggregation_temporality());
            histogram
                .data_points
                .iter()
                .map(|point| Ok((&*point.attributes, explicit(point, unit, is_cumulative)?)))
                .collect()
        }
        Data::ExponentialHistogram(histogram) => {
            let is_cumulative = is_cumulative(histogram.aggregation_temporality());
            Ok(histogram
                .data_points
                .iter()
                .map(|point| (&*point.attributes, folded(point, unit, is_cumulative)))
                .collect())
        }
        Data::Summary(_) => Err("is a summary: send a gauge, a sum or a histogram"),
    }
}

fn explicit(point: &HistogramDataPoint, unit: f64, is_cumulative: bool) -> Result<Value, &'static str> {
    let (bounds, counts) = (&point.explicit_bounds, &point.bucket_counts);
    if counts.len() != bounds.len() + 1 || counts.len() > MAX_BUCKETS || !bounds.is_sorted() {
        return Err("needs bounds that rise, and one more count than bounds, up to 1,024");
    }
    let (bounds, counts) = (
        bounds.iter().map(|bound| bound * unit).collect(),
        counts.iter().map(|&count| count as f64).collect(),
    );
    Ok(Value::Histogram { bounds, counts, is_cumulative })
}

fn folded(point: &ExponentialHistogramDataPoint, unit: f64, is_cumulative: bool) -> Value {
    let mut counts = vec![0.0; FIXED_BUCKETS + 1];
    counts[0] = point.zero_count as f64;
    if let Some(buckets) = &point.positive {
        for (index, &count) in (i64::from(buckets.offset)..).zip(&buckets.bucket_counts) {
            let octave = (index as f64 + 0.5) * (-f64::from(point.scale)).exp2();
            counts[((PER_OCTAVE * (octave - MIN_OCTAVE)).ceil() as usize).min(FIXED_BUCKETS)] += count as f64;
        }
    }
    let bounds =
        (0..FIXED_BUCKETS).map(|index| (MIN_OCTAVE + index as f64 / PER_OCTAVE).exp2() * unit).collect();
    Value::Histogram { bounds, counts, is_cumulative }
}
