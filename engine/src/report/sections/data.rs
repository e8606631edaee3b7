//! The labels of the datasets, and what the backbone sees.

use std::collections::BTreeMap;

use engine_runtime::collections::group;
use engine_runtime::key::Key;
use engine_task::statistics::Estimate;

use crate::report::chart::{Axis, Chart, Plot, Style};
use crate::report::page::{Picture, Section};
use crate::report::study::{Study, tell_apart};
use crate::report::table::{Digits, Entry, Table};
use crate::results::{AngleRow, PictureRow};

const BIN_DEGREES: f64 = 5.0;
const MAX_LAYERS_IN_FULL: usize = 3;

type Angle = fn(&AngleRow) -> Option<f64>;
const ANGLES: [(&str, Angle); 3] =
    [("Yaw", |row| Some(row.yaw)), ("Pitch", |row| Some(row.pitch)), ("Roll", |row| row.roll)];

pub(super) fn section(study: &Study) -> Section {
    let mut section = Section::new("Data");
    let datasets = datasets(study);
    let sets: Vec<_> = datasets.iter().flat_map(|(name, rows)| group(rows, move |&row| (name, &row.role))).collect();
    if !sets.is_empty() {
        let plot = |(name, angle): (&str, Angle)| {
            let mut plot =
                Plot::new(Axis::linear(format!("{name} (°)")), Axis::linear("Share of images (%)").starting_at(0.0));
            for (index, (_, rows)) in sets.iter().enumerate() {
                plot.line(Style::series(index), histogram(rows.iter().filter_map(|row| angle(row)).collect()));
            }
            plot
        };
        let labelled = ANGLES.into_iter().filter(|(_, angle)| sets.iter().any(|(_, rows)| angle(rows[0]).is_some()));
        let chart = Chart::new(labelled.map(plot))
            .series_legend(sets.iter().map(|((name, role), _)| format!("{name}, {role}")));
        section.figure("angles", format!("The labelled angles, in bins of {BIN_DEGREES}°."), &chart);
    }
    let row = |(name, rows): &(String, Vec<&AngleRow>)| {
        let uses = match &group(rows, |row| &row.role)[..] {
            [(role, _)] => (*role).clone(),
            roles => Vec::from_iter(
                roles.iter().map(|(role, rows)| format!("{} {role}", Digits::Decimals(0).of(rows.len() as f64))),
            )
            .join(", "),
        };
        let labels =
            ANGLES.map(|(name, angle)| (name, Entry::mean(Estimate::of(rows.iter().copied().filter_map(angle)), 1)));
        let what = [("Dataset", Entry::text(name)), ("Images", Entry::count(rows.len())), ("Use", Entry::Text(uses))];
        what.into_iter().chain(labels).collect()
    };
    let caption = "The images that the first run to use each dataset took from it, and their labels in degrees, as mean ± \
                   standard deviation.";
    section.table(Table::new("datasets", caption, datasets.iter().map(row)));

    activations(study, &mut section);
    section
}

/// Each dataset's name and labels. Where compared folders share a dataset, the first one speaks for it.
fn datasets<'a>(study: &Study<'a>) -> Vec<(String, Vec<&'a AngleRow>)> {
    let mut all = Vec::new();
    for source in study.sources {
        for (name, rows) in group(&source.results.tables.angles, |row| row.dataset.clone()) {
            all.push((Key::of(&source.content_of(&name)), source.name.as_str(), (name, rows)));
        }
    }
    tell_apart(all.iter_mut().map(|(content, source, (name, _))| (name, *content, *source)).collect());
    group(all, |(.., (name, _))| name.clone()).into_iter().map(|(_, mut same)| same.swap_remove(0).2).collect()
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

/// The stored pictures of one kind, by layer or dataset, from the folder that holds the best model.
pub(super) fn pictures<'a>(study: &Study<'a>, kind: &str) -> Vec<(&'a str, Vec<Picture>)> {
    let rows = study.best().into_iter().flat_map(|(_, run, _)| &run.source.results.tables.pictures);
    let groups = group(rows.filter(|row| row.kind == kind), |row| row.group.as_str()).into_iter();
    let picture = |row: &PictureRow| Picture { label: row.label.clone(), png: row.png.clone() };
    groups.map(|(name, rows)| (name, rows.into_iter().map(picture).collect())).collect()
}
