//! Connections to one replica.
//!
//! The pools are ALSE's own because hyper-util's waits unseen at the HTTP/2 stream limit, which the gate
//! would read as latency, and keeps idle connections long after most backends have closed them.

mod dial;
mod http1;
mod http2;

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, Response, Version};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;

pub(crate) use self::dial::Dialer;
use crate::balancer::InFlight;
use crate::failure::Failure;
use crate::snapshots::Recording;
use crate::upload::Upload;

pub(crate) struct Upstream {
    pub dialer: Dialer,
    http1: Arc<http1::Pool>,
    http2: http2::Pool,
}

pub(crate) struct Miss {
    pub failure: Failure,
    /// Given back if no connection could be made, so that another replica can have it.
    pub unsent: Option<Box<Request<Upload>>>,
}

impl Miss {
    fn unsent(failure: Failure, request: Request<Upload>) -> Self {
        Self { unsent: matches!(failure, Failure::Unreachable(_)).then(|| Box::new(request)), failure }
    }
}

impl From<hyper::Error> for Miss {
    fn from(error: hyper::Error) -> Self {
        Self { failure: error.into(), unsent: None }
    }
}

impl Upstream {
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer, http1: Arc::default(), http2: http2::Pool::default() }
    }

    /// In the request's own version of HTTP.
    pub async fn send(&self, request: Request<Upload>) -> Result<Response<Download>, Miss> {
        if request.version() == Version::HTTP_2 {
            Box::pin(self.http2.send(&self.dialer, request)).await
        } else {
            self.http1.send(&self.dialer, request).await
        }
    }

    pub fn close_idle(&self) {
        self.http1.close_idle();
    }
}

/// A copy to send again if a reused connection turns out to have been closed, where that is safe.
fn spare_copy(request: &Request<Upload>) -> Option<Request<Upload>> {
    (request.method().is_idempotent() && request.body().is_end_stream()).then(|| {
        let mut copy = Request::new(Upload::default());
        (*copy.method_mut(), *copy.uri_mut()) = (request.method().clone(), request.uri().clone());
        (*copy.version_mut(), *copy.headers_mut()) = (request.version(), request.headers().clone());
        copy
    })
}

/// The request to try on a new connection: the same one if it was never written, or else its `spare`.
fn retry(
    mut error: TrySendError<Request<Upload>>,
    spare: Option<Request<Upload>>,
) -> hyper::Result<Request<Upload>> {
    let spare = spare.filter(|_| !error.error().is_parse());
    error.take_message().or(spare).ok_or_else(|| error.into_error())
}

/// A response body, with its claim on the connection that carries it.
pub(crate) struct Download {
    body: Incoming,
    has_ended: bool,
    claim: Claim,
    pub in_flight: Option<InFlight>,
    pub recording: Option<Box<Recording>>,
}

impl Download {
    fn new(body: Incoming, claim: Claim) -> Self {
        Self { body, has_ended: false, claim, in_flight: None, recording: None }
    }
}

enum Claim {
    Connection(Option<http1::Lease>),
    Stream { _counted: Arc<dyn Any + Send + Sync> },
}

impl Body for Download {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        self.has_ended = frame.as_ref().is_none_or(|frame| frame.as_ref().is_ok_and(Frame::is_trailers));
        if let Some(frame) = &frame {
            let data = frame.as_ref().ok().and_then(Frame::data_ref);
            self.recording.take_if(|recording| !data.is_some_and(|data| recording.add(data)));
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        if !self.has_ended && !self.body.is_end_stream() {
            return;
        }
        self.recording.take().into_iter().for_each(|recording| recording.finish());
        if let Claim::Connection(lease) = &mut self.claim
            && let Some(lease) = lease.take()
        {
            lease.give_back();
        }
    }
}
