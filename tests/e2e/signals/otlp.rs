//! Pushes as OTLP's specification describes them, and the answers that it asks for.

use std::time::Duration;

use alse_testkit::{Daemon, body, eventually};
use http::Request;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_client::TraceServiceClient;
use serde_json::{Value, json};
use tonic::Code;
use tonic::codec::CompressionEncoding::Gzip;

use crate::{gate, reading};

fn attributes(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(key, value)| json!({ "key": key, "value": { "stringValue": value } })).collect()
}

fn point(value: u64, second: u64, pairs: &[(&str, &str)]) -> Value {
    let time = Duration::from_secs(1_700_000_000 + second).as_nanos().to_string();
    json!({ "asInt": value.to_string(), "timeUnixNano": time, "attributes": attributes(pairs) })
}

fn gauge(name: &str, points: &[Value]) -> Value {
    json!({ "name": name, "gauge": { "dataPoints": points } })
}

fn counter(name: &str, point: Value) -> Value {
    json!({ "name": name, "sum": { "aggregationTemporality": 2, "isMonotonic": true, "dataPoints": [point] } })
}

/// Returns what was rejected.
async fn export(alse: &Daemon, origin: &[(&str, &str)], metrics: &[Value]) -> Value {
    let batch =
        json!({ "resource": { "attributes": attributes(origin) }, "scopeMetrics": [{ "metrics": metrics }] });
    let answer = alse.client.post("/v1/metrics", json!({ "resourceMetrics": [batch] })).await;
    assert_eq!(answer.status, 200, "{answer:?}");
    answer.json()["partialSuccess"].take()
}

#[tokio::test]
async fn a_rate_comes_from_the_points_times_whatever_the_order_of_their_attributes() {
    let alse = gate("signal.sent = { metric = 'sent', target = 100 }").await;
    let (one, other) = ([("a", "1"), ("b", "2")], [("b", "2"), ("a", "1")]);
    export(&alse, &one, &[counter("sent", point(40, 0, &one))]).await;
    export(&alse, &other, &[counter("sent", point(460, 60, &other))]).await;
    assert_eq!(reading(&alse, "sent").await["value"], 7.0);
}

#[tokio::test]
async fn each_pool_is_divided_by_its_own_size_even_from_an_earlier_push() {
    let alse =
        gate("signal.pool = { metric = 'count', over = 'max', labels.state = 'used', target = 1 }").await;
    let sizes = gauge("max", &[point(20, 0, &[("pool", "read")]), point(4, 0, &[("pool", "write")])]);
    let counts = [("read", "used", 10), ("write", "used", 3), ("read", "idle", 19)]
        .map(|(pool, state, count)| point(count, 0, &[("pool", pool), ("state", state)]));
    assert!(export(&alse, &[], &[sizes]).await.is_null());
    assert!(export(&alse, &[], &[gauge("count", &counts)]).await.is_null());
    assert_eq!(reading(&alse, "pool").await["value"], 0.75);
}

#[tokio::test]
async fn points_that_cannot_be_used_are_counted_and_the_rest_are_taken() {
    let alse = gate("signal.wait = { metric = 'wait', target = 10 }").await;
    let exemplars = json!([{ "timeUnixNano": "1", "asDouble": 150.0 }]);
    let points = json!([
        { "count": "3", "sum": 5 },
        { "explicitBounds": [1], "bucketCounts": ["1"] },
        { "flags": 1 },
        { "count": "30", "sum": "NaN", "explicitBounds": [100, 200], "bucketCounts": ["0", 30, "0"], "exemplars": exemplars },
    ]);
    let histogram = json!({ "name": "wait", "unit": "ms", "histogram": { "aggregationTemporality": 1, "dataPoints": points } });
    let rejected = export(&alse, &[], &[histogram]).await;
    assert_eq!(rejected["rejectedDataPoints"], "2");
    assert!(rejected["errorMessage"].to_string().contains("no buckets"));
    let value = async || reading(&alse, "wait").await["value"].as_f64().unwrap_or_default();
    eventually("the good point counts", async || (0.18..0.2).contains(&value().await)).await;
    assert_eq!(reading(&alse, "wait").await["error"], rejected["errorMessage"]);
    assert_eq!(alse.metric(r#"alse_signal_errors_total{signal="wait"}"#).await, 2.0);

    let rejected = export(&alse, &[], &[gauge("wait", &vec![json!({}); 10_003])]).await;
    assert_eq!(rejected["rejectedDataPoints"], "3");
}

#[tokio::test]
async fn a_series_that_is_marked_as_having_no_value_stops_counting() {
    let alse = gate("signal.depth = { metric = 'depth', target = 100 }").await;
    let (gone, left) = ([("pod", "a")], [("pod", "b")]);
    export(&alse, &[], &[gauge("depth", &[point(90, 0, &gone), point(2, 0, &left)])]).await;
    export(
        &alse,
        &[],
        &[gauge("depth", &[json!({ "flags": 1, "asInt": 0, "attributes": attributes(&gone) })])],
    )
    .await;
    assert_eq!(reading(&alse, "depth").await["value"], 2.0);
}

#[tokio::test]
async fn a_pushed_metric_outlasts_the_default_of_other_signals() {
    let alse = gate("signal.depth = { metric = 'depth', target = 100 }\nsignal.jobs.target = 1").await;
    export(&alse, &[], &[gauge("depth", &[point(9, 0, &[])])]).await;
    crate::push(&alse, "jobs", 0.0).await;
    eventually("the other is stale", async || reading(&alse, "jobs").await["stale"] == true).await;
    assert_eq!(reading(&alse, "depth").await["value"], 9.0);
}

#[tokio::test]
async fn a_refusal_is_a_status_in_the_encoding_of_the_push() {
    let alse = gate("").await;
    let status = alse.client.post("/v1/metrics", r#"{"resourceMetrics":[5]}"#).await.json();
    assert!(status["code"] == Code::InvalidArgument as i32 && status["message"].is_string(), "{status}");

    let push = Request::post("/v1/metrics").header("content-type", "application/x-protobuf");
    let answer = alse.client.send(push.body(body(&b"\x0a\x05"[..])).unwrap()).await;
    assert!(answer.status == 400 && answer.headers["content-type"] == "application/x-protobuf");
    // Field 1 is the code, and field 2 is the rest.
    assert_eq!(answer.body[..4], [1 << 3, 3, 2 << 3 | 2, answer.body.len() as u8 - 4]);
    assert_eq!(alse.metric(r#"alse_signal_errors_total{signal=""}"#).await, 2.0);
}

#[tokio::test]
async fn over_grpc_a_bad_span_is_a_partial_success_and_too_large_a_push_is_not_retried() {
    let alse = gate("signal.shop.spans = 'shop'").await;
    let push = |name: &str| {
        let spans = json!([
            { "name": name, "kind": 2, "startTimeUnixNano": "1", "endTimeUnixNano": "250000001" },
            { "name": "backwards", "kind": 2, "startTimeUnixNano": "9", "endTimeUnixNano": "1" },
        ]);
        let resource = json!({ "attributes": attributes(&[("service.name", "shop")]) });
        let push = json!({ "resourceSpans": [{ "resource": resource, "scopeSpans": [{ "spans": spans }] }] });
        serde_json::from_value::<ExportTraceServiceRequest>(push).unwrap()
    };
    let mut plain = TraceServiceClient::connect(format!("http://{}", alse.address)).await.unwrap();
    let mut packed = plain.clone().send_compressed(Gzip);
    for client in [&mut plain, &mut packed] {
        let rejected = client.export(push("GET /")).await.unwrap().into_inner().partial_success.unwrap();
        assert!(rejected.rejected_spans == 1 && rejected.error_message.contains("backwards"));
        let refusal = client.export(push(&"a".repeat(4 << 20))).await.unwrap_err();
        assert_eq!(refusal.code(), Code::ResourceExhausted, "{refusal}");
    }
    eventually("the good spans count", async || reading(&alse, "shop").await["value"] == 0.25).await;
}
