//! How the searches went: progress against cost, and error against FLOPs.

use engine_search::pareto_front;

use super::VAL_MAE;
use crate::report::study::{Cell, Finished, Run, Study, group};
use crate::report::{Axis, Chart, Colour, Entry, Estimate, Plot, Section, Table};
use engine_task::statistics::quantile;

const PROGRESS_STEPS: usize = 200;
const RAMP_SHADES: usize = 24;
const LEADERS: usize = 10;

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
    // Fitness can be compared only under one formula, so each formula has its own axes.
    let formulas = group(cells.iter().enumerate(), |(_, cell)| cell.setting("fitness").to_string());
    let plot = |(_, cells): (String, Vec<(usize, &&Cell)>)| {
        let mut plot =
            Plot::new(Axis::linear("Samples trained on").starting_at(0.0), Axis::linear("Best fitness so far"));
        for (index, cell) in cells {
            draw_progress(&mut plot, Colour::series(index), cell);
        }
        plot
    };
    let chart = Chart::new(formulas.into_iter().map(plot)).series_legend(cells.iter().map(|cell| study.label(cell)));
    let spread = match cells.iter().map(|cell| cell.runs.len()).max() {
        Some(repeats @ 2..) => {
            format!(
                "Lines are means and bands are ranges over n = {repeats} repeats with other training and optimiser seeds."
            )
        }
        _ => study.repeats_note(),
    };
    let caption = format!("The best fitness against the cost of the search, cached or not. {spread}{left_out}");
    section.figure("best-so-far", caption, chart.svg());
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

fn draw_progress(plot: &mut Plot, colour: Colour, cell: &Cell) {
    let runs: Vec<_> = cell.runs.iter().map(best_so_far).filter(|steps| !steps.is_empty()).collect();
    let start = runs.iter().map(|steps| steps[0][0]).fold(0.0, f64::max);
    let end = runs.iter().map(|steps| steps[steps.len() - 1][0]).fold(0.0, f64::max);
    let (mut means, mut ranges) = (Vec::new(), Vec::new());
    for step in 0..=PROGRESS_STEPS {
        let cost = start + (end - start) * step as f64 / PROGRESS_STEPS as f64;
        let bests = || runs.iter().map(|steps| steps[steps.partition_point(|step| step[0] <= cost) - 1][1]);
        means.extend(Estimate::of(bests()).map(|best| [cost, best.mean]));
        ranges.push((cost, [bests().fold(f64::INFINITY, f64::min), bests().fold(f64::NEG_INFINITY, f64::max)]));
    }
    plot.band(colour, &ranges);
    plot.line(colour, means);
}

fn point(trial: &Finished) -> [f64; 2] {
    [trial.row.mflops, trial.val_mae]
}

fn front<'a>(cell: &Cell<'a>) -> Vec<Finished<'a>> {
    let trials: Vec<_> = cell.finished().collect();
    pareto_front(&trials.iter().map(point).collect::<Vec<_>>()).into_iter().map(|index| trials[index]).collect()
}

fn trade_off(study: &Study, section: &mut Section) {
    let has_choice = |cell: &Cell| cell.runs.iter().any(|run| run.finished().nth(2).is_some());
    let (cells, left_out) = study.for_figure(has_choice);
    let all = || cells.iter().flat_map(|cell| cell.finished());
    let (errors, costs) = (|| all().map(|trial| trial.val_mae), || all().map(|trial| trial.row.mflops));
    let [Some(lowest), Some(most), Some(highest)] = [0.0, 0.9, 1.0].map(|share| quantile(errors(), share)) else {
        return;
    };
    // A few candidates that barely learn would squeeze all others into a line.
    let highest = highest.min(lowest + 2.0 * (most - lowest));
    let margin = 0.06 * (highest - lowest).max(0.01);
    let y = Axis::linear(VAL_MAE).starting_at(lowest - margin).ending_at(highest + margin);
    let x = Axis::log("MFLOPs of the head")
        .starting_at(costs().fold(f64::INFINITY, f64::min) / 1.15)
        .ending_at(costs().fold(0.0, f64::max) * 1.15);

    let plot = |cell: &&Cell| {
        let mut plot = Plot::new(x.clone(), y.clone()).titled(study.label(cell));
        draw_trade_off(&mut plot, cell);
        plot
    };
    let chart = Chart::new(cells.iter().map(plot))
        .ramp_legend("first iteration", "last")
        .legend([("Pareto front", Colour::INK)]);
    let above = match errors().filter(|&error| error > highest + margin).count() {
        0 => String::new(),
        count => format!(" Above the frame: {count}."),
    };
    let tried = cells.iter().flat_map(|cell| &cell.runs).flat_map(|run| &run.trials).filter(|row| row.samples > 0);
    let caption = format!(
        "Error against FLOPs of the candidates that trained to the end: {} of {} in all repeats. Each repeat's winner \
         is ringed.{above}{left_out}",
        all().count(),
        tried.count()
    );
    section.figure("error-against-flops", caption, chart.svg());

    let rows = study.cells.iter().filter(|cell| has_choice(cell));
    let rows = rows.flat_map(|cell| front(cell).into_iter().map(move |trial| study.row(cell, trial_fields(&[trial]))));
    let caption = "The Pareto front: no other candidate has both fewer FLOPs and a lower error. Each error is from one \
                   training, so the front favours lucky seeds.";
    section.table(Table::new("pareto", caption, rows));
}

fn draw_trade_off(plot: &mut Plot, cell: &Cell) {
    let last = cell.finished().map(|trial| trial.row.iteration).max().unwrap_or(0).max(1);
    let radius = if cell.finished().count() > 500 { 1.8 } else { 2.6 };
    let mut shades = group(cell.finished(), |trial| trial.row.iteration * RAMP_SHADES / last);
    shades.sort_by_key(|&(shade, _)| shade);
    for (shade, trials) in shades {
        plot.dots(Colour::ramp(shade as f64 / RAMP_SHADES as f64), radius, trials.iter().map(point));
    }
    let front: Vec<_> = front(cell).iter().map(point).collect();
    let stairs = front.windows(2).flat_map(|pair| [pair[0], [pair[1][0], pair[0][1]], pair[1]]);
    plot.thin_line(Colour::INK, stairs);
    for run in &cell.runs {
        let winner = run.finished().find(|trial| run.winner.is_some_and(|winner| winner.genome == trial.row.genome));
        plot.rings(Colour::INK, winner.as_ref().map(point));
    }
}

/// Every genome of the lists, or else the leaders of the best run.
fn candidates(study: &Study) -> Table {
    let listed = |cell: &Cell| cell.is_list() && cell.runs.iter().any(|run| run.trials.len() > 1);
    if study.cells.iter().any(listed) {
        let mut rows = Vec::new();
        for cell in study.cells.iter().filter(|cell| cell.is_list()) {
            let genomes = group(cell.finished(), |trial| trial.row.genome.as_str());
            rows.extend(genomes.iter().map(|(_, trials)| study.row(cell, trial_fields(trials))));
        }
        return Table::new("candidates", format!("The listed genomes that finished. {}", study.repeats_note()), rows);
    }
    let searched = study.best().filter(|(cell, ..)| !cell.is_list());
    let mut leaders: Vec<_> = searched.iter().flat_map(|(_, run, _)| run.finished()).collect();
    leaders.sort_by(|a, b| a.fitness.total_cmp(&b.fitness));
    let rows = leaders.iter().take(LEADERS).map(|&trial| trial_fields(&[trial]));
    Table::new("candidates", "The fittest candidates of the best run, each from one training.", rows)
}

/// One genome, as a mean over its trainings.
fn trial_fields(trials: &[Finished]) -> Vec<(&'static str, Entry)> {
    let row = trials[0].row;
    vec![
        ("Genome", Entry::Code(row.genome.clone())),
        ("Val. MAE", Entry::mean(trials.iter().map(|trial| trial.val_mae), 3)),
        ("Fitness", Entry::mean(trials.iter().map(|trial| trial.fitness), 3)),
        ("MFLOPs", Entry::number(row.mflops, 2)),
        ("Parameters", Entry::number(row.params as f64, 0)),
        ("MB", Entry::number(row.head_mb, 2)),
    ]
}
