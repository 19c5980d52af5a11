//! Random services whose requests differ in value and in cost, for training and judging engines.

use std::ops::Range;

use alse_shed::Priority;
use alse_shed::engine::{Action, Class, ClassChoices, ClassValues, Engine, MAX_CLASSES, Variant};
use rand::{Rng, SeedableRng, rngs::SmallRng};

use crate::{Clients, Fate, Phase, Report, Scenario, Work};

const NAMES: [&str; MAX_CLASSES] = ["0", "1", "2", "3", "4", "5", "6", "7"];
const TARGET: f64 = 1.0;
const PHASES: usize = 6;
const PHASE_SECONDS: f64 = 30.0;
const WARM_UP: f64 = 10.0;
const LOADS: Range<f64> = 0.7..4.0;

/// What is known of the service to train for. The rest is drawn.
#[derive(Clone, Debug, Default)]
pub struct Known {
    pub worth: Option<ClassValues>,
    /// Demand over capacity, at each step of its history.
    pub loads: Vec<f64>,
    /// Its latency with no queue, over the target.
    pub idle_latency: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct Case {
    pub worth: ClassValues,
    pub scenario: Scenario,
}

pub struct Score {
    /// Value delivered less penalties, over the value offered.
    pub reward: f64,
    /// Of the requests offered.
    pub late: f64,
    pub report: Report,
}

impl Case {
    /// Priorities follow value, as somebody who sets them by hand would have it.
    pub fn draw(seed: u64, known: &Known) -> Self {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let spread =
            |rng: &mut SmallRng, range: Range<f64>| rng.random_range(range.start.ln()..range.end.ln()).exp();
        let worth = known.worth.clone().unwrap_or_else(|| {
            let class = |rng: &mut SmallRng| {
                let value = spread(rng, 1.0..20.0);
                Class {
                    value,
                    degraded_value: rng.random_bool(0.5).then(|| value * rng.random_range(0.3..0.9)),
                }
            };
            ClassValues {
                classes: (0..rng.random_range(3..=6)).map(|_| class(rng)).collect(),
                penalty: spread(rng, 2.0..20.0),
            }
        });
        let costs: Vec<f64> = worth.classes.iter().map(|_| spread(rng, 1.0..10.0)).collect();
        // The slowest class takes about half as long again at its 95th percentile.
        let slowest = known.idle_latency.map_or(0.25, |idle| (idle / 1.5).clamp(0.1, 0.5))
            * spread(rng, 0.7..1.4)
            * TARGET;
        let (scale, workers) =
            (slowest / costs.iter().copied().fold(0.0, f64::max), spread(rng, 8.0..40.0) as u32);
        let kind = |(index, class): (usize, &Class)| {
            let rank = worth.classes.iter().filter(|other| other.value > class.value).count();
            let priorities = [Priority::High, Priority::Normal, Priority::Low];
            Clients {
                class: Some(index as u8),
                priority: priorities[rank * priorities.len() / worth.classes.len()],
                brownout: class.degraded_value.map_or(1.0, |_| rng.random_range(0.2..0.8)),
                ..Clients::new(NAMES[index], spread(rng, 1.0..5.0), Work::around(scale * costs[index]))
            }
        };
        let kinds: Vec<Clients> = worth.classes.iter().enumerate().map(kind).collect();

        let busy: Vec<usize> =
            (0..known.loads.len()).filter(|&step| known.loads[step] > LOADS.start).collect();
        let start = (!busy.is_empty()).then(|| busy[rng.random_range(0..busy.len())]);
        let loads: Vec<f64> = (0..PHASES)
            .map(|phase| {
                start.map_or_else(
                    || spread(rng, LOADS),
                    |start| known.loads[(start + phase) % known.loads.len()].clamp(0.05, 10.0),
                )
            })
            .collect();
        let phase = |(seconds, load): (f64, f64)| {
            let mix: Vec<Clients> = kinds
                .iter()
                .map(|kind| Clients { rate: kind.rate * spread(rng, 0.6..1.6), ..kind.clone() })
                .collect();
            let demand: f64 = mix.iter().map(|kind| kind.rate * kind.work.mean()).sum();
            Phase { seconds, workers, clients: mix }
                .with(|kind| kind.rate *= load * f64::from(workers) / demand)
        };
        let phases: Vec<Phase> = [(WARM_UP, 0.5)]
            .into_iter()
            .chain(loads.into_iter().map(|load| (PHASE_SECONDS, load)))
            .map(phase)
            .collect();
        let mut scenario = Scenario { seed, ..Scenario::new(TARGET, phases) };
        scenario.shedder.brownout_stages = 1;
        Self { worth, scenario }
    }

    /// The reward of an oracle that fills every worker with the densest work, and is never late.
    pub fn bound(&self) -> f64 {
        let [mut delivered, mut offered] = [0.0; 2];
        for Phase { seconds, workers, clients } in &self.scenario.phases {
            let offer = |(kind, class): (&Clients, &Class)| {
                let form = |cost: f64, value: f64| Variant {
                    load: kind.rate * cost * kind.work.mean(),
                    value: kind.rate * seconds * value,
                };
                ClassChoices {
                    full: form(1.0, class.value),
                    degraded: class.degraded_value.map(|value| form(kind.brownout, value)),
                    action: Action::Serve,
                }
            };
            let mut steps: Vec<Variant> = clients
                .iter()
                .zip(&self.worth.classes)
                .map(offer)
                .flat_map(|offer| offer.steps().collect::<Vec<_>>())
                .map(|(_, form)| form)
                .collect();
            steps.sort_by(|a, b| b.density().total_cmp(&a.density()));
            let mut room = f64::from(*workers);
            for Variant { load, value } in steps {
                (delivered, offered, room) =
                    (delivered + value * (room / load).clamp(0.0, 1.0), offered + value, room - load);
            }
        }
        delivered / offered
    }

    /// With no engine, the PI controller sheds by priority.
    pub fn run(&self, engine: Option<&mut dyn Engine>) -> Score {
        let report = match engine {
            Some(engine) => self.scenario.run_steered(self.worth.clone(), engine),
            None => self.scenario.run(),
        };
        let (mut offered, mut delivered, mut late) = (0.0, 0.0, 0.0);
        for attempt in &report.attempts {
            let class = self.worth.classes[usize::from(attempt.clients.as_bytes()[0] - b'0')];
            offered += class.value;
            match attempt.fate {
                Fate::Served if attempt.ended - attempt.sent > TARGET => late += 1.0,
                Fate::Served => {
                    delivered += class.degraded_value.filter(|_| attempt.stage > 0).unwrap_or(class.value)
                }
                _ => {}
            }
        }
        Score {
            reward: (delivered - self.worth.penalty * late) / offered,
            late: late / report.attempts.len() as f64,
            report,
        }
    }
}
