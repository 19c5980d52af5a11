//! Times one decision: `cargo bench -p alse-shed`.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use alse_shed::{Admission, Decision, Outcome, Priority, Request, Settings, Shedder, Target, Waiter};
use criterion::{Criterion, criterion_group, criterion_main};

const TARGET: Duration = Duration::from_millis(200);

struct Nobody;

impl Waiter for Nobody {
    fn wake(self, _: Decision) -> Result<(), Decision> {
        Ok(())
    }
}

fn free_slot(criterion: &mut Criterion) {
    let shedder = Shedder::new(Settings::new(Target::p95(TARGET)));
    let pass = |turn: &mut u32| {
        // Latencies differ, or the gate would have less to write.
        *turn = (*turn + 1) % 64;
        match shedder.admit(Duration::ZERO, black_box(Request::default()), || Nobody) {
            Admission::Decided(Ok(permit)) => shedder.complete(
                Duration::from_micros((40_000 + 50 * *turn).into()),
                permit,
                Outcome::Success,
            ),
            other => panic!("{other:?}"),
        }
    };
    pass(&mut 0);
    shedder.tick(TARGET / 4);
    let (mut turn, is_done) = (0, AtomicBool::new(false));
    criterion.bench_function("admit and complete", |bencher| bencher.iter(|| pass(&mut turn)));
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut turn = 0;
            while !is_done.load(Relaxed) {
                pass(&mut turn);
            }
        });
        criterion
            .bench_function("the same beside a second thread", |bencher| bencher.iter(|| pass(&mut turn)));
        is_done.store(true, Relaxed);
    });
}

fn refusal(criterion: &mut Criterion) {
    let shedder = Shedder::new(Settings::new(Target::p95(TARGET)));
    let admit =
        |now, priority| shedder.admit(now, black_box(Request { priority, ..Request::default() }), || Nobody);
    // One answer, and then a flood that is never answered.
    if let Admission::Decided(Ok(permit)) = admit(Duration::ZERO, Priority::Normal) {
        shedder.complete(TARGET / 5, permit, Outcome::Success);
    }
    let mut now = TARGET / 5;
    while now < 5 * TARGET {
        now += shedder.settings().tick();
        shedder.tick(now);
        (0..100).for_each(|_| drop(admit(now, Priority::Normal)));
    }
    criterion.bench_function("refuse in overload", |bencher| {
        bencher.iter(|| assert!(matches!(admit(now, Priority::Low), Admission::Decided(Err(_)))));
    });
}

criterion_group!(benches, free_slot, refusal);
criterion_main!(benches);
