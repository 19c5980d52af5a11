//! `alse calibrate`: drives a running gate through a calibration. `docs/guides/calibration.md` is the manual.

mod window;

use std::path::PathBuf;
use std::time::Duration;

use crate::process;
use alse_config::values::{Daemon, Ratio, Span, Zone};
use alse_net::client;
use alse_net::security::identity::CredentialFlags;
use alse_rollout::PolicyStore;
use alse_rollout::api::PolicyChange;
use alse_server::{VALIDATORS, baseline};
use alse_shed::Totals;
use alse_shed::calibration::{Calibration, Knee, Next, Point};
use alse_sim::gains::Gains;
use alse_store::etcd::Cluster;
use alse_store::files;
use anyhow::{Context, anyhow};
use clap::Args;
use jiff::{Timestamp, Zoned, tz::TimeZone};
use tokio::time::sleep;

use self::window::Window;

/// Readings come this many times in a step, within these bounds.
const READINGS_A_STEP: u32 = 200;
const READ_EVERY: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(50)];
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Flags {
    /// The admin listener of a proxy or a gate; a bare port is loopback
    #[arg(long, value_name = "ADDR")]
    admin: Daemon,
    /// Where to store the result, which `baseline` under [gate] puts to use
    #[arg(long, value_name = "FILE", default_value = "alse-baseline.json")]
    baseline: PathBuf,
    /// How long to hold each shed ratio
    #[arg(long, value_name = "TIME", default_value = "30s")]
    step: Span,
    /// Give up at this shed ratio
    #[arg(long, value_name = "SHARE", default_value = "50%")]
    max_shed: Ratio,
    /// Keep running, and calibrate once in this window of each day, such as 02:00-04:00
    #[arg(long, value_name = "FROM-TO")]
    window: Option<Window>,
    /// The window's time zone, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", requires = "window")]
    timezone: Option<Zone>,
    /// Also store it in this etcd, for all the group's gates
    #[arg(long, value_name = "URLS")]
    etcd: Option<Cluster>,
    #[command(flatten)]
    credentials: CredentialFlags,
}

pub fn run(flags: &Flags) -> anyhow::Result<()> {
    flags.credentials.install()?;
    // Find out now, and not after shedding for minutes, that the result could not be kept.
    baseline::read(&flags.baseline)?;
    files::check_folder("--baseline", &flags.baseline)?;

    process::runtime()?.block_on(async {
        let Some(window) = &flags.window else { return calibrate(flags, Timestamp::MAX).await };
        let zone = flags.timezone.clone().map_or(TimeZone::UTC, |given| given.0);
        loop {
            let [opens, closes] = window.next(&Timestamp::now().to_zoned(zone.clone()))?;
            println!(
                "The next window is from {} to {}.",
                opens.strftime("%F %R"),
                closes.strftime("%F %R %Z")
            );
            wait_for(&opens).await;
            if let Err(error) = calibrate(flags, closes.timestamp()).await {
                eprintln!("error: {error:#}");
            }
            wait_for(&closes).await;
        }
    })
}

/// By the wall clock, which may be set meanwhile.
async fn wait_for(moment: &Zoned) {
    while Timestamp::now() < moment.timestamp() {
        sleep(Duration::from_secs(1)).await;
    }
}

async fn calibrate(flags: &Flags, deadline: Timestamp) -> anyhow::Result<()> {
    let (client, url) = (client::client()?, flags.admin.0.join("/calibration")?);
    let shed = async |ratio: f64| {
        let totals = client::call::<Totals>(
            client.post(url.clone()).json(&ratio),
            TIMEOUT,
            "the admin listener of a proxy or a gate",
        );
        totals.await.with_context(|| format!("the gate at {}", url.origin().ascii_serialization()))
    };
    let (mut calibration, mut ratio, mut printed) =
        (Calibration::new(flags.step.0, flags.max_shed.0), 0.0, 0);
    let outcome = loop {
        let next = shed(ratio).await.map(|totals| calibration.step(totals));
        calibration.points[printed..].iter().for_each(print_step);
        printed = calibration.points.len();
        match next {
            Ok(Next::Shed(_)) if Timestamp::now() >= deadline => {
                break Err(anyhow!("the window closed, so it stopped"));
            }
            Ok(Next::Shed(next)) => ratio = next,
            Ok(Next::Done(outcome)) => break outcome.map_err(Into::into),
            Err(error) => break Err(error),
        }
        sleep((flags.step.0 / READINGS_A_STEP).clamp(READ_EVERY[0], READ_EVERY[1])).await;
    };
    // If this is lost, the ratio lapses by itself.
    let _ = shed(0.0).await;
    let knee = outcome?;
    let gains = Gains::for_tau(knee.tau);
    baseline::write(&flags.baseline, &knee, [gains.kp, gains.ki, gains.kd])?;
    print_knee(&knee, gains);
    println!("The baseline is in {}.", flags.baseline.display());
    if let Some(cluster) = &flags.etcd {
        let change = PolicyChange::Baseline { text: std::fs::read_to_string(&flags.baseline)? };
        change.make(&PolicyStore::new(cluster)?, crate::rollout::author(), VALIDATORS).await?;
    }
    Ok(())
}

fn print_step(Point { ratio, rate, latency, .. }: &Point) {
    println!(
        "Shedding {:>3.0}%: {rate:>7.0} served a second, in {:>7.1} ms on average",
        100.0 * ratio,
        1e3 * latency
    );
}

fn print_knee(knee: &Knee, gains: Gains) {
    let Knee { ratio, rate, concurrency, tau, .. } = knee;
    println!(
        "The knee is at {rate:.0} requests a second and {concurrency:.1} at once, which was {:.0}% shed.",
        100.0 * ratio
    );
    println!(
        "The queue decays with tau = {tau:.2} s. Starting gains: Kp = {:.3}, Ki = {:.3}, Kd = {:.3}.",
        gains.kp, gains.ki, gains.kd
    );
    match gains.share_that_settles(knee) {
        Some(1.0) => println!("In the simulator they settle."),
        Some(share) => {
            println!("In the simulator these gains oscillate. Multiplied by {share}, they settle.")
        }
        None => println!("In the simulator they do not settle, even when scaled down."),
    }
}
