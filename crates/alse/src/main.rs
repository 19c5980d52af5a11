//! The `alse` command line.

mod allocate;
mod audit;
mod calibrate;
mod config;
mod demo;
mod fleet;
mod forecast;
mod import;
mod members;
mod output;
mod planning;
mod replay;
mod scale;
mod sidecar;
#[cfg(feature = "learn")]
mod train;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use alse_guard::config::{Form, GateFlags, Options, without_secrets};
use clap::error::ErrorKind;
use clap::{Parser, Subcommand};

/// Keeps a service inside its latency target.
#[derive(Parser)]
#[command(version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Stand in front of a service, and shed the least valuable work when it is overloaded
    #[command(
        after_help = "Example:\n  alse proxy --listen 8080 --upstream http://127.0.0.1:3000 --target-p95 200ms"
    )]
    Proxy {
        /// A TOML file of settings, which flags override
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        #[command(flatten)]
        flags: Box<Options>,
    },
    /// Decide for Envoy, nginx and callers of should_shed, with no proxy of its own
    #[command(after_help = "Example:\n  alse gate --listen 8081 --target-p95 200ms")]
    Gate {
        /// A TOML file of settings, which flags override
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        #[command(flatten)]
        flags: Box<GateFlags>,
    },
    /// Say from audit logs who was refused or degraded, and whether that fell evenly
    #[command(after_help = "Example:\n  alse audit audit.jsonl* --since 2h")]
    Audit(audit::Flags),
    /// Shed a rising share of a gate's traffic, to find the knee past which that buys little latency
    #[command(after_help = "Example:\n  alse calibrate --admin 9090 --baseline baseline.json")]
    Calibrate(Box<calibrate::Flags>),
    /// Push, compare and roll back the policy that a fleet's gates share
    #[command(
        after_help = "Example:\n  alse policy push policy.toml --canary 10% --etcd http://127.0.0.1:2379"
    )]
    Policy(Box<fleet::policy::Flags>),
    /// For a while, pin a limit, block or exempt a tenant, or stop shedding
    #[command(after_help = "Example:\n  alse override block acme --for 30m --admin 9901")]
    Override(Box<fleet::overrides::Flags>),
    /// Share a pool of replicas between regions and tenants
    #[command(after_help = "Examples:\n  alse allocate --config pool.toml\n  alse allocate --plan 9900")]
    Allocate(Box<allocate::Flags>),
    /// Validate a config file, and start nothing
    Check { file: PathBuf },
    /// Watch a surge be shed and then scaled for, on real processes, in about a minute
    Demo,
    /// Forecast demand from an export or from Prometheus
    Forecast(Box<forecast::Flags>),
    /// Show what ALSE would have done with past demand, and what it would have saved
    Replay(Box<replay::Flags>),
    /// Scale local processes, Kubernetes workloads or any other fleet ahead of demand
    #[command(
        after_help = "Examples:\n  alse scale --listen 8080 --target-latency 200ms -- ./server --port {port}\n  alse scale --config services.toml\n  alse scale --kubernetes"
    )]
    Scale(Box<scale::Flags>),
    /// Train a network that sheds by value, or one that forecasts
    #[cfg(feature = "learn")]
    #[command(after_help = "Example:\n  alse train policy --config alse.toml --out policy.safetensors")]
    Train(Box<train::Flags>),
    #[command(hide = true)]
    Launch {
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    #[command(hide = true)]
    DemoReplica(demo::replica::Flags),
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Err(error) if error.kind() == ErrorKind::ValueValidation => {
            let words: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
            eprint!("{}", without_secrets(error.to_string(), &words.join("\n")));
            return ExitCode::from(2);
        }
        parsed => parsed.unwrap_or_else(|error| error.exit()),
    };
    match run(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever read the output, such as `head`, has seen enough.
        Err(error)
            if error.downcast_ref().is_some_and(|io: &io::Error| io.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {}", format!("{error:#}").trim_end());
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Proxy { config, flags } => sidecar::run(Form::Proxy, config, *flags),
        Command::Gate { config, flags } => sidecar::run(Form::Gate, config, (*flags).into()),
        Command::Audit(flags) => audit::run(&flags),
        Command::Calibrate(flags) => calibrate::run(&flags),
        Command::Policy(flags) => fleet::policy::run(*flags),
        Command::Override(flags) => fleet::overrides::run(*flags),
        Command::Allocate(flags) => allocate::run(*flags),
        Command::Check { file } => {
            println!("{} is valid: {}", file.display(), config::check(&file)?);
            Ok(())
        }
        Command::Demo => demo::run(),
        Command::Forecast(flags) => forecast::run(&flags),
        Command::Replay(flags) => replay::run(&flags),
        Command::Scale(flags) => scale::run(*flags),
        #[cfg(feature = "learn")]
        Command::Train(flags) => train::run(*flags),
        Command::Launch { command } => scale::local::launch(&command),
        Command::DemoReplica(flags) => demo::replica::run(&flags),
    }
}
