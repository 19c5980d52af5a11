//! Notices that somebody else sets a workload's size, and says for how long not to shrink it. Growth never waits.

use std::time::Duration;

/// In steps. It doubles each time that the other writer comes back to raise the size, so that ALSE does not take the
/// same replicas away again and again.
const FIRST_WAIT: u32 = 10;
const MAX_WAIT: u32 = 24 * 60;

pub(crate) struct Ownership {
    step: Duration,
    /// The size last seen, and any written since. A write that timed out may have been made.
    expected: Vec<u32>,
    other_writer: Option<OtherWriter>,
    last_raise: Option<OtherWriter>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct OtherWriter {
    pub from: u32,
    pub to: u32,
    pub wait: Duration,
    at: Duration,
}

impl Ownership {
    pub fn new(step: Duration) -> Self {
        Self { step, expected: Vec::new(), other_writer: None, last_raise: None }
    }

    /// For while changes are no surprise, as when another ALSE leads.
    pub fn expect_anything(&mut self) {
        self.expected.clear();
    }

    pub fn will_write(&mut self, size: u32) {
        self.expected.push(size);
    }

    pub fn wrote(&mut self, size: u32) {
        self.expected = vec![size];
    }

    /// The reason not to shrink it, if there is one.
    pub fn see(&mut self, now: Duration, size: u32) -> Option<OtherWriter> {
        if let Some(&from) = self.expected.first().filter(|_| !self.expected.contains(&size)) {
            let is_raise = size > from;
            let wait = match self.last_raise.filter(|_| is_raise).map(|last| (now - last.at, last.wait)) {
                Some((since, wait)) if since < wait => wait,
                Some((since, wait)) if since < wait + self.step * MAX_WAIT => {
                    (2 * wait).min(self.step * MAX_WAIT)
                }
                _ => self.step * FIRST_WAIT,
            };
            self.other_writer = Some(OtherWriter { from, to: size, wait, at: now });
            if is_raise {
                self.last_raise = self.other_writer;
            }
        }
        self.wrote(size);
        self.other_writer.filter(|other_writer| now < other_writer.at + other_writer.wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_mins(1);

    #[test]
    fn a_tool_that_undoes_every_shrink_is_contradicted_ever_more_rarely() {
        let mut ownership = Ownership::new(MINUTE);
        let writes: Vec<u32> = (0..24 * 60)
            .filter(|&minute| {
                ownership.see(minute * MINUTE, 9).is_none() && {
                    ownership.wrote(3);
                    true
                }
            })
            .collect();
        assert_eq!(writes, [0, 11, 32, 73, 154, 315, 636, 1_277]);
    }

    #[test]
    fn a_deploy_that_lowers_the_size_each_hour_does_not_keep_the_fleet_from_shrinking() {
        let mut ownership = Ownership::new(MINUTE);
        for hour in 0..24 {
            ownership.wrote(9);
            assert!(ownership.see(60 * hour * MINUTE, 1).is_some());
            ownership.wrote(9);
            assert_eq!(ownership.see((60 * hour + FIRST_WAIT) * MINUTE, 9), None);
        }
    }

    #[test]
    fn a_write_of_unknown_fate_is_no_intrusion_either_way() {
        for found in [3, 9] {
            let mut ownership = Ownership::new(MINUTE);
            ownership.see(Duration::ZERO, 3);
            ownership.will_write(9);
            assert_eq!(ownership.see(MINUTE, found), None);
        }
    }
}
