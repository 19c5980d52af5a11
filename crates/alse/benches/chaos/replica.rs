//! A replica that suffers a fault when told to, and writes down what it did with each request.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::GracefulShutdown;
use parking_lot::Mutex;
use tokio::net::UnixListener;
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

const WORKERS: usize = 2;
const WORK: Duration = Duration::from_millis(20);
/// How long a closed connection may take to be noticed.
const NOTICED_WITHIN: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Errors,
    Resets,
    Slowness,
    Hangs,
    Kill,
    /// It finishes its requests first, and sends GOAWAY.
    Restart,
}

pub const FAULTS: [Fault; 6] =
    [Fault::Errors, Fault::Kill, Fault::Resets, Fault::Slowness, Fault::Restart, Fault::Hangs];

#[derive(Default)]
pub struct Ledger {
    /// For each request's id, the fault that it met each time that it reached a replica.
    arrivals: Mutex<HashMap<String, Vec<Option<Fault>>>>,
    stops: Mutex<Vec<(Instant, Fault)>>,
}

impl Ledger {
    pub fn arrivals(&self, id: &str) -> Vec<Option<Fault>> {
        self.arrivals.lock().get(id).cloned().unwrap_or_default()
    }

    /// How a replica stopped while a request that was sent at `sent` was open, if one did.
    pub fn stop_since(&self, sent: Instant) -> Option<Fault> {
        self.stops.lock().last().filter(|(at, _)| *at + NOTICED_WITHIN >= sent).map(|&(_, how)| how)
    }

    pub fn clear(&self) {
        self.arrivals.lock().clear();
    }
}

pub struct Replica {
    url: String,
    state: Arc<State>,
    stop: CancellationToken,
    serving: JoinHandle<()>,
}

struct State {
    fault: Mutex<Option<Fault>>,
    workers: Semaphore,
    ledger: Arc<Ledger>,
}

impl Replica {
    pub fn start(url: &str, ledger: &Arc<Ledger>) -> Self {
        let state = Arc::new(State {
            fault: None.into(),
            workers: Semaphore::new(WORKERS),
            ledger: Arc::clone(ledger),
        });
        let stop = CancellationToken::new();
        Self {
            serving: tokio::spawn(serve(url.to_owned(), Arc::clone(&state), stop.clone())),
            url: url.to_owned(),
            state,
            stop,
        }
    }

    pub async fn suffer(&mut self, fault: Fault, lasting: Duration) {
        if !matches!(fault, Fault::Kill | Fault::Restart) {
            *self.state.fault.lock() = Some(fault);
            sleep(lasting).await;
            *self.state.fault.lock() = None;
            return;
        }
        self.state.ledger.stops.lock().push((Instant::now(), fault));
        if fault == Fault::Kill {
            self.serving.abort()
        } else {
            self.stop.cancel()
        }
        sleep(lasting / 2).await;
        *self = Self::start(&self.url, &self.state.ledger);
        sleep(lasting / 2).await;
    }
}

async fn serve(url: String, state: Arc<State>, stop: CancellationToken) {
    let listener = match url.strip_prefix("unix:") {
        Some(path) => {
            // There is none the first time.
            let _ = std::fs::remove_file(path);
            Either::Left(UnixListener::bind(path).unwrap())
        }
        None => Either::Right(alse_net::accept::listen(url["http://".len()..].parse().unwrap()).unwrap()),
    };
    let accept = async || match &listener {
        Either::Left(unix) => Either::Left(unix.accept().await.unwrap().0),
        Either::Right(tcp) => {
            let stream = tcp.accept().await.unwrap().0;
            stream.set_nodelay(true).unwrap();
            Either::Right(stream)
        }
    };
    let (mut connections, graceful) = (JoinSet::new(), GracefulShutdown::new());
    while let Some(stream) = stop.run_until_cancelled(accept()).await {
        let state = Arc::clone(&state);
        let service = service_fn(move |request| answer(request, Arc::clone(&state)));
        let connection =
            Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).into_owned();
        connections.spawn(graceful.watch(connection));
        while connections.try_join_next().is_some() {}
    }
    drop(listener);
    graceful.shutdown().await;
}

/// Echoes the request's id and its body.
async fn answer(request: Request<Incoming>, state: Arc<State>) -> io::Result<Response<Full<Bytes>>> {
    let (id, fault) = (request.headers()["x-request-id"].to_str().unwrap().to_owned(), *state.fault.lock());
    state.ledger.arrivals.lock().entry(id.clone()).or_default().push(fault);
    match fault {
        Some(Fault::Errors) => return Ok(Response::builder().status(500).body(Full::default()).unwrap()),
        Some(Fault::Resets) => return Err(io::ErrorKind::ConnectionReset.into()),
        Some(Fault::Hangs) => std::future::pending().await,
        Some(Fault::Slowness) => sleep(30 * WORK).await,
        _ => {}
    }
    let body = request.collect().await.map_err(io::Error::other)?.to_bytes();
    let _worker = state.workers.acquire().await;
    sleep(WORK).await;
    Ok(Response::new([id.as_bytes(), &body].concat().into()))
}
