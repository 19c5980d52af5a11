//! Weighted max-min fairness, which shares out a gate's slots and an allocator's pool alike.

/// The most for each unit of weight at which raising each `(have, want, weight)` takes no more than `room`.
/// Infinite if there is room for all that they want, and zero if `room` is overdrawn.
pub fn fair_level(claims: impl Iterator<Item = (f64, f64, f64)>, mut room: f64) -> f64 {
    if room < 0.0 {
        return 0.0;
    }
    let short = claims.filter(|(have, want, _)| want > have);
    // The levels at which each claim starts and stops taking more, and by how much.
    let mut bends: Vec<(f64, f64)> =
        short.flat_map(|(have, want, weight)| [(have / weight, weight), (want / weight, -weight)]).collect();
    bends.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let (mut level, mut rising) = (0.0, 0.0);
    for (next, change) in bends {
        if rising * (next - level) > room {
            return level + room / rising;
        }
        (room, level, rising) = (room - rising * (next - level), next, rising + change);
    }
    f64::INFINITY
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLAIMS: [(f64, f64, f64); 3] = [(0.0, 1.0, 1.0), (0.0, 20.0, 2.0), (5.0, 10.0, 1.0)];

    #[test]
    fn what_a_small_claim_leaves_goes_to_the_others_by_weight() {
        assert_eq!(fair_level(CLAIMS.into_iter(), 7.0), 3.0);
        assert_eq!(fair_level(CLAIMS.into_iter(), 14.0), 6.0);
    }

    #[test]
    fn room_for_all_sets_no_level_and_overdrawn_room_raises_nobody() {
        assert_eq!(fair_level(CLAIMS.into_iter(), 26.0), f64::INFINITY);
        assert_eq!(fair_level(CLAIMS.into_iter(), -1.0), 0.0);
    }
}
