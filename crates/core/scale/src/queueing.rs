//! The M/M/s queue: `s` servers with random arrivals and service times.

/// The time in the system over the time in service, at a `utilisation` under 1.
pub fn slowdown(servers: u32, utilisation: f64) -> f64 {
    let load = utilisation * f64::from(servers);
    let blocked =
        (1..=servers).fold(1.0, |blocked, server| load * blocked / (f64::from(server) + load * blocked));
    let waits = blocked / (1.0 - utilisation * (1.0 - blocked));
    1.0 + waits / (f64::from(servers) - load)
}

/// The inverse of [`slowdown`].
pub fn utilisation(servers: u32, observed_slowdown: f64) -> f64 {
    let (low, high) = (0..30).fold((0.0, 1.0), |(low, high), _| {
        let middle = f64::midpoint(low, high);
        if slowdown(servers, middle) < observed_slowdown { (middle, high) } else { (low, middle) }
    });
    f64::midpoint(low, high)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_matches_the_closed_forms_for_one_and_two_servers() {
        assert!((slowdown(1, 0.75) - 4.0).abs() < 1e-9);
        assert!((slowdown(2, 0.5) - 1.0 / (1.0 - 0.25)).abs() < 1e-9);
        assert!((utilisation(40, slowdown(40, 0.93)) - 0.93).abs() < 1e-6);
    }
}
