//! `engine report`

use std::io::{self, Write};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{Global, output};
use crate::report::{self, By, Format, PAGE};
use crate::results::{self, MANIFEST};
use crate::spec::report::{Rows, Table};

const COMPARISON_FOLDER: &str = "results/comparison";

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  engine report results/ga
  engine report results/thesis/ga results/thesis/pso --out results/ga-against-pso
  engine report results/ablation-w --table ablation-w --format tex
  engine report results/ablation-w --rows fitness.w --columns test_mae,test_total_mb --compare fitness.w=0
  engine report results/ga --by person --by yaw:-60,-30,30,60")]
#[command(group(clap::ArgGroup::new("printed").args(["table", "columns"]).multiple(true)))]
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
    #[arg(long, value_enum, default_value = "md", requires = "printed")]
    format: Format,
    /// Also give test errors by this column of the test sets, or by ranges of it, as in yaw or yaw:-30,30; repeatable
    #[arg(long, value_name = "COLUMN", conflicts_with = "columns")]
    by: Vec<By>,
    #[command(flatten)]
    own: OwnTable,
}

/// The keys of a `[[report.table]]`.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "A table of your own")]
struct OwnTable {
    /// Print a table with these columns, such as test_mae,test_total_mb, and write nothing; --table names it
    #[arg(long, value_name = "NAMES", value_delimiter = ',', conflicts_with_all = ["out", "json"])]
    columns: Vec<String>,
    /// The settings or columns that name a row [default: the settings that differ]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', requires = "columns")]
    rows: Option<Vec<String>>,
    /// The result table that the columns are taken from
    #[arg(long, value_enum, default_value = "summary", requires = "columns")]
    from: Rows,
    /// Add each error's paired difference from the row with this value; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair::<String>, requires = "columns")]
    compare: Vec<(String, String)>,
    /// The words to show for a name or a value; repeatable
    #[arg(long, value_name = "NAME=WORDS", value_parser = pair::<String>, requires = "columns")]
    label: Vec<(String, String)>,
    /// The decimals of a column; repeatable
    #[arg(long, value_name = "NAME=COUNT", value_parser = pair::<usize>, requires = "columns")]
    digits: Vec<(String, usize)>,
    /// The first sentence of the caption
    #[arg(long, value_name = "TEXT", requires = "columns")]
    caption: Option<String>,
    /// Do not make each column's best value bold
    #[arg(long, requires = "columns")]
    no_bold: bool,
}

fn pair<T: FromStr<Err: Into<anyhow::Error>>>(text: &str) -> Result<(String, T)> {
    let (name, value) = text.split_once('=').context("it has no `=`")?;
    Ok((name.trim().to_owned(), value.trim().parse().map_err(Into::into)?))
}

impl OwnTable {
    fn named(self, name: String) -> Table {
        // 0.10 is the row 0.1, but a genome keeps its digits.
        let value = |text: String| text.parse().ok().filter(|_| text.contains('.')).unwrap_or(json!(text));
        Table {
            name,
            caption: self.caption,
            from: self.from,
            rows: self.rows,
            columns: self.columns,
            labels: self.label.into_iter().collect(),
            digits: self.digits.into_iter().collect(),
            bold: Some(!self.no_bold),
            compare: self.compare.into_iter().map(|(key, text)| (key, value(text))).collect(),
        }
    }
}

pub fn run(args: Args, global: &Global) -> Result<()> {
    if !args.own.columns.is_empty() {
        let table = report::table(&args.folders, &args.own.named(args.table.unwrap_or("custom".to_owned())))?;
        return Ok(write!(io::stdout(), "{}", table.render(args.format))?);
    }
    let report = report::build(&args.folders, &args.by)?;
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
    results::publish_report(&out, |staging| report.write(staging))?;
    let page = out.join(PAGE).display().to_string();
    if global.json {
        return output::json(&json!({ "report": page, "tables": names }));
    }
    let mut asked = report.tables().filter(|(name, _)| args.by.iter().any(|by| by.name() == *name));
    asked.try_for_each(|(_, table)| output::line(table.render(Format::Md)))?;
    output::line(page)
}
