//! Hashes the sources that compute each cached stage, and lists the files that `engine init` writes.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs};

/// The code behind one kind of cache entry. An edit elsewhere leaves those entries valid.
struct Stage {
    name: &'static str,
    /// Under `engine/`.
    sources: &'static [&'static str],
    /// Parts of those that have no say in the result.
    except: &'static [&'static str],
    /// The starts of the names of libraries whose version can change the result.
    libraries: &'static [&'static str],
}

const STAGES: &[Stage] = &[
    Stage {
        name: "DATASET",
        sources: &["faces/src"],
        except: &["faces/src/view", "faces/src/draw.rs"],
        libraries: &["csv", "matfile", "nalgebra", "rand"],
    },
    Stage {
        name: "DETECTOR",
        sources: &["nn/src", "model/src/detector", "model/src/dataset_boxes.rs"],
        except: &["nn/src/backbone", "nn/src/head", "nn/src/onnx", "nn/src/train", "nn/src/few_shot"],
        libraries: &["fearless_simd", "image", "png", "zune"],
    },
    Stage {
        name: "FEATURES",
        sources: &["faces/src", "nn/src", "src/backbone.rs", "src/jobs/features.rs"],
        except: &[
            "faces/src/dataset",
            "faces/src/draw.rs",
            "nn/src/head",
            "nn/src/train",
            "nn/src/few_shot",
            "nn/src/onnx/export.rs",
        ],
        libraries: &["candle", "fearless_simd", "gemm", "half", "image", "nalgebra", "png", "rand", "zune"],
    },
    Stage {
        name: "TRAINING",
        sources: &["nn/src", "src/jobs/training.rs"],
        except: &["nn/src/backbone", "nn/src/checkpoint", "nn/src/infer", "nn/src/onnx", "nn/src/few_shot"],
        libraries: &["candle", "fearless_simd", "gemm", "half", "rand"],
    },
    Stage {
        name: "FEW_SHOT",
        sources: &["nn/src/few_shot", "src/few_shot"],
        except: &["src/few_shot/report.rs", "src/few_shot/calibration.rs"],
        libraries: &["nalgebra", "rand"],
    },
    Stage {
        name: "SEARCH",
        sources: &["search/src", "src/fitness", "src/stages"],
        except: &[],
        libraries: &["bobyqa"],
    },
];

fn main() {
    let lock = fs::read_to_string(watched("Cargo.lock")).unwrap_or_default();
    for stage in STAGES {
        let mut hasher = DefaultHasher::new();
        let sources = stage.sources.iter().flat_map(|source| files_in(&watched(Path::new("engine").join(source)), 8));
        for file in sources.filter(|file| !stage.except.iter().any(|part| file.starts_with(format!("engine/{part}")))) {
            fs::read(file).unwrap().hash(&mut hasher);
        }
        for package in lock.split("[[package]]\nname = \"") {
            if stage.libraries.iter().any(|library| package.starts_with(library)) {
                package.lines().take(2).for_each(|line| line.hash(&mut hasher));
            }
        }
        println!("cargo::rustc-env=ENGINE_CODE_{}={:016x}", stage.name, hasher.finish());
    }

    // The folders under `datasets/` are users' data, which is neither listed nor watched.
    let datasets = files_in(Path::new("datasets"), 1).into_iter().filter(|file| has_ending(file, &["toml"]));
    let experiments = files_in(&watched("experiments"), 3).into_iter();
    let mut list = String::from("&[");
    for file in datasets.chain(experiments.filter(|file| has_ending(file, &["toml", "rhai", "csv"]))) {
        write!(list, "({file:?}, include_str!({:?})),", file.canonicalize().unwrap()).unwrap();
    }
    fs::write(Path::new(&env::var("OUT_DIR").unwrap()).join("bundled.rs"), list + "]").unwrap();
}

fn watched(path: impl Into<PathBuf>) -> PathBuf {
    let path = path.into();
    println!("cargo::rerun-if-changed={}", path.display());
    path
}

fn has_ending(file: &Path, endings: &[&str]) -> bool {
    file.extension().is_some_and(|ending| endings.iter().any(|known| ending == *known))
}

/// The files at or under `path`, sorted, without hidden ones.
fn files_in(path: &Path, depth: usize) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path.to_owned()];
    }
    let entries = fs::read_dir(path).into_iter().flatten().flatten().filter(|_| depth > 0);
    let visible = entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    let mut files: Vec<_> = visible.flat_map(|entry| files_in(&entry.path(), depth - 1)).collect();
    files.sort();
    files
}
