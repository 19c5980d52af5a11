//! Tells an allocator what each tenant wants of this gate, and takes its grants as contracts.

use std::time::{Duration, Instant};

use alse_gate::Gate;
use alse_net::allocator::AllocatorOptions;
use alse_telemetry::dependency::Dependency;
use alse_wire::grants::{Report, Traffic};

const MIN_REPORT_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(2);
const MIN_RATE: f64 = 0.001;

pub(crate) async fn follow(gate: Gate, name: String, options: AllocatorOptions, allocator: &Dependency) {
    let Some(client) = allocator.note(alse_net::client::client().map_err(Into::into)) else { return };
    let (mut before, mut pause) = (gate.wanted_by_tenant(), MIN_REPORT_INTERVAL);
    loop {
        let since = Instant::now();
        tokio::time::sleep(pause).await;
        let after = gate.wanted_by_tenant();
        let rate = |(tenant, total): (&String, &u64)| {
            (
                tenant.clone(),
                (total - before.get(tenant).unwrap_or(&0)) as f64 / since.elapsed().as_secs_f64(),
            )
        };
        let traffic = Traffic {
            name: name.clone(),
            tenants: after.iter().map(rate).filter(|&(_, rate)| rate > 0.0).collect(),
        };
        before = after;
        let Some((grant, expires)) =
            allocator.note(options.ask(&client, Report { gate: Some(traffic), ..Report::default() }).await)
        else {
            pause = RETRY_AFTER;
            continue;
        };
        let id = |label: &str| {
            if label == alse_gate::NO_TENANT { Box::default() } else { label.as_bytes().into() }
        };
        let rates = grant.tenants.iter().map(|(label, rate)| (id(label), rate.max(MIN_RATE))).collect();
        gate.contracts().allot(rates, gate.now() + expires.saturating_duration_since(Instant::now()));
        pause = Duration::from_millis(grant.report_in_ms).max(MIN_REPORT_INTERVAL);
    }
}
