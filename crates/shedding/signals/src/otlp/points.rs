//! Reads OTLP's kinds of data point. Times become seconds.

use alse_net::api::Invalid;
use opentelemetry_proto::tonic::metrics::v1::{AggregationTemporality, DataPointFlags};

use super::encoded::{Encoded, Field};
use super::messages::{
    Aggregation, Buckets, ExponentialHistogramDataPoint, HistogramDataPoint, NumberDataPoint,
    SummaryDataPoint, Times, labels,
};
use crate::point::{Bucket, MAX_BUCKETS, MAX_LABELS, Point, Value};

pub(super) const KINDS: [(Field, Kind); 5] = [
    ((5, "gauge"), Kind::Gauge),
    ((7, "sum"), Kind::Sum),
    ((9, "histogram"), Kind::Histogram),
    ((10, "exponentialHistogram"), Kind::ExponentialHistogram),
    ((11, "summary"), Kind::Summary),
];

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Gauge,
    Sum,
    Histogram,
    ExponentialHistogram,
    Summary,
}

/// Reads the points of one metric.
pub(super) struct Reader {
    kind: Kind,
    unit: f64,
    is_cumulative: bool,
    is_monotonic: bool,
}

impl Reader {
    pub fn new(kind: Kind, unit: &str, aggregation: &Aggregation) -> Self {
        let unit = match unit {
            "ms" => 1e-3,
            "us" => 1e-6,
            "ns" => 1e-9,
            _ => 1.0,
        };
        let is_cumulative = aggregation.aggregation_temporality != AggregationTemporality::Delta as i32;
        Self { kind, unit, is_cumulative, is_monotonic: aggregation.is_monotonic }
    }

    /// The point, and why its value cannot be used if it cannot.
    pub fn read(&self, point: Encoded) -> Result<(Point, Option<&'static str>), Invalid> {
        let (value, attributes, flags) = match self.kind {
            Kind::Gauge | Kind::Sum => {
                let point: NumberDataPoint = point.decode()?;
                (Ok(self.number(&point)), point.attributes, point.flags)
            }
            Kind::Histogram => {
                let point: HistogramDataPoint = point.decode()?;
                (self.explicit(&point), point.attributes, point.flags)
            }
            Kind::ExponentialHistogram => {
                let point: ExponentialHistogramDataPoint = point.decode()?;
                (Ok(self.exponential(&point)), point.attributes, point.flags)
            }
            Kind::Summary => {
                let point: SummaryDataPoint = point.decode()?;
                (Err("is a summary: send a gauge, a sum or a histogram"), point.attributes, 0)
            }
        };
        let value = match value {
            _ if attributes.len() > MAX_LABELS => Err("has a point with over 256 attributes"),
            _ if flags & DataPointFlags::NoRecordedValueMask as u32 != 0 => Ok(Value::Ended),
            value => value,
        };
        let times: Times = point.scalars()?;
        let [start, time] =
            [times.start_time_unix_nano, times.time_unix_nano].map(|nanos| (nanos > 0).then_some(nanos));
        let (problem, labels) = (value.as_ref().err().copied(), labels(&attributes));
        Ok((Point { labels, start, time, value: value.unwrap_or_default(), ..Point::default() }, problem))
    }

    fn number(&self, point: &NumberDataPoint) -> Value {
        let number = point.as_double.or(point.as_int.map(|int| int as f64)).unwrap_or(f64::NAN) * self.unit;
        match (self.kind, self.is_monotonic, self.is_cumulative) {
            (Kind::Sum, true, true) => Value::Counter(number),
            (Kind::Sum, true, false) => Value::Increase(number),
            (Kind::Sum, false, false) => Value::Change(number),
            _ => Value::Gauge(number),
        }
    }

    fn explicit(&self, point: &HistogramDataPoint) -> Result<Value, &'static str> {
        let (bounds, counts) = (&point.explicit_bounds, &point.bucket_counts);
        if bounds.is_empty() && counts.len() <= 1 {
            return match point.count == 0 && counts.iter().all(|&count| count == 0) {
                true => Ok(Value::histogram([], self.is_cumulative)),
                false => Err("has a point with no buckets, which has no percentile"),
            };
        }
        if counts.len() != bounds.len() + 1 || counts.len() > MAX_BUCKETS || !bounds.is_sorted() {
            return Err("needs bounds that rise, and one more count than bounds, up to 1,024");
        }
        let bounds = bounds.iter().map(|bound| bound * self.unit).chain([f64::INFINITY]);
        Ok(Value::histogram(bounds.zip(counts.iter().map(|&count| count as f64)), self.is_cumulative))
    }

    fn exponential(&self, point: &ExponentialHistogramDataPoint) -> Value {
        let mut buckets = vec![Bucket { low: 0.0, high: 0.0, count: point.zero_count as f64 }];
        if let Some(Buckets { offset, bucket_counts: counts }) = &point.positive {
            // Too many buckets are merged as an SDK would merge them, by lowering the scale.
            let shift = counts.len().div_ceil(MAX_BUCKETS).next_power_of_two().ilog2();
            let octaves = (f64::from(shift) - f64::from(point.scale)).exp2();
            let edge = |index: i64| (index as f64 * octaves).exp2() * self.unit;
            for (index, &count) in (i64::from(*offset)..).zip(counts) {
                let (low, high, count) = (edge(index >> shift), edge((index >> shift) + 1), count as f64);
                match buckets.last_mut().filter(|last| last.high == high) {
                    Some(last) => last.count += count,
                    None => buckets.push(Bucket { low, high, count }),
                }
            }
        }
        buckets.retain(|bucket| bucket.count > 0.0);
        Value::Histogram { buckets, is_cumulative: self.is_cumulative }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn buckets(scale: i32, offset: i32, counts: &[u32]) -> Vec<Bucket> {
        let point =
            json!({ "scale": scale, "positive": { "offset": offset, "bucketCounts": counts } }).to_string();
        let reader = Reader::new(Kind::ExponentialHistogram, "s", &Aggregation::default());
        match reader.read(Encoded::Json(point.as_bytes())).unwrap().0.value {
            Value::Histogram { buckets, .. } => buckets,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn an_exponential_histogram_keeps_its_own_buckets_unless_they_are_too_many() {
        assert_eq!(buckets(0, -3, &[0, 7]), [Bucket { low: 0.25, high: 0.5, count: 7.0 }]);
        assert_eq!(buckets(10, -2_048, &[1; 4_096]), buckets(8, -512, &[4; 1_024]));
    }
}
