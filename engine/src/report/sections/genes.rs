//! Which genes decide the error.

use engine_search::{Importance, gene_importance};

use crate::report::study::{Cell, Finished, Study, distinct, group, setting_text};
use crate::report::{Axis, Chart, Colour, Entry, Plot, Section, Table};
use crate::results::GENE_PREFIX;

const MIN_SPARE_TRIALS: usize = 10;
/// Tables that decide which candidates train, but not how they fare.
const SEARCH_TABLES: [&str; 4] = ["optimizer", "fitness", "constraints", "final"];

struct Gene<'a> {
    column: &'a str,
    choices: Vec<String>,
}

pub(super) fn section(study: &Study) -> Section {
    let mut section = Section::new("Genes");
    let Some((best, ..)) = study.best().filter(|(cell, ..)| !cell.is_list()) else { return section };
    let cells = study.cells.iter().filter(|cell| !cell.is_list() && trains_alike(cell, best));
    let genomes = group(cells.flat_map(Cell::finished), |trial| trial.row.genome.as_str());
    let genes = genes(&genomes.iter().map(|(_, trials)| trials[0]).collect::<Vec<_>>());
    let sample = |(_, trials): &(&str, Vec<Finished>)| {
        let choices =
            genes.iter().map(|gene| gene.choices.iter().position(|choice| *choice == label(&trials[0], gene.column)));
        let log_error = trials.iter().map(|trial| trial.val_mae.ln()).sum::<f64>() / trials.len() as f64;
        Some((choices.collect::<Option<Vec<_>>>()?, log_error))
    };
    let Importance { shares, effects, spare_trials } =
        gene_importance(&genomes.iter().filter_map(sample).collect::<Vec<_>>());
    if genes.is_empty() || spare_trials < MIN_SPARE_TRIALS {
        section.text(format!("Too few genomes trained to the end ({}) to tell which genes matter.", genomes.len()));
        return section;
    }

    let mut order: Vec<usize> = (0..genes.len()).collect();
    order.sort_by(|&a, &b| shares[b].total_cmp(&shares[a]));
    let name = |gene: usize| genes[gene].column[GENE_PREFIX.len()..].to_owned();
    let x = Axis::categories("", order.iter().copied().map(name).collect());
    let mut plot = Plot::new(x, Axis::linear("Share of the error's variance (%)").starting_at(0.0));
    for (place, &gene) in order.iter().enumerate() {
        plot.bar(Colour::series(0), [place as f64, 100.0 * shares[gene]]);
    }
    let caption = format!(
        "Which genes matter, by an additive model of the logarithm of the validation error, fitted to the n = {} \
         genomes that trained to the end. It explains {:.0}% of the variance; the rest is seed noise and interactions.",
        genomes.len(),
        100.0 * shares.iter().sum::<f64>()
    );
    section.figure("genes", caption, Chart::new([plot]).svg());

    let row = |gene: usize| {
        let mut choices: Vec<_> = effects[gene].iter().flatten().zip(&genes[gene].choices).collect();
        choices.sort_by(|a, b| a.0.total_cmp(b.0));
        let describe = |&(effect, choice): &(&f64, &String)| format!("{choice} ({:+.1}%)", 100.0 * effect.exp_m1());
        vec![
            ("Gene", Entry::Text(name(gene))),
            ("Share (%)", Entry::number(100.0 * shares[gene], 1)),
            ("Choices, the best first", Entry::Text(choices.iter().map(describe).collect::<Vec<_>>().join(", "))),
        ]
    };
    section.table(Table::new(
        "genes",
        "What each choice does to the error, in the same model.",
        order.into_iter().map(row),
    ));
    section
}

fn trains_alike(a: &Cell, b: &Cell) -> bool {
    let mut tables = a.runs[0].info.settings.as_object().into_iter().flatten();
    tables.all(|(key, value)| SEARCH_TABLES.contains(&key.as_str()) || b.setting(key) == value)
}

fn label(trial: &Finished, column: &str) -> String {
    trial.row.extra.get(column).map(setting_text).unwrap_or_default()
}

/// The genes in which the trials differ.
fn genes<'a>(trials: &[Finished<'a>]) -> Vec<Gene<'a>> {
    let columns = trials.iter().take(1).flat_map(|trial| trial.row.extra.keys());
    let gene = |column: &'a String| Gene { column, choices: distinct(trials.iter().map(|trial| label(trial, column))) };
    columns.filter(|column| column.starts_with(GENE_PREFIX)).map(gene).filter(|gene| gene.choices.len() > 1).collect()
}
