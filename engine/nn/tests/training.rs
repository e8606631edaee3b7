//! The tuned back ends against candle and finite differences, and the training loop's promises.
//!
//! Each test runs on every instruction set of this processor, and on the GPU in a CUDA build that finds one.

use std::collections::HashMap;
use std::ops::ControlFlow;

use engine_nn::Device;
use engine_nn::features::{Examples, Shard};
use engine_nn::head::Space;
use engine_nn::infer::{Precision, Runner};
use engine_nn::network::{Builder, Conv, Network, Op, Padding, Parameter, Shape, Value, Window};
use engine_nn::simd::Isa;
use engine_nn::train::{
    Loss, Schedule, Settings, Trained, Trunk, bf16_gradients, ensemble, fine_tune, gradients, initial_model, train,
};
use engine_nn::weights::{Model, Tensor, Weights};
use engine_task::random;
use rand::RngExt;

const SMALL: Shape = Shape::new(8, 8, 32);

fn tuned_devices() -> Vec<Device> {
    let gpus = Device::open("cuda").unwrap_or_default();
    Isa::available().into_iter().map(Device::Cpu).chain(gpus).collect()
}

fn head(genome: &str, shape: Shape) -> Network {
    Space::default().parse(genome).unwrap().network(shape)
}

/// For each block type and kernel size, the head that has nothing else.
fn uniform_genomes() -> impl Iterator<Item = String> {
    (0..12).map(|index| format!("{}{}0", (index / 3).to_string().repeat(6), (index % 3).to_string().repeat(6)))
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

/// A head in which no bias is zero and no scale is one, so that a mix-up shows.
fn disturbed_model(network: &Network) -> Model {
    let mut model = initial_model(network, 1);
    for (name, tensor) in model.weights.iter_mut().filter(|(_, tensor)| tensor.dims.len() == 1) {
        let mut rng = random::stream(2, name);
        tensor.data.iter_mut().for_each(|value| *value += rng.random_range(-0.3..0.3));
    }
    model
}

fn norm(values: impl Iterator<Item = f32>) -> f64 {
    values.map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt()
}

/// The largest relative error of any tensor, and its name.
/// Tensors far smaller than the rest, such as the gradient of a bias before batch norm, are rounding noise.
fn worst_error(actual: &Weights, expected: &Weights) -> (f64, String) {
    assert!(
        actual
            .iter()
            .map(|(name, tensor)| (name, &tensor.dims))
            .eq(expected.iter().map(|(name, tensor)| (name, &tensor.dims)))
    );
    let floor = 1e-2 * norm(expected.values().flat_map(|tensor| tensor.data.iter().copied()));
    let errors = expected.iter().map(|(name, expected)| {
        let error = norm(actual[name].data.iter().zip(&expected.data).map(|(actual, expected)| actual - expected));
        assert!(error.is_finite(), "{name} is not finite");
        (error / norm(expected.data.iter().copied()).max(floor), name.clone())
    });
    errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
}

/// PReLU and max-pool have kinks, and a value within rounding of one may fall on either side, which changes the gradient.
/// That spoils some batches, whereas a wrong kernel spoils all. So a check passes on the first of a few that agrees.
fn assert_small_for_some_seed(tolerance: f64, context: &str, mut error: impl FnMut(u64) -> (f64, String)) {
    let mut seen = Vec::new();
    let agrees = (0..4).any(|seed| {
        seen.push(error(seed));
        seen[seen.len() - 1].0 < tolerance
    });
    assert!(agrees, "{context}: {seen:?}");
}

fn assert_gradients_match_candle(name: &str, network: &Network, batch: impl Fn(u64) -> Examples, settings: &Settings) {
    let model = disturbed_model(network);
    let mut oracle = HashMap::new();
    for device in tuned_devices() {
        let context = format!("{name} on {}, {}", network.input, device.numerics());
        assert_small_for_some_seed(1e-4, &context, |seed| {
            let batch = batch(seed);
            let (expected_loss, expected) =
                oracle.entry(seed).or_insert_with(|| gradients(&Device::Candle, &model, settings, &batch).unwrap());
            let (loss, actual) = gradients(&device, &model, settings, &batch).unwrap();
            assert!((loss / *expected_loss - 1.0).abs() < 1e-5, "{context}: loss {loss}, not {expected_loss}");
            worst_error(&actual, expected)
        });
    }
}

fn fit(device: &Device, genome: &str, settings: &Settings, training: &Examples, validation: &Examples) -> Trained {
    let head = head(genome, training.shards[0].shape());
    train(device, &head, settings, training, Some(validation), |_| ControlFlow::Continue(())).unwrap()
}

#[test]
fn gradients_match_candle_for_every_block_and_kernel() {
    for genome in uniform_genomes() {
        assert_gradients_match_candle(
            &genome,
            &head(&genome, SMALL),
            |seed| examples(SMALL, 20, seed),
            &Settings::default(),
        );
    }
}

#[test]
fn gradients_match_candle_for_odd_sizes_and_every_loss() {
    let cases = [
        ("3210321201201", Shape::new(17, 17, 48), 5, Loss::Mae),
        ("0123012012013", Shape::new(3, 3, 80), 32, Loss::Mse),
        ("2301231120121,depth=2,stem_width=19", Shape::new(5, 7, 16), 33, Loss::Huber),
        ("1320130210210,input_prelu=true", Shape::new(4, 4, 16), 16, Loss::Mse),
        ("blocks=031203,kernels=427131,multiplier=3", Shape::new(6, 5, 21), 70, Loss::Huber),
        ("3232322222220", Shape::new(1, 1, 64), 48, Loss::Mse),
    ];
    for (genome, shape, count, loss) in cases {
        let batch = |seed| {
            let mut batch = examples(shape, count, seed);
            batch.rows.iter_mut().step_by(3).for_each(|row| row.angles[2] = f32::NAN);
            batch
        };
        assert_gradients_match_candle(
            genome,
            &head(genome, shape),
            batch,
            &Settings { loss, huber_delta: 20.0, geodesic: 0.5, ..Settings::default() },
        );
    }
}

/// How far the loss' slope along one tensor's gradient is from that gradient's length, relative to it.
fn finite_difference_error(device: &Device, model: &Model, name: &str, seed: u64) -> f64 {
    let (mut batch, settings) =
        (examples(SMALL, 8, seed), Settings { loss: Loss::Mse, geodesic: 1.0, ..Settings::default() });
    // Small labels keep the loss small, and so its rounding error.
    batch.rows.iter_mut().for_each(|row| row.angles = row.angles.map(|angle| angle / 40.0));
    let gradient = gradients(device, model, &settings, &batch).unwrap().1.remove(name).unwrap().data;
    let length = norm(gradient.iter().copied());
    let scale = length.max(0.3);
    let distance = 2e-3 / scale;
    let loss_at = |sign: f64| {
        let mut moved = model.clone();
        let values = moved.weights.get_mut(name).unwrap().data.iter_mut().zip(&gradient);
        values.for_each(|(value, slope)| {
            *value += (sign * distance / length.max(f64::MIN_POSITIVE) * f64::from(*slope)) as f32
        });
        f64::from(gradients(device, &moved, &settings, &batch).unwrap().0)
    };
    ((loss_at(1.0) - loss_at(-1.0)) / (2.0 * distance) - length).abs() / scale
}

#[test]
fn gradients_match_candle_for_compact_heads_with_dropout() {
    let settings = Settings { dropout: 0.3, ..Settings::default() };
    for genome in [
        "blocks=414414,kernels=131131,layout=compact,stem_width=20,middle_width=18,last_width=34",
        "blocks=040324,kernels=333333,multiplier=1,layout=compact,input_prelu=true",
    ] {
        assert_gradients_match_candle(genome, &head(genome, SMALL), |seed| examples(SMALL, 20, seed), &settings);
    }
}

/// A backbone with what FaceNet and ResNet have: branches, a join, scaled sums and overlapping pools.
fn small_backbone() -> Model {
    let mut builder = Builder::new(SMALL);
    let unit = |builder: &mut Builder, name: &str, x, channels, kernel: [usize; 2], stride| {
        let window = Window::new(builder.shape(x), kernel, stride, Padding::Around(kernel.map(|side| side / 2)));
        let x = builder.conv(name, x, channels, Conv { window, groups: 1, bias: false });
        builder.map(&format!("{name}.norm"), x, Op::BatchNorm { epsilon: 1e-3 })
    };
    let below = unit(&mut builder, "below", Value::INPUT, SMALL.channels, [1, 1], 1);
    let mut x = below;
    for block in ["first", "second"] {
        let name = |layer| format!("{block}.{layer}");
        let [left, right] = [("left", [1, 1]), ("right", [1, 3])].map(|(side, kernel)| {
            let branch = unit(&mut builder, &name(side), x, 10, kernel, 1);
            builder.map(&format!("{block}.{side}.relu"), branch, Op::Relu)
        });
        let joined = builder.concat(&name("join"), &[left, right]);
        let widened = unit(&mut builder, &name("widen"), joined, SMALL.channels, [1, 1], 1);
        let scaled = builder.map(&name("scale"), widened, Op::Scale(0.3));
        let sum = builder.add(&name("add"), scaled, x);
        x = builder.map(&name("relu"), sum, Op::Relu);
    }
    let strided = unit(&mut builder, "strided", x, 12, [3, 3], 2);
    let pooled = builder.max_pool("pool", x, Window::new(SMALL, [3, 3], 2, Padding::Around([1, 1])));
    let tap = builder.concat("tap", &[strided, pooled]);
    disturbed_model(&builder.finish(&[below, tap]))
}

/// How far each of the `untrained` tensors has moved.
fn changes(mut weights: Weights, untrained: &Weights) -> Weights {
    weights.retain(|name, _| untrained.contains_key(name));
    for (name, tensor) in &mut weights {
        tensor.data.iter_mut().zip(&untrained[name].data).for_each(|(value, before)| *value -= before);
        assert!(norm(tensor.data.iter().copied()) > 0.0, "{name} has not changed");
    }
    weights
}

#[test]
fn fine_tuning_matches_candle() {
    let trunk = Trunk::cut(&small_backbone(), Precision::F32).unwrap();
    let head = head("blocks=414414,kernels=131131,layout=compact,last_width=16", Shape::new(4, 4, 44));
    // Without L2, a bias that no dropout touches in some step has only rounding noise for a gradient.
    let settings =
        Settings { epochs: 1, batch_size: 20, l2: 0.01, dropout: 0.2, trunk_rate: 0.5, ..Settings::default() };
    let untrained = small_backbone().folded().unwrap().weights;
    let trunk_changes = |device: &Device, seed| {
        let training = examples(SMALL, 60, seed);
        let trained = fine_tune(device, &trunk, &head, &settings, &training, None, |_| ControlFlow::Continue(()));
        changes(trained.unwrap().model.weights, &untrained)
    };
    for device in tuned_devices() {
        let error = |seed| worst_error(&trunk_changes(&device, seed), &trunk_changes(&Device::Candle, seed));
        assert_small_for_some_seed(1e-2, &device.numerics(), error);
    }
}

#[test]
fn gradients_match_candle_for_dense_layers_with_relu() {
    let shape = Shape::new(2, 2, 40);
    let mut builder = Builder::new(shape);
    let hidden = builder.dense("hidden", Value::INPUT, 50);
    let active = builder.map("relu", hidden, Op::Relu);
    let angles = builder.dense("angles", active, 3);
    assert_gradients_match_candle(
        "dense",
        &builder.finish(&[angles]),
        |seed| examples(shape, 20, seed),
        &Settings::default(),
    );
}

#[test]
fn gradients_match_finite_differences() {
    let device = Device::open("auto").unwrap().remove(0);
    for genome in ["0123320121010", "3210232110100"] {
        let mut model = disturbed_model(&head(genome, SMALL));
        // Slopes near one soften the kinks, many of which a finite step crosses.
        let slopes = model.weights.iter_mut().filter(|(name, _)| name.contains("prelu"));
        slopes.flat_map(|(_, tensor)| &mut tensor.data).for_each(|slope| *slope = 0.9 + 0.1 * *slope);
        for parameter in model.network.all_parameters().filter(|parameter| parameter.trainable) {
            let error =
                |seed| (finite_difference_error(&device, &model, &parameter.name, seed), parameter.name.clone());
            assert_small_for_some_seed(0.01, genome, error);
        }
    }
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
            assert!((actual.validation.unwrap().mae / expected.validation.unwrap().mae - 1.0).abs() < 1e-3);
        }
    }
}

#[test]
fn a_head_learns_and_its_saved_model_gives_the_reported_error() {
    let (training, validation) = (examples(SMALL, 2000, 5), examples(SMALL, 100, 6));
    for device in tuned_devices() {
        let trained = fit(&device, "1111001121000", &Settings::default(), &training, &validation);
        let reported = trained.epochs.last().unwrap().validation.unwrap().mae;
        assert!(!trained.diverged && reported < 4.0, "always zero scores 20, and this {reported}");

        let features: Vec<f32> = validation.shards[0].values().iter().map(|value| value.to_f32()).collect();
        let angles = Runner::new(&trained.model, &device, Precision::F32).unwrap().run(&features).unwrap().remove(0);
        let errors =
            angles.iter().zip(validation.rows.iter().flat_map(|row| row.angles)).map(|(a, b)| f64::from(a - b).abs());
        let measured = errors.sum::<f64>() / angles.len() as f64;
        assert!((measured - reported).abs() < 1e-3, "{measured}, but training reported {reported}");
    }
}

#[test]
fn results_do_not_depend_on_the_thread_count() {
    let (training, validation) = (examples(SMALL, 150, 7), examples(SMALL, 40, 8));
    let settings = Settings { epochs: 2, ..Settings::default() };
    let device = Device::open("auto").unwrap().remove(0);
    for genome in ["0123321212121", "3210232101011,stem_width=24"] {
        let [one, four] = [1, 4].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| fit(&device, genome, &settings, &training, &validation))
        });
        assert!(one.epochs == four.epochs && one.model == four.model, "{genome}");
    }
}

#[test]
fn a_training_that_stops_early_is_the_start_of_the_whole_one() {
    let (training, device) = (examples(SMALL, 64, 9), Device::open("auto").unwrap().remove(0));
    let (head, settings) = (head("1111110111101", SMALL), Settings::default());
    let until = |last| {
        let stop = |epoch: &engine_nn::train::Epoch| {
            if epoch.number == last { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        train(&device, &head, &settings, &training, Some(&training), stop).unwrap().epochs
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

/// The peer's tensors that start with `prefix`, by our names and in our layout.
fn from_torch(file: &HashMap<String, candle_core::Tensor>, prefix: &str, network: &Network) -> Weights {
    let trainable = network.all_parameters().filter(|parameter| parameter.trainable).enumerate();
    let convert = |(index, Parameter { name, dims, .. }): (usize, Parameter)| {
        let mut tensor = file[&format!("{prefix}.{index}")].clone();
        if let [height, width, inputs, outputs] = dims[..] {
            tensor = tensor.reshape((outputs, inputs, height, width)).unwrap().permute((2, 3, 1, 0)).unwrap();
        }
        (name, Tensor { dims, data: tensor.flatten_all().unwrap().to_vec1().unwrap() })
    };
    trainable.map(convert).collect()
}

#[test]
#[ignore = "needs Python with torch"]
fn gradients_match_pytorch_for_every_block_and_kernel() {
    const SEEDS: usize = 4;
    let folder = tempfile::tempdir().unwrap();
    let genomes: Vec<_> = uniform_genomes().chain(["2301232101201,depth=2".to_owned()]).collect();
    let mut arguments = vec!["gradients"];
    arguments.extend(genomes.iter().flat_map(|genome| [genome.as_str(); SEEDS]));
    run_torch_peer(&[&arguments[..], &["--folder", folder.path().to_str().unwrap()]].concat());

    let settings = Settings { huber_delta: 5.0, ..Settings::default() };
    for (index, genome) in genomes.iter().enumerate() {
        for device in tuned_devices().into_iter().chain([Device::Candle]) {
            assert_small_for_some_seed(3e-4, &format!("{genome}, {}", device.numerics()), |seed| {
                let path = folder.path().join(format!("{}.safetensors", index * SEEDS + seed as usize));
                let file = candle_core::safetensors::load(path, &candle_core::Device::Cpu).unwrap();
                let values = |name: &str| file[name].flatten_all().unwrap().to_vec1::<f32>().unwrap();
                let shard = Shard::from_f32(SMALL, &values("features")).unwrap();
                let batch = Examples::from_shard(shard, values("angles").as_chunks().0);
                let network = head(genome, SMALL);
                let mut model = Model { weights: initial_model(&network, 0).weights, network };
                model.weights.extend(from_torch(&file, "weight", &model.network));
                let (loss, actual) = gradients(&device, &model, &settings, &batch).unwrap();
                assert!((loss / values("loss")[0] - 1.0).abs() < 1e-5, "{genome}: the loss is {loss}");
                worst_error(&actual, &from_torch(&file, "gradient", &model.network))
            });
        }
    }
}

#[test]
fn an_ensemble_gives_the_mean_of_its_members() {
    let members =
        ["1111110000000", "0123012012010", "3210321201200"].map(|genome| disturbed_model(&head(genome, SMALL)));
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

#[test]
fn gradients_in_bfloat16_are_close_to_the_exact_ones() {
    // Without kinks, rounding cannot put a value on another side.
    let mut builder = Builder::new(SMALL);
    let mut x = Value::INPUT;
    for (index, (channels, kernel, stride)) in
        [(64, [1, 1], 1), (96, [1, 7], 1), (48, [3, 3], 1), (32, [3, 3], 2)].into_iter().enumerate()
    {
        let window = Window::new(builder.shape(x), kernel, stride, Padding::Around(kernel.map(|side| side / 2)));
        x = builder.conv(&format!("conv{index}"), x, channels, Conv { window, groups: 1, bias: true });
    }
    let hidden = builder.dense("hidden", x, 64);
    let angles = builder.dense("angles", hidden, 3);
    let model = disturbed_model(&builder.finish(&[angles]));
    let settings = Settings { loss: Loss::Mse, ..Settings::default() };
    // An odd number of groups of 16 samples cannot be paired.
    for (isa, count) in Isa::available().into_iter().flat_map(|isa| [16, 30, 40, 64].map(|count| (isa, count))) {
        let (device, batch) = (Device::Cpu(isa), examples(SMALL, count, 0));
        let [exact, rounded] =
            [gradients, bf16_gradients].map(|way| way(&device, &model, &settings, &batch).unwrap().1);
        let (error, name) = worst_error(&rounded, &exact);
        assert!(
            error < 0.02 && (error > 0.0) == isa.has_bf16(),
            "{}, {count} samples: {name} is off by {error}",
            isa.name
        );
    }
}
