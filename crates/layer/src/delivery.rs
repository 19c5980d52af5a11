//! Follows a response from its head to its end, and holds its slot until then, or until it proves to be a stream.

use std::sync::Arc;

use alse_shed::Outcome;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::classify::is_event_stream;
use crate::{Slot, grpc};

/// Dropping it ends it, with the outcome that its head gave.
pub struct Delivery {
    hold: Hold,
    is_stream: bool,
    /// For a generation: its tokens so far, and whether they are to be charged for want of a budget.
    tokens: Option<(u32, bool)>,
}

enum Hold {
    /// No byte has come yet.
    Waiting(Slot),
    /// A task promotes the slot if the body is still open one target later. It cannot be done as
    /// data comes, since none does while a slow client's window is full.
    Flowing {
        slot: Arc<Mutex<Option<Slot>>>,
        _promotion: AbortOnDropHandle<()>,
    },
    Streaming(Slot),
    Released,
}

impl Delivery {
    pub fn begin(status: StatusCode, headers: &HeaderMap, has_body: bool, mut slot: Slot) -> Self {
        slot.set_outcome(outcome_of(status, headers));
        let is_stream = slot.kind.is_stream() || is_event_stream(headers);
        let tokens = slot.is_generation().then(|| (0, slot.tokens() == 0));
        let mut delivery = Self { hold: Hold::Waiting(slot), is_stream, tokens };
        // Such a stream may be silent for minutes, so its headers have to serve as its first byte.
        if has_body && tokens.is_none() && (is_stream || grpc::is_call(headers)) {
            delivery.start_flowing();
        }
        delivery
    }

    /// For a body that will not be seen: the head stands for its first byte.
    pub fn unseen(&mut self) {
        self.tokens = None;
        self.on_data();
    }

    pub fn data(&mut self, data: &[u8], is_last: bool) {
        self.count_tokens(data);
        if is_last { self.end(None) } else { self.on_data() }
    }

    pub fn end(&mut self, trailers: Option<&HeaderMap>) {
        self.release(trailers.and_then(grpc::outcome));
    }

    pub fn fail(&mut self) {
        self.release(Some(Outcome::Overload));
    }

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

/// Lines of content, which in server-sent events and JSON lines is about one a token. Keep-alives are none.
fn events_in(data: &[u8]) -> u32 {
    let is_framing =
        |line: &[u8]| [&b":"[..], b"event:", b"id:", b"retry:"].iter().any(|field| line.starts_with(field));
    data.split(|&byte| byte == b'\n')
        .filter(|line| !line.trim_ascii().is_empty() && !is_framing(line))
        .count() as u32
}

pub fn outcome_of(status: StatusCode, headers: &HeaderMap) -> Outcome {
    grpc::outcome(headers).unwrap_or(match status.as_u16() {
        ..400 => Outcome::Success,
        429 | 502..=504 => Outcome::Overload,
        _ => Outcome::Error,
    })
}
