//! Learning curves of the best model's run.

use engine_runtime::collections::group;
use engine_task::statistics::quantile;

use super::validation_error;
use crate::report::chart::{Axis, Chart, Colour, Plot};
use crate::report::page::Section;
use crate::report::study::Study;
use crate::results::EpochRow;

const MAX_CURVES: usize = 80;

pub(super) fn section(study: &Study) -> Section {
    let mut section = Section::new("Learning curves");
    let Some((_, run, winner)) = study.best() else { return section };
    let trainings = |phase: &str| {
        let rows = run.epochs.iter().copied().filter(|row| row.phase == phase);
        let trainings = group(rows, |row| (row.genome.as_str(), row.train_seed)).into_iter().map(|(_, rows)| rows);
        trainings.partition::<Vec<_>, _>(|rows| rows[0].genome == winner.genome)
    };
    let mut plots = Vec::new();

    let (winners, others) = trainings("search");
    let shown: Vec<_> = others.iter().step_by(others.len().div_ceil(MAX_CURVES).max(1)).collect();
    let error = |row: &EpochRow| row.val_error.unwrap_or(f64::NAN);
    let highest = |rows: &Vec<&EpochRow>| rows.iter().map(|row| error(row)).fold(0.0, f64::max);
    if let Some(usual) = quantile(others.iter().chain(&winners).map(highest), 0.9) {
        let top = winners.iter().map(highest).fold(usual, f64::max);
        let mut plot =
            Plot::new(Axis::whole("Epoch"), Axis::linear(validation_error(study).heading()).ending_at(1.05 * top))
                .titled("Search");
        draw(&mut plot, &winners, shown.iter().copied(), error);
        plots.push(plot);
    }
    let (winners, runners_up) = trainings("final");
    if !winners.is_empty() {
        let mut plot = Plot::new(Axis::whole("Epoch"), Axis::log("Training loss")).titled("Final training");
        draw(&mut plot, &winners, runners_up.iter(), |row| row.train_loss);
        plots.push(plot);
    }
    if !plots.is_empty() {
        let mut caption = "Learning curves of the best model's run.".to_owned();
        if shown.len() < others.len() {
            caption += &format!(" In grey, {} of its {} other candidates.", shown.len(), others.len());
        } else if !others.is_empty() {
            caption += " In grey, its other candidates.";
        }
        let chart = Chart::new(plots).legend([("winner", Colour::series(0).into())]);
        section.figure("learning-curves", caption, &chart);
    }
    section
}

fn draw<'a>(
    plot: &mut Plot,
    winners: &[Vec<&EpochRow>],
    others: impl Iterator<Item = &'a Vec<&'a EpochRow>>,
    value: fn(&EpochRow) -> f64,
) {
    let curve = |rows: &[&EpochRow]| rows.iter().map(|row| [row.epoch as f64, value(row)]).collect::<Vec<_>>();
    for rows in others {
        plot.thin_line(Colour::FAINT, curve(rows));
        // A training that stopped after one epoch has no line.
        plot.dots(Colour::FAINT, 1.1, curve(rows).pop());
    }
    for rows in winners {
        plot.line(Colour::series(0), curve(rows));
        plot.dots(Colour::series(0), 1.6, curve(rows));
    }
}
