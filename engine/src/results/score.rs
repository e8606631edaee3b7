//! The rows of a test.

use anyhow::Result;
use engine_model::file::Stored;
use engine_task::statistics::mean;
use engine_task::{Answer, Label, Score, Task};
use serde_json::json;

use super::rows::{PredictionRow, TestRow};
use super::table::Extra;
use crate::architecture::megabytes;
use crate::data::Part;

/// The rows for a model's `outputs` on all samples of `part`. They leave out the samples without a label, and do not
/// name the model yet.
pub fn test_rows(
    task: &Task,
    part: &Part,
    outputs: &[f32],
    head: Stored,
    backbone_weights: u64,
) -> Result<(TestRow, Vec<PredictionRow>)> {
    let (labels, dataset) = (part.encoded_labels(task)?, part.data.name());
    let answers = part.samples().zip(outputs.chunks(task.outputs())).filter(|(sample, _)| !sample.label.is_missing());
    let answers: Vec<_> = answers.map(|(sample, outputs)| (sample, task.decode(outputs))).collect();

    let (score, constant) = (task.score(outputs, &labels), task.constant_score(&labels));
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
    let test = TestRow {
        dataset: dataset.to_owned(),
        n: answers.len(),
        missed: part.data.missed(),
        error: score.error,
        head_weights: head.own,
        head_mb: megabytes(head.own),
        total_mb: megabytes(head.own + head.tuned + backbone_weights),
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
    if let Some(class) = truth.class().and_then(|class| task.class_index(class)) {
        cells.insert("probability".into(), json!(answer.probability()));
        cells.insert("log_loss".into(), json!(-answer.probabilities[class].ln()));
    }
    cells
}
