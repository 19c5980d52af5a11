//! A pool of HTTP/2 connections. Another is opened when all are at the server's stream limit.

use std::future::poll_fn;
use std::io;
use std::mem::take;
use std::pin::Pin;
use std::sync::Arc;

use alse_http1::BoxError;
use alse_net::client::{Alpn, CONNECT_TIMEOUT};
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use super::{Dialer, is_repeatable};
use crate::failure::Failure;
use crate::upload::Upload;

const STREAM_WINDOW: u32 = 256 << 10;
/// Room for every stream's window, so that stalled readers cannot block the rest of a connection.
const MAX_STREAMS: usize = 1_000;
const CONNECTION_WINDOW: u32 = STREAM_WINDOW * MAX_STREAMS as u32;

/// The lock is held while connecting, so that a burst opens one connection and not one each.
#[derive(Default)]
pub(super) struct Pool(Mutex<Vec<Arc<Connection>>>);

/// Each open stream holds a reference, beside the pool's.
pub(super) struct Connection {
    sender: SendRequest<Upload>,
    max_streams: watch::Receiver<usize>,
}

impl Pool {
    /// The connection counts the stream for as long as it is held.
    pub async fn send(
        &self,
        dialer: &Dialer,
        request: &mut Request<Upload>,
    ) -> Result<(Response<Incoming>, Arc<Connection>), Failure> {
        let (connection, spare) = (self.with_room(dialer).await?, spare_copy(request));
        let mut error = match connection.sender.clone().try_send_request(take(request)).await {
            Ok(response) => return Ok((response, connection)),
            Err(error) => error,
        };
        if is_going_away(error.error()) {
            self.0.lock().await.retain(|other| !Arc::ptr_eq(other, &connection));
        }
        *request = error.take_message().or(spare).ok_or_else(|| BoxError::from(error.into_error()))?;
        let connection = self.with_room(dialer).await?;
        let response = connection.sender.clone().send_request(take(request)).await.map_err(BoxError::from)?;
        Ok((response, connection))
    }

    async fn with_room(&self, dialer: &Dialer) -> Result<Arc<Connection>, Failure> {
        let mut connections = timeout(CONNECT_TIMEOUT, self.0.lock()).await.map_err(io::Error::from)?;
        connections.retain(|connection| !connection.sender.is_closed());
        let has_room = |connection: &&Arc<Connection>| {
            Arc::strong_count(connection) <= MAX_STREAMS.min(*connection.max_streams.borrow())
        };
        if let Some(connection) = connections.iter().find(has_room) {
            return Ok(Arc::clone(connection));
        }
        let connection = Arc::new(connect(dialer).await?);
        connections.push(Arc::clone(&connection));
        Ok(connection)
    }
}

fn spare_copy(request: &Request<Upload>) -> Option<Request<Upload>> {
    is_repeatable(request).then(|| {
        let mut copy = Request::new(Upload::default());
        (*copy.method_mut(), *copy.uri_mut()) = (request.method().clone(), request.uri().clone());
        (*copy.version_mut(), *copy.headers_mut()) = (request.version(), request.headers().clone());
        copy
    })
}

fn is_going_away(error: &hyper::Error) -> bool {
    std::error::Error::source(error)
        .and_then(|source| source.downcast_ref())
        .is_some_and(h2::Error::is_go_away)
}

async fn connect(dialer: &Dialer) -> Result<Connection, Failure> {
    let (sender, mut connection) = Builder::new(TokioExecutor::new())
        .initial_max_send_streams(0)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .handshake(TokioIo::new(dialer.dial(Alpn::Http2).await?))
        .await
        .map_err(BoxError::from)?;
    let (publish, mut max_streams) = watch::channel(0);
    tokio::spawn(async move {
        // hyper reads the server's settings on a task of its own and signals nothing, so look for them.
        let mut looks = tokio::time::interval(std::time::Duration::from_millis(1));
        poll_fn(|cx| {
            let polled = Pin::new(&mut connection).poll(cx);
            let limit = connection.current_max_send_streams();
            publish.send_if_modified(|known| std::mem::replace(known, limit) != limit);
            while limit == 0 && looks.poll_tick(cx).is_ready() {}
            polled
        })
        .await
    });
    match timeout(CONNECT_TIMEOUT, max_streams.wait_for(|&limit| limit > 0))
        .await
        .map(|settings| settings.is_ok())
    {
        Ok(true) => Ok(Connection { sender, max_streams }),
        _ => Err(Failure::NotHttp2),
    }
}
