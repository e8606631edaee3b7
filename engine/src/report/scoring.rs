//! A task's metrics, and their values on any of the test images.

use engine_task::statistics::mean;
use engine_task::{Pose, Task, angle_between};

use crate::results::{PredictionRow, Row};

pub(super) const ACCURACY: &str = "accuracy";

/// The angles or columns that a model gives.
pub(super) fn targets(task: &Task) -> Vec<String> {
    let mut names = task.names();
    names.retain(|name| name != "roll" || *task != Task::Pose { roll: false });
    names
}

/// The columns of `tests` that judge a model, up to the one that a search minimises.
pub fn metrics(task: &Task) -> Vec<String> {
    let has_one_column = matches!(task, Task::Regression { columns } if columns.len() == 1);
    let parts = task.part_names().into_iter().filter(|_| !has_one_column);
    parts.chain([task.metric().name.to_owned()]).collect()
}

/// The metric that a reader asks for first.
pub(super) fn headline(task: &Task) -> &'static str {
    if matches!(task, Task::Classification { .. }) { ACCURACY } else { task.metric().name }
}

/// The column of `tests` that has the headline's metric for a constant answer.
pub(super) fn constant(task: &Task) -> String {
    format!("{}_{}", if matches!(task, Task::Pose { .. }) { "zero" } else { "constant" }, headline(task))
}

/// The label and the answer for a target; `None` if the image has no such label.
pub(super) fn label_and_answer(row: &PredictionRow, target: &str) -> Option<[f64; 2]> {
    Some([row.number(&format!("true_{target}"))?, row.number(target)?])
}

/// A column of `tests`, for these images alone.
pub(super) fn score(task: &Task, rows: &[&PredictionRow], metric: &str) -> Option<f64> {
    let each = |of_image: &dyn Fn(&PredictionRow) -> Option<f64>| mean(rows.iter().filter_map(|row| of_image(row)));
    let of_targets = || task.names().into_iter().map(|target| score(task, rows, &target));
    match (task, metric) {
        (Task::Classification { .. }, ACCURACY) => {
            let column = &task.names()[0];
            each(&|row| Some(u8::from(row.extra.get(column)? == row.extra.get(&format!("true_{column}"))?).into()))
        }
        (Task::Classification { .. }, _) => each(&|row| row.number(metric)),
        (_, "mae") => mean(of_targets().flatten()),
        (Task::Regression { columns }, "relative_mae") => {
            mean(of_targets().zip(columns).filter_map(|(error, column)| Some(error? / column.spread)))
        }
        (Task::Regression { .. }, _) => each(&|row| label_and_answer(row, metric).map(|[a, b]| (a - b).abs())),
        (Task::Pose { .. }, "geodesic") => each(&|row| {
            let [yaw, pitch, roll] = ["yaw", "pitch", "roll"].map(|angle| label_and_answer(row, angle));
            let pose = |side: usize| Some(Pose::from_array([yaw?, pitch?, roll?].map(|angle| angle[side] as f32)));
            Some(pose(0)?.geodesic(pose(1)?).into())
        }),
        (Task::Pose { .. }, _) => {
            each(&|row| label_and_answer(row, metric).map(|[a, b]| angle_between(a as f32, b as f32).abs().into()))
        }
    }
}
