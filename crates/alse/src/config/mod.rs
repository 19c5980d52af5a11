//! Turns flags and the config file into complete, checked settings. `docs/configuration.md` is the reference.

mod options;
pub mod values;

use std::fmt;
use std::net::SocketAddr;

use alse_layer::Classifier;
use anyhow::{Context, ensure};

pub use self::options::Options;

pub struct Config {
    pub listen: SocketAddr,
    pub admin: Option<SocketAddr>,
    pub proxy: alse_sidecar::Settings,
    pub gate: alse_shed::Settings,
    pub classifier: Classifier,
}

impl TryFrom<Options> for Config {
    type Error = anyhow::Error;

    fn try_from(Options { admin, proxy, gate }: Options) -> anyhow::Result<Self> {
        let listen =
            proxy.listen.context("no address to listen on: give --listen 8080, or `listen` under [proxy]")?.0;
        let upstream = proxy.upstream.context(
            "no service to protect: give --upstream http://127.0.0.1:3000, or `upstream` under [proxy]",
        )?;
        let target = gate
            .target()?
            .context("no latency target: give --target-p95 200ms, or `target_p95` under [gate]")?;
        let admin = admin.map(|admin| admin.0);
        ensure!(
            !upstream.is_at(listen),
            "the upstream http://{} is ALSE's own listen address: give the service's",
            upstream.0
        );
        ensure!(
            listen.port() == 0 || admin != Some(listen),
            "listen and admin are both {listen}: give each its own port"
        );

        let (defaults, usual) = (alse_sidecar::Settings::new(upstream.0), Classifier::default());
        Ok(Self {
            listen,
            admin,
            proxy: alse_sidecar::Settings {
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
        })
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (target, verb) = (self.gate.target, if self.gate.observe { "observing" } else { "guarding" });
        let latency = humantime::format_duration(target.latency);
        write!(
            f,
            "{} {verb} http://{} with a {} target of {latency}",
            self.listen, self.proxy.upstream, target.percentile
        )
    }
}
