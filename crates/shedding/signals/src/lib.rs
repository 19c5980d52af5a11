//! Gathers signals of capacity, and has a gate shed by the worst. Internal: no stability promise.
//! `docs/guides/signals.md` is the manual.

mod api;
mod cache;
mod divisors;
mod entry;
mod errors;
mod followers;
mod following;
mod otlp;
mod point;
mod rate_loop;
mod samples;
mod series;
mod settings;
mod sources;
pub mod traces;
mod proto {
    tonic::include_proto!("alse.v1");
}

use std::net::IpAddr;
use std::sync::Arc;

use alse_gate::Gate;
use alse_net::security::Security;
use alse_telemetry::tasks::essential;
use arc_swap::ArcSwap;
use axum::Router;
use axum::middleware::map_request_with_state;
use parking_lot::Mutex;
use prometheus::Registry;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use self::cache::SignalCache;
use self::followers::Followers;
pub use self::otlp::is_push_of_metrics;
use self::rate_loop::RateLoop;
pub use self::settings::{Container, Metric, Resource, Runtime, Settings, Signal, Source};
pub use self::sources::scrape::points as points_on_page;

pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/signals.bin"));

#[derive(Clone)]
pub struct Signals(Arc<Shared>);

struct Shared {
    gate: Gate,
    security: Arc<Security>,
    settings: ArcSwap<Settings>,
    cache: SignalCache,
    receiver: otlp::Receiver,
    followers: Followers,
    rate_loop: Mutex<RateLoop>,
    tasks: Mutex<JoinSet<()>>,
}

impl Signals {
    /// It runs until it is [stopped](Self::stop).
    pub fn start(
        gate: Gate,
        settings: Settings,
        security: Arc<Security>,
        registry: &Registry,
    ) -> anyhow::Result<Self> {
        let cache = SignalCache::new(registry)?;
        let signals = Self(Arc::new(Shared {
            receiver: otlp::Receiver::new(cache.errors_of("")),
            cache,
            rate_loop: RateLoop::new(&settings).into(),
            settings: ArcSwap::from_pointee(settings.clone()),
            followers: Followers::default(),
            tasks: Mutex::default(),
            gate,
            security,
        }));
        signals.reconfigure(settings);
        Ok(signals)
    }

    /// A signal that has not changed keeps its readings, and the ratio goes on from where it is.
    pub fn reconfigure(&self, settings: Settings) {
        let mut tasks = JoinSet::new();
        self.0.cache.set_signals(&settings.signals, self.0.gate.now());
        self.0.settings.store(settings.clone().into());
        for signal in settings.signals {
            tasks.spawn(essential("signal source", sources::poll(self.clone(), signal, settings.tick)));
        }
        if let Some(leader) = settings.follow {
            self.0.rate_loop.lock().allowance = None;
            tasks.spawn(essential("ratio follower", following::follow(self.clone(), leader)));
        } else {
            tasks.spawn(essential("ratio loop", rate_loop::run(self.clone(), settings.tick)));
        }
        *self.0.tasks.lock() = tasks;
    }

    pub fn stop(&self) {
        self.0.tasks.lock().abort_all();
    }

    /// A value of a signal that has no source of its own.
    pub fn push(&self, name: &str, value: f64) -> Result<(), alse_net::api::Invalid> {
        self.take(&proto::Reading { name: name.to_owned(), value: Some(value), source: None })
    }

    pub fn listens_to(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        address.is_loopback()
            || self.0.settings.load().networks.iter().any(|network| network.contains(&address))
    }

    pub fn routes(&self) -> Router {
        api::routes(self)
            .route_layer(map_request_with_state(self.clone(), api::admit))
            .merge(otlp::routes(self))
    }

    pub fn status(&self) -> Value {
        let mut status = json!(self.0.rate_loop.lock().status);
        (status["followers"], status["readings"]) =
            (self.0.followers.len().into(), json!(self.0.cache.status(self.0.gate.now())));
        status
    }
}
