//! `alse demo`: the same spike hits a small service twice, bare and then behind the real proxy.

mod clients;
mod service;
mod summary;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use alse_layer::{Classifier, Gate};
use alse_ops::process;
use alse_shed::Target;
use alse_sidecar::{Proxy, listen};
use prometheus::Registry;
use tokio_util::sync::CancellationToken;

const TARGET: Duration = Duration::from_millis(200);
const ANY_LOOPBACK_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

pub fn run() -> anyhow::Result<()> {
    process::raise_file_limit()?;
    eprintln!(
        "A service that can do {} requests a second gets {} times that for {} s. Its p95 target is {} ms.\n",
        service::CAPACITY,
        clients::SPIKE_LOAD,
        clients::SPIKE.as_secs(),
        TARGET.as_millis()
    );
    // A runtime each, so that the bare service's backlog ends with its run.
    let bare =
        process::runtime()?.block_on(async { anyhow::Ok(clients::run("Bare", service::start()?).await) })?;
    let guarded = process::runtime()?
        .block_on(async { anyhow::Ok(clients::run("Behind ALSE", guard(service::start()?)?).await) })?;
    print!("{}", summary::side_by_side(&bare, &guarded));
    Ok(())
}

/// Starts a proxy in front of `service`, and returns its address.
fn guard(service: SocketAddr) -> anyhow::Result<SocketAddr> {
    let (registry, listener) = (Registry::new(), listen(ANY_LOOPBACK_PORT)?);
    let address = listener.local_addr()?;
    let gate = Gate::start(alse_shed::Settings::new(Target::p95(TARGET)), &registry)?;
    let settings = alse_sidecar::Settings::new(service.to_string().parse()?);
    let proxy = Proxy::new(settings, gate, Classifier::default(), &registry)?;
    tokio::spawn(proxy.serve(listener, CancellationToken::new()));
    Ok(address)
}
