//! `alse forecast`: what demand will be, or what would have been said of it.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use alse_forecast::{Forecaster, Goal, Part, Periodicity, Settings};
use anyhow::ensure;
use clap::Args;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use crate::members::{self, Member};
use crate::output::Format;
use crate::planning::CalendarFlags;
use alse_config::values::{History, Share};
use alse_import::{Series, Source};

const DEFAULT_MEMBERS: &str = if cfg!(feature = "learn") { "perceptron,tide" } else { "none" };
const MAX_HORIZON: Duration = Duration::from_hours(7 * 24);
const MAX_STEPS_AHEAD: usize = 10_080;
/// Older history is forgotten anyway.
const USEFUL_HISTORY: Duration = Duration::from_hours(60 * 24);

#[derive(Args)]
pub struct Flags {
    /// How far ahead to look, up to 7d
    #[arg(long, value_name = "TIME", default_value = "1h", allow_hyphen_values = true)]
    horizon: History,
    /// Demand stays under `upper` with this probability
    #[arg(long, value_name = "SHARE", default_value = "0.95", allow_hyphen_values = true)]
    quantile: Share,
    /// Forecast the last TIME of the input instead of the future, each step from one horizon earlier
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    backtest: Option<History>,
    #[arg(long, default_value = "table")]
    format: Format,
    /// The networks to use: perceptron, patchtst, tide, lstnet, files from `alse train`, or none
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = DEFAULT_MEMBERS)]
    members: Vec<Member>,
    /// Use only the networks in --members
    #[arg(long)]
    alone: bool,
    #[command(flatten)]
    calendar: CalendarFlags,
    #[command(flatten)]
    source: Source,
}

#[derive(Serialize)]
struct Row {
    timestamp: Timestamp,
    forecast: f64,
    upper: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    actual: Option<f64>,
    #[serde(skip)]
    leader: Option<Part>,
}

pub fn run(flags: &Flags) -> anyhow::Result<()> {
    let series = flags.source.demand(&mut flags.source.read(&flags.calendar.zone())?)?;
    series.print_notes();
    let (step, len) = (humantime::format_duration(series.step), series.values.len());
    let steps = |span: Duration| span.div_duration_f64(series.step).ceil() as usize;
    let horizon = steps(flags.horizon.0);
    ensure!(
        flags.horizon.0 <= MAX_HORIZON && horizon <= MAX_STEPS_AHEAD,
        "--horizon {} is too far: at most 7d, and {MAX_STEPS_AHEAD} of this series' steps of {step}",
        humantime::format_duration(flags.horizon.0)
    );

    let usual = Settings::new(series.step, horizon, Goal::Value, flags.calendar.calendar());
    let parts = if flags.alone { vec![Part::LearnedSpread] } else { usual.parts.clone() };
    let usual = Settings { parts, plugins: members::in_step(&flags.members), ..usual };
    // Networks take seconds to train, so nearer steps go without.
    let plugins = |reach| if reach == horizon || flags.alone { usual.plugins.clone() } else { Vec::new() };
    let settings = |reach| Settings { horizon: reach, plugins: plugins(reach), ..usual.clone() };
    let (mut rows, mut periodicity) = (Vec::new(), Periodicity::None);
    if let Some(backtest) = &flags.backtest {
        ensure!(
            horizon < len,
            "--backtest needs more history than --horizon, and there are only {len} steps of {step}"
        );
        (rows, periodicity) = forecast(
            flags,
            &series,
            settings(horizon),
            len.saturating_sub(steps(backtest.0)).max(horizon)..len,
        );
    } else {
        // Each model has one horizon, and serves the steps that the one before, with half of it, cannot.
        while rows.len() < horizon {
            let reach = (2 * rows.len()).clamp(1, horizon);
            let further;
            (further, periodicity) = forecast(flags, &series, settings(reach), len + rows.len()..len + reach);
            rows.extend(further);
        }
    }

    let gaps = series.values.iter().filter(|value| value.is_none()).count();
    eprintln!(
        "Series {:?}: {} points {step} apart, {gaps} missing, from {}",
        series.name,
        len - gaps,
        series.start
    );
    eprintln!("Periodicity: {periodicity}\nModels with the most weight: {}", winners(&rows));
    let mut out = BufWriter::new(io::stdout().lock());
    match flags.format {
        Format::Table => write_table(&mut out, flags, &rows)?,
        Format::Csv => {
            writeln!(out, "timestamp,forecast,upper")?;
            rows.iter()
                .try_for_each(|row| writeln!(out, "{},{},{}", row.timestamp, row.forecast, row.upper))?;
        }
        Format::Json => {
            let periodicity = periodicity.to_string();
            writeln!(
                out,
                "{}",
                json!({ "series": series.name, "periodicity": periodicity, "quantile": flags.quantile.0, "forecasts": rows })
            )?;
        }
    }
    Ok(out.flush()?)
}

/// A row for each of `targets`, which are indexes into the series or past its end.
fn forecast(
    flags: &Flags,
    series: &Series,
    settings: Settings,
    targets: std::ops::Range<usize>,
) -> (Vec<Row>, Periodicity) {
    let (horizon, mut forecaster) = (settings.horizon, Forecaster::new(settings));
    let first = targets.start.saturating_sub(horizon + USEFUL_HISTORY.div_duration_f64(series.step) as usize);
    let mut rows = Vec::new();
    for origin in first..targets.end - horizon {
        let Some(said) = forecaster.observe(series.time(origin), series.values[origin]) else { continue };
        // With less history than the horizon, the first forecast has to serve for nearer steps too.
        for target in (targets.start + rows.len())..=(origin + horizon).min(targets.end - 1) {
            rows.push(Row {
                timestamp: series.time(target),
                forecast: significant(said.value),
                upper: significant(forecaster.upper(&said, flags.quantile.0)),
                actual: series.values.get(target).copied().flatten(),
                leader: said.leader,
            });
        }
    }
    (rows, forecaster.periodicity())
}

fn significant(value: f64) -> f64 {
    if value < 1e-9 { 0.0 } else { format!("{value:.5e}").parse().unwrap_or(value) }
}

fn winners(rows: &[Row]) -> String {
    let leaders = Part::ALL.into_iter().chain(Part::NETWORKS).map(Some).chain([None]);
    let mut wins: Vec<_> =
        leaders.map(|part| (rows.iter().filter(|row| row.leader == part).count(), part)).collect();
    wins.sort_by_key(|&(count, _)| std::cmp::Reverse(count));
    let share = |&(count, part): &(usize, Option<Part>)| {
        (count > 0).then(|| {
            format!(
                "{} {:.0}%",
                part.map_or("last value", Part::name),
                100.0 * count as f64 / rows.len() as f64
            )
        })
    };
    wins.iter().filter_map(share).collect::<Vec<_>>().join(", ")
}

fn write_table(out: &mut impl Write, flags: &Flags, rows: &[Row]) -> io::Result<()> {
    let (zone, highest) =
        (flags.calendar.zone(), rows.iter().fold(0.0, |highest, row| row.upper.max(highest)));
    let decimals = (3.0 - highest.log10().floor()).clamp(0.0, 6.0) as usize;
    writeln!(
        out,
        "{:26}{:>12}{:>12}{}",
        "Time",
        "Forecast",
        "Upper",
        if flags.backtest.is_some() { "      Actual" } else { "" }
    )?;
    rows.iter().try_for_each(|row| {
        let time = row.timestamp.to_zoned(zone.clone()).strftime("%F %T %:z").to_string();
        let actual = row.actual.map(|actual| format!("{actual:12.decimals$}")).unwrap_or_default();
        writeln!(out, "{time:26}{:12.decimals$}{:12.decimals$}{actual}", row.forecast, row.upper)
    })
}
