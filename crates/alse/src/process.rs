//! Sets a process up to run as a daemon: logs, runtime and signals.

use std::io::{self, IsTerminal};
use std::sync::OnceLock;
use std::thread::available_parallelism;
use std::time::Duration;

use alse_telemetry::logs::LogQueue;
use alse_telemetry::tasks;
use anyhow::bail;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::error;

/// For blocking work that is still under way at the end, such as a read from a dead network file system.
const EXIT_WITHIN: Duration = Duration::from_secs(2);

static LOG: OnceLock<LogQueue> = OnceLock::new();

/// Runs `daemon` with a token that is cancelled by a signal to shut down, or by the death of a background task.
pub fn run_daemon(daemon: impl AsyncFnOnce(CancellationToken) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let (log, runtime) = (start_logging()?, runtime()?);
    let outcome = runtime.block_on(async {
        tasks::spawn("clock", alse_telemetry::clock::watch());
        until_drained(shutdown_signal()?, daemon).await
    });
    runtime.shutdown_timeout(EXIT_WITHIN);
    log.drain();
    outcome
}

async fn until_drained(
    draining: CancellationToken,
    daemon: impl AsyncFnOnce(CancellationToken) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let on_death = draining.clone();
    tokio::spawn(async move {
        tasks::until_one_dies().await;
        on_death.cancel();
    });
    daemon(draining).await?;
    match tasks::dead() {
        Some(task) => bail!("stopped because a background task died: {task}"),
        None => Ok(()),
    }
}

/// A daemon's last words go through its log, since a blocked standard error must not keep it from exiting.
pub fn print_error(text: &str) {
    match LOG.get() {
        Some(log) => {
            log.push(text.as_bytes());
            log.drain();
        }
        None => eprint!("{text}"),
    }
}

/// Logs go to standard error: as text on a terminal, and otherwise as one JSON object a line.
fn start_logging() -> io::Result<&'static LogQueue> {
    let queue = LogQueue::start(io::stderr())?;
    let log = LOG.get_or_init(|| queue);
    let logs =
        tracing_subscriber::fmt().with_writer(move || log).with_target(false).log_internal_errors(false);
    if io::stderr().is_terminal() {
        logs.init();
    } else {
        logs.json().flatten_event(true).with_span_list(false).init();
    }
    std::panic::set_hook(Box::new(|panic| {
        error!(
            panic = panic.payload_as_str(),
            at = panic.location().map(ToString::to_string),
            "a bug was met"
        );
        // The process ends with its main thread.
        if std::thread::current().name() == Some("main") && tokio::task::try_id().is_none() {
            log.drain();
        }
    }));
    Ok(log)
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
    tasks::spawn("signals", async move {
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

#[cfg(test)]
mod tests {
    use alse_dashboard::admin::Admin;
    use alse_net::security::{Security, SecurityOptions};
    use alse_testkit::Client;
    use prometheus::Registry;

    use super::*;

    #[tokio::test]
    async fn a_task_that_dies_fails_the_health_check_and_ends_the_daemon_with_its_name() {
        let daemon = async |draining: CancellationToken| {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
            let client = Client::http1(listener.local_addr()?);
            let admin = Admin::new(Vec::new(), Box::new(Default::default), draining.clone());
            tokio::spawn(
                admin.serve(listener, Security::start(SecurityOptions::default(), &Registry::new())?),
            );
            tasks::spawn("finished", async {}).await?;
            tasks::spawn("cancelled", std::future::pending::<()>()).abort();
            assert_eq!(client.get("/healthz").await.status, 200);

            tasks::spawn("ticker", async { panic!("a bug") });
            draining.cancelled().await;
            let health = client.get("/healthz").await;
            assert!(health.status == 503 && health.text().contains("ticker"), "{health:?}");
            Ok(())
        };
        let error = until_drained(CancellationToken::new(), daemon).await.unwrap_err();
        assert_eq!(error.to_string(), "stopped because a background task died: ticker");
    }
}
