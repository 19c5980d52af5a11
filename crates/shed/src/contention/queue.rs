//! Waiters, served by priority and then by start-time fair queueing over each tenant's slot time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::Flow;
use crate::{Priority, Reason};

const MAX_WAITERS: u32 = 10_000;
/// Fair-queueing time is counted in thousandths of an average request.
const TURNS_PER_COST: f64 = 1000.0;

#[derive(Debug)]
pub(super) struct Entry<W> {
    pub waiter: W,
    pub since: Duration,
    /// The last moment at which the request can start and still meet its client's own deadline.
    pub deadline: Option<Duration>,
}

/// How long a hurried flow may wait, and any other.
#[derive(Clone, Copy, Debug)]
pub(super) struct Patience {
    pub short: Duration,
    pub long: Duration,
}

#[derive(Debug)]
pub(super) struct Queue<W> {
    /// An emptied lane stays until the clock passes its turn, or its tenant could skip the wait by emptying.
    lanes: BTreeMap<Flow, Lane<W>>,
    /// The lanes that have waiters, in the order of service.
    ready: BTreeSet<(Priority, u64, Flow)>,
    /// For each priority, the turn being served and the number waiting.
    clocks: [u64; 4],
    lens: [u32; 4],
}

#[derive(Debug)]
struct Lane<W> {
    /// Oldest first.
    entries: VecDeque<Entry<W>>,
    turn: u64,
    cost: f64,
    hurried: bool,
}

impl<W> Lane<W> {
    fn patience(&self, patience: Patience) -> Duration {
        if self.hurried { patience.short } else { patience.long }
    }
}

impl<W> Default for Queue<W> {
    fn default() -> Self {
        Self { lanes: BTreeMap::new(), ready: BTreeSet::new(), clocks: [0; 4], lens: [0; 4] }
    }
}

impl<W> Queue<W> {
    pub fn len(&self) -> u32 {
        self.lens.iter().sum()
    }

    pub fn is_full(&self) -> bool {
        self.len() >= MAX_WAITERS
    }

    pub fn len_of(&self, flow: Flow) -> u32 {
        self.lanes.get(&flow).map_or(0, |lane| lane.entries.len() as u32)
    }

    /// The waiters of this priority and those above it.
    pub fn len_through(&self, priority: Priority) -> u32 {
        self.lens[..=priority as usize].iter().sum()
    }

    pub fn push(&mut self, flow: Flow, cost: f64, hurried: bool, entry: Entry<W>) {
        let lane =
            self.lanes.entry(flow).or_insert(Lane { entries: VecDeque::new(), turn: 0, cost, hurried });
        if lane.entries.is_empty() {
            lane.turn = lane.turn.max(self.clocks[flow.priority as usize]);
            self.ready.insert((flow.priority, lane.turn, flow));
        }
        (lane.cost, lane.hurried) = (cost, hurried);
        lane.entries.push_back(entry);
        self.lens[flow.priority as usize] += 1;
    }

    pub fn hurry(&mut self, flow: Flow) {
        if let Some(lane) = self.lanes.get_mut(&flow) {
            lane.hurried = true;
        }
    }

    /// The next to be served. While a lane's queue stands its newest goes first, having the most time left.
    pub fn pop(&mut self, now: Duration, patience: Patience) -> Option<(Flow, Entry<W>)> {
        let (priority, turn, flow) = self.ready.pop_first()?;
        let lane = self.lanes.get_mut(&flow)?;
        let stands = now > lane.entries.front()?.since + lane.patience(patience) * 3 / 4;
        let entry = if stands { lane.entries.pop_back() } else { lane.entries.pop_front() }?;
        self.clocks[priority as usize] = turn;
        self.lens[priority as usize] -= 1;
        lane.turn += (lane.cost * TURNS_PER_COST) as u64;
        if !lane.entries.is_empty() {
            self.ready.insert((priority, lane.turn, flow));
        }
        Some((flow, entry))
    }

    /// Takes out the waiter that would be served last, if its priority is lower than `priority`.
    pub fn evict_below(&mut self, priority: Priority) -> Option<Entry<W>> {
        let &last @ (lowest, _, flow) = self.ready.last().filter(|(lowest, ..)| *lowest > priority)?;
        let lane = self.lanes.get_mut(&flow)?;
        self.lens[lowest as usize] -= 1;
        if lane.entries.len() == 1 {
            self.ready.remove(&last);
        }
        lane.entries.pop_front()
    }

    pub fn expire(&mut self, now: Duration, patience: Patience, mut refuse: impl FnMut(Entry<W>, Reason)) {
        self.lanes.retain(|&flow, lane| {
            let (index, patience) = (flow.priority as usize, lane.patience(patience));
            let missed_deadline = |entry: &Entry<W>| entry.deadline.is_some_and(|deadline| deadline <= now);
            while let Some(entry) =
                lane.entries.pop_front_if(|entry| now >= entry.since + patience || missed_deadline(entry))
            {
                self.lens[index] -= 1;
                if lane.entries.is_empty() {
                    self.ready.remove(&(flow.priority, lane.turn, flow));
                }
                let reason = if missed_deadline(&entry) { Reason::Deadline } else { Reason::QueueTimeout };
                refuse(entry, reason);
            }
            !lane.entries.is_empty() || (self.lens[index] > 0 && lane.turn > self.clocks[index])
        });
    }
}
