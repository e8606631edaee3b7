//! The tuned back ends against candle and finite differences, and the training loop's promises.
//!
//! Each test runs on every instruction set of this processor, and on the GPU in a CUDA build or on the emulator.

mod faults;
mod gradients;
mod reference;

use std::ops::ControlFlow;

use engine_nn::features::{Examples, Shard};
use engine_nn::head::Space;
use engine_nn::infer::{Precision, Runner};
use engine_nn::network::{Network, Shape};
use engine_nn::simd::Isa;
use engine_nn::train::{Loss, Schedule, Settings, Start, Trained, Training, ensemble, train};
use engine_nn::weights::{Model, Weights};
use engine_nn::{Device, Gpu};
use engine_task::random;
use rand::RngExt;

use self::reference::random_model;

const SMALL: Shape = Shape::new(8, 8, 32);

/// In a CUDA build or on the emulator, a GPU that fails to open fails the test.
fn gpu() -> Option<Device> {
    Gpu::is_supported().then(|| Device::Cuda(Gpu::open(0).unwrap()))
}

fn tuned_devices() -> Vec<Device> {
    Isa::available().into_iter().map(Device::Cpu).chain(gpu()).collect()
}

fn fastest_device() -> Device {
    gpu().unwrap_or(Device::Cpu(Isa::available()[0]))
}

fn head(genome: &str, shape: Shape) -> Network {
    Space::default().parse(genome).unwrap().network(shape, 3)
}

/// Features whose first three channels hold the angles, in noise.
fn examples(shape: Shape, count: usize, seed: u64) -> Examples {
    let mut rng = random::stream(seed, "examples");
    let angles: Vec<_> = (0..count).map(|_| rng.random::<[f32; 3]>().map(|unit| 80.0 * unit - 40.0)).collect();
    let mut values: Vec<f32> = (0..count * shape.elements()).map(|_| rng.random_range(-1.0..1.0)).collect();
    for (position, channels) in values.chunks_mut(shape.channels).enumerate() {
        for (value, angle) in channels.iter_mut().zip(angles[position / shape.positions()]) {
            *value += angle / 20.0;
        }
    }
    Examples::from_shard(Shard::from_f32(shape, &values).unwrap(), &angles)
}

fn norm(values: impl Iterator<Item = f32>) -> f64 {
    values.map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt()
}

/// Tensors shorter than this are measured against it: the gradient of a bias before batch norm is only rounding noise.
fn noise_floor(tensors: &Weights) -> f64 {
    1e-2 * norm(tensors.values().flat_map(|tensor| tensor.data.iter().copied()))
}

/// The largest relative error of any tensor, and its name.
fn worst_error(actual: &Weights, expected: &Weights) -> (f64, String) {
    assert!(
        actual
            .iter()
            .map(|(name, tensor)| (name, &tensor.dims))
            .eq(expected.iter().map(|(name, tensor)| (name, &tensor.dims)))
    );
    let floor = noise_floor(expected);
    let errors = expected.iter().map(|(name, expected)| {
        let error = norm(actual[name].data.iter().zip(&expected.data).map(|(actual, expected)| actual - expected));
        assert!(error.is_finite(), "{name} is not finite");
        (error / norm(expected.data.iter().copied()).max(floor), name.clone())
    });
    errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
}

fn fit(device: &Device, genome: &str, settings: &Settings, training: &Examples, validation: &Examples) -> Trained {
    let head = head(genome, training.shards[0].shape());
    train(device, Start::Fresh(&head), settings, training, Some(validation), |_| ControlFlow::Continue(())).unwrap()
}

#[test]
fn a_few_steps_of_adam_match_candle() {
    let (training, validation) = (examples(SMALL, 50, 3), examples(SMALL, 21, 4));
    let settings = Settings {
        epochs: 2,
        batch_size: 20,
        learning_rate: 1e-4,
        l2: 1.0,
        weight_decay: 10.0,
        output_scale: 1.0,
        ..Settings::default()
    };
    let fit = |device: &Device| {
        let mut trained = fit(device, "2013321120110", &settings, &training, &validation);
        // A bias before batch norm has only rounding noise for a gradient, which Adam blows up to whole steps.
        trained.model.weights.retain(|name, _| !name.ends_with("conv.bias"));
        trained
    };
    let expected = fit(&Device::Candle);
    for device in tuned_devices() {
        let actual = fit(&device);
        let (error, name) = worst_error(&actual.model.weights, &expected.model.weights);
        assert!(error < 1e-3, "{}: {name} is off by {error}", device.numerics());
        for (actual, expected) in actual.epochs.iter().zip(&expected.epochs) {
            assert!((actual.train_loss / expected.train_loss - 1.0).abs() < 1e-3, "{actual:?}, not {expected:?}");
            assert!(
                (actual.validation.as_ref().unwrap().error / expected.validation.as_ref().unwrap().error - 1.0).abs()
                    < 1e-3
            );
        }
    }
}

#[test]
fn a_head_learns_and_its_saved_model_gives_the_reported_error() {
    let (training, validation) = (examples(SMALL, 2000, 5), examples(SMALL, 100, 6));
    for device in tuned_devices() {
        let trained = fit(&device, "1111001121000", &Settings::default(), &training, &validation);
        let reported = trained.epochs.last().unwrap().validation.as_ref().unwrap().error;
        assert!(!trained.diverged && reported < 4.0, "always zero scores 20, and this {reported}");

        let features: Vec<f32> = validation.shards[0].values().iter().map(|value| value.to_f32()).collect();
        let angles = Runner::new(&trained.model, &device, Precision::F32).unwrap().run(&features).unwrap().remove(0);
        let errors = angles.iter().zip(validation.labels_of(&validation.rows)).map(|(a, b)| f64::from(a - b).abs());
        let measured = errors.sum::<f64>() / angles.len() as f64;
        assert!((measured - reported).abs() < 1e-3, "{measured}, but training reported {reported}");
    }
}

#[test]
fn results_do_not_depend_on_the_thread_count() {
    let (training, validation) = (examples(SMALL, 150, 7), examples(SMALL, 40, 8));
    let settings = Settings { epochs: 2, ..Settings::default() };
    let device = fastest_device();
    for genome in ["0123321212121", "3210232101011,stem_width=24"] {
        let [one, four] = [1, 4].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| fit(&device, genome, &settings, &training, &validation))
        });
        assert!(one.epochs == four.epochs && one.model == four.model, "{genome}");
    }
}

#[test]
fn a_whole_network_learns_as_well_in_bfloat16_and_alike_on_any_number_of_threads() {
    let shape = Shape::new(24, 24, 3);
    let (training, validation) = (examples(shape, 1000, 11), examples(shape, 100, 12));
    let (network, device) =
        (head("layout=stages,blocks=0324,widths=9/16/24/8,depths=1110", shape), Isa::available()[0]);
    let settings = Settings { epochs: 4, batch_size: 50, learning_rate: 0.01, ..Settings::default() };
    let fit = |precision, threads| {
        let training = Training { precision, ..(&training).into() };
        let (start, go_on) = (Start::Fresh(&network), |_: &_| ControlFlow::Continue(()));
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| train(&Device::Cpu(device), start, &settings, training, Some(&validation), go_on)).unwrap()
    };
    let [exact, rounded, shared] = [(Precision::F32, 1), (Precision::Bf16, 1), (Precision::Bf16, 4)]
        .map(|(precision, threads)| fit(precision, threads));
    assert!(rounded.model == shared.model && (rounded.model != exact.model) == device.has_bf16());
    let [exact, rounded] = [exact, rounded].map(|trained| trained.epochs[3].validation.as_ref().unwrap().error);
    assert!(exact < 4.0 && rounded < exact + 0.5, "always zero scores 20, f32 {exact} and bfloat16 {rounded}");
}

#[test]
fn a_training_that_stops_early_is_the_start_of_the_whole_one() {
    let (training, device) = (examples(SMALL, 64, 9), fastest_device());
    let (head, settings) = (head("1111110111101", SMALL), Settings::default());
    let until = |last| {
        let stop = |epoch: &engine_nn::train::Epoch| {
            if epoch.number == last { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        train(&device, Start::Fresh(&head), &settings, &training, Some(&training), stop).unwrap().epochs
    };
    assert_eq!(until(2), until(6)[..2]);
}

#[test]
fn divergence_is_reported() {
    let training = examples(SMALL, 64, 10);
    let settings =
        Settings { learning_rate: 1e12, schedule: Schedule::Constant, loss: Loss::Mse, ..Settings::default() };
    for device in tuned_devices() {
        let trained = fit(&device, "1111111111110", &settings, &training, &training);
        assert!(trained.diverged && trained.epochs.len() < settings.epochs, "{}", device.numerics());
    }
}

fn run_torch_peer(arguments: &[&str]) -> String {
    let python = std::env::var("ENGINE_TEST_PYTHON").expect("ENGINE_TEST_PYTHON names a Python with torch");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/peers/torch_head.py");
    let output = std::process::Command::new(python).arg(script).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs Python with torch"]
fn sizes_match_pytorch() {
    let lines = run_torch_peer(&["size", "1111001121002", "0100120200113", "3021302120213,depth=3", "--random", "40"]);
    assert_eq!(lines.lines().count(), 43);
    for line in lines.lines() {
        let expected: serde_json::Value = serde_json::from_str(line).unwrap();
        let network = head(expected["genome"].as_str().unwrap(), Shape::new(8, 8, 896));
        assert_eq!(network.params(), expected["params"], "{line}");
        assert_eq!(network.flops() as f64 / 1e6, expected["mflops"], "{line}");
    }
}

#[test]
fn an_ensemble_gives_the_mean_of_its_members() {
    let members =
        ["1111110000000", "0123012012010", "3210321201200"].map(|genome| random_model(&head(genome, SMALL), 0));
    let mut rng = random::stream(0, "features");
    let features: Vec<f32> = (0..2 * SMALL.elements()).map(|_| rng.random_range(-1.0..1.0)).collect();
    for device in tuned_devices() {
        let angles =
            |model: &Model| Runner::new(model, &device, Precision::F32).unwrap().run(&features).unwrap().remove(0);
        let each = members.each_ref().map(angles);
        let together = angles(&ensemble(members.to_vec()).unwrap());
        let errors = (0..6).map(|at| together[at] - (each[0][at] + each[1][at] + each[2][at]) / 3.0);
        assert!(norm(errors) < 1e-5 * norm(together.iter().copied()), "{together:?} and {each:?}");
    }
}
