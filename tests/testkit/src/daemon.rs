//! A running `alse proxy` or `alse gate`.

use std::fs;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::{Answer, Client, Process, eventually, free_port};

pub struct Daemon {
    pub address: SocketAddr,
    pub client: Client,
    /// Holds `alse.toml`, and is where it runs.
    pub folder: TempDir,
    addresses: String,
    /// The binary, its command, and the log's key for the listener.
    line: [String; 3],
    process: Process,
}

impl Daemon {
    /// `config` is the rest of a config file, after the addresses.
    pub async fn start(binary: &str, upstream: SocketAddr, config: &str) -> Self {
        Self::balancing(binary, &[format!("http://{upstream}")], config).await
    }

    pub async fn balancing(binary: &str, upstreams: &[String], config: &str) -> Self {
        let addresses = format!("admin = 0\n[proxy]\nlisten = 0\nupstream = {upstreams:?}\n");
        Self::run([binary, "proxy", "listen"], addresses, config).await
    }

    /// `config` is the rest of its `[gate]` table.
    pub async fn deciding(binary: &str, config: &str) -> Self {
        Self::deciding_on(binary, free_port(), config).await
    }

    pub async fn deciding_on(binary: &str, port: u16, config: &str) -> Self {
        Self::run([binary, "gate", "gate_listen"], format!("admin = 0\n[gate]\nlisten = {port}\n"), config)
            .await
    }

    async fn run(line: [&str; 3], addresses: String, config: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("alse.toml"), addresses.clone() + config).unwrap();
        Self::run_in(folder, line.map(String::from), addresses).await
    }

    /// Kills it, and starts it again in the same folder.
    pub async fn restart(self) -> Self {
        let Self { folder, addresses, line, process, .. } = self;
        drop(process);
        Self::run_in(folder, line, addresses).await
    }

    async fn run_in(folder: TempDir, line: [String; 3], addresses: String) -> Self {
        let [binary, command, listener] = &line;
        let process = Process::start(
            Command::new(binary).args([command, "--config", "alse.toml"]).current_dir(&folder),
        )
        .await;
        let address = process.address(listener).await;
        Self { address, client: Client::http1(address), folder, addresses, line, process }
    }

    /// Writes a config with the addresses that it was started with.
    pub fn write(&self, name: &str, config: &str) {
        fs::write(self.folder.path().join(name), self.addresses.clone() + config).unwrap();
    }

    /// Waits until an audit log has `count` lines of `event`, and returns them.
    pub async fn audited(&self, name: &str, event: &str, count: usize) -> Vec<Value> {
        let read = || {
            let text = fs::read_to_string(self.folder.path().join(name)).unwrap_or_default();
            let lines = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            lines.filter(|line| line["event"] == event).collect::<Vec<_>>()
        };
        eventually(&format!("{name} has {count} lines of {event}"), async || read().len() >= count).await;
        read()
    }

    /// One whole number from the gate's status.
    pub async fn gate(&self, field: &str) -> u64 {
        self.status().await["gate"][field].as_u64().unwrap()
    }

    pub async fn until_gate_holds(&self, in_flight: u64, streams: u64) {
        eventually(&format!("{in_flight} in flight and {streams} streams"), async || {
            [self.gate("in_flight").await, self.gate("streams").await, self.gate("queued").await]
                == [in_flight, streams, 0]
        })
        .await;
    }

    /// Asks a gate as an nginx with no access log would, and returns the reason of a refusal.
    pub async fn check(&self, tenant: &str) -> Option<String> {
        let headers = [("x-original-method", "GET"), ("x-original-uri", "/"), ("x-tenant-id", tenant)];
        let answer = self.client.get_with("/v1/nginx", &headers).await;
        (answer.status != 204).then(|| answer.headers["x-shedding-reason"].to_str().unwrap().to_owned())
    }

    /// Offers traffic until `signal` is seen to bind, to raise the ratio, and to refuse a request.
    pub async fn until_bound_by(&self, signal: &str, mut meanwhile: impl AsyncFnMut()) {
        let reason = if signal == "contract" { signal } else { "signal" };
        eventually(&format!("{signal} binds"), async || {
            meanwhile().await;
            self.refusals().await.iter().any(|refusal| refusal == reason)
                && self.status().await["signals"]["binding"] == signal
                && self.metric("alse_shedding_ratio").await > 0.0
        })
        .await;
    }

    pub async fn until_unbound(&self) {
        eventually("no signal is limiting traffic", async || {
            self.refusals().await.is_empty() && self.status().await["signals"]["allowed_per_second"].is_null()
        })
        .await;
    }

    async fn refusals(&self) -> Vec<String> {
        let mut refusals = Vec::new();
        for _ in 0..20 {
            refusals.extend(self.check("").await);
        }
        refusals
    }

    /// Fills a limit that was set by hand with requests to a [`Backend`](crate::Backend)'s `/hold`, until the gate
    /// refuses some. They leave when dropped.
    pub async fn saturate(&self) -> JoinSet<Answer> {
        let mut holders = JoinSet::new();
        eventually("a request is refused", async || {
            let client = self.client.clone();
            holders.spawn(async move { client.get("/hold").await });
            holders.try_join_next().is_some_and(|answer| answer.unwrap().status == 429)
        })
        .await;
        holders
    }

    /// Sends requests that are never answered until an adaptive limit has given up on the service.
    pub async fn until_it_probes(&self) -> JoinSet<Answer> {
        let mut holders = JoinSet::new();
        eventually("the gate only probes", async || {
            let client = self.client.clone();
            holders.spawn(async move { client.get("/hold").await });
            self.status().await["gate"]["limit_activity"] == "probing"
        })
        .await;
        holders
    }
}

impl Deref for Daemon {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Daemon {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
