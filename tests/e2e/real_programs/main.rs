//! ALSE with other people's programs and files.

mod allocators;
mod clock;
mod cluster;
mod dashboard;
mod decisions;
mod deployment;
mod gateways;
mod history;
mod kubernetes;
mod proxy;
mod redis;
mod rollout;
mod scaler;
mod signals;
mod tls;
mod xds;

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
        trial_with(&["envoy"], "envoy::ext_proc_runs_the_full_gate_and_fails_open", gateways::ext_proc),
        trial_with(
            &["envoy"],
            "envoy::ext_proc_times_a_generation_to_its_first_token",
            gateways::event_stream,
        ),
        trial_with(&["envoy"], "envoy::ext_authz_over_grpc_runs_the_full_gate_and_fails_open", || {
            gateways::ext_authz("envoy/ext_authz_grpc.yaml")
        }),
        trial_with(&["envoy"], "envoy::ext_authz_over_http_runs_the_full_gate_and_fails_open", || {
            gateways::ext_authz("envoy/ext_authz_http.yaml")
        }),
        trial_with(&["envoy"], "envoy::the_istio_patches_run_the_full_gate", gateways::istio),
        trial_with(&["envoy"], "envoy::policy_comes_over_xds_and_quotas_outlive_the_gate", xds::changes),
        trial_with(&["envoy"], "envoy::a_rejected_policy_is_reported", xds::rejection),
        trial_with(&["nginx"], "nginx::auth_request_runs_the_full_gate_and_fails_open", gateways::nginx),
        trial_with(
            &["nginx"],
            "nginx::with_no_log_a_signal_sheds_while_the_gate_lives",
            gateways::nginx_with_no_log,
        ),
        trial_with(
            &["python-with-otel"],
            "signals::the_opentelemetry_sdk_moves_the_ratio",
            signals::opentelemetry,
        ),
        trial_with(
            &["prometheus"],
            "signals::prometheus_moves_the_ratio_and_local_signals_outlive_it",
            signals::prometheus,
        ),
        trial_with(&["grpcurl"], "signals::values_and_contracts_come_over_grpc", signals::grpc_push),
        trial_with(&["etcd"], "signals::a_failed_grpc_probe_sheds", signals::grpc_probe),
        trial_with(
            &["etcd"],
            "rollout::bundles_reach_twenty_gates_and_never_overwrite_each_other",
            rollout::bundles,
        ),
        trial_with(
            &["etcd", "etcdctl"],
            "rollout::gates_outlast_a_frozen_dead_or_compacted_etcd",
            rollout::outages,
        ),
        trial_with(
            &["etcd", "etcdctl"],
            "rollout::etcd_takes_a_password_and_a_wrong_one_is_named",
            rollout::passwords,
        ),
        trial_with(&["etcd"], "rollout::a_write_passes_over_a_dead_member", rollout::failover),
        trial_with(&["etcd"], "rollout::policy_arrives_through_etcds_grpc_proxy", rollout::grpc_proxy),
        trial_with(&["etcd"], "rollout::a_shadow_is_judged_and_a_worse_canary_rolls_back", rollout::canaries),
        trial_with(
            &["etcd"],
            "rollout::overrides_and_baselines_reach_every_gate",
            rollout::overrides_and_baselines,
        ),
        trial_with(
            &["redis-server", "redis-cli"],
            "redis::state_is_encrypted_and_never_needed",
            redis::state,
        ),
        trial_with(&["curl"], "tls::listeners_know_clients_and_reload_certificates", tls::listeners),
        trial_with(
            &["etcd", "redis-server"],
            "tls::etcd_and_redis_are_reached_with_a_certificate",
            tls::clients,
        ),
        trial_with(
            &["etcd"],
            "allocators::grants_keep_to_the_pool_through_changes_of_leader",
            allocators::leaders,
        ),
        trial_with(&[], "allocators::grants_bound_a_scaler_and_a_gate_until_they_lapse", allocators::grants),
        trial_with(&["helm"], "deployment::the_chart_lints_and_renders_valid_configs", deployment::chart),
        trial_with(
            &["helm", "etcd", "kube-apiserver", "kube-controller-manager", "kubectl"],
            "deployment::the_chart_installs_scales_and_changes_policy_in_place",
            deployment::install,
        ),
        trial_with(&["promtool"], "deployment::each_alert_fires_only_when_it_should", deployment::alerts),
        trial_with(
            &["prometheus", "prometheus-alertmanager"],
            "deployment::alerts_reach_alertmanager_and_every_panel_has_data",
            deployment::monitoring,
        ),
        trial_with(&["with-faketime"], "a_scaler_follows_jumps_of_the_wall_clock", clock::jumps),
        trial_with(&["k6"], "deployment::the_k6_spike_passes_only_behind_a_gate", deployment::spike),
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
