//! Picks one metric out of a page in Prometheus's text format.
//!
//! The parsers on offer take a colon, as in `vllm:num_requests_waiting`, for the end of a name.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use anyhow::ensure;

use crate::Metric;
use crate::series::{Point, Value};

/// Values are as written, with their escapes.
type Labels<'a> = BTreeMap<&'a str, &'a str>;

pub fn points(page: &str, metric: &Metric) -> anyhow::Result<Vec<Point>> {
    let name = metric.name.as_str();
    let is_counter = name.ends_with("_total")
        || page.lines().any(|line| line.split_whitespace().eq(["#", "TYPE", name, "counter"]));
    let escaped = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let is_wanted = |labels: &Labels| {
        metric
            .labels
            .iter()
            .all(|(name, value)| labels.get(name.as_str()).is_some_and(|own| *own == escaped(value)))
    };
    let id = |labels: &Labels| BuildHasherDefault::<DefaultHasher>::new().hash_one(labels);

    let (mut points, mut histograms) = (Vec::new(), BTreeMap::<u64, Vec<(f64, f64)>>::new());
    let lines = page.lines().filter(|line| {
        line.starts_with(name) || metric.over.as_ref().is_some_and(|over| line.starts_with(over))
    });
    for (own, mut labels, value) in lines.filter_map(sample) {
        if metric.over.as_deref() == Some(own) {
            points.push(Point { series: id(&labels), value: Value::Divisor(value) });
        } else if own == name && is_wanted(&labels) {
            points.push(Point {
                series: id(&labels),
                value: if is_counter { Value::Counter(value) } else { Value::Gauge(value) },
            });
        } else if own.strip_prefix(name) == Some("_bucket")
            && is_wanted(&labels)
            && let Some(Ok(bound)) = labels.remove("le").map(str::parse)
        {
            histograms.entry(id(&labels)).or_default().push((bound, value));
        }
    }
    for (series, mut buckets) in histograms {
        buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
        let counts = buckets
            .iter()
            .scan(0.0, |below, &(_, total)| Some(total - std::mem::replace(below, total)))
            .collect();
        let bounds = buckets.iter().map(|&(bound, _)| bound).filter(|bound| bound.is_finite()).collect();
        points.push(Point { series, value: Value::Histogram { bounds, counts, is_cumulative: true } });
    }
    let divisors = points.iter().filter(|point| matches!(point.value, Value::Divisor(_))).count();
    ensure!(points.len() > divisors, "the page has no metric {name} with the labels {:?}", metric.labels);
    ensure!(
        divisors > 0 || metric.over.is_none(),
        "the page has no metric {}",
        metric.over.as_deref().unwrap_or_default()
    );
    Ok(points)
}

fn sample(line: &str) -> Option<(&str, Labels<'_>, f64)> {
    let (name, mut rest) = line.split_at(line.find(['{', ' ', '\t'])?);
    let mut labels = Labels::new();
    while let Some(inside) =
        rest.trim_start().strip_prefix(['{', ',']).filter(|inside| !inside.trim_start().starts_with('}'))
    {
        let (label, value) = inside.split_once("=\"")?;
        let mut is_escaped = false;
        let end = value.find(|char| {
            let is_end = char == '"' && !is_escaped;
            is_escaped = char == '\\' && !is_escaped;
            is_end
        })?;
        labels.insert(label.trim(), &value[..end]);
        rest = &value[end + 1..];
    }
    Some((
        name,
        labels,
        rest.trim_start_matches([' ', '{', ',', '}']).split_whitespace().next()?.parse().ok()?,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_may_have_odd_labels_a_colon_and_a_time() {
        let (name, labels, value) =
            sample(r#"vllm:waiting{model="a} \",b",path="c:\\",} 7.5e0 1700000000"#).unwrap();
        assert_eq!(
            (name, labels, value),
            ("vllm:waiting", Labels::from([("model", r#"a} \",b"#), ("path", r"c:\\")]), 7.5)
        );
        assert_eq!(["up 1", "up{} 1"].map(|line| sample(line).unwrap().2), [1.0; 2]);
        assert!(["up", "up{a=\"1} 1", "up{a} 1", "up one"].iter().all(|line| sample(line).is_none()));
    }
}
