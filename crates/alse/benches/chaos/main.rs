//! Twenty minutes, or as many as the argument says, of every fault at once, with an account of every request.
//!
//! Each minute has a wave of overload. Every five seconds the config is reloaded and a replica meets a new fault.
//! Clients stall and vanish throughout, silent ones crowd the admin listener, and nobody reads the log.

mod clients;
mod replica;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, PipeWriter, Write};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use alse_testkit::{Client, Raw, Running, Usage, eventually, free_port, signal};
use tempfile::TempDir;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::clients::{Clients, LOST};
use crate::replica::{FAULTS, Ledger, Replica};

/// Of all replicas together, in requests a second.
const CAPACITY: f64 = 400.0;
const FAULT_LASTS: Duration = Duration::from_secs(5);
const MAX_GROWTH: f64 = 1.05;

struct Site {
    alse: Running,
    folder: TempDir,
    addresses: String,
    admin: Client,
    replicas: Vec<Replica>,
}

impl Site {
    async fn start(listen: u16, ledger: &Arc<Ledger>) -> Self {
        let (folder, admin) = (TempDir::new().unwrap(), Client::http1(([127, 0, 0, 1], free_port()).into()));
        let socket = format!("unix:{}", folder.path().join("replica.sock").display());
        let urls: Vec<_> =
            (0..3).map(|_| format!("http://127.0.0.1:{}", free_port())).chain([socket]).collect();
        let replicas = urls.iter().map(|url| Replica::start(url, ledger)).collect();
        let addresses =
            format!("admin = '{}'\n[proxy]\nlisten = {listen}\nupstream = {urls:?}\n", admin.address);
        fs::write(folder.path().join("alse.toml"), config(&addresses, 0)).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_alse"));
        command.args(["proxy", "--config", "alse.toml"]).current_dir(&folder).stderr(full_pipe());
        let alse = Running(command.spawn().unwrap());
        eventually("it listens", async || tokio::net::TcpStream::connect(admin.address).await.is_ok()).await;
        admin.get("/healthz").await;
        Self { alse, folder, addresses, admin, replicas }
    }

    async fn make_trouble(&mut self, rounds: std::ops::Range<usize>) {
        for round in rounds {
            fs::write(self.folder.path().join("alse.toml"), config(&self.addresses, round)).unwrap();
            signal("HUP", self.alse.0.id());
            let mut silent = Vec::new();
            for _ in 0..300 {
                silent.push(Raw::send(self.admin.address, "").await);
            }
            let replica = &mut self.replicas[fastrand::usize(..4)];
            replica.suffer(FAULTS[round % FAULTS.len()], FAULT_LASTS).await;
        }
    }

    async fn sum(&self, name: &str) -> u64 {
        let metrics = Client::http1(self.admin.address).get("/metrics").await;
        let series = metrics.text().lines().filter(|line| line.starts_with(name));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }
}

fn full_pipe() -> PipeWriter {
    let (unread, pipe) = io::pipe().unwrap();
    let mut filler = pipe.try_clone().unwrap();
    std::thread::spawn(move || (filler.write_all(&vec![0; 1 << 20]), unread));
    pipe
}

fn config(addresses: &str, round: usize) -> String {
    format!(
        "{addresses}upstream_timeout = '2s'\nupload_timeout = '1s'\n\
         [gate]\ntarget_p95 = '{}ms'\naudit = 'audit.jsonl'\naudit_megabytes = 1",
        200 + round % 2 * 50
    )
}

/// Open loop: each phase is a multiple of the capacity, for so many seconds.
async fn offer(clients: &Arc<Clients>, phases: [(f64, u64); 3]) -> Vec<String> {
    let (mut calls, mut due) = (JoinSet::new(), Instant::now());
    for (load, seconds) in phases {
        let end = due + Duration::from_secs(seconds);
        while due < end {
            sleep_until(due).await;
            calls.spawn(Arc::clone(clients).call());
            due += Duration::from_secs_f64(-(1.0 - fastrand::f64()).ln() / (load * CAPACITY));
        }
    }
    calls.join_all().await
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    alse_net::accept::raise_file_limit().unwrap();
    let minutes = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(20);
    let (listen, ledger) = (free_port(), Arc::default());
    let mut site = Site::start(listen, &ledger).await;
    let (mut fates, mut usages) = (BTreeMap::<String, u64>::new(), Vec::new());
    for minute in 0..minutes {
        let clients = Arc::new(Clients::new(([127, 0, 0, 1], listen).into(), &ledger));
        let traffic = offer(&clients, [(0.5, 20), (5.0, 15), (0.5, 20)]);
        for fate in tokio::join!(traffic, site.make_trouble(11 * minute..11 * (minute + 1))).0 {
            *fates.entry(fate).or_default() += 1;
        }
        drop(clients);
        // Pooled connections close meanwhile.
        sleep(Duration::from_secs(3)).await;
        ledger.clear();
        let usage = Usage::of(site.alse.0.id());
        let open = site.sum("alse_requests_in_flight").await + site.sum("alse_streams_open").await;
        println!(
            "Minute {}: {:.1} MB, {} descriptors, {open} open",
            minute + 1,
            usage.megabytes,
            usage.descriptors
        );
        assert_eq!(open, 0);
        usages.push(usage);
    }

    fates.iter().for_each(|(fate, count)| println!("{count:>9} {fate}"));
    // Not by tenant, since a tenant's series end when its label goes to another.
    let decided =
        site.sum("alse_requests_shedded_total").await + site.sum("alse_queue_delay_seconds_count").await;
    let abandoned = site.sum("alse_requests_abandoned_total").await;
    let sent = fates.values().sum::<u64>() - fates["left in its head"];
    println!("Of {sent} whole heads, {decided} were decided on and {abandoned} left the queue.");
    println!("There were {} ejections.", site.sum("alse_ejections_total").await);
    assert!(!fates.keys().any(|fate| fate.starts_with(LOST)));
    assert_eq!(decided + abandoned, sent);
    // The first third goes on tables and caches that then stay full.
    let [settled, last] = [1, 2].map(|third| {
        let usages = usages[third * minutes / 3..].iter().take(minutes.div_ceil(3));
        usages.fold((0.0, 0), |most, usage| (usage.megabytes.max(most.0), usage.descriptors.max(most.1)))
    });
    assert!(last.0 < MAX_GROWTH * settled.0 && last.1 <= settled.1 + 1, "{settled:?}, then {last:?}");
}
