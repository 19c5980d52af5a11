//! Picks the gates for a canary, and compares them with the rest.
//!
//! Requests are not independent, so a figure's uncertainty is taken from its spread between windows of time or between
//! gates, whichever says less.

use std::time::Duration;

use alse_gate::Score;
use alse_store::Format;
use anyhow::ensure;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Canary;

pub const WINDOW: Duration = Duration::from_secs(2);
const WINDOWS_KEPT: usize = 60;
const MIN_WINDOWS: usize = 5;
/// The verdict is taken again at each window, so it needs a wide margin.
const SIGMAS: f64 = 3.0;
/// Less than this is not worth a rollback: of goodput, and of latency in targets.
const TOLERATED: [f64; 2] = [0.01, 0.1];

/// What a gate says of itself.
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
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// Shares of the requests offered: served inside the target, and refused.
    pub goodput: f64,
    pub refused: f64,
    pub shadow_refused: Option<f64>,
    /// At the target's percentile, over the target.
    pub latency: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comparison {
    pub canary: Canary,
    /// Of the live bundle, and of the canary.
    pub gates: [usize; 2],
    pub goodput: Option<Difference>,
    pub latency: Option<Difference>,
    pub refused: Option<Difference>,
    /// Why it should be rolled back.
    pub worse: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Difference {
    pub live: f64,
    pub canary: f64,
    /// Three standard errors of the difference.
    pub margin: f64,
}

impl Format for Heartbeat {
    const VERSION: u64 = 1;
}

/// The same in every release, and different for each bundle.
pub fn draw(gate: &str, bundle: u32) -> u32 {
    let digest = Sha256::new().chain_update(bundle.to_le_bytes()).chain_update(gate).finalize();
    u32::from_le_bytes([0, 1, 2, 3].map(|index| digest[index]))
}

/// The draw that takes in `share` of `gates`, and how many that is.
pub(crate) fn cut<'a>(
    gates: impl Iterator<Item = &'a str>,
    bundle: u32,
    share: f64,
    is_shadow: bool,
) -> anyhow::Result<(u32, usize)> {
    let mut draws: Vec<u32> = gates.map(|gate| draw(gate, bundle)).collect();
    draws.sort_unstable();
    ensure!(share > 0.0 && share <= 1.0, "the canary's share must be over 0, and at most 100%");
    let count = ((share * draws.len() as f64).round() as usize).max(1);
    let needed = count + usize::from(!is_shadow);
    ensure!(
        needed <= draws.len(),
        "that needs {needed} gates, to compare with, and {} are running",
        draws.len()
    );
    Ok((if count == draws.len() { u32::MAX } else { draws[count - 1] }, count))
}

impl Heartbeat {
    /// A window with no request says nothing.
    pub fn add_window(&mut self, [before, after]: [&Score; 2], target: Duration, quantile: f64) {
        let offered = (after.offered - before.offered) as f64;
        if offered == 0.0 {
            return;
        }
        let gained = |(&micros, &count): (&u64, &u64)| {
            (
                micros as f64 / target.as_micros() as f64,
                (count - before.latencies.get(&micros).unwrap_or(&0)) as f64,
            )
        };
        let latencies: Vec<(f64, f64)> =
            after.latencies.iter().map(gained).filter(|&(_, count)| count > 0.0).collect();
        let within = |most: f64| {
            latencies.iter().filter(|&&(latency, _)| latency <= most).map(|(_, count)| count).sum::<f64>()
        };
        let shadow_refused = after
            .shadow_refused
            .map(|refused| refused.saturating_sub(before.shadow_refused.unwrap_or(0)) as f64 / offered);
        self.windows.drain(..self.windows.len().saturating_sub(WINDOWS_KEPT - 1));
        self.windows.push(Window {
            goodput: (within(1.0) / offered).min(1.0),
            refused: (after.refused - before.refused) as f64 / offered,
            shadow_refused,
            latency: latencies
                .iter()
                .map(|&(latency, _)| latency)
                .find(|&latency| within(latency) >= quantile * within(f64::INFINITY)),
        });
    }
}

impl Window {
    /// What the shadow's refusals would have left, if the rest had been served as they were.
    fn of_shadow(&self) -> Option<Self> {
        let refused = self.shadow_refused?;
        let in_time = if self.refused < 1.0 { self.goodput / (1.0 - self.refused) } else { 1.0 };
        Some(Self {
            goodput: in_time.min(1.0) * (1.0 - refused),
            refused,
            shadow_refused: None,
            latency: None,
        })
    }
}

impl Comparison {
    pub fn of(canary: Canary, gates: &[Heartbeat]) -> Self {
        let gates = gates.iter().filter(|gate| gate.trial == Some(canary.number));
        let windows = |is_chosen| {
            gates.clone().filter(move |gate| gate.is_chosen == is_chosen).map(|gate| gate.windows.clone())
        };
        let arms: [Vec<Vec<Window>>; 2] = match canary.is_shadow {
            true => [
                windows(true).collect(),
                windows(true).map(|own| own.iter().filter_map(Window::of_shadow).collect()).collect(),
            ],
            false => [windows(false).collect(), windows(true).collect()],
        };
        let compare = |figure: fn(&Window) -> Option<f64>| {
            let [(live, live_variance), (canary, canary_variance)] =
                [estimate(&arms[0], figure)?, estimate(&arms[1], figure)?];
            Some(Difference { live, canary, margin: SIGMAS * (live_variance + canary_variance).sqrt() })
        };
        let (goodput, latency) = (compare(|window| Some(window.goodput)), compare(|window| window.latency));
        let rejection = gates
            .clone()
            .filter(|gate| gate.is_chosen)
            .find_map(|gate| Some(format!("{} rejects it: {}", gate.name, gate.rejected.as_ref()?)));
        let loses_goodput = goodput.filter(|own| own.live - own.canary > own.margin + TOLERATED[0]);
        // Using more of the target is no fault.
        let is_late = latency.filter(|own| own.canary - own.live.max(1.0) > own.margin + TOLERATED[1]);
        let worse = rejection
            .or(loses_goodput.map(|own| {
                format!("its goodput is {:.1}%, against {:.1}%", 100.0 * own.canary, 100.0 * own.live)
            }))
            .or(is_late
                .map(|own| format!("its latency is {:.2} targets, against {:.2}", own.canary, own.live)));
        Self {
            canary,
            gates: arms.each_ref().map(Vec::len),
            goodput,
            latency,
            refused: compare(|window| Some(window.refused)),
            worse,
        }
    }
}

/// The mean over gates, and its variance. None until there are enough windows.
fn estimate(gates: &[Vec<Window>], figure: fn(&Window) -> Option<f64>) -> Option<(f64, f64)> {
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let variance_of_mean = |values: &[f64]| {
        let (middle, count) = (mean(values), values.len() as f64);
        values.iter().map(|value| (value - middle).powi(2)).sum::<f64>() / (count - 1.0).max(1.0) / count
    };
    let by_gate: Vec<Vec<f64>> = gates
        .iter()
        .map(|windows| windows.iter().filter_map(figure).collect())
        .filter(|values: &Vec<f64>| values.len() >= MIN_WINDOWS)
        .collect();
    let means: Vec<f64> = by_gate.iter().map(|values| mean(values)).collect();
    (!means.is_empty())
        .then(|| (mean(&means), variance_of_mean(&means).max(variance_of_mean(&by_gate.concat()))))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten gates, each with a level of its own, of which two run a canary that loses `loss` of goodput.
    fn is_ever_worse(seed: u64, loss: f64, slower: f64) -> bool {
        let (mut rng, canary) =
            (fastrand::Rng::with_seed(seed), Canary { number: 1, cut: 0, is_shadow: false });
        let mut gates: Vec<Heartbeat> = (0..10)
            .map(|index| Heartbeat { trial: Some(1), is_chosen: index < 2, ..Heartbeat::default() })
            .collect();
        let levels: Vec<f64> = gates.iter().map(|_| 0.85 + 0.02 * rng.f64()).collect();
        (0..WINDOWS_KEPT).any(|_| {
            for (gate, level) in gates.iter_mut().zip(&levels) {
                let (loss, slower) = if gate.is_chosen { (loss, slower) } else { (0.0, 1.0) };
                let goodput = level + 0.1 * rng.f64() - loss;
                gate.windows.push(Window {
                    goodput,
                    refused: 1.0 - goodput,
                    shadow_refused: None,
                    latency: Some(slower * (0.3 + 0.2 * rng.f64())),
                });
            }
            Comparison::of(canary, &gates).worse.is_some()
        })
    }

    #[test]
    fn an_equal_canary_stays_and_one_that_loses_goodput_or_misses_the_target_goes() {
        let count = |loss, slower| (0..200).filter(|&seed| is_ever_worse(seed, loss, slower)).count();
        assert!(count(0.0, 1.0) <= 4 && count(0.0, 2.0) <= 4, "{}", count(0.0, 1.0));
        assert_eq!([count(0.08, 1.0), count(0.0, 4.0)], [200, 200]);
    }

    #[test]
    fn a_canary_gets_exactly_its_share_of_gates_and_leaves_one_to_compare_with() {
        let names: Vec<String> = (0..20).map(|index| format!("gate-{index}")).collect();
        let (most, count) = cut(names.iter().map(String::as_str), 7, 0.15, false).unwrap();
        assert_eq!([count, names.iter().filter(|name| draw(name, 7) <= most).count()], [3, 3]);
        assert!(
            cut(["only"].into_iter(), 7, 0.5, false).is_err()
                && cut(["only"].into_iter(), 7, 0.5, true).is_ok()
        );
    }
}
