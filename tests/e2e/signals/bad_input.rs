//! What is wrong is named, and changes nothing.

use std::io::Write;
use std::process::Command;

use alse_testkit::{assert_fails_naming, body, eventually};
use flate2::Compression;
use flate2::write::GzEncoder;
use http::Request;
use serde_json::{Value, json};

use crate::{ALSE, gate, reading};

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/x-protobuf";

fn metrics(metrics: Value) -> String {
    json!({ "resourceMetrics": [{ "scopeMetrics": [{ "metrics": metrics }] }] }).to_string()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn a_bad_push_is_refused_with_its_cause() {
    let alse = gate("signal.jobs.target = 10\nsignal.depth = { metric = 'depth', target = 10 }").await;
    let good = json!({ "name": "depth", "gauge": { "dataPoints": [{ "asInt": "7", "timeUnixNano": "1" }] } });
    let wordy = json!({ "name": "depth", "gauge": { "dataPoints": [{ "asInt": "seven" }] } });
    let crowded =
        json!({ "name": "depth", "gauge": { "dataPoints": [{ "attributes": vec![json!({}); 100_000] }] } });
    let cases = [
        ("/v1/signals", JSON, "", br#"{"name":"job","value":1}"#.to_vec(), 400, r#"no pushed signal "job""#),
        ("/v1/signals", JSON, "", br#"{"name":"jobs","value":-1}"#.into(), 400, "value"),
        ("/v1/signals", JSON, "", br#"{"name":"jobs","value":"NaN"}"#.into(), 400, "value"),
        ("/v1/signals", JSON, "", vec![b' '; 20_000], 413, "limit"),
        ("/v1/contracts", JSON, "", br#"{"requests_per_second":1}"#.into(), 400, "ttl_ms"),
        ("/v1/metrics", JSON, "", metrics(json!([good, wordy])).into(), 400, "asInt"),
        ("/v1/metrics", JSON, "", metrics(json!([crowded])).into(), 400, "over 256 KiB"),
        ("/v1/metrics", JSON, "gzip", gzip(&vec![b' '; 5 << 20]), 413, "when unpacked"),
        ("/v1/metrics", JSON, "gzip", b"{}".into(), 400, "not gzip"),
        ("/v1/traces", PROTOBUF, "", vec![0xff; 9], 400, "decode"),
        ("/v1/traces", "text/plain", "", Vec::new(), 415, "content-type"),
    ];
    for (path, kind, encoding, bytes, status, words) in cases {
        let request = Request::post(path).header("content-type", kind).header("content-encoding", encoding);
        let answer = alse.client.send(request.body(body(bytes)).unwrap()).await;
        let text = answer.text().replace('\\', "");
        assert!(answer.status == status && text.contains(words), "{words}: {answer:?}");
    }
    assert!(
        reading(&alse, "jobs").await["value"].is_null() && reading(&alse, "depth").await["value"].is_null()
    );

    assert_eq!(alse.client.post("/v1/metrics", metrics(json!([good]))).await.status, 200);
    eventually("a good one counts", async || reading(&alse, "depth").await["value"] == 7.0).await;
}

#[test]
fn a_bad_signal_is_named_by_check() {
    for (config, words) in [
        ("signal.cpu = { container = 'cpus', target = 0.8 }", &["cpus", "throttling"][..]),
        ("signal.cpu = { container = 'cpu', target = 80 }", &["gate.signal.cpu", "80%"]),
        ("signal.jobs = { query = 'up', target = 1 }", &["gate.signal.jobs", "prometheus"]),
        ("signal.jobs = { runtime = 'lag', spans = 'shop' }", &["two sources"]),
        ("signal.jobs = {}", &["gate.signal.jobs", "no target"]),
        ("ratio.tick = '10s'", &["1s to 5s"]),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("[gate]\nlisten = 0\ntarget_p95 = '1s'\n{config}")).unwrap();
        assert_fails_naming(&Command::new(ALSE).arg("check").arg(file.path()).output().unwrap(), words);
    }
}
