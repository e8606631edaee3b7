//! What each factor of the fitness does: the same candidates, ranked again without it.

use super::dodge;
use crate::fitness;
use crate::report::study::{Cell, Field, Finished, Run, Study, distinct};
use crate::report::{Axis, Chart, Colour, Entry, Estimate, Plot, Section, Table};
use engine_task::statistics::rank_correlation;

const FLOPS_TERM: &str = "FLOPs term";

type Factor = Box<dyn Fn(&Finished) -> Option<f64>>;

/// One run, ranked without a factor.
struct Reranked<'a> {
    /// With the ranking by the whole formula.
    correlation: Option<f64>,
    fittest: Finished<'a>,
    changed: bool,
}

struct Ablation<'a> {
    cell: &'a Cell<'a>,
    /// `None` for the whole formula.
    without: Option<String>,
    runs: Vec<Reranked<'a>>,
}

impl Ablation<'_> {
    fn correlation(&self) -> Option<Estimate> {
        self.without.as_ref().and(Estimate::of(self.runs.iter().filter_map(|run| run.correlation)))
    }
}

pub(super) fn section(study: &Study) -> Section {
    let mut section = Section::new("Fitness components");
    let ablations: Vec<Ablation> = study.cells.iter().flat_map(ablate).collect();
    let factors = distinct(ablations.iter().filter_map(|ablation| ablation.without.clone()));
    let note = study.repeats_note();
    if factors.len() > 1 {
        let is_ablated = |cell: &Cell| ablations.iter().any(|ablation| std::ptr::addr_eq(ablation.cell, cell));
        let (cells, left_out) = study.for_figure(is_ablated);
        let caption = format!(
            "How much each factor of the fitness decides: 1 minus the rank correlation between the fitness with it \
             and without it. At 0 the factor changes no rank. {note}{left_out}"
        );
        section.figure("ablation-components", caption, chart(study, &cells, &factors, &ablations).svg());
    }
    let caption = format!(
        "Each search's finished candidates, ranked again without one factor of the fitness: Spearman's correlation \
         with the full ranking, in how many repeats another candidate comes first, and that candidate. A search \
         without the factor would also try other candidates; sweep its weight to see that. {note}"
    );
    section.table(Table::new("ablation-components", caption, ablations.iter().map(|ablation| row(study, ablation))));
    section
}

/// The factors that count in a cell's fitness. A whole formula cannot be taken apart.
fn factors(cell: &Cell) -> Vec<(String, Factor)> {
    let settings = serde_json::from_value::<fitness::Settings>(cell.setting("fitness").clone()).ok();
    let Some(settings) = settings.filter(|settings| settings.script.is_none()) else { return Vec::new() };
    let mut factors: Vec<(String, Factor)> = Vec::new();
    for (name, fitness::Component { weight, .. }) in settings.component.clone() {
        if weight != 0.0 {
            factors
                .push((name.clone(), Box::new(move |trial| Some(trial.row.extra.get(&name)?.as_f64()?.powf(weight)))));
        }
    }
    if settings.w != 0.0 {
        factors.insert(0, (FLOPS_TERM.to_owned(), Box::new(move |trial| Some(settings.cost_factor(trial.row.mflops)))));
    }
    factors
}

fn ablate<'a>(cell: &'a Cell<'a>) -> Vec<Ablation<'a>> {
    let ablation = |without: Option<String>, factor: &Factor| {
        let runs: Vec<_> = cell.runs.iter().filter_map(|run| rerank(run, factor)).collect();
        (!runs.is_empty()).then_some(Ablation { cell, without, runs })
    };
    let mut ablations: Vec<_> =
        factors(cell).into_iter().filter_map(|(name, factor)| ablation(Some(name), &factor)).collect();
    if !ablations.is_empty() {
        ablations.splice(..0, ablation(None, &(Box::new(|_: &Finished| Some(1.0)) as Factor)));
    }
    ablations
}

/// `None` if there is nothing to rank.
fn rerank<'a>(run: &Run<'a>, factor: &Factor) -> Option<Reranked<'a>> {
    let trials: Vec<_> = run.finished().collect();
    let with: Vec<f64> = trials.iter().map(|trial| trial.fitness).collect();
    let without: Vec<f64> = trials.iter().map(|trial| Some(trial.fitness / factor(trial)?)).collect::<Option<_>>()?;
    let first = |fitness: &[f64]| (0..fitness.len()).min_by(|&a, &b| fitness[a].total_cmp(&fitness[b]));
    let fittest = first(&without).filter(|_| trials.len() > 1)?;
    Some(Reranked {
        correlation: rank_correlation(&with, &without),
        fittest: trials[fittest],
        changed: first(&with) != Some(fittest),
    })
}

fn row(study: &Study, ablation: &Ablation) -> Vec<Field> {
    let Ablation { cell, without, runs } = ablation;
    let mean =
        |value: fn(&Finished) -> f64, decimals| Entry::mean(runs.iter().map(|run| value(&run.fittest)), decimals);
    let changes = format!("{} of {}", runs.iter().filter(|run| run.changed).count(), runs.len());
    let fields = [
        ("Left out", Entry::text(without.as_deref().unwrap_or("nothing"))),
        ("Rank correlation", ablation.correlation().map_or(Entry::Missing, |estimate| Entry::Number(estimate, 3))),
        ("New winner", if without.is_some() { Entry::Text(changes) } else { Entry::Missing }),
        ("Val. MAE", mean(|trial| trial.val_mae, 3)),
        ("MFLOPs", mean(|trial| trial.row.mflops, 2)),
        ("MB", mean(|trial| trial.row.head_mb, 2)),
    ];
    study.row(cell, fields)
}

fn chart(study: &Study, cells: &[&Cell], factors: &[String], ablations: &[Ablation]) -> Chart {
    let x = Axis::categories("", cells.iter().map(|cell| study.label(cell)).collect());
    let mut plot = Plot::new(x, Axis::linear("1 − rank correlation").starting_at(0.0));
    for ablation in ablations {
        let place = cells.iter().position(|cell| std::ptr::addr_eq(*cell, ablation.cell));
        let factor = factors.iter().position(|factor| Some(factor) == ablation.without.as_ref());
        if let (Some(place), Some(factor), Some(correlation)) = (place, factor, ablation.correlation()) {
            let x = place as f64 + dodge(factor, factors.len());
            plot.estimates(Colour::series(factor), &[(x, Estimate { mean: 1.0 - correlation.mean, ..correlation })]);
        }
    }
    Chart::new([plot]).series_legend(factors)
}
