//! The rows of a test.

use anyhow::Result;
use engine_model::file::{Outputs, Size};
use engine_task::statistics::mean;
use engine_task::{Answer, Label, Score, Tally, Task, UNCERTAINTY};
use serde_json::json;

use super::rows::{PredictionRow, TestRow};
use super::table::Extra;
use crate::data::Part;

/// The share of a test's images, the least uncertain, whose error has a column of its own.
const CONFIDENT_SHARE: f64 = 0.8;

/// The rows for a model's `outputs` on all samples of `part`. They leave out the samples without a label, and do not
/// name the model yet.
pub fn test_rows(task: &Task, part: &Part, outputs: &Outputs, size: Size) -> Result<(TestRow, Vec<PredictionRow>)> {
    let (labels, dataset) = (part.encoded_labels(task)?, part.data.name());
    let answers = part.samples().zip(outputs.decode(task));
    let answers: Vec<_> = answers.filter(|(sample, _)| !sample.label.is_missing()).collect();

    let (score, constant) = (task.score(&outputs.answers, &labels), task.constant_score(&labels));
    let mut extra = part_cells(task, "", &score);
    if matches!(task, Task::Pose { .. }) {
        let geodesics =
            answers.iter().filter_map(|(sample, answer)| Some(sample.pose()?.geodesic(answer.label.pose()?)));
        extra.insert("geodesic".into(), json!(mean(geodesics.map(f64::from))));
        extra.insert("zero_mae".into(), json!(constant.error));
    } else {
        extra.append(&mut part_cells(task, "constant_", &constant));
        extra.insert(format!("constant_{}", task.metric().name), json!(constant.error));
    }
    extra.append(&mut uncertainty_cells(task, outputs, &labels));
    extra.insert("total_mflops".into(), json!(size.total_mflops));
    let test = TestRow {
        dataset: dataset.to_owned(),
        n: answers.len(),
        missed: part.data.missed(),
        error: score.error,
        head_weights: size.head_weights,
        head_mb: size.head_mb,
        total_mb: size.total_mb,
        extra,
        ..TestRow::default()
    };
    let predictions = answers.iter().map(|(sample, answer)| {
        let own = sample.extra.iter();
        let mut extra: Extra = own.map(|(column, cell)| (column.clone(), json!(cell))).collect();
        extra.extend(sample.group.iter().map(|group| ("group".to_owned(), json!(group))));
        extra.append(&mut compared_cells(task, &sample.label, answer));
        PredictionRow { dataset: dataset.to_owned(), image: sample.name.clone(), extra, ..PredictionRow::default() }
    });
    Ok((test, predictions.collect()))
}

/// The column of `tests` with the error on the four fifths of the images that a model is least uncertain of.
pub fn confident_column(task: &Task) -> String {
    format!("confident_{}", task.metric().name)
}

/// The mean uncertainty on the labelled images, and the error without the most uncertain of them.
fn uncertainty_cells(task: &Task, outputs: &Outputs, labels: &[f32]) -> Extra {
    let images = outputs.answers.chunks(task.outputs()).zip(labels.chunks(task.label_width()));
    let images = images.zip(outputs.decode(task)).filter(|((_, label), _)| label.iter().any(|one| !one.is_nan()));
    let images = images.filter_map(|(image, answer)| Some((task.overall_uncertainty(&answer.uncertainty)?, image)));
    let mut images: Vec<_> = images.collect();
    let Some(uncertainty) = mean(images.iter().map(|(uncertainty, _)| *uncertainty)) else { return Extra::new() };
    images.sort_by(|a, b| a.0.total_cmp(&b.0));
    images.truncate((images.len() as f64 * CONFIDENT_SHARE).ceil() as usize);
    let mut tally = Tally::default();
    images.into_iter().for_each(|(_, (outputs, label))| task.count(outputs, label, &mut tally));
    let confident = task.score_of(&tally).error;
    Extra::from([(UNCERTAINTY.to_owned(), json!(uncertainty)), (confident_column(task), json!(confident))])
}

/// The figures of a score beside its error, by their columns' names.
pub fn part_cells(task: &Task, prefix: &str, score: &Score) -> Extra {
    task.part_names().iter().zip(&score.parts).map(|(name, part)| (format!("{prefix}{name}"), json!(part))).collect()
}

/// A label by its columns' names.
pub fn label_cells(task: &Task, prefix: &str, label: &Label) -> Extra {
    let cells = match label {
        Label::Class(class) => vec![json!(class)],
        _ => label.numbers().into_iter().map(|number| json!(number)).collect(),
    };
    task.names().iter().zip(cells).map(|(name, cell)| (format!("{prefix}{name}"), cell)).collect()
}

fn compared_cells(task: &Task, truth: &Label, answer: &Answer) -> Extra {
    let mut cells = label_cells(task, "true_", &task.spelled(truth));
    cells.append(&mut label_cells(task, "", &answer.label));
    cells.extend(task.uncertainty_names().into_iter().zip(answer.uncertainty.iter().map(|&one| json!(one))));
    if let Some(class) = truth.class().and_then(|class| task.class_index(class)) {
        cells.insert("probability".into(), json!(answer.probability()));
        cells.insert("log_loss".into(), json!(-answer.probabilities[class].ln()));
    }
    cells
}
