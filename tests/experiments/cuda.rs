//! The binary on the CUDA kernels, which tests/cuda compiles for the host.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

use crate::common::{Project, assert_mentions, succeeded};

const WITH_EMULATOR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cuda/with-emulator");

/// With `small.toml`: a search on small maps, and then fine-tuning.
fn project() -> Project {
    let project = Project::tiny();
    let settings = "[input]\nsize = 16\n[final]\nepochs = 1\ntune_from = 'layer1'";
    project.write("small.toml", format!("extends = 'tiny.toml'\n{settings}"));
    project
}

fn on_emulator(project: &Project, arguments: &str) -> Command {
    let mut command = project.inside(WITH_EMULATOR);
    command.arg(env!("CARGO_BIN_EXE_engine")).args(arguments.split_whitespace());
    command
}

#[test]
#[ignore = "needs g++"]
fn a_search_on_the_kernels_follows_the_cpu_and_repeats_with_streamed_features() {
    let project = project();
    succeeded(on_emulator(&project, "run small.toml --out resident").output().unwrap());
    let mut again = on_emulator(&project, "run small.toml --out streamed --jobs 1 --cache-dir other");
    succeeded(again.env("ENGINE_GPU_FEATURE_MB", "0").output().unwrap());
    assert_eq!(project.fingerprint("resident"), project.fingerprint("streamed"));

    let (emulated, cpu) = (project.results("resident"), project.run("small.toml --device cpu --set precision=f32"));
    assert_eq!(emulated.manifest.numerics, "cuda emulator, fused");
    assert_eq!((emulated.tables.trials.len(), cpu.tables.trials.len()), (4, 4));
    for (ours, theirs) in emulated.tables.trials.iter().zip(&cpu.tables.trials) {
        let ratio = ours.val_error.unwrap() / theirs.val_error.unwrap();
        assert!(ours.genome == theirs.genome && (ratio - 1.0).abs() < 0.05, "{}: {ratio}", ours.genome);
    }
}

/// The log of a command that must succeed.
fn log_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    succeeded(output);
    log
}

#[test]
#[ignore = "needs g++"]
fn every_kernel_is_checked_on_first_use_only() {
    // Has the emulator log each launch, and all the kernels that it knows.
    let logging = r#"s/const auto found = KERNELS.find(name);/& fprintf(stderr, "ran %s\\n", name); \
        for (auto\& kernel : KERNELS) fprintf(stderr, "has %s\\n", kernel.first.c_str());/"#;
    let project = project();
    let plan = || log_of(on_emulator(&project, "plan small.toml").env("ENGINE_TEST_FAULT", logging));
    let (first, second) = (plan(), plan());
    assert_mentions(&first, &["checking the training kernels", "checking the backbone's kernels"]);
    let kernels = |verb: &str| BTreeSet::from_iter(first.lines().filter_map(|line| line.strip_prefix(verb)));
    assert!(!first.contains("fail") && kernels("has ").contains("conv_forward"));
    assert_eq!(kernels("ran "), kernels("has "));
    assert!(!second.contains("checking") && !second.contains("ran "), "{second}");
}

#[test]
#[ignore = "needs g++"]
fn kernels_with_a_wrong_index_fail_their_check_each_time_and_candle_takes_over() {
    // The backward pass of a convolution always reads its first tap, and the backbone its first weights.
    let faults = "s/tile(other, link.x, own)/tile(other, 0, own)/; s/weights + at, sizeof/weights + at % 8, sizeof/";
    let project = project();
    for command in ["plan small.toml", "run small.toml --out out"] {
        let log = log_of(on_emulator(&project, command).env("ENGINE_TEST_FAULT", faults));
        assert_mentions(
            &log,
            &["the training kernels fail their check", "the gradient of `", "heads train through candle"],
        );
        assert_mentions(&log, &["the backbone's kernels fail their check", "`stem.relu` has"]);
    }
    assert_eq!(project.results("out").manifest.numerics, "cuda emulator");
    project.ok("run small.toml --device candle --out candle");
    assert_eq!(project.fingerprint("out")["trials.parquet"], project.fingerprint("candle")["trials.parquet"]);
}

#[test]
#[ignore = "needs g++"]
fn few_shot_experiments_and_predict_run_on_the_kernels() {
    let project = project();
    let few_shot =
        "[few_shot]\nfolds = 2\nways = [1]\nshots = [1]\ntasks = 2\nconvolutions = [8]\nlatent = [8]\nepisodes = 1";
    let backbone = "backbone = { model = 'resnet18', layer = 'layer2', weights = 'weights.safetensors' }";
    project.write(
        "few.toml",
        format!("data.train = 'train.toml'\ninput.size = 16\ntrain.epochs = 1\n{backbone}\n{few_shot}"),
    );
    succeeded(on_emulator(&project, "run few.toml --out few").output().unwrap());
    assert_eq!(project.results("few").manifest.numerics, "cuda emulator, fused");

    project.run("small.toml --device cpu");
    project.write("face.ppm", [b"P6 4 4 255\n".to_vec(), (0..48).map(|at| at * 5).collect()].concat());
    let yaw = |json: String| serde_json::from_str::<Value>(&json).unwrap()["faces"][0]["yaw"].as_f64().unwrap();
    let command = "predict out/best.safetensors face.ppm --cropped --json";
    let (emulated, cpu) = (
        yaw(succeeded(on_emulator(&project, command).output().unwrap())),
        yaw(project.ok(&format!("{command} --device cpu"))),
    );
    assert!((emulated - cpu).abs() < 1.0, "{emulated}, not {cpu}");
}
