//! Stacking: learners predict the ensemble's own error from all that it saw, and that is taken off.
//!
//! The correction is scaled by how well it has lately matched the errors, so a useless one fades out.

use std::collections::VecDeque;
use std::f64::consts::TAU;

use crate::calendar::{DAY, HOUR};
use crate::ensemble::Combined;
use crate::history::History;
use crate::learner::Learner;
use crate::pending::{PendingQueries, Query};
use crate::ring::Ring;
use crate::trees::Trees;
use crate::{Part, Settings};

/// In predicted sizes.
const WORST_ERROR: f64 = 4.0;
const SCORED_ERROR: f64 = 1.5;
const MEMORY_DAYS: f64 = 7.0;
/// Added to the sum of squares, so that a few corrections earn no trust.
const DOUBT: f64 = 3.0;
/// Learners are better now than over the week that they are judged by.
const LENIENCE: f64 = 3.0;
const MIN_SPREAD: f64 = 0.05;

#[derive(Debug)]
pub(crate) struct Correction {
    learners: Vec<Box<dyn Learner>>,
    queries: PendingQueries,
    said: VecDeque<f64>,
    errors: Ring,
    /// Each input's mean and mean square, and how many they are of.
    moments: (Vec<[f64; 2]>, f64),
    /// Fading sums of correction times error, and of correction squared.
    agreement: [f64; 2],
}

impl Correction {
    pub fn new(settings: &Settings) -> Option<Self> {
        let plugins = settings
            .plugins
            .iter()
            .filter(|plugin| plugin.part == Part::Perceptron)
            .map(|plugin| (plugin.make)());
        let learners: Vec<_> =
            plugins.chain(settings.has(Part::Trees).then(|| Box::new(Trees::default()) as _)).collect();
        let (queries, said, moments, agreement) = Default::default();
        (!learners.is_empty()).then(|| Self {
            learners,
            queries,
            said,
            errors: Ring::new(2 * settings.day() + 2 * settings.horizon as i64 + 8),
            moments,
            agreement,
        })
    }

    /// `scale` is the size of error to expect.
    pub fn step(&mut self, history: &History, combined: Option<&mut Combined>, scale: Option<f64>) {
        let (answer, is_due) = (self.queries.answer(history), self.said.len() == history.settings.horizon);
        let said = self.said.pop_front_if(|_| is_due).unwrap_or(0.0);
        self.errors.set(
            history.now,
            answer.as_ref().map(|(example, _)| f64::from(example.outcome).clamp(-WORST_ERROR, WORST_ERROR)),
        );
        if let Some((example, is_kept)) = answer {
            let (kept, weight) =
                (1.0 - 1.0 / (MEMORY_DAYS * history.settings.day() as f64), f64::from(example.weight));
            let error = said + (f64::from(example.outcome) - said).clamp(-SCORED_ERROR, SCORED_ERROR);
            self.agreement = [
                kept * self.agreement[0] + weight * said * error,
                kept * self.agreement[1] + weight * said * said,
            ];
            self.learners.iter_mut().filter(|_| is_kept).for_each(|learner| learner.learn(example.clone()));
        }
        let (mut query, mut correction) = (None, 0.0);
        if let Some((combined, scale)) = combined.zip(scale).filter(|_| !history.moves.is_empty()) {
            let input = self.standardised(self.input(history, combined, scale), history);
            let predictions = self
                .learners
                .iter()
                .filter_map(|learner| learner.predict(&input))
                .filter(|prediction| prediction.is_finite());
            correction = crate::ring::mean(predictions.map(f64::from)).unwrap_or(0.0);
            query = Some(Query { input: input.into(), origin: combined.value, scale });
            let trust = (LENIENCE * self.agreement[0] / (self.agreement[1] + DOUBT)).clamp(0.0, 1.0);
            combined.value = (combined.value + trust * correction * scale).max(0.0);
        }
        self.queries.ask(query);
        self.said.push_back(correction);
    }

    fn input(&self, history: &History, combined: &Combined, scale: f64) -> Vec<f64> {
        let (&History { now, slot, usual_change, levels, ref settings, .. }, last) =
            (history, history.last().unwrap_or(combined.value));
        let others = combined
            .members
            .iter()
            .copied()
            .chain([Some(last)])
            .map(|other| other.map(|other| other - combined.value));
        let changes = others.chain(history.moves.iter().map(|step| step.map(|(from, to)| to - from)));
        let (horizon, day) = (history.horizon(), settings.day());
        let cycle = |steps: i64| (horizon + steps - 1) / steps * steps - horizon;
        let lags = [
            0,
            1,
            2,
            3,
            cycle(settings.steps(HOUR)),
            cycle(day),
            cycle(day) + day,
            cycle(day) - 1,
            cycle(day) + 1,
        ];
        let clock = [DAY, HOUR, HOUR / 2]
            .map(|period| (TAU * (slot * settings.seconds()) as f64 / period as f64).sin_cos());
        let ratio = |over: f64, under: f64| ((over + 1e-30) / (under + 1e-30) + 0.05).ln().min(5.0);
        (changes.map(|change| change.map_or(0.0, |change| (change / scale).clamp(-1e6, 1e6).asinh())))
            .chain(lags.map(|ago| self.errors.get(now - ago).unwrap_or(0.0)))
            .chain(clock.into_iter().flat_map(<[f64; 2]>::from))
            .chain([3.0 * ratio(last, levels[3]), ratio(scale, usual_change)])
            .collect()
    }

    fn standardised(&mut self, input: Vec<f64>, history: &History) -> Vec<f32> {
        let (moments, count) = &mut self.moments;
        *count = (*count + 1.0).min(MEMORY_DAYS * history.settings.day() as f64);
        moments.resize(input.len(), [0.0; 2]);
        let each = input.into_iter().zip(moments).map(|(value, [mean, square])| {
            (*mean, *square) =
                (*mean + (value - *mean) / *count, *square + (value * value - *square) / *count);
            ((value - *mean) / ((*square - *mean * *mean).max(0.0).sqrt() + MIN_SPREAD)).clamp(-6.0, 6.0)
                as f32
        });
        each.collect()
    }
}
