//! The cost of one `alse scale` with 1,000 services, each with four weeks of history and a gate to read.
//! It is measured for ten minutes, in which every service saves once, and is scraped every 15 s.

use std::f64::consts::TAU;
use std::fs;
use std::time::{Duration, Instant};

use alse_testkit::{Backend, Daemon, Site, Usage};
use jiff::{Span, Timestamp};

const ALSE: &str = env!("CARGO_BIN_EXE_alse");
const SERVICES: usize = 1_000;
const MINUTES: usize = 28 * 24 * 60;
const SCRAPES: u32 = 40;
const SCRAPE_EVERY: Duration = Duration::from_secs(15);

fn history() -> String {
    let times = (Timestamp::now() - Duration::from_mins(MINUTES as u64)).series(Span::new().minutes(1));
    let demand =
        |minute| (20.0 + 10.0 * (TAU * minute as f64 / 1_440.0).sin()) * (0.95 + 0.1 * fastrand::f64());
    times.zip(0..MINUTES).map(|(time, minute)| format!("{time:.0},{:.2}\n", demand(minute))).collect()
}

#[tokio::main]
async fn main() {
    let gate = Daemon::start(ALSE, Backend::start().await.address, "[gate]\ntarget_p95 = '200ms'").await;
    let client = gate.client.clone();
    tokio::spawn(async move {
        loop {
            client.get("/").await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    });
    let site = Site::new(ALSE);
    site.write("past.csv", format!("time,requests\n{}", history()));
    let service = |index| {
        format!(
            "[service.s{index}]\ntarget.latency = '200ms'\nhistory.file = 'past.csv'\n\
             gates = {{ count = 'gates', urls = ['http://{}'] }}\n",
            gate.admin.address
        )
    };
    let started = Instant::now();
    let alse = site.scale(&(0..SERVICES).map(service).collect::<String>()).await;
    let deciding = async || alse.admin.get("/metrics").await.text().matches("wanted_replicas{").count();
    while deciding().await < SERVICES {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    println!("All {SERVICES} services decide after {:.0?}.", started.elapsed());

    let (started, before) = (Instant::now(), Usage::of(alse.id()).cpu_seconds);
    for _ in 0..SCRAPES {
        tokio::time::sleep(SCRAPE_EVERY).await;
        assert_eq!(deciding().await, SERVICES);
    }
    let cores = (Usage::of(alse.id()).cpu_seconds - before) / started.elapsed().as_secs_f64();
    println!("They use {cores:.3} of a core, and at most {:.0} MB.", Usage::of(alse.id()).peak_megabytes);
    let stored = site.state("s0")["memory"]["demand"].as_array().unwrap().len();
    let size = fs::metadata(site.path("alse-state/s0.json.gz")).unwrap().len();
    println!("One service stores {stored} minutes in {} kB.", size / 1_000);
}
