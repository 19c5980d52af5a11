//! `alse proxy`: joins the gate, the proxy and the admin listener.

use std::net::SocketAddr;
use std::sync::Arc;

use alse_layer::Gate;
use alse_ops::admin::{Admin, Role};
use alse_ops::board::Board;
use alse_ops::process;
use alse_sidecar::Proxy;
use anyhow::Context;
use prometheus::Registry;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tracing::field::{DisplayValue, display};
use tracing::{info, warn};

use crate::config::{Guard, ProxyConfig};

/// For listeners, logs and the runtime. Each client may then need two files: its own and the upstream's.
const RESERVED_FILES: u64 = 64;

pub fn run(config: ProxyConfig) -> anyhow::Result<()> {
    process::start_logging();
    process::runtime()?.block_on(serve(config))
}

async fn serve(config: ProxyConfig) -> anyhow::Result<()> {
    let draining = process::shutdown_signal()?;
    let listener = bind("--listen", config.guard.listen)?;
    let admin_listener = config.admin.map(|address| bind("--admin", address)).transpose()?;
    info!(listen = logged(&listener), admin = admin_listener.as_ref().and_then(logged), "started: {config}");

    let (registry, upstreams) = (Registry::new(), config.guard.upstreams());
    let proxy = start(config.guard, &registry)?;
    if let Some(admin_listener) = admin_listener {
        let (board, [watched, asked, shown]) = (Board::default(), [(); 3].map(|()| Arc::clone(&proxy)));
        tokio::spawn(alse_autoscaler::watch_gate(
            board.clone(),
            upstreams.clone(),
            Arc::new(move || watched.demand()),
        ));
        let admin = Admin {
            registries: vec![registry],
            status: Box::new(move || {
                let mut status = status(&shown);
                status["upstream"]["url"] = upstreams.as_str().into();
                status
            }),
            board,
            role: Role::Gate(Box::new(move || json!(asked.demand()))),
            draining: draining.clone(),
        };
        tokio::spawn(admin.serve(admin_listener));
    }
    tokio::spawn(proxy.serve(listener, draining)).await?;
    Ok(())
}

pub fn start(mut guard: Guard, registry: &Registry) -> anyhow::Result<Arc<Proxy>> {
    let files = process::raise_file_limit().context("cannot read the limit on open files")?;
    let affordable = usize::try_from(files.saturating_sub(RESERVED_FILES) / 2).unwrap_or(usize::MAX).max(1);
    if affordable < guard.proxy.max_connections {
        warn!(max_connections = affordable, files, "the limit on open files lowers the connection limit");
        guard.proxy.max_connections = affordable;
    }
    Ok(Proxy::new(guard.proxy, Gate::start(guard.gate, registry)?, guard.classifier, registry)?)
}

pub fn status(proxy: &Proxy) -> Value {
    json!({
        "upstream": { "circuit_open": proxy.balancer.is_circuit_open(), "replicas": proxy.balancer.replicas() },
        "gate": proxy.gate.status(),
    })
}

pub fn bind(setting: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    alse_sidecar::listen(address).with_context(|| format!("cannot listen on {address} ({setting})"))
}

/// The address with its real port, which the system may have picked.
pub fn logged(listener: &TcpListener) -> Option<DisplayValue<SocketAddr>> {
    listener.local_addr().ok().map(display)
}
