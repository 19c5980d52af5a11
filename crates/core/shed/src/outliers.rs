//! Ejects a replica that answers much worse than its peers, and probes it back in.
//!
//! An answer is bad if it is a failure, or is both over the target and several times the peers' mean latency. Each
//! replica has a CUSUM of the log-likelihood ratio between "as bad as its peers, with a margin" and "clearly worse".
//! A fault that all replicas share raises the peers' share of bad answers too, and so ejects nobody.

use std::time::Duration;

/// In answers. The short window sees a shared fault begin, and the long one is steady when bad answers are few.
const SHORT_WINDOW: u32 = 20;
const LONG_WINDOW: u32 = 200;
/// Five failures in a row reach it, if the peers have none.
const EJECT_AT: f64 = 11.5;
/// Probes end an ejection, or renew it, by moving the score this far: five good ones, or one bad one.
const PROBE_MARGIN: f64 = 1.0;
/// A replica is as good as its peers up to `TOLERATED_SHARE + TOLERATED_RATIO * theirs` of bad answers.
const TOLERATED_SHARE: f64 = 0.02;
const TOLERATED_RATIO: f64 = 1.5;
/// An outlier spoils this share of the answers that would have been good.
const OUTLIER_SHARE: f64 = 0.2;
/// Beyond this, the peers are too bad to compare with.
const MAX_TOLERATED_SHARE: f64 = 0.9;
/// While capacity is short, a replica with fewer bad answers than this serves more than its ejection would save.
const USEFUL_UP_TO_SHARE: f64 = 0.5;
const SLOW_RATIO: f64 = 3.0;
/// In targets. One long poll must not stand for a replica's usual latency.
const MAX_COUNTED_LATENCY: f64 = 10.0;
const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const MAX_BACK_OFF: Duration = Duration::from_secs(30);
/// After this long in service, the back-off starts afresh.
const BACK_OFF_FORGOTTEN_AFTER: Duration = Duration::from_mins(1);
/// Probes go one at a time, unless one takes this long.
const MAX_PROBE_WAIT: Duration = Duration::from_secs(3);

/// One request to a replica.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub sent_at: Duration,
    /// To the first byte. None if that says nothing of the replica, as for a stream.
    pub latency: Option<Duration>,
    pub target: Duration,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Answered,
    Failed,
    /// The client left before the answer, so the latency is at least the sample's.
    Abandoned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Ejected { back_off: Duration },
    Returned,
}

/// What is known of one replica's answers.
#[derive(Clone, Copy, Debug, Default)]
pub struct OutlierDetector {
    /// The share of bad answers over each window.
    bad_shares: [f64; 2],
    mean_seconds: Option<f64>,
    answers: u32,
    score: f64,
    /// When the last slow request that counted was sent.
    last_slow: Option<Duration>,
    /// Set while it is ejected.
    next_probe: Option<Duration>,
    /// When it was last ejected or returned. Requests from before say nothing new.
    changed_at: Duration,
    back_off: Duration,
    penalty: Penalty,
}

/// Failed requests, each fading over the time that an answer would have taken.
#[derive(Clone, Copy, Debug, Default)]
struct Penalty {
    requests: f64,
    as_of: Duration,
    fade_seconds: f64,
}

/// The other replicas that are up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Peers {
    bad_share: f64,
    mean_seconds: Option<f64>,
    allow_ejection: bool,
    lack_capacity: bool,
}

impl Peers {
    /// At most `max_ejected` of the replicas may be ejected, as a share. Any share over 0 allows one, but never the last.
    pub fn of(others: &[OutlierDetector], max_ejected: f64, lack_capacity: bool) -> Self {
        let serving = || others.iter().filter(|other| !other.is_ejected());
        let ejected = others.len() - serving().count();
        Self {
            // With nobody to take over, it is no worse than the rest.
            bad_share: low_median(serving().map(|other| other.bad_shares[0].max(other.bad_shares[1])))
                .unwrap_or(1.0),
            mean_seconds: low_median(serving().filter_map(|other| other.mean_seconds)),
            allow_ejection: max_ejected > 0.0
                && (ejected == 0 || (ejected + 1) as f64 <= max_ejected * (others.len() + 1) as f64),
            lack_capacity,
        }
    }

    /// How far a good and a bad answer move a score. None if no replica could be told to be worse.
    fn steps(&self) -> Option<(f64, f64)> {
        let normal = TOLERATED_SHARE + TOLERATED_RATIO * self.bad_share;
        let outlying = normal + OUTLIER_SHARE * (1.0 - normal);
        (normal < MAX_TOLERATED_SHARE).then(|| ((1.0 - OUTLIER_SHARE).ln(), (outlying / normal).ln()))
    }
}

/// Just under the median, so that it is a good replica's value if about half are good.
fn low_median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    let index = values.len().checked_sub(1)?.saturating_sub(1) / 2;
    Some(*values.select_nth_unstable_by(index, f64::total_cmp).1)
}

impl OutlierDetector {
    pub fn is_ejected(&self) -> bool {
        self.next_probe.is_some()
    }

    /// Whether this ejected replica is to get the request at hand.
    pub fn take_probe(&mut self, now: Duration) -> bool {
        self.next_probe.as_mut().filter(|due| now >= **due).map(|due| *due = now + MAX_PROBE_WAIT).is_some()
    }

    /// What to add to its requests in flight. Without it, a replica that fails at once would look idle.
    pub fn penalty(&self, now: Duration) -> f64 {
        self.penalty.at(now).round()
    }

    /// Records the usual sample, a good one of a replica under no suspicion. False if it needs [`record`](Self::record).
    pub fn record_if_usual(&mut self, sample: Sample) -> bool {
        let is_usual = self.score == 0.0
            && sample.ending == Ending::Answered
            && sample.latency.is_none_or(|latency| latency <= sample.target);
        if is_usual {
            self.update_means(sample, false);
        }
        is_usual
    }

    pub fn record(&mut self, now: Duration, sample: Sample, peers: Peers) -> Option<Change> {
        if sample.ending == Ending::Failed {
            let fade_seconds = peers.mean_seconds.unwrap_or(sample.target.as_secs_f64());
            self.penalty = Penalty { requests: self.penalty.at(now) + 1.0, as_of: now, fade_seconds };
        }
        if sample.sent_at < self.changed_at {
            return None;
        }
        self.next_probe = self.next_probe.map(|_| now);
        let unusual = peers.mean_seconds.map(|mean| Duration::from_secs_f64(SLOW_RATIO * mean));
        let slow_from = match unusual {
            // A client that gives up inside the target has been failed all the same.
            Some(unusual) if sample.ending == Ending::Abandoned => unusual,
            unusual => sample.target.max(unusual.unwrap_or_default()),
        };
        let is_slow = sample.latency.is_some_and(|latency| latency > slow_from);
        if sample.ending == Ending::Abandoned && !is_slow {
            return None;
        }
        let is_bad = is_slow || sample.ending == Ending::Failed;
        self.update_means(sample, is_bad);
        if is_slow {
            // One pause delays every request in flight, so those that were sent together count as one.
            if self.last_slow.is_some_and(|last| last.abs_diff(sample.sent_at) < slow_from) {
                return None;
            }
            self.last_slow = Some(sample.sent_at);
        }
        let Some((good, bad)) = peers.steps() else {
            self.score = 0.0;
            return self.is_ejected().then(|| self.bring_back(now));
        };
        self.score = (self.score + if is_bad { bad } else { good }).max(0.0);
        let may_eject = peers.allow_ejection && !(peers.lack_capacity && self.is_useful());
        match self.is_ejected() {
            true if self.score >= EJECT_AT + PROBE_MARGIN => Some(self.eject(now)),
            true if self.score <= EJECT_AT - PROBE_MARGIN => Some(self.bring_back(now)),
            false if self.score >= EJECT_AT && may_eject => Some(self.eject(now)),
            true => None,
            false => {
                self.score = self.score.min(EJECT_AT);
                None
            }
        }
    }

    /// For when capacity has run short: ends the ejection of a replica that still gives mostly good answers.
    pub fn recall(&mut self, now: Duration) -> Option<Change> {
        (self.is_ejected() && self.is_useful()).then(|| self.bring_back(now))
    }

    fn is_useful(&self) -> bool {
        self.bad_shares[0] < USEFUL_UP_TO_SHARE
    }

    fn update_means(&mut self, sample: Sample, is_bad: bool) {
        self.answers = LONG_WINDOW.min(self.answers + 1);
        let windows = [SHORT_WINDOW.min(self.answers), self.answers].map(f64::from);
        for (share, window) in self.bad_shares.iter_mut().zip(windows) {
            *share += (f64::from(is_bad) - *share) / window;
        }
        if let Some(latency) = sample.latency.filter(|_| sample.ending != Ending::Failed) {
            let seconds = latency.as_secs_f64().min(MAX_COUNTED_LATENCY * sample.target.as_secs_f64());
            let mean = self.mean_seconds.get_or_insert(seconds);
            *mean += (seconds - *mean) / windows[0];
        }
    }

    fn eject(&mut self, now: Duration) -> Change {
        let is_repeat = self.is_ejected() || now - self.changed_at < BACK_OFF_FORGOTTEN_AFTER;
        let doubled = if is_repeat { 2 * self.back_off } else { Duration::ZERO };
        self.back_off = doubled.clamp(FIRST_BACK_OFF, MAX_BACK_OFF);
        (self.next_probe, self.changed_at, self.score) = (Some(now + self.back_off), now, EJECT_AT);
        Change::Ejected { back_off: self.back_off }
    }

    /// Its score stays high, so a relapse ejects it at once.
    fn bring_back(&mut self, now: Duration) -> Change {
        (self.next_probe, self.changed_at) = (None, now);
        Change::Returned
    }
}

impl Penalty {
    fn at(&self, now: Duration) -> f64 {
        let age = now.saturating_sub(self.as_of).as_secs_f64();
        if age < 10.0 * self.fade_seconds { self.requests * (-age / self.fade_seconds).exp() } else { 0.0 }
    }
}
