//! The latest values of a series, by absolute index.

use std::collections::VecDeque;

#[derive(Clone, Debug)]
pub(crate) struct Ring {
    /// NaN is a gap. Single precision halves the memory of weeks of history.
    values: VecDeque<f32>,
    end: i64,
    capacity: usize,
}

impl Ring {
    pub fn new(capacity: i64) -> Self {
        Self { values: VecDeque::new(), end: 0, capacity: capacity as usize }
    }

    pub fn set(&mut self, index: i64, value: Option<f64>) {
        if self.values.is_empty() || index - self.end > self.capacity as i64 {
            self.values.clear();
            self.end = index;
        }
        while self.end <= index {
            if self.values.len() == self.capacity {
                self.values.pop_front();
            }
            self.values.push_back(f32::NAN);
            self.end += 1;
        }
        if let Some(offset) = self.offset(index) {
            self.values[offset] = value.map_or(f32::NAN, |value| value as f32);
        }
    }

    #[inline]
    pub fn get(&self, index: i64) -> Option<f64> {
        self.values.get(self.offset(index)?).filter(|value| !value.is_nan()).map(|&value| value.into())
    }

    /// The values that are present from `first` to `last`.
    pub fn range(&self, first: i64, last: i64) -> impl Iterator<Item = f64> {
        (first..=last).filter_map(|index| self.get(index))
    }

    pub fn mean(&self, first: i64, last: i64) -> Option<f64> {
        mean(self.range(first, last))
    }

    #[inline]
    fn offset(&self, index: i64) -> Option<usize> {
        usize::try_from(index - self.end + self.values.len() as i64).ok()
    }
}

pub(crate) fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

/// The mean of the middle half of the first 32 values: nearly as steady as a mean, and from three values
/// on, one wild value does not move it.
pub(crate) fn middle(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut buffer = [0.0; 32];
    let len = buffer.iter_mut().zip(values).map(|(place, value)| *place = value).count();
    buffer[..len].sort_unstable_by(f64::total_cmp);
    let trimmed = (len + 1) / 4 + usize::from(len >= 5 && len % 4 != 3);
    mean(buffer[trimmed..len - trimmed].iter().copied())
}
