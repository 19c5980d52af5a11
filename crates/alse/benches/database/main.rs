//! A Flask shop on real gunicorn and PostgreSQL: calm, then three times its capacity, then calm again.
//! `scripts/install-tools database` installs them into `target/tools/bin`, which must be on the PATH.

mod shop;

use std::time::{Duration, Instant};

use alse_testkit::{Client, Daemon, body};
use http_body_util::BodyExt;
use tokio::task::JoinSet;

use self::shop::Shop;

const ALSE: &str = env!("CARGO_BIN_EXE_alse");
const TARGET: Duration = Duration::from_millis(250);
const CLIENT_TIMEOUT: Duration = Duration::from_secs(3);
/// Seconds, and demand over capacity.
const PHASES: [(u64, f64); 3] = [(20, 0.4), (20, 3.0), (12, 0.4)];
const RECOVERY: Duration = Duration::from_secs(2);
const SEEDS: u64 = 3;

struct Call {
    page: &'static str,
    /// Since its phase began.
    sent: Duration,
    /// None if it was refused, or its client gave up.
    latency: Option<Duration>,
}

impl Call {
    /// A report is slow by nature, so it only has to be answered.
    fn is_good(&self) -> bool {
        self.latency.is_some_and(|latency| latency <= TARGET || self.page == "reports")
    }
}

fn draw(random: &mut fastrand::Rng) -> (&'static str, u32) {
    let page = match random.u32(0..100) {
        0 => "reports",
        1..=10 => "checkout",
        11..=55 => "search",
        _ => "products",
    };
    (page, random.u32(1..40_000))
}

async fn is_served(client: &Client, (page, id): (&str, u32)) -> bool {
    let (path, priority) = (format!("/{page}/{id}"), if page == "checkout" { "critical" } else { "normal" });
    let request = hyper::Request::get(path).header("x-priority", priority).body(body("")).unwrap();
    let call = async {
        let Ok(answer) = client.try_open(request).await else { return false };
        let status = answer.status();
        answer.collect().await.is_ok() && status == 200
    };
    tokio::time::timeout(CLIENT_TIMEOUT, call).await.unwrap_or(false)
}

/// Requests a second, from clients that each wait for their answer.
async fn capacity(client: &Client) -> f64 {
    let (started, lasts) = (Instant::now(), Duration::from_secs(10));
    let one_client = |seed| {
        let (client, mut random, mut served) = (client.clone(), fastrand::Rng::with_seed(seed), 0);
        async move {
            while started.elapsed() < lasts {
                served += u32::from(is_served(&client, draw(&mut random)).await);
            }
            served
        }
    };
    let served: u32 = (0..8).map(one_client).collect::<JoinSet<_>>().join_all().await.iter().sum();
    f64::from(served) / lasts.as_secs_f64()
}

/// Open loop. The calls of each phase.
async fn offer(client: &Client, capacity: f64, seed: u64) -> Vec<Vec<Call>> {
    let (mut random, mut phases, mut started) = (fastrand::Rng::with_seed(seed), Vec::new(), Instant::now());
    for (seconds, load) in PHASES {
        let (mut calls, mut sent) = (JoinSet::new(), Duration::ZERO);
        while sent.as_secs() < seconds {
            let (client, request, due) = (client.clone(), draw(&mut random), started + sent);
            tokio::time::sleep_until(due.into()).await;
            calls.spawn(async move {
                Call {
                    page: request.0,
                    sent,
                    latency: is_served(&client, request).await.then(|| due.elapsed()),
                }
            });
            sent += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / (load * capacity));
        }
        started += Duration::from_secs(seconds);
        phases.push(calls.join_all());
    }
    futures_util::future::join_all(phases).await
}

fn share<'a>(calls: impl Iterator<Item = &'a Call>, holds: fn(&Call) -> bool) -> f64 {
    let calls: Vec<_> = calls.collect();
    calls.iter().filter(|call| holds(call)).count() as f64 / calls.len() as f64
}

fn cells(phases: &[Vec<Call>], capacity: f64) -> String {
    let [before, overload, after] = phases else { unreachable!("there are three phases") };
    let mut latencies: Vec<_> = overload.iter().filter_map(|call| call.latency).collect();
    latencies.sort_unstable();
    let is_answered = |call: &Call| call.latency.is_some();
    format!(
        "{:.3} | {:.2} | {} | {:.3} | {:.3}",
        share(before.iter(), is_answered),
        overload.iter().filter(|call| call.is_good()).count() as f64 / (capacity * PHASES[1].0 as f64),
        latencies[latencies.len() * 95 / 100].as_millis(),
        share(overload.iter().filter(|call| call.page == "checkout"), is_answered),
        share(after.iter().filter(|call| call.sent > RECOVERY), is_answered),
    )
}

#[tokio::main]
async fn main() {
    println!(
        "| In front | Capacity, a second | Served in calm | Goodput | p95, ms | Checkouts served | Served afterwards |"
    );
    println!("|---|---|---|---|---|---|---|");
    for (seed, is_gated) in [(1, false)].into_iter().chain((1..=SEEDS).map(|seed| (seed, true))) {
        let shop = Shop::start().await;
        let capacity = capacity(&shop.client()).await;
        let config = format!("[gate]\ntarget_p95 = '{}ms'", TARGET.as_millis());
        let alse = Daemon::start(ALSE, shop.client().address, &config).await;
        let (name, client) =
            if is_gated { ("ALSE", alse.client.clone()) } else { ("Nothing", shop.client()) };
        println!("| {name} | {capacity:.0} | {} |", cells(&offer(&client, capacity, seed).await, capacity));
    }
}
