//! `engine report`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::Global;
use crate::report::{self, Format, PAGE};
use crate::results::MANIFEST;

const COMPARISON_FOLDER: &str = "results/comparison";

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  engine report results/ga
  engine report results/thesis/ga results/thesis/pso --out results/ga-against-pso
  engine report results/ablation-w --table ablation-w --format tex")]
pub struct Args {
    /// Result folders; several are compared
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Where to write [default: the result folder, or results/comparison for several]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print this table, such as summary, and write nothing
    #[arg(long, value_name = "NAME", conflicts_with_all = ["out", "json"])]
    table: Option<String>,
    /// The form of the printed table
    #[arg(long, value_enum, default_value = "md", requires = "table")]
    format: Format,
}

pub fn run(args: Args, global: &Global) -> Result<()> {
    let report = report::build(&args.folders)?;
    let names: Vec<&str> = report.tables().map(|(name, _)| name).collect();
    if let Some(wanted) = &args.table {
        let table = report.tables().find(|(name, _)| name == wanted);
        let (_, table) =
            table.with_context(|| format!("there is no table `{wanted}`\nhint: choose from {}", names.join(", ")))?;
        return Ok(write!(io::stdout(), "{}", table.render(args.format))?);
    }

    let own_folder = if let [folder] = &args.folders[..] { Some(folder) } else { None };
    let out = args.out.or(own_folder.cloned()).unwrap_or_else(|| COMPARISON_FOLDER.into());
    let is_own = own_folder.is_some_and(|folder| folder.canonicalize().ok() == out.canonicalize().ok());
    ensure!(
        is_own || !out.join(MANIFEST).exists(),
        "{} is a result folder with a report of its own\nhint: give `--out` another folder",
        out.display()
    );
    report.write(&out)?;
    let page = out.join(PAGE).display().to_string();
    let output = if global.json { json!({ "report": page, "tables": names }).to_string() } else { page };
    Ok(writeln!(io::stdout(), "{output}")?)
}
