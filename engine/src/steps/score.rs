//! Errors on a test set.

use engine_faces::Pose;
use engine_model::file::Stored;

use crate::architecture::megabytes;
use crate::data::Part;
use crate::results::{PredictionRow, TestRow};

/// The rows for the yaw, pitch and roll that a model gave for each sample of `part`. They do not name the model yet.
pub fn test_rows(
    part: &Part,
    angles: &[[f32; 3]],
    head: Stored,
    backbone_weights: u64,
) -> (TestRow, Vec<PredictionRow>) {
    let truths: Vec<Pose> = part.samples().map(|sample| sample.pose).collect();
    let errors = mean_errors(&truths, angles.iter().copied());
    let geodesics =
        truths.iter().zip(angles).map(|(truth, &[yaw, pitch, roll])| truth.geodesic(Pose::new(yaw, pitch, roll)));
    let test = TestRow {
        dataset: part.data.name().to_owned(),
        n: truths.len(),
        missed: part.data.missed(),
        yaw: errors[0].unwrap_or(f64::NAN),
        pitch: errors[1].unwrap_or(f64::NAN),
        roll: errors[2],
        mae: mean(errors.into_iter().flatten()).unwrap_or(f64::NAN),
        geodesic: mean(geodesics.map(f64::from)),
        zero_mae: mean(mean_errors(&truths, std::iter::repeat([0.0; 3])).into_iter().flatten()).unwrap_or(f64::NAN),
        head_weights: head.own,
        head_mb: megabytes(head.own),
        total_mb: megabytes(head.own + head.tuned + backbone_weights),
        ..TestRow::default()
    };
    let predictions = part.samples().zip(angles).map(|(sample, &[yaw, pitch, roll])| PredictionRow {
        dataset: test.dataset.clone(),
        image: sample.name.clone(),
        true_yaw: sample.pose.yaw.into(),
        true_pitch: sample.pose.pitch.into(),
        true_roll: sample.pose.roll.map(f64::from),
        yaw: yaw.into(),
        pitch: pitch.into(),
        roll: roll.into(),
        extra: sample.extra.iter().map(|(column, value)| (column.clone(), value.as_str().into())).collect(),
        ..PredictionRow::default()
    });
    let predictions = predictions.collect();
    (test, predictions)
}

/// The mean absolute error of each angle, over the samples that have a label for it.
fn mean_errors(truths: &[Pose], answers: impl Iterator<Item = [f32; 3]> + Clone) -> [Option<f64>; 3] {
    std::array::from_fn(|angle| {
        let pairs = truths.iter().zip(answers.clone()).map(|(truth, answer)| (truth.to_array()[angle], answer[angle]));
        mean(
            pairs
                .filter(|(truth, _)| !truth.is_nan())
                .map(|(truth, answer)| (f64::from(truth) - f64::from(answer)).abs()),
        )
    })
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let values: Vec<f64> = values.collect();
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}
