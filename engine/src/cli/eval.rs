//! `engine eval`

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use engine_model::file::{Model, Outputs};
use engine_nn::infer::Precision;
use engine_runtime::progress::Progress;
use engine_task::{Task, UNCERTAINTY};
use rayon::prelude::*;
use serde_json::{Map, Value, json};

use super::Global;
use super::output::{self, figure};
use crate::data::{Data, Part};
use crate::report::{self, Breakdown, By, PART};
use crate::results::{Row, TestRow, confident_column, test_rows, text_of};
use crate::spec::load_dataset;

const IMAGES_PER_BATCH: usize = 32;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  engine eval results/ga/best.safetensors datasets/aflw2000.toml --data-dir ~/data")]
pub struct Args {
    /// A model file
    model: PathBuf,
    /// A dataset file, or a CSV table
    dataset: PathBuf,
    /// Override a key of the dataset file; repeatable
    #[arg(long = "set", value_name = "KEY=VALUE")]
    sets: Vec<String>,
    /// Run the backbone in f32, even if it was trained in reduced precision
    #[arg(long)]
    f32: bool,
    /// Average each pose with that for the mirror image, at twice the cost
    #[arg(long)]
    mirror: bool,
    /// Also give the errors by this column of the dataset, or by ranges of it, as in yaw or yaw:-30,30; repeatable
    #[arg(long, value_name = "COLUMN")]
    by: Vec<By>,
}

pub fn run(args: Args, global: &Global) -> Result<()> {
    let model = Model::load(&args.model)?;
    let task = &model.info.task;
    ensure!(
        !args.mirror || matches!(task, Task::Pose { .. }),
        "--mirror needs a pose model, as only a pose's mirror image is known"
    );
    let mut file = load_dataset(&args.dataset, global.data_dir.as_deref(), &args.sets)?;
    file.task = task.settings();
    let data = Arc::new(Data::load(file, &global.store()?)?);
    if model.info.is_demonstration() && !data.is_rendered() {
        tracing::warn!("this model was trained on a few rendered heads only, so it is a demonstration");
    }
    if model.info.trained_on.iter().any(|trained| trained.dataset == data.name()) {
        tracing::warn!("this model was trained on a dataset named {}, so its error there means little", data.name());
    }
    let part = Part::whole(&data);
    // A class that the model lacks shows before the work.
    part.encoded_labels(task)?;
    let precision = if args.f32 { Precision::F32 } else { model.info.precision };
    let networks = model.on(&global.device()?, precision)?;

    let (input, samples) = (model.info.input, &data.dataset.samples);
    let progress = Progress::new("images", samples.len() as u64);
    let batches = samples.par_chunks(IMAGES_PER_BATCH).map(|batch| {
        let crops = data.crops(batch, &input)?;
        let outputs = if args.mirror { networks.outputs_with_mirror(&input, crops) } else { networks.outputs(&crops) }?;
        progress.advance(batch.len() as u64);
        Ok(outputs)
    });
    let outputs = Outputs::from_iter(batches.collect::<Result<Vec<_>>>()?);
    drop(progress);

    let (test, predictions) = test_rows(task, &part, &outputs, model.size())?;
    ensure!(test.error.is_finite(), "{} gives answers that are not numbers", args.model.display());
    let predictions = Vec::from_iter(&predictions);
    let mut breakdowns = Vec::new();
    for by in &args.by {
        let breakdown =
            Breakdown::new(task, by, &predictions).with_context(|| format!("in {}", args.dataset.display()))?;
        breakdowns
            .push((by.column.as_str(), breakdown.errors(&predictions).into_iter().map(|(_, part)| part).collect()));
    }
    print(
        TestRow { model: args.model.display().to_string(), genome: model.info.genome.clone(), ..test },
        task,
        &breakdowns,
        global,
    )
}

/// A column, and the errors for each of its values or ranges.
type ErrorsBy<'a> = (&'a str, Vec<Map<String, Value>>);

fn print_by((column, parts): &ErrorsBy, task: &Task) -> Result<()> {
    let mut metrics = report::metrics(task);
    metrics.retain(|metric| parts.iter().any(|part| part.contains_key(metric)));
    let cells = |part: &Map<String, Value>| {
        let errors = metrics.iter().map(|metric| figure(part.get(metric).and_then(Value::as_f64)));
        Vec::from_iter([text_of(&part[PART]), text_of(&part["n"])].into_iter().chain(errors))
    };
    output::line("")?;
    output::table([*column, "n"].into_iter().chain(metrics.iter().map(String::as_str)), parts.iter().map(cells))
}

fn print(test: TestRow, task: &Task, breakdowns: &[ErrorsBy], global: &Global) -> Result<()> {
    let mut columns = test.to_json(task);
    if global.json {
        // These two have a meaning only in a run's tables.
        columns
            .as_object_mut()
            .into_iter()
            .for_each(|columns| columns.retain(|name, _| name != "run" && name != "rank"));
        for (column, parts) in breakdowns {
            columns["by"][*column] = json!(parts);
        }
        return output::json(&columns);
    }
    output::line(format!("{} ({})", test.model, test.genome))?;
    let metric = task.metric().name;
    let constants = match task {
        Task::Pose { .. } => vec!["geodesic".to_owned(), "zero_mae".to_owned()],
        Task::Regression { .. } => vec![format!("constant_{metric}")],
        Task::Classification { .. } => vec!["constant_accuracy".to_owned(), format!("constant_{metric}")],
    };
    let mut names = ["dataset", "n", "missed"].map(String::from).to_vec();
    names.extend(
        [task.part_names(), vec![metric.to_owned()], constants, vec![UNCERTAINTY.to_owned(), confident_column(task)]]
            .concat()
            .into_iter()
            .filter(|name| columns[name].is_number()),
    );
    names.extend(["total_mb", "total_mflops"].map(String::from));
    let cell =
        |name: &String| if columns[name].is_f64() { figure(columns[name].as_f64()) } else { text_of(&columns[name]) };
    output::table(names.iter().map(String::as_str), [names.iter().map(cell)])?;
    breakdowns.iter().try_for_each(|errors| print_by(errors, task))
}
