//! The proxy's checked settings. `docs/configuration.md` is the reference.

use std::fmt;
use std::net::SocketAddr;

use alse_layer::Classifier;
use alse_shed::Target;
use anyhow::{Context, ensure};

use super::options::{GateOptions, Options, ProxyOptions};

pub struct ProxyConfig {
    pub admin: Option<SocketAddr>,
    pub guard: Guard,
}

/// A listener, its gate and what is behind it.
pub struct Guard {
    pub listen: SocketAddr,
    pub proxy: alse_sidecar::Settings,
    pub gate: alse_shed::Settings,
    pub classifier: Classifier,
}

impl TryFrom<Options> for ProxyConfig {
    type Error = anyhow::Error;

    fn try_from(Options { admin, proxy, gate }: Options) -> anyhow::Result<Self> {
        let listen = proxy
            .listen
            .as_ref()
            .context("no address to listen on: give --listen 8080, or `listen` under [proxy]")?
            .0;
        ensure!(
            !proxy.upstream.is_empty(),
            "no service to protect: give --upstream http://127.0.0.1:3000, or `upstream` under [proxy]"
        );
        let target = gate
            .target()?
            .context("no latency target: give --target-p95 200ms, or `target_p95` under [gate]")?;
        let admin = admin.map(|admin| admin.0);
        for upstream in &proxy.upstream {
            ensure!(
                !upstream.is_at(listen),
                "the upstream http://{} is ALSE's own listen address: give the service's",
                upstream.0
            );
        }
        ensure!(
            listen.port() == 0 || admin != Some(listen),
            "listen and admin are both {listen}: give each its own port"
        );
        Ok(Self { admin, guard: Guard::new(listen, target, proxy, gate) })
    }
}

impl Guard {
    pub(super) fn new(listen: SocketAddr, target: Target, proxy: ProxyOptions, gate: GateOptions) -> Self {
        let defaults =
            alse_sidecar::Settings::new(proxy.upstream.into_iter().map(|upstream| upstream.0).collect());
        let usual = Classifier::default();
        Self {
            listen,
            proxy: alse_sidecar::Settings {
                health_check: proxy.health_check.map(|given| given.0),
                warm_up: proxy.warm_up.map(|given| given.0),
                warm_up_requests: proxy.warm_up_requests.map_or(defaults.warm_up_requests, |given| given.0),
                slow_start: proxy.slow_start.map_or(defaults.slow_start, |given| given.0),
                upstream_protocol: proxy
                    .upstream_protocol
                    .map_or(defaults.upstream_protocol, |given| given.0),
                upstream_timeout: proxy.upstream_timeout.map_or(defaults.upstream_timeout, |given| given.0),
                drain_timeout: proxy.drain_timeout.map_or(defaults.drain_timeout, |given| given.0),
                max_connections: proxy
                    .max_connections
                    .map_or(defaults.max_connections, |given| given.0 as usize),
                ..defaults
            },
            gate: alse_shed::Settings {
                target,
                max_streams: gate
                    .max_streams
                    .map_or(alse_shed::Settings::DEFAULT_MAX_STREAMS, |given| given.0),
                observe: gate.observe,
            },
            classifier: Classifier {
                priority_header: gate.priority_header.map_or(usual.priority_header, |given| given.0),
                tenant_header: gate.tenant_header.map_or(usual.tenant_header, |given| given.0),
                health_paths: gate.health_paths.into_iter().map(|path| path.0).collect(),
                stream_paths: gate.stream_paths.into_iter().map(|path| path.0).collect(),
            },
        }
    }

    pub fn upstreams(&self) -> String {
        self.proxy.upstreams.iter().map(|upstream| format!("http://{upstream}")).collect::<Vec<_>>().join(",")
    }
}

impl fmt::Display for ProxyConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Guard { listen, gate, .. } = &self.guard;
        let (target, verb) = (gate.target, if gate.observe { "observing" } else { "guarding" });
        let latency = humantime::format_duration(target.latency);
        write!(
            f,
            "{listen} {verb} {} with a {} target of {latency}",
            self.guard.upstreams(),
            target.percentile
        )
    }
}
