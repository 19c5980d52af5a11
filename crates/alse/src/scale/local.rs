//! Joins local processes to the proxy in front of them.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use alse_autoscaler::fleet::{self, Processes};
use alse_proxy::Balancer;
use anyhow::Context;
use async_trait::async_trait;

struct ProxyBalancer(Arc<Balancer>);

pub(super) fn processes(
    command: Vec<String>,
    size: u32,
    balancer: &Arc<Balancer>,
) -> anyhow::Result<Processes> {
    let launcher = vec![std::env::current_exe()?.into(), "launch".into(), "--".into()];
    Ok(Processes::new(launcher, command, size, Arc::new(ProxyBalancer(Arc::clone(balancer)))))
}

/// Becomes `command`, which is told to stop if its parent is killed. A step of its own needs no unsafe code.
pub fn launch(command: &[OsString]) -> anyhow::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::TERM))?;
    Err(Command::new(&command[0]).args(&command[1..]).exec())
        .with_context(|| format!("cannot run {:?}", command[0]))
}

#[async_trait]
impl fleet::Balancer for ProxyBalancer {
    fn add(&self, address: SocketAddr) {
        self.0.add(address);
    }

    fn in_service(&self) -> Vec<SocketAddr> {
        self.0
            .replicas()
            .iter()
            .filter(|replica| replica.in_service)
            .filter_map(|replica| replica.address.tcp())
            .collect()
    }

    async fn drain(&self, address: SocketAddr) {
        self.0.drain(address).await;
    }

    async fn until_wanted(&self) {
        self.0.until_wanted().await;
    }
}
