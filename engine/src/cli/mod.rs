//! The command line. Data goes to stdout; progress and logs go to stderr.

mod adapt;
mod cache;
mod dataset;
mod describe;
mod eval;
mod export;
mod init;
mod output;
mod plan;
mod predict;
mod proposal;
mod report;
mod reproduce;
mod run;
mod schema;
pub mod session;
mod status;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use engine_nn::Device;
use engine_runtime::executor::slurm;
use engine_runtime::progress;
use engine_runtime::store::Store;
use tracing::Level;

const EXAMPLES: &str = "\
Examples:
  engine init                        Write the bundled experiments here
  engine plan experiments/ga.toml    See what a run would compute
  engine run experiments/ga.toml     Search, train, test, and write results/ga/
  engine predict results/ga/best.safetensors photo.jpg --draw out";

/// Finds small, accurate models of head pose, or of any number or class of an image.
#[derive(Debug, Parser)]
#[command(name = "engine", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

/// Options that every command takes.
#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Global {
    /// The folder that holds the datasets [default: beside each dataset file]
    #[arg(long, global = true, env = "ENGINE_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Where features and trainings are kept for reuse [default: ~/.cache/engine on Linux]
    #[arg(long, global = true, env = "ENGINE_CACHE_DIR", value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// How many threads to use, which changes no result [default: all cores]
    #[arg(long, short, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    pub jobs: Option<u16>,
    /// Where to compute: auto, cpu, cuda or cuda:N; candle is a slow reference on the CPU, for testing
    #[arg(long, global = true, default_value = "auto")]
    pub device: String,
    /// Print JSON instead of text
    #[arg(long, global = true)]
    pub json: bool,
    /// Log only warnings and errors, and show no progress
    #[arg(long, short, global = true)]
    pub quiet: bool,
}

impl Global {
    /// Sets up the log and the threads of this process, which can be done once.
    pub fn start(&self) -> Result<()> {
        progress::init_logging(if self.quiet { Level::WARN } else { Level::INFO });
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.jobs.map_or(0, usize::from));
        pool.build_global().context("cannot start the threads\nhint: lower --jobs")
    }

    pub fn store(&self) -> Result<Store> {
        Store::open(self.cache_dir.as_deref())
    }

    /// The device for work that uses only one.
    pub fn device(&self) -> Result<Device> {
        Ok(crate::steps::open_devices(&self.device, self.cache_dir.as_deref())?.swap_remove(0))
    }
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run an experiment, or resume it
    Run(run::Args),
    /// Say how a running, interrupted or finished search stands
    Status(status::Args),
    /// Check an experiment and show its stages, with estimates of time and disk
    Plan(plan::Args),
    /// Write the bundled experiments and dataset files
    Init(init::Args),
    /// Check a dataset: count its images, summarise its labels and say what was skipped
    Dataset(dataset::Args),
    /// Show a model file's sizes and speed, or the layers and sizes of a genome
    Describe(describe::Args),
    /// Rebuild the report of a result folder, or compare several
    Report(report::Args),
    /// Repeat the experiment of a result folder, and say whether the results are the same
    Reproduce(reproduce::Args),
    /// Test a saved model on a dataset
    Eval(eval::Args),
    /// Run a model on images, folders and videos
    Predict(predict::Args),
    /// Calibrate a model to one person from a few labelled images
    Adapt(adapt::Args),
    /// Export a model to ONNX
    Export(export::Args),
    /// List the cache, or prune it
    Cache(cache::Args),
    /// Print the JSON Schema of experiment files, for editors
    Schema(schema::Args),
    /// Print a shell's completions
    #[command(after_help = "Example:\n  engine completions bash > ~/.local/share/bash-completion/completions/engine")]
    Completions { shell: clap_complete::Shell },
    /// Run a pack of jobs on a node of a Slurm cluster
    #[command(hide = true)]
    Worker { folder: PathBuf, task: usize },
}

/// Runs a command line, whose first word is the program's name, and gives the exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let is_closed_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match dispatch(Cli::parse_from(arguments)) {
        Ok(()) => 0,
        // A reader such as `head` has seen enough.
        Err(error) if error.downcast_ref().is_some_and(is_closed_pipe) => 0,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            1
        }
    }
}

fn dispatch(Cli { command, global }: Cli) -> Result<()> {
    global.start()?;
    match command {
        Command::Run(args) => run::run(args, &global),
        Command::Status(args) => status::run(args, &global),
        Command::Plan(args) => plan::run(args, &global),
        Command::Init(args) => init::run(args, &global),
        Command::Dataset(args) => dataset::run(args, &global),
        Command::Describe(args) => describe::run(args, &global),
        Command::Report(args) => report::run(args, &global),
        Command::Reproduce(args) => reproduce::run(args, &global),
        Command::Eval(args) => eval::run(args, &global),
        Command::Predict(args) => predict::run(args, &global),
        Command::Adapt(args) => adapt::run(args, &global),
        Command::Export(args) => export::run(args, &global),
        Command::Cache(args) => cache::run(args, &global),
        Command::Schema(args) => schema::run(args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "engine", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
        Command::Worker { folder, task } => slurm::worker::run::<crate::steps::Context>(&folder, task),
    }
}
