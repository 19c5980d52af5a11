//! A request body that records how long it kept the upstream waiting, so that a slow client is not
//! mistaken for a slow service.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use alse_http1::{BoxError, RequestBody};
use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::Either;
use hyper::body::Incoming;
use parking_lot::Mutex;

type Source = Either<RequestBody, Incoming>;

/// The default is no body.
#[derive(Default)]
pub(crate) struct Upload(Option<(Source, Arc<Mutex<Progress>>)>);

#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    stalled: Duration,
    stalled_since: Option<Instant>,
    pub has_failed: bool,
    /// More of the body is to come.
    pub is_open: bool,
}

impl Progress {
    /// The time spent waiting for the client so far.
    pub fn stalled(&self) -> Duration {
        self.stalled + self.stalled_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

pub(crate) struct UploadWatch(Option<Arc<Mutex<Progress>>>);

impl UploadWatch {
    pub fn progress(&self) -> Progress {
        self.0.as_ref().map(|progress| *progress.lock()).unwrap_or_default()
    }
}

impl Upload {
    pub fn new(body: Source) -> Self {
        Self(
            (!body.is_end_stream())
                .then(|| (body, Arc::new(Mutex::new(Progress { is_open: true, ..Progress::default() })))),
        )
    }

    pub fn watch(&self) -> UploadWatch {
        UploadWatch(self.0.as_ref().map(|(_, progress)| Arc::clone(progress)))
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Some((body, progress)) = &mut self.0 else { return Poll::Ready(None) };
        let polled = Pin::new(&mut *body).poll_frame(cx);
        let mut progress = progress.lock();
        match &polled {
            Poll::Pending => drop(progress.stalled_since.get_or_insert_with(Instant::now)),
            Poll::Ready(frame) => {
                *progress = Progress {
                    stalled: progress.stalled(),
                    stalled_since: None,
                    has_failed: matches!(frame, Some(Err(_))),
                    is_open: matches!(frame, Some(Ok(frame)) if frame.is_data()) && !body.is_end_stream(),
                };
            }
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|(body, _)| body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |(body, _)| body.size_hint())
    }
}
