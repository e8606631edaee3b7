//! Which genes decide the error.

use std::collections::HashMap;

use engine_runtime::collections::{distinct, group};
use engine_search::{Importance, gene_importance};
use engine_task::statistics::mean;
use serde_json::Value;

use crate::report::chart::{Axis, Chart, Colour, Plot};
use crate::report::page::Section;
use crate::report::study::{Cell, Run, Study};
use crate::report::table::{Entry, Table};
use crate::results::{GENE_PREFIX, TrialRow, text_of};

const MIN_SPARE_TRIALS: usize = 10;
/// Tables that decide which candidates train, but not how they fare.
const SEARCH_TABLES: [&str; 4] = ["optimizer", "fitness", "constraints", "final"];

struct Gene<'a> {
    column: &'a str,
    choices: Vec<&'a Value>,
}

pub(super) fn section(study: &Study) -> Section {
    let mut section = Section::new("Genes");
    let Some((best, ..)) = study.best().filter(|(cell, ..)| !cell.is_list()) else { return section };
    let cells = study.cells.iter().filter(|cell| !cell.is_list() && trains_alike(cell, best));
    let genomes = group(cells.flat_map(|cell| &cell.runs).flat_map(log_errors), |(row, _)| row.genome.as_str());
    let genes = genes(&genomes.iter().map(|(_, trials)| trials[0].0).collect::<Vec<_>>());
    let sample = |(_, trials): &(&str, Vec<(&TrialRow, f64)>)| {
        let choice = |gene: &Gene| {
            let label = trials[0].0.extra.get(gene.column)?;
            gene.choices.iter().position(|&choice| choice == label)
        };
        let log_error = mean(trials.iter().map(|&(_, log_error)| log_error))?;
        Some((genes.iter().map(choice).collect::<Option<Vec<_>>>()?, log_error))
    };
    let Importance { shares, effects, spare_trials } =
        gene_importance(&genomes.iter().filter_map(sample).collect::<Vec<_>>());
    if genes.is_empty() || spare_trials < MIN_SPARE_TRIALS {
        section.text(format!("Too few genomes were trained ({}) to tell which genes matter.", genomes.len()));
        return section;
    }

    let mut order: Vec<usize> = (0..genes.len()).collect();
    order.sort_by(|&a, &b| shares[b].total_cmp(&shares[a]));
    let name = |gene: usize| genes[gene].column[GENE_PREFIX.len()..].to_owned();
    let x = Axis::categories("", order.iter().copied().map(name).collect());
    let mut plot = Plot::new(x, Axis::linear("Share of variance (%)").starting_at(0.0));
    for (place, &gene) in order.iter().enumerate() {
        plot.bar(Colour::series(0), [place as f64, 100.0 * shares[gene]]);
    }
    let mut caption = format!(
        "Which genes (the single choices of a genome) matter, by an additive model of the logarithm of the validation error of n = {} genomes. It \
         explains {:.0}% of the variance; the rest is seed noise and interactions.",
        genomes.len(),
        100.0 * shares.iter().sum::<f64>()
    );
    if genomes.iter().flat_map(|(_, trials)| trials).any(|(row, _)| row.status == "pruned") {
        caption += " Trainings that stopped early are taken to go on improving as the finished ones did.";
    }
    section.figure("genes", caption, &Chart::new([plot]));

    let row = |gene: usize| {
        let mut choices: Vec<_> = effects[gene].iter().flatten().zip(&genes[gene].choices).collect();
        choices.sort_by(|a, b| a.0.total_cmp(b.0));
        let describe =
            |&(effect, choice): &(&f64, &&Value)| format!("{} ({:+.1}%)", text_of(choice), 100.0 * effect.exp_m1());
        let choices = choices.iter().map(describe).collect::<Vec<_>>().join(", ");
        vec![
            ("Gene", Entry::Text(name(gene))),
            ("Share (%)", Entry::number(100.0 * shares[gene], 1)),
            ("Choices, from the lowest error", Entry::Text(choices)),
        ]
    };
    section.table(Table::new(
        "genes",
        "Each gene's share of the variance of the validation error, and what each of its choices does to that error.",
        order.into_iter().map(row),
    ));
    section
}

fn trains_alike(a: &Cell, b: &Cell) -> bool {
    let mut tables = a.runs[0].info.settings.as_object().into_iter().flatten();
    a.validation_set() == b.validation_set()
        && tables.all(|(key, value)| SEARCH_TABLES.contains(&key.as_str()) || b.setting(key) == value)
}

/// The logarithm of each trial's final error. Leaving out the pruned would hide the very choices that hurt, so each
/// is moved by what the finished trainings gained after the epoch at which it stopped.
fn log_errors<'a>(run: &Run<'a>) -> Vec<(&'a TrialRow, f64)> {
    let finished: HashMap<&str, f64> = run.finished().map(|trial| (&*trial.row.genome, trial.val_error)).collect();
    let gain_after = |epoch: usize| {
        let so_far = run.epochs.iter().filter(|row| row.phase == "search" && row.epoch <= epoch);
        let gains = group(so_far, |row| row.genome.as_str()).into_iter().filter_map(|(genome, rows)| {
            Some((rows.iter().filter_map(|row| row.val_error).reduce(f64::min)? / finished.get(genome)?).ln())
        });
        mean(gains)
    };
    let mut gains = HashMap::new();
    let log_error = |&row: &&'a TrialRow| {
        let gain = match row.status.as_str() {
            "ok" => 0.0,
            "pruned" => (*gains.entry(row.epochs).or_insert_with(|| gain_after(row.epochs)))?,
            _ => return None,
        };
        Some((row, row.val_error?.ln() - gain))
    };
    run.trials.iter().filter_map(log_error).collect()
}

/// The genes in which the trials differ.
fn genes<'a>(trials: &[&'a TrialRow]) -> Vec<Gene<'a>> {
    let columns = trials.iter().take(1).flat_map(|trial| trial.extra.keys());
    let gene = |column: &'a String| Gene {
        column,
        choices: distinct(trials.iter().filter_map(|trial| trial.extra.get(column))),
    };
    columns.filter(|column| column.starts_with(GENE_PREFIX)).map(gene).filter(|gene| gene.choices.len() > 1).collect()
}
