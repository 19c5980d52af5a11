//! `alse proxy` and `alse gate`: one guard, its admin listener and its config file.

use std::path::PathBuf;
use std::sync::Arc;

use alse_ops::admin::{Admin, Role};
use alse_ops::board::Board;
use alse_ops::process;
use prometheus::Registry;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::config::{self, Form, Options, SidecarConfig};
use crate::guard::{Guard, Listeners, bind, logged};
use crate::reload;

pub fn run(form: Form, file: Option<PathBuf>, flags: Options) -> anyhow::Result<()> {
    let path = file.clone();
    let load = move || {
        let keys = path.as_deref().map(config::read).transpose()?.unwrap_or_default();
        SidecarConfig::new(form, flags.clone().over(keys)?)
    };
    let mut watched = file.map(reload::Files::new);
    let config = load()?;
    watched.iter_mut().for_each(|files| files.follow(config.gate.baseline.clone().into_iter().collect()));
    process::start_logging();
    process::runtime()?.block_on(async {
        let (draining, registry) = (process::shutdown_signal()?, Registry::new());
        let listeners = Listeners {
            proxy: bind("--listen", config.proxy.as_ref().map(|proxy| proxy.listen))?,
            decisions: bind(
                if form == Form::Gate { "--listen" } else { "--gate-listen" },
                config.gate.listen,
            )?,
        };
        let admin_listener = bind("--admin", config.admin)?;
        let guard = Guard::start(config.proxy.clone(), config.gate.clone(), &registry)?;
        if let Some(files) = watched {
            let (guard, admin) = (Arc::clone(&guard), config.admin);
            files.watch(&registry, move || {
                let new = load()?;
                let baseline = new.gate.baseline.clone();
                guard.reconfigure(new.proxy.as_ref(), new.gate)?;
                if new.admin != admin {
                    warn!("a change to admin takes effect at the next restart");
                }
                Ok(baseline.into_iter().collect())
            })?;
        }
        let (listen, gate_listen) = (logged(&listeners.proxy), logged(&listeners.decisions));
        info!(listen, gate_listen, admin = logged(&admin_listener), "started: {config}");
        if let Some(listener) = admin_listener {
            tokio::spawn(admin(&guard, config.name(), registry, draining.clone()).serve(listener));
        }
        Ok(tokio::spawn(guard.serve(listeners, draining)).await?)
    })
}

fn admin(guard: &Arc<Guard>, name: String, registry: Registry, draining: CancellationToken) -> Admin {
    let (board, [watched, asked, shown]) = (Board::default(), [(); 3].map(|()| Arc::clone(guard)));
    tokio::spawn(alse_autoscaler::watch_gate(
        board.clone(),
        name.clone(),
        Arc::new(move || watched.demand()),
    ));
    let status = Box::new(move || {
        let mut status = shown.status();
        if let Some(upstream) = status.get_mut("upstream") {
            upstream["url"] = name.as_str().into();
        }
        status
    });
    let routes = alse_sidecar::calibration::routes(guard.gate.clone());
    let role = Role::Gate { demand: Box::new(move || json!(asked.demand())), routes };
    Admin { registries: vec![registry], status, board, role, draining }
}
