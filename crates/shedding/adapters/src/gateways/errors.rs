//! Reports what a gateway sent that the gate could not use. A gateway that fails open would not show it.

use std::fmt::Display;

use prometheus::{IntCounterVec, Registry, register_int_counter_vec_with_registry};
use tracing::warn;

#[derive(Clone, Copy)]
pub(crate) enum Cause {
    /// A check lacks a part that the shipped configs send.
    BadCheck,
    BadLogEntry,
    /// A log entry came from outside `signal_networks`.
    UntrustedLog,
    /// A stream or the log's socket could not be read.
    Unreadable,
    /// An Envoy sent no first message, or did not take an answer.
    Timeout,
    /// An xDS stream is one too many, or asks for something that is not served.
    XdsRefused,
}

/// In the order of [`Cause`].
const LABELS: [&str; 6] =
    ["bad_check", "bad_log_entry", "untrusted_log", "unreadable", "timeout", "xds_refused"];

#[derive(Clone)]
pub(crate) struct Errors(IntCounterVec);

impl Errors {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let (name, help) = ("alse_gateway_errors_total", "Messages from a gateway that could not be used.");
        let counters = register_int_counter_vec_with_registry!(name, help, &["cause"], registry)?;
        for label in LABELS {
            counters.with_label_values(&[label]);
        }
        Ok(Self(counters))
    }

    pub fn report(&self, cause: Cause, error: impl Display) {
        let cause = LABELS[cause as usize];
        let counter = self.0.with_label_values(&[cause]);
        counter.inc();
        // A wrong config repeats its error with every request.
        let count = counter.get();
        if count.is_power_of_two() {
            warn!(cause, count, %error, "a message from a gateway could not be used");
        }
    }
}
