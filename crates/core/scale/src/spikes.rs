//! Takes spikes out of demand that comes with no other measurement to check it against.

use jiff::{SignedDuration, Timestamp};

use crate::reactive::MAX_GROWTH;

const ONE_EVENT: SignedDuration = SignedDuration::from_hours(12);

/// Drops what is far over the peak of every other day. True or not, it is no season.
pub fn drop_spikes(points: &mut Vec<(Timestamp, f64)>) {
    let Some(&(peak, _)) = points.iter().max_by(|one, other| one.1.total_cmp(&other.1)) else { return };
    let others = points.iter().filter(|&&(time, _)| time.duration_since(peak).abs() > ONE_EVENT);
    let (steps, usual_peak) =
        others.fold((0, 0.0), |(steps, most), &(_, value)| (steps + 1, value.max(most)));
    // The other days must be most of the history, and must have had some demand.
    if 2 * steps >= points.len() && usual_peak > 0.0 {
        points.retain(|&(_, value)| value <= f64::from(MAX_GROWTH) * usual_peak);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_over_midnight_goes_and_a_daily_burst_stays() {
        let kept = |is_high: fn(i64) -> bool| {
            let point =
                |minute| (Timestamp::constant(60 * minute, 0), if is_high(minute) { 1e6 } else { 10.0 });
            let mut points: Vec<_> = (0..3 * 1_440).map(point).collect();
            drop_spikes(&mut points);
            points.len()
        };
        assert_eq!(kept(|minute| (1_425..1_455).contains(&minute)), 3 * 1_440 - 30);
        assert_eq!(kept(|minute| minute % 1_440 == 600), 3 * 1_440);
    }
}
