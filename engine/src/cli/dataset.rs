//! `engine dataset`

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::stdout;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use engine_faces::{
    Dataset, Format, InputSettings, Normalize, Sample, Skipped, Source, TABLE_COLUMNS, TableWriter, draw, subset,
};
use engine_model::{Detector, detect_boxes};
use engine_runtime::outputs;
use rayon::prelude::*;
use serde::Serialize;

use super::predict::encode;
use super::{Global, output};
use crate::spec::load_dataset;

const PREVIEW_COLUMNS: usize = 8;
const PREVIEW_CROPS: usize = 32;
const PREVIEW_SIDE: u32 = 160;
const SKIPPED_EXAMPLES: usize = 3;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  engine dataset datasets/synthetic.toml --preview heads.png
  engine dataset datasets/aflw2000.toml --data-dir data --csv > aflw2000.csv
  engine dataset labels.csv --set unit=radians")]
pub struct Args {
    /// A dataset file, or a CSV table
    file: PathBuf,
    /// Override a key of the file
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// List the samples, in the form that format = "csv" reads
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Draw the labels on some crops
    #[arg(long, value_name = "PNG")]
    preview: Option<PathBuf>,
    /// Save the images of rendered heads in this folder, where the table of --csv then finds them
    #[arg(long, value_name = "DIR")]
    images: Option<PathBuf>,
}

pub fn run(args: Args, global: &Global) -> Result<()> {
    let source = load_dataset(&args.file, global.data_dir.as_deref(), &args.set)?.open()?;
    let is_rendered = source.spec().format == Format::Synthetic;
    ensure!(is_rendered || args.images.is_none(), "--images is for rendered heads; this dataset has image files");
    let mut dataset = source.read()?;
    if dataset.needs_detector() {
        dataset = detect_boxes(&source, dataset, &Detector::fetch(global.cache_dir.as_deref())?)?;
    }

    if let Some(path) = &args.preview {
        source.files().par_iter().for_each(|file| outputs::protect(&file.path));
        outputs::write_file(path, encode(&preview(&source, &dataset.samples)?, path)?)?;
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
        return print_table(&source, &dataset.samples, args.images.as_deref());
    }
    let summary = Summary::of(source.spec().format, &dataset);
    if global.json { output::json(&summary) } else { output::line(summary.text()) }
}

fn preview(source: &Source, samples: &[Sample]) -> Result<image::RgbImage> {
    let input = InputSettings::default().resolve(PREVIEW_SIDE, Normalize::None)?;
    let crop = |index: usize| {
        let sample = &samples[index];
        draw::labelled_crop(&input, &source.load(sample)?, &sample.region, sample.pose().unwrap_or_default())
            .with_context(|| format!("cannot crop {}", sample.name))
    };
    let crops: Vec<_> = subset(samples, PREVIEW_CROPS, 0).into_par_iter().map(crop).collect::<Result<_>>()?;
    Ok(draw::contact_sheet(&crops, PREVIEW_COLUMNS))
}

fn print_table(source: &Source, samples: &[Sample], rendered_images: Option<&Path>) -> Result<()> {
    let names: BTreeSet<&str> = samples.iter().flat_map(|sample| sample.extra.keys()).map(String::as_str).collect();
    let columns = Vec::from_iter(names.into_iter().filter(|name| !TABLE_COLUMNS.contains(name)));
    let mut writer = TableWriter::new(stdout().lock(), &columns)?;
    for sample in samples {
        // Absolute, so that the table works wherever it is saved.
        let file = source.image_path(sample).or_else(|| Some(rendered_images?.join(&sample.name)));
        let image = file.map_or_else(|| Ok(sample.name.clone().into()), std::path::absolute)?;
        let extra = Vec::from_iter(columns.iter().map(|column| sample.column(column).unwrap_or_default()));
        writer.write(
            &image,
            sample.pose().unwrap_or_default(),
            &sample.region,
            sample.group.as_deref().unwrap_or_default(),
            &extra,
        )?;
    }
    writer.flush()
}

#[derive(Serialize)]
struct Summary<'a> {
    format: Format,
    n: usize,
    groups: usize,
    yaw: Option<Spread>,
    pitch: Option<Spread>,
    roll: Option<Spread>,
    skipped: &'a [Skipped],
}

/// One angle over the samples that have it.
#[derive(Serialize)]
struct Spread {
    mean: f64,
    mean_absolute: f64,
    min: f64,
    max: f64,
}

impl Spread {
    fn of(samples: &[Sample], angle: usize) -> Option<Self> {
        let values = samples.iter().filter_map(|sample| sample.label.numbers()[angle]);
        let count = values.clone().count() as f64;
        Some(Self {
            mean: values.clone().sum::<f64>() / count,
            mean_absolute: values.clone().map(f64::abs).sum::<f64>() / count,
            min: values.clone().reduce(f64::min)?,
            max: values.reduce(f64::max)?,
        })
    }
}

impl<'a> Summary<'a> {
    fn of(format: Format, Dataset { samples, skipped }: &'a Dataset) -> Self {
        let groups: HashSet<_> = samples.iter().filter_map(|sample| sample.group.as_ref()).collect();
        let [yaw, pitch, roll] = [0, 1, 2].map(|angle| Spread::of(samples, angle));
        Self { format, n: samples.len(), groups: groups.len(), yaw, pitch, roll, skipped }
    }

    fn text(&self) -> String {
        let mut lines = vec![
            format!("format   {}", self.format.name()),
            format!("samples  {}", self.n),
            format!("groups   {}", if self.groups == 0 { "none".to_owned() } else { self.groups.to_string() }),
            format!("skipped  {}", self.skipped.len()),
        ];
        let mut by_reason: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for Skipped { name, reason } in self.skipped {
            by_reason.entry(reason).or_default().push(name);
        }
        for (reason, names) in by_reason {
            let examples = names[..names.len().min(SKIPPED_EXAMPLES)].join(", ").replace(char::is_control, "?");
            let more = if names.len() > SKIPPED_EXAMPLES { ", ..." } else { "" };
            lines.push(format!("  {}: {reason} ({examples}{more})", names.len()));
        }
        lines.push(format!("\ndegrees{:>11}{:>15}{:>11}{:>11}", "mean", "mean absolute", "min", "max"));
        for (name, spread) in [("yaw", &self.yaw), ("pitch", &self.pitch), ("roll", &self.roll)] {
            lines.push(match spread {
                Some(Spread { mean, mean_absolute, min, max }) => {
                    format!("{name:7}{mean:11.3}{mean_absolute:15.3}{min:11.3}{max:11.3}")
                }
                None => format!("{name:7}   no labels"),
            });
        }
        lines.join("\n")
    }
}
