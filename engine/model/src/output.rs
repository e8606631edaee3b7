//! The three forms in which `engine predict` prints faces.

use std::io::{Stdout, Write, stdout};
use std::path::Path;

use anyhow::Result;
use engine_faces::{BoxKind, FaceBox, Region, TableWriter};
use serde::Serialize;

use super::Face;

pub enum Output {
    Table,
    Json,
    Csv(Box<TableWriter<Stdout>>),
}

#[derive(Serialize)]
struct JsonLine<'a> {
    source: &'a str,
    frame: Option<usize>,
    faces: Vec<JsonFace>,
}

#[derive(Serialize)]
struct JsonFace {
    r#box: FaceBox,
    score: Option<f32>,
    yaw: f32,
    pitch: f32,
    roll: Option<f32>,
    direction: [f32; 3],
    #[serde(skip_serializing_if = "Option::is_none")]
    landmarks: Option<[[f32; 2]; 5]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    track: Option<u32>,
}

impl Output {
    pub fn table() -> Result<Self> {
        let header = ["frame", "track", "x0", "y0", "x1", "y1", "score", "yaw", "pitch", "roll", "dx", "dy", "dz"];
        writeln!(stdout(), "{}  source", table_cells(header.map(String::from)))?;
        Ok(Self::Table)
    }

    pub fn csv() -> Result<Self> {
        Ok(Self::Csv(Box::new(TableWriter::new(stdout(), &["frame", "track", "score", "dx", "dy", "dz"])?)))
    }

    /// Prints the faces of one image, or of one frame of a video.
    pub fn print(&mut self, source: &Path, frame: Option<usize>, faces: &[Face]) -> Result<()> {
        match self {
            Self::Table => print_table_rows(source, frame, faces),
            Self::Json => {
                let faces = faces.iter().map(json_face).collect();
                let line = serde_json::to_string(&JsonLine { source: &source.to_string_lossy(), frame, faces })?;
                Ok(writeln!(stdout(), "{line}")?)
            }
            Self::Csv(writer) => {
                // Absolute, so that the table works as a dataset wherever it is saved.
                let image = std::path::absolute(source)?;
                for face in faces {
                    let [dx, dy, dz] = face.pose.direction().map(Some).map(text);
                    let extra = [text(frame), text(face.track), text(face.score), dx, dy, dz];
                    let region =
                        face.score.map_or(Region::WholeImage, |_| Region::Face(face.bounds, BoxKind::Detector));
                    writer.write(&image, face.pose, &region, &image.to_string_lossy(), &extra)?;
                }
                writer.flush()
            }
        }
    }
}

fn json_face(face: &Face) -> JsonFace {
    let Face { bounds, score, landmarks, pose, track } = *face;
    let direction = pose.direction();
    JsonFace { r#box: bounds, score, yaw: pose.yaw, pitch: pose.pitch, roll: pose.roll, direction, landmarks, track }
}

fn print_table_rows(source: &Path, frame: Option<usize>, faces: &[Face]) -> Result<()> {
    let source = source.to_string_lossy().replace(char::is_control, "?");
    let mut out = stdout().lock();
    if faces.is_empty() {
        writeln!(out, "{}  {source} (no face)", table_cells(std::iter::once(text(frame))))?;
    }
    for face in faces {
        let cells = [text(frame), text(face.track)]
            .into_iter()
            .chain(<[f32; 4]>::from(face.bounds).map(|at| format!("{at:.0}")))
            .chain([text(face.score.map(|score| format!("{score:.2}")))])
            .chain(face.pose.to_array().map(|angle| format!("{angle:.1}")))
            .chain(face.pose.direction().map(|part| format!("{part:.2}")));
        writeln!(out, "{}  {source}", table_cells(cells))?;
    }
    Ok(())
}

/// Rows are printed as they come, so the columns have one fixed width.
fn table_cells(cells: impl IntoIterator<Item = String>) -> String {
    const COLUMNS: usize = 13;
    let cells = cells.into_iter().chain(std::iter::repeat(String::new())).take(COLUMNS);
    Vec::from_iter(cells.map(|cell| format!("{cell:>5}"))).join(" ")
}

fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
