//! Each figure is what its label says.

use engine::results::EpochRow;
use engine_runtime::key::Key;
use serde_json::json;
use tempfile::TempDir;

use crate::common::{Project, assert_mentions};
use crate::folders::{Folder, trial};
use crate::{BASELINE, assert_has, read, report, reported};

/// The comparison of two folders, `a` and `b`, of which `b` has the lower errors.
fn compared(prepare: impl Fn(&mut Folder, &str)) -> TempDir {
    let dirs = [("a", 6.0), ("b", 5.0)].map(|(name, error)| {
        let mut folder = Folder::new(name);
        folder.run(&[], vec![trial(BASELINE, error, 4.0, 0.0)]);
        folder.test("faces", 4, |_, _| error + 1.0);
        prepare(&mut folder, name);
        reported(&folder)
    });
    let out = TempDir::new().unwrap();
    report(&[dirs[0].path(), dirs[1].path()], &["--out", out.path().to_str().unwrap()]).unwrap();
    out
}

#[test]
fn folders_on_the_same_data_are_ranked() {
    let out = compared(|_, _| {});
    assert_has(&read(&out, "tables/summary.md"), "| **5.00** | **6.00** |");
    assert_has(&read(&out, "tables/summary.md"), "Validated on 30% of 300w-lp. Tested on faces.");
    assert_has(&read(&out, "tables/differences.md"), "| a | 7.00 | +1.00 (n too small) |");
    assert_has(&read(&out, "report.html"), "In the setting b,");
}

#[test]
fn different_data_of_one_name_is_named_apart_and_never_ranked() {
    let out = compared(|folder, name| {
        folder.manifest.inputs.extend(["dataset faces", "dataset 300w-lp"].map(|set| (set.into(), Key::of(&name))));
    });
    let summary = read(&out, "tables/summary.md");
    assert_has(&summary, "| Test MAE (°) on faces (a) | Test MAE (°) on faces (b) |");
    assert_has(&summary, "| a | 30% of 300w-lp (a) | 1 | 1111110111101 | 6.00 | 7.00 | – |");
    assert_has(&summary, "| b | 30% of 300w-lp (b) | 1 | 1111110111101 | 5.00 | – | 6.00 |");
    assert!(!read(&out, "tables/differences.md").contains('Δ') && !read(&out, "tables/tests.md").contains("**"));
    assert!(!read(&out, "figures/sweep-experiment.svg").contains("Val. MAE"));
    assert_mentions(&read(&out, "report.html"), &["In the setting a,", "such errors are never ranked"]);
}

#[test]
fn a_sweep_over_the_split_takes_its_model_from_the_first_split() {
    let project = Project::tiny();
    let mut errors = Vec::new();
    for seeds in ["1,2", "2,1"] {
        let printed = project.ok(&format!("run tiny.toml --set sweep.data.seed=[{seeds}] --out out"));
        let first = format!("the winner of data.seed={}", &seeds[..1]);
        assert_mentions(&printed, &[&first, "set 2: 30% of train", "MAE on test", "are not ranked"]);
        let winner = project.results("out").tables.summary.remove(0);
        let model = |name: &str| std::fs::read(project.path(&format!("out/{name}.safetensors"))).unwrap();
        assert!(model("best") == model(&format!("models/{}", winner.model.unwrap())));
        errors.push(winner.val_error);
    }
    assert!(errors[0] != errors[1], "one of the two was chosen over a lower error");
    assert_has(&project.read("out/tables/summary.md"), "| 30% of train (seed = 2) |");
}

#[test]
fn the_ablation_starts_from_the_winner_of_the_reranking() {
    // The first leads after one training and loses after three. The third is not trained again.
    let candidates = [("0000000000000", 4.0, 10.0), ("0000000000001", 4.2, 10.0), ("0000000000002", 3.0, 40.0)];
    let mut folder = Folder::new("anything");
    for w in [0.01, 1.0] {
        let swept = [("fitness.w", json!(w)), ("rerank.leaders", json!(2))];
        let shown = if w == 1.0 { &candidates[..] } else { &candidates[..2] };
        let run =
            folder.run(&swept, shown.iter().map(|&(genome, error, cost)| trial(genome, error, cost, w)).collect());
        for (genome, train_seed, error) in [(0, 1, 5.0), (0, 2, 6.0), (1, 1, 4.5), (1, 2, 4.8)] {
            let (run, genome, phase) = (run.clone(), candidates[genome].0.into(), "rerank".into());
            folder.tables.epochs.push(EpochRow {
                run,
                genome,
                phase,
                train_seed,
                val_error: Some(error),
                ..EpochRow::default()
            });
        }
        let winner = folder.tables.summary.last_mut().unwrap();
        (winner.genome, winner.val_error, winner.fitness) = (candidates[1].0.into(), 4.5, 4.5);
    }
    let dir = reported(&folder);
    assert_has(&read(&dir, "tables/ablation-w.md"), "| 0.01 | 4.50 | 10.0 | 2.50 |\n| 1 | 4.50 | 10.0 | 2.50 |");
    let rows = [
        "| 0.01 | nothing | – | – | 4.50 |",
        "| 0.01 | FLOPs term | 1.000 | 0 of 1 | 4.50 |",
        "| 1 | nothing | – | – | 4.50 |",
    ];
    assert_mentions(&read(&dir, "tables/ablation-components.md"), &rows);
    assert_has(&read(&dir, "tables/ablation-components.md"), "| 1 of 1 | 3.00 | 40.0 |");
    assert_has(read(&dir, "tables/candidates.md").lines().nth(2).unwrap(), candidates[1].0);
}

#[test]
fn a_row_over_repeats_names_no_single_genome() {
    let mut folder = Folder::new("anything");
    for (genome, error, mflops) in
        [("0000000000000", 4.0, 1.0), ("0000000000001", 5.0, 2.0), ("0000000000002", 6.0, 60.0)]
    {
        folder.run(&[], vec![trial(genome, error, mflops, 0.0)]);
    }
    let dir = reported(&folder);
    let summary = read(&dir, "tables/summary.md");
    assert!(!summary.contains("000000"), "{summary}");
    assert_has(&summary, "| 3 | 5.00 ± 1.00 | 20.5 (20.2–35.0) |");
    assert_has(&read(&dir, "tables/runs.md"), "| 3 | 0000000000002 | 6.00 | 6.00 | 35.0 |");
}

#[test]
fn the_headline_is_the_mean_of_a_setting_and_not_its_luckiest_run() {
    let mut folder = Folder::new("anything");
    for (w, errors) in [(0.0, [3.0, 9.0]), (0.5, [4.0, 5.0])] {
        for error in errors {
            folder.run(&[("fitness.w", json!(w))], vec![trial(BASELINE, error, 4.0, w)]);
        }
    }
    let words = [
        "In the setting w = 0.5, over 2 repeats",
        "<b>4.50 ± 0.71°</b>",
        "lowest mean validation",
        "that of w = 0, repeat 1",
    ];
    assert_mentions(&read(&reported(&folder), "report.html"), &words);
}
