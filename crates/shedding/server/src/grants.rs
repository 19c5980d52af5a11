//! Tells an allocator what each tenant wants of this gate, and takes its grants as contracts.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use alse_gate::Gate;
use alse_net::allocator::AllocatorOptions;
use alse_telemetry::dependency::Dependency;
use alse_wire::demand::Demand;
use alse_wire::grants::{Report, Traffic};
use alse_wire::tenant;

const MIN_REPORT_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(2);
const MIN_RATE: f64 = 0.001;
/// An allocator refuses a report of more tenants, or of over 2 MiB. JSON may double the size of a name.
const MAX_TENANTS: usize = 10_000;
const MAX_BYTES_OF_NAMES: usize = 768 << 10;

pub(crate) async fn follow(gate: Gate, name: String, options: AllocatorOptions, allocator: &Dependency) {
    let Some(client) = allocator.note(alse_net::client::client().map_err(Into::into)) else { return };
    let (mut before, mut pause) = (gate.demand(), MIN_REPORT_INTERVAL);
    loop {
        tokio::time::sleep(pause).await;
        let after = gate.demand();
        let traffic = Traffic { name: name.clone(), tenants: rates(&before, &after) };
        before = after;
        let Some((grant, expires)) =
            allocator.note(options.ask(&client, Report { gate: Some(traffic), ..Report::default() }).await)
        else {
            pause = RETRY_AFTER;
            continue;
        };
        let lasts = expires.saturating_duration_since(Instant::now());
        let rates = grant.tenants.into_iter().map(|(name, rate)| (name, rate.max(MIN_RATE))).collect();
        gate.contracts().allot(rates, gate.now() + lasts);
        pause = Duration::from_millis(grant.report_in_ms).min(lasts).max(MIN_REPORT_INTERVAL);
    }
}

/// Requests a second. The least busy tenants count as `(other)` if they do not all fit in a report.
fn rates(before: &Demand, after: &Demand) -> BTreeMap<String, f64> {
    let mut wanted = HashMap::<String, u64>::new();
    for rise in after.since(before) {
        let requests = rise.wanted();
        *wanted.entry(rise.tenant).or_default() += requests;
    }
    let mut wanted: Vec<_> = wanted.into_iter().filter(|&(_, requests)| requests > 0).collect();
    wanted.sort_unstable_by_key(|&(_, requests)| std::cmp::Reverse(requests));
    let (mut rates, mut bytes) = (BTreeMap::new(), 0);
    for (name, requests) in wanted {
        bytes += name.len();
        let fits = rates.len() < MAX_TENANTS - 1 && bytes <= MAX_BYTES_OF_NAMES;
        *rates.entry(if fits { name } else { tenant::OTHER.to_owned() }).or_default() +=
            requests as f64 / (after.seconds - before.seconds);
    }
    rates
}

#[cfg(test)]
mod tests {
    use alse_wire::demand::Class;

    use super::*;

    #[test]
    fn a_report_of_any_tenants_fits_an_allocator_and_keeps_the_busiest_and_the_sum() {
        for width in [8, tenant::MAX_NAME_BYTES] {
            let class = |tenant, held_back| Class { tenant, held_back, ..Class::default() };
            let quiet = (0..12_000).map(|index| class(format!("{index:\"<width$}"), 2));
            let classes = quiet.chain([class("busy".to_owned(), 100)]).collect();
            let rates = rates(&Demand::default(), &Demand { seconds: 2.0, classes, ..Demand::default() });
            assert_eq!((rates["busy"], rates.values().sum::<f64>()), (50.0, 12_050.0));
            assert!(rates.len() <= 10_000 && serde_json::to_vec(&rates).unwrap().len() < 2 << 20);
        }
    }
}
