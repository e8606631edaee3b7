//! A dataset on disk, whatever its format.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use engine_task::{Settings, TaskKind};
use image::RgbImage;

use super::folder::FolderLayout;
use super::spec::canonical;
use super::split::keep_part;
use super::table::Table;
use super::{
    Boxes, DataFile, Dataset, DatasetSpec, Format, ImageSource, Sample, biwi, find, images, matlab, pointing04,
    synthetic,
};
use crate::{Label, Pose, Region, load_image};

enum Reader {
    Folder(&'static FolderLayout),
    Table(Box<Table>),
    Images,
    Synthetic,
}

/// A dataset whose files have been found. Opening lists them; [`Source::read`] parses them.
pub struct Source {
    spec: DatasetSpec,
    task: Settings,
    root: PathBuf,
    reader: Reader,
    files: Vec<DataFile>,
}

impl Source {
    /// `root` is the resolved `spec.root`. Rendered heads ignore it. The samples get the labels that `task` asks for.
    pub fn open(spec: DatasetSpec, root: &Path, task: Settings) -> Result<Self> {
        spec.check(task.kind)?;
        let reader = match spec.format {
            Format::W300Lp => Reader::Folder(&matlab::W300_LP),
            Format::Aflw2000 => Reader::Folder(&matlab::AFLW2000),
            Format::Biwi => Reader::Folder(&biwi::LAYOUT),
            Format::Pointing04 => Reader::Folder(&pointing04::LAYOUT),
            Format::Csv => Reader::Table(Box::new(Table::open(&spec, root, &task)?)),
            Format::Images => Reader::Images,
            Format::Synthetic => Reader::Synthetic,
        };
        let files = match &reader {
            Reader::Folder(layout) => layout.list(root)?,
            Reader::Table(table) => table.files(),
            Reader::Images => images::list(root)?,
            Reader::Synthetic => Vec::new(),
        };
        Ok(Self { spec, task, root: root.to_owned(), reader, files })
    }

    pub fn spec(&self) -> &DatasetSpec {
        &self.spec
    }

    /// Every file that the samples depend on, sorted by name.
    pub fn files(&self) -> &[DataFile] {
        &self.files
    }

    pub fn read(&self) -> Result<Dataset> {
        self.read_samples().with_context(|| match self.reader {
            Reader::Synthetic => "in the rendered heads".to_owned(),
            _ => format!("in {}", self.root.display()),
        })
    }

    pub fn load(&self, sample: &Sample) -> Result<RgbImage> {
        match &sample.image {
            ImageSource::Rendered(portrait) => Ok(portrait.render()),
            ImageSource::File(name) => load_image(
                self.image_path(sample).with_context(|| format!("{name} is no longer in {}", self.root.display()))?,
            ),
        }
    }

    /// Where a sample's image is, unless it is rendered.
    pub fn image_path(&self, sample: &Sample) -> Option<PathBuf> {
        let ImageSource::File(name) = &sample.image else { return None };
        find(&self.files, name).map(|file| file.path.clone())
    }

    fn read_samples(&self) -> Result<Dataset> {
        let spec = &self.spec;
        let mut dataset = match &self.reader {
            Reader::Folder(layout) => layout.read(spec, &self.files)?,
            Reader::Table(table) => table.read(spec, &self.files)?,
            Reader::Images if self.task.is_unlabelled() => images::read(&self.files, Region::Undetected(None)),
            Reader::Images => images::read(&self.files, Region::WholeImage),
            Reader::Synthetic => synthetic::read(spec)?,
        };
        select(spec, &mut dataset.samples)?;
        regroup(spec, &mut dataset.samples)?;
        spec.part.map(|part| keep_part(&mut dataset.samples, part)).transpose()?;
        let limit = spec.max_angle.unwrap_or(Pose::MAX_ANGLE);
        dataset.keep(
            |sample| sample.pose().is_none_or(|pose| pose.largest_angle() <= limit),
            &format!("an angle is beyond {limit} degrees"),
        );
        if self.task.kind != TaskKind::Pose && spec.format != Format::Csv {
            relabel(&self.task, &mut dataset.samples)?;
        }
        for sample in &mut dataset.samples {
            sample.region = match spec.boxes.unwrap_or_default() {
                Boxes::Labels => sample.region,
                Boxes::Detector => Region::Undetected(sample.region.face_box()),
                Boxes::Image => Region::WholeImage,
            };
        }
        match (dataset.samples.is_empty(), dataset.skipped.first()) {
            (false, _) => Ok(dataset),
            (true, None) => bail!("it has no samples"),
            (true, Some(first)) => {
                bail!("all {} samples were skipped, such as {}: {}", dataset.skipped.len(), first.name, first.reason)
            }
        }
    }
}

fn select(spec: &DatasetSpec, samples: &mut Vec<Sample>) -> Result<()> {
    let mut is_wanted = vec![true; samples.len()];
    for (key, rules, keep_matches) in [("select", &spec.select, true), ("exclude", &spec.exclude, false)] {
        for (column, values) in rules.iter().flatten() {
            require_column(key, column, samples)?;
            let cells =
                Vec::from_iter(samples.iter().map(|sample| canonical(sample.column(column).unwrap_or_default())));
            let values = BTreeSet::from_iter(values.listed());
            // A misspelt value in `exclude` would leave a test person in the training data.
            if let Some(unused) = values.difference(&cells.iter().cloned().collect()).next() {
                bail!("no sample has the value {unused} of `{key}.{column}`");
            }
            for (is_wanted, cell) in is_wanted.iter_mut().zip(&cells) {
                *is_wanted &= values.contains(cell) == keep_matches;
            }
        }
    }
    let mut is_wanted = is_wanted.into_iter();
    samples.retain(|_| is_wanted.next() == Some(true));
    Ok(())
}

fn regroup(spec: &DatasetSpec, samples: &mut [Sample]) -> Result<()> {
    let Some(column) = &spec.group else { return Ok(()) };
    let column = if spec.has_unrelated_images() { "image" } else { column };
    require_column("group", column, samples)?;
    for sample in samples {
        sample.group = sample.column(column).filter(|cell| !cell.is_empty()).map(canonical);
    }
    Ok(())
}

/// Gives the samples of a pose dataset the labels in other columns, among which are the angles.
fn relabel(task: &Settings, samples: &mut [Sample]) -> Result<()> {
    for sample in samples.iter_mut() {
        let angles = ["yaw", "pitch", "roll"].into_iter().zip(sample.label.numbers());
        sample.extra.extend(angles.filter_map(|(name, angle)| Some((name.to_owned(), (angle? as f32).to_string()))));
    }
    task.columns.iter().try_for_each(|column| require_column("task.columns", column, samples))?;
    for sample in samples {
        let cells = task.columns.iter().map(|column| (column, sample.column(column)));
        let number = |(column, cell): (_, Option<&str>)| {
            let number = cell.map(str::parse).transpose();
            number.ok().with_context(|| {
                format!("the {column} of {} is `{}`, not a number", sample.name, cell.unwrap_or_default())
            })
        };
        sample.label = match task.kind {
            TaskKind::Classification => Label::Class(sample.column(&task.columns[0]).map(str::to_owned)),
            _ => Label::Numbers(cells.map(number).collect::<Result<_>>()?),
        };
    }
    Ok(())
}

fn require_column(key: &str, column: &str, samples: &[Sample]) -> Result<()> {
    if samples.is_empty() || samples.iter().any(|sample| sample.column(column).is_some()) {
        return Ok(());
    }
    let known: BTreeSet<&str> = samples[0].extra.keys().map(String::as_str).chain(["image"]).collect();
    bail!("`{key}` names the column `{column}`, which is not among: {}", Vec::from_iter(known).join(", "))
}
