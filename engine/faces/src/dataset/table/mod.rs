//! Datasets that are a CSV table of images and angles.

mod boxes;
mod write;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

pub use self::write::{TABLE_COLUMNS, TableWriter};
use super::source::find;
use super::spec::{Boxes, Order, Unit, canonical};
use super::{DataFile, Dataset, DatasetSpec, ImageSource, NO_LABEL, Sample};
use crate::{BoxKind, CsvFile, CsvRow, FaceBox, Pose, Region, is_image, is_image_name};

/// The table's own name among the dataset's files, which stays when the file is renamed.
const TABLE_NAME: &str = "(table)";
const BOX_KIND: &str = "box_kind";

/// The positions of the columns that have a meaning.
struct Positions {
    image: usize,
    yaw: usize,
    pitch: usize,
    roll: Option<usize>,
    group: Option<usize>,
    corners: Option<[usize; 4]>,
    box_kind: Option<usize>,
}

impl Positions {
    fn is_numeric(&self, column: usize) -> bool {
        [Some(self.yaw), Some(self.pitch), self.roll].contains(&Some(column))
            || self.corners.is_some_and(|corners| corners.contains(&column))
    }

    /// Whether a sample keeps the column as text. A renamed group column can still be selected by its own name.
    fn is_extra(&self, column: usize) -> bool {
        !self.is_numeric(column) && column != self.image && Some(column) != self.box_kind
    }
}

pub(super) struct Table {
    path: PathBuf,
    csv: CsvFile,
    positions: Positions,
}

impl Table {
    pub fn open(spec: &DatasetSpec, path: &Path) -> Result<Self> {
        ensure!(
            path.is_file(),
            "there is no table {}\nhint: `root` names a CSV file, under --data-dir or else beside the dataset file",
            std::path::absolute(path).unwrap_or_default().display()
        );
        Self::parse(spec, path).with_context(|| format!("in {}", path.display()))
    }

    fn parse(spec: &DatasetSpec, path: &Path) -> Result<Self> {
        let names = spec.columns.clone().unwrap_or_default();
        let required = [("image", names.image), ("yaw", names.yaw), ("pitch", names.pitch)];
        let required = required.map(|(default, renamed)| renamed.unwrap_or(default.to_owned()));
        let csv = CsvFile::read(path, &required)?;
        let require = |name: &str| {
            csv.position(name).with_context(|| {
                format!(
                    "it has no column `{name}`, only: {:.200}\n\
                     hint: in the dataset file, name the table's own columns, as in columns = {{ image = \"file\" }}",
                    csv.header.join(", ")
                )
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
        let positions = Positions {
            image: require(&required[0])?,
            yaw: require(&required[1])?,
            pitch: require(&required[2])?,
            roll: optional("roll", names.roll)?,
            group: optional("group", names.group)?,
            corners: match corners {
                [Some(x0), Some(y0), Some(x1), Some(y1)] => Some([x0, y0, x1, y1]),
                [None, None, None, None] => None,
                _ => bail!("it has some of the columns x0, y0, x1 and y1, and a box needs all four"),
            },
            box_kind: csv.position(BOX_KIND).or_else(|| csv.position("box kind")),
        };
        let has_roll_sign = spec.signs.is_some_and(|signs| signs.roll == Some(-1.0));
        ensure!(!has_roll_sign || positions.roll.is_some(), without_column("signs.roll", "roll"));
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
            let angles = self.angles(row).with_context(at_line)?;
            match angles {
                _ if image.is_empty() => dataset.skip(&at_line(), "the row names no image"),
                None => dataset.skip(&image, NO_LABEL),
                _ if find(files, &image).is_none() => dataset.skip(&image, why_missing(&image)),
                Some(angles) => {
                    largest_angle = largest_angle.max(angles.largest_angle());
                    let faces = faces_in_image.entry(image.clone()).and_modify(|faces| *faces += 1).or_insert(1);
                    lines.push(row.line);
                    dataset.samples.push(Sample {
                        head: None,
                        name: if *faces == 1 { image.clone() } else { format!("{image}#{faces}") },
                        image: ImageSource::File(image),
                        region: self.region(spec, row).with_context(at_line)?,
                        pose: convert(spec, angles),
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

    /// The angles as the table has them, if it has both yaw and pitch.
    fn angles(&self, row: &CsvRow) -> Result<Option<Pose>> {
        let Positions { yaw, pitch, roll, .. } = self.positions;
        let roll = roll.map_or(Ok(None), |roll| self.number(row, roll))?;
        let yaw_and_pitch = self.number(row, yaw)?.zip(self.number(row, pitch)?);
        Ok(yaw_and_pitch.map(|(yaw, pitch)| Pose { yaw, pitch, roll }))
    }

    fn region(&self, spec: &DatasetSpec, row: &CsvRow) -> Result<Region> {
        let kind = self.positions.box_kind.map_or("", |column| row.cell(column));
        if kind.eq_ignore_ascii_case(write::WHOLE_IMAGE) {
            return Ok(Region::WholeImage);
        }
        let corners = self.positions.corners.iter().flatten().map(|&column| self.number(row, column));
        let corners: Vec<f32> = corners.filter_map(Result::transpose).collect::<Result<_>>()?;
        let bounds = match corners[..] {
            [] => return Ok(Region::Undetected(None)),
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
    let pose = Pose::from_array(
        degrees.map(|angle| if angle.abs() > 180.0 { angle - 360.0_f32.copysign(angle) } else { angle }),
    );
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
