//! Double Q-learning from a replay buffer, against a target network.

use std::collections::VecDeque;

use alse_shed::engine::{Action, Engine, Observation};
use alse_sim::valued::{Case, Known};
use candle_core::{Device, Tensor};

use super::features::{self, COUNT, Features};
use super::{ACTIONS, Policy, Settings, best, scores};
use crate::weights::{TrainedWeights, Weights, rows};

const REPLAYED: usize = 200_000;
const BATCH: usize = 64;
/// A choice is mostly paid for within the next step or two.
const DISCOUNT: f32 = 0.5;
const RATE: f64 = 2e-3;
const BEND: f32 = 0.2;
const TARGET_EVERY: usize = 100;
/// The chance that a class gets a random action, at the start and from half way.
const EXPLORATION: [f64; 2] = [0.6, 0.12];
const STEPS_AN_EPISODE: usize = 40;
/// Cases for training are drawn from here on, so that lower seeds can judge it.
const FIRST_CASE: u64 = 1 << 32;

struct Transition {
    before: Vec<Features>,
    actions: Vec<usize>,
    reward: f32,
    after: Vec<Features>,
}

/// As an engine, it explores and remembers.
pub struct Trainer {
    trained: TrainedWeights,
    rng: fastrand::Rng,
    seed: u64,
    replay: VecDeque<Transition>,
    last: Option<(Vec<Features>, Vec<usize>)>,
    progress: f64,
    settings: Settings,
}

/// `classes` are the names of those in `known`, if it has any. `tell` hears of each episode.
pub fn train(
    seed: u64,
    episodes: usize,
    known: &Known,
    classes: Vec<String>,
    mut tell: impl FnMut(),
) -> anyhow::Result<Policy> {
    let mut trainer = Trainer::new(seed, classes)?;
    for episode in 0..episodes {
        Case::draw(FIRST_CASE | seed.wrapping_mul(1 << 20).wrapping_add(episode as u64), known)
            .run(Some(&mut trainer));
        trainer.review(STEPS_AN_EPISODE, episode as f64 / episodes as f64)?;
        tell();
    }
    trainer.finish()
}

impl Trainer {
    pub fn new(seed: u64, classes: Vec<String>) -> anyhow::Result<Self> {
        let trained = TrainedWeights::new(
            &Weights::define(seed, |weights| scores(weights, &[[0.0; COUNT]]))?,
            RATE,
            0.0,
        )?;
        let settings = Settings { classes, lowest: [f32::MAX; COUNT], highest: [f32::MIN; COUNT], steps: 0 };
        Ok(Self {
            trained,
            rng: fastrand::Rng::with_seed(seed),
            seed,
            replay: VecDeque::new(),
            last: None,
            progress: 0.0,
            settings,
        })
    }

    /// Ends an episode, and learns from all so far. `progress` goes from 0 to 1.
    pub fn review(&mut self, steps: usize, progress: f64) -> anyhow::Result<()> {
        (self.last, self.progress) = (None, progress);
        self.trained.set_rate(RATE * (1.02 - progress));
        for _ in 0..if self.replay.is_empty() { 0 } else { steps } {
            self.step()?;
            self.settings.steps += 1;
            if self.settings.steps.is_multiple_of(TARGET_EVERY) {
                self.trained.settle(1.0)?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> anyhow::Result<Policy> {
        anyhow::ensure!(
            self.settings.steps > 0,
            "the service was never near its capacity, so there was nothing to learn"
        );
        Ok(Policy { weights: self.trained.weights.copy()?.into(), settings: self.settings, seed: self.seed })
    }

    fn step(&mut self) -> anyhow::Result<()> {
        let batch: Vec<&Transition> =
            (0..BATCH).map(|_| &self.replay[self.rng.usize(..self.replay.len())]).collect();
        let all = |of: fn(&Transition) -> &Vec<Features>| {
            batch.iter().flat_map(|transition| of(transition)).copied().collect::<Vec<_>>()
        };
        let (before, after) = (all(|transition| &transition.before), all(|transition| &transition.after));

        // The learning network picks the next actions, and the target network says what they are worth.
        let (picked, worth) =
            (best(&self.trained.weights, &after)?, scores(&self.trained.average, &after)?.to_vec2::<f32>()?);
        let mut next = picked.into_iter().zip(worth).map(|(action, worth)| worth[action]);
        let targets = batch.iter().map(|transition| {
            transition.reward + DISCOUNT * next.by_ref().take(transition.after.len()).sum::<f32>()
        });

        // Sums each transition's classes, at the actions that they took.
        let mut summing = vec![0.0; BATCH * before.len() * ACTIONS.len()];
        let taken = batch
            .iter()
            .enumerate()
            .flat_map(|(row, transition)| transition.actions.iter().map(move |&action| (row, action)));
        taken.enumerate().for_each(|(class, (row, action))| {
            summing[(row * before.len() + class) * ACTIONS.len() + action] = 1.0
        });
        let totals = rows(summing, before.len() * ACTIONS.len())?
            .matmul(&scores(&self.trained.weights, &before)?.reshape(((), 1))?)?;
        let errors = (totals - rows(targets.collect(), 1)?)?;
        Ok(self.trained.descend(&errors, &Tensor::full(1f32, (BATCH, 1), &Device::Cpu)?, BEND)?)
    }
}

impl Engine for Trainer {
    fn choose(&mut self, seen: &Observation) -> Option<Vec<Action>> {
        let now = features::of(seen);
        for (index, &feature) in now.iter().flat_map(|features| features.iter().enumerate()) {
            let Settings { lowest, highest, .. } = &mut self.settings;
            (lowest[index], highest[index]) = (lowest[index].min(feature), highest[index].max(feature));
        }
        if let Some((before, actions)) = self.last.take() {
            let is_full = self.replay.len() == REPLAYED;
            self.replay.pop_front_if(|_| is_full);
            self.replay.push_back(Transition {
                before,
                actions,
                reward: (seen.reward as f32).clamp(-1.0, 2.0),
                after: now.clone(),
            });
        }
        let exploration =
            EXPLORATION[1] + (EXPLORATION[0] - EXPLORATION[1]) * (1.0 - 2.0 * self.progress).max(0.0);
        let mut actions = best(&self.trained.average, &now).ok()?;
        for (action, features) in actions.iter_mut().zip(&now) {
            let random = self.rng.usize(..ACTIONS.len());
            if self.rng.f64() < exploration && features::allows(features, ACTIONS[random]) {
                *action = random;
            }
        }
        Some(self.last.insert((now, actions)).1.iter().map(|&index| ACTIONS[index]).collect())
    }
}
