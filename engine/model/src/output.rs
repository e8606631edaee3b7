//! The three forms in which `engine predict` prints faces.

use std::collections::BTreeMap;
use std::io::{self, Stdout, Write, stdout};

use anyhow::Result;
use engine_faces::{BoxKind, Region, TableWriter};
use engine_task::{Answer, Label, Task, UNCERTAINTY};
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::{Estimator, Prediction};
use crate::inputs::Input;

pub enum Form {
    Table,
    Json,
    Csv,
}

/// Each image's or frame's faces are flushed at once.
pub struct Output {
    printer: Printer,
    task: Task,
    has_video: bool,
    is_closed: bool,
    faceless: [usize; 2],
}

enum Printer {
    /// With the names of its columns before the time.
    Table(Vec<String>),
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

#[derive(serde::Serialize)]
struct JsonLine<'a> {
    source: &'a str,
    frame: Option<usize>,
    time: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dropped: Option<usize>,
    faces: Vec<JsonFace<'a>>,
}

/// A face as `predict --json` has it. Its keys follow the task.
pub struct JsonFace<'a>(pub &'a Task, pub &'a Prediction);

impl Serialize for JsonFace<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(task, Prediction { bounds, score, landmarks, answer, track }) = self;
        let (mut map, names) = (serializer.serialize_map(None)?, task.names());
        map.serialize_entry("box", bounds)?;
        map.serialize_entry(score_name(task), score)?;
        match (&answer.label, task) {
            (Label::Pose(pose), _) => {
                let angles = [Some(pose.yaw), Some(pose.pitch), pose.roll];
                names.iter().zip(&angles).try_for_each(|(name, angle)| map.serialize_entry(name, angle))?;
                map.serialize_entry("direction", &pose.direction())?;
            }
            (Label::Class(class), Task::Classification { classes, .. }) => {
                map.serialize_entry(&names[0], class)?;
                map.serialize_entry("probability", &answer.probability())?;
                map.serialize_entry("probabilities", &BTreeMap::from_iter(classes.iter().zip(&answer.probabilities)))?;
            }
            (label, _) => {
                names.iter().zip(label.numbers()).try_for_each(|(name, one)| map.serialize_entry(name, &one))?
            }
        }
        match answer.uncertainty[..] {
            [] => {}
            [only] => map.serialize_entry(UNCERTAINTY, &only)?,
            _ => map.serialize_entry(UNCERTAINTY, &BTreeMap::from_iter(names.iter().zip(&answer.uncertainty)))?,
        }
        landmarks.iter().try_for_each(|landmarks| map.serialize_entry("landmarks", landmarks))?;
        track.iter().try_for_each(|track| map.serialize_entry("track", track))?;
        map.end()
    }
}

/// The detector's score gives way to a label of that name.
fn score_name(task: &Task) -> &'static str {
    if task.names().iter().any(|name| name == "score") { "detector_score" } else { "score" }
}

/// The columns that [`details`] fills.
fn detail_names(task: &Task) -> &'static [&'static str] {
    match task {
        Task::Pose { .. } => &["dx", "dy", "dz"],
        Task::Regression { .. } => &[],
        Task::Classification { .. } => &["probability"],
    }
}

/// What an answer has beside its label: the direction of a face, or the probability of a class.
fn details(answer: &Answer) -> impl Iterator<Item = f32> {
    let direction = answer.label.pose().into_iter().flat_map(|pose| pose.direction());
    direction.chain(answer.probability().map(|probability| probability as f32))
}

impl Output {
    /// Prints the header. It has the columns `frame`, `track` and `time` only if an input may be a video.
    pub fn new(form: Form, estimator: &Estimator, has_video: bool) -> Result<Self> {
        let task = estimator.task();
        let (labels, uncertainties) = (task.names(), task.uncertainty_names());
        let uncertainties = uncertainties.iter().map(String::as_str).filter(|_| estimator.has_uncertainty());
        let printer = match form {
            Form::Table => {
                let place = only_if(has_video, ["frame", "track"]).chain(["x0", "y0", "x1", "y1", score_name(task)]);
                let answer = labels.iter().map(String::as_str).chain(detail_names(task).iter().copied());
                Printer::Table(place.chain(answer).chain(uncertainties).map(String::from).collect())
            }
            Form::Json => Printer::Json,
            Form::Csv => {
                let mut extra = Vec::from_iter(only_if(has_video, ["frame", "track"]).chain([score_name(task)]));
                extra.extend(detail_names(task).iter().copied().chain(only_if(has_video, ["time"])));
                extra.extend(uncertainties);
                Printer::Csv(Box::new(TableWriter::new(stdout(), &labels, &extra)?))
            }
        };
        let mut output = Self { printer, task: task.clone(), has_video, is_closed: false, faceless: [0; 2] };
        output.attempt(|printer, task| match printer {
            Printer::Table(header) => Ok(writeln!(
                stdout(),
                "{}{}  source",
                table_cells(task, header, header.clone()),
                time_cell(has_video, "time")
            )?),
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
    pub fn print(&mut self, input: &Input, moment: Option<Moment>, faces: &[Prediction]) -> Result<()> {
        self.faceless[usize::from(moment.is_some())] += usize::from(faces.is_empty());
        let (source, frame, has_video) = (input.source(), moment.map(|moment| moment.frame), self.has_video);
        let time = moment.map(|moment| (moment.time * 1e6).round() / 1e6);
        self.attempt(|printer, task| match printer {
            Printer::Table(header) => print_table_rows(task, header, has_video, &source, frame, time, faces),
            Printer::Json => {
                let dropped = moment.filter(|_| !input.is_file()).map(|moment| moment.dropped);
                let line = JsonLine {
                    source: &source,
                    frame,
                    time,
                    dropped,
                    faces: faces.iter().map(|face| JsonFace(task, face)).collect(),
                };
                Ok(writeln!(stdout(), "{}", serde_json::to_string(&line)?)?)
            }
            Printer::Csv(writer) => {
                // Absolute, so that the table works as a dataset wherever it is saved.
                let image = if input.is_file() { std::path::absolute(&input.path)? } else { source.into() };
                for face in faces {
                    let mut extra = Vec::from_iter(only_if(has_video, [text(frame), text(face.track)]));
                    extra.push(text(face.score));
                    extra.extend(details(&face.answer).map(Some).map(text).chain(only_if(has_video, [text(time)])));
                    extra.extend(face.answer.uncertainty.iter().map(f32::to_string));
                    let region =
                        face.score.map_or(Region::WholeImage, |_| Region::Face(face.bounds, BoxKind::Detector));
                    writer.write(&image, &face.answer.label, &region, &image.to_string_lossy(), &extra)?;
                }
                writer.flush()
            }
        })
    }

    fn attempt(&mut self, print: impl FnOnce(&mut Printer, &Task) -> Result<()>) -> Result<()> {
        let is_closed_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
        match if self.is_closed { Ok(()) } else { print(&mut self.printer, &self.task) } {
            Err(error) if error.downcast_ref().is_some_and(is_closed_pipe) => self.is_closed = true,
            printed => printed?,
        }
        Ok(())
    }
}

fn print_table_rows(
    task: &Task,
    header: &[String],
    has_video: bool,
    source: &str,
    frame: Option<usize>,
    time: Option<f64>,
    faces: &[Prediction],
) -> Result<()> {
    let source = source.replace(char::is_control, "?");
    let time = time_cell(has_video, &text(time.map(|time| format!("{time:.3}"))));
    let mut out = stdout().lock();
    if faces.is_empty() {
        writeln!(out, "{}{time}  {source} (no face)", table_cells(task, header, [text(frame)]))?;
    }
    for face in faces {
        let cells = only_if(has_video, [text(frame), text(face.track)])
            .chain(<[f32; 4]>::from(face.bounds).map(|at| format!("{at:.0}")))
            .chain([text(face.score.map(|score| format!("{score:.2}")))])
            .chain(task.cells(&face.answer.label))
            .chain(details(&face.answer).map(|detail| format!("{detail:.2}")))
            .chain(task.cells(&Label::Numbers(face.answer.uncertainty.iter().map(|&one| Some(one.into())).collect())));
        writeln!(out, "{}{time}  {source}", table_cells(task, header, cells))?;
    }
    Ok(())
}

/// Rows are printed as they come, so each column is as wide as its name, or as the longest class.
fn table_cells(task: &Task, header: &[String], cells: impl IntoIterator<Item = String>) -> String {
    let (label, classes) = match task {
        Task::Classification { classes, .. } => (task.names().pop(), classes.as_slice()),
        _ => (None, [].as_slice()),
    };
    let width = |name: String| {
        let classes = classes.iter().filter(|_| label.as_ref() == Some(&name));
        classes.chain([&name]).map(|text| text.chars().count()).fold(5, usize::max)
    };
    let cells = cells.into_iter().chain(std::iter::repeat(String::new())).zip(header.iter().cloned().map(width));
    Vec::from_iter(cells.map(|(cell, width)| format!("{:>width$}", cell.replace(char::is_control, "?")))).join(" ")
}

fn time_cell(has_video: bool, time: &str) -> String {
    only_if(has_video, [format!(" {time:>8}")]).collect()
}

fn only_if<T>(is_wanted: bool, cells: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    cells.into_iter().filter(move |_| is_wanted)
}

fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
