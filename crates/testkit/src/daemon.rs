//! A running `alse proxy`.

use std::fs;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::process::Command;

use tempfile::NamedTempFile;
use tokio::task::JoinSet;

use crate::{Answer, Client, Process, eventually};

pub struct Daemon {
    pub address: SocketAddr,
    pub client: Client,
    process: Process,
}

impl Daemon {
    /// `config` is the rest of a config file, after the addresses.
    pub async fn start(binary: &str, upstream: SocketAddr, config: &str) -> Self {
        Self::balancing(binary, &[format!("http://{upstream}")], config).await
    }

    pub async fn balancing(binary: &str, upstreams: &[String], config: &str) -> Self {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, format!("admin = 0\n[proxy]\nlisten = 0\nupstream = {upstreams:?}\n{config}"))
            .unwrap();
        let process = Process::start(Command::new(binary).args(["proxy", "--config"]).arg(file.path())).await;
        let address = process.address("listen").await;
        Self { address, client: Client::http1(address), process }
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

    /// Fills every slot with requests to a [`Backend`](crate::Backend)'s `/hold`. They leave when dropped.
    pub async fn saturate(&self) -> JoinSet<Answer> {
        let mut holders = JoinSet::new();
        eventually("the limit collapses under requests that are never answered", async || {
            let client = self.client.clone();
            holders.spawn(async move { client.get("/hold").await });
            self.gate("in_flight").await > self.gate("limit").await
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
