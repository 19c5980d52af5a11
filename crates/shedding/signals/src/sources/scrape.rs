//! Picks one metric out of a page in Prometheus's text format.
//!
//! The parsers on offer take a colon, as in `vllm:num_requests_waiting`, for the end of a name.

use std::collections::BTreeMap;

use anyhow::ensure;

use crate::Metric;
use crate::point::{Labels, MAX_BUCKETS, MAX_ITEMS, MAX_LABELS, MAX_POINTS, Point, Value, hash};

struct Sample<'a> {
    name: &'a str,
    /// Values are as written, with their escapes.
    labels: BTreeMap<&'a str, &'a str>,
    value: f64,
    time: Option<f64>,
}

pub fn points(page: &[u8], metric: &Metric) -> anyhow::Result<Vec<Point>> {
    let (name, over) = (metric.name.as_str(), metric.over.as_deref());
    let (is_counter, family) = (is_counter(page, name), type_of(page, name));
    // OpenMetrics gives times in seconds, and the older format in milliseconds.
    let nanos = if page.trim_ascii_end().ends_with(b"# EOF") { 1e9 } else { 1e6 };
    let escaped = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let wanted: Vec<_> = metric.labels.iter().map(|(name, value)| (name.as_str(), escaped(value))).collect();

    let (mut points, mut histograms, mut items) = (Vec::new(), BTreeMap::new(), 0);
    let lines =
        lines(page).filter(|line| line.starts_with(name) || over.is_some_and(|over| line.starts_with(over)));
    for mut sample in lines.filter_map(sample) {
        let is_wanted = wanted.iter().all(|(name, value)| sample.labels.get(name) == Some(&value.as_str()));
        let mut bound = None;
        let value = match sample.name.strip_prefix(name) {
            _ if over == Some(sample.name) => Value::Divisor(sample.value),
            _ if !is_wanted => continue,
            Some("") if is_counter => Value::Counter(sample.value),
            Some("") => Value::Gauge(sample.value),
            Some("_total") if family == Some("counter") => Value::Counter(sample.value),
            Some("_bucket") if !matches!(family, Some("gauge" | "counter" | "summary")) => {
                let Some(Ok(le)) = sample.labels.remove("le").map(str::parse::<f64>) else { continue };
                bound = Some(le);
                Value::Ended
            }
            _ => continue,
        };
        let labels = Labels::new(sample.labels.iter().map(|(&name, value)| (name, hash(value))));
        let point =
            Point { labels, time: sample.time.map(|time| (time * nanos) as u64), value, ..Point::default() };
        match bound {
            Some(bound) => {
                let (_, totals) = histograms.entry(point.series()).or_insert_with(|| {
                    items += point.items();
                    (point, Vec::new())
                });
                totals.push((bound, sample.value));
                items += 1;
                ensure!(totals.len() <= MAX_BUCKETS, "the histogram {name} has over {MAX_BUCKETS} buckets");
            }
            None => {
                items += point.items();
                points.push(point);
            }
        }
        ensure!(
            points.len() + histograms.len() <= MAX_POINTS && items <= MAX_ITEMS,
            "the page has too many series of {name}: select some with `labels`"
        );
    }
    for (point, mut totals) in histograms.into_values() {
        totals.sort_by(|a, b| a.0.total_cmp(&b.0));
        let counts = totals
            .iter()
            .scan(0.0, |below, &(bound, total)| Some((bound, total - std::mem::replace(below, total))));
        points.push(Point { value: Value::histogram(counts, family != Some("gaugehistogram")), ..point });
    }
    let divisors = points.iter().filter(|point| matches!(point.value, Value::Divisor(_))).count();
    ensure!(points.len() > divisors, "the page has no metric {name} with the labels {:?}", metric.labels);
    ensure!(divisors > 0 || over.is_none(), "the page has no metric {}", over.unwrap_or_default());
    Ok(points)
}

/// A line that is not UTF-8 is not in the format. If the metric is on it, it is reported as missing.
fn lines(page: &[u8]) -> impl Iterator<Item = &str> {
    page.split(|&byte| byte == b'\n').filter_map(|line| str::from_utf8(line.trim_ascii()).ok())
}

/// None for a family that has no type, or is said to have none.
fn type_of<'a>(page: &'a [u8], family: &str) -> Option<&'a str> {
    let declared = lines(page).find_map(|line| {
        let mut words = line.strip_prefix('#')?.split_whitespace();
        (words.next()? == "TYPE" && words.next()? == family).then(|| words.next())?
    });
    declared.filter(|kind| !matches!(*kind, "untyped" | "unknown"))
}

/// By the type of its family. Only where the page gives none is it told from the name.
fn is_counter(page: &[u8], name: &str) -> bool {
    if let Some(kind) = type_of(page, name) {
        return kind == "counter";
    }
    let Some((family, suffix)) = name.rsplit_once('_') else { return false };
    let has = |suffix| {
        let mut rests = lines(page).filter_map(|line| line.strip_prefix(family)?.strip_prefix(suffix));
        rests.any(|rest| rest.starts_with(['{', ' ', '\t']))
    };
    match (suffix, type_of(page, family)) {
        ("total", _) | ("count" | "sum", Some("histogram" | "summary")) | ("bucket", Some("histogram")) => {
            true
        }
        // A `_count` with no `_sum` is as likely to be a number of threads.
        ("count" | "sum" | "bucket", None) => has("_count") && has("_sum"),
        _ => false,
    }
}

fn sample(line: &str) -> Option<Sample<'_>> {
    let (name, mut rest) = line.split_at(line.find(['{', ' ', '\t'])?);
    let mut labels = BTreeMap::new();
    while let Some(inside) =
        rest.trim_start().strip_prefix(['{', ',']).filter(|inside| !inside.trim_start().starts_with('}'))
    {
        let (label, value) = inside.split_once("=\"").filter(|_| labels.len() < MAX_LABELS)?;
        let mut is_escaped = false;
        let end = value.find(|char| {
            let is_end = char == '"' && !is_escaped;
            is_escaped = char == '\\' && !is_escaped;
            is_end
        })?;
        labels.insert(label.trim(), &value[..end]);
        rest = &value[end + 1..];
    }
    let mut numbers =
        rest.trim_start_matches([' ', '{', ',', '}']).split_whitespace().map(|word| word.parse().ok());
    Some(Sample { name, labels, value: numbers.next()??, time: numbers.next().flatten() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(page: &str, name: &str) -> anyhow::Result<Vec<Point>> {
        points(page.as_bytes(), &Metric { name: name.into(), labels: BTreeMap::new(), over: None })
    }

    #[test]
    fn a_samples_type_is_that_of_its_family() {
        let (gauge, counter) = (Value::Gauge(4.0), Value::Counter(4.0));
        for (page, name, value) in [
            ("# TYPE wait histogram\nwait_count 4", "wait_count", &counter),
            ("# TYPE wait histogram\nwait_bucket{le=\"1\"} 4", "wait_bucket", &counter),
            ("# TYPE wait summary\nwait_sum 4", "wait_sum", &counter),
            ("# TYPE wait summary\nwait{quantile=\"0.9\"} 4", "wait", &gauge),
            ("# TYPE wait summary\n# TYPE wait_count gauge\nwait_count 4", "wait_count", &gauge),
            ("# TYPE slots_total gauge\nslots_total 4", "slots_total", &gauge),
            ("# TYPE jobs counter\njobs 4", "jobs", &counter),
            ("# TYPE jobs counter\njobs_total 4\njobs_created 9\n# EOF", "jobs", &counter),
            ("# TYPE jobs counter\njobs_total 4\n# EOF", "jobs_total", &counter),
            ("# TYPE jobs_total untyped\njobs_total 4", "jobs_total", &counter),
            ("wait_sum 1\nwait_count 4", "wait_count", &counter),
            ("thread_count 4", "thread_count", &gauge),
        ] {
            let values: Vec<_> = read(page, name).unwrap().into_iter().map(|point| point.value).collect();
            assert_eq!(values, std::slice::from_ref(value), "{page}");
        }
    }

    #[test]
    fn a_samples_time_is_read_in_the_unit_of_its_format() {
        let times = ["up 1 2500", "up 1 2.5\n# EOF\n"].map(|page| read(page, "up").unwrap()[0].time);
        assert_eq!(times, [Some(2_500_000_000); 2]);
    }

    #[test]
    fn a_page_with_too_many_series_is_refused() {
        assert!(read(&"up 1\n".repeat(10_001), "up").unwrap_err().to_string().contains("too many series"));
    }

    #[test]
    fn a_sample_may_have_odd_labels_a_colon_and_a_time() {
        let Sample { name, labels, value, time } =
            sample(r#"vllm:waiting{model="a} \",b",path="c:\\",} 7.5e0 1700000000"#).unwrap();
        assert_eq!((name, value, time), ("vllm:waiting", 7.5, Some(1.7e9)));
        assert_eq!(labels, BTreeMap::from([("model", r#"a} \",b"#), ("path", r"c:\\")]));
        assert_eq!(["up 1", "up{} 1"].map(|line| sample(line).unwrap().value), [1.0; 2]);
        assert!(["up", "up{a=\"1} 1", "up{a} 1", "up one"].iter().all(|line| sample(line).is_none()));
    }
}
