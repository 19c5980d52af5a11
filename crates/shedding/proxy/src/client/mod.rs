//! One client's connection, in whichever version of HTTP it speaks.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use alse_http1::server::{AfterResponse, Connection as Http1};
use alse_http1::{Error, Io, RequestBody};
use http::Request;
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::time::{Sleep, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::Proxy;
use crate::connections::Connection;
use crate::response::{Content, Counted};
use crate::upload::Upload;

const MAX_HTTP2_HEAD_BYTES: u32 = 64 << 10;
const MAX_HTTP2_STREAMS: u32 = 1_000;
const MAX_HTTP2_UNSENT_BYTES: usize = 64 << 10;
/// Time for an idle connection to say goodbye.
pub(crate) const IDLE_GRACE: Duration = Duration::from_millis(250);

pub(crate) struct ClientConnection {
    pub proxy: Arc<Proxy>,
    pub connection: Arc<Connection>,
    pub draining: CancellationToken,
}

impl ClientConnection {
    /// All but a plain HTTP/1 exchange is boxed, so that an idle connection's task is small.
    pub async fn serve(&self, stream: impl Io) {
        let mut client = Http1::new(stream);
        match self.connection.evicted.run_until_cancelled(client.is_http2()).await {
            Some(Ok(true)) => return Box::pin(self.serve_http2(client.into_tunnel())).await,
            Some(Ok(false)) => {}
            Some(Err(_)) | None => return,
        }
        let mut evicted = pin!(self.connection.evicted.cancelled());
        let mut timer = pin!(sleep(Duration::ZERO));
        loop {
            let request = tokio::select! {
                biased;
                request = client.request() => request,
                () = &mut evicted => break,
            };
            let Some(request) = request else { break };
            let _busy = self.connection.busy();
            let tunnel = match self.answer(request, &mut client, timer.as_mut()).await {
                Ok(AfterResponse::Next) => continue,
                Ok(AfterResponse::Close) => break,
                Ok(AfterResponse::Switch(content)) => Box::pin(content.tunnel(client.into_tunnel())),
                Err(_) => return,
            };
            return tunnel.await;
        }
        tokio::select! { biased; () = Box::pin(client.close()) => {}, () = evicted => {} }
    }

    async fn answer(
        &self,
        request: Request<RequestBody>,
        client: &mut Http1<impl Io>,
        timer: Pin<&mut Sleep>,
    ) -> Result<AfterResponse<Content>, Error> {
        // It owns the request, so that an unread body is known to be unwanted when the answer is written.
        let answer = pin!(async {
            let mut request = request.map(|body| Upload::new(Either::Left(body)));
            self.proxy.forward(&mut request, self.connection.peer, timer).await
        });
        client.respond(answer, || self.connection.is_closing()).await
    }

    async fn serve_http2(&self, stream: impl Io) {
        let service = service_fn(|request: Request<Incoming>| {
            let (proxy, peer, busy) = (Arc::clone(&self.proxy), self.connection.peer, self.connection.busy());
            let mut request = request.map(|body| Upload::new(Either::Right(body)));
            async move {
                let response = proxy.forward(&mut request, peer, pin!(sleep(Duration::ZERO))).await;
                Ok::<_, Infallible>(response.map(|content| Counted { content, _busy: busy }))
            }
        });
        let mut serving = pin!(
            http2::Builder::new(TokioExecutor::new())
                .auto_date_header(false)
                .max_header_list_size(MAX_HTTP2_HEAD_BYTES)
                .max_concurrent_streams(MAX_HTTP2_STREAMS)
                .max_send_buf_size(MAX_HTTP2_UNSENT_BYTES)
                .serve_connection(TokioIo::new(stream), service)
        );
        tokio::select! {
            biased;
            _ = &mut serving => return,
            () = self.connection.evicted.cancelled() => {}
            () = self.draining.cancelled() => {}
        }
        serving.as_mut().graceful_shutdown();
        if self.connection.evicted.run_until_cancelled(&mut serving).await.is_none() {
            let _ = timeout(IDLE_GRACE, serving).await;
        }
    }
}
