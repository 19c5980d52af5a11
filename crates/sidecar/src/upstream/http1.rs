//! A pool of HTTP/1.1 connections, each carrying one request at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use alse_ops::client::Speaking;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use parking_lot::Mutex;

use super::{Claim, Dialer, Download, Miss, retry, spare_copy};
use crate::failure::Failure;
use crate::upload::{Upload, UploadWatch};

/// Backends close idle connections after as little as 2 s, and a request sent just then is lost.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub(super) struct Pool {
    /// The most recently used is last, and is used first.
    idle: Mutex<Vec<(SendRequest<Upload>, Instant)>>,
}

pub(super) struct Lease {
    pool: Arc<Pool>,
    sender: SendRequest<Upload>,
    upload: UploadWatch,
}

impl Lease {
    pub fn give_back(self) {
        if !self.upload.progress().is_open && !self.sender.is_closed() {
            self.pool.idle.lock().push((self.sender, Instant::now()));
        }
    }
}

impl Pool {
    pub async fn send(
        self: &Arc<Self>,
        dialer: &Dialer,
        mut request: Request<Upload>,
    ) -> Result<Response<Download>, Miss> {
        let upload = request.body().watch();
        if let Some(mut sender) = self.reuse().await {
            let spare = spare_copy(&request);
            match sender.try_send_request(request).await {
                Ok(response) => return Ok(self.lease(response, sender, upload)),
                Err(error) => request = retry(error, spare)?,
            }
        }
        let mut sender = match Box::pin(connect(dialer)).await {
            Ok(sender) => sender,
            Err(failure) => return Err(Miss::unsent(failure, request)),
        };
        Ok(self.lease(sender.send_request(request).await?, sender, upload))
    }

    pub fn close_idle(&self) {
        self.idle.lock().retain(|(_, since)| since.elapsed() < IDLE_TIMEOUT);
    }

    async fn reuse(&self) -> Option<SendRequest<Upload>> {
        loop {
            let (mut sender, since) = self.idle.lock().pop()?;
            if since.elapsed() < IDLE_TIMEOUT && sender.ready().await.is_ok() {
                return Some(sender);
            }
        }
    }

    fn lease(
        self: &Arc<Self>,
        response: Response<Incoming>,
        sender: SendRequest<Upload>,
        upload: UploadWatch,
    ) -> Response<Download> {
        let is_reusable = response.status() != StatusCode::SWITCHING_PROTOCOLS;
        let lease = is_reusable.then(|| Lease { pool: Arc::clone(self), sender, upload });
        response.map(|body| Download::new(body, Claim::Connection(lease)))
    }
}

async fn connect(dialer: &Dialer) -> Result<SendRequest<Upload>, Failure> {
    let (sender, connection) = handshake(dialer.dial(Speaking::Anything).await?).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}
