//! The three forms in which `engine predict` prints faces.

use std::io::{self, Stdout, Write, stdout};

use anyhow::Result;
use engine_faces::{BoxKind, FaceBox, Region, TableWriter};
use serde::Serialize;

use super::Face;
use crate::inputs::Input;

pub enum Form {
    Table,
    Json,
    Csv,
}

/// Each image's or frame's faces are flushed at once.
pub struct Output {
    printer: Printer,
    is_closed: bool,
    faceless: [usize; 2],
}

enum Printer {
    Table,
    Json,
    Csv(Box<TableWriter<Stdout>>),
}

/// Where a frame is in its video.
#[derive(Clone, Copy)]
pub struct Moment {
    pub frame: usize,
    pub time: f64,
    /// The frames that a live source has dropped so far.
    pub dropped: usize,
}

#[derive(Serialize)]
struct JsonLine<'a> {
    source: &'a str,
    frame: Option<usize>,
    time: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dropped: Option<usize>,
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
    /// Prints the header.
    pub fn new(form: Form) -> Result<Self> {
        let printer = match form {
            Form::Table => Printer::Table,
            Form::Json => Printer::Json,
            Form::Csv => {
                let extra = ["frame", "track", "score", "dx", "dy", "dz", "time"];
                Printer::Csv(Box::new(TableWriter::new(stdout(), &extra)?))
            }
        };
        let mut output = Self { printer, is_closed: false, faceless: [0; 2] };
        output.attempt(|printer| match printer {
            Printer::Table => {
                let header =
                    ["frame", "track", "x0", "y0", "x1", "y1", "score", "yaw", "pitch", "roll", "dx", "dy", "dz"];
                Ok(writeln!(stdout(), "{} {:>8}  source", table_cells(header.map(String::from)), "time")?)
            }
            Printer::Json => Ok(()),
            Printer::Csv(writer) => writer.flush(),
        })?;
        Ok(output)
    }

    /// Whether whoever reads it has stopped, as `head` does. Nothing is printed from then on.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// How many images, and how many frames, had no face.
    pub fn faceless(&self) -> [usize; 2] {
        self.faceless
    }

    /// Prints the faces of one image, or of one frame of a video.
    pub fn print(&mut self, input: &Input, moment: Option<Moment>, faces: &[Face]) -> Result<()> {
        self.faceless[usize::from(moment.is_some())] += usize::from(faces.is_empty());
        let (source, frame) = (input.source(), moment.map(|moment| moment.frame));
        let time = moment.map(|moment| (moment.time * 1e6).round() / 1e6);
        self.attempt(|printer| match printer {
            Printer::Table => print_table_rows(&source, frame, time, faces),
            Printer::Json => {
                let dropped = moment.filter(|_| !input.is_file()).map(|moment| moment.dropped);
                let line =
                    JsonLine { source: &source, frame, time, dropped, faces: faces.iter().map(json_face).collect() };
                Ok(writeln!(stdout(), "{}", serde_json::to_string(&line)?)?)
            }
            Printer::Csv(writer) => {
                // Absolute, so that the table works as a dataset wherever it is saved.
                let image = if input.is_file() { std::path::absolute(&input.path)? } else { source.into() };
                for face in faces {
                    let [dx, dy, dz] = face.pose.direction().map(Some).map(text);
                    let extra = [text(frame), text(face.track), text(face.score), dx, dy, dz, text(time)];
                    let region =
                        face.score.map_or(Region::WholeImage, |_| Region::Face(face.bounds, BoxKind::Detector));
                    writer.write(&image, face.pose, &region, &image.to_string_lossy(), &extra)?;
                }
                writer.flush()
            }
        })
    }

    fn attempt(&mut self, print: impl FnOnce(&mut Printer) -> Result<()>) -> Result<()> {
        let is_closed_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
        match if self.is_closed { Ok(()) } else { print(&mut self.printer) } {
            Err(error) if error.downcast_ref().is_some_and(is_closed_pipe) => self.is_closed = true,
            printed => printed?,
        }
        Ok(())
    }
}

fn json_face(face: &Face) -> JsonFace {
    let Face { bounds, score, landmarks, pose, track } = *face;
    let direction = pose.direction();
    JsonFace { r#box: bounds, score, yaw: pose.yaw, pitch: pose.pitch, roll: pose.roll, direction, landmarks, track }
}

fn print_table_rows(source: &str, frame: Option<usize>, time: Option<f64>, faces: &[Face]) -> Result<()> {
    let source = source.replace(char::is_control, "?");
    let time = text(time.map(|time| format!("{time:.3}")));
    let mut out = stdout().lock();
    if faces.is_empty() {
        writeln!(out, "{} {time:>8}  {source} (no face)", table_cells(std::iter::once(text(frame))))?;
    }
    for face in faces {
        let cells = [text(frame), text(face.track)]
            .into_iter()
            .chain(<[f32; 4]>::from(face.bounds).map(|at| format!("{at:.0}")))
            .chain([text(face.score.map(|score| format!("{score:.2}")))])
            .chain(face.pose.to_array().map(|angle| format!("{angle:.1}")))
            .chain(face.pose.direction().map(|part| format!("{part:.2}")));
        writeln!(out, "{} {time:>8}  {source}", table_cells(cells))?;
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
