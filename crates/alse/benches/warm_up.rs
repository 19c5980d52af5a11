//! Latency in the ten seconds after a cold process joins three warm ones behind `alse proxy`.
//! The processes are the demo's, whose coldness is modelled: a first request takes eight times the usual.

use std::process::Command;
use std::time::{Duration, Instant};

use alse_testkit::{Client, Daemon, Running, eventually, free_port};
use tokio::task::JoinSet;

const ALSE: &str = env!("CARGO_BIN_EXE_alse");
const RATE: f64 = 200.0;
const ROUNDS: usize = 3;

fn replica(port: u16) -> Running {
    Running(Command::new(ALSE).args(["demo-replica", &port.to_string()]).spawn().unwrap())
}

/// Open loop. Each latency, in milliseconds.
async fn offer(client: &Client, rate: f64, seconds: u64) -> Vec<u128> {
    let (mut calls, mut due) = (JoinSet::new(), Instant::now());
    let end = due + Duration::from_secs(seconds);
    while due < end {
        tokio::time::sleep_until(due.into()).await;
        let client = client.clone();
        calls.spawn(async move {
            assert_eq!(client.get("/").await.status, 200);
            due.elapsed().as_millis()
        });
        due += Duration::from_secs_f64(-(1.0 - fastrand::f64()).ln() / rate);
    }
    calls.join_all().await
}

async fn round(keys: &str, joins: bool) -> Vec<u128> {
    let ports = [(); 4].map(|()| free_port());
    let _warm: Vec<Running> = ports[..3].iter().copied().map(replica).collect();
    let urls = ports.map(|port| format!("http://127.0.0.1:{port}"));
    let alse = Daemon::balancing(ALSE, &urls, &format!("{keys}\n[gate]\ntarget_p95 = '1min'")).await;
    eventually("a replica answers", async || alse.client.get("/").await.status == 200).await;
    offer(&alse.client, RATE / 2.0, 12).await;
    let _cold = joins.then(|| replica(ports[3]));
    offer(&alse.client, RATE, 10).await
}

#[tokio::main]
async fn main() {
    println!("| A new replica | p99, ms | p99.9, ms | Slowest, ms |\n|---|---|---|---|");
    for (name, keys, joins) in [
        ("None joins", "", false),
        ("Joins cold", "slow_start = '0s'", true),
        ("Slow start", "", true),
        ("Warm-up and slow start", "warm_up = '/'", true),
    ] {
        let mut latencies = Vec::new();
        for _ in 0..ROUNDS {
            latencies.extend(round(keys, joins).await);
        }
        latencies.sort_unstable();
        let [p99, p999, most] =
            [0.99, 0.999, 1.0].map(|at| latencies[(at * (latencies.len() - 1) as f64) as usize]);
        println!("| {name} | {p99} | {p999} | {most} |");
    }
}
