//! A Deep Q-Network as an engine.
//!
//! One network scores the three actions of each class, and the value of a joint choice is the sum over classes
//! (value decomposition). So the choices do not multiply, and classes learn from each other.

mod features;
mod training;

use std::path::Path;
use std::sync::Arc;

use alse_shed::engine::{Action, Engine, Observation};
use anyhow::ensure;
use candle_core::Tensor;
use serde::{Deserialize, Serialize};

use self::features::{COUNT, Features};
pub use self::training::{Trainer, train};
use crate::file;
use crate::weights::{Weights, rows};

pub const DEFAULT_EPISODES: usize = 300;
const KIND: &str = "dqn";
const ACTIONS: [Action; 3] = [Action::Serve, Action::Degrade, Action::Shed];
const HIDDEN: usize = 48;
/// How far an input may be outside what was seen in training, as a share of that range.
const FAMILIAR_WITHIN: f32 = 0.1;

#[derive(Clone)]
pub struct Policy {
    weights: Arc<Weights>,
    settings: Settings,
    seed: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Settings {
    /// Empty if it was trained over any classes.
    classes: Vec<String>,
    lowest: Features,
    highest: Features,
    steps: usize,
}

impl Policy {
    pub fn read(path: &Path, classes: &[String]) -> anyhow::Result<Self> {
        file::read(path, |kind, settings: Settings, weights| {
            ensure!(kind == KIND, "it is a {kind} model");
            ensure!(
                settings.classes.is_empty() || settings.classes == classes,
                "it is for the classes {:?}, and these are {classes:?}",
                settings.classes
            );
            scores(&weights, &[[0.0; COUNT]])?;
            Ok(Self { weights: weights.into(), settings, seed: 0 })
        })
    }

    pub fn encode(&self) -> anyhow::Result<Vec<u8>> {
        file::encode(KIND, self.seed, &self.settings, &self.weights)
    }

    fn is_familiar(&self, features: &Features) -> bool {
        let Settings { lowest, highest, .. } = &self.settings;
        (0..COUNT).all(|index| {
            let margin = FAMILIAR_WITHIN * (highest[index] - lowest[index]).max(1.0);
            (lowest[index] - margin..=highest[index] + margin).contains(&features[index])
        })
    }
}

impl Engine for Policy {
    fn choose(&mut self, seen: &Observation) -> Option<Vec<Action>> {
        let classes = Some(features::of(seen))
            .filter(|classes| classes.iter().all(|features| self.is_familiar(features)))?;
        Some(best(&self.weights, &classes).ok()?.into_iter().map(|index| ACTIONS[index]).collect())
    }

    fn needs_fallback(&self) -> bool {
        true
    }
}

fn scores(weights: &Weights, classes: &[Features]) -> candle_core::Result<Tensor> {
    let first = weights.linear("first", &rows(classes.as_flattened().into(), COUNT)?, HIDDEN)?.relu()?;
    let second = weights.linear("second", &first, HIDDEN)?.relu()?;
    // Duelling: the worth of a state is learned apart from what an action adds, which is far smaller.
    weights.head("advantage", &second, ACTIONS.len())?.broadcast_add(&weights.head("state", &second, 1)?)
}

fn best(weights: &Weights, classes: &[Features]) -> anyhow::Result<Vec<usize>> {
    let choose = |(scores, features): (Vec<f32>, &Features)| {
        ensure!(scores.iter().all(|score| score.is_finite()), "a score is not a number");
        let possible = (0..ACTIONS.len()).filter(|&index| features::allows(features, ACTIONS[index]));
        Ok(possible.max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap_or(0))
    };
    scores(weights, classes)?.to_vec2()?.into_iter().zip(classes).map(choose).collect()
}
