//! Reads and writes Envoy's gRPC streams, with deadlines.
//!
//! Only a stream's first message has one. Later ones come when a request or the policy moves on, however long that
//! takes, and the listener's pings end the streams of an Envoy that has vanished.

use std::error::Error;
use std::time::Duration;

use tokio::sync::mpsc::{self, error::SendTimeoutError};
use tokio::time::timeout;
use tonic::{Status, Streaming};

use crate::gateways::errors::{Cause, Errors};

const DEADLINE: Duration = Duration::from_secs(10);

/// Each method returns None once the stream is over, and has by then reported any error.
pub(super) struct Exchange<In, Out> {
    messages: Streaming<In>,
    replies: mpsc::Sender<Result<Out, Status>>,
    errors: Errors,
}

impl<In, Out> Exchange<In, Out> {
    pub fn new(messages: Streaming<In>, errors: &Errors) -> (Self, mpsc::Receiver<Result<Out, Status>>) {
        let (replies, sent) = mpsc::channel(1);
        (Self { messages, replies, errors: errors.clone() }, sent)
    }

    pub async fn first(&mut self) -> Option<In> {
        let Ok(message) = timeout(DEADLINE, self.next()).await else {
            return self.fail(Cause::Timeout, Status::deadline_exceeded("no first message came"));
        };
        message
    }

    /// It is cancel safe.
    pub async fn next(&mut self) -> Option<In> {
        match self.messages.message().await {
            Ok(message) => message,
            Err(status) if is_reset(&status) => None,
            Err(status) => self.fail(Cause::Unreadable, status),
        }
    }

    pub async fn send(&mut self, reply: Out) -> Option<()> {
        match self.replies.send_timeout(Ok(reply), DEADLINE).await {
            Ok(()) => Some(()),
            Err(SendTimeoutError::Closed(_)) => None,
            Err(SendTimeoutError::Timeout(_)) => {
                self.fail(Cause::Timeout, Status::deadline_exceeded("an answer was not read"))
            }
        }
    }

    fn fail<T>(&self, cause: Cause, status: Status) -> Option<T> {
        self.errors.report(cause, status.message());
        // An Envoy that has left, or has not read the last answer, cannot be told.
        let _ = self.replies.try_send(Err(status));
        None
    }
}

/// Envoy resets a stream when its client leaves, and drops its connections when it stops. Neither is an error.
/// tonic gives a source to what the transport raised, and none to a message that it could not decode.
pub(super) fn is_reset(status: &Status) -> bool {
    status.source().is_some()
}
