//! Our test errors beside published ones.

use engine_runtime::collections::group;
use engine_task::Task;
use serde::Deserialize;

use crate::report::column::Column;
use crate::report::page::Section;
use crate::report::record::{CANDIDATE, Record, TEST_SET};
use crate::report::study::{Cell, Study};
use crate::report::table::{Digits, Entry, Table};
use crate::spec::report::Rows;

/// Tables 6.4 and 6.5 of Matak 2020, then the MAE that later models report.
const PUBLISHED: &str = include_str!("published.csv");

#[derive(Deserialize)]
struct Published {
    dataset: String,
    model: String,
    trained_on: String,
    mb: Option<f64>,
    yaw: Option<f64>,
    pitch: Option<f64>,
    roll: Option<f64>,
    mae: f64,
}

type Row = Vec<(&'static str, Entry)>;

pub(super) fn section(study: &Study) -> Section {
    let mut section = Section::new("Published models");
    if !matches!(study.task, Task::Pose { .. }) {
        return section;
    }
    let rows = csv::Reader::from_reader(PUBLISHED.as_bytes()).into_deserialize();
    let published: Vec<Published> = rows.collect::<Result<_, _>>().expect("the bundled table is well formed");
    for (dataset, published) in group(&published, |row| row.dataset.clone()) {
        let ours: Vec<Row> = study.cells.iter().flat_map(|cell| our_rows(study, cell, &dataset)).collect();
        if ours.is_empty() {
            continue;
        }
        let caption = format!(
            "Mean absolute errors on {}, in degrees. Published figures are quoted, not measured here. Their models \
             trained on the whole of 300W-LP's 122,450 images or on landmarks, and each has its own crop and choice of \
             test images. MB is the whole model's size, and for ours the median over any repeats. Matak 2020 gives only \
             that of its heads, which also need FaceNet. Ours: {}",
            dataset.to_uppercase(),
            study.repeats_note()
        );
        let rows = published.into_iter().map(published_row).chain(ours);
        section.table(Table::new(&format!("published-{dataset}"), caption, rows));
    }
    section
}

fn published_row(row: &Published) -> Row {
    // Errors of ten degrees and more were printed with one decimal.
    let error = |value: Option<f64>| Entry::number(value, if value >= Some(10.0) { 1 } else { 2 });
    vec![
        ("Source", Entry::text("published")),
        ("Model", Entry::text(&row.model)),
        ("Trained on", Entry::text(&row.trained_on)),
        ("Test images", Entry::Missing),
        ("MB", Entry::number(row.mb, 1)),
        ("Yaw", error(row.yaw)),
        ("Pitch", error(row.pitch)),
        ("Roll", error(row.roll)),
        ("MAE", error(Some(row.mae))),
    ]
}

/// One for each of a cell's final models and each test set whose name holds `dataset`.
fn our_rows(study: &Study, cell: &Cell, dataset: &str) -> Vec<Row> {
    let tests = Record::all(&cell.runs, Rows::Tests);
    let own = tests.iter().filter(|test| test.tests[0].row.dataset.to_lowercase().contains(dataset));
    let info = cell.runs[0].info;
    let images = Digits::Decimals(0).of((info.train_images + info.validation_images) as f64);
    let row = |((candidate, _), tests): ((String, _), Vec<&Record>)| {
        let model = match study.label(cell) {
            label if label.is_empty() && tests.len() == 1 => tests[0].text("genome"),
            label if label.is_empty() => candidate,
            label if candidate == "winner" => label,
            label => format!("{label}: {candidate}"),
        };
        let entry =
            |name, decimals| Column::new(study.task, name, Rows::Tests).entry(&tests, Digits::Decimals(decimals));
        let size = entry("total_mb", 1).span().map(|span| span.centre);
        vec![
            ("Source", Entry::text("ours")),
            ("Model", Entry::Text(model)),
            ("Trained on", Entry::text(format!("{}, {images} images", info.train_data.join(" + ")))),
            ("Test images", Entry::count(tests[0].tests[0].row.n)),
            // The table has no room for a size's range.
            ("MB", Entry::number(size, if size < Some(10.0) { 2 } else { 1 })),
            ("Yaw", entry("yaw", 2)),
            ("Pitch", entry("pitch", 2)),
            ("Roll", entry("roll", 2)),
            // The published means are over three angles.
            ("MAE", if info.validation_set().lacks_roll { Entry::Missing } else { entry("mae", 2) }),
        ]
    };
    group(own, |test| (test.text(CANDIDATE), test.text(TEST_SET))).into_iter().map(row).collect()
}
