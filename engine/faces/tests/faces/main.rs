//! The crate's tests, linked once.

mod copies;
mod folders;
mod photos;
mod poses;
mod tables;
mod views;

use std::fs;
use std::path::Path;

use anyhow::Result;
use engine_faces::{Dataset, DatasetSpec, Pose, Source};
use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}

fn write(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

/// Reads the dataset at `root`, whose file has the given text.
fn read(file: &str, root: &Path) -> Result<Dataset> {
    open(file, root)?.read()
}

fn open(file: &str, root: &Path) -> Result<Source> {
    Source::open(toml::from_str::<DatasetSpec>(file)?, root, Default::default())
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, message: &str) {
    let error = format!("{:#}", result.err().expect("it should fail"));
    assert!(error.contains(message), "`{message}` is not in: {error}");
}

#[track_caller]
fn assert_close<const N: usize>(actual: [f32; N], expected: [f32; N], tolerance: f32) {
    let is_close = actual.iter().zip(expected).all(|(actual, expected)| (actual - expected).abs() <= tolerance);
    assert!(is_close, "{actual:?} is not {expected:?}");
}

#[track_caller]
fn assert_same_pose(actual: Pose, expected: Pose) {
    assert_close(actual.to_array(), expected.to_array(), 1e-3);
}
