//! The proxy between real clients and servers.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use alse_testkit::{Backend, Daemon, Running, Server, eventually, trial_with};
use libtest_mimic::Trial;
use tempfile::NamedTempFile;

use crate::{ALSE, check_metrics, stdout_of};

pub fn trials() -> Vec<Trial> {
    vec![
        trial_with(&["curl"], "curl_uploads_and_downloads_over_each_protocol", curl),
        trial_with(&["etcd", "etcdctl"], "grpc_calls_errors_and_streams_pass_between_etcdctl_and_etcd", grpc),
        trial_with(&["etcdctl"], "a_grpc_client_reads_a_refusal_as_unavailable", grpc_refusal),
        trial_with(&["promtool"], "promtool_accepts_the_metrics_when_idle_and_when_shedding", promtool),
    ]
}

const GENEROUS: &str = "[gate]\ntarget_p95 = '10min'";
const PINNED: &str = "[gate]\ntarget_p95 = '200ms'\nlimit = 4";

async fn curl() {
    let backend = Backend::start().await;
    let alse = Daemon::start(ALSE, backend.address, GENEROUS).await;
    let (file, content) = (NamedTempFile::new().unwrap(), (0..=255).collect::<Vec<u8>>().repeat(8_000));
    fs::write(&file, &content).unwrap();
    let chunked = "-HTransfer-Encoding: chunked";
    for option in ["--http1.0", "--http1.1", chunked, "--http2", "--http2-prior-knowledge"] {
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--fail", "--noproxy", "*", "--max-time", "60", option, "-T"]).arg(file.path());
        assert!(stdout_of(curl.arg(format!("http://{}/echo", alse.address))) == content, "{option}");
    }
}

fn etcdctl(alse: &Daemon, arguments: &[&str]) -> Command {
    let mut command = Command::new("etcdctl");
    command.args(["--endpoints", &alse.address.to_string()]).args(arguments);
    command
}

async fn grpc() {
    let etcd = Server::etcd().await;
    let alse = Daemon::start(ALSE, etcd.address, GENEROUS).await;

    eventually("etcd answers", async || {
        etcdctl(&alse, &["put", "key", "one"]).output().unwrap().status.success()
    })
    .await;
    assert_eq!(stdout_of(&mut etcdctl(&alse, &["get", "key"])), b"key\none\n");
    let failure = etcdctl(&alse, &["get", "key", "--rev", "999"]).output().unwrap();
    assert!(String::from_utf8_lossy(&failure.stderr).contains("required revision is a future revision"));

    let mut watch =
        Running(etcdctl(&alse, &["watch", "key", "--rev", "1"]).stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(watch.0.stdout.take().unwrap()).lines();
    assert_eq!(lines.nth(2).unwrap().unwrap(), "one");
    stdout_of(&mut etcdctl(&alse, &["put", "key", "two"]));
    assert_eq!(lines.nth(2).unwrap().unwrap(), "two");
    drop(watch);
    alse.until_gate_holds(0, 0).await;
}

async fn grpc_refusal() {
    let backend = Backend::start().await;
    let alse = Daemon::start(ALSE, backend.address, PINNED).await;
    let _holders = alse.saturate().await;
    let complaint =
        String::from_utf8(etcdctl(&alse, &["put", "key", "one"]).output().unwrap().stderr).unwrap();
    assert!(complaint.contains("code = Unavailable desc = The service is overloaded"), "{complaint}");
}

async fn promtool() {
    let backend = Backend::start().await;
    let alse = Daemon::start(ALSE, backend.address, PINNED).await;
    check_metrics(&alse.admin).await;
    let _holders = alse.saturate().await;
    assert_eq!(alse.client.get_with("/", &[("x-tenant-id", r#"a"} 9 \n{ü"#)]).await.status, 429);
    check_metrics(&alse.admin).await;
    for series in
        ["controller_error", "shedding_ratio", "decision_latency_seconds_count", "retry_after_seconds_count"]
    {
        alse.metric(&format!("alse_{series}")).await;
    }
}
