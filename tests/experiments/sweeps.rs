//! Sweeps, cases and repeats.

use std::collections::BTreeSet;
use std::fs::File;

use polars::prelude::*;
use serde_json::json;

use crate::common::{Project, assert_mentions, computed_subjects};

fn with_sweep(sweep: &str) -> Project {
    let project = Project::tiny();
    project.write("sweep.toml", format!("extends = 'tiny.toml'\n{sweep}"));
    project
}

#[test]
fn runs_share_their_trials_and_each_table_has_the_swept_keys() {
    let project = with_sweep("repeats = 2\n[sweep]\n'fitness.w' = [0, 0.06, 0.2]\noptimizer.kind = ['ga', 'random']");
    let results = project.run("sweep.toml --jobs 4");
    assert_eq!(results.tables.summary.len(), 12);
    assert_eq!(results.manifest.runs[3].name, "fitness.w=0, optimizer.kind=random #2");

    let searched = results.tables.epochs.iter().filter(|row| row.phase == "search");
    let distinct: BTreeSet<_> = searched.map(|row| (&row.genome, row.train_seed)).collect();
    assert_eq!(computed_subjects(&results, "trial").len(), distinct.len());
    assert!(distinct.len() <= 16, "the three values of w train the same first generation");
    assert_eq!(computed_subjects(&results, "features").len(), 4);

    for table in ["summary", "trials", "epochs", "tests", "predictions", "timings"] {
        let frame =
            ParquetReader::new(File::open(project.path(&format!("out/{table}.parquet"))).unwrap()).finish().unwrap();
        let weights = frame.column("fitness.w").unwrap().f64().unwrap();
        assert_eq!((weights.first(), weights.last()), (Some(0.0), Some(0.2)), "{table}");
        assert_eq!(frame.column("optimizer.kind").unwrap().str().unwrap().last(), Some("random"), "{table}");
    }
}

#[test]
fn layers_share_one_pass_and_give_what_they_give_alone() {
    let project = with_sweep("[sweep]\n'backbone.layer' = ['layer1', 'layer2']");
    let both = project.run("sweep.toml");
    assert_eq!(computed_subjects(&both, "features").len(), 4);
    for layer in ["layer1", "layer2"] {
        let alone = project.run(&format!("tiny.toml --set backbone.layer={layer} --cache-dir {layer}"));
        let swept = both.tables.trials.iter().filter(|row| row.run.ends_with(layer));
        assert!(swept.map(|row| row.val_error).eq(alone.tables.trials.iter().map(|row| row.val_error)), "{layer}");
    }
}

#[test]
fn cases_change_keys_together_and_set_fixes_a_swept_key() {
    let project = with_sweep(
        "[sweep]\n'fitness.w' = [0, 0.2]\n\
         [[sweep.case]]\nname = 'plain'\n\
         [[sweep.case]]\nname = 'short'\ntrain = { epochs = 1, loss = 'mae' }",
    );
    let runs = project.run("sweep.toml --set fitness.w=0.1").manifest.runs;
    assert_eq!(json!(runs[0].swept), json!([["case", "plain"], ["train.epochs", 2], ["train.loss", "huber"]]));
    assert_eq!(json!(runs[1].swept), json!([["case", "short"], ["train.epochs", 1], ["train.loss", "mae"]]));
    assert!(runs.len() == 2 && runs.iter().all(|run| run.settings["fitness"]["w"] == 0.1));
    assert_eq!(project.run("sweep.toml --set sweep=false").manifest.runs.len(), 1);
}

#[test]
fn a_failing_run_is_reported_and_the_others_finish() {
    let project = with_sweep("[sweep]\n'train.learning_rate' = [1e30, 1e-3]");
    let error = project.fails("run sweep.toml --out out");
    assert_mentions(&error, &["1 of 2 runs failed", "diverged", "train.learning_rate"]);
    let results = project.results("out");
    assert!(!results.manifest.complete && results.manifest.runs[0].failure.is_some());
    let diverged = results.tables.trials.iter().filter(|row| row.run == results.manifest.runs[0].name);
    assert!(
        diverged.clone().count() == 4 && diverged.clone().all(|row| row.status == "diverged" && row.fitness.is_none())
    );
    assert_eq!(results.tables.summary.iter().map(|row| &row.run).collect::<Vec<_>>(), [&results.manifest.runs[1].name]);
    assert!(project.path("out/best.safetensors").exists());
}
