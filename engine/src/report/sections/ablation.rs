//! What each factor of the fitness does: the same candidates, ranked again without it.

use engine_runtime::collections::{distinct, group};
use engine_task::statistics::{mean, rank_correlation};

use super::{counted_sizes, dodge, validation_error};
use crate::fitness;
use crate::report::chart::{Axis, Chart, Plot, Span, Style};
use crate::report::page::Section;
use crate::report::record::Record;
use crate::report::study::{Cell, FinishedTrial, Run, Study};
use crate::report::tabulate::{declare, tabulate};
use crate::results::column_name;
use crate::spec::report::Table;

const FLOPS_TERM: &str = "FLOPs term";
const NOTHING: &str = "nothing";
const LEFT_OUT: &str = "Left out";
const CORRELATION: &str = "Rank correlation";
const CHANGED: &str = "New winner";

type Factor = Box<dyn Fn(&FinishedTrial) -> Option<f64>>;

pub(super) fn section(study: &Study) -> Section {
    let mut section = Section::new("Fitness components");
    let records: Vec<Record> = study.runs().flat_map(ablate).collect();
    let factors = distinct(records.iter().map(|record| record.text(LEFT_OUT)).filter(|factor| factor != NOTHING));
    if factors.len() > 1 {
        let (cells, left_out) = study.for_figure(|cell| records.iter().any(|record| cell.has(record.run)));
        let caption = format!(
            "How much each factor of the fitness decides: 1 minus the rank correlation between the fitness with it \
             and without it. At 0 the factor changes no rank. Points are medians over the repeats, and bars are \
             ranges.{left_out}"
        );
        section.figure("ablation-components", caption, &chart(study, &cells, &factors, &records));
    }
    let caption = "Each search's finished candidates, ranked again without one factor of the fitness: Spearman's \
                   correlation with the full ranking, in how many repeats another candidate would win, and the winner. \
                   A search without the factor would also try other candidates; sweep its weight to see that.";
    let [size, cost] = counted_sizes(study);
    let columns = [CORRELATION, CHANGED, &validation_error(study).name, cost, size];
    let table = Table { bold: Some(false), ..declare(study, "ablation-components", caption, &[LEFT_OUT], &columns) };
    section.table(tabulate(study, &table, &records));
    section
}

/// The factors that count in a run's fitness. A whole formula cannot be taken apart.
fn factors(run: &Run) -> Vec<(String, Factor)> {
    let settings = serde_json::from_value::<fitness::Settings>(run.setting("fitness").clone()).ok();
    let Some(settings) = settings.filter(|settings| settings.script.is_none()) else { return Vec::new() };
    let mut factors: Vec<(String, Factor)> = Vec::new();
    for (name, fitness::Component { weight, .. }) in settings.component.clone() {
        if weight != 0.0 {
            factors
                .push((name.clone(), Box::new(move |trial| Some(trial.row.extra.get(&name)?.as_f64()?.powf(weight)))));
        }
    }
    if settings.w != 0.0 {
        factors.insert(0, (FLOPS_TERM.to_owned(), Box::new(move |trial| Some(settings.cost_factor(trial.mflops)))));
    }
    factors
}

/// The run's own winner, and then the winner without each factor. Empty if there is nothing to rank.
fn ablate<'a>(run: &'a Run<'a>) -> Vec<Record<'a>> {
    let without = |(name, factor): (String, Factor)| Some(rerank(run, &factor)?.with(LEFT_OUT, name));
    let mut records: Vec<_> = factors(run).into_iter().filter_map(without).collect();
    if let Some(winner) = run.winner.filter(|_| !records.is_empty()) {
        records.insert(0, Record::new(run, winner).with(LEFT_OUT, NOTHING));
    }
    records
}

/// Picks a winner as the run did: the first few by one training, and among those by all the trainings that they had.
fn rerank<'a>(run: &'a Run<'a>, factor: &Factor) -> Option<Record<'a>> {
    let trials: Vec<_> = run.finished().collect();
    let with: Vec<f64> = trials.iter().map(|trial| trial.fitness).collect();
    let without: Vec<f64> = trials.iter().map(|trial| Some(trial.fitness / factor(trial)?)).collect::<Option<_>>()?;
    let mut order = Vec::from_iter(0..trials.len());
    order.sort_by(|&a, &b| without[a].total_cmp(&without[b]));
    order.truncate(run.setting("rerank.leaders").as_u64().unwrap_or(0).max(1) as usize);
    // Of equals, the first is taken, and that must be the run's own winner.
    order.sort_by_key(|&index| !run.is_winner(&trials[index]));
    let judged = order.into_iter().map(|index| over_all_trainings(run, trials[index]));
    let scored = judged.filter_map(|trial| Some((trial, trial.fitness / factor(&trial)?)));
    let (first, _) = scored.min_by(|a, b| a.1.total_cmp(&b.1)).filter(|_| trials.len() > 1)?;
    let record = Record::new(run, first.row).with(&column_name("val_error", &run.info.task), first.val_error);
    Some(record.with(CORRELATION, rank_correlation(&with, &without)).with(CHANGED, !run.is_winner(&first)))
}

/// A candidate with its error and fitness averaged over the trainings that re-ranking added.
fn over_all_trainings<'a>(run: &Run, trial: FinishedTrial<'a>) -> FinishedTrial<'a> {
    let Some(winner) = run.winner else { return trial };
    if run.is_winner(&trial) {
        return FinishedTrial { val_error: winner.val_error, fitness: winner.fitness, ..trial };
    }
    let epochs = run.epochs.iter().filter(|row| row.phase == "rerank" && row.genome == trial.row.genome);
    let trainings = group(epochs, |row| row.train_seed);
    let errors = trainings.iter().filter_map(|(_, rows)| rows.iter().filter_map(|row| row.val_error).reduce(f64::min));
    let Some(val_error) = mean(errors.chain([trial.val_error])).filter(|_| !trainings.is_empty()) else { return trial };
    // The components of those trainings are not kept, but they are known to have lost to the winner.
    FinishedTrial { val_error, fitness: (trial.fitness * val_error / trial.val_error).max(winner.fitness), ..trial }
}

fn chart(study: &Study, cells: &[&Cell], factors: &[String], records: &[Record]) -> Chart {
    let x = Axis::categories("", cells.iter().map(|cell| study.label(cell)).collect());
    let mut plot = Plot::new(x, Axis::linear("1 − rank correlation").starting_at(0.0));
    for (series, factor) in factors.iter().enumerate() {
        let span = |(place, cell): (usize, &&Cell)| {
            let own = records.iter().filter(|record| cell.has(record.run) && record.get(LEFT_OUT) == factor);
            let changes: Vec<f64> = own.filter_map(|record| Some(1.0 - record.get(CORRELATION).as_f64()?)).collect();
            Some((place as f64 + dodge(series, factors.len()), Span::range(&changes)?))
        };
        plot.spans(Style::series(series), &cells.iter().enumerate().filter_map(span).collect::<Vec<_>>());
    }
    Chart::new([plot]).series_legend(factors)
}
