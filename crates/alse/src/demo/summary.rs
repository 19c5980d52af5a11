//! The closing table.

use super::clients::{CLASSES, Call, Fate, SPIKE};

pub fn side_by_side(bare: &[Call], guarded: &[Call]) -> String {
    let mut table = format!("\n{:40}{:>8}{:>14}\n", "During the spike", "Bare", "Behind ALSE");
    let mut row = |label: &str, figure: &dyn Fn(&[Call]) -> String| {
        table += &format!("{label:40}{:>8}{:>14}\n", figure(bare), figure(guarded));
    };
    row("Goodput (served in time, a second)", &|calls| {
        (calls.iter().filter(|call| call.is_good()).count() as u64 / SPIKE.as_secs()).to_string()
    });
    row("p95 of served requests", &p95);
    row("Timed out", &|calls| percent(calls.iter(), |call| call.fate == Fate::TimedOut));
    for (name, priority) in CLASSES {
        let share = |calls: &[Call], counts: fn(&Call) -> bool| {
            percent(calls.iter().filter(|call| call.priority == priority), counts)
        };
        row(&format!("{name} ({}) served in time", priority.name()), &|calls| share(calls, Call::is_good));
        row(&format!("{name} refused"), &|calls| share(calls, |call| call.fate == Fate::Refused));
    }
    table
}

fn p95(calls: &[Call]) -> String {
    let mut latencies: Vec<u128> = calls
        .iter()
        .filter_map(
            |call| if let Fate::Served(latency) = call.fate { Some(latency.as_millis()) } else { None },
        )
        .collect();
    latencies.sort_unstable();
    latencies.get(latencies.len() * 95 / 100).map_or("none".to_owned(), |ms| format!("{ms} ms"))
}

fn percent<'a>(calls: impl Iterator<Item = &'a Call> + Clone, counts: impl Fn(&Call) -> bool) -> String {
    format!("{:.0}%", 100.0 * calls.clone().filter(|call| counts(call)).count() as f64 / calls.count() as f64)
}
