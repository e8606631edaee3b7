//! The labels of the datasets, and what the backbone sees.

use std::collections::BTreeMap;

use engine_runtime::collections::group;
use engine_runtime::key::Key;
use engine_task::Task;
use engine_task::statistics::Estimate;
use serde_json::{Value, json};

use super::dodge;
use crate::report::chart::{Axis, Chart, Plot, Span, Style, round_step};
use crate::report::column::capitalised;
use crate::report::page::Section;
use crate::report::scoring;
use crate::report::study::{Source, Study, tell_apart};
use crate::report::table::{Digits, Entry, Table};
use crate::results::{AngleRow, LabelRow, PictureRow, text_of};

/// The most bins of a histogram.
const BINS: f64 = 40.0;
const MAX_PLOTS: usize = 8;
const MAX_LAYERS_IN_FULL: usize = 3;

/// An image's label.
struct Labelled<'a> {
    dataset: &'a str,
    role: &'a str,
    /// One for each of the task's angles or columns.
    values: Vec<Value>,
}

pub(super) fn section(study: &Study) -> Section {
    let mut section = Section::new("Data");
    let (datasets, targets) = (datasets(study), scoring::targets(study.task));
    let heading = |target: &str| match study.task.metric().unit {
        "" => capitalised(target),
        unit => format!("{} ({unit})", capitalised(target)),
    };
    let sets: Vec<_> = datasets.iter().flat_map(|(name, rows)| group(rows, move |row| (name, row.role))).collect();
    let plot = |(place, target): (usize, &String)| {
        let values = |rows: &[&Labelled]| Vec::from_iter(rows.iter().map(|row| row.values[place].clone()));
        let values: Vec<_> = sets.iter().map(|(_, rows)| values(rows)).collect();
        let y = Axis::linear("Share of images (%)").starting_at(0.0);
        match study.task {
            Task::Classification { classes, .. } => {
                Some(class_shares(Plot::new(Axis::categories(heading(target), classes.clone()), y), classes, &values))
            }
            _ => histograms(Plot::new(Axis::linear(heading(target)), y), &values),
        }
    };
    if !sets.is_empty() {
        let chart = Chart::new(targets.iter().enumerate().filter_map(plot).take(MAX_PLOTS))
            .series_legend(sets.iter().map(|((name, role), _)| format!("{name}, {role}")));
        let name = if matches!(study.task, Task::Pose { .. }) { "angles" } else { "labels" };
        section.figure(name, "How the labels are distributed in each dataset.", &chart);
    }
    let row = |(name, rows): &(String, Vec<Labelled>)| {
        let count = |(role, rows): &(&str, Vec<_>)| format!("{} {role}", Digits::Decimals(0).of(rows.len() as f64));
        let uses = match &group(rows, |row| row.role)[..] {
            [(role, _)] => (*role).to_owned(),
            roles => Vec::from_iter(roles.iter().map(count)).join(", "),
        };
        let labels = targets.iter().enumerate().map(|(place, target)| {
            let estimate = Estimate::of(rows.iter().filter_map(|row| row.values[place].as_f64()));
            let decimals =
                estimate.and_then(|estimate| estimate.spread).map_or(1, |spread| Digits::significant(spread, 3));
            (heading(target), Entry::mean(estimate, decimals))
        });
        let what = [("Dataset", Entry::text(name)), ("Images", Entry::count(rows.len())), ("Use", Entry::Text(uses))];
        what.into_iter().map(|(column, entry)| (column.to_owned(), entry)).chain(labels).collect()
    };
    let caption = "The images that the first run to use each dataset took from it. Numeric labels are given as mean ± \
                   standard deviation.";
    section.table(Table::new("datasets", caption, datasets.iter().map(row)));

    activations(study, &mut section);
    section
}

/// Each dataset's name and labels. Where compared folders share a dataset, the first folder's labels are shown.
fn datasets<'a>(study: &Study<'a>) -> Vec<(String, Vec<Labelled<'a>>)> {
    let mut all = Vec::new();
    for source in study.sources {
        for (name, rows) in group(labels(source, &study.task.names()), |row| row.dataset) {
            all.push((Key::of(&source.content_of(name)), source.name.as_str(), (name.to_owned(), rows)));
        }
    }
    tell_apart(all.iter_mut().map(|(content, source, (name, _))| (name, *content, *source)).collect());
    group(all, |(.., (name, _))| name.clone()).into_iter().map(|(_, mut same)| same.swap_remove(0).2).collect()
}

fn labels<'a>(source: &'a Source, targets: &[String]) -> Vec<Labelled<'a>> {
    let tables = &source.results.tables;
    let angles = tables.angles.iter().map(|AngleRow { dataset, role, yaw, pitch, roll, .. }| Labelled {
        dataset,
        role,
        values: vec![json!(yaw), json!(pitch), json!(roll)],
    });
    let others = tables.labels.iter().map(|LabelRow { dataset, role, extra, .. }| {
        let values = targets.iter().map(|target| extra.get(target).cloned().unwrap_or_default()).collect();
        Labelled { dataset, role, values }
    });
    angles.chain(others).collect()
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
    let mut shown: Vec<PictureRow> = layers[0].1.iter().filter(|picture| picture.label == "input").cloned().collect();
    for (layer, pictures) in layers {
        let means = pictures.into_iter().filter(|picture| picture.label == "mean");
        shown.extend(means.map(|picture| PictureRow { label: layer.to_owned(), ..picture }));
    }
    section.pictures(format!("An input and its mean activation at each layer. {scale}"), shown);
}

/// Adds the outline of each set's histogram; `None` if no set has a number.
fn histograms(mut plot: Plot, sets: &[Vec<Value>]) -> Option<Plot> {
    let all = || sets.iter().flatten().filter_map(Value::as_f64);
    let range = all().reduce(f64::max)? - all().reduce(f64::min)?;
    let (width, _) = round_step(if range.is_normal() { range / BINS } else { 1.0 });
    for (series, values) in sets.iter().enumerate() {
        let bins = group(values.iter().filter_map(Value::as_f64), |value| (value / width).round() as i64);
        let count: usize = bins.iter().map(|(_, values)| values.len()).sum();
        let shares: BTreeMap<_, _> =
            bins.iter().map(|(bin, own)| (*bin, 100.0 * own.len() as f64 / count as f64)).collect();
        let (Some(&first), Some(&last)) = (shares.keys().next(), shares.keys().next_back()) else { continue };
        let share = |bin| shares.get(&bin).copied().unwrap_or(0.0);
        let edge = |bin: i64| [share(bin - 1), share(bin)].map(|share| [(bin as f64 - 0.5) * width, share]);
        plot.line(Style::series(series), (first..=last + 1).flat_map(edge));
    }
    Some(plot)
}

fn class_shares(mut plot: Plot, classes: &[String], sets: &[Vec<Value>]) -> Plot {
    for (series, values) in sets.iter().enumerate() {
        let counts: BTreeMap<_, _> = group(values, |value| text_of(value)).into_iter().collect();
        let span = |(place, class): (usize, &String)| {
            let share = 100.0 * counts.get(class).map_or(0, Vec::len) as f64 / values.len() as f64;
            (place as f64 + dodge(series, sets.len()), Span { centre: share, ends: [0.0, share] })
        };
        plot.spans(Style::series(series), &classes.iter().enumerate().map(span).collect::<Vec<_>>());
    }
    plot
}

/// The stored pictures of one kind, by layer or dataset, from the folder that holds the best model.
pub(super) fn pictures<'a>(study: &Study<'a>, kind: &str) -> Vec<(&'a str, Vec<PictureRow>)> {
    let rows = study.best().into_iter().flat_map(|(_, run, _)| &run.source.results.tables.pictures);
    let groups = group(rows.filter(|row| row.kind == kind), |row| row.group.as_str());
    groups.into_iter().map(|(name, rows)| (name, rows.into_iter().cloned().collect())).collect()
}
