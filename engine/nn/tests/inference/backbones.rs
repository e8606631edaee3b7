use engine_nn::backbone::{Backbone, random_weights};
use engine_nn::infer::{Precision, Runner};
use engine_nn::network::Shape;
use engine_nn::{Device, checkpoint};

use crate::{relative_error, run_peer, tuned_devices};

#[test]
#[ignore = "needs ENGINE_TEST_PYTHON"]
fn every_layer_matches_pytorch() {
    let folder = tempfile::tempdir().unwrap();
    run_peer("torch_backbones.py", &[], folder.path());
    for backbone in Backbone::ALL {
        let expected = checkpoint::read(&folder.path().join(format!("{backbone}.safetensors"))).unwrap();
        let (input, layers) = (&expected["input"], backbone.layers());
        let model = backbone.load(&folder.path().join(format!("{backbone}.pt")), input.dims[1], &layers).unwrap();
        for device in tuned_devices().into_iter().chain([Device::Candle]) {
            let outputs = Runner::new(&model, &device, Precision::F32).unwrap().run(&input.data).unwrap();
            for (layer, output) in layers.iter().zip(outputs) {
                let error = relative_error(&output, &expected[layer].data);
                assert!(error < 1e-4, "{backbone} {layer} on {} is off by {error}", device.numerics());
            }
        }
    }
}

#[test]
fn layers_have_their_published_shapes() {
    let shape = |backbone: Backbone, size, layer| {
        let network = backbone.network(size, &[layer]).unwrap();
        network.shape(network.outputs[0])
    };
    assert_eq!(shape(Backbone::FaceNet, 160, "A1"), Shape::new(17, 17, 256));
    assert_eq!(shape(Backbone::FaceNet, 160, "b10"), Shape::new(8, 8, 896));
    assert_eq!(shape(Backbone::FaceNet, 160, "C5"), Shape::new(3, 3, 1792));
    assert_eq!(shape(Backbone::ResNet18, 128, "layer3"), Shape::new(8, 8, 256));
    assert_eq!(shape(Backbone::ResNet50, 224, "pooled"), Shape::new(1, 1, 2048));
    // torchvision's 25,557,032, less its classifier.
    assert_eq!(Backbone::ResNet50.network(224, &["pooled"]).unwrap().params(), 25_557_032 - 2_049_000);
}

#[test]
fn written_weights_load_back_and_only_into_their_own_backbone() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("weights.safetensors");
    Backbone::ResNet18.write_random_weights(&file, 7).unwrap();
    let expected = random_weights(Backbone::ResNet18.network(64, &["layer2"]).unwrap(), 7);
    assert!(Backbone::ResNet18.load(&file, 64, &["layer2"]).unwrap() == expected);

    let refusal = |backbone: Backbone, size, layer| format!("{:#}", backbone.load(&file, size, &[layer]).unwrap_err());
    assert!(refusal(Backbone::FaceNet, 160, "B10").contains("no tensor `conv2d_1a.conv.weight`"));
    assert!(refusal(Backbone::ResNet50, 64, "layer1").contains("no tensor `layer1.0.downsample.0.weight`"));
    assert!(refusal(Backbone::ResNet18, 64, "B10").contains("hint: use one of layer1"));
    assert!(refusal(Backbone::FaceNet, 32, "B10").contains("too small"));
}
