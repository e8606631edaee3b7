//! Writing the table that the format `csv` reads.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, anyhow};

use super::BOX_KIND;
use crate::{Label, Region, spreadsheet_text};

/// The `box_kind` of a ready-made crop.
pub(super) const WHOLE_IMAGE: &str = "image";

/// The columns that every written table has, with the labels after the first.
pub const TABLE_COLUMNS: [&str; 7] = ["image", "group", "x0", "y0", "x1", "y1", BOX_KIND];

pub struct TableWriter<W: Write> {
    writer: csv::Writer<W>,
}

impl<W: Write> TableWriter<W> {
    /// Writes the header, with the `extra` columns last.
    pub fn new(out: W, labels: &[String], extra: &[&str]) -> Result<Self> {
        let mut writer = csv::Writer::from_writer(out);
        let labels = Vec::from_iter(labels.iter().map(String::as_str));
        writer.write_record(
            [&TABLE_COLUMNS[..1], &labels, &TABLE_COLUMNS[1..], extra].concat().into_iter().map(spreadsheet_text),
        )?;
        Ok(Self { writer })
    }

    pub fn write(
        &mut self,
        image: &Path,
        label: &Label,
        region: &Region,
        group: &str,
        extra: &[impl AsRef<str>],
    ) -> Result<()> {
        let number = |value: f32| if value.is_nan() { String::new() } else { value.to_string() };
        let mut cells = vec![spreadsheet_text(&image.to_string_lossy())];
        match label {
            Label::Pose(pose) => cells.extend(pose.to_array().map(number)),
            Label::Numbers(numbers) => {
                cells.extend(numbers.iter().map(|one| one.map(|one| one.to_string()).unwrap_or_default()))
            }
            Label::Class(class) => cells.push(spreadsheet_text(class.as_deref().unwrap_or_default())),
        }
        cells.push(spreadsheet_text(group));
        cells.extend(region.face_box().map_or([f32::NAN; 4], Into::into).map(number));
        cells.push(String::from(match region {
            Region::Face(_, kind) => kind.name(),
            Region::WholeImage => WHOLE_IMAGE,
            Region::Undetected(_) => "",
        }));
        cells.extend(extra.iter().map(|cell| spreadsheet_text(cell.as_ref())));
        // The plain error of the stream, by which a caller can tell a closed pipe.
        self.writer.write_record(cells).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error.into(),
            other => anyhow!("cannot write the table: {other:?}"),
        })
    }

    pub fn flush(&mut self) -> Result<()> {
        Ok(self.writer.flush()?)
    }
}
