//! Trains the DQN with each of five seeds, and judges it beside the other engines on services that it has not seen.
//! `cargo run --release -p alse-learn --example engines [EPISODES [SEEDS]]`

use std::time::Instant;

use alse_learn::dqn;
use alse_shed::engine::{Action, ByValue, Decider, Engine, Observation};
use alse_sim::valued::{Case, Known, Score};

const CASES: u64 = 100;

/// Also times each choice.
struct Timed(dqn::Policy, Vec<f64>);

impl Engine for Timed {
    fn choose(&mut self, seen: &Observation) -> Option<Vec<Action>> {
        let began = Instant::now();
        let actions = self.0.choose(seen);
        self.1.push(began.elapsed().as_secs_f64());
        actions
    }

    fn needs_fallback(&self) -> bool {
        true
    }
}

fn main() -> anyhow::Result<()> {
    let argument = |index, usual| std::env::args().nth(index).map_or(Ok(usual), |text| text.parse::<usize>());
    let cases: Vec<Case> = (0..CASES).map(|seed| Case::draw(seed, &Known::default())).collect();
    let judge = |name: &str, run: &mut dyn FnMut(&Case) -> Score| {
        let figures = |Score { reward, late, report }| {
            let handed_back = report
                .controls
                .iter()
                .filter(|control| matches!(control, Decider::Unfamiliar | Decider::Outperformed))
                .count();
            [reward, 100.0 * late, 100.0 * handed_back as f64 / report.controls.len().max(1) as f64]
        };
        let [reward, late, back] = cases
            .iter()
            .map(run)
            .map(figures)
            .fold([0.0; 3], |sums, own| [0, 1, 2].map(|index| sums[index] + own[index] / CASES as f64));
        println!("| {name} | {reward:.4} | {late:.3}% | {back:.1}% |");
    };
    println!("| Engine | Reward | Late | Handed back |\n|---|---|---|---|");
    judge("PI with priorities", &mut |case| {
        let mut case = case.clone();
        case.scenario.shedder.brownout_stages = 0;
        case.run(None)
    });
    judge("PI with priorities and brownout", &mut |case| case.run(None));
    judge("Value for cost", &mut |case| case.run(Some(&mut ByValue)));
    println!("| An oracle | {:.4} | | |", cases.iter().map(Case::bound).sum::<f64>() / CASES as f64);
    for seed in 1..=argument(2, 5)? as u64 {
        let began = Instant::now();
        let mut policy = Timed(
            dqn::train(seed, argument(1, dqn::DEFAULT_EPISODES)?, &Known::default(), Vec::new(), || {})?,
            Vec::new(),
        );
        judge(&format!("DQN, seed {seed}, trained in {:.0?}", began.elapsed()), &mut |case| {
            case.run(Some(&mut policy))
        });
        policy.1.sort_by(f64::total_cmp);
        eprintln!(
            "A choice takes {:.0} µs at the 99th percentile.",
            1e6 * policy.1[policy.1.len() * 99 / 100]
        );
    }
    Ok(())
}
