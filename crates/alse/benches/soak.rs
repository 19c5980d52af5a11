//! Twenty minutes, or as many as the argument says, of everything at once. In each minute there is a wave of
//! overload, the config is reloaded, a replica is killed and started again, and clients vanish throughout.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use alse_testkit::{Daemon, Raw, Server, Usage, signal};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

const ALSE: &str = env!("CARGO_BIN_EXE_alse");
/// Of the two replicas together, in requests a second.
const CAPACITY: f64 = 200.0;
const TENANTS: u32 = 100_000;
const VANISHING: f64 = 0.1;
/// The memory of the first minutes goes on caches and labels that then stay full.
const SETTLED_AFTER: usize = 5;
const MAX_GROWTH: f64 = 1.05;

fn config(minute: usize) -> String {
    format!("[gate]\ntarget_p95 = '{}ms'\naudit = 'audit.jsonl'\naudit_megabytes = 1", 200 + minute % 2 * 50)
}

/// A status, or how the client vanished.
async fn call(address: SocketAddr) -> String {
    let (tenant, priority) = (fastrand::u32(..TENANTS), fastrand::choice(["low", "normal", "high"]).unwrap());
    let head = format!(
        "POST / HTTP/1.1\r\nhost: h\r\nx-tenant-id: {tenant}\r\nx-priority: {priority}\r\n\
         x-request-id: {}\r\ncontent-length: 4\r\n\r\n",
        fastrand::u64(..)
    );
    if fastrand::f64() > VANISHING {
        let answer = Raw::send(address, head + "body").await.head().await;
        return answer.split(' ').nth(1).expect("a client that stays gets an answer").into();
    }
    let (fate, bytes) = match fastrand::u8(..3) {
        0 => ("left in its head", head[..head.len() / 2].into()),
        1 => ("left in its body", head + "bo"),
        _ => ("left waiting", head + "body"),
    };
    let _client = Raw::send(address, bytes).await;
    sleep(Duration::from_millis(fastrand::u64(..60))).await;
    fate.into()
}

/// Open loop, at `load` times the capacity.
async fn offer(address: SocketAddr, load: f64, seconds: u64) -> Vec<String> {
    let (mut calls, mut due) = (JoinSet::new(), Instant::now());
    let end = due + Duration::from_secs(seconds);
    while due < end {
        sleep_until(due).await;
        calls.spawn(call(address));
        due += Duration::from_secs_f64(-(1.0 - fastrand::f64()).ln() / (load * CAPACITY));
    }
    calls.join_all().await
}

async fn one_minute(minute: usize, alse: &Daemon, replica: &mut Server) -> Vec<String> {
    let traffic = async {
        let calm = offer(alse.address, 0.6, 20).await;
        [calm, offer(alse.address, 10.0, 20).await, offer(alse.address, 0.6, 17).await].concat()
    };
    let trouble = async {
        sleep(Duration::from_secs(fastrand::u64(..50))).await;
        alse.write("alse.toml", &config(minute));
        signal("HUP", alse.id());
        replica.kill();
        sleep(Duration::from_secs(2)).await;
        replica.start().await;
    };
    let (fates, ()) = tokio::join!(traffic, trouble);
    // Pooled connections close meanwhile.
    sleep(Duration::from_secs(3)).await;
    fates
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let minutes = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(20);
    let mut replicas = [(); 2].map(|()| Server::new(&format!("{ALSE} demo-replica {{port}}")));
    for replica in &mut replicas {
        replica.start().await;
    }
    let alse = Daemon::balancing(ALSE, &replicas.each_ref().map(Server::url), &config(0)).await;
    let (mut fates, mut usages) = (BTreeMap::<String, u64>::new(), Vec::new());
    for minute in 1..=minutes {
        for fate in one_minute(minute, &alse, &mut replicas[minute % 2]).await {
            *fates.entry(fate).or_default() += 1;
        }
        alse.until_gate_holds(0, 0).await;
        let usage = Usage::of(alse.id());
        println!("Minute {minute}: {:.1} MB, {} descriptors", usage.megabytes, usage.descriptors);
        usages.push(usage);
    }

    let metrics = alse.admin.get("/metrics").await;
    let sum = |name: &str| -> u64 {
        let series = metrics.text().lines().filter(|line| line.starts_with(name));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    };
    let (decided, abandoned) = (sum("alse_requests_total"), sum("alse_requests_abandoned_total"));
    let sent = fates.values().sum::<u64>() - fates["left in its head"];
    println!("{fates:#?}\nOf {sent} whole heads, {decided} were decided on and {abandoned} left the queue.");
    assert_eq!(decided + abandoned, sent);
    let (settled, last) = (usages[SETTLED_AFTER.min(minutes) - 1], usages[minutes - 1]);
    assert!(last.megabytes < MAX_GROWTH * settled.megabytes && last.descriptors <= settled.descriptors);
}
