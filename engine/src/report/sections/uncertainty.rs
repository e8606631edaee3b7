//! How well the models know their own errors.

use engine_task::statistics::mean;
use engine_task::{Task, UNCERTAINTY};

use crate::report::chart::{Axis, Chart, Colour, Plot, Style};
use crate::report::column::Column;
use crate::report::page::Section;
use crate::report::record::{Record, TEST_SET};
use crate::report::scoring;
use crate::report::study::{Study, Test};
use crate::report::tabulate::{declare, tabulate};
use crate::results::{PredictionRow, Row, confident_column};
use crate::spec::report::{Rows, Table};

/// The test images are cut into this many equal parts by their uncertainty.
const PARTS: usize = 10;
/// The curve of the error goes in steps of this many percent, up to the last.
const STEP: usize = 2;
const MOST_LEFT_OUT: usize = 80;

pub(super) fn section(study: &Study) -> Section {
    let mut section = Section::new("Uncertainty");
    let has_uncertainty = |test: &&Test| test.row.number(UNCERTAINTY).is_some();
    let tests = study.runs().flat_map(|run| run.winners_tests().filter(has_uncertainty).map(move |test| (run, test)));
    let records = Vec::from_iter(tests.map(|(run, test)| Record::of_test(run, test)));
    let columns = [study.task.metric().name, UNCERTAINTY, &confident_column(study.task)];
    let caption = "With each answer, a model gives the error that it expects, which is its uncertainty. These are the \
                   winners' true errors, their mean uncertainty, and their errors on the four fifths of the images that \
                   they are least uncertain of.";
    let mut table = Table { from: Rows::Tests, ..declare(study, UNCERTAINTY, caption, &[], &columns) };
    table.rows.get_or_insert_default().insert(0, TEST_SET.to_owned());
    section.table(tabulate(study, &table, &records));

    let best = study.best().into_iter().flat_map(|(_, run, _)| run.winners_tests().filter(has_uncertainty));
    let images = best.map(|test| (test, by_uncertainty(study.task, &test.predictions)));
    let plots = images.filter(|(_, images)| images.len() >= PARTS).flat_map(|(test, images)| {
        [leaving_out(study.task, &images), calibration(study.task, &images)].map(|plot| plot.titled(&test.set))
    });
    let plots = Vec::from_iter(plots);
    if !plots.is_empty() {
        let caption = "The best model's uncertainty. First, its error on the test images that remain when the most \
                       uncertain are left out. Then, its true error against its mean uncertainty in each tenth of the \
                       images; where the two agree, the dots lie on the line.";
        let legend =
            [("by uncertainty", Colour::series(0).into()), ("by true error, the best possible", Style::series(1))];
        section.figure(UNCERTAINTY, caption, &Chart::new(plots).legend(legend));
    }
    section
}

/// Each image's uncertainty and true error, the least uncertain first.
fn by_uncertainty(task: &Task, rows: &[&PredictionRow]) -> Vec<[f64; 2]> {
    let names = task.uncertainty_names();
    let image = |&row: &&PredictionRow| {
        let uncertainty = Vec::from_iter(names.iter().filter_map(|name| Some(row.number(name)? as f32)));
        Some([task.overall_uncertainty(&uncertainty)?, scoring::score(task, &[row], task.metric().name)?])
    };
    let mut images = Vec::from_iter(rows.iter().filter_map(image));
    images.sort_by(|a, b| a[0].total_cmp(&b[0]));
    images
}

fn leaving_out(task: &Task, images: &[[f64; 2]]) -> Plot {
    let curve = |errors: &[f64]| {
        let kept = |percent: usize| errors[..(errors.len() * (100 - percent)).div_ceil(100)].iter().copied();
        let point = |percent| Some([percent as f64, mean(kept(percent))?]);
        Vec::from_iter((0..=MOST_LEFT_OUT).step_by(STEP).filter_map(point))
    };
    let mut errors = Vec::from_iter(images.iter().map(|[_, error]| *error));
    let mut plot = Plot::new(Axis::linear("Images left out (%)"), axis(task, task.metric().name));
    plot.line(Colour::series(0), curve(&errors));
    errors.sort_by(f64::total_cmp);
    plot.line(Style::series(1), curve(&errors));
    plot
}

fn calibration(task: &Task, images: &[[f64; 2]]) -> Plot {
    let part = |part: usize| &images[part * images.len() / PARTS..(part + 1) * images.len() / PARTS];
    let means = |part: &[[f64; 2]]| [0, 1].map(|axis| mean(part.iter().map(|image| image[axis])).unwrap_or_default());
    let points = Vec::from_iter((0..PARTS).map(part).map(means));
    let highest = points.iter().flatten().copied().fold(0.0, f64::max);
    let mut plot = Plot::new(axis(task, UNCERTAINTY), axis(task, task.metric().name));
    plot.thin_line(Colour::INK, [[0.0; 2], [highest; 2]]);
    plot.dots(Colour::series(0), 2.2, points);
    plot
}

fn axis(task: &Task, column: &str) -> Axis {
    Axis::linear(Column::new(task, column, Rows::Tests).heading()).starting_at(0.0)
}
