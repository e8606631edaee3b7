//! How the searches went: progress against cost, and error against FLOPs.

use engine_runtime::collections::{distinct, group};
use engine_search::pareto_front;
use engine_task::statistics::{mean, quantile};

use super::{NOMINAL_SIZES, SIZES, counted_sizes, validation_error};
use crate::report::chart::{Axis, Chart, Colour, Plot, Span, Style};
use crate::report::column::Column;
use crate::report::page::Section;
use crate::report::record::Record;
use crate::report::study::{Cell, FinishedTrial, Run, Study};
use crate::report::table::Table;
use crate::report::tabulate::{declare, tabulate};
use crate::spec::report::Rows;

const PROGRESS_STEPS: usize = 200;
const STEPS_PER_BAR: usize = 50;
const RAMP_SHADES: usize = 24;
const CANDIDATES_SHOWN: usize = 10;

pub(super) fn section(study: &Study) -> Section {
    let mut section = Section::new("Search");
    progress(study, &mut section);
    trade_off(study, &mut section);
    section.table(candidates(study));
    section
}

fn progress(study: &Study, section: &mut Section) {
    let (cells, left_out) = study.for_figure(|cell| !cell.is_list() && cell.finished().nth(1).is_some());
    if cells.is_empty() {
        return;
    }
    // Fitness can be compared only under one formula and on one validation set, so each has its own axes.
    let formulas = group(cells.iter().enumerate(), |(_, cell)| cell.runs[0].fitness_basis());
    let plot = |(_, cells): (String, Vec<(usize, &&Cell)>)| {
        let mut plot =
            Plot::new(Axis::linear("Samples trained on").starting_at(0.0), Axis::linear("Lowest fitness so far"));
        for (place, &(series, cell)) in cells.iter().enumerate() {
            draw_progress(&mut plot, Style::series(series), (place + 1) as f64 / cells.len() as f64, cell);
        }
        plot
    };
    let chart = Chart::new(formulas.into_iter().map(plot)).series_legend(cells.iter().map(|cell| study.label(cell)));
    let spread = match cells.iter().map(|cell| cell.runs.len()).max() {
        Some(repeats @ 2..) => format!("Lines are means and bars are ranges over n = {repeats} repeats."),
        _ => study.repeats_note(),
    };
    let caption =
        format!("The lowest fitness so far against the cost of the search, cached or not. {spread}{left_out}");
    section.figure("best-so-far", caption, &chart);
}

/// The cost so far and the best fitness so far after each trial, from the first that finished.
fn best_so_far(run: &Run) -> Vec<[f64; 2]> {
    let (mut cost, mut best) = (0.0, f64::INFINITY);
    let steps = run.trials.iter().map(|trial| {
        cost += trial.samples as f64;
        best = best.min(trial.fitness.unwrap_or(f64::INFINITY));
        [cost, best]
    });
    steps.filter(|[_, best]| best.is_finite()).collect()
}

/// The mean over the repeats, with their range at a few places. `shift`, from 0 to 1, keeps those apart from others'.
fn draw_progress(plot: &mut Plot, style: Style, shift: f64, cell: &Cell) {
    let runs: Vec<_> = cell.runs.iter().map(best_so_far).filter(|steps| !steps.is_empty()).collect();
    let start = runs.iter().map(|steps| steps[0][0]).fold(0.0, f64::max);
    let end = runs.iter().map(|steps| steps[steps.len() - 1][0]).fold(0.0, f64::max);
    let span = |step: usize| {
        let cost = start + (end - start) * step as f64 / PROGRESS_STEPS as f64;
        let bests =
            Vec::from_iter(runs.iter().map(|steps| steps[steps.partition_point(|step| step[0] <= cost) - 1][1]));
        Some((cost, Span { centre: mean(bests.clone())?, ..Span::range(&bests)? }))
    };
    plot.line(style, (0..=PROGRESS_STEPS).filter_map(span).map(|(cost, span)| [cost, span.centre]));
    let marked = ((shift * STEPS_PER_BAR as f64) as usize..=PROGRESS_STEPS).step_by(STEPS_PER_BAR);
    plot.spans(style, &marked.filter_map(span).collect::<Vec<_>>());
}

fn point(trial: &FinishedTrial) -> [f64; 2] {
    [trial.mflops, trial.val_error]
}

/// The candidates for which no other has both fewer FLOPs and a lower error, each with its run.
fn front<'a>(cell: &'a Cell<'a>) -> Vec<(&'a Run<'a>, FinishedTrial<'a>)> {
    let trials: Vec<_> = cell.runs.iter().flat_map(|run| run.finished().map(move |trial| (run, trial))).collect();
    let points: Vec<_> = trials.iter().map(|(_, trial)| point(trial)).collect();
    pareto_front(&points).into_iter().map(|index| trials[index]).collect()
}

fn trade_off(study: &Study, section: &mut Section) {
    let has_choice = |cell: &Cell| cell.runs.iter().any(|run| run.finished().nth(2).is_some());
    let (cells, left_out) = study.for_figure(has_choice);
    let all = || cells.iter().flat_map(|cell| cell.finished());
    let (errors, costs) = (|| all().map(|trial| trial.val_error), || all().map(|trial| trial.mflops));
    let [Some(lowest), Some(most), Some(highest)] = [0.0, 0.9, 1.0].map(|share| quantile(errors(), share)) else {
        return;
    };
    // A few candidates that barely learn would squeeze all others into a line.
    let highest = highest.min(lowest + 2.0 * (most - lowest));
    let margin = 0.06 * (highest - lowest).max(0.01);
    let y = Axis::linear(validation_error(study).heading()).starting_at(lowest - margin).ending_at(highest + margin);
    let (least, dearest) = (costs().fold(f64::INFINITY, f64::min) / 1.15, costs().fold(0.0, f64::max) * 1.15);

    let plot = |cell: &&Cell| {
        let [_, cost] = if cell.runs[0].counts_whole_model() { SIZES } else { NOMINAL_SIZES };
        let x = Axis::log(Column::new(study.task, cost, Rows::Trials).heading()).starting_at(least).ending_at(dearest);
        let mut plot = Plot::new(x, y.clone()).titled(study.label(cell));
        draw_trade_off(&mut plot, cell);
        plot
    };
    let chart = Chart::new(cells.iter().map(plot))
        .ramp_legend("first iteration", "last")
        .legend([("Pareto front", Colour::INK.into())]);
    let above = match errors().filter(|&error| error > highest + margin).count() {
        0 => String::new(),
        count => format!(" Above the frame: {count}."),
    };
    let tried = cells.iter().flat_map(|cell| &cell.runs).flat_map(|run| &run.trials).filter(|row| row.samples > 0);
    let unlike = if study.has_one_validation_set() { "" } else { " The panels differ in their validation sets." };
    let caption = format!(
        "Error against FLOPs of the candidates that trained to the end: {} of {} in all repeats. Each repeat's winner \
         is ringed.{above}{unlike}{left_out}",
        all().count(),
        tried.count()
    );
    section.figure("error-against-flops", caption, &chart);

    let fronts = study.cells.iter().filter(|cell| has_choice(cell)).flat_map(front);
    let records: Vec<_> = fronts.map(|(run, trial)| Record::new(run, trial.row)).collect();
    let caption = "The Pareto front: no other candidate has both fewer FLOPs and a lower error. Each error is from one \
                   training, so the front favours lucky seeds.";
    section.table(trials_table(study, "pareto", caption, &records));
}

fn draw_trade_off(plot: &mut Plot, cell: &Cell) {
    let last = cell.finished().map(|trial| trial.row.iteration).max().unwrap_or(0).max(1);
    let radius = if cell.finished().count() > 500 { 1.1 } else { 1.6 };
    let mut shades = group(cell.finished(), |trial| trial.row.iteration * RAMP_SHADES / last);
    shades.sort_by_key(|&(shade, _)| shade);
    for (shade, trials) in shades {
        plot.dots(Colour::ramp(shade as f64 / RAMP_SHADES as f64), radius, trials.iter().map(point));
    }
    let front: Vec<_> = front(cell).iter().map(|(_, trial)| point(trial)).collect();
    let stairs = front.windows(2).flat_map(|pair| [pair[0], [pair[1][0], pair[0][1]], pair[1]]);
    plot.thin_line(Colour::INK, stairs);
    for run in &cell.runs {
        let winner = run.finished().find(|trial| run.is_winner(trial));
        plot.rings(Colour::INK, winner.as_ref().map(point));
    }
}

/// Every genome of the lists, or else the candidates of the best model's run with the lowest fitness.
fn candidates(study: &Study) -> Table {
    let lists = || study.runs().filter(|run| run.is_list());
    if lists().any(|run| run.trials.len() > 1) {
        let records = Record::all(lists(), Rows::Trials);
        return trials_table(study, "candidates", "The listed genomes that finished.", &records);
    }
    let mut records = Vec::new();
    if let Some((_, run, _)) = study.best().filter(|(_, run, _)| !run.is_list()) {
        let mut trials: Vec<_> = run.finished().collect();
        trials.sort_by(|a, b| run.is_winner(b).cmp(&run.is_winner(a)).then(a.fitness.total_cmp(&b.fitness)));
        records.extend(trials.into_iter().take(CANDIDATES_SHOWN).map(|trial| Record::new(run, trial.row)));
    }
    let caption = "The winner of the best model's run, and then its other candidates with the lowest fitness. The figures \
                   are of each one's first training, before any re-ranking.";
    trials_table(study, "candidates", caption, &records)
}

fn trials_table(study: &Study, name: &str, caption: &str, records: &[Record]) -> Table {
    let (error, [_, cost]) = (validation_error(study), counted_sizes(study));
    let columns = distinct(["trial", &error.name, "fitness", cost, "total_mflops", "total_mb"]);
    let mut table = declare(study, name, caption, &["genome"], &columns);
    table.bold = Some(false);
    tabulate(study, &table, records)
}
