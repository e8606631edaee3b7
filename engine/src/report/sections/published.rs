//! Our test errors beside published ones.

use serde::Deserialize;

use super::accuracy::{self, Tested};
use crate::report::study::{Study, group};
use crate::report::table::digits;
use crate::report::{Entry, Section, Table};
use crate::results::TestRow;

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
    let rows = csv::Reader::from_reader(PUBLISHED.as_bytes()).into_deserialize();
    let published: Vec<Published> = rows.collect::<Result<_, _>>().expect("the bundled table is well formed");
    let tested = accuracy::tested(study);
    for (dataset, published) in group(&published, |row| row.dataset.clone()) {
        let ours: Vec<_> =
            tested.iter().filter(|ours| ours.rows[0].dataset.to_lowercase().contains(&dataset)).collect();
        if ours.is_empty() {
            continue;
        }
        let caption = format!(
            "Mean absolute errors on {}, in degrees. Published figures are quoted, not measured here. Their models \
             trained on the whole of 300W-LP's 122,450 images or on landmarks, and each has its own crop and choice of \
             test images. For Matak 2020 and for ours, MB counts only the head; ours is as stored, without the \
             kernel taps that only meet padding. Ours: {}",
            dataset.to_uppercase(),
            study.repeats_note()
        );
        let rows = published.into_iter().map(published_row).chain(ours.into_iter().map(|ours| our_row(study, ours)));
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
        ("With backbone", Entry::Missing),
        ("Yaw", error(row.yaw)),
        ("Pitch", error(row.pitch)),
        ("Roll", error(row.roll)),
        ("MAE", error(Some(row.mae))),
    ]
}

fn our_row(study: &Study, tested: &Tested) -> Row {
    let info = tested.cell.runs[0].info;
    let images = digits((info.train_images + info.validation_images) as f64, 0);
    let model = match study.label(tested.cell) {
        label if label.is_empty() => tested.name(),
        label if tested.rows[0].rank == 1 && !tested.cell.is_list() => Entry::Text(label),
        label => Entry::text(format!("{label}: {}", tested.name().shown())),
    };
    let size = |value: fn(&TestRow) -> f64| Entry::mean(tested.rows.iter().copied().map(value), 1);
    let mut row = vec![
        ("Source", Entry::text("ours")),
        ("Model", model),
        ("Trained on", Entry::text(format!("{}, {images} images", info.train_data.join(" + ")))),
        ("Test images", Entry::count(tested.rows[0].n)),
        ("MB", size(|row| row.head_mb)),
        ("With backbone", size(|row| row.total_mb)),
    ];
    row.extend(tested.errors());
    row
}
