//! The modelled service. Like most real ones, it finishes work whose client has gone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use rand::Rng;

use crate::Model;

/// Past this many worker-counts of excess, thrashing gets no worse.
const WORST_EXCESS: f64 = 20.0;
/// The seconds between one poll for a lock and the next, as in SQLite.
const BACKOFF: [f64; 12] = [0.001, 0.002, 0.005, 0.01, 0.015, 0.02, 0.025, 0.025, 0.025, 0.05, 0.05, 0.1];

/// Orders non-negative floats, whose bits sort as they do, smallest first.
pub(crate) fn soonest(time: f64) -> Reverse<u64> {
    Reverse(time.to_bits())
}

pub(crate) fn time_of(key: Reverse<u64>) -> f64 {
    f64::from_bits(key.0)
}

pub(crate) struct Service {
    model: Model,
    workers: u32,
    slowdown: f64,
    now: f64,
    /// The work that a job running since time zero would have had done.
    progress: f64,
    /// Jobs under way, by the progress at which each ends.
    running: BinaryHeap<(Reverse<u64>, usize)>,
    queue: VecDeque<(usize, f64)>,
    shard_free_at: Vec<f64>,
    /// Jobs that wait for the lock, with their work and the polls that they have made.
    polling: BTreeMap<usize, (f64, usize)>,
    locked_until: f64,
    /// Worker-seconds used since it was last taken.
    work: f64,
}

impl Service {
    pub fn new(model: Model) -> Self {
        let (running, queue, shard_free_at, polling, locked_until) = Default::default();
        Self {
            model,
            workers: 0,
            slowdown: 1.0,
            now: 0.0,
            progress: 0.0,
            running,
            queue,
            shard_free_at,
            polling,
            locked_until,
            work: 0.0,
        }
    }

    pub fn resize(&mut self, now: f64, workers: u32) {
        self.advance(now);
        self.workers = workers;
        self.shard_free_at.resize(workers as usize, 0.0);
        self.start_queued();
    }

    pub fn slow_down(&mut self, now: f64, factor: f64) {
        self.advance(now);
        self.slowdown = factor;
    }

    pub fn submit(&mut self, now: f64, job: usize, work: f64, rng: &mut impl Rng) {
        self.advance(now);
        match self.model {
            // An instant answer, such as a rejected token, needs no worker.
            _ if work == 0.0 => self.running.push((soonest(self.progress), job)),
            Model::Pool | Model::PolledLock => {
                self.queue.push_back((job, work));
                self.start_queued();
            }
            Model::Sharded => {
                let free_at = &mut self.shard_free_at[rng.random_range(0..self.workers as usize)];
                *free_at = free_at.max(self.progress) + work;
                self.running.push((soonest(*free_at), job));
            }
            Model::Thrashing { .. } => self.running.push((soonest(self.progress + work), job)),
        }
    }

    fn poll(&mut self, job: usize, work: f64, polls: usize) {
        if self.locked_until <= self.progress {
            self.locked_until = self.progress + work;
            self.running.push((soonest(self.locked_until), job));
        } else {
            self.polling.insert(job, (work, polls + 1));
            self.running.push((soonest(self.progress + BACKOFF[polls.min(BACKOFF.len() - 1)]), job));
        }
    }

    pub fn next_finish(&self) -> Option<f64> {
        let &(ends, _) = self.running.peek().filter(|_| self.slowdown.is_finite())?;
        Some(self.now + (time_of(ends) - self.progress).max(0.0) / self.speed())
    }

    /// Ends the job that `next_finish` spoke of, unless that was only its next poll.
    pub fn finish(&mut self, now: f64) -> Option<usize> {
        self.advance(now);
        let (_, job) = self.running.pop()?;
        if let Some((work, polls)) = self.polling.remove(&job) {
            self.poll(job, work, polls);
            return None;
        }
        self.start_queued();
        Some(job)
    }

    pub fn workers(&self) -> u32 {
        self.workers
    }

    pub fn take_work(&mut self, now: f64) -> f64 {
        self.advance(now);
        std::mem::take(&mut self.work)
    }

    fn start_queued(&mut self) {
        while self.running.len() < self.workers as usize
            && let Some((job, work)) = self.queue.pop_front()
        {
            match self.model {
                Model::PolledLock => self.poll(job, work, 0),
                _ => self.running.push((soonest(self.progress + work), job)),
            }
        }
    }

    fn advance(&mut self, now: f64) {
        self.progress += (now - self.now) * self.speed();
        self.work += (now - self.now) * self.running.len().min(self.workers as usize) as f64;
        self.now = now;
    }

    fn speed(&self) -> f64 {
        let Model::Thrashing { contention } = self.model else { return 1.0 / self.slowdown };
        let excess = (self.running.len() as f64 / f64::from(self.workers)).max(1.0);
        1.0 / self.slowdown / excess / (1.0 + contention * (excess - 1.0).min(WORST_EXCESS))
    }
}
