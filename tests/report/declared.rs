//! Tables that users declare, comparisons, and errors by a column.

use serde_json::json;
use tempfile::TempDir;

use crate::common::{Project, TINY, assert_mentions, computed};
use crate::folders::{Folder, trial};
use crate::{BASELINE, assert_has, read, report, reported};

/// Against w = 0, w = 0.1 is worse by 1, 2 and 3 in its three repeats. At w = 0.2, the three persons are worse by as much.
fn sweep() -> TempDir {
    let mut folder = Folder::new("sweep");
    for w in [0.2, 0.0, 0.1] {
        for repeat in [1.0, 2.0, 3.0] {
            folder.run(&[("fitness.w", json!(w))], vec![trial(BASELINE, 5.0 + w, 4.0 * repeat, w)]);
            folder.test("faces", 3, |person, yaw| {
                let worse = [0.0, repeat, 1.0 + person as f64][(10.0 * w) as usize];
                yaw.abs() / 15.0 + repeat + person as f64 + worse
            });
        }
    }
    reported(&folder)
}

fn printed(dir: &TempDir, options: &str) -> Result<String, String> {
    report(&[dir.path()], &options.split(' ').collect::<Vec<_>>())
}

#[test]
fn a_difference_is_paired_and_its_interval_counts_seeds_and_groups() {
    let table = printed(&sweep(), "--rows fitness.w --columns test_mae,total_mb --compare fitness.w=0.0").unwrap();
    // Half the interval of 1, 2 and 3 is 4.303 / sqrt(3), whether they are seeds or persons.
    let rows = "| fitness.w | Test MAE (°) | Δ Test MAE (°) | Total (MB) |\n|---|--:|--:|--:|\n\
                | 0 | **5.00 ± 1.00** | – | 12.0 (11.0–13.0) |\n\
                | 0.1 | 7.00 ± 2.00 | +2.00 [-0.48, +4.48] | 12.0 (11.0–13.0) |\n\
                | 0.2 | 7.00 ± 1.00 | +2.00 [-0.48, +4.48] | 12.0 (11.0–13.0) |\n";
    assert_mentions(&table, &[rows, "the seeds (n = 3) and the test groups (n = 3)", "cannot tell"]);
}

#[test]
fn labels_digits_and_bold_are_the_users() {
    let options = "--columns val_mae,test_total_mb@faces --label val_mae=Error --label 0=plain --digits val_mae=3";
    assert_has(&printed(&sweep(), options).unwrap_err(), "no run has a value for `test_total_mb@faces`");
    let options = options.replace("test_total_mb@faces", "test_mae@faces");
    assert_has(
        &printed(&sweep(), &options).unwrap(),
        "| fitness.w | Error | Test MAE (°) |\n|---|--:|--:|\n| plain | **5.000** |",
    );
    let latex = printed(&sweep(), &format!("{options} --no-bold --format tex --table mine --caption 5%")).unwrap();
    assert_mentions(&latex, &[r"plain & 5.000 & 5.00 $\pm$ 1.00 \\", r"\label{tab:mine}", r"\caption{5\% "]);
    assert_has(
        &printed(&sweep(), "--rows repeat --columns mflops").unwrap(),
        "n = 3 values, which also differ in fitness.w",
    );
}

#[test]
fn a_table_spans_folders_and_pairs_the_repeats_that_both_have() {
    let dirs = [("a", 4), ("b", 2)].map(|(name, repeats)| {
        let mut folder = Folder::new(name);
        for _ in 0..repeats {
            folder.run(&[], vec![trial(BASELINE, 5.0, 4.0, 0.0)]);
            folder.test("faces", 5, |_, _| f64::from(repeats));
        }
        reported(&folder)
    });
    let table =
        report(&[dirs[0].path(), dirs[1].path()], &["--columns", "repeats,test_mae", "--compare", "experiment=a"]);
    assert_mentions(&table.unwrap(), &["| b | 2 | **2.00** | -2.00 (n too small) |", "n is too small to tell"]);
}

#[test]
fn mistakes_in_a_table_are_named() {
    let dir = sweep();
    for (options, error) in [
        ("--columns tset_mae", "did you mean `test_mae`?"),
        ("--columns val_mae --rows fitness.x", "`fitness.x` is neither a column nor a setting"),
        ("--columns val_mae --compare fitness.w=7", "choose from 0.2, 0, 0.1"),
        ("--columns val_mae --rows repeat --compare fitness.w=0", "add it to `rows`"),
        ("--columns val_mae --digits mflops=1", "`digits` names `mflops`"),
        ("--columns test_mae@biwi", "the test sets are faces"),
        ("--columns val_mae --table ../x", "cannot name a file"),
        ("--by hat", "choose from glasses, group, pitch, roll, yaw"),
        ("--by glasses:1,2", "which is no number"),
        ("--by yaw:30,0", "do not rise"),
    ] {
        assert_has(&printed(&dir, options).unwrap_err(), error);
    }
}

#[test]
fn errors_are_given_by_a_column_and_by_ranges() {
    let dir = sweep();
    let tables = printed(&dir, "--by Glasses --by yaw:-15,45").unwrap();
    let rows = [
        "| 0.1 | yes | 4 | 7.00 ± 2.00 |",
        "| 0 | below -15 | 3 | 6.00 ± 1.00 |",
        "| 0 | -15 to 45 | 6 | 4.00 ± 1.00 |",
    ];
    assert_mentions(&tables, &rows);
    assert_has(&read(&dir, "tables/error-by-yaw.md"), "| 0 | from 45 | 3 |");
    assert_has(&read(&dir, "figures/error-by-glasses.svg"), ">yes</text>");
    assert!(dir.path().join("figures/error-by-glasses.pdf").exists());
}

#[test]
fn an_experiment_declares_tables_that_cost_no_training_and_outlast_it() {
    let project = Project::tiny();
    let sweep = format!("{TINY}\n[sweep]\n\"fitness.w\" = [0, 0.5]\n");
    project.write("paper.toml", &sweep);
    let before = project.run("paper.toml");
    let declared = "[report]\nby = ['person']\n[[report.table]]\nname = 'summary'\nrows = ['fitness.w']\n\
                    columns = ['test_mae', 'total_mb']\ncompare = { 'fitness.w' = 0 }\nlabels = { '0.5' = 'half' }";
    project.write("paper.toml", sweep + declared);
    let after = project.run("paper.toml");
    assert!(computed(&after).is_empty() && after.manifest.key == before.manifest.key);
    let table = project.read("out/tables/summary.md");
    assert_mentions(&table, &["| half | ", "(n too small)"]);

    let errors = project.json("eval out/best.safetensors test.toml --by person --by yaw:0");
    for column in ["person", "yaw"] {
        let parts = errors["by"][column].as_array().unwrap();
        let sum: f64 = parts.iter().map(|part| part["n"].as_f64().unwrap() * part["mae"].as_f64().unwrap()).sum();
        assert!(parts.len() == 2 && (sum / 6.0 - errors["mae"].as_f64().unwrap()).abs() < 1e-4, "{errors}");
    }
    assert_has(&project.ok("eval out/best.safetensors test.toml --by person"), "\n   101  3  ");

    project.write("wrong.toml", "extends = 'paper.toml'\n[[report.table]]\nname = 'a'\ncolumns = ['tset_mae']");
    assert_mentions(
        &project.fails("run wrong.toml --out wrong"),
        &["of the experiment wrong", "did you mean `test_mae`?"],
    );
    assert_has(&project.fails("run tiny.toml --set sweep.report.by=[['yaw'],['roll']]"), "cannot be swept");

    std::fs::remove_file(project.path("paper.toml")).unwrap();
    project.ok("report out --out again");
    assert_eq!(project.read("again/tables/summary.md"), table);
    assert_has(&project.read("again/tables/error-by-person.md"), "| 0.5 | 101 | 3 |");
}
