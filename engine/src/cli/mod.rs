//! The command line. Data goes to stdout; progress and logs go to stderr.

mod adapt;
mod dataset;
mod export;
mod predict;
mod report;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Finds small, accurate head-pose models.
#[derive(Debug, Parser)]
#[command(name = "engine", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

/// Options that every command takes.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Global {
    /// The folder that holds the datasets [default: beside each dataset file]
    #[arg(long, global = true, env = "ENGINE_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Where features and trainings are kept [default: engine in the user's cache folder]
    #[arg(long, global = true, env = "ENGINE_CACHE_DIR", value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// Threads to compute on; results do not depend on it [default: all cores]
    #[arg(long, short, global = true, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// auto, cpu, cuda, cuda:N, or candle for the GPU's code on the CPU
    #[arg(long, global = true, default_value = "auto")]
    pub device: String,
    /// Print JSON instead of text
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Summarise a dataset and what was skipped
    Dataset(dataset::Args),
    /// Rebuild the report of a result folder, or compare several
    Report(report::Args),
    /// Estimate the poses of the faces in images, folders and videos
    Predict(predict::Args),
    /// Calibrate a model to one person from a few labelled images
    Adapt(adapt::Args),
    /// Export a model to ONNX
    Export(export::Args),
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    match dispatch(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(Cli { command, global }: Cli) -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).without_time().with_target(false).init();
    rayon::ThreadPoolBuilder::new().num_threads(global.jobs.map_or(0, NonZeroUsize::get)).build_global()?;
    match command {
        Command::Dataset(args) => dataset::run(args, &global),
        Command::Report(args) => report::run(args, &global),
        Command::Predict(args) => predict::run(args, &global),
        Command::Adapt(args) => adapt::run(args, &global),
        Command::Export(args) => export::run(args, &global),
    }
}
