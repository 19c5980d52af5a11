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
            let mut rows: Vec<Row> = (self.examples.iter().zip(&mut left))
                .map(|((bins, _, weight), left)| Row {
                    bins,
                    sums: [weight * left.clamp(-HUBER, HUBER), *weight],
                    left,
                })
                .collect();
            let histograms = histograms(&rows, &seen);
            Node::grow(&mut rows, histograms, &seen, DEPTH)
        };
        self.trees = (0..TREES).map(grow).collect();
    }
}

/// The weighted pull on the prediction, and the weight.
type Sums = [f32; 2];
type Histogram = [Sums; BINS];

struct Row<'a> {
    bins: &'a [u8],
    sums: Sums,
    /// What the trees so far have not explained.
    left: &'a mut f32,
}

fn plus(one: Sums, other: Sums) -> Sums {
    [one[0] + other[0], one[1] + other[1]]
}

fn histograms(rows: &[Row], inputs: &[usize]) -> Vec<Histogram> {
    let mut histograms = vec![[[0.0; 2]; BINS]; inputs.len()];
    for &Row { bins, sums, .. } in rows {
        for (histogram, &input) in histograms.iter_mut().zip(inputs) {
            let bin = &mut histogram[usize::from(bins[input])];
            *bin = plus(*bin, sums);
        }
    }
    histograms
}

/// The input and the bin at which a split explains the most.
fn best_split(histograms: &[Histogram], inputs: &[usize], [pull, weight]: Sums) -> Option<(usize, u8)> {
    let (mut best, mut most) = (None, 0.0);
    for (histogram, &input) in histograms.iter().zip(inputs) {
        let mut under = [0.0; 2];
        for (bin, &sums) in histogram.iter().enumerate() {
            under = plus(under, sums);
            let over = [pull - under[0], weight - under[1]];
            let gain = under[0] * under[0] / under[1] + over[0] * over[0] / over[1];
            if gain >= most && under[1] >= MIN_LEAF && over[1] >= MIN_LEAF {
                (best, most) = (Some((input, bin as u8)), gain);
            }
        }
    }
    best
}

impl Node {
    /// Also takes what it explains off each row. `own` are the rows' histograms, which a leaf does not need.
    fn grow(rows: &mut [Row], mut own: Vec<Histogram>, inputs: &[usize], depth: usize) -> Self {
        let total = rows.iter().fold([0.0, 1e-9], |total, row| plus(total, row.sums));
        let Some((input, bin)) = (depth > 0).then(|| best_split(&own, inputs, total)).flatten() else {
            let value = LEARNING_RATE * total[0] / total[1];
            rows.iter_mut().for_each(|row| *row.left -= value);
            return Self::Leaf(value);
        };
        let mut count = 0;
        for index in 0..rows.len() {
            let is_under = rows[index].bins[input] <= bin;
            rows.swap(index, count);
            count += usize::from(is_under);
        }
        let (under, over) = rows.split_at_mut(count);

        // Only the smaller side is counted. The larger has what remains.
        let is_under_smaller = under.len() < over.len();
        let smaller =
            histograms(if is_under_smaller { under } else { over }, if depth > 1 { inputs } else { &[] });
        for (all, part) in own.as_flattened_mut().iter_mut().zip(smaller.as_flattened()) {
            *all = [all[0] - part[0], all[1] - part[1]];
        }
        let sides =
            if is_under_smaller { [(under, smaller), (over, own)] } else { [(under, own), (over, smaller)] };
        Self::Split {
            input,
            bin,
            branches: sides.map(|(rows, own)| Self::grow(rows, own, inputs, depth - 1)).into(),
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
