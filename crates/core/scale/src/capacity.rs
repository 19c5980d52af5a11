//! The demand that each number of replicas can carry.

/// Past the largest size seen, doubling the fleet is assumed to fall this short of doubling capacity.
const EXTRAPOLATION_EXPONENT: f64 = 0.97;

/// Rises with replicas.
#[derive(Clone, Debug)]
pub struct CapacityCurve {
    /// Replicas and demand, never empty.
    points: Vec<(f64, f64)>,
}

impl CapacityCurve {
    /// Each row is a fleet size, the highest demand at which it passed, and the lowest above that at which it
    /// failed, by rising size. A size that passed at less than a smaller one was merely never tried higher, so
    /// it is interpolated, but not to past where it failed. That failure holds smaller sizes down instead.
    pub fn repair(rows: impl IntoIterator<Item = (f64, f64, Option<f64>)>) -> Option<Self> {
        let rows: Vec<_> = rows.into_iter().collect();
        let mut points: Vec<(f64, f64)> = Vec::new();
        for &(replicas, passed, _) in &rows {
            if passed > points.last().map_or(0.0, |&(_, demand)| demand) {
                points.push((replicas, passed));
            }
        }
        let mut curve = (!points.is_empty()).then_some(Self { points })?;
        for &(replicas, passed, failed) in &rows {
            if passed > 0.0 && failed.is_some_and(|failed| curve.at(replicas) >= failed) {
                curve.points.retain(
                    |&(size, demand)| if size < replicas { demand < passed } else { size > replicas },
                );
                let place = curve.points.partition_point(|&(size, _)| size < replicas);
                curve.points.insert(place, (replicas, passed));
            }
        }
        Some(curve)
    }

    pub(crate) fn linear(each: f64) -> Self {
        let most = f64::from(u32::MAX) + 1.0;
        Self { points: vec![(most, most * each)] }
    }

    pub fn capacity(&self, replicas: u32) -> f64 {
        self.at(replicas.into())
    }

    /// The fewest replicas that carry `demand`, up to `most`.
    pub fn replicas_for(&self, demand: f64, most: u32) -> u32 {
        let (mut low, mut high) = (0, most);
        while low < high {
            let middle = low + (high - low) / 2;
            if self.capacity(middle) >= demand { high = middle } else { low = middle + 1 }
        }
        low
    }

    fn at(&self, replicas: f64) -> f64 {
        let above = self.points.partition_point(|&(size, _)| size < replicas);
        let (size, demand) = above.checked_sub(1).map_or((0.0, 0.0), |below| self.points[below]);
        match self.points.get(above) {
            Some(&(next_size, next_demand)) => {
                demand + (next_demand - demand) * (replicas - size) / (next_size - size)
            }
            None => demand * (replicas / size).powf(EXTRAPOLATION_EXPONENT),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(rows: [(f64, f64, Option<f64>); 3]) -> [f64; 4] {
        let curve = CapacityCurve::repair(rows).unwrap();
        [5, 6, 7, 8].map(|replicas| curve.capacity(replicas).round())
    }

    #[test]
    fn a_dip_and_a_hole_are_interpolated() {
        assert_eq!(
            table([(5.0, 30.0, None), (7.0, 20.0, None), (8.0, 60.0, None)]),
            [30.0, 40.0, 50.0, 60.0]
        );
    }

    #[test]
    fn a_size_is_never_credited_with_demand_at_which_it_failed() {
        assert_eq!(
            table([(5.0, 30.0, None), (7.0, 20.0, Some(25.0)), (8.0, 60.0, None)]),
            [14.0, 17.0, 20.0, 60.0]
        );
    }

    #[test]
    fn it_reaches_past_both_ends_with_caution() {
        let curve = CapacityCurve::repair([(10.0, 100.0, None)]).unwrap();
        assert_eq!(
            [0.0, 50.0, 1_000.0, 1e12].map(|demand| curve.replicas_for(demand, 500)),
            [0, 5, 108, 500]
        );
    }
}
