//! Waits for a response's head, and meanwhile keeps a slow client from passing for a slow service.

use std::pin::Pin;
use std::time::Duration;

use alse_gate::{CLIENT_CHECKS, Slot};
use tokio::time::{Instant, Sleep};

use crate::failure::Failure;
use crate::upload::UploadWatch;

pub(crate) struct Supervision {
    /// Not counting time spent waiting for the client. None for a stream, which may stay quiet.
    pub timeout: Option<Duration>,
    pub is_grpc: bool,
    pub upload: UploadWatch,
}

impl Supervision {
    /// While an upload stalls, its request holds no slot. It is timed only for what the service took.
    pub async fn await_head<T>(
        &self,
        mut exchange: Pin<&mut impl Future<Output = Result<T, Failure>>>,
        slot: &mut Slot,
        mut timer: Pin<&mut Sleep>,
    ) -> Result<T, Failure> {
        let (target, started) = (slot.target(), Instant::now());
        let (mut now, mut progress, mut is_suspended, mut discounted) =
            (started, self.upload.progress(), false, Duration::ZERO);
        loop {
            // Uploads that have stalled for long may be many, so they are checked less often.
            let wait = if progress.is_open {
                (progress.stalled() / 4).clamp(target / CLIENT_CHECKS, target)
            } else {
                target
            };
            timer.as_mut().reset(now + self.timeout.map_or(wait, |timeout| timeout.min(wait)));
            let answer = tokio::select! {
                biased;
                answer = &mut exchange => Some(answer),
                () = &mut timer => None,
            };
            progress = self.upload.progress();
            let stalled = progress.stalled();
            if let Some(answer) = answer {
                // A service that answers before the upload ends was not waiting for it.
                match (is_suspended, progress.is_open) {
                    (true, _) => slot.blame_client(),
                    (false, false) => slot.discount(stalled - discounted),
                    (false, true) => {}
                }
                return answer.map_err(|failure| progress.breakage.map_or(failure, Failure::BadUpload));
            }

            now = Instant::now();
            if self.timeout.is_some_and(|timeout| now - started >= timeout + stalled) {
                return Err(Failure::TimedOut);
            }
            if is_suspended && !progress.is_open {
                (is_suspended, discounted) = (false, stalled);
                slot.resume();
            } else if !is_suspended && progress.is_open && stalled > target / CLIENT_CHECKS / 2 {
                is_suspended = true;
                if !slot.suspend() {
                    return Err(Failure::NoStreamLeft);
                }
            } else if self.is_grpc && now - started >= target {
                slot.stay_quiet();
            }
        }
    }
}
