//! Connections to the service.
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

use alse_layer::grpc;
use bytes::Bytes;
use http::{Request, Response, request::Parts};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;

pub(crate) use self::dial::Dialer;
use crate::failure::Failure;
use crate::upload::Upload;
use crate::{Settings, UpstreamProtocol, headers};

pub(crate) struct Upstream {
    pub dialer: Dialer,
    protocol: UpstreamProtocol,
    http1: Arc<http1::Pool>,
    http2: http2::Pool,
}

impl Upstream {
    pub fn new(settings: &Settings, dialer: Dialer) -> Self {
        Self {
            dialer,
            protocol: settings.upstream_protocol,
            http1: Arc::default(),
            http2: http2::Pool::default(),
        }
    }

    pub async fn send(
        &self,
        mut head: Parts,
        body: Upload,
        upgrades: bool,
    ) -> Result<Response<Download>, Failure> {
        let uses_http2 = match self.protocol {
            UpstreamProtocol::Auto => grpc::is_call(&head.headers),
            UpstreamProtocol::Http1 => false,
            UpstreamProtocol::Http2 => !upgrades,
        };
        let response = if uses_http2 {
            headers::address_as_http2(&mut head, &self.dialer.authority);
            Box::pin(self.http2.send(&self.dialer, Request::from_parts(head, body))).await?
        } else {
            headers::address_as_http1(&mut head, &self.dialer.authority, !body.is_end_stream());
            self.http1.send(&self.dialer, Request::from_parts(head, body)).await?
        };
        self.dialer.note_reached();
        Ok(response)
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
) -> Result<Request<Upload>, Failure> {
    let spare = spare.filter(|_| !error.error().is_parse());
    error.take_message().or(spare).ok_or_else(|| error.into_error().into())
}

/// A response body, with its claim on the connection that carries it.
pub(crate) struct Download {
    body: Incoming,
    has_ended: bool,
    claim: Claim,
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
        if (self.has_ended || self.body.is_end_stream())
            && let Claim::Connection(lease) = &mut self.claim
            && let Some(lease) = lease.take()
        {
            lease.give_back();
        }
    }
}
