//! Saved answers of CloudWatch and Prometheus.

use serde_json::{Value, json};

use crate::{START, assert_noted, assert_refused, at, read, values};

/// Three minutes from `first`, newest first, each with its own number as its value.
fn result(id: &str, first: i64, status: &str) -> Value {
    let minutes = || (first..first + 3).rev();
    json!({
        "Id": id,
        "Label": "Requests",
        "Timestamps": minutes().map(|minute| at(60 * minute)).collect::<Vec<_>>(),
        "Values": minutes().collect::<Vec<_>>(),
        "StatusCode": status,
    })
}

#[test]
fn pages_of_one_cloudwatch_series_are_merged_however_they_were_saved() {
    let results = [result("a", 3, "PartialData"), result("a", 0, "Complete")];
    let pages = results.clone().map(|result| json!({ "MetricDataResults": [result] }));
    for saved in [
        json!({ "MetricDataResults": results }).to_string(),
        format!("{}\n{}\n", pages[0], pages[1]),
        format!("{:#}\n{:#}\n", pages[0], pages[1]),
        format!("{:#}", json!(pages)),
    ] {
        assert_eq!(values(&[], &saved), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
        assert!(read(&[], &saved).notes.is_empty());
    }
}

#[test]
fn cloudwatch_series_that_share_only_a_label_or_only_an_id_stay_apart() {
    let same_label = json!({ "MetricDataResults": [result("a", 0, "Complete"), result("b", 3, "Complete")] });
    assert_refused(&["--column", "Requests"], same_label.to_string(), &["Requests a", "Requests b"]);
    assert_eq!(values(&["--column", "b"], same_label.to_string()), [3.0, 4.0, 5.0]);
    let mut searched =
        json!({ "MetricDataResults": [result("a", 0, "Complete"), result("a", 3, "Complete")] });
    searched["MetricDataResults"][1]["Label"] = "Errors".into();
    assert_eq!(values(&["--column", "Requests"], searched.to_string()), [0.0, 1.0, 2.0]);
}

#[test]
fn an_answer_that_is_not_complete_says_so() {
    let partial = json!({ "MetricDataResults": [result("a", 0, "PartialData")], "NextToken": "more" });
    assert_noted(&read(&[], partial.to_string()), "PartialData");
    assert_noted(&read(&[], partial.to_string()), "NextToken");
    let denied = json!({ "MetricDataResults": [{ "Id": "a", "Timestamps": [], "Values": [], "StatusCode": "Forbidden" }] });
    assert_refused(&[], denied.to_string(), &["Forbidden"]);
    let matrix =
        json!({ "resultType": "matrix", "result": [{ "values": [[START, "1"], [START + 60, "2"]] }] });
    assert_noted(
        &read(&[], json!({ "data": matrix, "warnings": ["a store is down"] }).to_string()),
        "a store is down",
    );
    assert_refused(&["--values", "log"], json!({ "data": matrix }).to_string(), &["not from a log"]);
}

#[test]
fn cloudwatch_times_may_be_unix_times() {
    for time in [
        |second: i64| json!(second as f64),
        |second| json!(second * 1_000),
        |second| json!(format!("{second}")),
    ] {
        let times = [time(START), time(START + 60)];
        let data = json!({ "MetricDataResults": [{ "Id": "a", "Timestamps": times, "Values": [1, 2] }] });
        let statistics = json!({ "Datapoints": [{ "Timestamp": times[1], "Sum": 120 }, { "Timestamp": times[0], "Sum": 60 }] });
        for series in [data, statistics].map(|saved| read(&[], saved.to_string())) {
            assert_eq!((series.start, series.values), (at(0), vec![Some(1.0), Some(2.0)]));
        }
    }
}
