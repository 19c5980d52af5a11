//! The last few decisions and what became of them, to tell slow replicas from ones that are not coming.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;

use crate::Sample;
use crate::sample::since;

#[derive(Debug)]
struct Entry {
    time: Timestamp,
    decided: u32,
    size: Option<u32>,
    ready: Option<u32>,
}

#[derive(Debug)]
pub(crate) struct Recent {
    /// Well over a start-up time.
    window: Duration,
    entries: VecDeque<Entry>,
    /// When the fleet's size was first known.
    started: Option<Timestamp>,
}

impl Recent {
    pub fn new(window: Duration) -> Self {
        Self { window, entries: VecDeque::new(), started: None }
    }

    /// Decisions made before the fleet's size was known were guesses, and are dropped.
    pub fn begin(&mut self, sample: &Sample) {
        if self.started.is_none() && sample.ready.is_some() {
            self.started = Some(sample.time);
            self.entries.clear();
        }
    }

    pub fn restart(&mut self) {
        self.started = None;
    }

    pub fn push(&mut self, sample: &Sample, decided: u32) {
        while self.entries.len() > 1
            && self.entries.pop_front_if(|entry| since(sample.time, entry.time) > self.window).is_some()
        {
        }
        self.entries.push_back(Entry {
            time: sample.time,
            decided,
            size: sample.size(),
            ready: sample.ready,
        });
    }

    pub fn amend(&mut self, decided: u32) {
        if let Some(last) = self.entries.back_mut() {
            last.decided = decided;
        }
    }

    pub fn last(&self) -> Option<(Timestamp, u32)> {
        self.entries.back().map(|entry| (entry.time, entry.decided))
    }

    pub fn age(&self, now: Timestamp) -> Duration {
        self.started.map_or(Duration::ZERO, |started| since(now, started))
    }

    /// The replicas that have been wanted throughout.
    pub fn due(&self) -> u32 {
        self.entries.iter().map(|entry| entry.decided).min().unwrap_or(0)
    }

    pub fn most_ready(&self) -> u32 {
        self.entries.iter().filter_map(|entry| entry.ready).max().unwrap_or(0)
    }

    /// Whether replicas have been on order throughout, and have not come.
    pub fn is_supply_short(&self, sample: &Sample) -> bool {
        let ordered = self.entries.iter().map(|entry| entry.size).chain([sample.size()]).min().flatten();
        self.age(sample.time) > self.window
            && ordered > Some(self.most_ready().max(sample.ready.unwrap_or(0)))
    }
}
