//! Demand from the files that a real nginx and a real k6 write.

use std::fs;
use std::process::Command;

use alse_testkit::{Server, trial_with};
use libtest_mimic::Trial;
use serde_json::Value;

use crate::{ALSE, stdout_of};

const NGINX: &str = r#"daemon off; master_process off; pid nginx.pid; events {}
http {
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    log_format timed '$host $remote_addr [$time_iso8601] "$request" $status $request_time "$http_user_agent"';
    log_format json escape=json '{"time":"$time_iso8601","request":"$request","status":$status,"agent":"$http_user_agent"}';
    log_format unescaped '{"msec":$msec,"uri":"$request_uri","status":"$status","agent":"$http_user_agent"}';
    access_log combined.log; access_log timed.log timed; access_log json.log json; access_log unescaped.log unescaped;
    access_log combined.log.gz combined gzip buffer=1k;
    server { listen ADDRESS; return 200; }
}"#;

/// It goes on until it has made requests in eight different seconds, however busy the machine is.
const SCRIPT: &str = r#"import http from "k6/http";
import { sleep } from "k6";
export default function () {
    for (const seconds = new Set(); seconds.size < 8; sleep(Math.random() / 10)) {
        http.get(__ENV.URL, { headers: { "User-Agent": 'say "hi", [1]' } });
        seconds.add(Math.floor(Date.now() / 1000));
    }
}"#;

pub fn trials() -> Vec<Trial> {
    vec![trial_with(&["nginx", "k6"], "logs::the_logs_of_nginx_and_the_results_of_k6_are_counted", counted)]
}

async fn counted() {
    let mut nginx = Server::new("nginx -p . -e stderr -c nginx.conf");
    nginx.write("nginx.conf", &NGINX.replace("ADDRESS", &nginx.address.to_string()));
    nginx.write("script.js", SCRIPT);
    nginx.start().await;
    let mut k6 = Command::new("k6");
    k6.current_dir(nginx.folder()).env("HOME", nginx.folder());
    k6.args([
        "run",
        "--quiet",
        "--no-usage-report",
        "--address=127.0.0.1:0",
        &format!("--env=URL={}", nginx.url()),
    ]);
    stdout_of(k6.args(["--out=csv=k6.csv", "--out=json=k6.json", "--out=csv=k6.csv.gz", "script.js"]));
    // It writes what is left of its compressed log when it quits.
    nginx.signal("QUIT");
    alse_testkit::eventually("nginx quits", async || !nginx.folder().join("nginx.pid").exists()).await;

    let requests_in = |file: &str, start: &str| -> Vec<i64> {
        let text = fs::read_to_string(nginx.folder().join(file)).unwrap();
        text.lines().filter_map(|line| line.strip_prefix(start)?[..10].parse().ok()).collect()
    };
    let (served, sent) = (requests_in("unescaped.log", "{\"msec\":"), requests_in("k6.csv", "http_reqs,"));
    let logs = ["combined.log", "combined.log.gz", "timed.log", "json.log", "unescaped.log"]
        .map(|file| (file, &served));
    for (file, seconds) in
        logs.into_iter().chain(["k6.csv", "k6.csv.gz", "k6.json"].map(|file| (file, &sent)))
    {
        let mut forecast = Command::new(ALSE);
        forecast.args(["forecast", "--horizon=1s", "--backtest=1h", "--members=none", "--format=json"]);
        let output: Value =
            serde_json::from_slice(&stdout_of(forecast.arg(nginx.folder().join(file)))).unwrap();
        let rows = output["forecasts"].as_array().unwrap();
        assert!(rows.len() >= 3, "{file}: {output}");
        for row in rows {
            let second = row["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
            let count = seconds.iter().filter(|&&own| own == second).count();
            assert_eq!(row["actual"], count as f64, "{file}: {output}");
        }
    }
}
