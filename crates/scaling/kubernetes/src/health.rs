//! Whether this process can use all that it needs of the API server, for `/readyz` and `alse_dependency_up`.

use std::collections::BTreeSet;

use alse_telemetry::dependency::Dependency;
use parking_lot::Mutex;
use prometheus::Registry;

pub(crate) struct Health {
    dependency: Dependency,
    /// The uses that have had no outcome yet.
    untried: Mutex<BTreeSet<&'static str>>,
}

impl Health {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        Ok(Self { dependency: Dependency::new("kubernetes", registry)?, untried: Mutex::default() })
    }

    /// The process is not ready until this use has worked.
    pub fn expect(&self, name: &'static str) {
        self.untried.lock().insert(name);
    }

    pub fn note<T>(&self, name: &'static str, outcome: anyhow::Result<T>) -> Option<T> {
        let value = self.dependency.note_use(name, outcome);
        self.untried.lock().remove(name);
        value
    }

    pub fn problem(&self) -> Option<String> {
        let untried = self.untried.lock().first().copied();
        self.dependency.error().or(untried.map(|name| format!("{name} have not been read yet")))
    }
}
