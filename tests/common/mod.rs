//! A project in a temporary folder, with tiny rendered data and random weights, and the binary run inside it.

// Each test binary uses its own part of this.
#![allow(dead_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use engine::results::Results;
use engine_nn::backbone::{Backbone, random_weights};
use engine_nn::checkpoint;
use serde_json::Value;
use tempfile::TempDir;

/// `tiny.toml`, which takes a fraction of a second. The tests of the uncertainty turn that on.
pub const TINY: &str = r#"
[data]
train = "train.toml"
test = ["test.toml"]

[input]
size = 32

[augment]
views = 2

[backbone]
model = "resnet18"
layer = "layer2"
weights = "weights.safetensors"

[space]
kernels = [1, 3]
flops_multipliers = 1

[train]
epochs = 2
batch_size = 8

[optimizer]
kind = "ga"
budget = 4
population = 4

[final]
epochs = 2
uncertainty = false
"#;

pub struct Project {
    folder: TempDir,
}

impl Project {
    pub fn empty() -> Self {
        // With a space and an accent, as users' folders have.
        Self { folder: tempfile::Builder::new().prefix("é ngine-").tempdir().unwrap() }
    }

    /// With `tiny.toml` and all that it names: 24 images to train and validate on, and 6 to test on.
    pub fn tiny() -> Self {
        let project = Self::empty();
        project.write("tiny.toml", TINY);
        project.write("train.toml", "format = 'synthetic'\npersons = 8\nimages_per_person = 3");
        project.write("test.toml", "extends = 'train.toml'\nfirst_person = 100\npersons = 2");
        project.write_weights("weights.safetensors", 0);
        project
    }

    /// Random weights of ResNet-18 up to `layer2`.
    pub fn write_weights(&self, name: &str, seed: u64) {
        let network = Backbone::ResNet18.network(32, &["layer2"]).unwrap();
        checkpoint::write(&self.path(name), &checkpoint::state_dict(&random_weights(network, seed))).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The binary with the words of `arguments`, in the project's folder and with the cache `cache` there.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.inside(env!("CARGO_BIN_EXE_engine"));
        command.args(arguments.split_whitespace());
        command
    }

    /// [`Self::command`], after a shell has run `setup`, such as a `ulimit`.
    pub fn command_after(&self, setup: &str, arguments: &str) -> Command {
        let mut command = self.inside("sh");
        command.args(["-c", &format!("{setup}; exec \"$@\""), "sh", env!("CARGO_BIN_EXE_engine")]);
        command.args(arguments.split_whitespace());
        command
    }

    pub fn inside(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.folder.path())
            .env("ENGINE_CACHE_DIR", self.path("cache"))
            .env_remove("ENGINE_DATA_DIR");
        command
    }

    /// Starts the binary, with its log going to the file `log`.
    pub fn spawn(&self, arguments: &str) -> Child {
        let log = fs::File::options().create(true).append(true).open(self.path("log")).unwrap();
        self.command(arguments).stdout(Stdio::null()).stderr(log).spawn().unwrap()
    }

    /// Runs a command that must succeed, and gives its stdout.
    pub fn ok(&self, arguments: &str) -> String {
        succeeded(self.command(arguments).output().unwrap())
    }

    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{arguments} --json"))).unwrap()
    }

    /// Runs a command that must fail cleanly, and gives its stderr.
    pub fn fails(&self, arguments: &str) -> String {
        failed(self.command(arguments).output().unwrap())
    }

    /// `engine run` into the folder `out`, which is then read.
    pub fn run(&self, arguments: &str) -> Results {
        self.ok(&format!("run {arguments} --out out"));
        self.results("out")
    }

    pub fn results(&self, folder: &str) -> Results {
        Results::read(&self.path(folder)).unwrap()
    }

    /// The hash of each file of a result folder that must be reproducible byte for byte.
    pub fn fingerprint(&self, folder: &str) -> BTreeMap<String, String> {
        let is_result = |path: &Path| {
            path.extension().is_some_and(|ending| ending == "parquet" || ending == "safetensors")
                && !path.ends_with("timings.parquet")
        };
        let files = fs::read_dir(self.path(folder)).unwrap().map(|entry| entry.unwrap().path());
        let hash = |path: PathBuf| {
            (
                path.file_name().unwrap().to_string_lossy().into_owned(),
                blake3::hash(&fs::read(path).unwrap()).to_string(),
            )
        };
        let hashes: BTreeMap<_, _> = files.filter(|path| is_result(path)).map(hash).collect();
        assert!(hashes.len() >= 3, "{folder} has only {hashes:?}");
        hashes
    }

    /// The files of one kind in the cache, such as `trials`.
    pub fn cached(&self, kind: &str) -> Vec<PathBuf> {
        let entries = walkdir::WalkDir::new(self.path("cache/v1").join(kind)).sort_by_file_name().into_iter().flatten();
        entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
    }
}

pub fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn failed(output: Output) -> String {
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.code() == Some(1) && !stderr.contains("panicked"), "{}: {stderr}", output.status);
    stderr
}

/// The kinds of stage that were computed, and not taken from the cache.
pub fn computed(results: &Results) -> BTreeSet<&str> {
    results.tables.timings.iter().filter(|row| !row.cached).map(|row| row.stage.as_str()).collect()
}

/// The subject of each piece of work of one kind that was computed.
pub fn computed_subjects<'a>(results: &'a Results, stage: &str) -> Vec<&'a str> {
    let rows = results.tables.timings.iter().filter(|row| !row.cached && row.stage == stage);
    rows.map(|row| row.subject.as_str()).collect()
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is missing from:\n{text}");
    }
}

/// The deadline only keeps a broken build from hanging.
#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(300), "waited in vain");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Sends a child what Ctrl-C does.
pub fn interrupt(child: &Child) {
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success());
}
