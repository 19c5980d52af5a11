//! Prints the answers to `alse policy` and `alse override`.

use alse_rollout::api::Answer;
use alse_rollout::canary::{Comparison, Difference, Heartbeat};
use alse_rollout::{Bundle, Rollout};

use crate::output::as_printable;

pub(super) fn describe(answer: &Answer) -> String {
    let lines = match answer {
        Answer::Bundle(bundle) => return bundle.text.clone(),
        Answer::Done(what) => vec![format!(
            "{}{}.",
            what.get(..1).unwrap_or_default().to_uppercase(),
            what.get(1..).unwrap_or(what)
        )],
        Answer::Overrides(all) if all.is_empty() => vec!["No override is in force.".to_owned()],
        Answer::Overrides(all) => {
            all.iter().map(|each| format!("{}: {each}, by {}", each.rule.id(), each.author)).collect()
        }
        Answer::Listing { rollout, bundles, gates } => listing(rollout, bundles, gates),
        Answer::Report(comparison) => report(comparison),
    };
    lines.iter().map(|line| as_printable(line.trim_end()) + "\n").collect()
}

fn listing(rollout: &Rollout, bundles: &[Bundle], gates: &[Heartbeat]) -> Vec<String> {
    let running = |number| gates.iter().filter(|gate| gate.bundle == number).count();
    let row = |Bundle { number, time, author, message, .. }: &Bundle| {
        let role = match rollout.canary.filter(|canary| canary.number == *number) {
            Some(canary) if canary.is_shadow => "shadow",
            Some(_) => "canary",
            None if rollout.live == *number => "live",
            None => "",
        };
        format!(
            "{number:>6}  {role:6}  {:>5}  {}  {author:24}  {message}",
            running(*number),
            time.strftime("%F %R")
        )
    };
    let mut lines = vec![format!("Bundle  Role    Gates  Pushed (UTC)      {:24}  Message", "By")];
    lines.extend(bundles.iter().map(row));
    lines.extend((running(0) > 0).then(|| format!("{} gates run their own files.", running(0))));
    lines.extend(
        gates.iter().filter_map(|gate| Some(format!("{} rejects {}", gate.name, gate.rejected.as_ref()?))),
    );
    lines.extend(
        (!rollout.note.is_empty())
            .then(|| format!("The last change, by {}: {}.", rollout.author, rollout.note)),
    );
    lines
}

fn report(Comparison { canary, gates, goodput, latency, refused, worse }: &Comparison) -> Vec<String> {
    let row = |(name, figure): (&str, &Option<Difference>)| match figure {
        Some(Difference { live, canary, margin }) => format!(
            "{name:22} {:>7.1} {:>7.1}  {:>+7.1} ± {:.1}",
            100.0 * live,
            100.0 * canary,
            100.0 * (canary - live),
            100.0 * margin
        ),
        None => format!("{name:22} not measured"),
    };
    let mut lines = vec![
        format!(
            "{:22} {:>7} {:>7}  Difference, with three standard errors",
            format!("Bundle {}", canary.number),
            "Live",
            if canary.is_shadow { "Shadow" } else { "Canary" }
        ),
        format!("{:22} {:>7} {:>7}", "Gates", gates[0], gates[1]),
    ];
    lines.extend(
        [("Goodput, %", goodput), ("Refused, %", refused), ("Latency, % of target", latency)].map(row),
    );
    lines.push(match (worse, goodput) {
        (Some(why), _) => format!("It is worse: {why}."),
        (None, Some(_)) => "It is not clearly worse.".to_owned(),
        (None, None) => "Each side needs ten seconds of traffic before it can be judged.".to_owned(),
    });
    lines
}
