//! `alse proxy` and `alse gate`.

use std::path::PathBuf;
use std::sync::Arc;

use alse_guard::Sidecar;
use alse_guard::config::{Form, Options};
use alse_ops::process;
use prometheus::Registry;

pub fn run(form: Form, file: Option<PathBuf>, flags: Options) -> anyhow::Result<()> {
    process::run_daemon(async |draining| {
        let Sidecar { guard, board, serving } = Sidecar::start(form, file, flags, Registry::new(), draining)?;
        if let Some((board, name)) = board {
            tokio::spawn(alse_autoscaler::watch_gate(board, name, Arc::new(move || guard.demand())));
        }
        Ok(serving.await?)
    })
}
