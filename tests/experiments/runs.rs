//! What one run gives.

use std::collections::BTreeSet;

use engine::results::{Row, TestRow};
use engine_model::file::Model;

use crate::common::{Project, assert_mentions, computed, computed_subjects};

#[test]
fn a_run_gives_its_tables_its_model_and_a_summary() {
    let project = Project::tiny();
    let printed = project.ok("run tiny.toml");
    let results = project.results("results/tiny");
    let tables = &results.tables;
    assert!(results.manifest.complete);

    assert_eq!(tables.trials.iter().map(|row| row.trial).collect::<Vec<_>>(), [0, 1, 2, 3]);
    for trial in &tables.trials {
        let epochs = tables.epochs.iter().filter(|row| row.phase == "search" && row.genome == trial.genome);
        assert_eq!(trial.val_error, epochs.filter_map(|row| row.val_error).reduce(f64::min));
        assert_eq!(trial.fitness, Some(trial.val_error.unwrap() * (trial.mflops / 10.0).powf(0.06)));
    }
    let fittest = tables.trials.iter().min_by(|a, b| a.fitness.partial_cmp(&b.fitness).unwrap()).unwrap();
    let [summary] = &tables.summary[..] else { panic!("{:?}", tables.summary) };
    assert_eq!((&summary.genome, summary.stop.as_str()), (&fittest.genome, "budget"));

    let [test] = &tables.tests[..] else { panic!("{:?}", tables.tests) };
    let yaw_errors: f64 =
        tables.predictions.iter().map(|row| (row.number("yaw").unwrap() - row.number("true_yaw").unwrap()).abs()).sum();
    assert_eq!((test.n, tables.predictions.len()), (6, 6));
    assert!((test.number("yaw").unwrap() - yaw_errors / 6.0).abs() < 1e-5);
    assert!(
        (test.error - ["yaw", "pitch", "roll"].map(|angle| test.number(angle).unwrap()).iter().sum::<f64>() / 3.0)
            .abs()
            < 1e-9
    );

    let model = Model::load(&project.path("results/tiny/best.safetensors")).unwrap();
    assert_eq!((&model.info.genome, model.info.trained_on[0].images), (&summary.genome, 24));
    assert!(model.info.is_demonstration());
    let mut larger = model.info.clone();
    larger.trained_on[0].images = 14_000;
    assert!(!larger.is_demonstration());
    assert_mentions(&printed, &[&summary.genome, &format!("{:.2}", test.error), "results/tiny/report.html"]);
}

#[test]
fn training_lowers_the_error_on_unseen_persons() {
    let project = Project::tiny();
    project.write("train.toml", "format = 'synthetic'\npersons = 60\nimages_per_person = 10");
    let sets = "--set optimizer.kind=list --set optimizer.genomes=['1111110111101'] --set train.batch_size=32";
    let test =
        &project.run(&format!("tiny.toml {sets} --set final.epochs=20 --set augment.recipe=none")).tables.tests[0];
    assert!(test.error < 0.85 * test.number("zero_mae").unwrap(), "{test:?}");
}

#[test]
fn results_depend_on_neither_the_threads_nor_the_cache() {
    let project = Project::tiny();
    let experiment = "run tiny.toml --set rerank.leaders=2 --set sweep.fitness.w=[0,0.5]";
    project.ok(&format!("{experiment} --jobs 1 --out one"));
    project.ok(&format!("{experiment} --jobs 1 --out warm"));
    project.ok(&format!("{experiment} --jobs 2 --out two --cache-dir second"));
    project.ok(&format!("{experiment} --jobs 5 --out five --cache-dir third"));
    assert_eq!(computed(&project.results("warm")), BTreeSet::new());
    for folder in ["warm", "two", "five"] {
        assert_eq!(project.fingerprint(folder), project.fingerprint("one"), "{folder}");
    }
}

#[test]
fn the_candle_back_end_runs_the_whole_job() {
    let project = Project::tiny();
    let experiment = "tiny.toml --set precision=f32 --set optimizer.budget=2 --set train.learning_rate=1e-4";
    let (tuned, candle) = (project.run(experiment), project.run(&format!("{experiment} --device candle")));
    assert!(candle.manifest.numerics.starts_with("candle"));
    assert_eq!(computed(&candle), BTreeSet::from(["features", "trial", "final", "test"]));
    for (tuned, candle) in tuned.tables.trials.iter().zip(&candle.tables.trials) {
        assert!((tuned.val_error.unwrap() / candle.val_error.unwrap() - 1.0).abs() < 0.05, "{tuned:?}\n{candle:?}");
    }
}

#[test]
#[cfg(not(feature = "cuda"))]
fn asking_for_cuda_without_it_is_an_error() {
    assert_mentions(&Project::tiny().fails("run tiny.toml --device cuda").to_lowercase(), &["cuda", "hint:"]);
}

#[test]
fn the_test_set_steers_nothing() {
    let project = Project::tiny();
    let first = project.run("tiny.toml");
    project.write("test.toml", "extends = 'train.toml'\nfirst_person = 200\npersons = 3");
    let second = project.run("tiny.toml");
    assert_eq!(computed(&second), BTreeSet::from(["dataset", "features", "test"]));
    assert_eq!((&first.tables.trials, &first.tables.epochs), (&second.tables.trials, &second.tables.epochs));
}

#[test]
fn no_person_is_on_both_sides_of_the_split() {
    let project = Project::tiny();
    project.run("tiny.toml --set final.top=0");
    let split = project.read("out/inputs/split.csv");
    let groups = |role: &str| -> BTreeSet<&str> {
        split.lines().filter(|line| line.starts_with(role)).map(|line| line.rsplit(',').next().unwrap()).collect()
    };
    assert_eq!((groups("train").len(), groups("validation").len()), (6, 2));
    assert!(groups("train").is_disjoint(&groups("validation")));
    assert!(!project.path("out/best.safetensors").exists());
}

#[test]
fn several_training_sets_a_validation_set_and_several_finalists() {
    let project = Project::tiny();
    project.write("more.toml", "extends = 'train.toml'\nfirst_person = 50\npersons = 4");
    project.write("held.toml", "extends = 'train.toml'\nfirst_person = 70\npersons = 2");
    let data = "--set data.train=['train.toml','more.toml'] --set data.validation=held.toml --set data.limit=18";
    let results = project.run(&format!("tiny.toml {data} --set final.top=2"));
    let run = &results.manifest.runs[0];
    assert_eq!((run.train_images, run.validation_images), (18, 6));
    assert_eq!(results.tables.tests.iter().map(|row| row.rank).collect::<Vec<_>>(), [1, 2]);
    let model = Model::load(&project.path("out/models/model-002.safetensors")).unwrap();
    assert_eq!(model.info.trained_on.iter().map(|data| data.images).collect::<Vec<_>>(), [12, 6, 6]);
}

#[test]
fn leaders_are_ranked_by_the_mean_of_their_trainings() {
    let tables = Project::tiny().run("tiny.toml --set rerank.leaders=3 --set rerank.seeds=2 --set fitness.w=0").tables;
    let mean_error = |genome: &str| {
        let epochs: Vec<_> = tables.epochs.iter().filter(|row| row.genome == genome && row.phase != "final").collect();
        let best_epochs: Vec<f64> =
            epochs.chunks(2).map(|two| two[0].val_error.unwrap().min(two[1].val_error.unwrap())).collect();
        assert_eq!(epochs.iter().map(|row| row.train_seed).collect::<BTreeSet<_>>().len(), 3);
        best_epochs.iter().sum::<f64>() / 3.0
    };
    let leaders: BTreeSet<_> =
        tables.epochs.iter().filter(|row| row.phase == "rerank").map(|row| &row.genome).collect();
    assert_eq!(leaders.len(), 3);
    let lowest = leaders.iter().map(|genome| mean_error(genome)).reduce(f64::min).unwrap();
    assert!((tables.summary[0].val_error - lowest).abs() < 1e-9);
}

#[test]
fn constraints_are_checked_before_training() {
    let project = Project::tiny();
    let trials = project.run("tiny.toml --set constraints.max_mb=0.6").tables.trials;
    assert!(trials.iter().any(|row| row.status == "infeasible"));
    for trial in trials {
        assert_eq!((trial.status == "infeasible", trial.epochs == 0), (trial.head_mb > 0.6, trial.head_mb > 0.6));
    }
    let error = project.fails("run tiny.toml --set constraints.max_mb=0.001 --set optimizer.iterations=3");
    assert_mentions(&error, &["no candidate meets the constraints", "constraints.max_mb"]);
}

/// `eval` runs the saved model on images, and so shows that its backbone and head belong together.
fn assert_saved_model_gives(project: &Project, test: &TestRow) {
    let again = project.json(&format!("eval out/models/{}.safetensors test.toml", test.model));
    assert!((again["mae"].as_f64().unwrap() - test.error).abs() < 0.02, "{again} and {test:?}");
    assert_eq!([&again["head_mb"], &again["total_mb"]], [test.head_mb, test.total_mb]);
}

#[test]
fn a_candidate_trains_on_its_own_layer_and_at_its_own_rate() {
    let project = Project::tiny();
    let listed = |genomes: &str| format!("tiny.toml --set optimizer.kind=list --set optimizer.genomes=[{genomes}]");
    let genes = "'1111110000000,layer=LAYER1,learning_rate=0.01','1111110000000'";
    let both = project.run(&format!("{} --set final.top=2", listed(genes))).tables;
    both.tests.iter().for_each(|test| assert_saved_model_gives(&project, test));
    assert!(both.trials[0].total_mflops < both.trials[1].total_mflops);
    let keys = "--set backbone.layer=layer1 --set train.learning_rate=0.01";
    let alone = project.run(&format!("{} {keys}", listed("'1111110000000'"))).tables;
    assert_eq!(both.trials[0].val_error, alone.trials[0].val_error);

    let search = "--set optimizer.kind=random --set optimizer.budget=8";
    let searched = project.run(&format!("tiny.toml --set space.layers=['layer1','Layer2'] {search}")).tables;
    let layers: BTreeSet<_> = searched.trials.iter().filter_map(|row| row.extra["gene.layer"].as_str()).collect();
    assert_eq!(layers, BTreeSet::from(["layer1", "layer2"]));
}

#[test]
fn the_last_layers_of_the_backbone_can_train_too() {
    let project = Project::tiny();
    let experiment = "tiny.toml --set optimizer.kind=list --set optimizer.genomes=['1111110000000']";
    let frozen = project.run(experiment).tables.tests.remove(0);
    let in_final = project.run(&format!("{experiment} --set final.tune_from=layer1"));
    assert_eq!(computed(&in_final), BTreeSet::from(["features", "final", "test"]));
    let tuned = &in_final.tables.tests[0];
    assert!(tuned.error != frozen.error && tuned.head_mb == frozen.head_mb);
    assert!((tuned.total_mb / frozen.total_mb - 1.0).abs() < 0.01, "only folded batch norms are missing");
    assert_saved_model_gives(&project, tuned);

    let everywhere = project.run(&format!("{experiment} --set backbone.tune_from=layer1"));
    assert_eq!(computed(&everywhere), BTreeSet::from(["features", "trial"]));
    assert_mentions(&project.fails("plan tiny.toml --set final.tune_from=layer2"), &["must come before"]);
}

#[test]
fn an_ensemble_is_one_model_on_one_backbone() {
    let project = Project::tiny();
    let alone = project.run("tiny.toml").tables.tests.remove(0);
    let results = project.run("tiny.toml --set final.ensemble=3");
    assert_eq!(computed_subjects(&results, "final").len(), 2, "the first head is the lone one");
    let together = &results.tables.tests[0];
    assert!(together.error != alone.error && (together.head_mb / alone.head_mb - 3.0).abs() < 1e-6);
    assert!((together.total_mb - together.head_mb - (alone.total_mb - alone.head_mb)).abs() < 1e-6);
    assert_saved_model_gives(&project, together);
    assert_mentions(&project.read("out/report.html"), &[&format!("takes {:.2} MB", together.total_mb)]);
    project.ok("export out/best.safetensors --onnx pose.onnx");

    let tuned = project.run("tiny.toml --set final.ensemble=2 --set final.tune_from=layer1");
    assert_saved_model_gives(&project, &tuned.tables.tests[0]);
    assert_mentions(&project.fails("plan tiny.toml --set final.ensemble=0"), &["final.ensemble", "from 1 to 32"]);
}

#[test]
fn a_random_backbone_needs_no_file() {
    let project = Project::tiny();
    let from_file = project.run("tiny.toml").tables;
    // The test's file holds the same seeded weights.
    assert_eq!(project.run("tiny.toml --set backbone.weights=random").tables.trials, from_file.trials);
    assert_eq!(project.json("reproduce out --cached")["verdict"], "identical");
}

#[test]
fn mirror_averaging_changes_the_answers() {
    let project = Project::tiny();
    project.run("tiny.toml");
    let [plain, mirrored] =
        ["", "--mirror"].map(|flag| project.json(&format!("eval out/best.safetensors test.toml {flag}")));
    assert!(plain["n"] == mirrored["n"] && plain["yaw"] != mirrored["yaw"]);
}
