//! Copies of a command on this machine, behind a balancer.

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use alse_dashboard::status::{Change, Condition, Problem};
use anyhow::Context;
use async_trait::async_trait;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};
use tokio::time::{Instant, timeout};
use tokio_util::task::TaskTracker;

use super::{Fleet, ReplicaCounts};

const KILL_AFTER: Duration = Duration::from_secs(10);
const EXIT_SHOWN_FOR: Duration = Duration::from_mins(1);

#[async_trait]
pub trait Balancer: Send + Sync {
    fn add(&self, address: SocketAddr);

    fn in_service(&self) -> Vec<SocketAddr>;

    /// Returns when the replica has no requests left, and will get no more.
    async fn drain(&self, address: SocketAddr);

    async fn until_wanted(&self);
}

pub struct Processes {
    /// The words that go before the command, with no `{port}` filled in.
    launcher: Vec<OsString>,
    command: Vec<String>,
    balancer: Arc<dyn Balancer>,
    size: u32,
    /// Oldest first.
    running: Vec<Process>,
    leaving: TaskTracker,
    last_exit: Option<(Instant, Problem)>,
}

struct Process {
    address: SocketAddr,
    child: Child,
    /// It leads a group of its own, so that what it starts stops with it.
    group: Option<Pid>,
}

impl Processes {
    /// `launcher` must not be empty. The first `size` copies start at the first look.
    pub fn new(
        launcher: Vec<OsString>,
        command: Vec<String>,
        size: u32,
        balancer: Arc<dyn Balancer>,
    ) -> Self {
        Self {
            launcher,
            command,
            balancer,
            size,
            running: Vec::new(),
            leaving: TaskTracker::new(),
            last_exit: None,
        }
    }

    fn start_missing(&mut self) -> anyhow::Result<()> {
        while self.running.len() < self.size as usize {
            let process = self.start().with_context(|| format!("cannot start {:?}", self.command[0]))?;
            self.balancer.add(process.address);
            self.running.push(process);
        }
        Ok(())
    }

    fn start(&self) -> io::Result<Process> {
        // A port is free until its process gets round to binding it, so the system may offer it again.
        let address = loop {
            let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
            if self.running.iter().all(|process| process.address != address) {
                break address;
            }
        };
        let port = address.port().to_string();
        let mut command = Command::new(&self.launcher[0]);
        command.args(&self.launcher[1..]).args(self.command.iter().map(|word| word.replace("{port}", &port)));
        let child = command.env("PORT", &port).stdin(Stdio::null()).process_group(0).spawn()?;
        let group = child.id().and_then(|id| Pid::from_raw(id as i32));
        Ok(Process { address, child, group })
    }

    fn retire(&self, mut process: Process) {
        let balancer = Arc::clone(&self.balancer);
        self.leaving.spawn(async move {
            balancer.drain(process.address).await;
            for signal in [Signal::TERM, Signal::KILL] {
                // It fails only if the whole group has gone already.
                let _ = process.group.map(|group| kill_process_group(group, signal));
                // One that outlasts this gets the next signal.
                let _ = timeout(KILL_AFTER, process.child.wait()).await;
            }
        });
    }

    fn retire_exited(&mut self) {
        let mut exit = None;
        let exited = self.running.extract_if(.., |process| {
            let status = process.child.try_wait().ok().flatten();
            status.inspect(|&status| exit = Some(status)).is_some()
        });
        exited.collect::<Vec<_>>().into_iter().for_each(|process| self.retire(process));
        if let Some(status) = exit {
            let message =
                format!("a copy of {:?} ended by itself ({status}), and was started again", self.command[0]);
            self.last_exit = Some((Instant::now(), Condition::Acting.fails("ReplicaExited", message)));
        }
    }
}

#[async_trait]
impl Fleet for Processes {
    async fn observe(&mut self) -> ReplicaCounts {
        self.retire_exited();
        let failure = self.start_missing().err().map(|error| Condition::Acting.fails("StartFailed", error));
        let exit = self
            .last_exit
            .clone()
            .filter(|(at, _)| at.elapsed() < EXIT_SHOWN_FOR)
            .map(|(_, problem)| problem);
        let in_service = self.balancer.in_service();
        let ready =
            self.running.iter().filter(|process| in_service.contains(&process.address)).count() as u32;
        ReplicaCounts {
            ready: Some(ready),
            ordered: Some(self.size),
            problem: failure.or(exit),
            ..ReplicaCounts::default()
        }
    }

    async fn resize(&mut self, change: &Change) -> anyhow::Result<bool> {
        self.size = change.to;
        // Those not in service go first, and then the newest, which are the least warm.
        let in_service = self.balancer.in_service();
        self.running.sort_by_key(|process| !in_service.contains(&process.address));
        let surplus = self.running.split_off(self.running.len().min(self.size as usize));
        surplus.into_iter().for_each(|process| self.retire(process));
        self.start_missing().map(|()| true)
    }

    async fn until_wanted(&self) {
        if self.size > 0 { std::future::pending().await } else { self.balancer.until_wanted().await }
    }

    async fn stop(&mut self) {
        std::mem::take(&mut self.running).into_iter().for_each(|process| self.retire(process));
        self.leaving.close();
        self.leaving.wait().await;
    }
}
