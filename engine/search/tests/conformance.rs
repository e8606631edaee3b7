//! What every optimiser must do, and what sets some of them apart.

mod objectives;

use std::collections::HashSet;

use engine_search::{
    Candidate, Objective, OptimizerKind, Outcome, Preview, Request, SearchResult, Settings, Space, Start, Stop,
    pareto_front, run,
};
use objectives::{Function, Heads, Regularised, THESIS_GENES, choices};
use proptest::prelude::*;

fn optimisers() -> impl Iterator<Item = OptimizerKind> {
    OptimizerKind::ALL.iter().copied().filter(|&kind| kind != OptimizerKind::List)
}

fn settings(kind: OptimizerKind, budget: usize, seed: u64) -> Settings {
    Settings { kind, budget: Some(budget), seed: Some(seed), ..Settings::default() }
}

fn search_heads(settings: &Settings, heads: &mut Heads) -> SearchResult {
    settings.validate().unwrap();
    run(settings, &Space::new(THESIS_GENES), heads).unwrap()
}

fn best(search: &SearchResult) -> f64 {
    search.trials[search.ranking[0]].outcome.fitness().unwrap()
}

#[test]
fn the_budget_buys_distinct_candidates_within_bounds() {
    for kind in optimisers() {
        let mut heads = Heads::new(0);
        let search = search_heads(&settings(kind, 150, 0), &mut heads);
        assert_eq!((search.stop, search.trials.len()), (Stop::Budget, 150), "{kind}");
        assert_eq!(heads.batches.iter().sum::<usize>(), 150, "{kind} trained a candidate twice");
        let distinct: HashSet<_> = search.trials.iter().map(|trial| choices(&trial.candidate)).collect();
        assert_eq!(distinct.len(), 150, "{kind}");
        assert!(distinct.iter().all(|choices| choices.iter().zip(THESIS_GENES).all(|(&c, n)| c < n)), "{kind}");
        assert!(search.trials.is_sorted_by_key(|trial| trial.iteration), "{kind}");
    }
}

#[test]
fn a_seed_fixes_the_search_and_a_larger_budget_keeps_its_first_rows() {
    for kind in optimisers() {
        let search = |budget, seed| search_heads(&settings(kind, budget, seed), &mut Heads::new(0).limited_to(12.0));
        let long = search(130, 1);
        assert_eq!(long, search(130, 1), "{kind}");
        assert_ne!(long.trials[..10], search(10, 2).trials[..10], "{kind}");
        for budget in [1, 37, 115] {
            let short = search(budget, 1).trials;
            assert_eq!(short, long.trials[..short.len()], "{kind} with {budget}");
        }
    }
}

#[test]
fn iterations_stop_a_search_sooner() {
    for kind in optimisers() {
        let search = search_heads(&Settings { iterations: Some(3), ..settings(kind, 500, 0) }, &mut Heads::new(0));
        assert_eq!(search.stop, Stop::Iterations, "{kind}");
        assert!(search.trials.iter().all(|trial| trial.iteration < 3), "{kind}");
    }
}

#[test]
fn infeasible_candidates_are_never_trained_and_cost_nothing() {
    for kind in optimisers() {
        // About one candidate in fifty is this small.
        let mut heads = Heads::new(0).limited_to(1.0);
        let search = search_heads(&settings(kind, 30, 0), &mut heads);
        assert_eq!((search.stop, heads.batches.iter().sum::<usize>()), (Stop::Budget, 30), "{kind}");
        for trial in &search.trials {
            assert_eq!(trial.outcome == Outcome::Infeasible, trial.preview.cost > 1.0, "{kind}");
        }
    }
}

#[test]
fn a_search_with_nothing_to_train_ends() {
    for kind in optimisers() {
        let search = search_heads(&settings(kind, 30, 0), &mut Heads::new(0).limited_to(0.01));
        assert_eq!(search.stop, Stop::Stalled, "{kind}");
        assert!(search.ranking.is_empty(), "{kind}");
    }
}

#[test]
fn a_small_space_is_exhausted() {
    for kind in optimisers() {
        for genes in [vec![1, 1], vec![3], vec![3, 1, 2, 4]] {
            let space = Space::new(genes);
            let search = run(&settings(kind, 100, 0), &space, &mut Function::new(4, |x| x.iter().sum())).unwrap();
            assert_eq!((search.stop, search.trials.len()), (Stop::Exhausted, space.size()), "{kind}");
        }
    }
}

#[test]
fn an_optimiser_that_repeats_itself_restarts() {
    let frozen = Settings { mutation: Some(0.0), ..settings(OptimizerKind::Ga, 35, 0) };
    let search = search_heads(&frozen, &mut Heads::new(0));
    assert_eq!((search.stop, search.restarts), (Stop::Budget, 3));
}

#[test]
fn diverged_candidates_never_win_and_derail_nothing() {
    let sphere_with_holes = |x: &[f64]| match x[0] {
        ..0.15 => f64::NAN,
        0.85.. => f64::NEG_INFINITY,
        _ => sphere(x),
    };
    for kind in optimisers() {
        let space = Space::new([21; 3]);
        let search = run(&settings(kind, 150, 3), &space, &mut Function::new(21, sphere_with_holes)).unwrap();
        assert!(search.trials.iter().any(|trial| trial.outcome == Outcome::Diverged), "{kind}");
        assert!((0.0..0.05).contains(&best(&search)), "{kind}: {}", best(&search));

        let hopeless = run(&settings(kind, 60, 3), &space, &mut Function::new(21, |_| f64::NAN)).unwrap();
        assert_eq!((hopeless.stop, hopeless.ranking), (Stop::Budget, vec![]), "{kind}");
    }
}

#[test]
fn an_error_of_the_objective_ends_the_search() {
    struct Broken;
    impl Objective for Broken {
        type Error = &'static str;
        fn preview(&self, _: &Candidate) -> Preview {
            Preview { violation: 0.0, cost: 1.0, cost_factor: 1.0, identity: None }
        }
        fn train(&mut self, _: &[Request]) -> Result<Vec<Option<Outcome>>, Self::Error> {
            Err("no such layer")
        }
    }
    for kind in optimisers() {
        assert_eq!(run(&settings(kind, 10, 0), &Space::new(THESIS_GENES), &mut Broken), Err("no such layer"));
    }
}

fn sphere(x: &[f64]) -> f64 {
    x.iter().map(|x| (x - 0.35).powi(2)).sum()
}

fn rosenbrock(x: &[f64]) -> f64 {
    let x: Vec<f64> = x.iter().map(|x| 4.0 * x - 2.0).collect();
    x.windows(2).map(|pair| 100.0 * (pair[1] - pair[0].powi(2)).powi(2) + (1.0 - pair[0]).powi(2)).sum()
}

/// The median over fifteen seeds.
fn typical_best(settings: &Settings, genes: usize, levels: usize, function: fn(&[f64]) -> f64) -> f64 {
    let space = Space::new(vec![levels; genes]);
    let search =
        |seed| run(&Settings { seed: Some(seed), ..settings.clone() }, &space, &mut Function::new(levels, function));
    let mut bests: Vec<f64> = (0..15).map(|seed| best(&search(seed).unwrap())).collect();
    bests.sort_by(f64::total_cmp);
    bests[7]
}

#[test]
fn every_optimiser_beats_random_search_on_a_sphere() {
    let random = typical_best(&settings(OptimizerKind::Random, 200, 0), 6, 21, sphere);
    for kind in optimisers().filter(|&kind| kind != OptimizerKind::Random) {
        let found = typical_best(&settings(kind, 200, 0), 6, 21, sphere);
        assert!(found < random / 2.0, "{kind} reached {found}, random search {random}");
    }
}

#[test]
fn cma_es_and_bobyqa_follow_rosenbrocks_valley() {
    let cma_es = typical_best(&settings(OptimizerKind::CmaEs, 4000, 0), 4, 1_000_001, rosenbrock);
    assert!(cma_es < 1e-5, "{cma_es}");
    let one_start = Settings { starts: Some(1), evaluations: Some(200), ..settings(OptimizerKind::Bobyqa, 200, 0) };
    let bobyqa = typical_best(&one_start, 2, 1_000_001, rosenbrock);
    assert!(bobyqa < 1e-3, "{bobyqa}");
}

#[test]
fn batches_are_as_large_as_the_method_allows() {
    let batches = |kind| {
        let mut heads = Heads::new(0);
        search_heads(&settings(kind, 200, 0), &mut heads);
        heads.batches
    };
    assert_eq!(batches(OptimizerKind::Random), [200]);
    assert!(batches(OptimizerKind::Bobyqa)[0] > 80);
    assert_eq!(batches(OptimizerKind::Ga)[0], 10);
    assert_eq!(batches(OptimizerKind::Bayes)[..8], [24, 8, 10, 14, 16, 16, 16, 16]);
}

#[test]
fn a_list_trains_each_of_its_genomes_once_in_one_batch() {
    let genomes = objectives::LISTED.map(String::from);
    let mut heads = Heads::new(0).limited_to(15.0);
    let search =
        search_heads(&Settings { genomes: Some(genomes.to_vec()), ..settings(OptimizerKind::List, 1, 0) }, &mut heads);
    let statuses: Vec<_> = search.trials.iter().map(|trial| trial.outcome.status()).collect();
    assert_eq!((statuses, search.stop, heads.batches), (vec!["ok", "infeasible", "ok"], Stop::Exhausted, vec![2]));
}

#[test]
fn nsga_ii_finds_a_better_front_than_random_search() {
    // The area above the front, up to an error of 8 degrees and 100 MFLOPs.
    let area = |kind, seed| {
        let heads = &mut Heads::new(seed);
        let search = search_heads(&settings(kind, 200, seed), heads);
        let point = |choices: &[usize]| [Heads::mflops(choices).ln(), heads.true_error(choices)];
        let points: Vec<_> = search.trials.iter().map(|trial| point(&choices(&trial.candidate))).collect();
        let (mut area, mut ceiling) = (0.0, 8.0);
        for [cost, error] in pareto_front(&points).into_iter().map(|index| points[index]) {
            area += (100_f64.ln() - cost).max(0.0) * (ceiling - error).max(0.0);
            ceiling = error.min(ceiling);
        }
        area
    };
    assert!((0..5).all(|seed| area(OptimizerKind::NsgaIi, seed) > area(OptimizerKind::Random, seed)));
}

#[test]
fn the_default_beats_the_genetic_algorithm_with_a_tenth_of_the_full_trainings() {
    let totals = |kind, budget, heads: fn(u64) -> Heads| {
        let (mut fitness, mut reached) = (0.0, [0; 4]);
        for seed in 0..6 {
            let mut heads = heads(seed);
            let search = search_heads(&settings(kind, budget, seed), &mut heads);
            fitness += heads.true_fitness(&choices(&search.trials[search.ranking[0]].candidate));
            let can_win = |trial: &engine_search::Trial| trial.outcome.fitness().is_some();
            assert!(search.trials.iter().all(|trial| can_win(trial) == (trial.rungs.len() == heads.rungs())));
            reached = heads.reached;
        }
        (fitness, reached)
    };
    let (bayes, reached) = totals(OptimizerKind::default(), 160, |seed| Heads::new(seed).with_rungs());
    let (ga, _) = totals(OptimizerKind::Ga, 100, Heads::new);
    assert!(bayes < ga, "{bayes} against {ga}");
    assert!(reached[0] == 160 && reached.is_sorted_by(|a, b| a > b) && (1..=10).contains(&reached[3]), "{reached:?}");
}

#[test]
fn full_trainings_find_a_regulariser_that_short_ones_speak_against() {
    let chosen = |space: Space| {
        let strength = |seed| {
            let search = run(&settings(OptimizerKind::default(), 160, seed), &space, &mut Regularised).unwrap();
            choices(&search.trials[search.ranking[0]].candidate)[0]
        };
        (0..8).map(strength).sum::<usize>()
    };
    let (unnamed, named) = (chosen(Space::new([4; 6])), chosen(Space::new([4; 6]).with_regularisers([0])));
    assert!(named >= 20 && named > unnamed, "{named} against {unnamed}, of 24");
}

#[test]
fn the_default_trains_no_two_candidates_that_differ_only_in_a_gene_without_effect() {
    struct LastGeneIdle(Function);
    impl Objective for LastGeneIdle {
        type Error = std::convert::Infallible;

        fn preview(&self, candidate: &Candidate) -> Preview {
            let identity = choices(candidate)[..3].iter().fold(0, |number, &choice| 6 * number + choice as u64);
            Preview { identity: Some(identity), ..self.0.preview(candidate) }
        }

        fn train(&mut self, batch: &[Request]) -> Result<Vec<Option<Outcome>>, Self::Error> {
            self.0.train(batch)
        }
    }
    let mut objective = LastGeneIdle(Function::new(6, |x| 1.0 + sphere(&x[..3])));
    let search = run(&settings(OptimizerKind::default(), 80, 0), &Space::new([6; 4]), &mut objective).unwrap();
    assert_eq!(HashSet::<_>::from_iter(search.trials.iter().map(|trial| trial.preview.identity)).len(), 80);
}

#[test]
fn a_cut_search_ranks_the_highest_rung_that_it_reached() {
    let search = |requests| {
        let search =
            search_heads(&settings(OptimizerKind::Bayes, 99, 0), &mut Heads::new(0).with_rungs().cut_after(requests));
        assert_eq!(search.stop, Stop::Cut);
        Vec::from_iter(search.ranking.iter().map(|&trial| search.trials[trial].rungs.len()))
    };
    assert_eq!((search(0), search(3), search(26)), (vec![], vec![1; 3], vec![2; 2]));
    for kind in optimisers() {
        let search = search_heads(&settings(kind, 99, 0), &mut Heads::new(0).cut_after(17));
        assert_eq!((search.stop, search.ranking.len()), (Stop::Cut, 17), "{kind}");
    }
}

#[test]
fn starts_are_tried_first_and_steer_the_search() {
    let inside = Start { choices: vec![1; 13], is_inside: true };
    let space = Space::new(THESIS_GENES).with_starts(vec![inside, Start { choices: vec![2; 13], is_inside: false }]);
    for kind in optimisers() {
        let search = run(&settings(kind, 40, 0), &space, &mut Heads::new(0)).unwrap();
        assert_eq!(search.trials[0].candidate, Candidate::Choices(vec![1; 13]), "{kind}");
        assert_eq!((&search.trials[1].candidate, search.ranking.len()), (&Candidate::Listed(1), 40), "{kind}");
    }
    let with_rungs = run(&settings(OptimizerKind::Bayes, 40, 0), &space, &mut Heads::new(0).with_rungs()).unwrap();
    assert!(with_rungs.trials[..2].iter().all(|start| start.rungs.len() == 4));
    for kind in optimisers().filter(|&kind| kind != OptimizerKind::Random) {
        let next_best = |starts: Vec<Start>| -> f64 {
            let space = Space::new([21; 12]).with_starts(starts);
            let search = |seed| run(&settings(kind, 60, seed), &space, &mut Function::new(21, sphere)).unwrap();
            let searches = (0..3).map(search);
            searches.map(|search| search.trials[search.ranking[1]].outcome.fitness().unwrap()).sum()
        };
        assert!(next_best(vec![Start { choices: vec![7; 12], is_inside: true }]) < next_best(Vec::new()), "{kind}");
    }
}

#[test]
fn screened_candidates_cost_no_budget_and_the_default_learns_to_avoid_them() {
    let rejected = |kind| {
        let mut heads = Heads::new(0).screened_at(2.0);
        let search = search_heads(&settings(kind, 100, 0), &mut heads);
        assert_eq!((search.stop, heads.reached[0]), (Stop::Budget, 100));
        search.trials.iter().filter(|trial| trial.outcome == Outcome::Rejected).count()
    };
    assert!(2 * rejected(OptimizerKind::Bayes) < rejected(OptimizerKind::Random));
}

#[test]
fn a_key_out_of_range_is_named() {
    let message = |settings: Settings| settings.validate().unwrap_err().to_string();
    let ga = settings(OptimizerKind::Ga, 10, 0);
    assert_eq!(
        message(Settings { mutation: Some(f64::NAN), ..ga }),
        "`optimizer.mutation` must be from 0 to 1, not NaN"
    );
    assert!(message(settings(OptimizerKind::List, 10, 0)).contains("at least one genome"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_front_is_what_nothing_dominates(grid in prop::collection::vec([0..6_u8, 0..6_u8], 0..30)) {
        let points: Vec<[f64; 2]> = grid.iter().map(|point| point.map(f64::from)).collect();
        let front = pareto_front(&points);
        for (index, point) in grid.iter().enumerate() {
            let beats = |(other, rival): (usize, &[u8; 2])| {
                rival[0] <= point[0] && rival[1] <= point[1] && (rival != point || other < index)
            };
            prop_assert_eq!(front.contains(&index), !grid.iter().enumerate().any(beats));
        }
    }
}
