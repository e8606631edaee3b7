//! The Slurm executor: on a real cluster, which `tests/slurm/with-cluster` starts, and on stand-ins for its commands.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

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
    write_script(project, "wrapper", &format!("{script}\nexec '{}' \"$@\"", env!("CARGO_BIN_EXE_engine")));
}

fn write_script(project: &Project, name: &str, script: &str) {
    project.write(name, format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(project.path(name), Permissions::from_mode(0o755)).unwrap();
}

/// A tiny project with the stand-ins of `tests/slurm/stand-in` as its Slurm.
fn project_on_stand_in() -> Project {
    let project = Project::tiny();
    fs::create_dir_all(project.path("slurm/queue")).unwrap();
    for command in ["sbatch", "squeue", "scancel"] {
        let stand_in = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/slurm/stand-in");
        std::os::unix::fs::symlink(stand_in, project.path("slurm").join(command)).unwrap();
    }
    project
}

fn on_stand_in(project: &Project, setup: &str, options: &str) -> Command {
    let arguments = format!("run tiny.toml --executor slurm --set slurm.poll_seconds=0.1 --out out {options}");
    project.command_after(&format!("export PATH=\"$PWD/slurm:$PATH\"; {setup}"), &arguments)
}

fn calls(project: &Project, command: &str) -> Vec<String> {
    let calls = fs::read_to_string(project.path("slurm/calls")).unwrap_or_default();
    calls.lines().filter(|line| line.starts_with(command)).map(str::to_owned).collect()
}

fn hang_up(child: &Child) {
    assert!(Command::new("sh").args(["-c", &format!("kill -HUP {}", child.id())]).status().unwrap().success());
}

#[test]
fn arrays_shrink_to_the_submit_limit_and_nothing_is_cancelled() {
    let project = project_on_stand_in();
    succeeded(
        on_stand_in(&project, "export MAX_SUBMIT_JOBS=1", "--set slurm.pack_seconds=0 --set final.uncertainty=true")
            .output()
            .unwrap(),
    );
    assert!(calls(&project, "sbatch").iter().any(|call| !call.contains("--array=0-0")), "no array was too large");
    assert_eq!(calls(&project, "scancel"), [""; 0]);
    project.ok("run tiny.toml --set final.uncertainty=true --out local --cache-dir local-cache");
    assert_eq!(project.fingerprint("out"), project.fingerprint("local"));
}

#[test]
fn jobs_on_another_cluster_are_followed_there_and_cancelled_on_a_hang_up() {
    let project = project_on_stand_in();
    let setup = "export NEVER_START=1 SCANCEL_PARTITION=other";
    let mut command = on_stand_in(&project, setup, "--set slurm.options=['--clusters=far']");
    let mut child = command.stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| calls(&project, "squeue").len() >= 3);
    // Tests that run under `nohup` hand its immunity on.
    if Command::new("sh").args(["-c", "kill -HUP $$"]).status().unwrap().success() {
        interrupt(&child);
    } else {
        hang_up(&child);
    }
    assert_eq!(child.wait().unwrap().code(), Some(130));
    calls(&project, "squeue").iter().for_each(|call| assert_mentions(call, &["--clusters=far", "--me"]));
    assert_eq!(fs::read_dir(project.path("slurm/queue")).unwrap().count(), 0);
}

#[test]
fn under_nohup_a_hang_up_changes_nothing() {
    let project = project_on_stand_in();
    let mut command = on_stand_in(&project, "trap '' HUP", "--set final.top=0");
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| !calls(&project, "sbatch").is_empty());
    hang_up(&child);
    assert!(child.wait().unwrap().success());
    assert_eq!(calls(&project, "scancel"), [""; 0]);
}

#[test]
fn time_outs_of_squeue_end_neither_the_gpu_probe_nor_the_run() {
    let project = project_on_stand_in();
    let options = "--set slurm.gpus=1 --device cpu --set final.top=0";
    let output = on_stand_in(&project, "export QUEUE_TIMES_OUT=1", options).output().unwrap();
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["asking Slurm", "timed out"]);
    succeeded(output);
    assert_eq!(calls(&project, "scancel"), [""; 0]);
}

#[test]
fn a_gpu_that_no_node_has_any_more_is_forgotten() {
    let project = project_on_stand_in();
    let options = "--set slurm.gpus=1 --device cpu --set final.top=0";
    let program = format!("export PROGRAM='{}'", project.path("wrapper").display());
    let run = |setup: &str| on_stand_in(&project, setup, options).output().unwrap();
    // The probe's node has another device than all that come after it.
    let other_device = r#"sed -i 's/"device":"cpu"/"device":"candle"/' "$4/$5.pack""#;
    before_each_worker(&project, &format!(r#"grep -q '"profile":null' "$4/$5.pack" && {other_device}"#));
    assert_mentions(&failed(run(&program)), &["leaving out node", "the next run"]);
    succeeded(run("true"));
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
    // A job that is cancelled while it writes leaves half an entry, which a later run clears.
    let mut left = project.cached("scratch");
    left.retain(|path| !path.parent().unwrap().ends_with("scratch") || path.to_string_lossy().contains("lease-"));
    assert_eq!(left, [] as [std::path::PathBuf; 0]);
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
