//! What a process has used, as Linux counts it. For benchmarks.

use std::fs;

const TICKS_A_SECOND: f64 = 100.0;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub cpu_seconds: f64,
    pub megabytes: f64,
    pub peak_megabytes: f64,
    pub descriptors: usize,
}

impl Usage {
    pub fn of(process: u32) -> Self {
        let [stat, status] =
            ["stat", "status"].map(|name| fs::read_to_string(format!("/proc/{process}/{name}")).unwrap());
        let ticks = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        let megabytes = |key| {
            let kilobytes = status.lines().find_map(|line| line.strip_prefix(key)?.strip_suffix("kB"));
            kilobytes.unwrap().trim().parse::<f64>().unwrap() / 1024.0
        };
        Self {
            cpu_seconds: ticks.map(|ticks| ticks.parse::<f64>().unwrap() / TICKS_A_SECOND).sum(),
            megabytes: megabytes("VmRSS:"),
            peak_megabytes: megabytes("VmHWM:"),
            descriptors: fs::read_dir(format!("/proc/{process}/fd")).unwrap().count(),
        }
    }
}
