//! Sends each refusal and degradation to its tenant's audit log, and follows how evenly refusals fall.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use alse_shed::{Basis, Reason, Refusal};
use alse_telemetry::audit::{Case, Entry, Line, Log, Rotation, drift};
use arc_swap::ArcSwap;
use parking_lot::Mutex;
use prometheus::{
    GaugeVec, IntCounter, Registry, register_gauge_vec_with_registry, register_int_counter_with_registry,
};

use crate::state::State;
use crate::{Arrival, Slot};

const MAX_TEXT_BYTES: usize = 256;
const TALLY_EVERY: Duration = Duration::from_secs(5);
/// At each tally, so that drift is over about five minutes.
const KEPT: f64 = 1.0 - 1.0 / 60.0;
const CLOSE_WITHIN: Duration = Duration::from_secs(2);

/// Where lines go.
#[derive(Clone, Debug)]
pub struct AuditPaths {
    pub default: Option<PathBuf>,
    /// A tenant's lines go to its own place and nowhere else.
    pub tenants: HashMap<Box<[u8]>, PathBuf>,
    pub rotation: Rotation,
}

impl AuditPaths {
    pub fn paths(&self) -> BTreeSet<&PathBuf> {
        self.default.iter().chain(self.tenants.values()).collect()
    }
}

pub struct Auditor {
    state: Arc<State>,
    logs: ArcSwap<Logs>,
    tally: Mutex<Tally>,
    lost: IntCounter,
    drift: GaugeVec,
}

/// The line for an admitted request, should it be refused after all.
pub struct LateRefusal {
    log: Arc<Log>,
    case: Case,
}

impl LateRefusal {
    pub fn write(self, reason: Reason) {
        self.log.write(Line::now(Entry::Refused(Case { reason: reason.name().into(), ..self.case })));
    }
}

#[derive(Default)]
struct Logs {
    paths: Option<AuditPaths>,
    open: HashMap<PathBuf, Arc<Log>>,
}

/// Each pair is offered and refused.
#[derive(Default)]
struct Tally {
    /// By tenant and priority, as of the last time.
    totals: HashMap<(String, String), [u64; 2]>,
    lately: HashMap<String, [f64; 2]>,
}

impl Auditor {
    pub(crate) fn start(state: Arc<State>, registry: &Registry) -> prometheus::Result<Arc<Self>> {
        let auditor = Arc::new(Self {
            state,
            logs: ArcSwap::default(),
            tally: Mutex::default(),
            lost: register_int_counter_with_registry!(
                "alse_audit_lines_lost_total",
                "Audit lines not written.",
                registry
            )?,
            drift: register_gauge_vec_with_registry!(
                "alse_shedding_drift",
                "A tenant's share of recent refusals, less its share of offered requests.",
                &["tenant"],
                registry
            )?,
        });
        tokio::spawn(keep_tally(Arc::downgrade(&auditor)));
        Ok(auditor)
    }

    /// If any of them cannot be opened, the old ones stay.
    pub fn set_paths(&self, paths: AuditPaths) -> io::Result<()> {
        let (old, mut open) = (self.logs.load(), HashMap::new());
        let rotates_alike = old.paths.as_ref().is_some_and(|old| old.rotation == paths.rotation);
        for path in paths.paths() {
            let log = match old.open.get(path).filter(|_| rotates_alike) {
                Some(log) => Arc::clone(log),
                None => Log::open(path.clone(), paths.rotation, self.lost.clone())
                    .map_err(|error| {
                        io::Error::other(format!("cannot open the audit log {}: {error}", path.display()))
                    })?
                    .into(),
            };
            open.insert(path.clone(), log);
        }
        self.logs.store(Logs { paths: Some(paths), open }.into());
        Ok(())
    }

    pub(crate) fn refusal(&self, arrival: &Arrival, refusal: Refusal, has_snapshot: bool) {
        let kind = if has_snapshot { Entry::Snapshot } else { Entry::Refused };
        let retry_after_ms = Some(refusal.retry_after.as_millis() as u64);
        self.write(arrival.tenant_id, || {
            kind(Case { retry_after_ms, ..self.case(arrival, refusal.reason.name()) })
        });
    }

    /// Writes a line if it is degraded, or would have been refused.
    pub(crate) fn admission(&self, arrival: &Arrival, slot: &Slot) {
        if let Basis::Observed(reason) = slot.basis {
            self.write(arrival.tenant_id, || Entry::WouldRefuse(self.case(arrival, reason.name())));
        } else if slot.stage > 0 {
            let stage = || self.state.policy.load().stage(slot.stage).map(|name| text(name.as_bytes()));
            self.write(arrival.tenant_id, || {
                Entry::Degraded(Case { stage: stage(), ..self.case(arrival, "brownout") })
            });
        }
    }

    /// A change or a denial.
    pub fn note(&self, entry: &Entry) {
        self.write(&[], || entry.clone());
    }

    pub(crate) fn prepare(&self, arrival: &Arrival) -> Option<Box<LateRefusal>> {
        let log = Arc::clone(self.logs.load().of(arrival.tenant_id)?);
        Some(Box::new(LateRefusal { log, case: self.case(arrival, "") }))
    }

    /// Writes what is left, but does not wait for long on a disk that hangs.
    pub async fn close(&self) {
        self.tally();
        let logs = Arc::into_inner(self.logs.swap(Arc::default())).unwrap_or_default().open;
        let threads: Vec<_> = logs.into_values().filter_map(Arc::into_inner).map(Log::close).collect();
        let finished = async {
            while !threads.iter().all(|thread| thread.is_finished()) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = tokio::time::timeout(CLOSE_WITHIN, finished).await;
    }

    fn write(&self, tenant: &[u8], entry: impl FnOnce() -> Entry) {
        if let Some(log) = self.logs.load().of(tenant) {
            log.write(Line::now(entry()));
        }
    }

    fn case(&self, arrival: &Arrival, reason: &str) -> Case {
        Case {
            request_id: text(arrival.request_id),
            tenant: text(arrival.tenant_id),
            lineage_id: text(arrival.lineage_id),
            route: text(arrival.route.map_or(arrival.path, |route| &route.path).as_bytes()),
            priority: arrival.priority.name().to_owned(),
            reason: reason.to_owned(),
            token_budget: arrival.tokens,
            sunk_tokens: self.state.lineage(arrival.lineage_id).tokens,
            ..Case::default()
        }
    }

    fn tally(&self) {
        let Tally { totals, lately } = &mut *self.tally.lock();
        let mut now: HashMap<_, [u64; 2]> = HashMap::new();
        for class in self.state.metrics.demand().classes {
            let sums = now.entry((class.tenant, class.priority)).or_default();
            *sums =
                [sums[0] + class.served.requests + class.refused.requests, sums[1] + class.refused.requests];
        }
        lately.values_mut().flatten().for_each(|count| *count *= KEPT);
        for (key @ (tenant, priority), sums) in &now {
            let before = totals.get(key).copied().unwrap_or_default();
            let [offered, refused] = [sums[0] - before[0], sums[1] - before[1]];
            let recent = lately.entry(tenant.clone()).or_default();
            *recent = [recent[0] + offered as f64, recent[1] + refused as f64];
            if offered > 0 {
                let entry = || Entry::Offered {
                    tenant: tenant.clone(),
                    priority: priority.clone(),
                    offered,
                    refused,
                };
                self.write(tenant.as_bytes(), entry);
            }
        }
        *totals = now;
        let all = lately.values().fold([0.0; 2], |all, own| [all[0] + own[0], all[1] + own[1]]);
        // The last refusal fades like the rest, and shares of nothing must not stay up for ever.
        let all = if all[1] < 1.0 { [all[0], 0.0] } else { all };
        lately.iter().for_each(|(tenant, &own)| self.drift.with_label_values(&[tenant]).set(drift(own, all)));
    }
}

impl Logs {
    fn of(&self, tenant: &[u8]) -> Option<&Arc<Log>> {
        let paths = self.paths.as_ref().filter(|_| !self.open.is_empty())?;
        self.open.get(paths.tenants.get(tenant).or(paths.default.as_ref())?)
    }
}

async fn keep_tally(auditor: Weak<Auditor>) {
    while auditor.upgrade().inspect(|auditor| auditor.tally()).is_some() {
        tokio::time::sleep(TALLY_EVERY).await;
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT_BYTES)]).into_owned()
}
