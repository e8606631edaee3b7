//! The tuned back ends' gradients against candle, finite differences and PyTorch. Every batch must agree.

use std::collections::HashMap;
use std::ops::{ControlFlow, Range};

use engine_nn::Device;
use engine_nn::features::Examples;
use engine_nn::head::Space;
use engine_nn::network::{Builder, Conv, Network, Op, Padding, Parameter, Shape, Value, Window};
use engine_nn::simd::Isa;
use engine_nn::train::{Loss, Schedule, Settings, Start, Trunk, bf16_gradients, gradients, train};
use engine_nn::weights::{Model, Tensor, Weights};
use engine_task::{Column, Task, random};
use rand::RngExt;

use crate::reference::{self, model_without_kinks, random_model};
use crate::{SMALL, examples, fastest_device, head, noise_floor, norm, run_torch_peer, tuned_devices, worst_error};

/// Each seed gives another batch and other weights.
const SEEDS: Range<u64> = 0..2;

/// For each block type and kernel size, the head that has nothing else.
fn uniform_genomes() -> impl Iterator<Item = String> {
    (0..12).map(|index| format!("{}{}0", (index / 3).to_string().repeat(6), (index % 3).to_string().repeat(6)))
}

fn assert_gradients_match(
    context: &str,
    device: &Device,
    (model, settings, batch): (&Model, &Settings, &Examples),
    (expected_loss, expected): &(f32, Weights),
) {
    let context = format!("{context}, {}", device.numerics());
    let (loss, actual) = gradients(device, model, settings, batch).unwrap();
    assert!((loss / expected_loss - 1.0).abs() < 1e-5, "{context}: loss {loss}, not {expected_loss}");
    let (error, name) = worst_error(&actual, expected);
    assert!(error < 1e-4, "{context}: {name} is off by {error}");
}

fn assert_gradients_match_candle(name: &str, network: &Network, batch: impl Fn(u64) -> Examples, settings: &Settings) {
    for seed in SEEDS {
        let (batch, context) = (batch(seed), format!("{name} on {}, seed {seed}", network.input));
        let model = model_without_kinks(&network.without_dead_taps(), &batch, settings.dropout, seed);
        let expected = gradients(&Device::Candle, &model, settings, &batch).unwrap();
        for device in tuned_devices() {
            assert_gradients_match(&context, &device, (&model, settings, &batch), &expected);
        }
    }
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
            batch.labels.iter_mut().skip(2).step_by(9).for_each(|roll| *roll = f32::NAN);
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

#[test]
fn gradients_match_candle_for_every_task() {
    let column = Column { name: String::new(), centre: 0.0, spread: 1.0 };
    let classes = |count| Task::Classification { column: String::new(), classes: vec![String::new(); count] };
    type Label = fn(usize) -> f32;
    let tasks: [(Task, Label); 5] = [
        // Half of these are nearer the other way round.
        (Task::default(), |place| [260.0, -250.0, 40.0, -30.0][place % 4]),
        (Task::Regression { columns: vec![column.clone()] }, |place| place as f32 - 9.0),
        (Task::Regression { columns: vec![column; 19] }, |place| (place % 11) as f32 - 5.0),
        (classes(2), |place| (place % 2) as f32),
        (classes(37), |place| (place * 5 % 37) as f32),
    ];
    for (task, label) in tasks {
        let network = Space::default().parse("1111110000000,layout=compact").unwrap().network(SMALL, task.outputs());
        let labels = (0..70 * task.label_width()).map(|place| if place % 7 == 0 { f32::NAN } else { label(place) });
        let batch =
            |seed| Examples { task: task.clone(), labels: labels.clone().collect(), ..examples(SMALL, 70, seed) };
        assert_gradients_match_candle(&format!("{} outputs", task.outputs()), &network, batch, &Settings::default());
    }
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

/// A stem on pixels, then a residual, a separable and two inverted blocks, and an average. ReLU makes its `kinks`.
fn whole_network(input: Shape, stem: [usize; 2], width: usize, kinks: bool) -> Network {
    let mut builder = Builder::new(input);
    let mut count = 0;
    let mut unit = |x: Value, channels: Option<usize>, [side, stride]: [usize; 2], skip: Option<Value>, rectifies| {
        count += 1;
        let (name, shape) = (|layer| format!("{count}.{layer}"), builder.shape(x));
        let window = Window::new(shape, [side; 2], stride, Padding::Same);
        let conv = Conv { window, groups: channels.map_or(shape.channels, |_| 1), bias: false };
        let x = builder.conv(&name("conv"), x, channels.unwrap_or(shape.channels), conv);
        let x = builder.map(&name("norm"), x, Op::BatchNorm { epsilon: 1e-5 });
        let x = skip.map_or(x, |skip| builder.add(&name("add"), x, skip));
        if rectifies && kinks { builder.map(&name("relu"), x, Op::Relu) } else { x }
    };
    let start = unit(Value::INPUT, Some(width), stem, None, true);
    let x = unit(start, Some(width), [3, 1], None, true);
    let start = unit(x, Some(width), [3, 1], Some(start), true);
    let x = unit(start, None, [5, 1], None, true);
    let mut start = unit(x, Some(width), [1, 1], Some(start), true);
    for stride in [2, 1] {
        let x = unit(start, Some(3 * width), [1, 1], None, true);
        let x = unit(x, None, [3, stride], None, true);
        start = unit(x, Some(width + 8), [1, 1], (stride == 1).then_some(start), false);
    }
    let mean = builder.global_average_pool("mean", start);
    let angles = builder.dense("angles", mean, 3);
    builder.finish(&[angles])
}

#[test]
fn gradients_match_candle_for_whole_networks() {
    for (input, stem, width, count) in [
        (Shape::new(24, 24, 1), [4, 4], 16, 20),
        (Shape::new(9, 11, 3), [3, 2], 7, 50),
        (Shape::new(16, 14, 1), [5, 3], 24, 9),
    ] {
        let network = whole_network(input, stem, width, true);
        assert_gradients_match_candle("pixels", &network, |seed| examples(input, count, seed), &Settings::default());
    }
}

/// A backbone with what FaceNet and ResNet have: branches, a join and scaled sums, and with `kinks` also ReLU and an
/// overlapping pool. Its outputs are its input and its last layer.
fn small_backbone(kinks: bool) -> Network {
    let mut builder = Builder::new(SMALL);
    let conv = |builder: &mut Builder, name: &str, x, channels, kernel: [usize; 2], stride| {
        let window = Window::new(builder.shape(x), kernel, stride, Padding::Around(kernel.map(|side| side / 2)));
        builder.conv(name, x, channels, Conv { window, groups: 1, bias: true })
    };
    let relu = |builder: &mut Builder, name: &str, x| if kinks { builder.map(name, x, Op::Relu) } else { x };
    let below = builder.map("below", Value::INPUT, Op::Scale(1.0));
    let mut x = below;
    for block in ["first", "second"] {
        let name = |layer| format!("{block}.{layer}");
        let [left, right] = [("left", [1, 1]), ("right", [1, 3])].map(|(side, kernel)| {
            let branch = conv(&mut builder, &name(side), x, 10, kernel, 1);
            relu(&mut builder, &format!("{block}.{side}.relu"), branch)
        });
        let joined = builder.concat(&name("join"), &[left, right]);
        let widened = conv(&mut builder, &name("widen"), joined, SMALL.channels, [1, 1], 1);
        let scaled = builder.map(&name("scale"), widened, Op::Scale(0.3));
        let sum = builder.add(&name("add"), scaled, x);
        x = relu(&mut builder, &name("relu"), sum);
    }
    let mut parts = vec![conv(&mut builder, "strided", x, 12, [3, 3], 2)];
    if kinks {
        parts.push(builder.max_pool("pool", x, Window::new(SMALL, [3, 3], 2, Padding::Around([1, 1]))));
    }
    let tap = builder.concat("tap", &parts);
    builder.finish(&[below, tap])
}

/// Two dense layers, and so no kink.
fn linear_head(input: Shape) -> Network {
    let mut builder = Builder::new(input);
    let hidden = builder.dense("hidden", Value::INPUT, 20);
    let angles = builder.dense("angles", hidden, 3);
    builder.finish(&[angles])
}

#[test]
fn gradients_match_candle_for_the_layers_of_a_backbone() {
    let trunk = Trunk::cut(&random_model(&small_backbone(true), 0)).unwrap();
    let head = head("blocks=414414,kernels=131131,layout=compact,last_width=16", Shape::new(4, 4, 44));
    let network = trunk.network().then(&head, "head.").unwrap();
    assert_gradients_match_candle("a backbone", &network, |seed| examples(SMALL, 20, seed), &Settings::default());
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
    // Adam's first step is the gradient's sign, which is a kink too. Gradients below its epsilon give smooth steps.
    let settings = Settings {
        epochs: 1,
        batch_size: 20,
        schedule: Schedule::Constant,
        output_scale: 1e-9,
        dropout: 0.2,
        trunk_rate: 0.5,
        ..Settings::default()
    };
    // A step moves the values, so only the first is known to be clear of kinks.
    for (seed, (kinks, steps)) in SEEDS.flat_map(|seed| [(seed, (true, 1)), (seed, (false, 3))]) {
        let training = examples(SMALL, steps * settings.batch_size, seed);
        let backbone = model_without_kinks(&small_backbone(kinks), &training, 0.0, seed);
        let (trunk, untrained) = (Trunk::cut(&backbone).unwrap(), backbone.folded().unwrap().weights);
        let head = linear_head(backbone.network.shape(backbone.network.outputs[1]));
        let trunk_changes = |device: &Device| {
            let start = Start::FineTune(&trunk, &head);
            let trained = train(device, start, &settings, &training, None, |_| ControlFlow::Continue(()));
            changes(trained.unwrap().model.weights, &untrained)
        };
        let expected = trunk_changes(&Device::Candle);
        for device in tuned_devices() {
            let (error, name) = worst_error(&trunk_changes(&device), &expected);
            assert!(error < 1e-2, "{steps} steps, seed {seed}, {}: {name} is off by {error}", device.numerics());
        }
    }
}

/// `model` with one tensor's values replaced.
fn with_values(model: &Model, name: &str, values: impl Iterator<Item = f32>) -> Model {
    let mut changed = model.clone();
    changed.weights.get_mut(name).unwrap().data = values.collect();
    changed
}

#[test]
fn gradients_match_finite_differences() {
    /// A share of each weight. It moves no value as far as a kink.
    const STEP: f32 = 2e-6;
    let (device, settings) = (fastest_device(), Settings { loss: Loss::Mse, ..Settings::default() });
    for (seed, genome) in SEEDS.zip(["0123320121010", "3210232110100"].into_iter().cycle()) {
        let (batch, mut rng) = (examples(SMALL, 8, seed), random::stream(seed, "directions"));
        let model = model_without_kinks(&head(genome, SMALL).without_dead_taps(), &batch, 0.0, seed);
        let loss = |model: &Model| {
            let (outputs, labels) = (reference::outputs(model, &batch), batch.labels_of(&batch.rows).into_iter());
            let squares = outputs.iter().zip(labels).map(|(output, label)| (output - f64::from(label)).powi(2));
            squares.sum::<f64>() / outputs.len() as f64
        };
        let (base, gradients) = (loss(&model), gradients(&device, &model, &settings, &batch).unwrap().1);
        for (name, gradient) in &gradients {
            let old = &model.weights[name].data;
            let moved = with_values(&model, name, old.iter().map(|old| old * (1.0 + rng.random_range(-STEP..STEP))));
            let steps: Vec<f32> = moved.weights[name].data.iter().zip(old).map(|(new, old)| new - old).collect();
            let predicted: f64 = steps.iter().zip(&gradient.data).map(|(step, slope)| f64::from(step * slope)).sum();
            // What a gradient of this length predicts for a step in a random direction.
            let typical = norm(gradient.data.iter().copied()).max(noise_floor(&gradients))
                * norm(steps.iter().copied())
                / (steps.len() as f64).sqrt();
            let error = (loss(&moved) - base - predicted).abs() / typical;
            assert!(error < 1e-3, "{genome}, seed {seed}: {name} is off by {error}");
        }
    }
}

#[test]
fn the_geodesic_loss_has_the_gradient_of_its_finite_differences() {
    const STEP: f32 = 0.05;
    let (model, batch) = (random_model(&linear_head(SMALL), 0), examples(SMALL, 8, 0));
    let settings = Settings { loss: Loss::Huber, huber_delta: 1e-3, geodesic: 1.0, ..Settings::default() };
    let at = |model: &Model| gradients(&Device::Candle, model, &settings, &batch).unwrap();
    let (name, bias) = ("angles.bias", &model.weights["angles.bias"].data);
    for (angle, slope) in at(&model).1[name].data.iter().enumerate() {
        let [above, below] = [STEP, -STEP].map(|step| {
            at(&with_values(&model, name, (0..3).map(|at| bias[at] + if at == angle { step } else { 0.0 }))).0
        });
        let expected = (above - below) / (2.0 * STEP);
        assert!((slope - expected).abs() < 1e-3, "angle {angle}: {slope}, not {expected}");
    }
}

#[test]
fn a_large_bias_before_batch_norm_gets_no_gradient() {
    let mut builder = Builder::new(SMALL);
    let hidden = builder.dense("hidden", Value::INPUT, 20);
    let normalized = builder.map("norm", hidden, Op::BatchNorm { epsilon: 1e-5 });
    let angles = builder.dense("angles", normalized, 3);
    let model = with_values(&random_model(&builder.finish(&[angles]), 0), "hidden.bias", [1000.0; 20].into_iter());
    for device in tuned_devices() {
        let gradients = gradients(&device, &model, &Settings::default(), &examples(SMALL, 20, 0)).unwrap().1;
        let [bias, reference] = ["hidden.bias", "norm.bias"].map(|name| norm(gradients[name].data.iter().copied()));
        assert!(bias < 1e-6 * reference, "{}: {bias} beside {reference}", device.numerics());
    }
}

/// The tensors that train, numbered as the peer's are.
fn trainable(network: &Network) -> impl Iterator<Item = (usize, Parameter)> {
    network.all_parameters().filter(|parameter| parameter.trainable).enumerate()
}

/// A model and its batch as the peer reads them: flat, and with kernels in PyTorch's order.
fn to_torch(model: &Model, batch: &Examples) -> HashMap<String, candle_core::Tensor> {
    let mut values = vec![
        ("features".to_owned(), batch.shards[0].values().iter().map(|value| value.to_f32()).collect::<Vec<_>>()),
        ("angles".to_owned(), batch.labels_of(&batch.rows).into_iter().collect()),
    ];
    for (index, parameter) in trainable(&model.network) {
        let tensor = &model.weights[&parameter.name];
        let tensor = if tensor.dims.len() == 4 { tensor.to_outputs_first() } else { tensor.clone() };
        values.push((format!("weight.{index}"), tensor.data));
    }
    let tensor = |values: Vec<f32>| candle_core::Tensor::new(values, &candle_core::Device::Cpu).unwrap();
    values.into_iter().map(|(name, values)| (name, tensor(values))).collect()
}

/// The peer's loss, and its gradients by our names and in our layout.
fn from_torch(file: &HashMap<String, candle_core::Tensor>, network: &Network) -> (f32, Weights) {
    let values = |name: &str| file[name].to_vec1::<f32>().unwrap();
    let convert = |(index, Parameter { name, dims, .. }): (usize, Parameter)| {
        let data = values(&format!("gradient.{index}"));
        match dims[..] {
            [height, width, inputs, outputs] => {
                (name, Tensor::from_outputs_first(&data, [outputs, inputs, height, width]))
            }
            _ => (name, Tensor { dims, data }),
        }
    };
    (values("loss")[0], trainable(network).map(convert).collect())
}

#[test]
#[ignore = "needs Python with torch"]
fn gradients_match_pytorch_for_every_block_and_kernel() {
    let folder = tempfile::tempdir().unwrap();
    let path = |index: usize| folder.path().join(format!("{index}.safetensors"));
    let genomes: Vec<_> = uniform_genomes().chain(["2301232101201,depth=2".to_owned()]).collect();
    let mut cases = Vec::new();
    for (index, genome) in genomes.iter().enumerate() {
        let batch = examples(SMALL, 12, index as u64);
        let model = model_without_kinks(&head(genome, SMALL), &batch, 0.0, index as u64);
        candle_core::safetensors::save(&to_torch(&model, &batch), path(index)).unwrap();
        cases.push((model, batch));
    }
    let names: Vec<_> = genomes.iter().map(String::as_str).collect();
    run_torch_peer(&[&["gradients"], &names[..], &["--folder", folder.path().to_str().unwrap()]].concat());

    let settings = Settings { huber_delta: 5.0, ..Settings::default() };
    for (index, (model, batch)) in cases.iter().enumerate() {
        let file = candle_core::safetensors::load(path(index), &candle_core::Device::Cpu).unwrap();
        let expected = from_torch(&file, &model.network);
        for device in tuned_devices().into_iter().chain([Device::Candle]) {
            assert_gradients_match(&genomes[index], &device, (model, &settings, batch), &expected);
        }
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
    let network = builder.finish(&[angles]);
    [16, 30, 40, 64].into_iter().for_each(|count| assert_bf16_is_close(&network, count, 0.0, 0.02));
    for (input, width, count) in [(Shape::new(24, 24, 1), 16, 64), (Shape::new(9, 11, 3), 7, 40)] {
        assert_bf16_is_close(&whole_network(input, [3, 2], width, false), count, 0.2, 0.02);
    }
    let genome = "blocks=230324,kernels=333333,multiplier=2,layout=compact,stem_width=19";
    assert_bf16_is_close(&head(genome, SMALL), 32, 0.2, 0.05);
    // Rounding puts about one value in a hundred on the other side of a ReLU or a max-pool.
    let trunk = Trunk::cut(&random_model(&small_backbone(true), 0)).unwrap();
    assert_bf16_is_close(&trunk.network().then(&linear_head(Shape::new(4, 4, 44)), "head.").unwrap(), 64, 0.0, 0.2);
}

fn assert_bf16_is_close(network: &Network, count: usize, dropout: f64, tolerance: f64) {
    let (mut model, batch) = (random_model(&network.without_dead_taps(), 0), examples(network.input, count, 0));
    // With slopes of one, PReLU has no kink.
    model.weights.iter_mut().filter(|(name, _)| name.contains("prelu")).for_each(|(_, slopes)| slopes.data.fill(1.0));
    let settings = Settings { loss: Loss::Mse, dropout, ..Settings::default() };
    for isa in Isa::available() {
        let [exact, rounded] =
            [gradients, bf16_gradients].map(|way| way(&Device::Cpu(isa), &model, &settings, &batch).unwrap().1);
        let (error, name) = worst_error(&rounded, &exact);
        let context = format!("{}, {count} samples of {}", isa.name, network.input);
        assert!(error < tolerance && (error > 0.0) == isa.has_bf16(), "{context}: {name} is off by {error}");
    }
}
