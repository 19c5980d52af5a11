//! One copy of the demo's service: a pool of workers with an unbounded queue. Like most services it is slow to
//! start, slower still until it has warmed up, and finishes work whose client has gone.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use alse_config::values::Startup;
use clap::Args;
use http::Response;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::sync::Semaphore;

const WORKERS: u32 = 4;
const MEAN_MS: u32 = 40;
/// Requests a second.
pub const CAPACITY: u32 = WORKERS * 1000 / MEAN_MS;
/// The first request takes this many times longer, and the excess halves every so many requests.
const COLD_FACTOR: f64 = 8.0;
const HALF_WARM_AFTER: f64 = 8.0;

#[derive(Args)]
pub struct Flags {
    port: u16,
    #[arg(long, default_value = "0s")]
    startup: Startup,
}

struct Pool {
    workers: Semaphore,
    begun: AtomicU32,
}

pub fn run(flags: &Flags) -> anyhow::Result<()> {
    std::thread::sleep(flags.startup.0);
    let pool = Arc::new(Pool { workers: Semaphore::new(WORKERS as usize), begun: AtomicU32::new(0) });
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = alse_net::accept::listen((Ipv4Addr::LOCALHOST, flags.port).into())?;
        loop {
            let ((stream, _), pool) = (listener.accept().await?, Arc::clone(&pool));
            let service = service_fn(move |_| tokio::spawn(work(Arc::clone(&pool))));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    })
}

/// Answers with its process id.
async fn work(pool: Arc<Pool>) -> Response<String> {
    let _worker = pool.workers.acquire().await;
    let coldness = 0.5f64.powf(f64::from(pool.begun.fetch_add(1, Relaxed)) / HALF_WARM_AFTER);
    let warm = Duration::from_millis(fastrand::u32(MEAN_MS / 2..MEAN_MS * 3 / 2).into());
    tokio::time::sleep(warm.mul_f64(1.0 + (COLD_FACTOR - 1.0) * coldness)).await;
    Response::new(std::process::id().to_string())
}
