//! What the demo prints: a row as things happen, as the clients saw them, and a closing table.

use std::io::{self, Write, stdout};
use std::net::SocketAddr;
use std::time::Duration;

use alse_dashboard::status::StatusRegistry;
use jiff::Timestamp;

use super::clients::{Call, Fate, TENANTS};
use super::{SERVICE, replica};

pub const ROW: Duration = Duration::from_secs(2);

pub struct Progress {
    statuses: StatusRegistry,
    calls: Vec<Call>,
    elapsed: Duration,
    told_until: Timestamp,
}

impl Progress {
    pub fn begin(statuses: StatusRegistry, dashboard: SocketAddr) -> io::Result<Self> {
        let mut out = stdout();
        writeln!(
            out,
            "Each copy of a service does {} requests a second and takes 5 s to start. The p95 target is 200 ms.",
            replica::CAPACITY
        )?;
        writeln!(out, "Demand will quadruple with no warning. The scaler runs 60 times faster than usual.")?;
        writeln!(
            out,
            "Watch it at http://{dashboard}/\n\nTime  Offered/s  Refused     p95  Ready  Starting"
        )?;
        Ok(Self { statuses, calls: Vec::new(), elapsed: Duration::ZERO, told_until: Timestamp::MIN })
    }

    /// `calls` are those that ended since the last row.
    pub fn row(&mut self, calls: Vec<Call>) -> io::Result<()> {
        self.elapsed += ROW;
        let (fleet, changes) = self
            .statuses
            .read(SERVICE, |status| (status.latest, status.decisions.clone()))
            .unwrap_or_default();
        for change in changes.iter().rev().filter(|change| change.time > self.told_until) {
            let verb = if change.to > change.from { "out" } else { "in" };
            writeln!(
                stdout(),
                "      Scaled {verb} from {} to {}. {}",
                change.from,
                change.to,
                change.reason
            )?;
        }
        self.told_until = changes.front().map_or(self.told_until, |change| change.time);
        // The last calls straggle in after the clients have stopped.
        if self.elapsed.as_secs() <= super::PHASES.iter().map(|&(seconds, _)| seconds).sum() {
            let (offered, fates) =
                (calls.len() as u64 / ROW.as_secs(), calls.iter().map(|call| call.fate).collect::<Vec<_>>());
            let [ready, starting] = [fleet.ready, fleet.starting].map(Option::unwrap_or_default);
            let (seconds, refused) = (self.elapsed.as_secs(), percent(&fates, Fate::Refused));
            writeln!(
                stdout(),
                "{seconds:2} s{offered:11}{refused:>9}{:>8}{ready:7}{starting:10}",
                p95(&fates)
            )?;
        }
        self.calls.extend(calls);
        Ok(())
    }

    pub fn end(self) -> io::Result<()> {
        writeln!(stdout(), "\nTenant    Priority  Requests  Refused  Failed     p95")?;
        for tenant @ (name, priority) in TENANTS {
            let fates: Vec<Fate> =
                self.calls.iter().filter(|call| call.tenant == tenant).map(|call| call.fate).collect();
            let [refused, failed] = [Fate::Refused, Fate::Failed].map(|fate| percent(&fates, fate));
            writeln!(
                stdout(),
                "{name:10}{:8}{:10}{refused:>9}{failed:>8}{:>8}",
                priority.name(),
                fates.len(),
                p95(&fates)
            )?;
        }
        Ok(())
    }
}

fn p95(fates: &[Fate]) -> String {
    let mut latencies: Vec<Duration> = fates
        .iter()
        .filter_map(|&fate| if let Fate::Served(latency) = fate { Some(latency) } else { None })
        .collect();
    latencies.sort_unstable();
    latencies
        .get(latencies.len() * 95 / 100)
        .map_or("none".to_owned(), |latency| format!("{} ms", latency.as_millis()))
}

fn percent(fates: &[Fate], wanted: Fate) -> String {
    format!(
        "{:.0}%",
        100.0 * fates.iter().filter(|&&fate| fate == wanted).count() as f64 / fates.len().max(1) as f64
    )
}
