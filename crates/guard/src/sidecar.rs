//! One guard with its config file and its admin listener, as in `alse proxy`, `alse gate` and the tower layer.

use std::path::PathBuf;
use std::sync::Arc;

use alse_ops::admin::Admin;
use alse_ops::board::Board;
use alse_ops::security::Security;
use axum::Json;
use axum::routing::get;
use prometheus::Registry;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::config::{self, Form, Options, SidecarConfig};
use crate::{Guard, Listeners, bind, logged, reload};

pub struct Sidecar {
    pub guard: Arc<Guard>,
    /// What the dashboard shows, and under which name. None with no admin listener.
    pub board: Option<(Board, String)>,
    /// It ends once it has drained.
    pub serving: JoinHandle<()>,
}

impl Sidecar {
    /// Must be called on a tokio runtime. `flags` override the file.
    pub fn start(
        form: Form,
        file: Option<PathBuf>,
        flags: Options,
        registry: Registry,
        draining: CancellationToken,
    ) -> anyhow::Result<Self> {
        let watched = file.clone().map(reload::Files::new);
        let load = move || {
            let keys = file.as_deref().map(config::read).transpose()?.unwrap_or_default();
            SidecarConfig::new(form, flags.clone().over(keys)?)
        };
        let config = load()?;
        let apis = (if form == Form::Proxy { "--gate-listen" } else { "--listen" }, config.gate.listen);
        let listeners = Listeners::bind(("--listen", config.proxy.as_ref().map(|proxy| proxy.listen)), apis)?;
        let admin_listener = bind("--admin", config.admin)?;
        let security = Security::start(config.security.clone(), &registry)?;
        let guard =
            Guard::start(config.proxy.clone(), config.gate.clone(), Arc::clone(&security), &registry)?;
        if let Some(mut files) = watched {
            files.follow(config.gate.baseline.clone().into_iter().collect());
            let (guard, security, admin) = (Arc::clone(&guard), Arc::clone(&security), config.admin);
            // A library leaves a process's signals alone.
            files.watch(&registry, form != Form::Layer, move || {
                let new = load()?;
                let baseline = new.gate.baseline.clone();
                guard.reconfigure(new.proxy.as_ref(), new.gate)?;
                security.reconfigure(new.security)?;
                if new.admin != admin {
                    warn!("a change to admin takes effect at the next restart");
                }
                Ok(baseline.into_iter().collect())
            })?;
        }
        let [listen, gate_listen] = listeners.logged();
        info!(listen, gate_listen, admin = logged(admin_listener.as_ref()), "started: {config}");
        let board = admin_listener.map(|listener| {
            let admin = admin(&guard, config.name(), registry, draining.clone());
            let board = admin.board.clone();
            tokio::spawn(admin.serve(listener, security));
            (board, config.name())
        });
        Ok(Self { serving: tokio::spawn(Arc::clone(&guard).serve(listeners, draining)), guard, board })
    }
}

fn admin(guard: &Arc<Guard>, name: String, registry: Registry, draining: CancellationToken) -> Admin {
    let [asked, shown] = [(); 2].map(|()| Arc::clone(guard));
    let status = Box::new(move || {
        let mut status = shown.status();
        if let Some(upstream) = status.get_mut("upstream") {
            upstream["url"] = name.as_str().into();
        }
        status
    });
    let routes = guard.routes().route("/demand", get(async move || Json(asked.demand())));
    Admin { registries: vec![registry], status, board: Board::default(), is_scaler: false, routes, draining }
}
