//! Picks the gates for a canary, and compares them with the rest.
//!
//! Requests are not independent, so a figure's uncertainty is taken from its spread between windows of time or between
//! gates, whichever says less.

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Canary;
use crate::heartbeat::{Heartbeat, MIN_WINDOWS, Window};

/// The verdict is taken again at each window, so it needs a wide margin.
const SIGMAS: f64 = 3.0;
/// Less than these is not worth a rollback: of goodput, of latency in targets, and of the rate served.
const TOLERATED_GOODPUT: f64 = 0.01;
const TOLERATED_LATENCY: f64 = 0.1;
const TOLERATED_RATE: f64 = 0.2;
/// A canary whose latency is this many times the live bundle's counts as slower, even inside the target.
const SLOWER: f64 = 1.5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comparison {
    pub canary: Canary,
    /// Of the live bundle, and of the canary.
    pub gates: [usize; 2],
    pub goodput: Option<Difference>,
    pub latency: Option<Difference>,
    pub refused: Option<Difference>,
    /// The rate served inside the target, over each gate's own before the trial. If a gate does not know that, it is
    /// over the mean of the live bundle's gates.
    pub served: Option<Difference>,
    /// Why it should be rolled back.
    pub worse: Option<String>,
    /// Or else why the figures cannot show that it is no worse.
    pub inconclusive: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Difference {
    pub live: f64,
    pub canary: f64,
    /// Three standard errors of the difference.
    pub margin: f64,
}

impl Canary {
    /// Whether the gate called `name` runs it.
    pub fn includes(&self, name: &str) -> bool {
        draw(name, self.number) <= self.cut
    }
}

/// The same in every release, and different for each bundle.
fn draw(gate: &str, bundle: u32) -> u32 {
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

impl Window {
    /// What the shadow's refusals would have left, if the rest had been served as they were. What the live bundle
    /// refused was never served, so the shadow gets no credit for admitting it.
    fn of_shadow(&self) -> Option<Self> {
        let refused = self.shadow_refused?;
        let kept = if refused > self.refused { (1.0 - refused).max(0.0) / (1.0 - self.refused) } else { 1.0 };
        Some(Self {
            goodput: kept * self.goodput,
            refused,
            shadow_refused: None,
            latency: None,
            served: None,
        })
    }
}

impl Difference {
    /// Whether the canary's figure is over the live one by more than the margin and `tolerated`.
    fn is_higher(&self, tolerated: f64) -> bool {
        self.canary - self.live > self.margin + tolerated
    }

    fn is_lower(&self, tolerated: f64) -> bool {
        self.live - self.canary > self.margin + tolerated
    }

    fn over(self, unit: f64) -> Self {
        Self { live: self.live / unit, canary: self.canary / unit, margin: self.margin / unit }
    }
}

impl Comparison {
    pub fn of(canary: Canary, gates: &[Heartbeat]) -> Self {
        let gates = gates.iter().filter(|gate| gate.trial == Some(canary.number));
        let before = |gate: &Heartbeat| gate.served_before.filter(|&rate| rate > 0.0);
        let knows_before = gates.clone().all(|gate| gate.windows.is_empty() || before(gate).is_some());
        let windows = |is_chosen| {
            gates.clone().filter(move |gate| gate.is_chosen == is_chosen).map(|gate| {
                let unit = before(gate).filter(|_| knows_before).unwrap_or(1.0);
                let scaled =
                    |window: &Window| Window { served: window.served.map(|rate| rate / unit), ..*window };
                gate.windows.iter().map(scaled).collect::<Vec<_>>()
            })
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
        let mut comparison = Self {
            canary,
            gates: arms.each_ref().map(Vec::len),
            goodput: compare(|window| Some(window.goodput)),
            latency: compare(|window| window.latency),
            refused: compare(|window| Some(window.refused)),
            served: compare(|window| window.served)
                .filter(|own| own.live > 0.0)
                .map(|own| if knows_before { own } else { own.over(own.live) }),
            worse: None,
            inconclusive: None,
        };
        let rejection = gates
            .filter(|gate| gate.is_chosen)
            .find_map(|gate| Some(format!("{} rejects it: {}", gate.name, gate.rejected.as_ref()?)));
        comparison.worse = rejection.or_else(|| comparison.why_worse(knows_before));
        comparison.inconclusive = comparison.why_inconclusive().filter(|_| comparison.worse.is_none());
        comparison
    }

    fn why_worse(&self, knows_before: bool) -> Option<String> {
        if let Some(own) = self.goodput.filter(|own| own.is_lower(TOLERATED_GOODPUT)) {
            return Some(format!(
                "its goodput is {:.1}%, against {:.1}%",
                100.0 * own.canary,
                100.0 * own.live
            ));
        }
        // Using more of the target is no fault.
        let is_late =
            |own: &Difference| Difference { live: own.live.max(1.0), ..*own }.is_higher(TOLERATED_LATENCY);
        if let Some(own) = self.latency.filter(is_late) {
            return Some(format!("its latency is {:.2} targets, against {:.2}", own.canary, own.live));
        }
        // Clients that wait for each answer send less to a slow gate, so its share of goodput can look perfect.
        let has_fallen =
            |own: &Difference| Difference { live: own.live.min(1.0), ..*own }.is_lower(TOLERATED_RATE);
        let (own, times) =
            self.served.filter(|own| knows_before && has_fallen(own)).zip(self.times_slower())?;
        Some(format!(
            "it is {times:.1} times as slow, and serves {:.0}% as many requests as before, against {:.0}%",
            100.0 * own.canary,
            100.0 * own.live
        ))
    }

    fn why_inconclusive(&self) -> Option<String> {
        let Some(refused) = self.refused else {
            return Some("each side needs ten seconds of traffic".into());
        };
        let refuses_less = refused.is_lower(TOLERATED_GOODPUT);
        Some(match (self.served, self.times_slower()) {
            _ if self.canary.is_shadow && refuses_less => {
                "it admits requests that the live bundle refuses, and only a canary shows what they cost"
                    .into()
            }
            _ if self.canary.is_shadow => {
                "it refuses no more than the live bundle, but only a canary shows its queueing and latency"
                    .into()
            }
            (None, _) => {
                "one side serves nothing inside the target, or its gates are too old to say how much".into()
            }
            (Some(own), _) if own.is_lower(TOLERATED_RATE * own.live) => format!(
                "it serves {:.0}% fewer requests, so the shares are of different loads",
                100.0 * (1.0 - own.canary / own.live)
            ),
            (_, Some(times)) => {
                format!("it is {times:.1} times as slow, which this load may not yet turn into refusals")
            }
            _ if refuses_less && refused.canary < TOLERATED_GOODPUT => {
                "it refuses next to nothing where the live bundle does, so a quota may be missing".into()
            }
            _ => return None,
        })
    }

    /// A difference of under a hundredth of the target is noise, whatever its ratio.
    fn times_slower(&self) -> Option<f64> {
        let is_slower = |own: &Difference| own.is_higher(((SLOWER - 1.0) * own.live).max(0.01));
        self.latency.filter(is_slower).map(|own| own.canary / own.live)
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
    use crate::heartbeat::WINDOWS_KEPT;

    /// Ten gates, each with a level of its own, of which two run a canary that loses `loss` of goodput.
    fn is_ever_worse(seed: u64, loss: f64, slower: f64) -> bool {
        let (mut rng, canary) =
            (fastrand::Rng::with_seed(seed), Canary { number: 1, cut: 0, is_shadow: false });
        let mut gates: Vec<Heartbeat> = (0..10)
            .map(|index| Heartbeat {
                trial: Some(1),
                is_chosen: index < 2,
                served_before: Some(90.0),
                ..Heartbeat::default()
            })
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
                    served: Some(100.0 * goodput),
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

    /// A gate whose windows are all alike, and in which all that is admitted is served inside the target.
    fn steady(
        is_chosen: bool,
        refused: f64,
        latency: f64,
        served: f64,
        served_before: Option<f64>,
    ) -> Heartbeat {
        let window = Window {
            goodput: 1.0 - refused,
            refused,
            shadow_refused: None,
            latency: Some(latency),
            served: Some(served),
        };
        Heartbeat {
            trial: Some(1),
            is_chosen,
            windows: vec![window; 9],
            served_before,
            ..Heartbeat::default()
        }
    }

    #[test]
    fn a_better_share_of_goodput_does_not_pass_a_canary_that_is_slow_or_serves_less() {
        let live = steady(false, 0.23, 0.05, 90.0, Some(90.0));
        for (canary, worse, inconclusive) in [
            (steady(true, 0.0, 0.3, 20.0, Some(90.0)), Some("serves 22% as many"), None),
            (steady(true, 0.0, 0.3, 20.0, None), None, Some("78% fewer")),
            (steady(true, 0.23, 0.05, 20.0, Some(90.0)), None, Some("78% fewer")),
            (steady(true, 0.0, 0.3, 117.0, Some(90.0)), None, Some("6.0 times as slow")),
            (steady(true, 0.0, 0.05, 117.0, Some(90.0)), None, Some("a quota may be missing")),
            // A gate that has always had less traffic, and a policy that refuses less at no cost.
            (steady(true, 0.23, 0.05, 20.0, Some(20.0)), None, None),
            (steady(true, 0.1, 0.05, 105.0, Some(90.0)), None, None),
        ] {
            let found =
                Comparison::of(Canary { number: 1, cut: 0, is_shadow: false }, &[live.clone(), canary]);
            for (reason, words) in [(&found.worse, worse), (&found.inconclusive, inconclusive)] {
                assert_eq!(reason.is_some(), words.is_some(), "{found:?}");
                assert!(reason.iter().zip(words).all(|(reason, words)| reason.contains(words)), "{found:?}");
            }
        }
    }

    #[test]
    fn a_shadow_gets_no_credit_for_requests_that_were_never_served() {
        let mut gate = steady(true, 0.23, 0.05, 90.0, None);
        gate.windows.iter_mut().for_each(|window| window.shadow_refused = Some(0.0));
        let found = Comparison::of(Canary { number: 1, cut: 0, is_shadow: true }, &[gate]);
        let goodput = found.goodput.unwrap();
        assert!(goodput.canary == goodput.live && found.inconclusive.unwrap().contains("only a canary"));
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
