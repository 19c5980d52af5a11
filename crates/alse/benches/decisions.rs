//! `should_shed` over loopback at a steady rate, and the audit log under a flood of refusals.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use alse_testkit::Daemon;
use serde_json::{Value, json};

const ALSE: &str = env!("CARGO_BIN_EXE_alse");
const SECONDS: u32 = 20;
const CONNECTIONS: u32 = 4;

/// A bare blocking client, which leaves most of the machine to the gate.
struct Caller(BufReader<TcpStream>);

impl Caller {
    fn call(&mut self, method: &str, message: &Value) -> Value {
        let body = message.to_string();
        let request =
            format!("POST /v1/{method} HTTP/1.1\r\nhost: h\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        self.0.get_mut().write_all(request.as_bytes()).unwrap();
        let head = (&mut self.0).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let length =
            head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last().unwrap();
        serde_json::from_reader((&mut self.0).take(length)).unwrap()
    }
}

/// Each latency, from when its call was due, and the rate that was reached. Leases are completed.
fn offer(address: SocketAddr, rate: u32) -> (Vec<Duration>, f64) {
    let start = Instant::now() + Duration::from_millis(100);
    let run = move |first: u32| {
        let mut caller = Caller(BufReader::new(TcpStream::connect(address).unwrap()));
        let call = |index: u32| {
            let due = start + Duration::from_secs(index.into()) / rate;
            let message = json!({ "request_id": index.to_string(), "lineage_id": index.to_string(), "token_budget": 500 });
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let (decision, latency) = (caller.call("should_shed", &message), due.elapsed());
            if decision["shed"] == false {
                caller.call("complete", &json!({ "lease_id": decision["lease_id"] }));
            }
            latency
        };
        (first..SECONDS * rate).step_by(CONNECTIONS as usize).map(call).collect::<Vec<_>>()
    };
    let threads: Vec<_> = (0..CONNECTIONS).map(|first| thread::spawn(move || run(first))).collect();
    let mut latencies: Vec<_> = threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect();
    latencies.sort_unstable();
    (latencies, f64::from(SECONDS * rate) / start.elapsed().as_secs_f64())
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let alse = Daemon::deciding(ALSE, "target_p95 = '200ms'").await;
    let (latencies, rate) = offer(alse.address, 5_000);
    let [p50, p99, p999] =
        [0.5, 0.99, 0.999].map(|at| latencies[(at * latencies.len() as f64) as usize].as_micros());
    println!("should_shed at {rate:.0} a second, in µs: p50 {p50}, p99 {p99}, p99.9 {p999}");

    let config = "target_p95 = '200ms'\naudit = 'audit.jsonl'\ndefault_tier = 'all'\ntier.all.min_shed = 1";
    let mut alse = Daemon::deciding(ALSE, config).await;
    let (latencies, rate) = offer(alse.address, 20_000);
    alse.terminate();
    alse.exit_status().await;
    let files =
        fs::read_dir(&alse.folder).unwrap().map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    let lines: usize = files.map(|text| text.matches(r#""event":"refused""#).count()).sum();
    println!("{} refusals at {rate:.0} a second: {lines} audit lines", latencies.len());
}
