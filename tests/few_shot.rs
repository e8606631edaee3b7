//! Few-shot experiments and `engine adapt`, through the binary.

mod common;

use std::collections::BTreeSet;

use common::{Project, assert_mentions, computed};
use engine::results::Results;
use engine_faces::write_biwi_layout;
use engine_model::file::Model;
use engine_nn::few_shot::Method;

const FEW: &str = r#"
[data]
train = "persons.toml"

[input]
size = 32

[augment]
views = 2

[backbone]
model = "resnet18"
layer = "layer2"
weights = "weights.safetensors"

[train]
epochs = 3
batch_size = 8

[few_shot]
folds = 2
ways = [1, 2]
shots = [1, 3]
tasks = 3
convolutions = [8, 8]
latent = [16]
learner = [8]
episodes = 3
batch_size = 4
"#;

/// With `few.toml`, which trains on 5 persons and tests on 2.
fn project() -> Project {
    let project = Project::tiny();
    project.write("few.toml", FEW);
    project.write("persons.toml", "format = 'synthetic'\npersons = 7\nimages_per_person = 6");
    project
}

fn persons<'a>(results: &'a Results, role: &str) -> BTreeSet<&'a str> {
    results.tables.few_shot_persons.iter().filter(|row| row.role == role).map(|row| row.person.as_str()).collect()
}

#[test]
fn every_method_is_measured_beside_no_adaptation_with_paired_intervals() {
    let project = project();
    let results = project.run("few.toml");
    let tables = &results.tables;
    assert_eq!(tables.few_shot.len(), Method::ALL.len() * 4);
    assert_eq!([persons(&results, "validation").len(), persons(&results, "test").len()], [5, 2]);
    for row in &tables.few_shot {
        let errors = |method: &str| -> Vec<f64> {
            let tested = tables.few_shot_persons.iter().filter(|own| own.role == "test" && own.method == method);
            tested.filter(|own| (own.ways, own.shots) == (row.ways, row.shots)).map(|own| own.mae).collect()
        };
        let (own, plain) = (errors(&row.method), errors("none"));
        let gains = [plain[0] - own[0], plain[1] - own[1]];
        // Two values are one standard error from their mean, and Student's t is 12.706 for them.
        let is_interval = |ci95: Option<f64>, of: &[f64]| {
            (ci95.unwrap() - 12.706 * (of[0] - of[1]).abs() / 2.0).abs() <= 1e-4 * ci95.unwrap() + 1e-9
        };
        assert!((row.mae - (own[0] + own[1]) / 2.0).abs() < 1e-9 && is_interval(row.ci95, &own), "{row:?}");
        assert!((row.gain - (gains[0] + gains[1]) / 2.0).abs() < 1e-9 && is_interval(row.gain_ci95, &gains), "{row:?}");
        assert_eq!((row.tasks, row.gain == 0.0), (6 / row.ways, row.method == "none"), "{row:?}");
    }
    let validation = |method: &str| -> f64 {
        tables.few_shot.iter().filter(|row| row.ways == 1 && row.method == method).map(|row| row.val_mae).sum()
    };
    let chosen = &tables.few_shot.iter().find(|row| row.chosen).unwrap().method;
    assert!(Method::ALL[1..].iter().all(|method| validation(chosen) <= validation(&method.to_string())));

    assert_eq!(tables.episodes.len(), 2 * 2 * 3);
    let figures = ["figures/error-against-shots.svg", "figures/meta-training.svg", "tables/few-shot"];
    assert_mentions(&project.read("out/report.html"), &figures);
    assert_mentions(&project.read("out/report.html"), &["support images of a 2-way 1-shot task", "Query images"]);
}

#[test]
fn results_depend_on_neither_threads_nor_cache_and_a_rerun_computes_nothing() {
    let project = project();
    project.ok("run few.toml --jobs 1 --out one --cache-dir other");
    project.run("few.toml --jobs 3");
    assert_eq!(project.fingerprint("one"), project.fingerprint("out"));
    assert!(computed(&project.run("few.toml")).is_empty());
    assert_eq!(computed(&project.run("few.toml --set few_shot.steps=2")), ["adapt", "validate"].into());
    assert_mentions(&project.ok("plan few.toml"), &["validate", "2 test persons"]);
    assert_mentions(&project.ok("reproduce one"), &["identical"]);
}

#[test]
fn test_persons_steer_neither_the_model_nor_any_choice() {
    let project = project();
    let choices = |results: Results| -> Vec<_> {
        results.tables.few_shot.into_iter().map(|row| (row.val_mae, row.setting, row.chosen)).collect()
    };
    let (first, model) =
        (choices(project.run("few.toml")), Model::load(&project.path("out/best.safetensors")).unwrap());
    project.write("persons.toml", "format = 'synthetic'\npersons = 9\nimages_per_person = 6");
    let more = project.run("few.toml --set few_shot.test_persons=[6,7,8,9] --cache-dir other");
    assert_eq!(persons(&more, "test").len(), 4);
    assert_eq!(choices(more), first);
    assert!(Model::load(&project.path("out/best.safetensors")).unwrap() == model);
}

#[test]
fn pretraining_comes_first_and_may_not_hold_the_persons() {
    let project = project();
    let losses = |results: Results| -> Vec<_> {
        results.tables.epochs.iter().filter(|row| row.phase == "final").map(|row| row.train_loss).collect()
    };
    let fresh = losses(project.run("few.toml"));
    project.write("others.toml", "extends = 'persons.toml'\nfirst_person = 100");
    assert_ne!(losses(project.run("few.toml --set few_shot.pretrain.data=others.toml")), fresh);
    let trained_on = Model::load(&project.path("out/best.safetensors")).unwrap().info.trained_on;
    assert_eq!(trained_on.iter().map(|data| data.dataset.as_str()).collect::<Vec<_>>(), ["persons", "others"]);
    assert_mentions(&project.fails("plan few.toml --set few_shot.pretrain.data=persons.toml"), &["shares"]);
}

#[test]
fn the_candle_back_end_agrees_with_the_tuned_one() {
    let project = project();
    let [tuned, candle] = ["cpu", "candle"]
        .map(|device| project.run(&format!("few.toml --device {device} --set precision=f32 --set train.epochs=1")));
    for (tuned, candle) in tuned.tables.few_shot.iter().zip(&candle.tables.few_shot) {
        assert!((tuned.val_mae - candle.val_mae).abs() < 0.02 * tuned.val_mae, "{tuned:?} {candle:?}");
    }
    project.ok("adapt out/best.safetensors persons.toml --person 6 --out own.safetensors --device candle");
}

#[test]
fn the_biwi_file_runs_on_persons_in_its_layout_and_counts_each_once() {
    let project = project();
    project.ok("init");
    write_biwi_layout(&project.path("datasets/hpdb"), 0, 24, 3).unwrap();
    let smaller = [
        "backbone.model=resnet18",
        "backbone.layer=layer2",
        "backbone.weights=weights.safetensors",
        "input.size=32",
        "train.epochs=1",
        "few_shot.latent=[16]",
        "few_shot.shots=1",
        "few_shot.tasks=2",
        "few_shot.episodes=1",
    ];
    let results = project.run(&format!("experiments/few-shot/biwi.toml --set {}", smaller.join(" --set ")));
    assert_eq!(persons(&results, "test"), ["17", "19", "20", "23", "24"].into());
    assert_eq!(persons(&results, "validation").len(), 15);
    assert_eq!(results.tables.few_shot.iter().map(|row| row.ways).collect::<BTreeSet<_>>(), [1, 5].into());
    assert_eq!(results.manifest.runs[0].train_images, 19 * 3);
}

#[test]
fn mistakes_are_named_before_any_work() {
    let project = project();
    let mistakes: [(&str, &[&str]); 8] = [
        ("few_shot.test_persons=[12]", &["no person `12`", "its persons are"]),
        ("few_shot.test_persons=[1,2,3,4,5,6]", &["fewer than 2"]),
        ("few_shot.shots=6", &["too few for 6 shots"]),
        ("few_shot.shots=0", &["`shots` has 0"]),
        ("few_shot.ways=3", &["3-way tasks cannot be made of 2 test persons"]),
        ("few_shot.method=reptile", &["reptile", "ridge"]),
        ("few_shot.support.sitting=1", &["no column `sitting`"]),
        ("optimizer.budget=3", &["`optimizer.budget` has no effect", "`few_shot`"]),
    ];
    for (set, words) in mistakes {
        assert_mentions(&project.fails(&format!("run few.toml --set {set}")), words);
    }
    assert!(project.cached("features").is_empty());
}

/// Writes tables of one person whose yaw labels are all far from zero: 10 images to adapt to, and 10 others.
fn write_one_person(project: &Project) {
    write_biwi_layout(&project.path("heads"), 0, 1, 20).unwrap();
    for (name, frames) in [("support.csv", 0..10), ("query.csv", 10..20)] {
        let rows = frames.map(|frame| format!("heads/01/frame_{frame:05}_rgb.png,60,-30,,20,20,100,100\n"));
        project.write(name, format!("image,yaw,pitch,roll,x0,y0,x1,y1\n{}", rows.collect::<String>()));
    }
}

#[test]
fn adapt_gives_a_better_model_that_every_command_accepts() {
    let project = project();
    write_one_person(&project);
    let error = |model: &str| project.json(&format!("eval {model} query.csv"))["mae"].as_f64().unwrap();
    for (experiment, method) in [("tiny.toml", "ridge"), ("few.toml --set few_shot.method=maml", "maml")] {
        project.run(experiment);
        let report = project.json("adapt out/best.safetensors support.csv --out own.safetensors");
        assert_eq!((&report["method"], &report["n"]), (&method.into(), &10.into()));
        assert!(report["mae_held_out"].as_f64() < report["mae_before"].as_f64(), "{report}");
        assert!(error("own.safetensors") < error("out/best.safetensors"), "{method}");

        project.ok("adapt own.safetensors support.csv --shots 1 --out again.safetensors");
        assert_eq!(Model::load(&project.path("again.safetensors")).unwrap().info.adapted_to.len(), 2);
        project.ok("predict again.safetensors heads/01/frame_00000_rgb.png --cropped");
        project.ok("export again.safetensors --onnx own.onnx");
    }
    assert_mentions(&project.fails("adapt own.safetensors support.csv --out own.safetensors"), &["would overwrite it"]);
    assert_mentions(&project.fails("adapt own.safetensors support.csv --shots 11 --out x"), &["only 10"]);
    assert_mentions(&project.fails("adapt own.safetensors persons.toml --person ann --out x"), &["no person `ann`"]);
}
