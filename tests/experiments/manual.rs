//! The manual, read as text: its commands work, and its links lead somewhere.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::common::{Project, succeeded};

/// Stands in for the two programs that the pages call. Experiments are made small, and take random weights so that
/// nothing is downloaded. Cargo has built this test, so only its `run` does anything.
const PROGRAMS: &str = r#"
engine() {
    case $1 in
    plan | run)
        case $2 in *compact.toml) ;; *) set -- "$@" --set optimizer.budget=3 ;; esac
        "$ENGINE" "$@" --set backbone.weights=random --set input.size=84 --set data.limit=60 \
            --set augment.views=2 --set train.epochs=1 --set final.epochs=1
        ;;
    *) "$ENGINE" "$@" ;;
    esac
}
cargo() {
    case $* in
    "run --release -- "*) shift 3 && engine "$@" ;;
    "test --release" | "install --locked --path .") ;;
    *) echo "this test does not know: cargo $*" >&2 && return 1 ;;
    esac
}
"#;

fn in_checkout(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

/// Does what a reader does: saves each TOML block under the name in its first line, and runs each shell block.
/// The files that a LaTeX block names must exist by then.
fn follow(page: &str, project: &Project) {
    let mut python = project.inside(&std::env::var("ENGINE_TEST_PYTHON").unwrap());
    python.arg(in_checkout("tests/peers/facenet_mtcnn.py")).args(["--wheel", "detector.whl"]);
    succeeded(python.output().unwrap());

    let text = fs::read_to_string(in_checkout(page)).unwrap();
    for block in text.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("toml", file) => project.write(file.lines().next().unwrap().strip_prefix("# ").unwrap(), file),
            ("sh", commands) => {
                let mut shell = project.inside("bash");
                shell.args(["-exo", "pipefail", "-c", &format!("{PROGRAMS}{commands}")]);
                shell.env("ENGINE", env!("CARGO_BIN_EXE_engine")).env("HOME", project.path(""));
                succeeded(shell.env("ENGINE_DETECTOR", project.path("detector.whl")).output().unwrap());
            }
            ("latex", source) => {
                for line in source.lines().filter(|line| line.contains("{results/")) {
                    let file = line.split(['{', '}']).nth(1).unwrap();
                    assert!(project.path(file).is_file(), "{page} names {file}, which was not written");
                }
            }
            (language, _) => panic!("{page} has a block of `{language}`, which nothing checks"),
        }
    }
}

#[track_caller]
fn assert_written(project: &Project, files: &[&str]) {
    for file in files {
        assert!(project.path(file).is_file(), "{file} was not written");
    }
}

#[test]
#[ignore = "needs ENGINE_TEST_PYTHON and ENGINE_DATA_DIR"]
fn the_commands_of_the_readme_work() {
    let project = Project::empty();
    project.ok("init");
    // Test sets stay whole under `data.limit`, so a tenth of each is taken here.
    for file in ["datasets/aflw2000.toml", "datasets/synthetic-test.toml"] {
        project.write(file, project.read(file) + "\npart = [0, 0.1]");
    }
    symlink(std::env::var_os("ENGINE_DATA_DIR").unwrap(), project.path("data")).unwrap();
    project.ok("dataset datasets/synthetic.toml --set persons=1 --set images_per_person=1 --images photos");
    image::open(project.path("photos/01/000.png")).unwrap().to_rgb8().save(project.path("me.jpg")).unwrap();
    follow("README.md", &project);
    assert_written(&project, &["results/ga/report.html", "out/me.jpg", "pose.onnx"]);
}

#[test]
#[ignore = "needs ENGINE_TEST_PYTHON"]
fn the_commands_of_the_tutorial_work() {
    let project = Project::empty();
    follow("docs/tutorial.md", &project);
    assert_written(&project, &["preview.png", "results/study/tables/error-by-group.tex", "pose.onnx"]);
    assert!(project.read("results/study/tables/main.md").contains('Δ'));
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_and_the_readme_lists_every_page() {
    let docs = fs::read_dir(in_checkout("docs")).unwrap().map(|entry| entry.unwrap().path());
    let docs: Vec<_> = docs.filter(|path| path.is_file()).collect();
    let readme = fs::read_to_string(in_checkout("README.md")).unwrap();
    for page in &docs {
        assert!(readme.contains(&format!("(docs/{})", page.file_name().unwrap().display())), "{page:?} is not listed");
    }
    for page in docs.into_iter().chain(["README.md", "CHANGELOG.md"].map(in_checkout)) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https:")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            let is_there =
                if heading.is_empty() { target.exists() } else { fs::read_to_string(target).is_ok_and(has_heading) };
            assert!(is_there, "{page:?} has a broken link to {link}");
        }
    }
}
