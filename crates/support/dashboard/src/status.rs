//! What is known of each service, for the dashboard, the status, the metrics and KEDA to read.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use serde::Serialize;

const POINTS_KEPT: usize = 300;
const DECISIONS_KEPT: usize = 10;

/// Clones share one registry.
#[derive(Clone, Default)]
pub struct StatusRegistry(Arc<RwLock<BTreeMap<String, Arc<Mutex<ServiceStatus>>>>>);

#[derive(Debug, Default, Serialize)]
pub struct ServiceStatus {
    #[serde(skip)]
    pub is_observed: bool,
    /// None until the fleet's size is known.
    pub wanted: Option<u32>,
    pub reason: String,
    pub latest: Point,
    pub problems: Vec<Problem>,
    /// Newest first.
    pub decisions: VecDeque<Change>,
    pub capacity_is_lower_bound: bool,
    /// Replicas, and the demand that they carry.
    #[serde(skip)]
    pub capacity: Vec<(u32, f64)>,
    #[serde(skip)]
    pub tenants: Vec<TenantRow>,
    #[serde(skip)]
    pub(crate) timeline: VecDeque<Point>,
    #[serde(skip)]
    pub target_seconds: Option<f64>,
    #[serde(skip)]
    pub quantile: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Point {
    pub time: Timestamp,
    pub offered: Option<f32>,
    pub refused: Option<f32>,
    /// The peak that is expected within a start-up time.
    pub forecast: Option<f32>,
    pub latency_seconds: Option<f32>,
    pub ready: Option<u32>,
    pub starting: Option<u32>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub time: Timestamp,
    pub from: u32,
    pub to: u32,
    pub reason: String,
}

/// Requests a second.
#[derive(Clone, Debug)]
pub struct TenantRow {
    pub tenant: String,
    pub priority: String,
    pub served: f64,
    pub refused: f64,
}

/// Each is true of a service that is well.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Condition {
    Valid,
    Measuring,
    Acting,
    WithinLimits,
    ForecastFits,
    Saving,
    Granted,
}

impl Condition {
    pub const ALL: [Self; 7] = [
        Self::Valid,
        Self::Measuring,
        Self::Acting,
        Self::WithinLimits,
        Self::ForecastFits,
        Self::Saving,
        Self::Granted,
    ];

    pub fn fails(self, cause: &'static str, message: impl Display) -> Problem {
        Problem { condition: self, cause, message: format!("{message:#}") }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Problem {
    pub condition: Condition,
    /// One word, for programs.
    pub cause: &'static str,
    pub message: String,
}

impl Problem {
    /// The same trouble, though its figures may have moved.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.condition, self.cause) == (other.condition, other.cause)
    }
}

impl StatusRegistry {
    /// Replaces any view of that name.
    pub fn add(&self, name: &str) -> Arc<Mutex<ServiceStatus>> {
        let status = Arc::<Mutex<ServiceStatus>>::default();
        self.0.write().insert(name.to_owned(), Arc::clone(&status));
        status
    }

    pub fn remove(&self, name: &str) {
        self.0.write().remove(name);
    }

    pub fn read<T>(&self, name: &str, read: impl FnOnce(&ServiceStatus) -> T) -> Option<T> {
        self.0.read().get(name).map(|status| read(&status.lock()))
    }

    /// In order of name.
    pub fn map<T>(&self, mut read: impl FnMut(&str, &ServiceStatus) -> T) -> Vec<T> {
        self.0.read().iter().map(|(name, status)| read(name, &status.lock())).collect()
    }
}

impl ServiceStatus {
    pub fn add_point(&mut self, point: Point) {
        self.timeline.reserve_exact(POINTS_KEPT - self.timeline.len());
        if self.timeline.len() == POINTS_KEPT {
            self.timeline.pop_front();
        }
        self.timeline.push_back(point);
        self.latest = point;
    }

    pub fn add_decision(&mut self, change: Change) {
        self.decisions.truncate(DECISIONS_KEPT - 1);
        self.decisions.push_front(change);
    }

    pub fn problem(&self, condition: Condition) -> Option<&Problem> {
        self.problems.iter().find(|problem| problem.condition == condition)
    }
}
