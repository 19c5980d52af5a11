//! A container's use of its own limits, from cgroup v2 or v1. The host's load is never consulted.

use std::fs;
use std::path::PathBuf;
use std::thread::available_parallelism;
use std::time::Duration;

use anyhow::Context;

use crate::{Container, Resource};

/// Version 1 writes "no limit" as a number near the largest.
const UNLIMITED_BYTES: f64 = 1e18;

impl Container {
    /// A share from 0 to 1. None the first time, for one that is a ratio of what two counters have gained.
    pub(crate) fn read(&self, now: Duration, last: &mut Option<[f64; 2]>) -> anyhow::Result<Option<f64>> {
        let (is_v2, micros) = (self.mount.join("cgroup.controllers").exists(), now.as_micros() as f64);
        let (counters, whole) = match self.resource {
            Resource::Memory => return self.memory(is_v2).map(Some),
            Resource::Cpu if is_v2 => {
                ([self.number("", "cpu.stat", "usage_usec ")?, micros], self.cores(is_v2)?)
            }
            Resource::Cpu => {
                ([self.number("cpuacct", "cpuacct.usage", "")? / 1e3, micros], self.cores(is_v2)?)
            }
            Resource::Throttling => {
                let count = |key| self.number(if is_v2 { "" } else { "cpu" }, "cpu.stat", key);
                ([count("nr_throttled ")?, count("nr_periods ")?], 1.0)
            }
            Resource::Pressure(of) => (
                [
                    self.number(if is_v2 { "" } else { "unified" }, &format!("{of}.pressure"), "total=")?,
                    micros,
                ],
                1.0,
            ),
        };
        Ok(last
            .replace(counters)
            .map(|last| (counters[0] - last[0]) / (counters[1] - last[1]).max(1.0) / whole))
    }

    fn cores(&self, is_v2: bool) -> anyhow::Result<f64> {
        let [quota, period] = match is_v2 {
            true => ["", " "].map(|before| self.number("", "cpu.max", before)),
            false => ["cpu.cfs_quota_us", "cpu.cfs_period_us"].map(|file| self.number("cpu", file, "")),
        };
        // With no quota, the file is missing or says "max" or -1.
        match quota.ok().filter(|&quota| quota > 0.0) {
            Some(quota) => Ok(quota / period?),
            None => Ok(available_parallelism()?.get() as f64),
        }
    }

    /// Without the file cache that the kernel would give up first.
    fn memory(&self, is_v2: bool) -> anyhow::Result<f64> {
        let (controller, used, limit, cache) = match is_v2 {
            true => ("", "memory.current", "memory.max", "inactive_file "),
            false => ("memory", "memory.usage_in_bytes", "memory.limit_in_bytes", "total_inactive_file "),
        };
        let used = self.number(controller, used, "")? - self.number(controller, "memory.stat", cache)?;
        let limit = self.number(controller, limit, "").ok().filter(|&limit| limit < UNLIMITED_BYTES);
        Ok(used.max(0.0) / limit.context("the container has no memory limit")?)
    }

    /// The one that follows `before`.
    fn number(&self, controller: &str, file: &str, before: &str) -> anyhow::Result<f64> {
        let path = self.folder(controller).join(file);
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let number =
            text.split_once(before).and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
        number.with_context(|| format!("{} has no number after {before:?}", path.display()))
    }

    fn folder(&self, controller: &str) -> PathBuf {
        let root = self.mount.join(controller);
        let below = |cgroup: &str| root.join(cgroup.trim_start_matches('/'));
        if let Some(cgroup) = &self.cgroup {
            return below(cgroup);
        }
        // A container may be told its path on the host, and yet have that mounted as the root.
        let (own, wanted) = (
            fs::read_to_string("/proc/self/cgroup").unwrap_or_default(),
            if controller == "unified" { "" } else { controller },
        );
        let mut lines = own.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let own = lines.find(|(controllers, _)| controllers.split(',').any(|name| name == wanted));
        own.map(|(_, cgroup)| below(cgroup)).filter(|folder| folder.exists()).unwrap_or_else(|| root.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `files` gives each one's content after so many seconds.
    fn read(resource: Resource, files: impl Fn(u64) -> Vec<(&'static str, String)>) -> anyhow::Result<f64> {
        let mount = tempfile::tempdir().unwrap();
        let (container, mut last) =
            (Container { resource, mount: mount.path().into(), cgroup: Some("/app".into()) }, None);
        let mut at = |second| {
            for (name, content) in files(second) {
                let path = mount.path().join(name);
                fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, content)).unwrap();
            }
            container.read(Duration::from_secs(second), &mut last)
        };
        at(1).and_then(|_| Ok(at(3)?.unwrap()))
    }

    fn v2(host_micros: u64, own_micros: u64) -> impl Fn(u64) -> Vec<(&'static str, String)> {
        move |second| {
            vec![
                ("cgroup.controllers", "cpu memory".into()),
                ("cpu.stat", format!("usage_usec {}\n", host_micros * second)),
                (
                    "app/cpu.stat",
                    format!(
                        "usage_usec {}\nnr_periods {}\nnr_throttled {}\n",
                        own_micros * second,
                        10 * second,
                        3 * second
                    ),
                ),
                ("app/cpu.max", "50000 100000\n".into()),
                ("app/memory.current", "900\n".into()),
                ("app/memory.max", "1000\n".into()),
                ("app/memory.stat", "anon 1\ninactive_file 300\nactive_file 2\n".into()),
                (
                    "app/io.pressure",
                    format!("some avg10=0.00 total={}\nfull avg10=0.00 total=0\n", 250_000 * second),
                ),
            ]
        }
    }

    #[test]
    fn cpu_follows_the_containers_quota_however_busy_the_host() {
        assert_eq!(read(Resource::Cpu, v2(64_000_000, 50_000)).unwrap(), 0.1);
        assert_eq!(read(Resource::Cpu, v2(500_000, 500_000)).unwrap(), 1.0);
    }

    #[test]
    fn version_2_gives_throttling_memory_and_pressure() {
        let shares = [Resource::Throttling, Resource::Memory, Resource::Pressure("io")]
            .map(|resource| read(resource, v2(0, 0)).unwrap());
        assert_eq!(shares, [0.3, 0.6, 0.25]);
    }

    #[test]
    fn version_1_gives_the_same_and_says_what_it_lacks() {
        let v1 = |limit: &'static str| {
            move |second| {
                vec![
                    ("cpuacct/app/cpuacct.usage", format!("{}\n", 1_000_000_000 * second)),
                    ("cpu/app/cpu.cfs_quota_us", "200000\n".into()),
                    ("cpu/app/cpu.cfs_period_us", "100000\n".into()),
                    ("cpu/app/cpu.stat", format!("nr_periods {}\nnr_throttled {second}\n", 10 * second)),
                    ("memory/app/memory.usage_in_bytes", "900\n".into()),
                    ("memory/app/memory.limit_in_bytes", limit.into()),
                    ("memory/app/memory.stat", "inactive_file 1\ntotal_inactive_file 100\n".into()),
                ]
            }
        };
        let shares = [Resource::Cpu, Resource::Throttling, Resource::Memory]
            .map(|resource| read(resource, v1("1000")).unwrap());
        assert_eq!(shares, [0.5, 0.1, 0.8]);
        for (resource, words) in
            [(Resource::Memory, "no memory limit"), (Resource::Pressure("cpu"), "cpu.pressure")]
        {
            assert!(read(resource, v1("9223372036854771712")).unwrap_err().to_string().contains(words));
        }
    }
}
