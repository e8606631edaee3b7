//! Nothing finished is lost, nothing damaged is used, and a half-done result never looks complete.

use std::collections::BTreeSet;
use std::time::Instant;
use std::{fs, thread};

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::common::{Project, assert_mentions, computed, computed_subjects, failed, interrupt, wait_until};

/// Long enough to do something to it while it runs.
const LONGER: &str = "run tiny.toml --set optimizer.budget=24 --set train.epochs=4";

#[test]
fn a_sweep_that_is_killed_fifty_times_ends_like_an_undisturbed_one() {
    let project = Project::tiny();
    let kinds = engine_search::OptimizerKind::ALL.iter().filter(|kind| **kind != engine_search::OptimizerKind::List);
    let kinds = serde_json::json!(kinds.collect::<Vec<_>>());
    let sweep = format!("run tiny.toml --set optimizer.budget=7 --set sweep.optimizer.kind={kinds}");
    let start = Instant::now();
    project.ok(&format!("{sweep} --out calm --cache-dir calm-cache"));
    let (whole, expected) = (start.elapsed(), project.fingerprint("calm"));

    let mut random = ChaCha8Rng::seed_from_u64(9);
    let mut kills = 0;
    while kills < 50 {
        let mut child = project.spawn(&format!("{sweep} --out out"));
        thread::sleep(whole.mul_f64(random.random_range(0.0..0.4)));
        child.kill().unwrap();
        let status = child.wait().unwrap();
        assert!(status.success() || status.code().is_none(), "{}", project.read("log"));
        kills += usize::from(!status.success());
        if project.path("out/manifest.json").exists() {
            assert_eq!(project.fingerprint("out"), expected);
            // Start over, so that the remaining kills meet every stage again.
            fs::remove_dir_all(project.path("cache")).unwrap();
            fs::remove_file(project.path("out/manifest.json")).unwrap();
        }
    }
    project.ok(&format!("{sweep} --out out"));
    assert_eq!(project.fingerprint("out"), expected);
    assert!(!project.read("log").contains("damaged"));
}

#[test]
fn ctrl_c_keeps_what_was_finished() {
    let project = Project::tiny();
    let mut child = project.spawn("run tiny.toml --set optimizer.budget=100000 --out out");
    wait_until(|| project.cached("trials").len() >= 4);
    interrupt(&child);
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_mentions(&project.read("log"), &["interrupted"]);
    assert_mentions(&project.fails("report out"), &["not a finished result folder"]);
    assert_eq!(computed_subjects(&project.run("tiny.toml"), "trial"), [""; 0]);
}

#[test]
fn a_full_disk_is_named_and_the_run_resumes() {
    let project = Project::tiny();
    project.ok("run tiny.toml --out calm --cache-dir calm-cache");
    // A limit on the size of files fails a write as a full disk does: in the features, the head and the results.
    for blocks in [100, 500, 5000] {
        let mut command =
            project.command_after(&format!("trap '' XFSZ; ulimit -f {blocks}"), "run tiny.toml --out out");
        assert_mentions(&failed(command.output().unwrap()), &["cannot write", "hint: free some space"]);
        let manifest = engine::results::Manifest::read(&project.path("out"));
        assert!(!manifest.is_ok_and(|manifest| manifest.complete));
    }
    assert_eq!(computed(&project.run("tiny.toml")), BTreeSet::new());
    assert_eq!(project.fingerprint("out"), project.fingerprint("calm"));
}

#[test]
fn features_that_will_not_fit_are_refused_at_once() {
    let project = Project::tiny();
    project.write("train.toml", "format = 'synthetic'\npersons = 90\nimages_per_person = 200");
    let huge = "tiny.toml --set input.size=1024 --set augment.views=1000 --set backbone.layer=layer1";
    for command in ["plan", "run"] {
        assert_mentions(&project.fails(&format!("{command} {huge}")), &["the features need", "TB", "augment.views"]);
    }
}

#[test]
fn damaged_cache_files_are_computed_again() {
    let project = Project::tiny();
    project.run("tiny.toml");
    let expected = project.fingerprint("out");
    let damages: [fn(&mut Vec<u8>); 2] = [|bytes| bytes.truncate(bytes.len() / 2), |bytes| bytes[20] ^= 1];
    let kinds = [
        ("features", "features"),
        ("trials", "final trial"),
        ("models", "final"),
        ("results", "dataset test"),
        ("memos", ""),
    ];
    for damage in damages {
        for (kind, stages) in kinds {
            for path in project.cached(kind) {
                let mut bytes = fs::read(&path).unwrap();
                damage(&mut bytes);
                fs::write(path, bytes).unwrap();
            }
            assert_eq!(computed(&project.run("tiny.toml")), stages.split_whitespace().collect(), "{kind}");
            assert_eq!(project.fingerprint("out"), expected, "{kind}");
        }
    }
}

#[test]
fn runs_can_share_a_cache_and_a_result_folder() {
    let project = Project::tiny();
    project.ok(&format!("{LONGER} --out calm --cache-dir calm-cache"));
    for mut child in ["a", "b", "b"].map(|out| project.spawn(&format!("{LONGER} --out {out}"))) {
        assert!(child.wait().unwrap().success(), "{}", project.read("log"));
    }
    assert_eq!([project.fingerprint("a"), project.fingerprint("b")], [(); 2].map(|()| project.fingerprint("calm")));
}

#[test]
fn pruning_spares_a_run_in_progress() {
    let project = Project::tiny();
    project.ok(&format!("{LONGER} --out calm --cache-dir calm-cache"));
    let mut child = project.spawn(&format!("{LONGER} --out out"));
    let mut spared = 0;
    wait_until(|| {
        spared += project.json("cache prune --max-size 0")["in_use"].as_u64().unwrap();
        child.try_wait().unwrap().is_some()
    });
    assert!(child.wait().unwrap().success(), "{}", project.read("log"));
    assert!(spared > 0);
    assert_eq!(project.fingerprint("out"), project.fingerprint("calm"));
}
