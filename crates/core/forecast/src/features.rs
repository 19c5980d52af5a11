//! What the regressions see. Each feature is a move from one level of demand to another, so that the same
//! features serve in any space, and one that is unknown is simply no move.

use crate::calendar::HOUR;
use crate::history::{History, Move};
use crate::ring::{Ring, mean, middle};

const LAGS: i64 = 6;
const CYCLES: [usize; 2] = [3, 16];
const MAX_SCALE: f64 = 3.0;
/// Yesterday counts only this far from the last few days, so that a flood is not repeated.
const YESTERDAY_WITHIN: f64 = 0.3;
/// Noise, as a share of the usual change from step to step.
const NOISE: f64 = 0.7;

struct Features<'a> {
    history: &'a History,
    last: f64,
    noise: f64,
    moves: Vec<Move>,
}

pub(crate) fn moves(history: &History, last: f64) -> Vec<Move> {
    let change = |step: i64| Some((history.values.get(step)? - history.values.get(step - 1)?).abs());
    let lately = mean((history.now - 11..=history.now).filter_map(change)).unwrap_or(0.0);
    let noise = (NOISE * lately.max(history.usual_change)).max(1e-30);
    let mut features = Features { history, last, noise, moves: Vec::with_capacity(96) };
    features.add_lags();
    features.add_seasons();
    features.add_calibrated_seasons();
    features.add_consensus();
    features.add_edges();
    features.add_short_cycles();
    features.moves
}

impl Features<'_> {
    /// Adds the moves from the last value to each of `levels`.
    fn towards(&mut self, levels: impl IntoIterator<Item = Option<f64>>) {
        self.moves.extend(levels.into_iter().map(|level| level.map(|level| (self.last, level))));
    }

    fn add_lags(&mut self) {
        let (&History { now, ref values, ref outcomes, levels, .. }, last, noise) =
            (self.history, self.last, self.noise);
        self.towards((1..=LAGS).map(|lag| values.get(now - lag)));
        self.towards(levels.map(Some));
        self.towards([Some(0.9 * last), outcomes.get(now)]);
        // Falls back to a usual level differ from rises to it, as after a spike.
        for span in [3, 7, 15, 31] {
            let usual = middle(values.range(now + 1 - span, now));
            self.towards([usual, usual.map(|usual| usual.min(last))]);
        }
        let latest = || values.range(now - 4 * self.history.horizon().min(30), now);
        self.towards([latest().reduce(f64::min), latest().reduce(f64::max)]);
        // A small wiggle is noise and reverts, where a large jump may be real.
        let near =
            [values.get(now - 1), values.get(now - 2), Some(levels[0]), Some(levels[1]), Some(levels[2])];
        self.towards(near.map(|level| level.map(|level| level.clamp(last - noise, last + noise))));
    }

    fn add_seasons(&mut self) {
        let History { slot, slot_ahead, ref seasons, ref by_wall_clock, ref settings, .. } = *self.history;
        let (horizon, last, noise) = (self.history.horizon().min(30), self.last, self.noise);
        for profile in [&seasons.lately, &seasons.daily, &seasons.like_days, &seasons.weekly] {
            let ahead = profile.get(slot_ahead);
            let around = |slot: i64, reach: i64| profile.mean(slot - reach, slot + reach);
            self.towards([ahead]);
            self.moves.extend([
                profile.get(slot).zip(ahead),
                profile.mean(slot - horizon, slot - 1).zip(ahead),
                profile.mean(slot - 4 * horizon, slot).zip(ahead),
                around(slot_ahead, 1).zip(ahead),
                around(slot, seasons.reach).zip(around(slot_ahead, seasons.reach)),
            ]);
        }
        self.towards([seasons.daily.get(slot_ahead).map(|level| level.clamp(last - noise, last + noise))]);
        self.moves.extend([slot, slot_ahead].map(|slot| {
            let (usual, yesterday) = (seasons.lately.get(slot)?, by_wall_clock.get(slot - settings.day())?);
            Some((usual, yesterday.clamp(usual * (1.0 - YESTERDAY_WITHIN), usual * (1.0 + YESTERDAY_WITHIN))))
        }));
    }

    /// The season, shifted or scaled by how far demand has lately stood from it.
    fn add_calibrated_seasons(&mut self) {
        let History { now, slot, slot_ahead, ref seasons, ref outcomes, .. } = *self.history;
        let spans = [
            (&seasons.lately, 5),
            (&seasons.lately, 31),
            (&seasons.daily, 9),
            (&seasons.daily, 31),
            (&seasons.like_days, 5),
        ];
        let levels = spans.map(|(profile, span)| {
            let pairs = || (0..span).filter_map(|ago| outcomes.get(now - ago).zip(profile.get(slot - ago)));
            let shift = middle(pairs().map(|(seen, usual)| seen - usual));
            let scale = middle(
                pairs().filter(|&(_, usual)| usual > 0.0).map(|(seen, usual)| (seen / usual).min(MAX_SCALE)),
            );
            let ahead = profile.get(slot_ahead);
            [
                ahead.zip(shift).map(|(ahead, shift)| (ahead + shift).max(0.0)),
                ahead.zip(scale).map(|(ahead, scale)| ahead * scale),
            ]
        });
        self.towards(levels.into_iter().flatten());
        self.towards([middle(levels.into_iter().flatten().flatten())]);
    }

    fn add_consensus(&mut self) {
        let levels = self.moves.iter().flatten().filter(|&&(from, _)| from == self.last).map(|&(_, to)| to);
        self.towards([middle(levels)]);
    }

    /// A sharp edge in the season stands out of the noise and deserves more trust than a slope does. While
    /// it passes, the last value deserves less.
    fn add_edges(&mut self) {
        let (&History { slot, slot_ahead, ref seasons, levels, .. }, last, noise) =
            (self.history, self.last, self.noise);
        for profile in [&seasons.lately, &seasons.like_days] {
            let edge = |(usual, ahead): (f64, f64)| {
                let trust = 1.0 / (1.0 + (3.0 * noise / (ahead - usual)).powi(2));
                let passing: f64 =
                    profile.range(slot - 1, slot + 1).map(|beside| (beside - usual).abs()).sum();
                let doubt = passing / (passing + 6.0 * noise);
                let trusted = |from: f64, to: f64| Some((from, from + trust * (to - from)));
                let doubted = Some((ahead, (ahead + doubt * (last - usual)).max(0.0)));
                [trusted(usual, ahead), trusted(last, ahead), trusted(last, levels[2]), doubted]
            };
            self.moves.extend(profile.get(slot).zip(profile.get(slot_ahead)).map(edge).unwrap_or_default());
        }
    }

    fn add_short_cycles(&mut self) {
        let history = self.history;
        for cycle in [Some(history.settings.steps(HOUR)), history.cycle] {
            for count in CYCLES {
                for (from, starts) in
                    [(history.levels[1], &history.past_levels), (self.last, &history.values)]
                {
                    let change = cycle.and_then(|cycle| usual_move(history, cycle, count, starts));
                    self.moves.push(change.map(|change| (from, (from + change).max(0.0))));
                }
            }
        }
    }
}

/// How far the outcome at the horizon was from `starts`, at this point in the last `count` cycles.
fn usual_move(history: &History, cycle: i64, count: usize, starts: &Ring) -> Option<f64> {
    let horizon = history.horizon();
    let earlier = ((horizon + cycle - 1) / cycle..).take(count).map(|ago| history.now - ago * cycle);
    middle(earlier.filter_map(|step| Some(history.outcomes.get(step + horizon)? - starts.get(step)?)))
}
