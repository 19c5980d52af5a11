//! Demand history from a real Prometheus, and from exports as their owners saved them.

use std::process::{Command, Output};

use alse_testkit::{Server, assert_fails_naming, trial_with};
use jiff::Timestamp;
use libtest_mimic::Trial;
use libtest_mimic::{Completion, Failed};

use crate::{ALSE, in_repository, stdout_of};

pub fn trials() -> Vec<Trial> {
    vec![
        trial_with(
            &["prometheus", "promtool"],
            "history_is_read_from_prometheus_past_its_limit_on_points",
            range_query,
        ),
        Trial::ignorable_test("real_exports_give_their_known_results", real_exports),
    ]
}

fn forecast(arguments: &[&str]) -> Output {
    Command::new(ALSE).args(["forecast", "--format", "json"]).args(arguments).output().unwrap()
}

fn notes(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

async fn range_query() {
    let mut server = Server::prometheus(&[]);
    let end = Timestamp::now().as_second() / 60 * 60 - 4 * 3_600;
    let point = |pod, minute: i64| {
        format!("demand{{pod=\"{pod}\"}} {} {}\n", 20 + minute % 2, end - 60 * (12_000 - minute))
    };
    let points: String =
        ["a", "b"].into_iter().flat_map(|pod| (0..12_000).map(move |minute| point(pod, minute))).collect();
    server.write("points", &(points + "# EOF\n"));
    let backfill =
        ["tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=480h", "points", "data"];
    stdout_of(Command::new("promtool").args(backfill).current_dir(server.folder()));
    server.start().await;
    server.until_it_knows("vector(1)").await;

    let url = server.url();
    let query =
        |promql| forecast(&["--prometheus", &url, "--query", promql, "--range", "10d", "--horizon", "1m"]);
    // Prometheus repeats the last point for five minutes.
    let whole = notes(&query("sum(demand)"));
    assert!(whole.contains("1200") && whole.contains("points 1m apart, 0 missing"), "{whole}");
    assert_fails_naming(&query("demand"), &["--column", "pod="]);
    assert_fails_naming(&query("sum("), &["400", "parse error"]);
    assert_fails_naming(&query("absent_metric"), &["no points"]);
}

pub fn real_exports() -> Result<Completion, Failed> {
    let folder = in_repository("../shared/exports");
    if !folder.is_dir() {
        return Ok(Completion::ignored_with("other people's exports are not beside the project"));
    }
    let read = |file: &str, flags: &[&str]| {
        forecast(&[&[folder.join(file).to_str().unwrap(), "--horizon", "1s"], flags].concat())
    };
    assert_fails_naming(&read("grafana_queue_arrivals.csv", &[]), &["--column", "Arrived", "Rejected"]);
    assert_fails_naming(&read("grafana_2017_semicolon.csv", &[]), &["--column", "5. \"512\""]);
    assert_fails_naming(&read("cloudwatch_get_metric_data_empty.json", &[]), &["no points"]);
    for (file, flags, said) in [
        ("grafana_queue_arrivals.csv", &["--column", "Arrived"][..], "points 1s apart"),
        ("grafana_replicas_promql_header.csv", &[], "kube_deployment_status_replicas"),
        ("grafana_2017_semicolon.csv", &["--column", "512"], "points 30m apart"),
        ("prometheus_query_range_nomad.json", &[], "nomad_client_allocated_memory"),
        ("cloudwatch_get_metric_data.json", &[], "12 points 1m apart, 0 missing, from 2022-10-16T07:04:00Z"),
        ("locust_stats_history.csv", &[], "Requests/s"),
    ] {
        let output = read(file, flags);
        assert!(output.status.success() && notes(&output).contains(said), "{file}: {}", notes(&output));
    }
    let sums =
        String::from_utf8(read("cloudwatch_get_metric_statistics.json", &["--backtest", "1d"]).stdout)?;
    assert!(sums.contains(&format!("\"actual\":{}", 500.0 / 120.0)), "{sums}");
    Ok(Completion::Completed)
}
