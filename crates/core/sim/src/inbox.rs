//! Where the decisions on queued requests land.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use alse_shed::{Decision, Waiter};

#[derive(Clone, Default)]
pub(crate) struct Inbox(Rc<RefCell<Vec<(usize, Decision)>>>);

pub(crate) struct Envelope(usize, Inbox);

impl Inbox {
    pub fn envelope(&self, request: usize) -> Envelope {
        Envelope(request, self.clone())
    }

    pub fn pop(&self) -> Option<(usize, Decision)> {
        self.0.borrow_mut().pop()
    }
}

impl Waiter for Envelope {
    fn wake(self, decision: Decision) -> Result<(), Decision> {
        self.1.0.borrow_mut().push((self.0, decision));
        Ok(())
    }
}

/// A time in seconds, as the gate takes it.
pub(crate) fn clock(now: f64) -> Duration {
    Duration::from_nanos((now * 1e9) as u64)
}
