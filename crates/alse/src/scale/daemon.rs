//! Runs every service of a config, with the listeners that they share.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use alse_autoscaler::kubernetes::Cluster;
use alse_autoscaler::store::Folder;
use alse_autoscaler::{Context, Service, keda};
use alse_guard::{Guard, Listeners, bind, logged};
use alse_ops::admin::Admin;
use alse_ops::board::Board;
use alse_ops::process;
use alse_ops::security::{Listener, Security};
use alse_ops::serve::serve;
use anyhow::Context as _;
use prometheus::Registry;
use serde_json::{Map, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use super::{history, local};
use crate::config::{Actuator, ScaleConfig, ServiceConfig};
use crate::members::{self, Training};

pub struct Daemon {
    pub board: Board,
    pub admin: Option<SocketAddr>,
    /// Of the proxies in front of local processes.
    pub listens: Vec<SocketAddr>,
    pub guards: HashMap<String, Arc<Guard>>,
    pub registry: Registry,
    pub security: Arc<Security>,
    draining: CancellationToken,
    stop: CancellationToken,
    proxies: JoinSet<()>,
    services: JoinSet<()>,
}

/// The proxy in front of a service's local processes.
struct Front {
    name: String,
    guard: Arc<Guard>,
    registry: Registry,
    listeners: Listeners,
}

impl Daemon {
    /// Nothing is started unless everything can be.
    pub async fn start(config: ScaleConfig, draining: CancellationToken) -> anyhow::Result<Self> {
        process::raise_file_limit()?;
        let (registry, summary) = (Registry::new(), config.to_string());
        let security = Security::start(config.security, &registry)?;
        let guests = members::guests(&config.members, Training::InBackground, |error| {
            error!(error = format!("{error:#}"), "a member is left out")
        });
        let context = Context::new(config.observe, security.keys.clone(), guests)?;
        let admin = bind("--admin", config.admin)?;
        let keda = bind("--keda", config.keda)?;
        let open = |path| {
            Folder::open(path).with_context(|| format!("cannot keep state in {} (--state)", path.display()))
        };
        let folder = config.state.as_deref().map(open).transpose()?;
        let cluster = if config.kubernetes { Some(Cluster::connect(&registry).await?) } else { None };
        let prepared =
            config.services.into_iter().map(|service| prepare(service, &context, &security, folder.as_ref()));
        let (services, fronts): (Vec<_>, Vec<_>) = prepared.collect::<anyhow::Result<_>>()?;
        info!(admin = logged(admin.as_ref()), keda = logged(keda.as_ref()), "started: {summary}");

        let (listens, stop, proxies, tasks) = Default::default();
        let (board, address) =
            (context.board.clone(), admin.as_ref().map(TcpListener::local_addr).transpose()?);
        let fronts: Vec<Front> = fronts.into_iter().flatten().collect();
        let guards = fronts.iter().map(|front| (front.name.clone(), Arc::clone(&front.guard))).collect();
        let mut daemon = Self {
            board,
            admin: address,
            listens,
            guards,
            registry,
            security: Arc::clone(&security),
            draining,
            stop,
            proxies,
            services: tasks,
        };
        if let Some(listener) = admin {
            tokio::spawn(daemon.admin_of(&fronts).serve(listener, Arc::clone(&security)));
        }
        if let Some(listener) = keda {
            tokio::spawn(serve(
                keda::routes(daemon.board.clone()),
                listener,
                Listener::Keda,
                Arc::clone(&security),
                CancellationToken::new(),
            ));
        }
        for Front { name, guard, listeners, .. } in fronts {
            let [listen, gate_listen] = listeners.logged();
            info!(service = name, listen, gate_listen, "listening");
            daemon.listens.extend(listeners.proxy.as_ref().map(TcpListener::local_addr).transpose()?);
            daemon.proxies.spawn(guard.serve(listeners, daemon.draining.clone()));
        }
        for service in services {
            daemon.services.spawn(service.run(context.clone(), daemon.stop.clone()));
        }
        if let Some(cluster) = cluster {
            daemon.services.spawn(cluster.run(context, daemon.stop.clone()));
        }
        Ok(daemon)
    }

    /// Returns once it has been told to drain and has stopped. Processes outlive the requests that they serve.
    pub async fn finish(mut self) -> anyhow::Result<()> {
        // A service ends only by a panic, and a restart is better than a fleet that nobody looks after.
        let failure = self.draining.run_until_cancelled(self.services.join_next()).await.flatten();
        self.draining.cancel();
        self.proxies.join_all().await;
        self.stop.cancel();
        self.services.join_all().await;
        Ok(failure.unwrap_or(Ok(()))?)
    }

    fn admin_of(&self, fronts: &[Front]) -> Admin {
        let guards = self.guards.clone();
        Admin {
            registries: fronts
                .iter()
                .map(|front| front.registry.clone())
                .chain([self.registry.clone()])
                .collect(),
            status: Box::new(move || {
                let statuses = guards.iter().map(|(name, guard)| (name.clone(), guard.status()));
                json!({ "proxies": statuses.collect::<Map<_, _>>() })
            }),
            board: self.board.clone(),
            is_scaler: true,
            routes: axum::Router::new(),
            draining: self.draining.clone(),
        }
    }
}

fn prepare(
    config: ServiceConfig,
    context: &Context,
    security: &Arc<Security>,
    folder: Option<&Arc<Folder>>,
) -> anyhow::Result<(Service, Option<Front>)> {
    let ServiceConfig { name, spec, actuator, history } = config;
    let history = history.map(|source| {
        let (name, settings) = (name.clone(), spec.settings.clone());
        let read = move || {
            history::read(&source, &settings)
                .inspect_err(|error| warn!(service = name, "{error:#}"))
                .unwrap_or_default()
        };
        Box::new(read) as _
    });
    let store = folder.map(|folder| folder.file(&name));
    let mut service = Service { name: name.clone(), spec, fleet: None, local_gate: None, store, history };
    let Some(actuator) = actuator else { return Ok((service, None)) };
    match actuator {
        Actuator::Hook(hook) => Ok((Service { fleet: Some(context.hook(hook, &name)), ..service }, None)),
        Actuator::Processes { command, proxy, gate } => {
            let place = format!("the service {name}");
            let listeners = Listeners::bind((&place, Some(proxy.listen)), (&place, gate.listen))?;
            let registry = Registry::new_custom(None, Some([("service".to_owned(), name.clone())].into()))?;
            let guard = Guard::start(Some(*proxy), *gate, Arc::clone(security), &registry)?;
            let (measured, balancer) =
                (Arc::clone(&guard), &guard.proxy.as_ref().expect("it was given one").balancer);
            service.fleet = Some(Box::new(local::processes(command, service.spec.settings.min, balancer)?));
            service.local_gate = Some(Arc::new(move || measured.demand()));
            Ok((service, Some(Front { name, guard, registry, listeners })))
        }
    }
}
