//! `alse train`. `docs/guides/learning.md` is the manual.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use alse_config::values::{Amount, Count, History, Ratio};
use alse_forecast::{Forecaster, Goal, Part, Settings};
use alse_learn::dqn::{self, DEFAULT_EPISODES};
use alse_learn::forecasters::Model;
use alse_server::config::Options;
use alse_shed::engine::{ByValue, Engine};
use alse_sim::valued::{Case, Known};
use anyhow::{Context, ensure};
use clap::{Args, Subcommand, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};

use crate::planning::CalendarFlags;
use alse_import::{Series, Source};

const JUDGED_CASES: u64 = 20;
const LESSONS: u32 = 400;
const MIN_HISTORY: Duration = Duration::from_hours(3 * 24);
const MIN_POINTS: usize = 400;
const MIN_LOADS: usize = 60;

#[derive(Args)]
pub struct Flags {
    #[command(subcommand)]
    what: Subject,
    /// Where to write the model
    #[arg(long, value_name = "FILE", global = true, default_value = "model.safetensors")]
    out: PathBuf,
    /// The same seed gives the same model
    #[arg(long, global = true, default_value_t = 1)]
    seed: u64,
}

#[derive(Subcommand)]
enum Subject {
    /// A DQN that chooses what to shed, in the simulator
    #[command(
        after_help = "Examples:\n  alse train policy --config alse.toml\n  alse train policy --config alse.toml requests.csv --capacity 900"
    )]
    Policy(PolicyFlags),
    /// One network for any number of series
    #[command(after_help = "Example:\n  alse train forecaster --network tide eu.csv --also us.csv")]
    Forecaster(ForecasterFlags),
}

#[derive(Args)]
struct PolicyFlags {
    /// A gate's file, whose [gate.engine] has the classes [default: any classes]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How many services to try [default: 300]
    #[arg(long, value_name = "N")]
    episodes: Option<Count>,
    /// With a history: the requests a second that the service can do [default: its median demand]
    #[arg(long, value_name = "RATE")]
    capacity: Option<Amount>,
    /// Its latency with no queue, as a share of the target
    #[arg(long, value_name = "SHARE")]
    idle_latency: Option<Ratio>,
    #[command(flatten)]
    calendar: CalendarFlags,
    #[command(flatten)]
    source: Source,
}

#[derive(Args)]
struct ForecasterFlags {
    #[arg(long)]
    network: Network,
    /// How far ahead it will look
    #[arg(long, value_name = "TIME", default_value = "15m")]
    horizon: History,
    /// Another export to learn from; may be repeated
    #[arg(long, value_name = "FILE")]
    also: Vec<PathBuf>,
    #[command(flatten)]
    calendar: CalendarFlags,
    #[command(flatten)]
    source: Source,
}

#[derive(Clone, Copy, ValueEnum)]
enum Network {
    Patchtst,
    Tide,
    Lstnet,
}

pub fn run(Flags { what, out, seed }: Flags) -> anyhow::Result<()> {
    alse_store::files::check_folder("--out", &out)?;
    let bytes = match what {
        Subject::Policy(flags) => policy(flags, seed)?,
        Subject::Forecaster(flags) => forecaster(flags, seed)?,
    };
    alse_store::files::replace(&out, &bytes).with_context(|| format!("cannot write {}", out.display()))?;
    println!("The model is in {}.", out.display());
    Ok(())
}

fn policy(flags: PolicyFlags, seed: u64) -> anyhow::Result<Vec<u8>> {
    let read = |path: &PathBuf| {
        alse_config::read::<Options>(path)?
            .gate
            .engine
            .with_context(|| format!("{} has no [gate.engine]", path.display()))
    };
    let engine = flags.config.as_ref().map(read).transpose()?;
    let loads = if flags.source.is_given() {
        loads(&demand(&flags.source, &flags.calendar)?, flags.capacity)?
    } else {
        Vec::new()
    };
    let known = Known {
        worth: engine.as_ref().map(|engine| engine.worth()).transpose()?,
        loads,
        idle_latency: flags.idle_latency.map(|given| given.0),
    };
    let episodes = flags.episodes.map_or(DEFAULT_EPISODES, |given| given.0 as usize);
    let bar = progress(episodes as u64)?;
    let mut policy =
        dqn::train(seed, episodes, &known, engine.map(|engine| engine.names()).unwrap_or_default(), || {
            bar.inc(1)
        })?;
    bar.finish_and_clear();

    println!(
        "The share of the value on offer that is delivered, on {JUDGED_CASES} services that it has not seen:"
    );
    let engines: [(&str, Option<&mut dyn Engine>); 3] = [
        ("The PI controller", None),
        ("Value for cost", Some(&mut ByValue)),
        ("This model", Some(&mut policy)),
    ];
    for (name, mut engine) in engines {
        let reward: f64 = (0..JUDGED_CASES)
            .map(|case| Case::draw(case, &known).run(engine.as_mut().map(|engine| &mut **engine as _)).reward)
            .sum();
        println!("  {name:18} {:.3}", reward / JUDGED_CASES as f64);
    }
    policy.encode()
}

fn loads(series: &Series, capacity: Option<Amount>) -> anyhow::Result<Vec<f64>> {
    let rates: Vec<f64> = series.values.iter().flatten().copied().collect();
    ensure!(
        rates.len() >= MIN_LOADS,
        "series {:?} has {} points, and training needs {MIN_LOADS}",
        series.name,
        rates.len()
    );
    let mut sorted = rates.clone();
    sorted.sort_by(f64::total_cmp);
    let capacity = capacity.map_or(sorted[sorted.len() / 2], |given| given.0);
    ensure!(
        capacity > 0.0 && sorted[sorted.len() - 1] > capacity,
        "series {:?} never passes a capacity of {capacity}: give a lower --capacity",
        series.name
    );
    Ok(rates.into_iter().map(|rate| rate / capacity).collect())
}

fn forecaster(flags: ForecasterFlags, seed: u64) -> anyhow::Result<Vec<u8>> {
    let model =
        Arc::new(Model::new([Part::PatchTst, Part::Tide, Part::LstNet][flags.network as usize], seed));
    for source in [flags.source.clone()]
        .into_iter()
        .chain(flags.also.into_iter().map(|file| flags.source.with_file(file)))
    {
        let series = demand(&source, &flags.calendar)?;
        let (points, horizon) = (
            series.values.iter().flatten().count(),
            flags.horizon.0.div_duration_f64(series.step).ceil() as usize,
        );
        let needed = MIN_POINTS.max(MIN_HISTORY.div_duration_f64(series.step) as usize) + horizon;
        let span = humantime::format_duration(series.step * needed as u32);
        ensure!(
            points >= needed,
            "series {:?} has {points} points, and training needs {needed}, which is {span}",
            series.name
        );
        // `alse forecast` asks for a value, and the planner for a peak.
        for goal in [Goal::Value, Goal::Peak] {
            let usual = Settings::new(series.step, horizon, goal, flags.calendar.calendar());
            let mut forecaster =
                Forecaster::new(Settings { parts: Vec::new(), plugins: vec![model.shared()], ..usual });
            series
                .values
                .iter()
                .enumerate()
                .for_each(|(step, &value)| _ = forecaster.observe(series.time(step), value));
        }
    }
    let bar = progress(LESSONS.into())?;
    bar.wrap_iter(0..LESSONS)
        .try_for_each(|lesson| model.train_batch(1.0 - f64::from(lesson) / f64::from(LESSONS)))?;
    bar.finish_and_clear();
    println!("It has learned from {} examples.", model.examples());
    model.encode()
}

fn demand(source: &Source, calendar: &CalendarFlags) -> anyhow::Result<Series> {
    source.demand(&mut source.read(&calendar.zone())?).inspect(Series::print_notes)
}

fn progress(length: u64) -> anyhow::Result<ProgressBar> {
    Ok(ProgressBar::new(length)
        .with_style(ProgressStyle::with_template("Training {bar:40} {percent}%, {eta} left")?))
}
