//! One of each daemon, with all that adds a route, a metric or a field of the status turned on.

use std::net::SocketAddr;

use alse_testkit::{Backend, Daemon, Process, Site, free_port};
use serde_json::json;

use crate::ALSE;

pub const TARGET: &str = "target_p95 = '10min'\n";
/// That of the bundles in [`RECORDS`](crate::etcd::RECORDS), since a bundle cannot change a gate's phases.
pub const PHASE: &str = "phase = [{ name = 'first' }]\n";

pub struct Daemons {
    pub proxy: Daemon,
    pub gate: Daemon,
    pub scaler: Process,
    pub allocator: Process,
    _site: Site,
}

impl Daemons {
    /// `gate_etcd` and `proxy_etcd` are URLs.
    pub async fn start(gate_etcd: &str, proxy_etcd: &str) -> Self {
        let (site, backend) = (Site::new(ALSE), Backend::start().await);
        let keys = |etcd| {
            format!(
                "{TARGET}etcd = '{etcd}'\nname = 'one'\nnats = 'nats://127.0.0.1:{}'\nstate = 'state'\n\
                 audit = 'audit.jsonl'\nsignal.jobs.target = 100\n",
                free_port()
            )
        };
        let security = "[security]\naudit = 'security.jsonl'";
        let gate = format!("{}{PHASE}{security}", keys(gate_etcd));
        let proxy = format!("[gate]\nlisten = {}\n{}{security}", free_port(), keys(proxy_etcd));
        site.write("pool.toml", "allocate = { listen = 0, pool = 10, period = '1s' }\nregion.eu = {}");
        let mut allocate = site.alse();
        let (gate, proxy, allocator) = tokio::join!(
            Daemon::deciding(ALSE, &gate),
            Daemon::start(ALSE, backend.address, &proxy),
            Process::start(allocate.args(["allocate", "--config", "pool.toml"])),
        );
        proxy.client.get_with("/", &[("x-tenant-id", "shop")]).await;
        gate.check("shop").await;
        let measured = format!(
            "target.demand = 1\nstep = '1s'\nstartup = '0s'\nmin = 2\n\
             gates = {{ count = 'gates', urls = ['http://{}'] }}\n",
            proxy.admin.address
        );
        // The command of `web` fails, so that it has a problem. That of `resized` succeeds, so that it has a decision.
        let services = format!(
            "scale = {{ keda = 0, kubernetes = true }}\n\
             [service.web]\n{measured}fleet.command = ['{ALSE}', 'check', '{{replicas}}']\n\
             [service.resized]\n{measured}fleet.command = ['{ALSE}', '--version', '{{replicas}}']\n\
             [service.local]\ntarget.latency = '10min'\nmin = 0\n\
             fleet.run = ['{ALSE}', 'gate', '--listen', '{{port}}', '--target-p95', '1s']\nfleet.proxy.listen = 0"
        );
        Self { scaler: scaler(&site, &services).await, proxy, gate, allocator, _site: site }
    }

    /// With no etcd to be reached.
    pub async fn alone() -> Self {
        let closed = format!("http://127.0.0.1:{}", free_port());
        Self::start(&closed, &closed).await
    }

    /// A listener, by the name that the lists give it.
    pub async fn address(&self, listener: &str) -> SocketAddr {
        match listener {
            "proxy.admin" => self.proxy.admin.address,
            "proxy.api" => self.proxy.address("gate_listen").await,
            "gate.admin" => self.gate.admin.address,
            "gate.api" => self.gate.address,
            "scale.admin" => self.scaler.admin.address,
            "scale.keda" => self.scaler.address("keda").await,
            "allocate.admin" => self.allocator.admin.address,
            _ => panic!("there is no listener {listener}"),
        }
    }
}

/// Its cluster is a closed port, and nothing in the environment can lead it to another.
async fn scaler(site: &Site, config: &str) -> Process {
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{ "name": "test", "context": { "cluster": "test" } }],
        "clusters": [{ "name": "test", "cluster": { "server": format!("http://127.0.0.1:{}", free_port()) } }],
    });
    site.write("kubeconfig", kubeconfig.to_string());
    site.write("scale.toml", config);
    let mut scale = site.alse();
    scale.env_clear().env("KUBECONFIG", site.path("kubeconfig"));
    Process::start(scale.args(["scale", "--admin", "0", "--config", "scale.toml"])).await
}
