//! The final models on the test sets.

use anyhow::Result;
use engine_runtime::collections::{distinct, group};
use engine_task::Task;

use super::{answers, data, dodge};
use crate::report::breakdown::{Breakdown, By, PART};
use crate::report::chart::{Axis, Chart, Plot, Style};
use crate::report::column::{Column, capitalised};
use crate::report::page::Section;
use crate::report::record::{CANDIDATE, Record, TEST_SET};
use crate::report::scoring;
use crate::report::study::{Cell, Study};
use crate::report::tabulate::{declare, tabulate};
use crate::spec::report::{Rows, Table};

/// A mean of fewer images is mostly noise, so a figure leaves out such a range.
const MIN_IMAGES_IN_RANGE: f64 = 5.0;
/// The place of a record's part in its breakdown.
const PLACE: &str = "place of the part";

pub(super) fn section(study: &Study, broken_down: &[By]) -> Section {
    let mut section = Section::new("Test errors");
    let tests = Record::all(study.runs(), Rows::Tests);
    let has_one_model = distinct(tests.iter().map(|test| test.text(CANDIDATE))).len() == 1;
    let rows = if has_one_model { &[][..] } else { &[CANDIDATE] };
    let columns = [
        vec!["n".to_owned()],
        scoring::metrics(study.task),
        vec!["geodesic".to_owned(), scoring::constant(study.task)],
    ]
    .concat();
    let caption = "The results of the final models, and that of giving every image the same answer.";
    let mut table = Table { from: Rows::Tests, ..declare(study, "tests", caption, rows, &columns) };
    table.rows.get_or_insert_default().insert(0, TEST_SET.to_owned());
    section.table(tabulate(study, &table, &tests));

    if let Some(headline) = study.headline().filter(|_| study.cells.len() > 1 && !tests.is_empty()) {
        let caption = "Each setting's winners against those of the summary's setting.";
        let mut differences =
            declare(study, "differences", caption, &[], &[format!("test_{}", scoring::headline(study.task))]);
        differences.compare =
            study.keys.iter().cloned().zip(headline.values.iter().map(|value| value.as_str().into())).collect();
        section.table(tabulate(study, &differences, &Record::all(study.runs(), Rows::Summary)));
    }
    answers::add(study, &mut section);
    let first = &study.task.names()[0];
    if !broken_down.iter().any(|by| by.column.eq_ignore_ascii_case(first)) {
        // This fails only where there are no predictions to show.
        let _ = first.parse().and_then(|by| errors_by(study, &by, &mut section));
    }
    for (dataset, pictures) in data::pictures(study, "worst") {
        let axes = ", with the true axes on the left and the predicted on the right";
        let axes = if matches!(study.task, Task::Pose { .. }) { axes } else { "" };
        section.pictures(format!("The best model's worst images of {dataset}{axes}."), pictures);
    }
    section
}

/// Adds a figure and a table of the winners' test errors.
pub(in crate::report) fn errors_by(study: &Study, by: &By, section: &mut Section) -> Result<()> {
    let tests = || study.runs().flat_map(|run| run.winners_tests().map(move |test| (run, test)));
    let predictions = Vec::from_iter(tests().flat_map(|(_, test)| test.predictions.iter().copied()));
    let breakdown = Breakdown::new(study.task, by, &predictions)?;
    let mut records = Vec::new();
    for (run, test) in tests() {
        let parts = breakdown.errors(&test.predictions).into_iter();
        records.extend(parts.map(|(place, errors)| {
            Record::of_values(run, errors).with(PLACE, place).with(TEST_SET, test.set.as_str())
        }));
    }
    let is_label = by.is_label(study.task);
    let label = match study.task.metric().unit {
        _ if !is_label => capitalised(&by.column),
        "" => format!("True {}", by.column),
        unit => format!("True {} ({unit})", by.column),
    };
    let name = by.name();
    let mut caption = format!("The winners' test results by {}{}.", if is_label { "true " } else { "" }, by.column);
    if breakdown.has_ranges() {
        caption += " A range holds its lower end and not its upper.";
    }

    let (cells, left_out) = study.for_figure(|cell| cell.runs.iter().any(|run| !run.tests.is_empty()));
    let plots = group(&records, |record| record.text(TEST_SET)).into_iter();
    let plots = plots.map(|(set, records)| plot(study.task, &breakdown, &label, &cells, &records).titled(set));
    let chart = Chart::new(plots).series_legend(cells.iter().map(|cell| study.label(cell)));
    let few = format!(" Ranges with fewer than {MIN_IMAGES_IN_RANGE} images are left out.");
    let few = if breakdown.has_ranges() { &few } else { "" };
    section.figure(&name, format!("{caption}{few} {}{left_out}", study.repeats_note()), &chart);

    let has_one_set = distinct(records.iter().map(|record| record.text(TEST_SET))).len() == 1;
    let rows = if has_one_set { &[PART][..] } else { &[TEST_SET, PART] };
    let mut table =
        declare(study, &name, &caption, rows, &[vec!["n".to_owned()], scoring::metrics(study.task)].concat());
    table.labels.insert(PART.to_owned(), label);
    section.table(tabulate(study, &Table { from: Rows::Tests, bold: Some(false), ..table }, &records));
    Ok(())
}

fn plot(task: &Task, breakdown: &Breakdown, label: &str, cells: &[&Cell], records: &[&Record]) -> Plot {
    let error = Column::new(task, scoring::headline(task), Rows::Tests);
    let place = |record: &&Record| record.get(PLACE).as_u64().unwrap_or_default() as usize;
    let is_shown = |record: &&Record| !breakdown.has_ranges() || record.get("n").as_f64() >= Some(MIN_IMAGES_IN_RANGE);
    let records: Vec<&Record> = records.iter().copied().filter(is_shown).collect();
    let mut places = distinct(records.iter().map(place));
    places.sort_unstable();
    let middles: Option<Vec<f64>> = places.iter().map(|&place| breakdown.middle(place)).collect();
    let x = match middles {
        Some(_) => Axis::linear(label),
        None => Axis::categories(label, places.iter().map(|&place| breakdown.names[place].clone()).collect()),
    };
    let mut plot = Plot::new(x, Axis::linear(error.heading()).starting_at(0.0));
    for (series, cell) in cells.iter().enumerate() {
        let own = records.iter().copied().filter(|record| cell.has(record.run));
        let span = |(place, records): (usize, Vec<&Record>)| {
            let index = places.binary_search(&place).ok()?;
            let x = middles.as_ref().map_or(index as f64 + dodge(series, cells.len()), |middles| middles[index]);
            Some((x, error.span(&records)?))
        };
        let draw = if breakdown.has_ranges() { Plot::series } else { Plot::spans };
        draw(&mut plot, Style::series(series), &group(own, place).into_iter().filter_map(span).collect::<Vec<_>>());
    }
    plot
}
