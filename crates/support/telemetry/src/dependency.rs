//! Says whether something that ALSE can do without is there: in a gauge, in the status, and in the log as it changes.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use prometheus::{IntGauge, Opts, Registry};
use tracing::{info, warn};

pub struct Dependency {
    name: &'static str,
    is_up: IntGauge,
    /// By the use that failed.
    errors: Mutex<BTreeMap<&'static str, String>>,
}

impl Dependency {
    pub fn new(name: &'static str, registry: &Registry) -> prometheus::Result<Self> {
        let options = Opts::new("alse_dependency_up", "1 while it can be reached and used.")
            .const_label("dependency", name);
        let is_up = IntGauge::with_opts(options)?;
        registry.register(Box::new(is_up.clone()))?;
        Ok(Self { name, is_up, errors: Mutex::default() })
    }

    pub fn note<T>(&self, outcome: anyhow::Result<T>) -> Option<T> {
        self.note_use("", outcome)
    }

    /// For a dependency with several uses. It is up only while the last outcome of each is good, so that a read
    /// cannot hide that writes fail.
    pub fn note_use<T>(&self, name: &'static str, outcome: anyhow::Result<T>) -> Option<T> {
        let mut errors = self.errors.lock();
        match &outcome {
            Ok(_) => {
                if errors.remove(name).is_some() && errors.is_empty() {
                    info!(dependency = self.name, "a dependency is back");
                }
            }
            Err(error) => {
                let error = format!("{error:#}");
                if !errors.contains_key(name) && errors.values().all(|other| *other != error) {
                    warn!(dependency = self.name, error, "going on without a dependency");
                }
                errors.insert(name, error);
            }
        }
        self.is_up.set(errors.is_empty().into());
        outcome.ok()
    }

    pub fn error(&self) -> Option<String> {
        let mut errors: Vec<String> = self.errors.lock().values().cloned().collect();
        errors.sort_unstable();
        errors.dedup();
        (!errors.is_empty()).then(|| errors.join("; "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dependency_is_down_until_the_use_that_failed_works_again() {
        let etcd = Dependency::new("etcd", &Registry::new()).unwrap();
        etcd.note_use::<()>("write", Err(anyhow::anyhow!("full")));
        etcd.note_use("read", Ok(()));
        assert_eq!((etcd.is_up.get(), etcd.error().as_deref()), (0, Some("full")));
        etcd.note_use("write", Ok(()));
        assert_eq!((etcd.is_up.get(), etcd.error()), (1, None));
    }
}
