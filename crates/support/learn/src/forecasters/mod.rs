//! Networks as members of the forecast ensemble, all on one training loop.

mod networks;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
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
    /// The steps that a thread is taking for it.
    lesson: Option<JoinHandle<anyhow::Result<Weights>>>,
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

    /// Each series gets a copy of its own, which trains on a thread beside it. Each lesson takes effect when the
    /// next is due, however soon it was done, so a run repeats exactly.
    pub fn in_step(self) -> Plugin {
        let (part, copy) = (self.part, move || Self {
            published: self.published.load_full().into(),
            ..Self::new(self.part, self.seed)
        });
        Plugin {
            part,
            make: Arc::new(move || Box::new(Handle { model: copy().into(), trains: true, lesson: None })),
        }
    }

    /// All series share it, and only give it examples.
    pub fn shared(self: &Arc<Self>) -> Plugin {
        let model = Arc::clone(self);
        Plugin {
            part: self.part,
            make: Arc::new(move || {
                Box::new(Handle { model: Arc::clone(&model), trains: false, lesson: None })
            }),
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
                if model.claim_lesson() {
                    model.publish(model.learn(&model.draw_lesson(), 1.0));
                }
                drop(model);
                std::thread::sleep((REST * began.elapsed()).max(Duration::from_millis(100)));
            }
        });
        model.shared()
    }

    /// Takes a few steps, at this share of the usual rate.
    pub fn train_batch(&self, pace: f64) -> anyhow::Result<()> {
        self.published.store(Some(self.learn(&self.draw_lesson(), pace)?.into()));
        Ok(())
    }

    fn draw_lesson(&self) -> Vec<Example> {
        let ((_, rng), (examples, _)) = (&mut *self.training.lock(), &*self.examples.lock());
        let count = if examples.is_empty() { 0 } else { LESSON * BATCH };
        (0..count).map(|_| examples[rng.usize(..examples.len())].clone()).collect()
    }

    /// If so, its steps are no longer owed.
    fn claim_lesson(&self) -> bool {
        let (examples, owed) = &mut *self.examples.lock();
        let is_due = examples.len() >= MIN_EXAMPLES && *owed >= LESSON as f64;
        if is_due {
            *owed -= LESSON as f64;
        }
        is_due
    }

    fn learn(&self, lesson: &[Example], pace: f64) -> anyhow::Result<Weights> {
        let (trained, rng) = &mut *self.training.lock();
        let dropped = if self.part == Part::Perceptron { 0.25 } else { 0.05 };
        let (threshold, gain) = ((dropped * f32::from(u16::MAX)) as u16, 1.0 / (1.0 - dropped));
        for batch in lesson.chunks(BATCH) {
            let mut thinned = batch.iter().map(|example| &*example.input).collect::<Vec<_>>().concat();
            let mut draws = vec![[0; 2]; thinned.len()];
            rng.fill(draws.as_flattened_mut());
            for (value, draw) in thinned.iter_mut().zip(draws) {
                *value *= gain * f32::from(u16::from_le_bytes(draw) >= threshold);
            }
            let input = rows(thinned, batch[0].input.len())?;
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
        let trained = trained.as_mut().context("there is no example")?;
        trained.settle(SETTLING)?;
        Ok(trained.average.copy()?)
    }

    /// After a lesson that failed, the network says what it last did, and the ensemble judges it by that.
    fn publish(&self, learned: anyhow::Result<Weights>) {
        match learned {
            Ok(weights) => self.published.store(Some(weights.into())),
            Err(error) => tracing::warn!(%error, "a training step failed"),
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
        if self.trains && self.model.claim_lesson() {
            if let Some(last) = self.lesson.take() {
                self.model.publish(last.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            let (model, examples) = (Arc::clone(&self.model), self.model.draw_lesson());
            self.lesson = Some(std::thread::spawn(move || model.learn(&examples, 1.0)));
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
