//! A running `alse proxy`.

use std::fs;
use std::net::SocketAddr;
use std::process::{Command, ExitStatus};

use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::task::JoinSet;

use crate::{Answer, Client, Running, eventually};

pub struct Daemon {
    pub address: SocketAddr,
    pub client: Client,
    pub admin: Client,
    process: Running,
    log: NamedTempFile,
}

impl Daemon {
    /// `config` is the rest of a config file, after the addresses.
    pub async fn start(binary: &str, upstream: SocketAddr, config: &str) -> Self {
        let (file, log) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        fs::write(&file, format!("admin = 0\n[proxy]\nlisten = 0\nupstream = 'http://{upstream}'\n{config}"))
            .unwrap();
        let mut command = Command::new(binary);
        command.args(["proxy", "--config"]).arg(file.path()).stderr(log.reopen().unwrap());
        let mut process = Running(command.spawn().unwrap());

        let started = || json_lines(&log).into_iter().find(|line| line["listen"].is_string());
        eventually("the proxy starts", async || {
            assert!(process.0.try_wait().unwrap().is_none(), "{}", fs::read_to_string(&log).unwrap());
            started().is_some()
        })
        .await;
        let [address, admin] =
            ["listen", "admin"].map(|key| started().unwrap()[key].as_str().unwrap().parse().unwrap());
        Self { address, client: Client::http1(address), admin: Client::http1(admin), process, log }
    }

    /// One whole number from the gate's status.
    pub async fn gate(&self, field: &str) -> u64 {
        self.admin.get("/status").await.json()["gate"][field].as_u64().unwrap()
    }

    /// The value of the series written exactly as `series`.
    pub async fn metric(&self, series: &str) -> f64 {
        let metrics = self.admin.get("/metrics").await;
        let value = metrics.text().lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in\n{}", metrics.text())).parse().unwrap()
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

    pub fn logs(&self) -> Vec<Value> {
        json_lines(&self.log)
    }

    pub fn terminate(&self) {
        let kill = format!("kill -TERM {}", self.process.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub async fn exit_status(&mut self) -> ExitStatus {
        eventually("the proxy exits", async || self.process.0.try_wait().unwrap().is_some()).await;
        self.process.0.wait().unwrap()
    }
}

fn json_lines(log: &NamedTempFile) -> Vec<Value> {
    let text = fs::read_to_string(log).unwrap();
    let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole_lines
        .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {text}")))
        .collect()
}
