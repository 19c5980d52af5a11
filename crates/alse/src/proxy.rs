//! `alse proxy`: joins the gate, the proxy and the admin listener.

use std::sync::Arc;

use alse_layer::Gate;
use alse_ops::admin::Admin;
use alse_ops::process;
use alse_sidecar::{Proxy, listen};
use anyhow::Context;
use prometheus::Registry;
use serde_json::json;
use tracing::{info, warn};

use crate::config::Config;

/// For listeners, logs and the runtime. Each client may then need two files: its own and the upstream's.
const RESERVED_FILES: u64 = 64;

pub fn run(mut config: Config) -> anyhow::Result<()> {
    process::start_logging();
    let files = process::raise_file_limit().context("cannot read the limit on open files")?;
    let affordable = usize::try_from(files.saturating_sub(RESERVED_FILES) / 2).unwrap_or(usize::MAX).max(1);
    if affordable < config.proxy.max_connections {
        warn!(max_connections = affordable, files, "the limit on open files lowers the connection limit");
        config.proxy.max_connections = affordable;
    }
    process::runtime()?.block_on(serve(config))
}

async fn serve(config: Config) -> anyhow::Result<()> {
    let draining = process::shutdown_signal()?;
    let bind =
        |flag, address| listen(address).with_context(|| format!("cannot listen on {address} ({flag})"));
    let listener = bind("--listen", config.listen)?;
    let admin_listener = config.admin.map(|address| bind("--admin", address)).transpose()?;
    info!(
        listen = %listener.local_addr()?,
        admin = admin_listener.as_ref().map(|admin| admin.local_addr()).transpose()?.map(tracing::field::display),
        "started: {config}"
    );

    let registry = Registry::new();
    let upstream = format!("http://{}", config.proxy.upstream);
    let gate = Gate::start(config.gate, &registry)?;
    let proxy = Proxy::new(config.proxy, gate.clone(), config.classifier, &registry)?;
    if let Some(admin_listener) = admin_listener {
        let (proxy, drain) = (Arc::clone(&proxy), draining.clone());
        let status = Box::new(move || {
            json!({
                "version": env!("CARGO_PKG_VERSION"),
                "draining": drain.is_cancelled(),
                "upstream": { "url": upstream, "circuit_open": proxy.is_circuit_open() },
                "gate": gate.status(),
            })
        });
        tokio::spawn(Admin { registry, status, draining: draining.clone() }.serve(admin_listener));
    }
    tokio::spawn(proxy.serve(listener, draining)).await?;
    Ok(())
}
