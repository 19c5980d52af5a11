//! The `alse` command line.

mod config;
mod demo;
mod forecast;
mod import;
mod planning;
mod proxy;
mod replay;
mod scale;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::config::{Config, Options};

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
    /// Validate a config file, and start nothing
    Check { file: PathBuf },
    /// Overload a built-in service, first bare and then behind ALSE, and compare
    Demo,
    /// Forecast demand from an export or from Prometheus
    Forecast(Box<forecast::Flags>),
    /// Show what ALSE would have done with past demand, and what it would have saved
    Replay(Box<replay::Flags>),
    /// Plan replicas from measurements
    Scale(Box<scale::Flags>),
}

fn main() -> ExitCode {
    match run(Cli::parse().command) {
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
        Command::Proxy { config, flags } => {
            let file = config.as_deref().map(Options::read).transpose()?.unwrap_or_default();
            proxy::run(Config::try_from(flags.over(file)?)?)
        }
        Command::Check { file } => {
            let config = Config::try_from(Options::read(&file)?)?;
            println!("{} is valid: {config}", file.display());
            Ok(())
        }
        Command::Demo => demo::run(),
        Command::Forecast(flags) => forecast::run(&flags),
        Command::Replay(flags) => replay::run(&flags),
        Command::Scale(flags) => scale::run(&flags),
    }
}
