//! Inputs of ten times the usual size, and disks that really fill. `just test-slow` runs these.

use std::collections::BTreeSet;
use std::fs;
use std::process::Output;

use crate::common::{Project, assert_mentions, computed, failed, succeeded};

const SMALL_MAPS: &str = "tiny.toml --set backbone.weights=random --set backbone.layer=layer3 --set augment.views=1";

/// Runs with 1.5 GB of memory besides the mapped features, and checks that a second run computes nothing.
fn run_twice(project: &Project, arguments: &str) -> engine::results::Results {
    let run = format!("run {arguments} --jobs 2 --out out");
    succeeded(project.command_after("ulimit -d 1500000", &run).output().unwrap());
    let first = project.fingerprint("out");
    let results = project.run(arguments);
    assert_eq!((computed(&results), project.fingerprint("out")), (BTreeSet::new(), first));
    assert!(fs::metadata(project.path("out/report.html")).unwrap().len() < 20_000_000);
    results
}

#[test]
#[ignore = "slow"]
fn fifty_thousand_images() {
    let project = Project::tiny();
    let mut table = "image,yaw,pitch,roll,group,x0,y0,x1,y1\n".to_owned();
    fs::create_dir(project.path("images")).unwrap();
    for number in 0..50_000_u32 {
        let [low, high, ..] = number.to_le_bytes();
        let image = engine_faces::RgbImage::from_fn(16, 16, |x, y| [low, high, (x * y) as u8].into());
        image.save(project.path(&format!("images/{number}.bmp"))).unwrap();
        table += &format!("images/{number}.bmp,{},{},0,p{},2,2,14,14\n", low / 4, high / 4, number / 10);
    }
    project.write("labels.csv", table);
    let results = run_twice(&project, &format!("{SMALL_MAPS} --set data.train=labels.csv --set train.batch_size=64"));
    assert_eq!(results.tables.summary[0].samples, 4 * 2 * 35_000);
}

#[test]
#[ignore = "slow"]
fn ten_thousand_trials() {
    let search = "--set optimizer.kind=random --set optimizer.budget=10000 --set train.epochs=1";
    assert_eq!(run_twice(&Project::tiny(), &format!("{SMALL_MAPS} {search}")).tables.trials.len(), 10_000);
}

#[test]
#[ignore = "slow"]
fn a_sweep_of_five_hundred_runs() {
    let sweep = "--set repeats=100 --set sweep.fitness.w=[0,0.1,0.2,0.3,0.4]";
    let tables = run_twice(&Project::tiny(), &format!("tiny.toml {sweep}")).tables;
    assert_eq!((tables.summary.len(), tables.tests.len()), (500, 500));
}

/// Runs a shell script that has the binary as `$0`, and a file system of `size` in the folder `disk`.
fn with_disk(project: &Project, size: &str, script: &str) -> Output {
    fs::create_dir_all(project.path("disk")).unwrap();
    let script = format!("mount -t tmpfs -o size={size} tmpfs disk && {script}");
    let arguments = ["--map-root-user", "--mount", "sh", "-c", &script, env!("CARGO_BIN_EXE_engine")];
    project.inside("unshare").args(arguments).output().unwrap()
}

#[test]
#[ignore = "needs user namespaces"]
fn models_that_will_not_fit_are_refused_before_any_work() {
    let project = Project::tiny();
    for command in ["plan", "run"] {
        let script = format!("\"$0\" {command} tiny.toml --set repeats=20 --out disk/out");
        assert_mentions(&failed(with_disk(&project, "30m", &script)), &["the models need at least", "disk/out"]);
    }
    assert!(project.cached("features").is_empty());
}

#[test]
#[ignore = "needs user namespaces"]
fn a_disk_that_fills_during_a_run_loses_nothing() {
    let project = Project::tiny();
    let run = "run tiny.toml --set optimizer.budget=200";
    project.ok(&format!("{run} --out calm"));
    let script = format!(
        r#""$0" {run} --cache-dir disk/cache --out out 2>first.log &
        until [ -d disk/cache/v1/trials ]; do sleep 0.01; done
        cat /dev/zero >disk/filler
        ! wait $! && [ ! -e out/manifest.json ] && rm disk/filler && "$0" {run} --cache-dir disk/cache --out out"#
    );
    succeeded(with_disk(&project, "60m", &script));
    assert_mentions(&project.read("first.log"), &["No space left on device", "hint: free some space"]);
    assert_eq!(project.fingerprint("out"), project.fingerprint("calm"));
}
