//! `engine dataset`

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::stdout;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use engine_faces::{
    Dataset, DatasetSpec, FaceBox, Format, InputSettings, Normalize, Sample, Skipped, Source, TABLE_COLUMNS,
    TableWriter, draw, subset,
};
use engine_model::{Detector, detect_boxes};
use engine_runtime::{outputs, units};
use engine_task::statistics::mean;
use engine_task::{Label, Settings, Task, TaskKind};
use rayon::prelude::*;
use serde::Serialize;

use super::predict::encode;
use super::proposal::Proposal;
use super::{Global, output};
use crate::spec::{DatasetFile, load_dataset};

const PREVIEW_COLUMNS: usize = 8;
const PREVIEW_CROPS: usize = 32;
const PREVIEW_SIDE: u32 = 160;
const SKIPPED_EXAMPLES: usize = 3;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  engine dataset datasets/synthetic.toml --preview heads.png
  engine dataset datasets/aflw2000.toml --data-dir data --csv > aflw2000.csv
  engine dataset labels.csv --set unit=radians
  engine dataset labels.csv --class breed --preview labels.png")]
pub struct Args {
    /// A dataset file, or a CSV table
    file: PathBuf,
    /// Override a key of the file
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Read this column as a number; repeatable [default: a pose, or the labels that `engine init --csv` proposes]
    #[arg(long, value_name = "COLUMN", conflicts_with = "class")]
    number: Vec<String>,
    /// Read this column as a class
    #[arg(long, value_name = "COLUMN")]
    class: Option<String>,
    /// Print every image and its labels as a CSV table, which is itself a dataset
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Save a picture of some of the images with their labels drawn on them
    #[arg(long, value_name = "PNG")]
    preview: Option<PathBuf>,
    /// Save the images of a rendered dataset in this folder; the table of --csv then names these files
    #[arg(long, value_name = "DIR")]
    images: Option<PathBuf>,
}

pub fn run(args: Args, global: &Global) -> Result<()> {
    let mut file = load_dataset(&args.file, global.data_dir.as_deref(), &args.set)?;
    file.task = labels_to_read(&args, &file).resolve()?;
    if file.task.kind != TaskKind::Pose && args.class.is_none() && args.number.is_empty() {
        let (kind, columns) = (file.task.kind, file.task.columns.join(", "));
        tracing::info!(
            "the table has no yaw and pitch, so it is read for {kind} of {columns}; see --number and --class"
        );
    }
    let source = file.open()?;
    let is_rendered = source.spec().format == Format::Synthetic;
    ensure!(is_rendered || args.images.is_none(), "--images is for rendered heads; this dataset has image files");
    let mut dataset = source.read()?;
    if dataset.needs_detector() {
        dataset = detect_boxes(&source, dataset, &Detector::fetch(global.cache_dir.as_deref())?)?;
    }
    let task = Task::fit(&file.task, dataset.samples.iter().map(|sample| &sample.label));
    let task = task.with_context(|| format!("in {}", args.file.display()))?;

    if let Some(path) = &args.preview {
        source.files().par_iter().for_each(|file| outputs::protect(&file.path));
        outputs::write_file(path, encode(&preview(&source, &task, &dataset.samples)?, path)?)?;
    }
    if let Some(folder) = &args.images {
        let folder = outputs::Folder::open(folder)?;
        dataset.samples.par_iter().try_for_each(|sample| {
            let name = Path::new(&sample.name);
            folder.write(name, &encode(&source.load(sample)?, name)?)
        })?;
    }
    if args.csv {
        if is_rendered && args.images.is_none() {
            tracing::warn!("rendered heads have no image files; to read the table back, add --images DIR");
        }
        for (reason, count) in dataset.skipped_counts() {
            tracing::warn!("skipped {count}: {reason}");
        }
        return print_table(&source, &task, &dataset.samples, args.images.as_deref());
    }
    let summary = Summary::of(source.spec().format, &task, &dataset);
    if global.json {
        output::json(&summary)
    } else {
        output::line(summary.text()).and_then(|()| summary.print_labels())
    }
}

fn labels_to_read(args: &Args, file: &DatasetFile) -> Settings {
    let DatasetSpec { format, columns, unit, signs, order, .. } = &file.spec;
    let names_angles = columns.as_ref().is_some_and(|columns| columns.yaw.is_some() || columns.pitch.is_some());
    let is_of_poses = *format != Format::Csv || names_angles || unit.is_some() || signs.is_some() || order.is_some();
    match &args.class {
        Some(column) => Settings { kind: TaskKind::Classification, columns: vec![column.clone()] },
        None if !args.number.is_empty() => Settings { kind: TaskKind::Regression, columns: args.number.clone() },
        None if *format == Format::Images => Settings::UNLABELLED,
        None if is_of_poses => Settings::default(),
        // Reading the table as a pose then says what is wrong with it.
        None => Proposal::for_table(&file.root()).unwrap_or_default().task,
    }
}

fn preview(source: &Source, task: &Task, samples: &[Sample]) -> Result<image::RgbImage> {
    let input = InputSettings::default().resolve(PREVIEW_SIDE, Normalize::None)?;
    let crop = |index: usize| {
        let sample = &samples[index];
        let picture = input.picture(&source.load(sample)?, &sample.region);
        let mut crop = picture.with_context(|| format!("cannot crop {}", sample.name))?;
        let whole = FaceBox::of_image(&crop);
        match sample.pose() {
            Some(pose) => draw::axes(&mut crop, whole.centre(), 0.35 * whole.width(), pose),
            None => draw::caption(&mut crop, &whole, &task.in_words(&sample.label)),
        }
        Ok(crop)
    };
    let crops: Vec<_> = subset(samples, PREVIEW_CROPS, 0).into_par_iter().map(crop).collect::<Result<_>>()?;
    Ok(draw::contact_sheet(&crops, PREVIEW_COLUMNS))
}

fn print_table(source: &Source, task: &Task, samples: &[Sample], rendered_images: Option<&Path>) -> Result<()> {
    let names: BTreeSet<&str> = samples.iter().flat_map(|sample| sample.extra.keys()).map(String::as_str).collect();
    let labels = if matches!(task, Task::Pose { .. }) { task.names() } else { task.settings().columns };
    let is_further = |name: &&str| !TABLE_COLUMNS.contains(name) && labels.iter().all(|label| label != name);
    let columns = Vec::from_iter(names.into_iter().filter(is_further));
    let mut writer = TableWriter::new(stdout().lock(), &labels, &columns)?;
    for sample in samples {
        // Absolute, so that the table works wherever it is saved.
        let file = source.image_path(sample).or_else(|| Some(rendered_images?.join(&sample.name)));
        let image = file.map_or_else(|| Ok(sample.name.clone().into()), std::path::absolute)?;
        let extra = Vec::from_iter(columns.iter().map(|column| sample.column(column).unwrap_or_default()));
        writer.write(&image, &sample.label, &sample.region, sample.group.as_deref().unwrap_or_default(), &extra)?;
    }
    writer.flush()
}

#[derive(Serialize)]
struct Summary<'a> {
    format: Format,
    n: usize,
    groups: usize,
    /// Each angle or numeric column, under its own name.
    #[serde(flatten)]
    spreads: BTreeMap<String, Option<Spread>>,
    /// The images of each class.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    classes: BTreeMap<String, usize>,
    #[serde(skip)]
    task: &'a Task,
    skipped: &'a [Skipped],
}

/// One angle or column over the samples that have it.
#[derive(Serialize)]
struct Spread {
    mean: f64,
    mean_absolute: f64,
    min: f64,
    max: f64,
}

impl Spread {
    fn of(samples: &[Sample], place: usize) -> Option<Self> {
        let values = samples.iter().filter_map(|sample| sample.label.numbers()[place]);
        Some(Self {
            mean: mean(values.clone())?,
            mean_absolute: mean(values.clone().map(f64::abs))?,
            min: values.clone().reduce(f64::min)?,
            max: values.reduce(f64::max)?,
        })
    }
}

impl<'a> Summary<'a> {
    fn of(format: Format, task: &'a Task, Dataset { samples, skipped }: &'a Dataset) -> Self {
        let groups: HashSet<_> = samples.iter().filter_map(|sample| sample.group.as_ref()).collect();
        let names = task.names().into_iter().take(samples[0].label.numbers().len());
        let spreads = names.enumerate().map(|(place, name)| (name, Spread::of(samples, place))).collect();
        let mut classes = BTreeMap::new();
        for sample in samples {
            if let Label::Class(Some(class)) = task.spelled(&sample.label) {
                *classes.entry(class).or_default() += 1;
            }
        }
        Self { format, n: samples.len(), groups: groups.len(), spreads, classes, task, skipped }
    }

    fn text(&self) -> String {
        let mut lines = vec![
            format!("format   {}", self.format),
            format!("samples  {}", self.n),
            format!("groups   {}", if self.groups == 0 { "none".to_owned() } else { self.groups.to_string() }),
            format!("skipped  {}", self.skipped.len()),
        ];
        let mut by_reason: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for Skipped { name, reason } in self.skipped {
            by_reason.entry(reason).or_default().push(name);
        }
        for (reason, names) in by_reason {
            let examples = units::listed(&names, SKIPPED_EXAMPLES).replace(char::is_control, "?");
            lines.push(format!("  {}: {reason} ({examples})", names.len()));
        }
        lines.join("\n") + "\n"
    }

    fn print_labels(&self) -> Result<()> {
        let names = self.task.names();
        if !self.classes.is_empty() {
            let rows = self.classes.iter().map(|(class, count)| [class.clone(), count.to_string()]);
            return output::table([names[0].as_str(), "images"], rows);
        }
        let is_pose = matches!(self.task, Task::Pose { .. });
        let row = |(place, name): (usize, &String)| {
            let decimals = if let Task::Regression { columns } = self.task { columns[place].decimals() + 1 } else { 3 };
            let cells = self.spreads[name].as_ref().map_or(["no labels", "", "", ""].map(String::from), |spread| {
                [spread.mean, spread.mean_absolute, spread.min, spread.max].map(|one| format!("{one:.decimals$}"))
            });
            [name.clone()].into_iter().chain(cells)
        };
        let header = [if is_pose { "degrees" } else { "column" }, "mean", "mean absolute", "min", "max"];
        output::table(header, names.iter().enumerate().map(row))
    }
}
