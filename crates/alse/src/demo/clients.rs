//! Open-loop clients: requests arrive on schedule, whatever became of the earlier ones.

use std::net::SocketAddr;
use std::time::Duration;

use alse_shed::Priority;
use bytes::Bytes;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::{TARGET, service::CAPACITY};

const CALM: Duration = Duration::from_secs(2);
const CALM_LOAD: f64 = 0.5;
pub const SPIKE: Duration = Duration::from_secs(6);
pub const SPIKE_LOAD: f64 = 4.0;
const GIVE_UP_AFTER: Duration = Duration::from_secs(1);

pub const CLASSES: [(&str, Priority); 3] =
    [("checkout", Priority::Critical), ("browse", Priority::Normal), ("crawler", Priority::Low)];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Served(Duration),
    Refused,
    TimedOut,
}

pub struct Call {
    pub priority: Priority,
    pub fate: Fate,
}

impl Call {
    pub fn is_good(&self) -> bool {
        matches!(self.fate, Fate::Served(latency) if latency <= TARGET)
    }
}

/// Sends calm traffic and then the spike, and returns the spike's calls.
pub async fn run(name: &'static str, address: SocketAddr) -> Vec<Call> {
    let client = Client::builder(TokioExecutor::new()).build_http();
    let style = ProgressStyle::with_template("{prefix:12} {bar:24} {msg}").expect("a valid template");
    let progress = ProgressBar::new((CALM + SPIKE).as_millis() as u64).with_style(style).with_prefix(name);
    let (mut rng, start) = (fastrand::Rng::with_seed(1), Instant::now());
    let (mut pending, mut calls, mut due) = (JoinSet::new(), Vec::new(), Duration::ZERO);
    while due < CALM + SPIKE {
        sleep_until(start + due).await;
        let priority = match rng.u8(..10) {
            0 => Priority::Critical,
            1..4 => Priority::Normal,
            _ => Priority::Low,
        };
        let call = call(client.clone(), address, priority, start + due);
        if due < CALM {
            tokio::spawn(call);
        } else {
            pending.spawn(call);
        }
        calls.extend(std::iter::from_fn(|| pending.try_join_next()).flatten());
        let second = due.as_secs();
        let load = if due < CALM { CALM_LOAD } else { SPIKE_LOAD };
        due += Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / (load * f64::from(CAPACITY)));

        progress.set_position(due.as_millis() as u64);
        progress.set_message(if due < CALM { "calm".to_owned() } else { tally(&calls) });
        if progress.is_hidden() && due.as_secs() > second {
            eprintln!("{name}, {} s: {}", due.as_secs(), progress.message());
        }
    }
    calls.extend(pending.join_all().await);
    progress.finish_with_message(tally(&calls));
    calls
}

async fn call(
    client: Client<HttpConnector, Empty<Bytes>>,
    address: SocketAddr,
    priority: Priority,
    due: Instant,
) -> Call {
    let exchange = async {
        let request = Request::get(format!("http://{address}/")).header("x-priority", priority.name());
        let (head, body) = client.request(request.body(Empty::new()).ok()?).await.ok()?.into_parts();
        body.collect().await.ok().map(|_| head.status)
    };
    let fate = match timeout(GIVE_UP_AFTER, exchange).await {
        Ok(Some(StatusCode::OK)) => Fate::Served(due.elapsed()),
        Ok(Some(StatusCode::TOO_MANY_REQUESTS)) => Fate::Refused,
        _ => Fate::TimedOut,
    };
    Call { priority, fate }
}

fn tally(calls: &[Call]) -> String {
    let good = calls.iter().filter(|call| call.is_good()).count();
    let refused = calls.iter().filter(|call| call.fate == Fate::Refused).count();
    format!("{good} in time, {refused} refused, {} late or lost", calls.len() - good - refused)
}
