//! A running `alse` daemon, with its log and its admin listener.

use std::fs;
use std::net::SocketAddr;
use std::process::{Command, ExitStatus};

use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{Client, Running, eventually};

pub struct Process {
    pub admin: Client,
    running: Running,
    log: Log,
}

/// Shown if the test fails.
struct Log(NamedTempFile);

impl Process {
    /// `command` must open an admin listener.
    pub async fn start(command: &mut Command) -> Self {
        let log = Log(NamedTempFile::new().unwrap());
        let mut running = Running(command.stderr(log.0.reopen().unwrap()).spawn().unwrap());
        let admin =
            log.address("admin", || assert!(running.0.try_wait().unwrap().is_none(), "it exited")).await;
        Self { admin: Client::http1(admin), running, log }
    }

    /// The first that the log gives under `key`.
    pub async fn address(&self, key: &str) -> SocketAddr {
        self.log.address(key, || {}).await
    }

    pub async fn status(&self) -> Value {
        self.admin.get("/status").await.json()
    }

    /// Waits until the status of a scaler's service satisfies `holds`, and returns it.
    pub async fn until(&self, service: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut view = Value::Null;
        eventually(what, async || {
            view = self.status().await["services"][service].take();
            holds(&view)
        })
        .await;
        view
    }

    /// Waits until a scaler's service has a problem with this cause, and returns its message.
    pub async fn problem(&self, service: &str, cause: &str) -> String {
        let find = |view: &Value| {
            view["problems"].as_array()?.iter().find(|problem| problem["cause"] == cause).cloned()
        };
        let view = self
            .until(service, &format!("{service} has the problem {cause}"), |view| find(view).is_some())
            .await;
        find(&view).unwrap()["message"].as_str().unwrap().to_owned()
    }

    /// The value of the series written exactly as `series`.
    pub async fn metric(&self, series: &str) -> f64 {
        let metrics = self.admin.get("/metrics").await;
        let value = metrics.text().lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in\n{}", metrics.text())).parse().unwrap()
    }

    pub fn logs(&self) -> Vec<Value> {
        self.log.lines()
    }

    pub fn logged(&self, message: &str) -> Vec<Value> {
        self.logs().into_iter().filter(|line| line["message"] == message).collect()
    }

    pub async fn until_logged(&self, message: &str, times: usize) -> Value {
        eventually(message, async || self.logged(message).len() >= times).await;
        self.logged(message).swap_remove(times - 1)
    }

    pub fn id(&self) -> u32 {
        self.running.0.id()
    }

    pub fn terminate(&self) {
        signal("TERM", self.id());
    }

    pub async fn exit_status(&mut self) -> ExitStatus {
        eventually("it exits", async || self.running.0.try_wait().unwrap().is_some()).await;
        self.running.0.wait().unwrap()
    }
}

pub fn signal(name: &str, process: u32) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {process}")]).status().unwrap().success());
    // A process goes on working until one of its threads is scheduled and takes the signal.
    let is_running = || {
        fs::read_to_string(format!("/proc/{process}/status")).is_ok_and(|status| {
            status.lines().any(|line| ["State:\tR", "State:\tS"].iter().any(|state| line.starts_with(state)))
        })
    };
    while name == "STOP" && is_running() {
        std::thread::yield_now();
    }
}

impl Log {
    fn lines(&self) -> Vec<Value> {
        let text = fs::read_to_string(&self.0).unwrap();
        let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines
            .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")))
            .collect()
    }

    async fn address(&self, key: &str, mut meanwhile: impl FnMut()) -> SocketAddr {
        let find = || self.lines().iter().find_map(|line| line[key].as_str()?.parse().ok());
        eventually(&format!("the log has the address {key}"), async || {
            meanwhile();
            find().is_some()
        })
        .await;
        find().unwrap()
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The log:\n{}", fs::read_to_string(&self.0).unwrap_or_default());
        }
    }
}
