//! Networks as members of the forecast ensemble, all on one training loop.

mod networks;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alse_forecast::window::{FIXED, WINDOW};
use alse_forecast::{Example, Learner, Part, Plugin};
use anyhow::{Context, ensure};
use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::networks::forward;
use crate::file;
use crate::weights::{TrainedWeights, Weights, rows};

pub const MIN_EXAMPLES: usize = 300;
const MAX_EXAMPLES: usize = 30_000;
const BATCH: usize = 64;
const EXAMPLES_A_STEP: usize = 2;
/// Steps are taken this many at a time, and the average then moves by this share.
const LESSON: usize = 8;
const SETTLING: f64 = 0.08;
const RATE: f64 = 3e-3;
const DECAY: f64 = 0.3;
const BEND: f32 = 0.33;
/// In the background it rests this many times as long as it works.
const REST: u32 = 9;

/// One network, which any number of series can teach and ask.
pub struct Model {
    part: Part,
    seed: u64,
    /// With the number of steps that they are still owed.
    examples: Mutex<(Vec<Example>, f64)>,
    training: Mutex<(Option<TrainedWeights>, fastrand::Rng)>,
    published: ArcSwapOption<Weights>,
}

#[derive(Serialize, Deserialize)]
struct Settings {
    window: usize,
    examples: usize,
}

struct Handle {
    model: Arc<Model>,
    trains: bool,
}

impl Model {
    pub fn new(part: Part, seed: u64) -> Self {
        Self {
            part,
            seed,
            examples: Mutex::default(),
            training: (None, fastrand::Rng::with_seed(seed)).into(),
            published: ArcSwapOption::empty(),
        }
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        file::read(path, |kind, settings: Settings, weights| {
            let part = Part::NETWORKS
                .into_iter()
                .find(|part| part.name() == kind)
                .context("it is of an unknown kind")?;
            ensure!(settings.window == WINDOW, "it is for a window of {}", settings.window);
            forward(part, &weights, &rows(vec![0.0; 2 * WINDOW + FIXED], 2 * WINDOW + FIXED)?)?;
            Ok(Self { published: ArcSwapOption::from_pointee(weights), ..Self::new(part, 0) })
        })
    }

    pub fn encode(&self) -> anyhow::Result<Vec<u8>> {
        let weights = self.published.load_full().context("it has learned nothing")?;
        file::encode(
            self.part.name(),
            self.seed,
            &Settings { window: WINDOW, examples: self.examples() },
            &weights,
        )
    }

    pub fn examples(&self) -> usize {
        self.examples.lock().0.len()
    }

    /// Each series gets a copy of its own, which trains between its steps. So a run repeats exactly.
    pub fn in_step(self) -> Plugin {
        let (part, copy) = (self.part, move || Self {
            published: self.published.load_full().into(),
            ..Self::new(self.part, self.seed)
        });
        Plugin { part, make: Arc::new(move || Box::new(Handle { model: copy().into(), trains: true })) }
    }

    /// All series share it, and only give it examples.
    pub fn shared(self: &Arc<Self>) -> Plugin {
        let model = Arc::clone(self);
        Plugin {
            part: self.part,
            make: Arc::new(move || Box::new(Handle { model: Arc::clone(&model), trains: false })),
        }
    }

    /// A thread trains it for as long as it is in use, with a tenth of a core at most.
    pub fn in_background(self) -> Plugin {
        let model = Arc::new(self);
        let weak = Arc::downgrade(&model);
        std::thread::spawn(move || {
            let _essential = alse_telemetry::tasks::Essential("model training");
            while let Some(model) = weak.upgrade() {
                let began = Instant::now();
                model.catch_up();
                drop(model);
                std::thread::sleep((REST * began.elapsed()).max(Duration::from_millis(100)));
            }
        });
        model.shared()
    }

    /// Takes a few steps, at this share of the usual rate.
    pub fn train_batch(&self, pace: f64) -> anyhow::Result<()> {
        let (trained, rng) = &mut *self.training.lock();
        let dropped = if self.part == Part::Perceptron { 0.25 } else { 0.05 };
        for _ in 0..LESSON {
            let batch: Vec<Example> = {
                let (examples, _) = &*self.examples.lock();
                ensure!(!examples.is_empty(), "there is no example");
                (0..BATCH).map(|_| examples[rng.usize(..examples.len())].clone()).collect()
            };
            let thinned = batch
                .iter()
                .flat_map(|example| &*example.input)
                .map(|value| if rng.f32() < dropped { 0.0 } else { value / (1.0 - dropped) });
            let input = rows(thinned.collect(), batch[0].input.len())?;
            let trained = match trained {
                Some(trained) => trained,
                None => {
                    let drawn = || {
                        Weights::define(self.seed, |weights| forward(self.part, weights, &input))
                            .map(Arc::new)
                    };
                    trained.insert(TrainedWeights::new(
                        &*self.published.load_full().map_or_else(drawn, Ok)?,
                        RATE,
                        DECAY,
                    )?)
                }
            };
            let column = |of: fn(&Example) -> f32| rows(batch.iter().map(of).collect(), 1);
            let errors =
                (forward(self.part, &trained.weights, &input)? - column(|example| example.outcome)?)?;
            trained.set_rate(pace * RATE);
            trained.descend(&errors, &column(|example| example.weight)?, BEND)?;
        }
        let trained = trained.as_mut().context("it has taken no step")?;
        trained.settle(SETTLING)?;
        self.published.store(Some(trained.average.copy()?.into()));
        Ok(())
    }

    /// If it fails, the network says what it last did, and the ensemble judges it by that.
    fn catch_up(&self) {
        let mut examples = self.examples.lock();
        if examples.0.len() >= MIN_EXAMPLES && examples.1 >= LESSON as f64 {
            examples.1 -= LESSON as f64;
            drop(examples);
            if let Err(error) = self.train_batch(1.0) {
                tracing::warn!(%error, "a training step failed");
            }
        }
    }
}

impl Learner for Handle {
    fn learn(&mut self, example: Example) {
        {
            let (examples, owed) = &mut *self.model.examples.lock();
            // One of any age makes way, so that no series is pushed out by those that come after it.
            match examples.len() {
                MAX_EXAMPLES => {
                    let place =
                        fastrand::Rng::with_seed(example.outcome.to_bits().into()).usize(..MAX_EXAMPLES);
                    examples[place] = example;
                }
                _ => examples.push(example),
            }
            *owed = (*owed + 1.0 / EXAMPLES_A_STEP as f64).min(MAX_EXAMPLES as f64);
        }
        if self.trains {
            self.model.catch_up();
        }
    }

    fn predict(&self, input: &[f32]) -> Option<f32> {
        let weights = self.model.published.load_full()?;
        let output = rows(input.into(), input.len())
            .and_then(|input| forward(self.model.part, &weights, &input)?.sum_all()?.to_scalar());
        output.ok().filter(|value: &f32| value.is_finite())
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.model.part.fmt(f)
    }
}
