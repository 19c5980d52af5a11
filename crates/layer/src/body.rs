//! Holds a slot until the response body ends, or until it proves to be a stream.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use alse_shed::{Kind, Outcome};
use bytes::Buf;
use http::{Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::classify::is_event_stream;
use crate::{Slot, grpc};

pub struct GatedBody<B> {
    inner: B,
    hold: Hold,
    is_stream: bool,
    /// For a generation: its tokens so far, and whether they are to be charged for want of a budget.
    tokens: Option<(u32, bool)>,
}

enum Hold {
    /// No byte has come yet.
    Waiting(Slot),
    /// A task promotes the slot if the body is still open one target later. It cannot be done from
    /// `poll_frame`, which is not called while a slow client's window is full.
    Flowing {
        slot: Arc<Mutex<Option<Slot>>>,
        _promotion: AbortOnDropHandle<()>,
    },
    Streaming(Slot),
    Released,
}

impl<B: Body> GatedBody<B> {
    pub fn wrap(response: Response<B>, mut slot: Slot) -> Response<Self> {
        slot.set_outcome(grpc::outcome(response.headers()).unwrap_or_else(|| outcome_of(response.status())));
        let is_stream = slot.kind.is_stream() || is_event_stream(response.headers());
        // Such a stream may be silent for minutes, so its headers have to serve as its first byte.
        let may_be_silent = is_stream || grpc::is_call(response.headers());
        let tokens = (slot.kind == Kind::Generation).then(|| (0, slot.tokens() == 0));
        response.map(|inner| {
            let mut body = Self { inner, hold: Hold::Waiting(slot), is_stream, tokens };
            if may_be_silent && tokens.is_none() && !body.inner.is_end_stream() {
                body.start_flowing();
            }
            body
        })
    }
}

impl<B> GatedBody<B> {
    fn start_flowing(&mut self) {
        self.hold = match std::mem::replace(&mut self.hold, Hold::Released) {
            Hold::Waiting(slot) => {
                let (first_byte, target) = (slot.gate.now(), slot.target());
                let slot = Arc::new(Mutex::new(Some(slot)));
                let shared = Arc::clone(&slot);
                let promotion = tokio::spawn(async move {
                    tokio::time::sleep(target).await;
                    shared.lock().as_mut().map(|slot| slot.promote(first_byte));
                });
                Hold::Flowing { slot, _promotion: AbortOnDropHandle::new(promotion) }
            }
            other => other,
        };
    }

    fn take_slot(&mut self) -> Option<Slot> {
        match std::mem::replace(&mut self.hold, Hold::Released) {
            Hold::Waiting(slot) | Hold::Streaming(slot) => Some(slot),
            Hold::Flowing { slot, .. } => slot.lock().take(),
            Hold::Released => None,
        }
    }

    fn release(&mut self, outcome: Option<Outcome>) {
        if let Some((mut slot, outcome)) = self.take_slot().zip(outcome) {
            slot.set_outcome(outcome);
        }
    }

    fn count_tokens(&mut self, data: &[u8]) {
        let Some((tokens, is_charged)) = &mut self.tokens else { return };
        *tokens = tokens.saturating_add(events_in(data));
        if let (Hold::Waiting(slot) | Hold::Streaming(slot), true) = (&mut self.hold, is_charged) {
            slot.set_tokens(*tokens);
        }
    }

    fn on_data(&mut self) {
        if !self.is_stream {
            self.start_flowing();
        } else if !matches!(self.hold, Hold::Streaming(_))
            && !matches!(self.tokens, Some((0, _)))
            && let Some(mut slot) = self.take_slot()
        {
            slot.promote(slot.gate.now());
            self.hold = Hold::Streaming(slot);
        }
    }
}

impl<B: Body + Unpin> Body for GatedBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let frame = ready!(Pin::new(&mut self.inner).poll_frame(cx));
        if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            self.count_tokens(data.chunk());
        }
        match &frame {
            Some(Ok(frame)) if frame.is_data() && !self.inner.is_end_stream() => self.on_data(),
            Some(Ok(last)) => self.release(last.trailers_ref().and_then(grpc::outcome)),
            Some(Err(_)) => self.release(Some(Outcome::Overload)),
            None => self.release(None),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

/// Lines of content, which in server-sent events and JSON lines is about one a token. Keep-alives are none.
fn events_in(data: &[u8]) -> u32 {
    let is_framing =
        |line: &[u8]| [&b":"[..], b"event:", b"id:", b"retry:"].iter().any(|field| line.starts_with(field));
    data.split(|&byte| byte == b'\n')
        .filter(|line| !line.trim_ascii().is_empty() && !is_framing(line))
        .count() as u32
}

fn outcome_of(status: StatusCode) -> Outcome {
    match status.as_u16() {
        ..400 => Outcome::Success,
        429 | 502..=504 => Outcome::Overload,
        _ => Outcome::Error,
    }
}
