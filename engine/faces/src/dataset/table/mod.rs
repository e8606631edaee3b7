//! Datasets that are a CSV table of images and their labels.

mod boxes;
mod write;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use engine_task::{Settings, TaskKind, angle_between};

pub use self::write::{TABLE_COLUMNS, TableWriter};
use super::spec::{Boxes, Order, Unit, canonical};
use super::{DataFile, Dataset, DatasetSpec, ImageSource, NO_LABEL, Sample, find};
use crate::{BoxKind, CsvFile, CsvRow, FaceBox, Label, Pose, Region, is_image, is_image_name};

/// The table's own name among the dataset's files, which stays when the file is renamed.
const TABLE_NAME: &str = "(table)";
const BOX_KIND: &str = "box_kind";

/// The positions of the columns that have a meaning.
struct Positions {
    image: usize,
    /// Yaw, pitch and roll if there is one, or the task's columns.
    labels: Vec<usize>,
    kind: TaskKind,
    group: Option<usize>,
    corners: Option<[usize; 4]>,
    box_kind: Option<usize>,
}

impl Positions {
    fn is_numeric(&self, column: usize) -> bool {
        self.kind != TaskKind::Classification && self.labels.contains(&column)
            || self.corners.is_some_and(|corners| corners.contains(&column))
    }

    /// Whether a sample keeps the column as text. A renamed group column can still be selected by its own name.
    fn is_extra(&self, column: usize) -> bool {
        (!self.is_numeric(column) || self.kind == TaskKind::Regression && self.labels.contains(&column))
            && column != self.image
            && Some(column) != self.box_kind
    }
}

pub(super) struct Table {
    path: PathBuf,
    csv: CsvFile,
    positions: Positions,
}

impl Table {
    pub fn open(spec: &DatasetSpec, path: &Path, task: &Settings) -> Result<Self> {
        ensure!(
            path.is_file(),
            "there is no table {}\nhint: `root` names a CSV file, under --data-dir or else beside the dataset file",
            std::path::absolute(path).unwrap_or_default().display()
        );
        Self::parse(spec, path, task).with_context(|| format!("in {}", path.display()))
    }

    fn parse(spec: &DatasetSpec, path: &Path, task: &Settings) -> Result<Self> {
        let names = spec.columns.clone().unwrap_or_default();
        let named = |default: &str, renamed: Option<String>| renamed.unwrap_or(default.to_owned());
        let is_pose = task.kind == TaskKind::Pose;
        let labels =
            if is_pose { vec![named("yaw", names.yaw), named("pitch", names.pitch)] } else { task.columns.clone() };
        let required = [vec![named("image", names.image)], labels].concat();
        let csv = CsvFile::read(path, &required)?;
        let require = |name: &str| {
            csv.position(name).with_context(|| {
                let hint = match required[1..].iter().any(|label| label == name) {
                    true if is_pose => {
                        "for labels other than a pose, set `[task]` in the experiment; for a pose, name the \
                                        table's own columns in the dataset file, as in columns = { yaw = \"pan\" }"
                    }
                    true => "`task.columns` names the columns that hold the labels",
                    false => "in the dataset file, name the table's own columns, as in columns = { image = \"file\" }",
                };
                format!("it has no column `{name}`, only: {:.200}\nhint: {hint}", csv.header.join(", "))
            })
        };
        let optional = |default: &str, renamed: Option<String>| match renamed {
            Some(name) => require(&name).map(Some),
            None => Ok(csv.position(default)),
        };
        let corners = [
            optional("x0", names.x0)?,
            optional("y0", names.y0)?,
            optional("x1", names.x1)?,
            optional("y1", names.y1)?,
        ];
        let image = require(&required[0])?;
        let mut labels = required[1..].iter().map(|name| require(name)).collect::<Result<Vec<_>>>()?;
        let roll = optional("roll", names.roll)?.filter(|_| is_pose);
        labels.extend(roll);
        let positions = Positions {
            image,
            labels,
            kind: task.kind,
            group: optional("group", names.group)?,
            corners: match corners {
                [Some(x0), Some(y0), Some(x1), Some(y1)] => Some([x0, y0, x1, y1]),
                [None, None, None, None] => None,
                _ => bail!("it has some of the columns x0, y0, x1 and y1, and a box needs all four"),
            },
            box_kind: csv.position(BOX_KIND).or_else(|| csv.position("box kind")),
        };
        let has_roll_sign = spec.signs.is_some_and(|signs| signs.roll == Some(-1.0));
        ensure!(!has_roll_sign || roll.is_some(), without_column("signs.roll", "roll"));
        for (key, is_set) in [("box_kind", spec.box_kind.is_some()), ("box_unit", spec.box_unit.is_some())] {
            ensure!(!is_set || positions.corners.is_some(), without_column(key, "x0"));
        }
        Ok(Self { path: path.to_owned(), csv, positions })
    }

    /// The table, and those of its images that exist.
    pub fn files(&self) -> Vec<DataFile> {
        let folder = self.path.parent().unwrap_or(Path::new(""));
        let names: BTreeSet<String> = self.csv.rows.iter().map(|row| self.image_name(row)).collect();
        let images = names.into_iter().map(|name| DataFile { path: folder.join(&name), name });
        let mut files: Vec<_> = images.filter(|file| file.path.is_file() && is_image(&file.path)).collect();
        files.push(DataFile { name: TABLE_NAME.to_owned(), path: self.path.clone() });
        files.sort();
        files
    }

    pub fn read(&self, spec: &DatasetSpec, files: &[DataFile]) -> Result<Dataset> {
        self.csv.check_decimal_marks(|column| self.positions.is_numeric(column))?;
        let mut dataset = Dataset::default();
        let mut faces_in_image = HashMap::new();
        let (mut largest_angle, mut lines) = (0.0_f32, Vec::new());
        for row in &self.csv.rows {
            let image = self.image_name(row);
            let at_line = || format!("line {}", row.line);
            let label = self.label(row).with_context(at_line)?;
            match label {
                _ if image.is_empty() => dataset.skip(&at_line(), "the row names no image"),
                None => dataset.skip(&image, NO_LABEL),
                _ if find(files, &image).is_none() => dataset.skip(&image, why_missing(&image)),
                Some(mut label) => {
                    if let Label::Pose(angles) = &mut label {
                        largest_angle = largest_angle.max(angles.largest_angle());
                        *angles = convert(spec, *angles);
                    }
                    let faces = faces_in_image.entry(image.clone()).and_modify(|faces| *faces += 1).or_insert(1);
                    lines.push(row.line);
                    dataset.samples.push(Sample {
                        head: None,
                        name: if *faces == 1 { image.clone() } else { format!("{image}#{faces}") },
                        image: ImageSource::File(image),
                        region: self.region(spec, row).with_context(at_line)?,
                        label,
                        group: self.positions.group.map(|at| row.cell(at)).filter(|c| !c.is_empty()).map(canonical),
                        extra: self.extra(row),
                    });
                }
            }
        }
        check_unit(spec.unit, largest_angle, dataset.samples.len())?;
        // Ready-made crops make no use of their boxes.
        if spec.boxes != Some(Boxes::Image) {
            boxes::to_pixels(spec.box_unit, &mut dataset.samples, &lines, files)?;
        }
        Ok(dataset)
    }

    fn image_name(&self, row: &CsvRow) -> String {
        row.cell(self.positions.image).replace('\\', "/").trim_start_matches("./").to_owned()
    }

    fn number(&self, row: &CsvRow, column: usize) -> Result<Option<f32>> {
        Ok(self.csv.number(row, column)?.map(|number| number as f32))
    }

    /// As the table has it. A row without a pose has no use. One without another label stays, so that each column of
    /// a table has the same images and shares their features.
    fn label(&self, row: &CsvRow) -> Result<Option<Label>> {
        let Positions { labels, kind, .. } = &self.positions;
        let numbers = || labels.iter().map(|&column| self.csv.number(row, column)).collect::<Result<Vec<_>>>();
        Ok(match kind {
            TaskKind::Classification => {
                Some(Label::Class(Some(row.cell(labels[0]).to_owned()).filter(|cell| !cell.is_empty())))
            }
            TaskKind::Regression => Some(Label::Numbers(numbers()?)),
            TaskKind::Pose => {
                let numbers = numbers()?;
                let [yaw, pitch, roll] = [0, 1, 2].map(|angle| Some((*numbers.get(angle)?)? as f32));
                yaw.zip(pitch).map(|(yaw, pitch)| Label::Pose(Pose { yaw, pitch, roll }))
            }
        })
    }

    fn region(&self, spec: &DatasetSpec, row: &CsvRow) -> Result<Region> {
        let kind = self.positions.box_kind.map_or("", |column| row.cell(column));
        if kind.eq_ignore_ascii_case(write::WHOLE_IMAGE) {
            return Ok(Region::WholeImage);
        }
        let corners = self.positions.corners.iter().flatten().map(|&column| self.number(row, column));
        let corners: Vec<f32> = corners.filter_map(Result::transpose).collect::<Result<_>>()?;
        let bounds = match corners[..] {
            [] if self.positions.kind == TaskKind::Pose
                || self.positions.labels.is_empty()
                || self.positions.corners.is_some() =>
            {
                return Ok(Region::Undetected(None));
            }
            [] => return Ok(Region::WholeImage),
            [x0, y0, x1, y1] => FaceBox { x0, y0, x1, y1 },
            _ => bail!("some of x0, y0, x1 and y1 are empty, and a box needs all four"),
        };
        let kind = match BoxKind::ALL.into_iter().find(|known| kind.eq_ignore_ascii_case(known.name())) {
            Some(known) => known,
            None if kind.is_empty() => spec.box_kind.unwrap_or_default(),
            None => bail!("{BOX_KIND} is `{kind}`, not one of: {}", BoxKind::ALL.map(BoxKind::name).join(", ")),
        };
        Ok(Region::Face(bounds, kind))
    }

    fn extra(&self, row: &CsvRow) -> BTreeMap<String, String> {
        let columns = self.csv.header.iter().enumerate();
        columns
            .filter(|(column, name)| self.positions.is_extra(*column) && !matches!(name.as_str(), "" | "group"))
            .map(|(column, name)| (name.clone(), row.cell(column).to_owned()))
            .collect()
    }
}

fn why_missing(image: &str) -> &'static str {
    if is_image_name(Path::new(image)) { "there is no such file beside the table" } else { "it is not an image" }
}

fn without_column(key: &str, column: &str) -> String {
    format!(
        "`{key}` has no effect, because the table has no column `{column}`\n\
         hint: in the dataset file, remove `{key}`, or name the table's own column in `columns.{column}`"
    )
}

/// From the table's unit, signs and order to those of a [`Pose`].
fn convert(spec: &DatasetSpec, angles: Pose) -> Pose {
    let unit = if spec.unit == Some(Unit::Radians) { 1.0_f32.to_degrees() } else { 1.0 };
    let (values, signs) = (angles.to_array(), spec.signs());
    let degrees = [0, 1, 2].map(|angle| values[angle] * signs[angle] * unit);
    // Some tools count from 0 to 360.
    let pose = Pose::from_array(degrees.map(|angle| angle_between(angle, 0.0)));
    let [yaw, pitch, roll] = pose.turns();
    let rotation = match spec.order.unwrap_or_default() {
        Order::PitchYawRoll => return pose,
        Order::PitchRollYaw => pitch * roll * yaw,
        Order::YawPitchRoll => yaw * pitch * roll,
        Order::YawRollPitch => yaw * roll * pitch,
        Order::RollPitchYaw => roll * pitch * yaw,
        Order::RollYawPitch => roll * yaw * pitch,
    };
    let converted = Pose::from_rotation(&rotation);
    Pose { roll: pose.roll.and(converted.roll), ..converted }
}

fn check_unit(unit: Option<Unit>, largest_angle: f32, samples: usize) -> Result<()> {
    match unit {
        None if samples > 1 && largest_angle > 0.0 && largest_angle <= 3.15 => bail!(
            "the angles look like radians: the largest is {largest_angle}\n\
             hint: in the dataset file, set unit = \"radians\", or unit = \"degrees\" if they are that small"
        ),
        Some(Unit::Radians) if largest_angle > 6.3 => {
            bail!("`unit` is radians, but the angles look like degrees: the largest is {largest_angle}")
        }
        _ => Ok(()),
    }
}
