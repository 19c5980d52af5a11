//! A running gate with all that hangs on it: its audit, its decision API and its proxy.

use std::net::SocketAddr;
use std::sync::Arc;

use alse_layer::Gate;
use alse_layer::demand::Demand;
use alse_ops::process;
use alse_sidecar::Proxy;
use alse_sidecar::auditor::Auditor;
use alse_sidecar::decisions::Decisions;
use anyhow::{Context, ensure};
use prometheus::Registry;
use serde_json::{Map, Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::field::{DisplayValue, display};
use tracing::warn;

use crate::config::{GateConfig, ProxyConfig};

/// For listeners, logs and the runtime. Each client may then need two files: its own and the upstream's.
const RESERVED_FILES: u64 = 64;

pub struct Guard {
    pub gate: Gate,
    pub proxy: Option<Arc<Proxy>>,
    auditor: Arc<Auditor>,
    decisions: Option<Arc<Decisions>>,
    started_with: (Option<ProxyConfig>, GateConfig),
}

pub struct Listeners {
    pub proxy: Option<TcpListener>,
    pub decisions: Option<TcpListener>,
}

impl Guard {
    pub fn start(
        proxy: Option<ProxyConfig>,
        config: GateConfig,
        registry: &Registry,
    ) -> anyhow::Result<Arc<Self>> {
        let files = process::raise_file_limit().context("cannot read the limit on open files")?;
        let gate = Gate::start(config.policy.clone(), registry)?;
        let auditor = Auditor::start(gate.clone(), registry)?;
        auditor.set_places(config.audit.clone())?;
        let takes_calls = config.listen.is_some() || config.bus.is_some();
        let decisions = takes_calls
            .then(|| Decisions::start(gate.clone(), Arc::clone(&auditor), registry))
            .transpose()?;
        if let Some((decisions, bus)) = decisions.clone().zip(config.bus.clone()) {
            decisions.subscribe(bus, registry)?;
        }
        let start_proxy = |ProxyConfig { mut settings, .. }| {
            let affordable =
                usize::try_from(files.saturating_sub(RESERVED_FILES) / 2).unwrap_or(usize::MAX).max(1);
            if affordable < settings.max_connections {
                warn!(
                    max_connections = affordable,
                    files, "the limit on open files lowers the connection limit"
                );
                settings.max_connections = affordable;
            }
            Proxy::new(settings, gate.clone(), Arc::clone(&auditor), registry)
        };
        let running = proxy.clone().map(start_proxy).transpose()?;
        Ok(Arc::new(Self { gate, proxy: running, auditor, decisions, started_with: (proxy, config) }))
    }

    /// Returns once it has drained, and its audit is written.
    pub async fn serve(self: Arc<Self>, listeners: Listeners, draining: CancellationToken) {
        let mut servers = JoinSet::new();
        if let Some((proxy, listener)) = self.proxy.clone().zip(listeners.proxy) {
            servers.spawn(proxy.serve(listener, draining.clone()));
        }
        if let Some((decisions, listener)) = self.decisions.clone().zip(listeners.decisions) {
            servers.spawn(decisions.serve(listener, draining));
        }
        servers.join_all().await;
        self.auditor.close().await;
    }

    /// On an error nothing has changed.
    pub fn reconfigure(&self, proxy: Option<&ProxyConfig>, new: GateConfig) -> anyhow::Result<()> {
        let (old_proxy, old) = &self.started_with;
        let names = |config: &GateConfig| {
            config.policy.phases.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>()
        };
        ensure!(names(old) == names(&new), "adding, removing or renaming a phase needs a restart");
        self.auditor.set_places(new.audit)?;
        self.gate.set_policy(new.policy);
        if (old_proxy.as_ref(), old.listen, &old.bus) != (proxy, new.listen, &new.bus) {
            warn!("changes to [proxy], listen and nats take effect at the next restart");
        }
        Ok(())
    }

    pub fn demand(&self) -> Demand {
        self.proxy.as_ref().map_or_else(|| self.gate.demand(), |proxy| proxy.demand())
    }

    pub fn status(&self) -> Value {
        let (gate, phases) = self.gate.statuses();
        let phases: Map<_, _> = phases.into_iter().map(|(name, status)| (name, json!(status))).collect();
        let mut status = json!({ "gate": gate, "phases": phases });
        if let Some(balancer) = self.proxy.as_ref().map(|proxy| &proxy.balancer) {
            status["upstream"] =
                json!({ "circuit_open": balancer.is_circuit_open(), "replicas": balancer.replicas() });
        }
        status
    }
}

pub fn bind(setting: &str, address: Option<SocketAddr>) -> anyhow::Result<Option<TcpListener>> {
    let listen = |address| {
        alse_sidecar::listen(address).with_context(|| format!("cannot listen on {address} ({setting})"))
    };
    address.map(listen).transpose()
}

/// The address with its real port, which the system may have picked.
pub fn logged(listener: &Option<TcpListener>) -> Option<DisplayValue<SocketAddr>> {
    listener.as_ref()?.local_addr().ok().map(display)
}
