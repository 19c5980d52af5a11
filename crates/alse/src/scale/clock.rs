//! Tells a wrong date on a line of `--stdio` from a clock that has been set.

use anyhow::{bail, ensure};
use jiff::{SignedDuration, Timestamp};

const MINUTE: SignedDuration = SignedDuration::from_mins(1);
/// A change of time is a jump if it is over this, and over three times the last one.
const MIN_JUMP: SignedDuration = SignedDuration::from_mins(5);
const MAX_GAP: SignedDuration = SignedDuration::from_hours(24);

#[derive(Default)]
pub(super) struct Clock {
    /// With the interval before it.
    last: Option<(Timestamp, SignedDuration)>,
    /// Where the line before tried to jump to.
    jump: Option<Timestamp>,
}

pub(super) struct Tick {
    /// To plan for.
    pub time: Timestamp,
    /// The time before a jump that two lines have now borne out.
    pub jumped_from: Option<Timestamp>,
}

impl Clock {
    pub fn advance(&mut self, time: Timestamp) -> anyhow::Result<Tick> {
        let Some((last, interval)) = self.last else { return Ok(self.accept(time, MINUTE, None)) };
        let ahead = time.duration_since(last);
        if ahead.abs() <= MIN_JUMP || (ahead.is_positive() && ahead <= MAX_GAP.min(interval * 3)) {
            ensure!(ahead.is_positive(), "`time` is {time}, which is not after the last, {last}");
            return Ok(self.accept(time, ahead, None));
        }
        let since_jump = self.jump.replace(time).map(|jump| time.duration_since(jump));
        if let Some(interval) = since_jump.filter(|since| since.is_positive() && *since <= MAX_GAP) {
            return Ok(self.accept(time, interval, Some(last)));
        }
        if ahead.is_negative() || ahead > MAX_GAP {
            bail!(
                "`time` is {time}, far from the last, {last}: it is accepted if the next line continues from this time"
            );
        }
        // It may be an ordinary gap, so the line still counts.
        let time = last.checked_add(interval.min(MINUTE))?;
        self.last = Some((time, interval));
        Ok(Tick { time, jumped_from: None })
    }

    fn accept(&mut self, time: Timestamp, interval: SignedDuration, jumped_from: Option<Timestamp>) -> Tick {
        *self = Self { last: Some((time, interval)), jump: None };
        Tick { time, jumped_from }
    }
}
