//! The Slurm executor on a real cluster. `tests/slurm/with-cluster` starts one.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::common::{Project, assert_mentions, computed_subjects, failed, interrupt, succeeded, wait_until};

const SLURM: &str = "--executor slurm --set slurm.poll_seconds=0.5";

/// A tiny project whose jobs go to `partition`, which no other test uses.
fn project_on(partition: &str) -> Project {
    assert!(std::env::var_os("ENGINE_TEST_SLURM").is_some(), "run this through tests/slurm/with-cluster");
    let project = Project::tiny();
    let program = project.path("wrapper").display().to_string();
    let slurm = format!("[slurm]\npartition = '{partition}'\ntime = '5'\nprogram = '{program}'");
    project.write("slurm.toml", format!("extends = 'tiny.toml'\n{slurm}"));
    before_each_worker(&project, "");
    project
}

fn jobs_in(partition: &str, states: &str) -> Vec<String> {
    let arguments = ["--noheader", "--array", "--format=%i", "--partition", partition, "--states", states];
    succeeded(Command::new("squeue").args(arguments).output().unwrap()).lines().map(str::to_owned).collect()
}

/// Has the nodes run `script` before the engine. `$4` is the pack's folder and `$5` its task.
fn before_each_worker(project: &Project, script: &str) {
    project.write("wrapper", format!("#!/bin/sh\n{script}\nexec '{}' \"$@\"\n", env!("CARGO_BIN_EXE_engine")));
    fs::set_permissions(project.path("wrapper"), Permissions::from_mode(0o755)).unwrap();
}

#[test]
#[ignore = "needs Slurm"]
fn a_sweep_gives_the_local_tables_although_its_jobs_are_cancelled() {
    let project = project_on("cancelled");
    let sweep = "run slurm.toml --set optimizer.budget=6 --set sweep.optimizer.kind=['ga','pso'] --set train.epochs=8";
    project.ok(&format!("{sweep} --out local --cache-dir local-cache"));

    // The pause leaves time to cancel a job that is running.
    before_each_worker(&project, "sleep 0.3");
    let mut child = project.spawn(&format!("{sweep} {SLURM} --set slurm.retries=5 --out slurm"));
    let mut cancelled = Vec::new();
    for stored in ["features", "trials", "trials"] {
        wait_until(|| {
            let job = jobs_in("cancelled", "running").into_iter().find(|job| !cancelled.contains(job));
            let job = job.filter(|_| stored == "features" || !project.cached(stored).is_empty());
            job.is_some_and(|job| {
                cancelled.push(job.clone());
                Command::new("scancel").arg(job).status().unwrap().success()
            }) || child.try_wait().unwrap().is_some()
        });
    }
    assert!(child.wait().unwrap().success(), "{}", project.read("log"));
    assert_mentions(&project.read("log"), &["ended early"]);
    assert_eq!(project.fingerprint("slurm"), project.fingerprint("local"));
    assert_eq!(project.cached("scratch"), [] as [std::path::PathBuf; 0]);
}

#[test]
#[ignore = "needs Slurm"]
fn an_interrupted_coordinator_cancels_its_jobs_and_loses_no_trial() {
    let project = project_on("interrupted");
    before_each_worker(&project, "[ -d ../../trials ] && sleep 600");
    let mut child = project.spawn(&format!("run slurm.toml {SLURM} --set optimizer.budget=8 --out out"));
    wait_until(|| project.cached("trials").len() == 4 && !jobs_in("interrupted", "pending").is_empty());
    interrupt(&child);
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!(jobs_in("interrupted", "pending,running"), [""; 0]);
    before_each_worker(&project, "");
    let resumed = project.run(&format!("slurm.toml {SLURM} --set optimizer.budget=5 --set final.top=0"));
    assert_eq!(computed_subjects(&resumed, "trial").len(), 1);
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_that_keeps_dying_is_reported_with_its_log() {
    let project = project_on("dying");
    before_each_worker(&project, "echo out of luck; exit 1");
    let error = project.fails(&format!("run slurm.toml {SLURM} --set slurm.retries=1"));
    assert_mentions(&error, &["2 times", "0.log", "out of luck"]);
    assert_mentions(
        &project.fails(&format!("run slurm.toml {SLURM} --set slurm.partition=none")),
        &["sbatch", "partition"],
    );
}

#[test]
#[ignore = "needs Slurm"]
fn nodes_compute_with_the_profile_of_the_run_or_are_left_out() {
    let project = project_on("mixed");
    let oldest = engine_nn::simd::Isa::available().last().unwrap().name;
    let run = |arguments: String| project.command(&arguments).env("ENGINE_SIMD", oldest).output().unwrap();
    let experiment = "run slurm.toml --set final.top=0";
    succeeded(run(format!("{experiment} --out local --cache-dir local-cache")));
    before_each_worker(&project, "unset ENGINE_SIMD");
    succeeded(run(format!("{experiment} {SLURM} --out slurm")));
    assert_eq!(project.fingerprint("slurm"), project.fingerprint("local"));

    before_each_worker(&project, r#"sed -i 's/"device":"cpu"/"device":"candle"/' "$4/$5.pack""#);
    let error = failed(run(format!("{experiment} {SLURM} --set seed=1")));
    assert_mentions(&error, &["leaving out node", "candle"]);
}

#[test]
#[ignore = "needs Slurm"]
fn with_gpus_a_node_is_asked_for_its_profile_once() {
    let project = project_on("probed");
    let plan =
        || project.command(&format!("plan slurm.toml {SLURM} --set slurm.gpus=1 --device candle")).output().unwrap();
    let (first, second) = (plan(), plan());
    assert_mentions(&String::from_utf8_lossy(&first.stderr), &["asking Slurm"]);
    assert!(second.stderr.is_empty());
    assert_mentions(&succeeded(first), &["on Slurm, candle"]);
}

#[test]
fn without_slurm_the_executor_says_so() {
    let project = Project::tiny();
    let output =
        project.command("run tiny.toml --executor slurm").env("PATH", project.path("nothing")).output().unwrap();
    assert_mentions(&failed(output), &["cannot run sbatch", "hint:"]);
}
