//! One period's allocation for 100 regions that are short, each with all of 10,000 tenants.

use std::time::{Duration, Instant};

use alse_allocate::{Allocator, Pool};
use alse_allocator::RegionReports;
use alse_wire::grants::{Needs, Report, Traffic};
use jiff::Timestamp;

const REGIONS: usize = 100;
const TENANTS: usize = 10_000;
const POOL: u32 = 20_000;

fn main() {
    let regions = (0..REGIONS).map(|index| format!("region.r{index}.weight = {}\n", 1 + index % 3));
    let tenants =
        (0..TENANTS).map(|index| format!("tenant.t{index} = {{ floor = 1, weight = {} }}\n", 1 + index % 5));
    let config =
        format!("allocate = {{ listen = 0, pool = {POOL} }}\n{}", regions.chain(tenants).collect::<String>());
    let (mut reports, mut rng) =
        (RegionReports::new(toml::from_str(&config).unwrap(), Duration::ZERO), fastrand::Rng::with_seed(1));
    for region in (0..REGIONS).map(|index| format!("r{index}")) {
        let scaler =
            Some(Needs { now: rng.u32(100..500), soon: 500, replica_rate: Some(100.0), ..Needs::default() });
        let tenants = (0..TENANTS).map(|index| (format!("t{index}"), 10.0 * rng.f64())).collect();
        reports.file(Duration::ZERO, Report { region: region.clone(), scaler, gate: None }).unwrap();
        reports
            .file(
                Duration::ZERO,
                Report { region, scaler: None, gate: Some(Traffic { name: "all".into(), tenants }) },
            )
            .unwrap();
    }
    let mut allocator = Allocator::new(Pool::new(POOL), [0; REGIONS]);
    for _ in 0..3 {
        let began = Instant::now();
        let shares = reports.share_out(&mut allocator, Duration::ZERO, Timestamp::UNIX_EPOCH);
        println!(
            "{:?}, with {} tenants held back",
            began.elapsed(),
            shares.tenants.iter().map(|held| held.len()).sum::<usize>()
        );
    }
}
