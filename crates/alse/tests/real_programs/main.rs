//! ALSE with other people's programs and files: curl, etcd (for gRPC), Prometheus, and real exports.

mod history;

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use alse_testkit::{Backend, Daemon, Running, eventually, free_port, trial_with};
use libtest_mimic::{Arguments, Trial};
use tempfile::{NamedTempFile, tempdir};

const ALSE: &str = env!("CARGO_BIN_EXE_alse");
const GENEROUS: &str = "[gate]\ntarget_p95 = '10min'";

fn main() {
    let trials = vec![
        trial_with(&["curl"], "curl_uploads_and_downloads_over_each_protocol", curl),
        trial_with(&["etcd", "etcdctl"], "grpc_calls_errors_and_streams_pass_between_etcdctl_and_etcd", grpc),
        trial_with(&["etcdctl"], "a_grpc_client_reads_a_refusal_as_unavailable", grpc_refusal),
        trial_with(&["promtool"], "promtool_accepts_the_metrics_when_idle_and_when_shedding", promtool),
        trial_with(
            &["prometheus", "promtool"],
            "history_is_read_from_prometheus_past_its_limit_on_points",
            history::range_query,
        ),
        Trial::ignorable_test("real_exports_give_their_known_results", history::real_exports),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

#[track_caller]
fn stdout_of(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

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
    let (data, port) = (tempdir().unwrap(), free_port());
    let [clients, peers] = [port, free_port()].map(|port| format!("http://127.0.0.1:{port}"));
    let mut etcd = Command::new("etcd");
    etcd.args([
        "--listen-client-urls",
        &clients,
        "--advertise-client-urls",
        &clients,
        "--listen-peer-urls",
        &peers,
    ])
    .args(["--initial-advertise-peer-urls", &peers, "--initial-cluster", &format!("default={peers}")]);
    let _etcd = Running(etcd.current_dir(&data).stderr(Stdio::null()).spawn().unwrap());
    let alse = Daemon::start(ALSE, ([127, 0, 0, 1], port).into(), GENEROUS).await;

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
    let alse = Daemon::start(ALSE, backend.address, "[gate]\ntarget_p95 = '200ms'").await;
    let _holders = alse.saturate().await;
    let complaint =
        String::from_utf8(etcdctl(&alse, &["put", "key", "one"]).output().unwrap().stderr).unwrap();
    assert!(complaint.contains("code = Unavailable desc = The service is overloaded"), "{complaint}");
}

async fn promtool() {
    let backend = Backend::start().await;
    let alse = Daemon::start(ALSE, backend.address, "[gate]\ntarget_p95 = '200ms'").await;
    let check = async || {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, alse.admin.get("/metrics").await.body).unwrap();
        stdout_of(Command::new("promtool").args(["check", "metrics"]).stdin(file.reopen().unwrap()));
    };
    check().await;
    let _holders = alse.saturate().await;
    assert_eq!(alse.client.get_with("/", &[("x-tenant-id", r#"a"} 9 \n{ü"#)]).await.status, 429);
    check().await;
    for series in
        ["controller_error", "shedding_ratio", "decision_latency_seconds_count", "retry_after_seconds_count"]
    {
        alse.metric(&format!("alse_{series}")).await;
    }
}
