//! What the report knows of the task: its metrics, and a prediction's score in each.

use engine_task::{Pose, angle_between};

use crate::results::{PredictionRow, Row};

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
    row.number(&format!("true_{target}")).zip(row.number(target))
}

/// One image's part in a metric.
pub(super) fn score(row: &PredictionRow, metric: &str) -> Option<f64> {
    match metric {
        MAIN => engine_task::statistics::mean(TARGETS.iter().filter_map(|target| score(row, target))),
        "geodesic" => {
            let [yaw, pitch, roll] = TARGETS.map(|angle| label_and_answer(row, angle));
            let (truth, answer) = ([yaw?.0, pitch?.0, roll?.0], [yaw?.1, pitch?.1, roll?.1]);
            let [truth, answer] = [truth, answer].map(|angles| Pose::from_array(angles.map(|angle| angle as f32)));
            Some(truth.geodesic(answer).into())
        }
        target => {
            label_and_answer(row, target).map(|(label, answer)| angle_between(answer as f32, label as f32).abs().into())
        }
    }
}
