//! Whole networks that start from pixels, and sizes that count the whole model.

use engine_model::file::Model;

use crate::common::{Project, assert_mentions, computed};

const PIXELS: &str = "
    extends = 'tiny.toml'
    backbone.model = 'none'
    [space]
    widths = [8, 8, [8, 16], 16]
    depths = [0, [0, 1], 1, 1]
    sizes = [24, 32]
    layers = ['grey', 'colour']";

fn project() -> Project {
    let project = Project::tiny();
    project.write("pixels.toml", PIXELS);
    project
}

#[test]
fn a_model_of_pixels_has_the_size_and_the_error_that_its_tables_say() {
    let project = project();
    for (layer, size) in [("grey", 24), ("colour", 32)] {
        let results = project.run(&format!("pixels.toml --set space.layers=['{layer}'] --set space.sizes=[{size}]"));
        let (winner, test) = (&results.tables.summary[0], &results.tables.tests[0]);
        let info = Model::load(&project.path("out/best.safetensors")).unwrap().info;
        assert_eq!((info.backbone.as_str(), info.layer.as_str(), info.input.size), ("none", layer, size));
        assert!((winner.total_mb - test.total_mb).abs() < 0.03, "{} and {}", winner.total_mb, test.total_mb);
        let error = project.json("eval out/best.safetensors test.toml")["mae"].as_f64().unwrap();
        assert!((error - test.error).abs() < 0.05, "{error} and {}", test.error);
        project.ok(&format!("export out/best.safetensors --onnx {layer}.onnx"));
    }
}

#[test]
fn fresh_views_give_the_same_bytes_on_any_number_of_threads_and_are_never_cached() {
    let project = project();
    project.run("pixels.toml --jobs 1");
    project.ok("run pixels.toml --jobs 2 --cache-dir other --out again");
    assert_eq!(project.fingerprint("out"), project.fingerprint("again"));

    let stored = project.cached("features");
    let longer = project.run("pixels.toml --set train.epochs=5 --set augment.blur_chance=1");
    assert_eq!(project.cached("features"), stored);
    assert!(computed(&longer).contains("trial") && !computed(&longer).contains("patches"));
}

#[test]
fn a_network_learns_poses_from_fresh_views() {
    let project = project();
    project.write("many.toml", "extends = 'train.toml'\npersons = 40\nimages_per_person = 8");
    let genome = "layout=stages,blocks=1111,widths=16/16/32/32,depths=0000,pooling=flatten";
    let one = format!("optimizer = {{ kind = 'list', genomes = ['{genome}'] }}\ntrain.epochs = 60\nfinal.top = 0");
    project.write("one.toml", format!("data.train = 'many.toml'\nbackbone.model = 'none'\ninput.size = 32\n{one}"));
    let errors = Vec::from_iter(project.run("one.toml").tables.epochs.iter().filter_map(|epoch| epoch.val_error));
    assert!(errors[59] < 0.8 * errors[0], "{errors:?}");
}

#[test]
fn candidates_on_different_layers_are_charged_for_the_whole_model() {
    let project = Project::tiny();
    let layers = "space.layers=['layer1','layer2']";
    for (sets, is_total) in [(format!("--set {layers}"), true), (String::new(), false)] {
        for trial in project.run(&format!("tiny.toml {sets}")).tables.trials {
            let mflops = if is_total { trial.total_mflops } else { trial.mflops };
            assert!((trial.fitness.unwrap() - trial.val_error.unwrap() * (mflops / 10.0).powf(0.06)).abs() < 1e-9);
        }
    }
}

#[test]
fn a_limit_on_megabytes_counts_what_is_stored() {
    let project = Project::tiny();
    let list = "tiny.toml --set optimizer={kind='list',genomes=['1111112222223']}";
    let results = project.run(list);
    let (trial, stored) = (&results.tables.trials[0], results.tables.trials[0].head_mb);
    assert!(trial.params as f64 * 4e-6 > 3.0 * stored && (stored - results.tables.tests[0].head_mb).abs() < 0.03);
    project.run(&format!("{list} --set constraints.max_mb={}", stored + 0.04));
    let ensemble = format!("run {list} --set constraints.max_mb={} --set final.ensemble=2", stored + 0.04);
    assert_mentions(&project.fails(&ensemble), &["constraints.max_mb"]);
}

#[test]
fn keys_that_need_a_backbone_or_another_layout_are_refused() {
    let project = project();
    let cases = [
        ("augment.views=4", "every view is then a new one"),
        ("backbone.weights=random", "has no effect"),
        ("final.tune_from=grey", "no backbone to fine-tune"),
        ("space.stem_width=8", "is stages"),
        ("space.sizes=[8]", "from 16 to 1024"),
        ("optimizer={kind='list',genomes=['1111001121002']}", "describe a head on a backbone"),
    ];
    for (set, cause) in cases {
        assert_mentions(&project.fails(&format!("plan pixels.toml --set {set}")), &[cause]);
    }
    assert_mentions(&project.fails("plan tiny.toml --set space.stem_stride=2"), &["is not stages"]);
}
