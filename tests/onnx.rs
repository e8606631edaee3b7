//! ONNX backbones and `engine export`, through the binary.

mod common;

use std::process::Command;

use common::{Project, assert_mentions, computed, succeeded};
use engine_faces::Normalize;
use engine_model::file::Model;
use engine_nn::backbone::{Backbone, random_weights};
use engine_nn::infer::{Precision, Runner};
use engine_nn::onnx::{self, Form};
use engine_nn::weights::{Tensor, Weights};
use engine_nn::{Device, checkpoint};
use engine_task::{Column, Task};

/// The network that `Project::write_weights` writes, with the output `map`.
fn write_onnx_backbone(project: &Project, seed: u64) {
    let model = random_weights(Backbone::ResNet18.network(32, &["layer2"]).unwrap(), seed);
    project.write("own.onnx", onnx::export(&model, &Form::plain("image", "map")).unwrap());
}

#[test]
fn an_onnx_backbone_is_listed_tapped_and_tracked() {
    let project = Project::tiny();
    write_onnx_backbone(&project, 0);
    let own = "tiny.toml --set backbone.model=onnx --set backbone.weights=own.onnx";
    assert_mentions(&project.fails(&format!("plan {own}")), &["input.normalize", "hint:"]);
    let own = format!("{own} --set input.normalize=imagenet");
    assert_mentions(&project.fails("plan tiny.toml --set backbone.model=onnx"), &["backbone.weights"]);
    assert_mentions(&project.fails(&format!("plan {own}")), &["no default layer", "4 x 4 x 128", "map", "hint:"]);
    assert_mentions(&project.fails(&format!("plan {own} --set backbone.layer=mop")), &["`mop`", "4 x 4 x 128"]);

    let own = format!("{own} --set backbone.layer=map");
    assert_mentions(&project.ok(&format!("plan {own}")), &["can be tapped", "16 x 16 x 64"]);
    let errors = |arguments: &str| Vec::from_iter(project.run(arguments).tables.tests.iter().map(|test| test.error));
    assert_eq!(errors(&own), errors("tiny.toml"));
    write_onnx_backbone(&project, 1);
    assert!(computed(&project.run(&own)).contains("features"));

    project.write("own.onnx", "not a model");
    assert_mentions(&project.fails(&format!("plan {own}")), &["own.onnx", "not ONNX"]);
}

#[test]
fn a_bgr_model_gets_its_channels_swapped() {
    let project = Project::tiny();
    write_onnx_backbone(&project, 0);
    let own = "tiny.toml --set backbone.model=onnx --set backbone.weights=own.onnx --set backbone.layer=map \
               --set input.normalize=symmetric --set precision=f32 --set optimizer.budget=1";
    let results = project.run(&format!("{own} --set sweep.backbone.channels=['rgb','bgr']"));
    let features = |run: usize, pixel: [f32; 3]| {
        let name = results.tables.summary[run].model.as_ref().unwrap();
        let model = Model::load(&project.path(&format!("out/models/{name}.safetensors"))).unwrap();
        let runner = Runner::new(&model.backbone, &Device::open("cpu").unwrap()[0], Precision::F32).unwrap();
        runner.run(&pixel.repeat(32 * 32)).unwrap().remove(0)
    };
    let is_close = |a: Vec<f32>, b: Vec<f32>| a.iter().zip(b).all(|(a, b)| (a - b).abs() < 1e-3 * (1.0 + b.abs()));
    assert!(is_close(features(1, [1.0, 0.2, -1.0]), features(0, [-1.0, 0.2, 1.0])));
    assert!(!is_close(features(1, [1.0, 0.2, -1.0]), features(0, [1.0, 0.2, -1.0])));
    assert_mentions(&project.fails("plan tiny.toml --set backbone.channels=bgr"), &["backbone.channels", "resnet18"]);
}

#[test]
fn export_describes_its_file_and_spares_the_model() {
    let project = Project::tiny();
    project.run("tiny.toml");
    let whole = project.json("export out/best.safetensors --onnx whole.onnx");
    assert_eq!(whole["input"]["shape"].to_string(), "[null,3,32,32]");
    assert_eq!(whole["bytes"], std::fs::metadata(project.path("whole.onnx")).unwrap().len());
    assert_mentions(&project.ok("export out/best.safetensors --onnx head.onnx --head-only"), &["[batch, 128, 4, 4]"]);
    let cropping = project.json("export out/best.safetensors --onnx cropping.onnx --boxes=landmarks");
    assert_eq!(format!("{} {}", cropping["input"]["shape"], cropping["boxes"]["shape"]), "[null,null,3] [null,4]");
    let unknown = project.command("export out/best.safetensors --onnx x.onnx --boxes=tight").output().unwrap();
    assert_mentions(&String::from_utf8_lossy(&unknown.stderr), &["landmarks, detector"]);
    for part in ["", "--head-only"] {
        let bytes = |option| {
            project.json(&format!("export out/best.safetensors --onnx x.onnx {part} {option}"))["bytes"]
                .as_u64()
                .unwrap()
        };
        assert!(bytes("--int8") < bytes("") / 2);
    }
    assert_mentions(&project.fails("export out/best.safetensors --onnx out/../out/best.safetensors"), &["overwrite"]);
    assert_mentions(&project.fails("export weights.safetensors --onnx x.onnx"), &["not a model"]);
}

/// Each kind of task, for a head with three outputs.
fn tasks() -> [Task; 4] {
    let column = |(name, centre, spread): (&str, f64, f64)| Column { name: name.into(), centre, spread };
    [
        Task::Pose { roll: true },
        Task::Pose { roll: false },
        Task::Regression { columns: [("age", 40.0, 12.0), ("n", -3.0, 0.5), ("mm", 0.0, 2.0)].map(column).into() },
        Task::Classification { column: "pet".into(), classes: ["cat", "dog", "\"none\""].map(String::from).into() },
    ]
}

/// Saves the run's model as `task.safetensors`, with another task.
fn with_task(project: &Project, task: Task) -> Model {
    let mut model = Model::load(&project.path("out/best.safetensors")).unwrap();
    model.info.task = task;
    model.save(&project.path("task.safetensors")).unwrap();
    model
}

#[test]
fn an_export_names_what_its_task_puts_out() {
    let project = Project::tiny();
    project.run("tiny.toml");
    let expected = [
        ("angles", vec!["yaw", "pitch", "roll"]),
        ("angles", vec!["yaw", "pitch"]),
        ("values", vec!["age", "n", "mm"]),
        ("probabilities", vec!["cat", "dog", "\"none\""]),
    ];
    for (task, (name, labels)) in tasks().into_iter().zip(expected) {
        with_task(&project, task);
        let output = &project.json("export task.safetensors --onnx head.onnx --head-only")["output"];
        assert_eq!(*output, serde_json::json!({ "name": name, "shape": [null, labels.len()], "labels": labels }));
        let file = std::fs::read(project.path("head.onnx")).unwrap();
        assert_mentions(&String::from_utf8_lossy(&file), &[&output["labels"].to_string()]);
    }
}

#[test]
#[ignore = "needs ENGINE_TEST_PYTHON"]
fn onnx_runtime_gives_the_engines_answers() {
    let (project, device) = (Project::tiny(), Device::open("cpu").unwrap().remove(0));
    let picture =
        image::RgbImage::from_fn(50, 50, |x, y| [5 * x, 3 * y + x, x * y / 10].map(|value| value as u8).into());
    let pictures = [picture, image::RgbImage::from_pixel(50, 50, [90; 3].into())];
    let mut expected = Vec::new();
    for (task, normalize) in tasks().into_iter().zip(["per-image", "imagenet"].repeat(2)) {
        project.run(&format!("tiny.toml --set input.normalize={normalize}"));
        let model = with_task(&project, task);
        let crops = |normalize| {
            let input = engine_faces::Input { normalize, ..model.info.input };
            let mut crops = vec![0.0; pictures.len() * input.values()];
            for (picture, crop) in pictures.iter().zip(crops.chunks_mut(input.values())) {
                input.crop(picture, &engine_faces::Region::WholeImage, crop).unwrap();
            }
            crops
        };
        let run =
            |part, samples: &[f32]| Runner::new(part, &device, Precision::F32).unwrap().run(samples).unwrap().remove(0);
        let features = run(&model.backbone, &crops(model.info.input.normalize));
        let numbers = |outputs: &[f32]| {
            let answer = model.info.task.decode(outputs);
            answer.label.numbers().into_iter().flatten().chain(answer.probabilities).map(|number| number as f32)
        };
        let answers: Vec<_> = run(&model.head, &features).chunks(3).flat_map(numbers).collect();
        for (option, side, data) in [("", 32, crops(Normalize::None)), ("--head-only", 4, features)] {
            let name = format!("exports/{}", expected.len());
            project.ok(&format!("export task.safetensors --onnx {name}.onnx {option}"));
            let input = Tensor { dims: vec![2, side, side, data.len() / (2 * side * side)], data };
            checkpoint::write(&project.path(&format!("{name}.safetensors")), &Weights::from([("input".into(), input)]))
                .unwrap();
            expected.push((name, answers.clone()));
        }
    }

    let mut peer = Command::new(std::env::var("ENGINE_TEST_PYTHON").unwrap());
    peer.args([concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/onnx_reference.py"), "export"]);
    succeeded(peer.arg(project.path("exports")).output().unwrap());
    for (name, answers) in expected {
        let theirs = &checkpoint::read(&project.path(&format!("{name}.out.safetensors"))).unwrap()["output"].data;
        assert_eq!(theirs.len(), answers.len());
        assert!(
            theirs.iter().zip(&answers).all(|(theirs, ours)| (theirs - ours).abs() < 0.01),
            "{name}: {theirs:?} {answers:?}"
        );
    }
}
