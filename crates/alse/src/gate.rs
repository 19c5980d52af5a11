//! `alse proxy` and `alse gate`.

use std::path::PathBuf;
use std::sync::Arc;

use crate::process;
use alse_server::Instance;
use alse_server::config::{Form, Options};
use prometheus::Registry;

pub fn run(form: Form, file: Option<PathBuf>, flags: Options) -> anyhow::Result<()> {
    process::run_daemon(async |draining| {
        let Instance { server, statuses, serving } =
            Instance::start(form, file, flags, Registry::new(), draining)?;
        if let Some((statuses, name)) = statuses {
            alse_telemetry::tasks::spawn(
                "dashboard",
                alse_autoscaler::watch_gate(statuses, name, Arc::new(move || server.demand())),
            );
        }
        Ok(serving.await?)
    })
}
