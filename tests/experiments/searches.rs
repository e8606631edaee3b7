//! Rungs, starts, limits on time and latency, rejections, and following and finishing a search.

use std::fs;

use engine::results::Results;
use engine::results::measured::read_measured;
use serde_json::json;

use crate::common::{Project, assert_mentions, computed, interrupt, wait_until};

/// `open.toml` is `tiny.toml` with the default optimiser, and without a budget or epochs.
fn project() -> Project {
    let project = Project::tiny();
    let is_kept = |line: &&str| !["kind", "budget", "population", "epochs"].iter().any(|key| line.starts_with(key));
    project.write("open.toml", Vec::from_iter(project.read("tiny.toml").lines().filter(is_kept)).join("\n"));
    project
}

fn with_status<'a>(results: &'a Results, status: &str) -> Vec<&'a engine::results::TrialRow> {
    results.tables.trials.iter().filter(|row| row.status == status).collect()
}

#[track_caller]
fn assert_reproduces(project: &Project) {
    assert_eq!(project.json("reproduce out --out again")["verdict"], "identical");
    assert_eq!(project.fingerprint("again"), project.fingerprint("out"));
}

#[test]
fn few_trials_train_for_long_and_lost_weights_change_nothing() {
    let project = project();
    let experiment = "open.toml --set optimizer.budget=14 --set train.epochs=9 --set final.epochs=1";
    let results = project.run(experiment);
    let count = |epochs| results.tables.trials.iter().filter(|row| row.epochs == epochs).count();
    assert!(count(1) > count(3) && count(9) > 0 && count(1) + count(3) + count(9) == 14);
    assert_eq!(with_status(&results, "ok").len(), count(9));
    let images = results.manifest.runs[0].train_images as u64;
    assert!(results.tables.trials.iter().all(|row| row.samples == images * row.epochs as u64));

    // Each of these trains the first rungs again, as the weights of the pruned have been cleared away.
    let pruned = with_status(&results, "pruned")[0];
    let list = format!("--set optimizer.kind=list --set optimizer.genomes={}", json!([pruned.genome]));
    let list = format!("open.toml --set train.epochs=9 --set final.epochs=1 --set optimizer.rungs=[1,3] {list}");
    let longer = project.run(&list);
    let first = results.tables.epochs.iter().find(|row| row.genome == pruned.genome);
    assert_eq!((first, longer.tables.trials[0].epochs), (longer.tables.epochs.first(), 9));
    assert_reproduces(&project);
}

#[test]
fn a_start_outside_the_space_is_the_first_trial_and_any_trial_can_get_a_model() {
    let project = project();
    let start = "1111110000000,dropout=0.2,layer=layer1";
    let results = project.run(&format!("tiny.toml --set optimizer.start=['{start}'] --set final.trials=[0,2]"));
    assert_eq!(results.tables.trials[0].genome, "1111110000000,layer=layer1,dropout=0.2");
    for trial in [0, 2].map(|trial| &results.tables.trials[trial]) {
        let model = trial.extra["model"].as_str().unwrap();
        assert!(project.path(&format!("out/models/{model}.safetensors")).exists());
        assert!(results.tables.tests.iter().any(|test| test.genome == trial.genome && test.model == model));
    }
    assert_mentions(&project.fails("run tiny.toml --set final.trials=[4]"), &["`final.trials` names 4", "0, 1, 2, 3"]);
}

#[test]
fn the_auto_space_has_built_in_starts_and_leaves_written_keys_alone() {
    let project = project();
    let experiment =
        "open.toml --set optimizer.space=auto --set optimizer.budget=2 --set train.epochs=1 --set final.top=0";
    let first = |more: &str| project.run(&format!("{experiment} {more}")).tables.trials.remove(0);
    let built_in = first("");
    assert_mentions(
        &built_in.genome,
        &["0000001111100,layout=compact,stem_width=32", "learning_rate=0.003", "augment=1"],
    );
    assert!(built_in.extra.contains_key("gene.weight_decay") && !built_in.extra.contains_key("gene.batch_size"));
    assert_ne!(first("--set optimizer.start=[]").genome, built_in.genome);
}

#[test]
fn a_timed_run_records_its_cut_and_is_reproduced() {
    let project = project();
    // A busy machine may leave a training only a few steps. With small outputs, that does not count as diverging.
    let experiment = "open.toml --set optimizer.time=3s --set repeats=2 --set backbone.projection=32 \
                      --set train.output_scale=1";
    let results = project.run(experiment);
    assert!(results.tables.summary.iter().all(|row| row.stop == "time" && row.test_error.is_some()));
    for (measured, run) in read_measured(&project.path("out")).unwrap().iter().zip(&results.manifest.runs) {
        let planned: usize = measured.finals.values().flatten().map(|leg| leg.epochs).sum();
        let rows = results.tables.epochs.iter().filter(|row| row.run == run.name && row.phase == "final");
        assert!(measured.cut.is_some() && rows.map(|row| row.epoch).eq(1..=planned));
    }
    assert_reproduces(&project);

    let fingerprint = project.fingerprint("out");
    assert!(computed(&project.run(experiment)).is_empty());
    assert_eq!(project.fingerprint("out"), fingerprint);
    let with_trial = project.run(&format!("{experiment} --set final.trials=[0]"));
    assert_eq!(with_trial.tables.summary[0].genome, results.tables.summary[0].genome);
    assert!(!computed(&with_trial).contains("trial"));
}

#[test]
fn a_time_that_is_too_short_or_no_time_is_named() {
    let project = project();
    let output = project.command("run open.toml --set optimizer.time=0.001s").output().unwrap();
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["this cannot be done in", "hint:"]);
    assert!(output.status.success() && project.path("results/open/best.safetensors").exists());
    assert_mentions(&project.fails("plan open.toml --set optimizer.time=night"), &["optimizer.time", "\"90min\""]);
    assert_mentions(&project.fails("plan open.toml --set sweep.optimizer.time=['1h','2h']"), &["cannot be swept"]);
}

#[test]
fn latency_is_measured_once_and_is_an_input() {
    let project = project();
    let list = "tiny.toml --set optimizer.kind=list --set optimizer.genomes=['1111110000000','0000002222223,depth=1,stem_width=512']";
    let ms =
        |results: &Results| Vec::from_iter(results.tables.trials.iter().map(|row| row.extra["ms"].as_f64().unwrap()));
    let free = ms(&project.run(&format!("{list} --set constraints.max_ms=1000 --set final.top=0")));
    assert!(0.0 < free[0] && free[0] < free[1], "{free:?}");

    let limited = project.run(&format!("{list} --set constraints.max_ms={}", free[0]));
    assert_eq!((ms(&limited), with_status(&limited, "infeasible").len()), (free, 1));
    assert_reproduces(&project);
    assert_mentions(&project.fails("plan tiny.toml --set constraints.max_ms=0.0001"), &["backbone alone", "max_ms"]);
}

#[test]
fn a_script_rejects_candidates_and_the_search_goes_on() {
    let project = project();
    project
        .write("picky.rhai", "if genome.starts_with(\"0\") || genome.starts_with(\"1\") { reject(\"plain\") } val_mae");
    let results = project.run("tiny.toml --set fitness.script=picky.rhai --set optimizer.budget=8");
    let rejected = with_status(&results, "rejected");
    assert!(!rejected.is_empty() && rejected.iter().all(|row| row.samples == 0 && row.extra["reason"] == "plain"));
    assert_eq!(with_status(&results, "ok").len(), 8);

    project.write("picky.rhai", "if val_mae > 0.1 { reject(\"too poor\") } val_mae");
    assert_mentions(
        &project.fails("run tiny.toml --set fitness.script=picky.rhai"),
        &["a script rejected", "too poor"],
    );
}

#[test]
fn an_interrupted_search_can_be_followed_and_finished() {
    let project = project();
    let experiment = "open.toml --set optimizer.budget=100000 --set train.epochs=3 --set final.epochs=2 \
                      --set train.output_scale=1 --out out";
    assert_mentions(&project.fails(&format!("run {experiment} --finish")), &["--finish found no trial"]);
    assert_mentions(&project.fails("status out"), &["no run has begun"]);

    let mut child = project.spawn(&format!("run {experiment}"));
    let page = || fs::read_to_string(project.path("out/progress.html")).unwrap_or_default();
    wait_until(|| page().contains("Learning curves"));
    assert_mentions(&page(), &["Unfinished", "http-equiv=\"refresh\""]);
    assert_eq!(project.json("status out")["state"], "running");
    interrupt(&child);
    child.wait().unwrap();
    assert_mentions(&project.read("log"), &["--finish"]);
    assert!(page().contains("interrupted") && !page().contains("refresh"));
    let status = project.json("status out");
    assert_mentions(&project.ok("status out"), &["Unfinished", status["best"]["genome"].as_str().unwrap()]);

    project.ok(&format!("run {experiment} --finish"));
    let results = project.results("out");
    let summary = &results.tables.summary[0];
    assert!(summary.stop == "finish" && summary.trials as u64 >= status["trials"].as_u64().unwrap());
    assert!(!computed(&results).contains("trial") && !project.path("out/progress.html").exists());
    assert_eq!(project.json("status out")["best"]["genome"], json!(summary.genome));
    assert_reproduces(&project);
}
