//! The final models on the test sets.

use std::collections::BTreeMap;

use super::data;
use crate::report::study::{Cell, Study, distinct, group};
use crate::report::{Axis, Chart, Colour, Entry, Estimate, Plot, Section, Table};
use crate::results::{PredictionRow, TestRow};

const YAW_BIN_DEGREES: f64 = 15.0;
/// A mean of fewer images is mostly noise.
const MIN_IMAGES_IN_BIN: usize = 5;

/// One final model on one test set, in each repeat.
pub(super) struct Tested<'a> {
    pub cell: &'a Cell<'a>,
    pub rows: Vec<&'a TestRow>,
}

impl Tested<'_> {
    pub fn name(&self) -> Entry {
        match distinct(self.rows.iter().map(|row| &row.genome))[..] {
            [genome] => Entry::Code(genome.clone()),
            _ if self.rows[0].rank == 1 => Entry::text("winners"),
            _ => Entry::text(format!("rank {}", self.rows[0].rank)),
        }
    }

    pub fn mean(&self, value: fn(&TestRow) -> Option<f64>) -> Entry {
        Entry::mean(self.rows.iter().copied().filter_map(value), 2)
    }

    pub fn errors(&self) -> [(&'static str, Entry); 4] {
        [
            ("Yaw", self.mean(|row| Some(row.yaw))),
            ("Pitch", self.mean(|row| Some(row.pitch))),
            ("Roll", self.mean(|row| row.roll)),
            ("MAE", self.mean(|row| Some(row.mae))),
        ]
    }
}

/// Repeats of a list train the same genomes, in any order. Repeats of a search find others, so their ranks are paired.
pub(super) fn tested<'a>(study: &'a Study) -> Vec<Tested<'a>> {
    let of_cell = |cell: &'a Cell<'a>| {
        let rows = cell.runs.iter().flat_map(|run| run.tests.iter().copied());
        let model = |row: &TestRow| if cell.is_list() { row.genome.clone() } else { row.rank.to_string() };
        group(rows, |row| (row.dataset.clone(), model(row))).into_iter().map(move |(_, rows)| Tested { cell, rows })
    };
    let by_dataset = group(study.cells.iter().flat_map(of_cell), |tested| tested.rows[0].dataset.clone());
    by_dataset.into_iter().flat_map(|(_, tested)| tested).collect()
}

pub(super) fn section(study: &Study) -> Section {
    let mut section = Section::new("Test errors");
    let row = |tested: Tested| {
        let first = tested.rows[0];
        let what =
            [("Model", tested.name()), ("Test set", Entry::text(&first.dataset)), ("Images", Entry::count(first.n))];
        let more = [("Geodesic", tested.mean(|row| row.geodesic)), ("Zero", Entry::number(first.zero_mae, 2))];
        study.row(tested.cell, what.into_iter().chain(tested.errors()).chain(more))
    };
    let caption = format!(
        "Mean absolute errors of the final models, in degrees. Zero is the MAE of always answering zero. {}",
        study.repeats_note()
    );
    section.table(Table::new("tests", caption, tested(study).into_iter().map(row)));
    error_by_yaw(study, &mut section);
    for (dataset, pictures) in data::pictures(study, "worst") {
        section.pictures(
            format!("The best model's worst images of {dataset}, with the true axes on the left and the predicted on the right."),
            pictures,
        );
    }
    section
}

fn error_by_yaw(study: &Study, section: &mut Section) {
    let (cells, left_out) = study.for_figure(|cell| cell.runs.iter().any(|run| !run.predictions.is_empty()));
    let runs = cells.iter().flat_map(|cell| &cell.runs);
    let datasets = distinct(runs.flat_map(|run| &run.tests).map(|test| &test.dataset));
    if datasets.is_empty() {
        return;
    }
    let plot = |dataset: &String| {
        let mut plot =
            Plot::new(Axis::linear("True yaw (°)"), Axis::linear("MAE (°)").starting_at(0.0)).titled(dataset);
        for (index, cell) in cells.iter().enumerate() {
            plot.series(Colour::series(index), &binned_errors(cell, dataset));
        }
        plot
    };
    let chart = Chart::new(datasets.into_iter().map(plot)).series_legend(cells.iter().map(|cell| study.label(cell)));
    let caption = format!(
        "The winner's test error by true yaw, in bins of {YAW_BIN_DEGREES}° that hold at least {MIN_IMAGES_IN_BIN} \
         images. {}{left_out}",
        study.repeats_note()
    );
    section.figure("error-by-yaw", caption, chart.svg());
}

fn binned_errors(cell: &Cell, dataset: &str) -> Vec<(f64, Estimate)> {
    let mut means: BTreeMap<i64, Vec<f64>> = BTreeMap::new();
    for run in &cell.runs {
        let Some(test) = run.tests.iter().find(|test| test.rank == 1 && test.dataset == dataset) else { continue };
        let rows = run.predictions.iter().filter(|row| row.model == test.model && row.dataset == dataset);
        for (bin, rows) in group(rows, |row| (row.true_yaw / YAW_BIN_DEGREES).round() as i64) {
            if rows.len() >= MIN_IMAGES_IN_BIN {
                means.entry(bin).or_default().push(rows.iter().map(|row| error(row)).sum::<f64>() / rows.len() as f64);
            }
        }
    }
    means.into_iter().filter_map(|(bin, means)| Some((bin as f64 * YAW_BIN_DEGREES, Estimate::of(means)?))).collect()
}

fn error(row: &PredictionRow) -> f64 {
    let sum = (row.yaw - row.true_yaw).abs() + (row.pitch - row.true_pitch).abs();
    row.true_roll.map_or(sum / 2.0, |roll| (sum + (row.roll - roll).abs()) / 3.0)
}
