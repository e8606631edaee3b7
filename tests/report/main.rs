//! `engine report`, on result folders whose right answers are known.

#[path = "../common/mod.rs"]
mod common;
mod declared;
mod folders;
mod labels;
mod print;
mod tasks;

use std::fs;
use std::path::Path;
use std::process::Command;

use engine::results::{AngleRow, PredictionRow, Tables, TestRow};
use folders::{Folder, search, trial};
use serde_json::json;
use tempfile::TempDir;

const BASELINE: &str = "1111110111101";

/// What the command printed, or its error.
fn report(folders: &[&Path], options: &[&str]) -> Result<String, String> {
    let output = Command::new(env!("CARGO_BIN_EXE_engine")).arg("report").args(folders).args(options).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn reported(folder: &Folder) -> TempDir {
    let dir = TempDir::new().unwrap();
    folder.write(dir.path());
    report(&[dir.path()], &[]).unwrap();
    dir
}

fn read(dir: &TempDir, file: &str) -> String {
    fs::read_to_string(dir.path().join(file)).unwrap_or_else(|error| panic!("{file}: {error}"))
}

#[track_caller]
fn assert_has(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "`{wanted}` is not in:\n{text:.3000}");
}

#[test]
fn layers_are_summarised_over_repeats_beside_the_thesis() {
    let mut folder = Folder::new("anything");
    for (layer, errors) in [("A5", [5.0, 6.0, 7.0]), ("B10", [4.0, 4.5, 5.0])] {
        for error in errors {
            let swept = [("backbone.layer", json!(layer)), ("optimizer.kind", json!("list"))];
            folder.run(&swept, vec![trial(BASELINE, error, 4.0, 0.0)]);
        }
    }
    let dir = reported(&folder);
    let table = read(&dir, "tables/layers.md");
    assert_has(&table, "| A5 | 6.00 ± 1.00 | 4.00 | 0.00 | 3.998 ± 0.036 |");
    assert_has(&table, "| B10 | **4.50 ± 0.50** |");
    assert_has(&table, "n = 3 repeats");
    assert_has(&read(&dir, "figures/layers.svg"), ">B10</text>");
    assert_eq!(report(&[dir.path()], &["--table", "layers", "--format", "tex"]), Ok(read(&dir, "tables/layers.tex")));
    assert_has(&report(&[dir.path()], &["--table", "scaling"]).unwrap_err(), "hint: choose from summary, runs, layers");
}

#[test]
fn depth_against_width_follows_from_the_genomes() {
    let mut folder = Folder::new("anything");
    for error in [5.0, 7.0] {
        let trials = vec![trial("1111110111101,depth=2", error + 1.0, 4.0, 0.0), trial(BASELINE, error, 4.0, 0.0)];
        folder.run(&[("optimizer.kind", json!("list"))], trials);
    }
    let table = read(&reported(&folder), "tables/scaling.md");
    assert_has(&table, "| 2 | 1 | 11 | 2 | **6.00 ± 1.41** | 4.00 | 250k |\n| 2 | 2 | 8 | 2 | 7.00 ± 1.41 |");
}

#[test]
fn the_ablation_ranks_again_without_each_factor() {
    // Without the FLOPs term the order is reversed. Without the component it stays.
    let candidate = |(genome, val_error, mflops): (&str, f64, f64)| {
        let mut row = trial(genome, val_error, mflops, 1.0);
        row.extra.insert("size".into(), json!(mflops));
        row.fitness = row.fitness.map(|fitness| fitness * mflops.powf(0.01));
        row
    };
    let trials = [("0000000000000", 6.0, 1.0), ("0000000000001", 5.0, 2.0), ("0000000000002", 4.0, 4.0)].map(candidate);
    let mut folder = Folder::new("anything");
    let size = json!({ "size": { "script": "size.rhai", "weight": 0.01 } });
    folder.run(&[("fitness.w", json!(1)), ("fitness.component", size)], trials.to_vec());
    let table = read(&reported(&folder), "tables/ablation-components.md");
    assert_has(&table, "| nothing | – | – | 6.00 | 1.00 |");
    assert_has(&table, "| FLOPs term | -1.00 | 1 of 1 | 4.00 | 4.00 |");
    assert_has(&table, "| size | 1.00 | 0 of 1 | 6.00 | 1.00 |");
}

#[test]
fn a_search_gets_its_figures_and_a_rebuild_changes_nothing() {
    let mut folder = Folder::new("sweep");
    for w in [0.0, 0.5] {
        for seed in 0..2 {
            folder.run(&[("fitness.w", json!(w))], search(100, seed, w));
        }
    }
    let dir = reported(&folder);
    let page = read(&dir, "report.html");
    for name in ["ablation-w", "best-so-far", "error-against-flops", "genes", "learning-curves"] {
        let figure = read(&dir, &format!("figures/{name}.svg"));
        assert!(page.contains(&figure) && !figure.contains("NaN") && !figure.contains("inf"), "{name}");
    }
    assert!(!page.contains("src=\"http") && !page.contains("<link"));
    assert!(read(&dir, "tables/genes.csv").lines().nth(1).unwrap().starts_with("digit13,9"));
    let mflops = |line: &str| line.split(',').nth(3).unwrap().parse::<f64>().unwrap();
    let winners: Vec<f64> = read(&dir, "tables/ablation-w.csv").lines().skip(1).map(mflops).collect();
    assert!(winners[0] > 8.0 && winners[1] < 2.0, "{winners:?}");
    report(&[dir.path()], &[]).unwrap();
    assert!(read(&dir, "report.html") == page);
}

#[test]
fn published_figures_are_marked_and_ours_have_their_n() {
    let mut folder = Folder::new("anything");
    let run = folder.run(&[], vec![trial(BASELINE, 5.0, 4.0, 0.0)]);
    let dataset = || "AFLW2000".to_owned();
    let test =
        TestRow { genome: BASELINE.into(), rank: 1, dataset: dataset(), n: 979, error: 7.25, ..TestRow::default() };
    let extra = [("true_yaw", 30.0), ("yaw", 36.0), ("true_pitch", 0.0), ("pitch", 0.0)]
        .map(|(name, angle)| (name.to_owned(), json!(angle)));
    let prediction = PredictionRow { dataset: dataset(), extra: extra.into(), ..PredictionRow::default() };
    let angle = |yaw| AngleRow { dataset: dataset(), role: "test".into(), yaw, ..AngleRow::default() };
    let angles = [10.0, 20.0, 30.0].map(angle).to_vec();
    folder
        .tables
        .append(&run, &Tables { tests: vec![test], predictions: vec![prediction; 5], angles, ..Tables::default() });
    let dir = reported(&folder);
    let table = read(&dir, "tables/published-aflw2000.md");
    assert_has(&table, "| published | FSA-Net | 300W-LP | – | 5.1 | 4.50 | 6.08 | 4.64 | 5.07 |");
    assert_has(&table, "| ours | 1111110111101 | 300w-lp, 1,400 images | 979 |");
    assert!(!dir.path().join("tables/published-biwi.md").exists());
    assert_has(&read(&dir, "tables/datasets.md"), "| AFLW2000 | 3 | test | 20.0 ± 10.0 | 0 |");
    assert_has(&read(&dir, "tables/error-by-yaw.md"), "| 30 | 5 | 6.00 | 0.00 | 3.00 |");
}

#[test]
fn folders_are_compared_without_touching_them() {
    let dirs = ["ga", "pso"].map(|kind| {
        let mut folder = Folder::new(kind);
        folder.run(&[("optimizer.kind", json!(kind))], search(20, kind.len(), 0.0));
        reported(&folder)
    });
    let (folders, out) = ([dirs[0].path(), dirs[1].path()], TempDir::new().unwrap());
    report(&folders, &["--out", out.path().to_str().unwrap()]).unwrap();
    assert_has(&read(&out, "tables/optimizers.md"), "| pso | pso | ");
    assert_has(&report(&folders, &["--out", folders[0].to_str().unwrap()]).unwrap_err(), "a report of its own");
    assert_has(&report(&[out.path()], &[]).unwrap_err(), "not a finished result folder");
}

#[test]
fn failures_are_named_and_users_words_stay_text() {
    let mut folder = Folder::new("<script>alert(1)</script>");
    for (case, trials) in [("=1+1 <i>", 5), ("\"&\\", 5), ("broken", 0)] {
        folder.run(&[("case", json!(case))], search(trials, 0, 0.0));
    }
    let dir = reported(&folder);
    let page = read(&dir, "report.html");
    assert!(!page.contains("<script>alert") && !page.contains("<i>"));
    assert_has(&page, "failed and is left out: &lt;no&gt; candidate was feasible");
    assert_has(&read(&dir, "tables/summary.csv"), "\n'=1+1 <i>,1,");
    assert_has(&read(&dir, "tables/summary.tex"), r"\texttt{\char34}\&\textbackslash{} & 1 &");

    let mut all_failed = Folder::new("nothing");
    all_failed.run(&[], Vec::new());
    assert_has(&read(&reported(&all_failed), "report.html"), "failed and is left out");
}

#[test]
fn pruned_trials_count_towards_gene_importance() {
    // All with the worst last digit stop after one epoch, where the fixture's curves are 2.5 degrees above their end.
    let mut folder = Folder::new("anything");
    folder.run(&[], search(200, 0, 0.0));
    for row in folder.tables.trials.iter_mut().filter(|row| row.genome.ends_with('0')) {
        (row.status, row.epochs, row.fitness) = ("pruned".into(), 1, None);
        row.val_error = row.val_error.map(|last| last + 2.5);
    }
    let table = read(&reported(&folder), "tables/genes.md");
    let strongest = table.lines().nth(2).unwrap();
    let worst_effect: f64 = strongest.split_once("0 (+").unwrap().1.split_once('%').unwrap().0.parse().unwrap();
    assert!(strongest.starts_with("| digit13 |") && (5.0..20.0).contains(&worst_effect), "{strongest}");
}
