//! Gradient-boosted trees under a Huber loss, fitted afresh as examples gather. Inputs must be standardised.

use std::collections::VecDeque;

use crate::learner::{Example, Learner};

const MIN_EXAMPLES: usize = 200;
const MAX_EXAMPLES: usize = 6_000;
const REFIT_SHARE: f64 = 0.1;
const TREES: usize = 90;
const DEPTH: usize = 5;
const LEARNING_RATE: f32 = 0.09;
const HUBER: f32 = 0.5;
/// In examples of the usual weight.
const MIN_LEAF: f32 = 16.0;
/// Each tree sees one input in this many.
const INPUT_STRIDE: usize = 4;
const BINS: usize = 24;

#[derive(Debug, Default)]
pub(crate) struct Trees {
    /// Each with its inputs in bins.
    examples: VecDeque<(Box<[u8]>, f32, f32)>,
    new_examples: usize,
    trees: Vec<Node>,
}

#[derive(Debug)]
enum Node {
    Leaf(f32),
    /// The first branch is for inputs in this bin or under it.
    Split {
        input: usize,
        bin: u8,
        branches: Box<[Node; 2]>,
    },
}

impl Learner for Trees {
    fn learn(&mut self, Example { input, outcome, weight }: Example) {
        let is_full = self.examples.len() == MAX_EXAMPLES;
        self.examples.pop_front_if(|_| is_full);
        self.examples.push_back((binned(&input), outcome, weight));
        self.new_examples += 1;
        if self.new_examples >= MIN_EXAMPLES.max((REFIT_SHARE * self.examples.len() as f64) as usize) {
            self.new_examples = 0;
            self.fit(input.len());
        }
    }

    fn predict(&self, input: &[f32]) -> Option<f32> {
        let bins = binned(input);
        (!self.trees.is_empty()).then(|| self.trees.iter().map(|tree| tree.value(&bins)).sum())
    }
}

/// Bins are finer near the mean, where most inputs are.
fn binned(input: &[f32]) -> Box<[u8]> {
    input
        .iter()
        .map(|value| {
            (BINS as f32 / 2.0 * (1.0 + value / (1.0 + value * value).sqrt())).min(BINS as f32 - 1.0) as u8
        })
        .collect()
}

impl Trees {
    fn fit(&mut self, inputs: usize) {
        let mut left: Vec<f32> = self.examples.iter().map(|&(_, outcome, _)| outcome).collect();
        let grow = |tree: usize| {
            // A multiplicative hash, so that each tree gets its own mix of inputs.
            let seen: Vec<usize> = (0..inputs)
                .filter(|input| {
                    (((input + 1) * (tree + 1)).wrapping_mul(0x9e37_79b9) >> 16).is_multiple_of(INPUT_STRIDE)
                })
                .collect();
            let rows = self.examples.iter().zip(&left).map(|((bins, _, weight), left)| Row {
                bins,
                weight: *weight,
                pull: weight * left.clamp(-HUBER, HUBER),
            });
            let node = Node::grow(rows.collect(), &seen, DEPTH);
            left.iter_mut().zip(&self.examples).for_each(|(left, (bins, ..))| *left -= node.value(bins));
            node
        };
        self.trees = (0..TREES).map(grow).collect();
    }
}

struct Row<'a> {
    bins: &'a [u8],
    weight: f32,
    pull: f32,
}

impl Node {
    fn grow(rows: Vec<Row>, inputs: &[usize], depth: usize) -> Self {
        let (pull, weight) =
            rows.iter().fold((0.0, 1e-9), |(pull, weight), row| (pull + row.pull, weight + row.weight));
        let leaf = Self::Leaf(LEARNING_RATE * pull / weight);
        if depth == 0 || weight < 2.0 * MIN_LEAF {
            return leaf;
        }
        let mut sums = vec![[[0.0f32; 2]; BINS]; inputs.len()];
        for row in &rows {
            for (sums, &input) in sums.iter_mut().zip(inputs) {
                let sum = &mut sums[usize::from(row.bins[input])];
                *sum = [sum[0] + row.pull, sum[1] + row.weight];
            }
        }
        let splits = sums.iter().zip(inputs).flat_map(|(sums, &input)| {
            let under = sums.iter().scan([0.0; 2], |under: &mut [f32; 2], sum| {
                *under = [under[0] + sum[0], under[1] + sum[1]];
                Some(*under)
            });
            let fair = (0..).zip(under).filter(move |(_, under)| under[1].min(weight - under[1]) >= MIN_LEAF);
            fair.map(move |(bin, under)| {
                (under[0].powi(2) / under[1] + (pull - under[0]).powi(2) / (weight - under[1]), input, bin)
            })
        });
        let Some((_, input, bin)) = splits.max_by(|a, b| a.0.total_cmp(&b.0)) else { return leaf };
        let sides: (Vec<Row>, Vec<Row>) = rows.into_iter().partition(|row| row.bins[input] <= bin);
        Self::Split {
            input,
            bin,
            branches: <[_; 2]>::from(sides).map(|rows| Self::grow(rows, inputs, depth - 1)).into(),
        }
    }

    fn value(&self, bins: &[u8]) -> f32 {
        match self {
            Self::Leaf(value) => *value,
            Self::Split { input, bin, branches } => branches[usize::from(bins[*input] > *bin)].value(bins),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_learn_a_rule_that_no_line_fits() {
        let (mut trees, rule) =
            (
                Trees::default(),
                |input: &[f32]| if input[1].abs() > 0.8 && input[5] > 0.0 { 1.0 } else { 0.0 },
            );
        let input = |row: usize| {
            (1..=8)
                .map(|column| 2.0 * ((row * row + 3) as f64 * f64::from(column).sqrt() * 0.37).sin() as f32)
                .collect::<Vec<_>>()
        };
        (0..1_500).for_each(|row| {
            trees.learn(Example { outcome: rule(&input(row)), input: input(row).into(), weight: 1.0 })
        });
        let error: f32 =
            (2_000..2_200).map(|row| (trees.predict(&input(row)).unwrap() - rule(&input(row))).abs()).sum();
        assert!(error / 200.0 < 0.22, "{}", error / 200.0);
    }
}
