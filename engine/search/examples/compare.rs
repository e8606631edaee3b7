//! Compares the optimisers on made-up landscapes that mimic the thesis' space. Prints the table in docs/search.md.

#[allow(dead_code)]
#[path = "../tests/objectives/mod.rs"]
mod objectives;

use engine_search::{OptimizerKind, Settings, Space, run};
use engine_task::statistics::{Estimate, mean};
use objectives::{Heads, THESIS_GENES, choices};

const LANDSCAPES: u64 = 40;

/// The logarithm of the winner's noise-free fitness, and the epochs that the search trained.
fn search(settings: &Settings, landscape: u64) -> (f64, f64) {
    let mut heads = Heads::new(landscape);
    let Ok(search) =
        run(&Settings { seed: Some(landscape), ..settings.clone() }, &Space::new(THESIS_GENES), &mut heads);
    let winner = choices(&search.trials[search.ranking()[0]].candidate);
    (heads.true_fitness(&winner).ln(), heads.epochs as f64)
}

fn main() {
    let of = |kind, budget| Settings { kind, budget, ..Settings::default() };
    let searches =
        |settings: &Settings| (0..LANDSCAPES).map(|landscape| search(settings, landscape)).collect::<Vec<_>>();
    let random = searches(&of(OptimizerKind::Random, 200));
    let others =
        [OptimizerKind::Ga, OptimizerKind::CmaEs, OptimizerKind::Pso, OptimizerKind::Bobyqa, OptimizerKind::NsgaIi]
            .map(|kind| of(kind, 200));
    let default = [200, 100, 60].map(|budget| of(OptimizerKind::Bayes, budget));
    let unpruned = Settings { prune: Some(false), ..of(OptimizerKind::Bayes, 200) };

    println!("| Optimiser | Budget | Epochs trained | Winner's fitness against random search's |\n|---|--:|--:|--:|");
    for settings in default.iter().chain([&unpruned]).chain(&others) {
        let results = searches(settings);
        let gains = results.iter().zip(&random).map(|(ours, random)| 100.0 * (ours.0 - random.0).exp_m1());
        let Estimate { mean: gain, spread } = Estimate::of(gains).unwrap();
        let error = spread.unwrap() / (LANDSCAPES as f64).sqrt();
        let epochs = mean(results.iter().map(|&(_, epochs)| epochs)).unwrap();
        let remark = if settings.prune == Some(false) { ", `prune = false`" } else { "" };
        println!("| `{}`{remark} | {} | {epochs:.0} | {gain:+.1}% ± {error:.1} |", settings.kind, settings.budget);
    }
}
