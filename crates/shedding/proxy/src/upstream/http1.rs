//! A pool of HTTP/1.1 connections, each carrying one request at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use alse_http1::Error;
use alse_http1::client::{Connection, ResponseBody};
use http::{Request, Response};
use parking_lot::Mutex;

use super::dial::{Purpose, Stream};
use super::{Dialer, is_repeatable};
use crate::failure::Failure;
use crate::upload::Upload;

/// Backends close idle connections after as little as 2 s, and a request sent just then is lost.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);

pub(super) struct Pool {
    purpose: Purpose,
    /// The most recently used is last, and is used first.
    idle: Mutex<Vec<(Connection<Stream>, Instant)>>,
}

impl Pool {
    pub fn new(purpose: Purpose) -> Arc<Self> {
        Arc::new(Self { purpose, idle: Mutex::default() })
    }

    pub async fn send(
        &self,
        dialer: &Dialer,
        request: &mut Request<Upload>,
    ) -> Result<Response<ResponseBody<Stream>>, Failure> {
        let mut reused = self.reuse();
        loop {
            let may_repeat = reused.is_some() && is_repeatable(request);
            let connection = match reused.take() {
                Some(connection) => connection,
                None => Connection::new(Box::pin(dialer.dial(self.purpose)).await?),
            };
            match connection.send(request).await {
                Err(Error::Io(_) | Error::Closed) if may_repeat => {}
                answer => return answer.map_err(|error| Failure::Broken(error.into())),
            }
        }
    }

    pub fn take_back(&self, body: ResponseBody<Stream>) {
        if let Some(connection) = body.finish() {
            self.idle.lock().push((connection, Instant::now()));
        }
    }

    pub fn close_idle(&self) {
        self.idle.lock().retain(|(_, since)| since.elapsed() < IDLE_TIMEOUT);
    }

    fn reuse(&self) -> Option<Connection<Stream>> {
        loop {
            let (mut connection, since) = self.idle.lock().pop()?;
            if since.elapsed() < IDLE_TIMEOUT && connection.is_idle() {
                return Some(connection);
            }
        }
    }
}
