//! The best model, what failed, and each cell's winner.

use crate::report::study::{Cell, Field, Run, Study, distinct};
use crate::report::table::digits;
use crate::report::{Entry, Section, Table};
use crate::results::SummaryRow;

const MAX_FAILURES_SHOWN: usize = 10;

pub(super) fn section(study: &Study) -> Section {
    let mut section = Section::new("Summary");
    if let Some((cell, run, winner)) = study.best() {
        section.headlines(headlines(run, winner));
        section.text(setup(study, cell, run));
    }
    failures(study, &mut section);

    let cells = || study.cells.iter().filter(|cell| cell.winners().next().is_some());
    let caption =
        format!("The winners. Errors are in degrees, and sizes are the head's nominal ones. {}", study.repeats_note());
    section.table(Table::new("summary", caption, cells().map(|cell| summary_row(study, cell))));
    if cells().any(|cell| cell.runs.len() > 1) {
        let rows = cells().flat_map(|cell| cell.runs.iter().filter_map(move |run| run_row(study, cell, run)));
        section.table(Table::new("runs", "The winner of each repeat.", rows));
    }
    section
}

fn headlines(run: &Run, winner: &SummaryRow) -> Vec<(String, String)> {
    let mut headlines = vec![(winner.genome.clone(), "best genome".to_owned())];
    for test in run.tests.iter().filter(|test| test.rank == 1) {
        headlines.push((format!("{:.2}°", test.mae), format!("MAE on {}, n = {}", test.dataset, test.n)));
    }
    let stored = run.tests.iter().find(|test| test.rank == 1).map(|test| (test.head_mb, test.total_mb, "as stored"));
    let (head_mb, total_mb, how) = stored.unwrap_or((winner.head_mb, winner.total_mb, "nominal"));
    let heads = stored.and(run.setting("final.ensemble").as_f64()).unwrap_or(1.0);
    let (mflops, total_mflops) = (heads * winner.mflops, winner.total_mflops + (heads - 1.0) * winner.mflops);
    let unit = if heads > 1.0 { format!("MFLOPs in {heads} heads") } else { "MFLOPs".to_owned() };
    headlines.extend([
        (format!("{:.2}°", winner.val_mae), "validation MAE".to_owned()),
        (format!("{mflops:.2}"), format!("{unit}; {} with the backbone", digits(total_mflops, 0))),
        (format!("{head_mb:.2} MB"), format!("{how}; {total_mb:.1} with the backbone")),
    ]);
    headlines
}

fn setup(study: &Study, cell: &Cell, run: &Run) -> String {
    let text = |key| run.setting(key).as_str().unwrap_or("?");
    let which = match study.label(cell) {
        label if label.is_empty() => String::new(),
        label => format!(" ({label})"),
    };
    let manifests = study.sources.iter().map(|source| &source.results.manifest);
    let builds = distinct(manifests.map(|manifest| format!("{} on {}", manifest.engine_version, manifest.numerics)));
    format!(
        "The best model is the winner with the lowest validation error{which}. Optimiser {} chose it on {} layer {}, \
         training on {} images of {} and validating on {}. Computed by engine {}.",
        text("optimizer.kind"),
        text("backbone.model"),
        text("backbone.layer"),
        digits(run.info.train_images as f64, 0),
        run.info.train_data.join(" and "),
        digits(run.info.validation_images as f64, 0),
        builds.join(" and "),
    )
}

fn failures(study: &Study, section: &mut Section) {
    let runs = study.cells.iter().flat_map(|cell| &cell.runs);
    let failed: Vec<_> = runs.filter_map(|run| Some((&run.info.name, run.info.failure.as_ref()?))).collect();
    for (name, failure) in failed.iter().take(MAX_FAILURES_SHOWN) {
        section.warning(format!("Run {name} failed and is left out: {failure}"));
    }
    if failed.len() > MAX_FAILURES_SHOWN {
        section.warning(format!("{} more runs failed; manifest.json says why.", failed.len() - MAX_FAILURES_SHOWN));
    }
}

/// The columns that describe winners, as means over them.
pub(super) fn winner_fields(winners: &[&SummaryRow]) -> [(&'static str, Entry); 5] {
    let mean = |value: fn(&SummaryRow) -> Option<f64>, decimals| {
        Entry::mean(winners.iter().copied().filter_map(value), decimals)
    };
    [
        ("Val. MAE", mean(|winner| Some(winner.val_mae), 3)),
        ("Test MAE", mean(|winner| winner.test_mae, 3)),
        ("Fitness", mean(|winner| Some(winner.fitness), 3)),
        ("MFLOPs", mean(|winner| Some(winner.mflops), 2)),
        ("MB", mean(|winner| Some(winner.head_mb), 2)),
    ]
}

fn summary_row(study: &Study, cell: &Cell) -> Vec<Field> {
    let winners: Vec<_> = cell.winners().collect();
    let fittest = winners.iter().min_by(|a, b| a.fitness.total_cmp(&b.fitness));
    let genome = ("Fittest genome", fittest.map_or(Entry::Missing, |winner| Entry::Code(winner.genome.clone())));
    let effort = [
        ("Trials", Entry::mean(winners.iter().map(|winner| winner.trials as f64), 0)),
        ("Stop", Entry::text(distinct(winners.iter().map(|winner| winner.stop.as_str())).join(", "))),
    ];
    study.row(
        cell,
        [("n", Entry::count(winners.len())), genome].into_iter().chain(winner_fields(&winners)).chain(effort),
    )
}

fn run_row(study: &Study, cell: &Cell, run: &Run) -> Option<Vec<Field>> {
    let winner = run.winner?;
    let identity = [("Repeat", Entry::count(run.info.repeat + 1)), ("Genome", Entry::Code(winner.genome.clone()))];
    let params = ("Parameters", Entry::number(winner.params as f64, 0));
    Some(study.row(cell, identity.into_iter().chain(winner_fields(&[winner])).chain([params])))
}
