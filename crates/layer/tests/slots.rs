//! A slot comes back however its task ends. These run on tokio's paused clock.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use alse_layer::{Arrival, Gate, Policy, Slot};
use alse_shed::{Outcome, Settings, Target};
use prometheus::Registry;
use tokio::time::sleep;

const TARGET: Duration = Duration::from_millis(200);

/// A gate past its start, and every one of its slots.
async fn full_gate() -> (Gate, Vec<Slot>) {
    let gate = Gate::start(Policy::new(Settings::new(Target::p95(TARGET))), &Registry::new()).unwrap();
    gate.admit(&Arrival::default()).await.unwrap().set_outcome(Outcome::Success);
    sleep(TARGET).await;
    let mut slots = Vec::new();
    for _ in 0..gate.status().limit {
        slots.push(gate.admit(&Arrival::default()).await.unwrap());
    }
    (gate, slots)
}

#[tokio::test(start_paused = true)]
async fn a_panic_gives_slots_back() {
    let (gate, slots) = full_gate().await;
    let handler = tokio::spawn(async move { assert!(slots.is_empty(), "the handler panics") });
    assert!(handler.await.unwrap_err().is_panic());
    sleep(TARGET).await;
    assert_eq!(gate.status().in_flight, 0);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_leaves_before_or_just_after_its_turn_keeps_no_slot() {
    for leaves_first in [true, false] {
        let (gate, slots) = full_gate().await;
        let mut slots = Some(slots);
        {
            let arrival = Arrival::default();
            let waiter = pin!(gate.admit(&arrival));
            assert!(waiter.poll(&mut Context::from_waker(Waker::noop())).is_pending());
            if !leaves_first {
                slots = None;
                assert_eq!(gate.status().in_flight, 1);
            }
        }
        drop(slots);
        assert_eq!((gate.status().in_flight, gate.status().queued), (0, 0));
    }
}
