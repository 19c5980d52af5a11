//! What a gate says of itself in etcd.
//!
//! A heartbeat expires in seconds, and gates of several releases read each other's. So it changes as a message does:
//! fields are added with defaults, none is changed, and the version stays.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use alse_gate::Score;
use alse_shed::Target;
use alse_store::Format;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub const WINDOW: Duration = Duration::from_secs(2);
pub(crate) const WINDOWS_KEPT: usize = 60;
pub(crate) const MIN_WINDOWS: usize = 5;
const WINDOWS_BEFORE_TRIAL: usize = 15;
/// Every gate writes its settings again and again, so a long list is cut short.
const MAX_SETTINGS_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub name: String,
    /// The bundle in force, and why it could not take the one that it should.
    pub bundle: u32,
    pub rejected: Option<String>,
    /// The canary that the windows are of, and whether this gate runs it.
    pub trial: Option<u32>,
    pub is_chosen: bool,
    pub windows: Vec<Window>,
    /// [`Window::served`] in the time before the trial.
    pub served_before: Option<f64>,
    /// None from a gate of the first release.
    pub observed: Option<Observed>,
    /// Set by the reader, in place of all but the name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<String>,
}

/// What a gate has acted on, as [digests](digest). Numbers and revisions would repeat after etcd has lost its data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Observed {
    /// Of the rollout together with its bundles.
    pub rollout: String,
    /// Of the group's baseline, which a gate with its own does not use.
    pub baseline: Option<String>,
    pub has_own_baseline: bool,
    /// Those in force, by id.
    pub overrides: BTreeMap<String, String>,
    /// While it runs its own file.
    pub own_settings: Option<OwnSettings>,
}

/// What a bundle would replace, with one setting a line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OwnSettings {
    pub lines: Vec<String>,
    /// How many more there are.
    pub omitted: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// Shares of the requests offered: served inside the target, and refused.
    pub goodput: f64,
    pub refused: f64,
    pub shadow_refused: Option<f64>,
    /// At the target's percentile, over the target.
    pub latency: Option<f64>,
    /// Requests a second that were served inside the target.
    pub served: Option<f64>,
}

/// Cuts a gate's running totals into windows.
pub struct Recorder {
    trial: Option<u32>,
    /// When the open window began, and the totals then.
    opened: (Instant, Score),
    windows: VecDeque<Window>,
    served_before: VecDeque<f64>,
}

impl Format for Heartbeat {
    const VERSION: u64 = 1;
}

/// It must be the same in every release.
pub fn digest(record: &impl Serialize) -> String {
    let hash = Sha256::digest(serde_json::to_vec(record).expect("a record is plain data"));
    hash[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

impl OwnSettings {
    pub fn new(mut lines: Vec<String>) -> Self {
        let (all, mut bytes) = (lines.len(), 0);
        lines.retain(|line| {
            bytes += line.len();
            bytes <= MAX_SETTINGS_BYTES
        });
        Self { omitted: all - lines.len(), lines }
    }
}

impl Recorder {
    pub fn new(now: Instant, score: Score) -> Self {
        Self { trial: None, opened: (now, score), windows: VecDeque::new(), served_before: VecDeque::new() }
    }

    /// Closes the open window if it is long enough, or drops all windows if the trial has changed.
    pub fn record(&mut self, now: Instant, score: Score, trial: Option<u32>, target: Target) {
        let (began, before) = &self.opened;
        if trial != self.trial {
            self.windows.clear();
        } else if now - *began < WINDOW {
            return;
        } else {
            match (Window::between([before, &score], now - *began, target), trial) {
                (Some(window), Some(_)) => push_bounded(&mut self.windows, window, WINDOWS_KEPT),
                (Some(Window { served: Some(served), .. }), None) => {
                    push_bounded(&mut self.served_before, served, WINDOWS_BEFORE_TRIAL);
                }
                // The window stays open, so that a stall lowers its rate.
                (None, Some(_)) if !self.windows.is_empty() => return,
                _ => {}
            }
        }
        (self.trial, self.opened) = (trial, (now, score));
    }

    pub fn windows(&self) -> Vec<Window> {
        self.windows.iter().copied().collect()
    }

    /// The median. None outside a trial, so that a heartbeat is not written again for each change of it.
    pub fn served_before(&self) -> Option<f64> {
        let mut rates = Vec::from(self.served_before.clone());
        rates.sort_by(f64::total_cmp);
        (self.trial.is_some() && rates.len() >= MIN_WINDOWS).then(|| rates[rates.len() / 2])
    }
}

fn push_bounded<T>(items: &mut VecDeque<T>, item: T, max: usize) {
    items.drain(..items.len().saturating_sub(max - 1));
    items.push_back(item);
}

impl Window {
    /// A time with no request says nothing.
    fn between([before, after]: [&Score; 2], time: Duration, target: Target) -> Option<Self> {
        let offered = after.offered.saturating_sub(before.offered) as f64;
        let gained = |(&micros, &count): (&u64, &u64)| {
            (
                micros as f64 / target.latency.as_micros() as f64,
                count.saturating_sub(*before.latencies.get(&micros).unwrap_or(&0)) as f64,
            )
        };
        let latencies: Vec<(f64, f64)> =
            after.latencies.iter().map(gained).filter(|&(_, count)| count > 0.0).collect();
        let within = |most: f64| {
            latencies.iter().filter(|&&(latency, _)| latency <= most).map(|(_, count)| count).sum::<f64>()
        };
        (offered > 0.0).then(|| Self {
            goodput: (within(1.0) / offered).min(1.0),
            refused: after.refused.saturating_sub(before.refused) as f64 / offered,
            shadow_refused: after
                .shadow_refused
                .map(|refused| refused.saturating_sub(before.shadow_refused.unwrap_or(0)) as f64 / offered),
            latency: latencies
                .iter()
                .map(|&(latency, _)| latency)
                .find(|&latency| within(latency) >= target.percentile.quantile() * within(f64::INFINITY)),
            served: Some(within(1.0) / time.as_secs_f64()),
        })
    }
}

#[cfg(test)]
mod tests {
    use alse_shed::Percentile;

    use super::*;

    #[test]
    fn a_trial_is_set_against_the_rate_before_it_and_a_stall_lowers_its_own() {
        let target = Target { percentile: Percentile::P95, latency: Duration::from_secs(1) };
        let score =
            |served| Score { offered: served, latencies: [(1_000, served)].into(), ..Score::default() };
        let start = Instant::now();
        let mut recorder = Recorder::new(start, score(0));
        for window in 1..=5 {
            recorder.record(start + window * WINDOW, score(200 * u64::from(window)), None, target);
        }
        assert_eq!(recorder.served_before(), None);
        for (window, served) in [(5, 1_000), (6, 1_040), (7, 1_040), (8, 1_080)] {
            recorder.record(start + window * WINDOW, score(served), Some(1), target);
        }
        let rates: Vec<_> = recorder.windows().iter().map(|window| window.served).collect();
        assert_eq!((recorder.served_before(), rates), (Some(100.0), vec![Some(20.0), Some(10.0)]));
    }

    #[test]
    fn a_long_list_of_settings_is_cut_short_and_says_by_how_much() {
        let settings = OwnSettings::new(vec!["x".repeat(1 << 10); 20]);
        assert_eq!([settings.lines.len(), settings.omitted], [16, 4]);
    }
}
