//! A closed loop of requests from h2load.

use std::fs;
use std::process::{Command, Stdio};

use alse_testkit::{Server, Usage};

use crate::proxies::Testbed;

#[derive(Clone, Copy)]
pub struct Load {
    pub path: &'static str,
    pub flags: &'static str,
    pub is_tls: bool,
    pub is_http2: bool,
}

#[derive(Clone, Copy)]
pub struct Measured {
    pub cpu_micros: f64,
    pub p99_millis: f64,
    /// The share that was not answered with 200.
    pub refused: f64,
}

impl Load {
    pub fn run(self, testbed: &Testbed, proxy: &Server) -> Measured {
        self.offer(testbed, proxy, "1");
        let before = Usage::of(proxy.id());
        let log = self.offer(testbed, proxy, "3");
        let spent = Usage::of(proxy.id()).cpu_seconds - before.cpu_seconds;
        // A line holds a request's start, its status and its microseconds.
        let column = |index| log.lines().map(move |line| line.split('\t').nth(index).unwrap());
        let mut micros: Vec<u32> = column(2).map(|micros| micros.parse().unwrap()).collect();
        micros.sort_unstable();
        Measured {
            cpu_micros: 1e6 * spent / micros.len() as f64,
            p99_millis: f64::from(micros[micros.len() * 99 / 100]) / 1e3,
            refused: column(1).filter(|&status| status != "200").count() as f64 / micros.len() as f64,
        }
    }

    fn offer(self, testbed: &Testbed, proxy: &Server, seconds: &str) -> String {
        let (scheme, folder) = (if self.is_tls { "https" } else { "http" }, testbed.service.folder());
        let mut h2load = Command::new("taskset");
        h2load.args(["-c", "1", "h2load", "--log-file=requests", "-D", seconds]).args(self.flags.split(' '));
        h2load.arg(format!("{scheme}://{}{}", proxy.address, self.path)).current_dir(folder);
        fs::write(folder.join("requests"), "").unwrap();
        assert!(h2load.stdout(Stdio::null()).status().unwrap().success());
        fs::read_to_string(folder.join("requests")).unwrap()
    }
}
