//! ALSE with other people's programs and files.

mod cluster;
mod dashboard;
mod decisions;
mod history;
mod kubernetes;
mod proxy;
mod scaler;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use alse_testkit::{Client, trial_with};
use libtest_mimic::{Arguments, Trial};
use tempfile::NamedTempFile;

const ALSE: &str = env!("CARGO_BIN_EXE_alse");
const CLUSTER: &[&str] = &["etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "prometheus"];

fn main() {
    let trials = vec![
        trial_with(
            CLUSTER,
            "kubernetes::a_deployment_follows_demand_under_one_leader_at_a_time",
            kubernetes::leaders,
        ),
        trial_with(
            CLUSTER,
            "kubernetes::outages_shrink_nothing_and_leave_the_history_whole",
            kubernetes::outages,
        ),
        trial_with(
            CLUSTER,
            "kubernetes::other_writers_quotas_and_mistakes_are_explained",
            kubernetes::obstacles,
        ),
        trial_with(&["curl"], "curl_uploads_and_downloads_over_each_protocol", proxy::curl),
        trial_with(
            &["etcd", "etcdctl"],
            "grpc_calls_errors_and_streams_pass_between_etcdctl_and_etcd",
            proxy::grpc,
        ),
        trial_with(&["etcdctl"], "a_grpc_client_reads_a_refusal_as_unavailable", proxy::grpc_refusal),
        trial_with(
            &["promtool"],
            "promtool_accepts_the_metrics_when_idle_and_when_shedding",
            proxy::promtool,
        ),
        trial_with(
            &["prometheus", "promtool"],
            "history_is_read_from_prometheus_past_its_limit_on_points",
            history::range_query,
        ),
        Trial::ignorable_test("real_exports_give_their_known_results", history::real_exports),
        trial_with(
            &["prometheus", "promtool"],
            "a_bad_query_is_named_and_other_services_go_on",
            scaler::queries,
        ),
        trial_with(&["prometheus", "grpcurl"], "a_grpc_client_reads_the_size_as_keda_would", scaler::keda),
        trial_with(&["python3"], "the_python_example_is_served_and_then_shed", decisions::python),
        trial_with(&["grpcurl"], "a_grpc_client_finds_and_calls_the_api_by_reflection", decisions::grpc),
        trial_with(&["nats-server"], "events_come_from_nats_before_and_after_it_restarts", decisions::nats),
        trial_with(&["chromium"], "chromium_shows_every_panel_and_fetches_nothing_else", dashboard::panels),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

#[track_caller]
fn stdout_of(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

async fn check_metrics(admin: &Client) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, admin.get("/metrics").await.body).unwrap();
    stdout_of(Command::new("promtool").args(["check", "metrics"]).stdin(file.reopen().unwrap()));
}
