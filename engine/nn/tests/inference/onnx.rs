use std::path::Path;

use engine_nn::backbone::{Backbone, random_weights};
use engine_nn::checkpoint;
use engine_nn::head::Space;
use engine_nn::infer::{Precision, Runner};
use engine_nn::network::Shape;
use engine_nn::onnx::{Form, Import, Scaling, export};
use engine_nn::weights::{Model, Tensor, Weights};

use crate::kernels::{random_network, random_samples};
use crate::{relative_error, run_peer, tuned_devices};

fn run(model: &Model, samples: &[f32]) -> Vec<Vec<f32>> {
    Runner::new(model, &tuned_devices()[0], Precision::F32).unwrap().run(samples).unwrap()
}

pub fn write_onnx(model: &Model, scaling: Scaling, file: &Path) {
    std::fs::write(file, export(model, &Form { scaling, ..Form::plain("in", "out") }).unwrap()).unwrap();
}

#[test]
#[ignore = "needs ENGINE_TEST_PYTHON"]
fn imported_tensors_match_onnx_runtime() {
    let folder = tempfile::tempdir().unwrap();
    run_peer("onnx_reference.py", &["import"], folder.path());
    for name in ["facenet", "resnet18", "mobilenet_v3", "oddities", "padded", "converted"] {
        let import = Import::open(&folder.path().join(format!("{name}.onnx"))).unwrap();
        assert_eq!(import.files().len(), if name == "resnet18" { 2 } else { 1 });
        let size = import.default_size().unwrap();
        let tensors = import.tensors(size).unwrap();
        // FaceNet ends by dividing its embedding by its length.
        let is_expected = |obstacle: &String| name == "facenet" && obstacle.starts_with("operator ReduceL2");
        assert!(tensors.obstacles.iter().take(1).all(is_expected), "{name}: {:?}", tensors.obstacles);

        let expected = checkpoint::read(&folder.path().join(format!("{name}.safetensors"))).unwrap();
        let is_in_our_order =
            |(layer, shape): &&(String, Shape)| expected[layer].dims.len() == 4 || shape.positions() == 1;
        let layers: Vec<_> = tensors.usable.iter().filter(is_in_our_order).map(|(layer, _)| layer).collect();
        // Tapping the last tensor alone lets the layers before it fuse.
        for layers in [&layers[..], &layers[layers.len() - 1..]] {
            for (&layer, output) in
                layers.iter().zip(run(&import.model(size, layers).unwrap(), &expected["input"].data))
            {
                let error = relative_error(&output, &expected[layer].data);
                assert!(error < 1e-4, "{layer} of {name} is off by {error}");
            }
        }
    }
}

#[test]
#[ignore = "needs ENGINE_TEST_PYTHON"]
fn onnx_runtime_runs_exports_as_the_engine_does() {
    let folder = tempfile::tempdir().unwrap();
    let path = |index: usize, ending: &str| folder.path().join(format!("{index}.{ending}"));
    let posers = Backbone::ALL.iter().zip(["0123012012010", "1230120120120", "2301230201200", "3012301210211"]);
    let posers = posers.map(|(backbone, genome)| {
        let features = backbone.network(backbone.default_size(), &[backbone.default_layer()]).unwrap();
        let head = Space::default().parse(genome).unwrap().network(features.shape(features.outputs[0]), 3);
        random_weights(features, 0).then(&random_weights(head.without_dead_taps(), 1)).unwrap()
    });
    let mut expected = Vec::new();
    for (index, model) in posers.chain((0..60).map(|seed| random_weights(random_network(seed), seed))).enumerate() {
        let shape = model.network.input;
        let samples = random_samples(shape, 3);
        write_onnx(&model, Scaling::None, &path(index, "onnx"));
        expected.push(run(&model, &samples).remove(0));
        let input = Tensor { dims: vec![3, shape.height, shape.width, shape.channels], data: samples };
        checkpoint::write(&path(index, "safetensors"), &Weights::from([("input".to_owned(), input)])).unwrap();
    }
    run_peer("onnx_reference.py", &["export"], folder.path());
    for (index, expected) in expected.iter().enumerate() {
        let error =
            relative_error(&checkpoint::read(&path(index, "out.safetensors")).unwrap()["output"].data, expected);
        assert!(error < 1e-4, "model {index} is off by {error}");
    }
}

#[test]
fn an_export_imports_back_up_to_an_operator_that_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("model.onnx");
    let model = random_weights(Backbone::ResNet18.network(40, &["layer2"]).unwrap(), 0);
    write_onnx(&model, Scaling::Fixed { mean: [1.0; 3], deviation: [2.0; 3] }, &file);
    let import = Import::open(&file).unwrap();
    assert_eq!(import.default_size(), Some(40));
    let samples = random_samples(model.network.input, 2);
    let unscaled: Vec<_> = samples.iter().map(|value| 2.0 * value + 1.0).collect();
    assert!(relative_error(&run(&import.model(40, &["out"]).unwrap(), &unscaled)[0], &run(&model, &samples)[0]) < 1e-5);
    assert!(format!("{:#}", import.model(40, &["typo"]).unwrap_err()).contains("no feature map `typo`"));

    write_onnx(&random_weights(Backbone::DinoV2Small.network(28, &["block1"]).unwrap(), 0), Scaling::None, &file);
    let import = Import::open(&file).unwrap();
    assert_eq!(import.tensors(28).unwrap().usable[0].1, Shape::new(2, 2, 384));
    assert!(format!("{:#}", import.model(28, &["out"]).unwrap_err()).contains("operator Reshape"));
}
