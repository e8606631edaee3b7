//! What the report knows of the task: its metrics, and a prediction's score in each.

use engine_faces::Pose;

use crate::results::PredictionRow;

/// The metric that headlines, figures and comparisons give.
pub(super) const MAIN: &str = "mae";
/// The columns that are predicted.
pub(super) const TARGETS: [&str; 3] = ["yaw", "pitch", "roll"];
pub(super) const UNIT: &str = "°";

/// Whether a column of `tests` is the mean of a score that each image has.
pub(super) fn is_metric(name: &str) -> bool {
    name == MAIN || name == "geodesic" || TARGETS.contains(&name)
}

/// The label and the answer for a target; `None` if the image has no such label.
pub(super) fn label_and_answer(row: &PredictionRow, target: &str) -> Option<(f64, f64)> {
    match target {
        "yaw" => Some((row.true_yaw, row.yaw)),
        "pitch" => Some((row.true_pitch, row.pitch)),
        "roll" => Some((row.true_roll?, row.roll)),
        _ => None,
    }
}

/// One image's part in a metric.
pub(super) fn score(row: &PredictionRow, metric: &str) -> Option<f64> {
    match metric {
        MAIN => engine_task::statistics::mean(TARGETS.iter().filter_map(|target| score(row, target))),
        "geodesic" => {
            let truth = Pose::new(row.true_yaw as f32, row.true_pitch as f32, row.true_roll? as f32);
            Some(truth.geodesic(Pose::new(row.yaw as f32, row.pitch as f32, row.roll as f32)).into())
        }
        target => label_and_answer(row, target).map(|(label, answer)| (label - answer).abs()),
    }
}
