//! A container's use of its own limits, from cgroup v2 or v1. The host's load is never consulted.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;

use crate::{Container, Resource};

/// Version 1 writes "no limit" as a number near the largest.
const UNLIMITED_BYTES: f64 = 1e18;
const ONLINE_CPUS: &str = "/sys/devices/system/cpu/online";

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
                // Only the cgroup that has the quota counts its periods.
                let own = || self.folder(if is_v2 { "" } else { "cpu" });
                let folder = self.quota(is_v2)?.map_or_else(own, |(_, folder)| folder);
                let count = |key| number(&folder.join("cpu.stat"), key);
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
            // The counters start again when the container does.
            .filter(|last| counters[0] >= last[0])
            .map(|last| (counters[0] - last[0]) / (counters[1] - last[1]).max(1.0) / whole))
    }

    /// What the cgroup may use, which has nothing to do with what this process may.
    fn cores(&self, is_v2: bool) -> anyhow::Result<f64> {
        let (controller, file) =
            if is_v2 { ("", "cpuset.cpus.effective") } else { ("cpuset", "cpuset.effective_cpus") };
        let quota = self.quota(is_v2)?.map(|(cores, _)| cores);
        let lists = self.ancestors(controller).into_iter().map(|folder| folder.join(file));
        let mut cpus = None;
        for path in lists.chain(quota.is_none().then(|| ONLINE_CPUS.into())) {
            cpus = cpus.or(read_if_present(&path)?.as_deref().and_then(count_cpus));
        }
        quota
            .into_iter()
            .chain(cpus)
            .reduce(f64::min)
            .context("the container has no CPU quota, and no list of CPUs")
    }

    /// The tightest, in cores, and the cgroup that has it.
    fn quota(&self, is_v2: bool) -> anyhow::Result<Option<(f64, PathBuf)>> {
        let (controller, quota, period) = match is_v2 {
            true => ("", "cpu.max", ("cpu.max", " ")),
            false => ("cpu", "cpu.cfs_quota_us", ("cpu.cfs_period_us", "")),
        };
        let mut quotas = Vec::new();
        for folder in self.ancestors(controller) {
            if let Some(quota) = limit(&folder.join(quota), "")? {
                quotas.push((quota / number(&folder.join(period.0), period.1)?, folder));
            }
        }
        Ok(quotas.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)))
    }

    /// Without the file cache that the kernel would give up first.
    fn memory(&self, is_v2: bool) -> anyhow::Result<f64> {
        let (controller, used, max, cache) = match is_v2 {
            true => ("", "memory.current", "memory.max", "inactive_file "),
            false => ("memory", "memory.usage_in_bytes", "memory.limit_in_bytes", "total_inactive_file "),
        };
        let used = self.number(controller, used, "")? - self.number(controller, "memory.stat", cache)?;
        // Version 1 also tells of limits above the part of the tree that is mounted.
        let mut limits = Vec::from_iter(limit(
            &self.folder(controller).join("memory.stat"),
            "hierarchical_memory_limit ",
        )?);
        for folder in self.ancestors(controller) {
            limits.extend(limit(&folder.join(max), "")?);
        }
        Ok(used.max(0.0)
            / limits.into_iter().reduce(f64::min).context("the container has no memory limit")?)
    }

    fn number(&self, controller: &str, file: &str, before: &str) -> anyhow::Result<f64> {
        number(&self.folder(controller).join(file), before)
    }

    /// The cgroup and those above it, whose limits bind it too.
    fn ancestors(&self, controller: &str) -> Vec<PathBuf> {
        let (root, folder) = (self.mount.join(controller), self.folder(controller));
        folder.ancestors().take_while(|folder| folder.starts_with(&root)).map(Path::to_owned).collect()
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

/// The one that follows `before`.
fn number(path: &Path, before: &str) -> anyhow::Result<f64> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    number_in(&text, before).with_context(|| format!("{} has no number after {before:?}", path.display()))
}

fn number_in(text: &str, before: &str) -> Option<f64> {
    text.split_once(before)?.1.split_whitespace().next()?.parse().ok()
}

/// With no limit, the file is missing, or says "max", -1 or a huge number.
fn limit(path: &Path, before: &str) -> anyhow::Result<Option<f64>> {
    let limit = read_if_present(path)?.and_then(|text| number_in(&text, before));
    Ok(limit.filter(|&limit| limit > 0.0 && limit < UNLIMITED_BYTES))
}

fn read_if_present(path: &Path) -> anyhow::Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => text.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// In a list such as `0-3,8`.
fn count_cpus(list: &str) -> Option<f64> {
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(f64::from(last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?) + 1.0)
    };
    list.trim().split(',').map(count).sum()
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

    /// The same, with some files replaced.
    fn v2_with(resource: Resource, files: &[(&'static str, &str)]) -> f64 {
        let given = || files.iter().map(|&(name, content)| (name, content.to_owned()));
        read(resource, |second| v2(0, 1_000_000)(second).into_iter().chain(given()).collect()).unwrap()
    }

    #[test]
    fn cpu_is_a_share_of_the_cgroups_own_cpus_or_of_the_tightest_quota_above_it() {
        let (unlimited, cpus) = (("app/cpu.max", "max 100000\n"), "0-47,64,70-84\n");
        for (files, cores) in [
            (&[unlimited, ("app/cpuset.cpus.effective", cpus), ("cpuset.cpus.effective", "0-99")][..], 64.0),
            (&[unlimited, ("cpuset.cpus.effective", cpus)], 64.0),
            (&[unlimited, ("cpuset.cpus.effective", cpus), ("cpu.max", "400000 100000")], 4.0),
            (&[("app/cpu.max", "800000 100000"), ("cpu.max", "200000 50000")], 4.0),
            (&[("app/cpu.max", "800000 100000"), ("app/cpuset.cpus.effective", "2-3")], 2.0),
        ] {
            assert_eq!(v2_with(Resource::Cpu, files), 1.0 / cores, "{files:?}");
        }
    }

    #[test]
    fn memory_is_a_share_of_the_tightest_limit_above_the_cgroup() {
        for (own, parent) in [("max", "1200"), ("6000", "1200"), ("1200", "6000")] {
            assert_eq!(v2_with(Resource::Memory, &[("app/memory.max", own), ("memory.max", parent)]), 0.5);
        }
    }

    #[test]
    fn throttling_is_read_where_the_quota_is() {
        let files = |second| {
            let stat = format!("nr_periods {}\nnr_throttled {second}\n", 2 * second);
            [v2(0, 0)(second), vec![("cpu.max", "10000 100000".into()), ("cpu.stat", stat)]].concat()
        };
        assert_eq!(read(Resource::Throttling, files).unwrap(), 0.5);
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
