//! Open-loop clients: requests arrive on schedule, whatever became of the earlier ones.

use std::net::SocketAddr;
use std::time::Duration;

use alse_shed::Priority;
use bytes::Bytes;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, sleep_until, timeout};

use super::PHASES;

const GIVE_UP_AFTER: Duration = Duration::from_secs(2);

pub type Tenant = (&'static str, Priority);

pub const TENANTS: [Tenant; 3] =
    [("checkout", Priority::Critical), ("browse", Priority::Normal), ("crawler", Priority::Low)];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Served(Duration),
    Refused,
    Failed,
}

pub struct Call {
    pub tenant: Tenant,
    pub fate: Fate,
}

/// Sends each call to `ended` as it ends.
pub async fn run(address: SocketAddr, ended: UnboundedSender<Call>) {
    let client = Client::builder(TokioExecutor::new()).build_http();
    let (mut rng, mut due) = (fastrand::Rng::with_seed(1), Instant::now());
    for (seconds, rate) in PHASES {
        let end = due + Duration::from_secs(seconds);
        while due < end {
            sleep_until(due).await;
            let tenant = match rng.u8(..10) {
                0 => TENANTS[0],
                1..6 => TENANTS[1],
                _ => TENANTS[2],
            };
            let (call, ended) = (call(client.clone(), address, tenant, due), ended.clone());
            tokio::spawn(async move { ended.send(call.await) });
            due += Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / f64::from(rate));
        }
    }
}

async fn call(
    client: Client<HttpConnector, Empty<Bytes>>,
    address: SocketAddr,
    tenant: Tenant,
    due: Instant,
) -> Call {
    let exchange = async {
        let request = Request::get(format!("http://{address}/"))
            .header("x-tenant-id", tenant.0)
            .header("x-priority", tenant.1.name());
        let (head, body) = client.request(request.body(Empty::new()).ok()?).await.ok()?.into_parts();
        body.collect().await.ok().map(|_| head.status)
    };
    let fate = match timeout(GIVE_UP_AFTER, exchange).await {
        Ok(Some(StatusCode::OK)) => Fate::Served(due.elapsed()),
        Ok(Some(StatusCode::TOO_MANY_REQUESTS)) => Fate::Refused,
        _ => Fate::Failed,
    };
    Call { tenant, fate }
}
