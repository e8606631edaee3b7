//! Features that are cached in fewer channels, and fewer views for large datasets.

use std::fs;

use engine_model::file::Model;
use serde_json::Value;

use crate::common::{Project, assert_mentions, computed_subjects};

const ONE_GENOME: &str = "tiny.toml --set optimizer.kind=list --set optimizer.genomes=['1111110000000']";

fn feature_stages(plan: &Value) -> impl Iterator<Item = &Value> {
    plan["stages"].as_array().unwrap().iter().filter(|stage| stage["stage"] == "features")
}

#[test]
fn the_cache_shrinks_and_the_model_keeps_its_layers() {
    let (whole, narrow) = (Project::tiny(), Project::tiny());
    let projected = format!("{ONE_GENOME} --set backbone.projection=16 --set final.ensemble=2");
    let promised: u64 =
        feature_stages(&narrow.json(&format!("plan {projected}"))).map(|stage| stage["bytes"].as_u64().unwrap()).sum();
    let results = [whole.run(&format!("{ONE_GENOME} --set final.ensemble=2")), narrow.run(&projected)];

    let [whole_bytes, narrow_bytes] = [&whole, &narrow]
        .map(|project| project.cached("features").iter().map(|path| fs::metadata(path).unwrap().len()).sum::<u64>());
    assert!(narrow_bytes < whole_bytes / 4 && narrow_bytes.abs_diff(promised) < 1000);
    let [first, second] = [&whole, &narrow].map(|project| Model::load(&project.path("out/best.safetensors")).unwrap());
    assert_eq!((first.backbone, first.head.network), (second.backbone, second.head.network));
    assert_eq!(results[0].tables.trials[0].params, results[1].tables.trials[0].params);

    let fingerprint = narrow.fingerprint("out");
    narrow.run(&format!("{projected} --cache-dir other --jobs 1"));
    assert_eq!(narrow.fingerprint("out"), fingerprint);
}

#[test]
fn a_projection_that_drops_nothing_starts_from_the_same_head() {
    let project = Project::tiny();
    let untrained = format!("{ONE_GENOME} --set train.learning_rate=1e-9 --set precision=f32");
    let [whole, projected] =
        [0, 128].map(|width| project.run(&format!("{untrained} --set backbone.projection={width}")).tables);
    let [whole, projected] =
        [whole, projected].map(|tables| [tables.trials[0].val_error.unwrap(), tables.tests[0].error]);
    assert_ne!(whole, projected);
    assert!(
        whole.iter().zip(projected).all(|(whole, projected)| (projected / whole - 1.0).abs() < 0.01),
        "{whole:?} {projected:?}"
    );
}

#[test]
fn the_projection_depends_on_the_training_images_alone() {
    let project = Project::tiny();
    for (name, first_person) in [("held", 200), ("other-held", 300), ("other-train", 400)] {
        project.write(&format!("{name}.toml"), format!("extends = 'test.toml'\nfirst_person = {first_person}"));
    }
    let experiment = format!("{ONE_GENOME} --set backbone.projection=16 --set data.validation=held.toml");
    project.run(&experiment);
    let results = project.run(&format!("{experiment} --set data.validation=other-held.toml"));
    assert_eq!(computed_subjects(&results, "features"), ["other-held", "other-held"]);
    let results = project.run(&format!("{experiment} --set data.train=other-train.toml"));
    assert!(computed_subjects(&results, "features").contains(&"held"));
}

#[test]
fn what_needs_whole_features_gets_them_or_refuses_the_key() {
    let project = Project::tiny();
    let plan = "plan tiny.toml --set backbone.projection=16";
    for (key, value) in [("space.input_prelu", "true"), ("backbone.tune_from", "layer1")] {
        assert_mentions(&project.fails(&format!("{plan} --set {key}={value}")), &["backbone.projection", key]);
    }
    let tuned = project.ok(&format!("{plan} --set final.tune_from=layer1"));
    assert!(tuned.contains("layer2 in 16 channels") && !tuned.contains("layer1 in"), "{tuned}");
}

#[test]
fn the_views_are_limited_in_pairs_and_recorded() {
    let project = Project::tiny();
    for (total, views) in [(24 * 8, 8), (24 * 8 - 1, 6), (1, 2)] {
        project.run(&format!("{ONE_GENOME} --set augment.views=8 --set augment.total_views={total} --set final.top=0"));
        let settings: Value = serde_json::from_str(&project.read("out/inputs/settings.json")).unwrap();
        assert_eq!(settings["main"]["augment"]["views"], views);
    }
}

#[test]
fn each_searched_layer_counts_towards_the_default_projection() {
    let project = Project::empty();
    let backbone = "backbone = { model = 'facenet', weights = 'random' }";
    project.write("wide.toml", format!("data.train = 'many.toml'\naugment.views = 64\n{backbone}"));
    project.write("many.toml", "format = 'synthetic'\npersons = 24\nimages_per_person = 50");
    // It fails after it has printed the plan if this disk is too small.
    let is_projected = |layers: &str| {
        let output = project.command(&format!("plan wide.toml --set {layers}")).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert_mentions(&text, &["64 views, B"]);
        text.contains("B5 in 192 channels")
    };
    assert!(!is_projected("backbone.layer=B5") && is_projected("space.layers=['B5','B10']"));
}

#[test]
#[ignore = "plans for 122,450 images"]
fn the_best_experiment_fits_in_ten_gigabytes_on_all_of_300w_lp() {
    let project = Project::empty();
    project.ok("init .");
    project.write("all.toml", "format = 'synthetic'\npersons = 2449\nimages_per_person = 50");
    let sets = "--set data.train=all.toml --set data.test=[] --set backbone.weights=random --set repeats=1";
    // It fails after it has printed the plan if this disk is too small.
    let output = project.command(&format!("plan experiments/best.toml {sets} --json")).output().unwrap();
    let plan: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!((1_000_000_000..10_000_000_000).contains(&plan["bytes"].as_u64().unwrap()), "{plan}");
}
