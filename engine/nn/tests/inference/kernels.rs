use std::ops::Range;

use engine_nn::Device;
use engine_nn::backbone::{Backbone, PixelLayer, random_weights};
use engine_nn::head::Space;
use engine_nn::infer::{Precision, Runner};
use engine_nn::network::{Activation, Builder, Conv, Network, Op, Padding, Shape, Value, Window};
use engine_nn::weights::Model;
use engine_task::random::stream;
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::{relative_error, tuned_devices};

pub fn random_samples(shape: Shape, count: usize) -> Vec<f32> {
    let mut random = stream(0, "samples");
    (0..count * shape.elements()).map(|_| random.random_range(-2.0..2.0)).collect()
}

/// Any operations in any arrangement, with odd sizes, shared values and several outputs.
pub fn random_network(seed: u64) -> Network {
    const CHANNELS: [usize; 10] = [1, 3, 8, 11, 16, 22, 32, 48, 80, 130];
    let random = &mut stream(seed, "network");
    let input = Shape::new(random.random_range(1..20), random.random_range(1..20), *CHANNELS.choose(random).unwrap());
    let (mut builder, mut values) = (Builder::new(input), vec![Value::INPUT]);
    for index in 0..12 {
        let x = if random.random_bool(0.7) { values[values.len() - 1] } else { *values.choose(random).unwrap() };
        let (name, shape) = (format!("layer{index}"), builder.shape(x));
        let kernel = *[[1, 1], [3, 3], [3, 3], [2, 2], [5, 5], [1, 7], [3, 1]].choose(random).unwrap();
        let fits = kernel[0] <= shape.height && kernel[1] <= shape.width;
        let padding = if fits && random.random_bool(0.2) { Padding::NONE } else { Padding::Same };
        let window = Window::new(shape, kernel, *[1, 1, 1, 2].choose(random).unwrap(), padding);
        let channels = if random.random_bool(0.4) { shape.channels } else { *CHANNELS.choose(random).unwrap() };
        let mut other = |fits: &dyn Fn(Shape) -> bool| {
            let candidates: Vec<_> = values.iter().copied().filter(|&value| fits(builder.shape(value))).collect();
            *candidates.choose(random).unwrap()
        };
        let twin = other(&|other| other == shape);
        let neighbour = other(&|other| (other.height, other.width) == (shape.height, shape.width));
        let conv = |groups| Conv { window, groups, bias: index % 2 == 0 };
        let value = match random.random_range(0..20) {
            0..6 => builder.conv(&name, x, channels, conv(1)),
            6 => builder.conv(&name, x, shape.channels * if shape.channels < 50 { 6 } else { 1 }, conv(shape.channels)),
            7 => {
                let groups = if shape.channels.is_multiple_of(2) { 2 } else { shape.channels };
                builder.conv(&name, x, shape.channels, conv(groups))
            }
            8..11 => builder.add(&name, x, twin),
            11 | 12 => builder.concat(&name, &[x, neighbour]),
            13 => {
                let pooled = builder.global_average_pool(&format!("{name}.pool"), x);
                let dense =
                    builder.dense(&format!("{name}.dense"), if index % 2 == 0 { pooled } else { x }, shape.channels);
                let gate = builder.map(&format!("{name}.gate"), dense, Op::Activation(Activation::Sigmoid));
                builder.node(&name, Op::Mul, &[x, if index % 3 == 0 { twin } else { gate }], 0)
            }
            14 => builder.map(&name, x, Op::Relu),
            _ => {
                let ops = [
                    Op::PRelu,
                    Op::BatchNorm { epsilon: 1e-3 },
                    Op::Scale(0.7),
                    Op::MaxPool(window),
                    Op::AveragePool { window, counts_padding: index % 2 == 0 },
                    Op::Activation(Activation::Clip { min: -0.5, max: 6.0 }),
                    Op::Activation(Activation::HardSigmoid { slope: 0.2, offset: 0.5 }),
                    Op::Activation(Activation::HardSwish),
                    Op::Activation(Activation::Gelu),
                ];
                builder.map(&name, x, *ops.choose(random).unwrap())
            }
        };
        values.push(value);
    }
    builder.finish(&[values[values.len() - 1], *values.choose(random).unwrap()])
}

fn transformer() -> Network {
    let mut builder = Builder::new(Shape::new(9, 8, 288));
    let tokens = builder.map("tokens", Value::INPUT, Op::Tokens);
    let normalized = builder.map("norm", tokens, Op::LayerNorm { epsilon: 1e-6 });
    let mixed = builder.map("attention", normalized, Op::Attention { heads: 2 });
    let patches = builder.map("patches", mixed, Op::Patches { width: 8 });
    builder.finish(&[patches])
}

fn run(model: &Model, device: &Device, precision: Precision, samples: &[f32]) -> Vec<Vec<f32>> {
    Runner::new(model, device, precision).unwrap().run(samples).unwrap()
}

/// Each distinct arithmetic on this machine, with the error that it may make.
fn arithmetics() -> Vec<(Device, Precision, f32)> {
    let tolerances = [(Precision::F32, 3e-5), (Precision::Bf16, 5e-2), (Precision::Int8, 5e-2)];
    let on = |device: Device| tolerances.map(|(precision, tolerance)| (device.clone(), precision, tolerance));
    tuned_devices()
        .into_iter()
        .flat_map(on)
        .filter(|(device, precision, _)| precision.on(device) == *precision)
        .collect()
}

fn assert_matches_candle(name: &str, model: &Model, count: usize) {
    let samples = random_samples(model.network.input, count);
    let expected = run(model, &Device::Candle, Precision::F32, &samples);
    for (device, precision, tolerance) in arithmetics() {
        for (actual, expected) in run(model, &device, precision, &samples).iter().zip(&expected) {
            let error = relative_error(actual, expected);
            assert!(error < tolerance, "{name} in {precision:?} on {} is off by {error}", device.numerics());
        }
    }
}

fn assert_random_networks_match_candle(seeds: Range<u64>) {
    for seed in seeds {
        assert_matches_candle(
            &format!("network {seed}"),
            &random_weights(random_network(seed), seed),
            1 + seed as usize % 3,
        );
    }
}

/// Few enough for an emulated processor.
#[test]
fn tuned_kernels_match_candle_on_a_few_random_networks() {
    assert_random_networks_match_candle(0..20);
}

#[test]
fn tuned_kernels_match_candle_on_many_random_networks() {
    assert_random_networks_match_candle(20..300);
}

#[test]
fn tuned_kernels_match_candle_on_deep_networks() {
    assert_matches_candle("a transformer", &random_weights(transformer(), 0), 2);
    assert_matches_candle("FaceNet", &random_weights(Backbone::FaceNet.network(75, &["B1"]).unwrap(), 0), 2);
}

#[test]
fn tuned_kernels_match_candle_from_pixels() {
    assert_matches_candle("grey", &PixelLayer::model(&["grey"], 9).unwrap(), 3);
    let genome = Space::default().parse("layout=stages,blocks=3232,kernels=3533,widths=16/24/40/80").unwrap();
    assert_matches_candle("stages", &random_weights(genome.network(Shape::new(45, 45, 1), 3), 0), 2);
}

#[test]
fn the_largest_inputs_times_the_largest_weights_do_not_saturate() {
    for (channels, kernel, sign) in [(32, [1, 1], 1.0), (17, [1, 3], -1.0)] {
        let mut builder = Builder::new(Shape::new(2, 5, channels));
        let positive = builder.map("relu", Value::INPUT, Op::Relu);
        let window = Window::new(builder.shape(positive), kernel, 1, Padding::Same);
        let sums = builder.conv("conv", positive, 40, Conv { window, groups: 1, bias: false });
        let mut model = random_weights(builder.finish(&[sums]), 0);
        model.weights.get_mut("conv.weight").unwrap().data.fill(sign);
        let samples = vec![1.0; model.network.input.elements()];
        let expected = run(&model, &Device::Candle, Precision::F32, &samples).remove(0);
        for (device, precision, _) in arithmetics() {
            let error = relative_error(&run(&model, &device, precision, &samples)[0], &expected);
            assert!(error < 1e-5, "{precision:?} on {} is off by {error}", device.numerics());
        }
    }
}

#[test]
fn a_result_depends_on_neither_batch_nor_threads_nor_other_taps() {
    let model = |layers: &[&str]| random_weights(Backbone::FaceNet.network(80, layers).unwrap(), 1);
    let (one_tap, three_taps) = (model(&["B2"]), model(&["B2", "A3", "B3"]));
    let samples = random_samples(one_tap.network.input, 7);
    for (device, precision, _) in arithmetics() {
        let with_threads = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let together = with_threads(1).install(|| run(&three_taps, &device, precision, &samples)).remove(0);
        let runner = Runner::new(&one_tap, &device, precision).unwrap();
        for (threads, batch) in [(2, 1), (3, 2), (8, 5)] {
            let batches = samples.chunks(batch * one_tap.network.input.elements());
            let apart: Vec<_> = with_threads(threads)
                .install(|| batches.flat_map(|batch| runner.run(batch).unwrap().remove(0)).collect());
            assert!(apart == together, "{threads} threads and batches of {batch} on {}", device.numerics());
        }
    }
}

#[test]
fn one_runner_takes_any_input_size() {
    let model = |size| random_weights(Backbone::ResNet18.network(size, &["layer2"]).unwrap(), 2);
    let runner = Runner::new(&model(128), &tuned_devices()[0], Precision::F32).unwrap();
    for size in [1, 75, 20] {
        let (resized, samples) = (model(size), random_samples(Shape::new(size, size, 3), 2));
        let (shape, values) = runner.run_sized(&samples, [size, size]).unwrap().remove(0);
        assert_eq!(shape, resized.network.shape(resized.network.outputs[0]));
        assert!(relative_error(&values, &run(&resized, &Device::Candle, Precision::F32, &samples)[0]) < 3e-5);
    }
    assert!(runner.run(&[0.0; 5]).is_err());
    assert!(runner.run(&[]).unwrap()[0].is_empty());
}
