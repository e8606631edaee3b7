//! `engine init`

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use engine_runtime::{outputs, units};
use engine_task::TaskKind;
use serde_json::json;

use super::proposal::Proposal;
use super::{Global, output};
use crate::spec::{DatasetFile, load_dataset};

/// The path and the content of each bundled file.
const BUNDLED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/bundled.rs"));

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  engine init\n  engine init my-study --csv labels.csv")]
pub struct Args {
    /// Where to write; files that are there already are left alone
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Also write a dataset file and an experiment for this table of your own poses, numbers or classes
    #[arg(long, value_name = "TABLE")]
    csv: Option<PathBuf>,
}

pub fn run(Args { dir, csv }: Args, global: &Global) -> Result<()> {
    let mut contents: Vec<_> = BUNDLED.iter().map(|&(name, text)| (name.to_owned(), text.to_owned())).collect();
    let mut first = "experiments/ga.toml".to_owned();
    // A table that cannot be read still gets its files, and the check below says what is wrong with it.
    let proposal = csv.as_ref().and_then(|table| Proposal::for_table(table).ok()).unwrap_or_default();
    let mut dataset = None;
    if let Some(table) = &csv {
        let own = own_files(table, &proposal, &dir)?;
        dataset = Some(dir.join(&own[0].0));
        first.clone_from(&own[1].0);
        contents.extend(own);
    }

    let (mut written, mut kept) = (Vec::new(), Vec::new());
    for (name, text) in &contents {
        let list = if outputs::write_if_new(&dir.join(name), text)? { &mut written } else { &mut kept };
        list.push(name);
    }
    // An experiment that was there already has its own task.
    let proposal = dataset.filter(|_| written.contains(&&first)).map(|dataset| {
        check_dataset(&dataset, &proposal);
        proposal
    });
    if global.json {
        let task = proposal.map(|proposal| proposal.task);
        return output::json(&json!({ "written": written, "kept": kept, "experiment": first, "task": task }));
    }
    output::line(format!("Wrote {} to {}", units::count(written.len(), "file"), dir.display()))?;
    if !kept.is_empty() {
        output::line(format!("Left alone {} that were there already", kept.len()))?;
    }
    proposal.iter().flat_map(Proposal::in_words).try_for_each(output::line)?;
    output::line(format!("Next, in that folder: engine run {first}"))
}

/// The dataset file and the experiment for a table.
fn own_files(table: &Path, proposal: &Proposal, dir: &Path) -> Result<[(String, String); 2]> {
    ensure!(table.is_file(), "{} is not a file", table.display());
    let stem = table.file_stem().unwrap_or_default().to_string_lossy();
    let mut name = stem.replace(|c: char| !c.is_alphanumeric() && c != '_', "-");
    if BUNDLED.iter().any(|(path, _)| Path::new(path).file_stem().is_some_and(|bundled| *bundled == *name)) {
        name += "-own";
    }
    let datasets = dir.join("datasets");
    std::fs::create_dir_all(&datasets).with_context(|| format!("cannot write to {}", dir.display()))?;
    let root = relative(&table.canonicalize()?, &datasets.canonicalize()?);
    let root = toml::Value::from(root.to_string_lossy().as_ref());
    let key = |name: &str, value: &Option<String>, example: &str| match value {
        Some(value) => format!("{name} = {}", json!(value)),
        None => format!("# {name} = \"{example}\""),
    };
    let mut dataset = format!(
        "# The table has the columns image and group, the labels, and optionally a face's box: x0, y0, x1, y1.\n\
         format = \"csv\"\n\
         root = {root}\n\n\
         {}    # the column that a split keeps together, or \"none\" if all images are unrelated\n\
         {}\n",
        key("group", &proposal.group, "person"),
        key("columns.image", &proposal.image, "file"),
    );
    let (task, test) = if proposal.task.kind == TaskKind::Pose {
        dataset += "# unit = \"radians\"\n# signs = { yaw = -1 }\n";
        (String::new(), "aflw2000")
    } else {
        (format!("\n[task]\nkind = \"{}\"\ncolumns = {}\n", proposal.task.kind, json!(proposal.task.columns)), "test")
    };
    let experiment = format!(
        "# A search on one's own labels.\n\
         # Check the labels first: engine dataset datasets/{name}.toml --preview labels.png\n\
         {task}\n\
         [data]\n\
         train = \"../datasets/{name}.toml\"\n\
         # test = [\"../datasets/{test}.toml\"]\n\n\
         [backbone]\n\
         model = \"resnet18\"    # \"facenet\" is slower and more accurate on real faces\n\n\
         [optimizer]\n\
         budget = 60\n"
    );
    Ok([(format!("datasets/{name}.toml"), dataset), (format!("experiments/{name}.toml"), experiment)])
}

/// The way from the folder `from` to `to`, so that a project can move with its table.
fn relative(to: &Path, from: &Path) -> PathBuf {
    let shared = to.components().zip(from.components()).take_while(|(a, b)| a == b).count();
    if shared <= 1 {
        return to.to_owned();
    }
    from.components().skip(shared).map(|_| Component::ParentDir).chain(to.components().skip(shared)).collect()
}

/// A table that needs more keys is no failure here, since the file for those keys has just been written.
fn check_dataset(path: &Path, proposal: &Proposal) {
    let read = |file| DatasetFile { task: proposal.task.clone(), ..file }.open()?.read();
    match load_dataset(path, None, &[]).and_then(read) {
        Ok(dataset) => tracing::info!("the table has {}", units::count(dataset.samples.len(), "sample")),
        Err(error) => tracing::warn!("the dataset file needs editing before a run: {error:#}"),
    }
}
