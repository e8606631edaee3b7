//! Every command that writes is run beside and on top of the user's files, and all of those stay as they were.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use crate::common::{Project, assert_mentions};

/// A project that remembers which files are the user's.
struct Watched {
    project: Project,
    own: BTreeMap<String, Vec<u8>>,
}

impl Watched {
    /// With results in `out`, and with `labels.csv` and `labels.toml` for the photos in `photos`.
    fn new() -> Self {
        let project = Project::tiny();
        project.ok("run tiny.toml --out out");
        project.write("labels.csv", project.ok("dataset test.toml --csv --images rendered"));
        project.write("labels.csv", project.read("labels.csv").replace("rendered", "photos"));
        fs::rename(project.path("rendered"), project.path("photos")).unwrap();
        fs::remove_file(project.path("photos/.engine")).unwrap();
        project.write("table.toml", "format = 'csv'\nroot = 'labels.csv'");
        project.write("labels.toml", "extends = 'table.toml'");
        let mut watched = Self { project, own: BTreeMap::new() };
        for name in ["labels.csv", "labels.toml", "table.toml", "tiny.toml", "weights.safetensors", PHOTO] {
            watched.watch(name);
        }
        watched
    }

    fn watch(&mut self, name: &str) {
        self.own.insert(name.to_owned(), fs::read(self.project.path(name)).unwrap());
    }

    fn add(&mut self, names: &str) {
        for name in names.split_whitespace() {
            self.project.write(name, format!("my {name}"));
            let year_ago = SystemTime::now() - Duration::from_secs(365 * 86_400);
            File::open(self.project.path(name)).unwrap().set_modified(year_ago).unwrap();
            self.watch(name);
        }
    }

    #[track_caller]
    fn assert_intact(&self, after: &str) {
        for (name, content) in &self.own {
            assert!(fs::read(self.project.path(name)).ok().as_ref() == Some(content), "`{after}` has harmed {name}");
        }
    }

    #[track_caller]
    fn ok(&self, command: &str) {
        self.project.ok(command);
        self.assert_intact(command);
    }

    #[track_caller]
    fn refused(&self, command: &str, file: &str) {
        assert_mentions(&self.project.fails(command), &[file, "hint:"]);
        self.assert_intact(command);
    }
}

const PHOTO: &str = "photos/100/000.png";
const MODEL: &str = "out/best.safetensors";
const IN_RESULTS: &str = "out/notes.txt out/.partial/draft out/models/adapted.safetensors out/figures/mine.svg \
                          out/tables/mine.tex out/inputs/notes.md out/inputs/datasets/mine.toml out/previous/mine";

#[test]
fn results_and_reports_replace_only_what_they_wrote() {
    let mut watched = Watched::new();
    watched.add(IN_RESULTS);
    watched.ok("run tiny.toml --out out");
    watched.ok("report out");
    watched.ok("reproduce out --cached --out again");
    watched.ok("run tiny.toml --set final.top=0 --out out");
    assert!(!watched.project.path("out/models/model-001.safetensors").exists(), "stale results stay");
    watched.refused("reproduce out --cached --out out", "reads out/inputs");

    watched.add("mine/models/model-001.safetensors mine/figures/mine.svg");
    watched.refused("run tiny.toml --out mine", "model-001.safetensors");
    watched.add("paper/report.html thesis/tables/datasets.tex notes/tables/mine.tex odd/.engine");
    watched.refused("run tiny.toml --out paper", "report.html");
    watched.refused("reproduce out --cached --out paper", "report.html");
    watched.refused("report out --out paper", "report.html");
    watched.refused("report out --out thesis", "datasets.tex");
    watched.refused("report out --out odd", ".engine");
    watched.ok("report out again --out notes");
    watched.ok("report out --out notes");

    watched.add("out/tables/datasets.tex");
    watched.refused("report out", "datasets.tex");
    watched.refused("run tiny.toml --out out", "datasets.tex");
}

#[test]
fn results_without_a_record_are_kept_and_then_replaced() {
    let mut watched = Watched::new();
    let key = watched.project.results("out").manifest.key.short();
    watched.project.write("out/.engine", "");
    watched.project.write("out/tables/datasets.tex", "edited");
    watched.add(IN_RESULTS);
    watched.ok("report out");
    assert_eq!(watched.project.read(&format!("out/previous/{key}/tables/datasets.tex")), "edited");
    assert!(watched.project.results(&format!("out/previous/{key}")).manifest.complete);
    watched.ok("run tiny.toml --set final.top=0 --out out");
    assert!(!watched.project.path("out/best.safetensors").exists());
}

#[test]
fn a_named_output_replaces_no_input() {
    let mut watched = Watched::new();
    watched.watch(MODEL);
    std::os::unix::fs::symlink(".", watched.project.path("link")).unwrap();
    for input in ["labels.csv", "labels.toml", "table.toml", PHOTO, MODEL, "link/labels.csv"] {
        watched.refused(&format!("adapt {MODEL} labels.toml --out {input}"), input);
    }
    watched.refused(&format!("dataset labels.toml --preview {PHOTO}"), PHOTO);
    watched.refused(&format!("export {MODEL} --onnx link/{MODEL}"), MODEL);
    watched.refused(&format!("export {MODEL} --onnx photos"), "photos");
    for _ in 0..2 {
        watched.ok(&format!("adapt {MODEL} labels.toml --out out/models/adapted.safetensors"));
        watched.ok("dataset labels.toml --preview photos/preview.png");
        watched.ok(&format!("export {MODEL} --onnx out/pose.onnx"));
    }
}

#[test]
fn images_replace_no_photo() {
    let mut watched = Watched::new();
    watched.refused("dataset test.toml --set seed=1 --images photos", ".png");
    watched.ok("dataset test.toml --images heads");
    watched.ok("dataset test.toml --set seed=1 --images heads");

    for name in ["p/me.png", "p/me-2.png", "q/me.png", "q/picked/me.png"] {
        watched.project.write(name, &watched.own[PHOTO]);
        watched.watch(name);
    }
    for _ in 0..2 {
        watched.ok(&format!("predict {MODEL} p/me.png --cropped --draw p"));
        watched.ok(&format!("predict {MODEL} q --cropped --draw q/picked"));
    }
    assert!(watched.project.path("p/me-3.png").exists() && !watched.project.path("p/me-4.png").exists());
}

#[test]
fn init_and_the_cache_leave_other_files_alone() {
    let mut watched = Watched::new();
    watched.add("experiments/ga.toml datasets/labels.toml");
    watched.ok("init --csv labels.csv");

    watched
        .add("cache/v1/models/resnet/w.pt cache/v1/results/ab/table.csv cache/v1/scratch/notes cache/v1/scratch/a/b");
    watched.ok("run tiny.toml --out out");
    watched.ok("cache prune --max-size 0");
    assert_eq!(watched.project.json("cache")["bytes"], 0);
}
