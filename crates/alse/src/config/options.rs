//! Every setting as given, if it was. One definition serves as both flag and config key.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use alse_shed::{Percentile, Target};
use anyhow::{Context, ensure};
use clap::Args;
use serde::Deserialize;

use super::values::{Address, Count, Header, Protocol, Span, Upstream, UrlPath};

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    #[command(flatten)]
    pub(super) proxy: ProxyOptions,
    #[command(flatten)]
    pub(super) gate: GateOptions,
    /// Serve health, readiness, status and metrics here; a bare port is loopback [default: off]
    #[arg(long, value_name = "ADDR")]
    pub(super) admin: Option<Address>,
}

#[derive(Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [proxy] table")]
pub(super) struct ProxyOptions {
    /// Where clients connect, such as 0.0.0.0:8080; a bare port is loopback
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<Address>,
    /// The service, such as http://127.0.0.1:3000
    #[arg(long, value_name = "URL")]
    pub upstream: Option<Upstream>,
    /// auto (HTTP/2 for gRPC, else HTTP/1.1), http1 or http2 [default: auto]
    #[arg(long, value_name = "PROTOCOL")]
    pub upstream_protocol: Option<Protocol>,
    #[arg(skip)]
    pub upstream_timeout: Option<Span>,
    #[arg(skip)]
    pub drain_timeout: Option<Span>,
    #[arg(skip)]
    pub max_connections: Option<Count>,
}

#[derive(Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [gate] table")]
pub(super) struct GateOptions {
    /// Serve 95% of admitted requests within this time, such as 200ms
    #[arg(long, value_name = "TIME", group = "target", allow_hyphen_values = true)]
    target_p95: Option<Span>,
    /// Or 99% of them
    #[arg(long, value_name = "TIME", group = "target", allow_hyphen_values = true)]
    target_p99: Option<Span>,
    /// Or 99.9% of them
    #[arg(long, value_name = "TIME", group = "target", allow_hyphen_values = true)]
    target_p999: Option<Span>,
    /// Refuse nothing, and report what would have been refused
    #[arg(long)]
    pub observe: bool,
    /// A path that bypasses the gate, such as /healthz; may be repeated
    #[arg(long = "health-path", value_name = "PATH")]
    pub health_paths: Vec<UrlPath>,
    /// A prefix of paths whose responses are long streams; may be repeated
    #[arg(long = "stream-path", value_name = "PREFIX")]
    pub stream_paths: Vec<UrlPath>,
    #[arg(skip)]
    pub max_streams: Option<Count>,
    #[arg(skip)]
    pub priority_header: Option<Header>,
    #[arg(skip)]
    pub tenant_header: Option<Header>,
}

impl GateOptions {
    pub fn target(&self) -> anyhow::Result<Option<Target>> {
        let given = [
            (Percentile::P95, self.target_p95),
            (Percentile::P99, self.target_p99),
            (Percentile::P999, self.target_p999),
        ];
        let mut targets =
            given.into_iter().filter_map(|(percentile, span)| Some(Target { percentile, latency: span?.0 }));
        let target = targets.next();
        ensure!(
            targets.next().is_none(),
            "[gate] has two targets: keep one of target_p95, target_p99 and target_p999"
        );
        Ok(target)
    }
}

impl Options {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let (name, mut bytes) = (path.display(), Vec::new());
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{name} is over 1 MiB, the limit for a config file");
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!is_malformed, "{name} is not UTF-8 text: save it as UTF-8");
        toml::from_str(&text).with_context(|| name.to_string())
    }

    /// These options, with those of `file` wherever these are silent.
    pub fn over(self, mut file: Self) -> anyhow::Result<Self> {
        let Self { admin, proxy, gate } = self;
        if gate.target()?.is_some() {
            (file.gate.target_p95, file.gate.target_p99) = (gate.target_p95, gate.target_p99);
            file.gate.target_p999 = gate.target_p999;
        }
        let either = |flags: Vec<UrlPath>, keys| if flags.is_empty() { keys } else { flags };
        Ok(Self {
            admin: admin.or(file.admin),
            proxy: ProxyOptions {
                listen: proxy.listen.or(file.proxy.listen),
                upstream: proxy.upstream.or(file.proxy.upstream),
                upstream_protocol: proxy.upstream_protocol.or(file.proxy.upstream_protocol),
                ..file.proxy
            },
            gate: GateOptions {
                observe: gate.observe || file.gate.observe,
                health_paths: either(gate.health_paths, file.gate.health_paths),
                stream_paths: either(gate.stream_paths, file.gate.stream_paths),
                ..file.gate
            },
        })
    }
}
