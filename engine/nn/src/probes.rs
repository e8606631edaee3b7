//! Small networks that cover every operation, which a GPU must compute as the CPU does before it is trusted.

use std::ops::ControlFlow;

use anyhow::{Result, ensure};
use engine_task::{Column, Task, random};
use rand::RngExt;

use crate::Device;
use crate::backbone::random_weights;
use crate::features::{Examples, Shard};
use crate::infer::{Precision, Runner};
use crate::network::{Activation, Builder, Conv, Network, Op, Padding, Shape, Value, Window};
use crate::simd::Isa;
use crate::train::{self, Loss, Settings, Start, Trunk};
use crate::weights::{Model, Weights};

/// It keeps the probes' values clear of kinks, where rounding alone would change a gradient. A test sees to that.
const SEED: u64 = 0;
/// One full group of the kernels, and part of another.
const SAMPLES: usize = 35;

/// Named lists of numbers that a device has computed.
type Outcome = Vec<(String, Vec<f32>)>;

/// Fails, naming the place, unless `device` trains the probe heads as the CPU does.
pub fn check_training(device: &Device) -> Result<()> {
    let cpu = Device::Cpu(Isa::detect()?);
    for model in training_probes() {
        compare(&trained(device, &model)?, &trained(&cpu, &model)?, 2e-3)?;
    }
    compare(&fine_tuned(device)?, &fine_tuned(&cpu)?, 1e-2)
}

/// Fails, naming the layer, unless `device` runs the probe backbone as the CPU does.
pub fn check_inference(device: &Device, precision: Precision) -> Result<()> {
    let model = random_weights(backbone(), SEED);
    let samples = noise("images", 3 * model.network.input.elements());
    let run = |device: &Device, precision| -> Result<Outcome> {
        let names = model.network.outputs.iter().map(|output| format!("`{}`", model.network.nodes[output.0 - 1].name));
        Ok(names.zip(Runner::new(&model, device, precision)?.run(&samples)?).collect())
    };
    let tolerance = if precision == Precision::F32 { 1e-4 } else { 3e-2 };
    compare(&run(device, precision)?, &run(&Device::Cpu(Isa::detect()?), Precision::F32)?, tolerance)
}

/// `tolerance` is a share of the largest number in each list.
fn compare(actual: &Outcome, expected: &Outcome, tolerance: f32) -> Result<()> {
    for ((name, actual), (_, expected)) in actual.iter().zip(expected) {
        let allowed = tolerance * expected.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
        for (actual, expected) in actual.iter().zip(expected) {
            ensure!((actual - expected).abs() <= allowed, "{name} has {actual:.3e} where the CPU has {expected:.3e}");
        }
    }
    Ok(())
}

fn noise(purpose: &str, len: usize) -> Vec<f32> {
    let mut rng = random::stream(SEED, purpose);
    (0..len).map(|_| rng.random_range(-2.0..2.0)).collect()
}

/// The gradients of each loss, and then what two steps of Adam do.
fn trained(device: &Device, model: &Model) -> Result<Outcome> {
    let shape = model.network.input;
    let features = Shard::from_f32(shape, &noise("features", SAMPLES * shape.elements()))?;
    // Some are missing, and some are nearer the other way round.
    let label =
        |(at, unit): (usize, f32)| if at % 7 == 0 { f32::NAN } else { unit * if at % 5 == 0 { 120.0 } else { 20.0 } };
    let labels = noise("labels", 3 * SAMPLES).into_iter().enumerate().map(label).collect();
    let examples = Examples::labelled(features, Task::default(), labels);
    let column = Column { name: String::new(), centre: 0.0, spread: 1.0 };
    let numbers = Examples { task: Task::Regression { columns: vec![column; 3] }, ..examples.clone() };
    let classes = Examples {
        task: Task::Classification { column: String::new(), classes: vec![String::new(); 3] },
        labels: (0..SAMPLES).map(|at| [0.0, 1.0, 2.0, f32::NAN][at % 4]).collect(),
        ..examples.clone()
    };
    let named = |what: &str, tensors: Weights| {
        Vec::from_iter(tensors.into_iter().map(|(name, tensor)| (format!("the {what} of `{name}`"), tensor.data)))
    };

    let (dropout, geodesic, huber_delta) = (0.25, 0.5, 20.0);
    let settings = Settings { epochs: 2, batch_size: SAMPLES, dropout, geodesic, huber_delta, ..Settings::default() };
    let mut outcome = Outcome::new();
    let losses = [(&examples, Loss::Mae), (&examples, Loss::Huber), (&numbers, Loss::Mse), (&classes, settings.loss)];
    for (examples, loss) in losses {
        let (value, gradients) = train::gradients(device, model, &Settings { loss, ..settings.clone() }, examples)?;
        outcome.push(("the loss".to_owned(), vec![value]));
        outcome.extend(named("gradient", gradients));
    }

    // Adam's first step is the sign of the gradient. With this much L2 that is the weight's, and not up to rounding.
    let settings = Settings { l2: 100.0, weight_decay: 1.0, ..settings };
    let start = Start::Trained(model.clone());
    let mut result = train::train(device, start, &settings, &examples, Some(&examples), |_| ControlFlow::Continue(()))?;
    ensure!(!result.diverged, "the training diverged");
    for (name, tensor) in &mut result.model.weights {
        tensor.data.iter_mut().zip(&model.weights[name].data).for_each(|(value, before)| *value -= before);
    }
    outcome.extend(named("change", result.model.weights));
    let errors = result.epochs.into_iter().filter_map(|epoch| epoch.validation);
    outcome.extend(errors.map(|errors| ("the validation error".to_owned(), vec![errors.error as f32])));
    Ok(outcome)
}

/// What a step of fine-tuning does to the backbone's layer, whose gradient alone passes through dropout.
fn fine_tuned(device: &Device) -> Result<Outcome> {
    let mut b = Builder::new(Shape::new(2, 2, 5));
    let below = b.map("below", Value::INPUT, Op::Scale(1.0));
    let tuned = conv(&mut b, "tuned", below, 6, [1, 1, 1]);
    let backbone = random_weights(b.finish(&[below, tuned]), SEED);
    let mut b = Builder::new(backbone.network.shape(tuned));
    let outputs = b.dense("outputs", Value::INPUT, 3);
    let (trunk, head) = (Trunk::cut(&backbone)?, b.finish(&[outputs]));

    let shape = backbone.network.input;
    let features = Shard::from_f32(shape, &noise("features", SAMPLES * shape.elements()))?;
    let examples = Examples::labelled(features, Task::default(), noise("labels", 3 * SAMPLES));
    // Gradients below Adam's epsilon give steps in proportion to them.
    let settings = Settings {
        epochs: 1,
        batch_size: SAMPLES,
        dropout: 0.25,
        output_scale: 1e-9,
        learning_rate: 0.1,
        l2: 0.0,
        weight_decay: 0.0,
        trunk_rate: 0.5,
        ..Settings::default()
    };
    let result =
        train::train(
            device,
            Start::FineTune(&trunk, &head),
            &settings,
            &examples,
            None,
            |_| ControlFlow::Continue(()),
        )?;
    let [before, after] = [&backbone, &result.model].map(|model| &model.weights["tuned.weight"].data);
    let change = after.iter().zip(before).map(|(after, before)| after - before);
    Ok(vec![("the change of `tuned.weight`".to_owned(), change.collect())])
}

fn window(builder: &Builder, x: Value, side: usize, stride: usize) -> Window {
    Window::new(builder.shape(x), [side; 2], stride, Padding::Same)
}

fn conv(builder: &mut Builder, name: &str, x: Value, channels: usize, [side, stride, groups]: [usize; 3]) -> Value {
    // A bias before batch norm would have only rounding noise for a gradient.
    let bias = groups == 1 && !name.ends_with("normalized");
    builder.conv(name, x, channels, Conv { window: window(builder, x, side, stride), groups, bias })
}

fn training_probes() -> [Model; 3] {
    [every_trainable_layer(), from_pixels(), long_sums()].map(|network| random_weights(network, SEED))
}

/// Small, since each of its values could fall on a kink.
fn every_trainable_layer() -> Network {
    let mut b = Builder::new(Shape::new(3, 4, 11));
    let stem = conv(&mut b, "stem", Value::INPUT, 5, [1, 1, 1]);
    let depthwise = conv(&mut b, "depthwise", stem, 30, [3, 1, 5]);
    let x = conv(&mut b, "normalized", depthwise, 5, [1, 1, 1]);
    let x = b.map("norm", x, Op::BatchNorm { epsilon: 1e-3 });
    let x = b.add("skip", x, stem);
    let block = b.map("prelu", x, Op::PRelu);
    let x = conv(&mut b, "branch", block, 5, [3, 1, 1]);
    let x = b.add("sum", x, block);
    let x = b.map("relu", x, Op::Relu);
    let strided = conv(&mut b, "strided", x, 9, [3, 2, 1]);
    let pooled = b.max_pool("pool", block, window(&b, block, 3, 2));
    let x = b.concat("join", &[strided, pooled]);
    let x = b.dense("angles", x, 3);
    let x = b.map("scale", x, Op::Scale(0.5));
    b.finish(&[x])
}

/// What only a whole network has.
fn from_pixels() -> Network {
    let mut b = Builder::new(Shape::new(4, 5, 3));
    let x = conv(&mut b, "pixels.normalized", Value::INPUT, 5, [3, 2, 1]);
    let x = b.map("pixels.norm", x, Op::BatchNorm { epsilon: 1e-3 });
    let x = b.map("pixels.relu", x, Op::Relu);
    let x = conv(&mut b, "pixels.depthwise", x, 5, [3, 1, 5]);
    let x = b.global_average_pool("pixels.average", x);
    let x = b.dense("pixels.angles", x, 3);
    b.finish(&[x])
}

/// Has no kinks, and sums that many warps share.
fn long_sums() -> Network {
    let mut b = Builder::new(Shape::new(6, 6, 40));
    let x = conv(&mut b, "wide.normalized", Value::INPUT, 10, [3, 1, 1]);
    let x = b.map("wide.norm", x, Op::BatchNorm { epsilon: 1e-3 });
    let x = b.dense("wide.angles", x, 3);
    b.finish(&[x])
}

/// Every operation, on maps of more than one block, with several layers as outputs.
fn backbone() -> Network {
    let mut b = Builder::new(Shape::new(21, 18, 3));
    let x = conv(&mut b, "stem", Value::INPUT, 32, [5, 2, 1]);
    let stem = b.map("stem.relu", x, Op::Relu);
    let x = conv(&mut b, "wide", stem, 72, [3, 1, 1]);
    let wide = b.map("wide.prelu", x, Op::PRelu);
    let x = conv(&mut b, "residual", wide, 72, [1, 1, 1]);
    let x = b.add("residual.sum", x, wide);
    let residual = b.map("residual.clip", x, Op::Activation(Activation::Clip { min: -1.0, max: 3.0 }));
    let x = conv(&mut b, "grouped", stem, 32, [3, 1, 16]);
    let grouped = b.add("grouped.sum", x, stem);
    let largest = b.max_pool("max_pool", grouped, window(&b, grouped, 3, 2));
    let [mean, padded_mean] = [("mean", false), ("padded_mean", true)].map(|(name, counts_padding)| {
        b.map(name, grouped, Op::AveragePool { window: window(&b, grouped, 3, 2), counts_padding })
    });
    let x = b.concat("join", &[largest, mean, padded_mean]);
    let joined = b.map("join.norm", x, Op::BatchNorm { epsilon: 1e-3 });

    let x = b.global_average_pool("gate.pool", joined);
    let x = b.dense("gate.dense", x, 96);
    let gate = b.map("gate", x, Op::Activation(Activation::Sigmoid));
    let mut x = b.node("gated", Op::Mul, &[joined, gate], 0);
    let transformer = [
        Op::Activation(Activation::HardSwish),
        Op::Tokens,
        Op::LayerNorm { epsilon: 1e-6 },
        Op::Attention { heads: 2 },
        Op::Activation(Activation::Gelu),
        Op::Patches { width: b.shape(x).width },
        Op::Activation(Activation::HardSigmoid { slope: 0.5, offset: 0.1 }),
        Op::Scale(0.7),
    ];
    for (index, op) in transformer.into_iter().enumerate() {
        x = b.map(&format!("transformer.{index}"), x, op);
    }
    b.finish(&[stem, wide, residual, grouped, joined, x])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_cannot_fail_the_training_probes() {
        let cpu = Device::Cpu(Isa::detect().unwrap());
        for model in training_probes() {
            let expected = trained(&cpu, &model).unwrap();
            for round in 0..8 {
                // Some thirty times the rounding of f32, and a quarter of the tolerance.
                let (mut moved, mut rng) = (model.clone(), random::stream(round, "jitter"));
                let weights = moved.weights.values_mut().flat_map(|tensor| &mut tensor.data);
                weights.for_each(|weight| *weight *= 1.0 + rng.random_range(-2e-6..2e-6));
                compare(&trained(&cpu, &moved).unwrap(), &expected, 5e-4).unwrap();
            }
        }
    }

    #[test]
    fn candle_passes_the_checks() {
        check_training(&Device::Candle).unwrap();
        check_inference(&Device::Candle, Precision::F32).unwrap();
    }
}
