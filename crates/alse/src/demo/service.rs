//! A pool of workers with an unbounded queue. Like most services, it finishes work whose client has gone.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::Response;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::sync::Semaphore;

const WORKERS: u32 = 10;
const MEAN_MS: u64 = 50;
/// Requests a second.
pub const CAPACITY: u32 = WORKERS * 1000 / MEAN_MS as u32;

pub fn start() -> io::Result<SocketAddr> {
    let listener = alse_sidecar::listen(super::ANY_LOOPBACK_PORT)?;
    let address = listener.local_addr()?;
    let workers = Arc::new(Semaphore::new(WORKERS as usize));
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let workers = Arc::clone(&workers);
            let service = service_fn(move |_| tokio::spawn(work(Arc::clone(&workers))));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    Ok(address)
}

async fn work(workers: Arc<Semaphore>) -> Response<String> {
    let _worker = workers.acquire().await;
    tokio::time::sleep(Duration::from_millis(fastrand::u64(MEAN_MS / 2..MEAN_MS * 3 / 2))).await;
    Response::new("done\n".to_owned())
}
