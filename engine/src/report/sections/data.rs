//! The labels of the datasets, and what the backbone sees.

use std::collections::BTreeMap;

use crate::report::study::{Study, group};
use crate::report::{Axis, Chart, Colour, Entry, Picture, Plot, Section, Table};
use crate::results::{AngleRow, PictureRow};

const BIN_DEGREES: f64 = 5.0;
const MAX_LAYERS_IN_FULL: usize = 3;

type Angle = fn(&AngleRow) -> Option<f64>;
const ANGLES: [(&str, Angle); 3] =
    [("Yaw", |row| Some(row.yaw)), ("Pitch", |row| Some(row.pitch)), ("Roll", |row| row.roll)];

pub(super) fn section(study: &Study) -> Section {
    let mut section = Section::new("Data");
    // Where compared folders share a dataset, the first one speaks for it.
    let of_sources =
        study.sources.iter().flat_map(|source| group(&source.results.tables.angles, |row| (&row.dataset, &row.role)));
    let sets: Vec<Vec<&AngleRow>> =
        group(of_sources, |(set, _)| *set).into_iter().map(|(_, mut all)| all.swap_remove(0).1).collect();
    if !sets.is_empty() {
        let plot = |(name, angle): (&str, Angle)| {
            let mut plot =
                Plot::new(Axis::linear(format!("{name} (°)")), Axis::linear("Share of images (%)").starting_at(0.0));
            for (index, rows) in sets.iter().enumerate() {
                plot.line(Colour::series(index), histogram(rows.iter().copied().filter_map(angle).collect()));
            }
            plot
        };
        let chart = Chart::new(ANGLES.map(plot))
            .series_legend(sets.iter().map(|rows| format!("{}, {}", rows[0].dataset, rows[0].role)));
        section.figure("angles", format!("The labelled angles, in bins of {BIN_DEGREES}°."), chart.svg());
    }
    let row = |rows: &Vec<&AngleRow>| {
        let mut fields = vec![
            ("Dataset", Entry::text(&rows[0].dataset)),
            ("Role", Entry::text(&rows[0].role)),
            ("Images", Entry::count(rows.len())),
        ];
        fields.extend(ANGLES.map(|(name, angle)| (name, Entry::mean(rows.iter().copied().filter_map(angle), 1))));
        fields
    };
    section.table(Table::new(
        "datasets",
        "The labels in degrees, as mean ± standard deviation over images.",
        sets.iter().map(row),
    ));

    activations(study, &mut section);
    section
}

fn activations(study: &Study, section: &mut Section) {
    let layers = pictures(study, "activation");
    let scale = "Each map runs from black at its own lowest value to white at its highest.";
    if layers.len() <= MAX_LAYERS_IN_FULL {
        for (layer, pictures) in layers {
            section.pictures(format!("An input and its activations at {layer}. {scale}"), pictures);
        }
        return;
    }
    let mut shown: Vec<Picture> = layers[0].1.iter().filter(|picture| picture.label == "input").cloned().collect();
    for (layer, pictures) in layers {
        let means = pictures.into_iter().filter(|picture| picture.label == "mean");
        shown.extend(means.map(|picture| Picture { label: layer.to_owned(), ..picture }));
    }
    section.pictures(format!("An input and its mean activation at each layer. {scale}"), shown);
}

/// The outline of a histogram in percent.
fn histogram(angles: Vec<f64>) -> Vec<[f64; 2]> {
    let mut shares: BTreeMap<i32, f64> = BTreeMap::new();
    for angle in &angles {
        *shares.entry((angle.clamp(-360.0, 360.0) / BIN_DEGREES).round() as i32).or_default() +=
            100.0 / angles.len() as f64;
    }
    let (Some(&first), Some(&last)) = (shares.keys().next(), shares.keys().next_back()) else { return Vec::new() };
    let share = |bin| shares.get(&bin).copied().unwrap_or(0.0);
    let edge = |bin: i32| [share(bin - 1), share(bin)].map(|share| [(f64::from(bin) - 0.5) * BIN_DEGREES, share]);
    (first..=last + 1).flat_map(edge).collect()
}

/// The stored pictures of one kind, by layer or dataset, from the folder that holds the best run.
pub(super) fn pictures<'a>(study: &Study<'a>, kind: &str) -> Vec<(&'a str, Vec<Picture>)> {
    let rows = study.best().into_iter().flat_map(|(cell, ..)| &cell.source.results.tables.pictures);
    let groups = group(rows.filter(|row| row.kind == kind), |row| row.group.as_str()).into_iter();
    let picture = |row: &PictureRow| Picture { label: row.label.clone(), png: row.png.clone() };
    groups.map(|(name, rows)| (name, rows.into_iter().map(picture).collect())).collect()
}
