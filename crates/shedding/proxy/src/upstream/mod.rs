//! Connections to one replica.
//!
//! The pools are ALSE's own because hyper-util's waits unseen at the HTTP/2 stream limit, which the gate
//! would read as latency, and keeps idle connections long after most backends have closed them.

mod dial;
mod download;
mod http1;
mod http2;

use std::sync::Arc;

use http::{Request, Response, Version};
use http_body::Body;

pub(crate) use self::dial::Dialer;
pub(crate) use self::download::Download;
use self::download::Source;
use crate::failure::Failure;
use crate::upload::Upload;

pub(crate) struct Upstream {
    pub dialer: Dialer,
    http1: Arc<http1::Pool>,
    http2: http2::Pool,
}

impl Upstream {
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer, http1: Arc::default(), http2: http2::Pool::default() }
    }

    /// In the request's own version of HTTP. After [`Failure::Unreachable`] the request is still whole.
    pub async fn send(&self, request: &mut Request<Upload>) -> Result<Response<Download>, Failure> {
        if request.version() == Version::HTTP_2 {
            let (response, connection) = Box::pin(self.http2.send(&self.dialer, request)).await?;
            return Ok(response.map(|body| Download::new(Source::Http2 { body, _counted: connection })));
        }
        let response = self.http1.send(&self.dialer, request).await?;
        Ok(response.map(|body| Download::new(Source::Http1 { body, pool: Arc::clone(&self.http1) })))
    }

    pub fn close_idle(&self) {
        self.http1.close_idle();
    }
}

/// Whether it is safe to send again, if a reused connection turns out to have been closed.
fn is_repeatable(request: &Request<Upload>) -> bool {
    request.method().is_idempotent() && request.body().is_end_stream()
}
