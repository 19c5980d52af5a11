//! Says whether something that ALSE can do without is there: in a gauge, in the status, and in the log as it changes.

use parking_lot::Mutex;
use prometheus::{IntGauge, Opts, Registry};
use tracing::{info, warn};

pub struct Dependency {
    name: &'static str,
    is_up: IntGauge,
    error: Mutex<Option<String>>,
}

impl Dependency {
    pub fn new(name: &'static str, registry: &Registry) -> prometheus::Result<Self> {
        let options = Opts::new("alse_dependency_up", "1 while it can be reached and used.")
            .const_label("dependency", name);
        let is_up = IntGauge::with_opts(options)?;
        registry.register(Box::new(is_up.clone()))?;
        Ok(Self { name, is_up, error: Mutex::default() })
    }

    pub fn note<T>(&self, outcome: anyhow::Result<T>) -> Option<T> {
        self.is_up.set(outcome.is_ok().into());
        let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        match (std::mem::replace(&mut *self.error.lock(), error.clone()), error) {
            (None, Some(error)) => warn!(dependency = self.name, error, "going on without a dependency"),
            (Some(_), None) => info!(dependency = self.name, "a dependency is back"),
            _ => {}
        }
        outcome.ok()
    }

    pub fn error(&self) -> Option<String> {
        self.error.lock().clone()
    }
}
