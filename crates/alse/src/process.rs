//! Sets a process up to run as a daemon: logs, runtime and signals.

use std::io::{self, IsTerminal};
use std::thread::available_parallelism;

use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Runs `daemon` with the token that a signal to shut down cancels.
pub fn run_daemon(daemon: impl AsyncFnOnce(CancellationToken) -> anyhow::Result<()>) -> anyhow::Result<()> {
    start_logging();
    runtime()?.block_on(async {
        tokio::spawn(alse_telemetry::clock::watch());
        daemon(shutdown_signal()?).await
    })
}

/// Logs go to standard error: as text on a terminal, and otherwise as one JSON object a line.
fn start_logging() {
    let logs =
        tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    if io::stderr().is_terminal() {
        logs.init()
    } else {
        logs.json().flatten_event(true).with_span_list(false).init()
    }
}

/// On one core there is nobody to steal work, so the simpler scheduler does the same for less.
pub fn runtime() -> io::Result<Runtime> {
    let has_one_core = available_parallelism()?.get() == 1;
    if has_one_core { Builder::new_current_thread() } else { Builder::new_multi_thread() }
        .enable_all()
        .build()
}

/// Cancelled by SIGTERM or Ctrl-C. A second signal ends the process at once.
pub fn shutdown_signal() -> io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let token = CancellationToken::new();
    let signalled = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            if signalled.is_cancelled() {
                std::process::exit(1);
            }
            signalled.cancel();
        }
    });
    Ok(token)
}
