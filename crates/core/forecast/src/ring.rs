//! The latest values of a series, by absolute index.

use std::collections::VecDeque;

/// How a value is held. NaN is a gap.
pub(crate) trait Cell: Copy + From<f32> + Into<f32> {}

impl Cell for f32 {}
impl Cell for Coarse {}

/// An `f32` without its sign and its last 15 bits: within 0.2%, in half the memory, for weeks of history.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Coarse(u16);

impl From<f32> for Coarse {
    fn from(value: f32) -> Self {
        Self(((value.abs().to_bits() + (1 << 14)) >> 15) as u16)
    }
}

impl From<Coarse> for f32 {
    fn from(Coarse(bits): Coarse) -> Self {
        Self::from_bits(u32::from(bits) << 15)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Ring<C = f32> {
    values: VecDeque<C>,
    end: i64,
    capacity: usize,
}

impl<C: Cell> Ring<C> {
    pub fn new(capacity: i64) -> Self {
        Self { values: VecDeque::with_capacity(capacity as usize), end: 0, capacity: capacity as usize }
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
            self.values.push_back(f32::NAN.into());
            self.end += 1;
        }
        while self.offset(index).is_none() && self.end - index <= self.capacity as i64 {
            self.values.push_front(f32::NAN.into());
        }
        if let Some(offset) = self.offset(index) {
            self.values[offset] = value.map_or(f32::NAN, |value| value as f32).into();
        }
    }

    #[inline]
    pub fn get(&self, index: i64) -> Option<f64> {
        let value: f32 = (*self.values.get(self.offset(index)?)?).into();
        (!value.is_nan()).then_some(value.into())
    }

    /// The first index held, and every value or gap from there.
    pub fn all(&self) -> (i64, impl Iterator<Item = Option<f64>>) {
        let first = self.end - self.values.len() as i64;
        (first, (first..self.end).map(|index| self.get(index)))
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
