//! `engine reproduce`

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use engine_runtime::files;
use engine_runtime::graph::History;
use engine_runtime::store::Store;
use serde_json::json;

use super::Global;
use super::output::{self, figure};
use super::session::{Options, Session};
use crate::results::measured::{Measured, read_measured};
use crate::results::verdict::{self, Comparison, Verdict};
use crate::results::{EXPERIMENT, Manifest, Results};
use crate::spec::Experiment;
use crate::steps::Launch;
use crate::workflows::{DataFolders, Plan};

#[derive(Debug, clap::Args)]
#[command(mut_arg("out", |out| out.help("Keep the new results in this folder")), after_help = "\
Examples:
  engine reproduce results/ga
  engine reproduce results/thesis/ga --data-dir ~/data --set backbone.weights=facenet.pt --out results/again")]
pub struct Args {
    /// A result folder
    dir: PathBuf,
    /// Reuse the cache, which is quick but checks only that the inputs have not changed
    #[arg(long)]
    cached: bool,
    #[command(flatten)]
    options: Options,
}

pub fn run(Args { dir, cached, options }: Args, global: &Global) -> Result<()> {
    let original = Results::read(&dir)?;
    let mut experiment = Experiment::recorded(&dir.join(EXPERIMENT), &options.sets)?;
    take_names(&mut experiment, &original.manifest);

    // A cache of its own, so that all is computed again and yet an interrupted check resumes.
    let workspace = global.store()?.scratch_folder(&format!("reproduce-{}", original.manifest.key.short()));
    let store = if cached { global.store() } else { Store::open(Some(&workspace)) }?;
    let folders = DataFolders { data_dir: global.data_dir.clone(), known: original.manifest.data_folders.clone() };
    let folder = options.out.clone().unwrap_or_else(|| workspace.join("results"));
    let mut recorded = read_measured(&dir)?;
    // Another search needs its own cut.
    if options.sets.iter().any(|set| set.starts_with("optimizer.")) {
        recorded = recorded.into_iter().map(|run| Measured { ms: run.ms, ..Measured::default() }).collect();
    }
    let mut session =
        Session::open((experiment, Launch { recorded, ..Launch::now() }), &folders, store, &folder, &options, global)?;
    let differences = differences(&original.manifest, &session.plan);
    differences.iter().for_each(|difference| tracing::warn!("{difference}"));

    session.plan.run(&session.backend)?;
    let reproduced = Results::read(&folder)?;
    drop(session);
    files::remove(&workspace)?;

    let (verdict, comparisons) = verdict::compare(&original, &reproduced);
    if global.json {
        output::json(&json!({ "verdict": verdict, "differences": differences, "errors": comparisons }))?;
    } else {
        let cells = |Comparison { cell, measure, original, reproduced, noise }| {
            [cell, measure, figure(original), figure(reproduced), figure(noise)]
        };
        output::table(["setting", "error", "original", "reproduced", "noise"], comparisons.into_iter().map(cells))?;
        output::line("")?;
        differences.iter().try_for_each(output::line)?;
        output::line(format!("Result: {verdict}"))?;
    }
    ensure!(verdict != Verdict::Different, "the results in {} were not reproduced", dir.display());
    Ok(())
}

/// The copies in `inputs/` have other paths than the originals, which runs that swept a path were named after.
fn take_names(experiment: &mut Experiment, original: &Manifest) {
    experiment.name.clone_from(&original.experiment);
    if experiment.runs.len() == original.runs.len() {
        for (run, old) in experiment.runs.iter_mut().zip(&original.runs) {
            (run.name, run.cell, run.swept) = (old.name.clone(), old.cell.clone(), old.swept.clone());
        }
    }
}

/// Each input or setting that is not what it was.
fn differences(original: &Manifest, plan: &Plan) -> BTreeSet<String> {
    let mut differences = BTreeSet::new();
    for (name, _) in original.inputs.iter().filter(|(name, hash)| plan.study.inputs.get(*name) != Some(hash)) {
        differences.insert(format!("{name} differs from the original"));
    }
    let version = env!("CARGO_PKG_VERSION");
    if original.engine_version != version {
        differences.insert(format!("engine version: {} -> {version}", original.engine_version));
    }
    let history = History::new(&original.stages);
    let changes = plan.graph.steps().into_iter().filter_map(|step| history.changes(&step)).flatten();
    // Those follow from an input that has been named already.
    let is_derived = |change: &String| ["features ", "files ", "images "].iter().any(|fact| change.starts_with(fact));
    differences.extend(changes.filter(|change| !is_derived(change)));
    differences
}
