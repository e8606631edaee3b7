//! What the report shows for numbers, for classes, and for a pose without roll.

use engine::results::{LabelRow, PredictionRow, Tables, TestRow, best_run};
use engine_task::{Column, Task};
use serde_json::{Value, from_value, json};

use crate::common::assert_mentions;
use crate::folders::{Folder, trial};
use crate::{BASELINE, assert_has, read, report, reported};

/// A run for each value of w, with its row of `tests` and its predictions.
fn folder(task: Task, runs: &[(Value, Vec<Value>)]) -> Folder {
    let mut folder = Folder::new("anything");
    for (w, (test, images)) in runs.iter().enumerate() {
        let run = folder.run(&[("fitness.w", json!(w))], vec![trial(BASELINE, 0.5 + w as f64, 4.0, 0.0)]);
        folder.manifest.runs[w].task = task.clone();
        let (dataset, extra) = (|| "mine".to_owned(), |cells: &Value| from_value(cells.clone()).unwrap());
        let test = TestRow {
            rank: 1,
            dataset: dataset(),
            n: images.len(),
            error: 0.5,
            extra: extra(test),
            ..TestRow::default()
        };
        let prediction = |cells| PredictionRow { dataset: dataset(), extra: extra(cells), ..PredictionRow::default() };
        let label =
            |cells| LabelRow { dataset: dataset(), role: "test".into(), extra: extra(cells), ..LabelRow::default() };
        let (predictions, labels) = (images.iter().map(prediction).collect(), images.iter().map(label).collect());
        folder.tables.append(&run, &Tables { tests: vec![test], predictions, labels, ..Tables::default() });
    }
    folder
}

#[test]
fn classes_get_a_confusion_matrix_and_the_highest_accuracy_is_best() {
    let task = Task::Classification { column: "pet".into(), classes: vec!["cat".into(), "dog".into()] };
    let answers = [("cat", "cat"), ("cat", "cat"), ("cat", "dog"), ("dog", "dog")];
    let images = answers.map(|(truth, answer)| json!({ "true_pet": truth, "pet": answer, "log_loss": 0.5 })).to_vec();
    let run = |accuracy| (json!({ "accuracy": accuracy, "constant_accuracy": 0.7 }), images.clone());
    let dir = reported(&folder(task, &[run(0.75), run(0.25)]));
    assert_has(
        &read(&dir, "tables/confusion.md"),
        "| True class | cat | dog |\n|---|--:|--:|\n| cat | 2 | 1 |\n| dog | 0 | 1 |",
    );
    assert_mentions(&read(&dir, "figures/confusion.svg"), &[">67<", ">33<", ">100<"]);
    assert_has(&read(&dir, "tables/error-by-pet.md"), "| 0 | cat | 3 | 0.667 | 0.500 |");
    assert_mentions(
        &read(&dir, "tables/ablation-w.md"),
        &["| Val. log loss | Test accuracy | Test log loss |", "| **0.750** |"],
    );
    let page = read(&dir, "report.html");
    assert_has(&page, "an accuracy in pet of 0.750 on the 4 test images of mine (always the commonest class: 0.700)");
    assert!(!page.contains('°') && !page.contains(" MAE"));

    let pose = reported(&folder(Task::default(), &[(json!({}), Vec::new())]));
    assert_has(&report(&[dir.path(), pose.path()], &["--table", "summary"]).unwrap_err(), "predict different things");
}

#[test]
fn numbers_are_plotted_against_their_labels_and_gaps_are_skipped() {
    let columns =
        [("age", 10.0), ("value", 1.0)].map(|(name, spread)| Column { name: name.into(), centre: 0.0, spread });
    let images = vec![
        json!({ "true_age": 400.0, "age": 0.0, "true_value": 1.0, "value": 3.0, "side": "left" }),
        json!({ "true_age": 30.0, "age": 30.0, "value": 9.0, "side": "left" }),
    ];
    let dir = reported(&folder(Task::Regression { columns: columns.to_vec() }, &[(json!({}), images)]));
    let figure = read(&dir, "figures/predicted-against-true.svg");
    assert!(figure.contains("Predicted age") && figure.matches("<circle").count() == 3, "{figure}");
    let by_side = report(&[dir.path()], &["--by", "side"]).unwrap();
    assert_mentions(
        &by_side,
        &["| MAE of age | MAE of value | Mean MAE | Relative MAE |", "| left | 2 | 200 | 2.00 | 101 | 11.00 |"],
    );
    assert_has(&report(&[dir.path()], &["--by", "value"]).unwrap(), "| no value | 1 |");
}

#[test]
fn a_pose_without_roll_shows_none() {
    let images = vec![json!({ "true_yaw": 179.0, "yaw": -179.0, "true_pitch": 0.0, "pitch": 4.0, "true_roll": 9.0 })];
    let dir = reported(&folder(Task::Pose { roll: false }, &[(json!({ "yaw": 2.0, "pitch": 4.0 }), images)]));
    assert_has(&read(&dir, "tables/error-by-yaw.md"), "| 179 | 1 | 2.00 | 4.00 | 3.00 |");
    assert!(!read(&dir, "report.html").contains("Roll"));
}

#[test]
fn runs_with_different_spreads_are_ranked_by_the_same_ones() {
    let task = |spread| Task::Regression {
        columns: ["a", "b"].map(|name| Column { name: name.into(), centre: 0.0, spread }).to_vec(),
    };
    let mut folder =
        folder(task(1.0), &[(json!({ "a": 2.0, "b": 2.0 }), vec![]), (json!({ "a": 3.0, "b": 5.0 }), vec![])]);
    folder.manifest.runs[1].task = task(10.0);
    // The second is worse in both columns, and better by its own spreads.
    for (row, (error, relative)) in folder.tables.summary.iter_mut().zip([(2.0, 2.0), (3.0, 0.3)]) {
        (row.val_error, row.extra) = (relative, from_value(json!({ "val_a": error, "val_b": error })).unwrap());
    }
    assert_eq!(best_run(&folder.manifest.runs, &folder.tables).unwrap().0.name, folder.manifest.runs[0].name);
    let table = read(&reported(&folder), "tables/summary.md");
    assert_mentions(&table, &["| **2.00** | **2.00** |", "| 3.00 | 4.00 |", "relative to those of the first run"]);
}
