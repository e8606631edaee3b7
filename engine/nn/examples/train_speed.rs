//! Times training steps alone, on random features in memory: the quick loop for work on the kernels.
//!
//! `train_speed DEVICE HEIGHT,WIDTH,CHANNELS BATCH STEPS TRAININGS_AT_ONCE GENOME...` prints one line of JSON. It trains
//! in bfloat16 where the processor has that, as a run does. `ENGINE_SIMD=avx512` gives f32 there.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use engine_nn::Device;
use engine_nn::features::{Examples, Shard};
use engine_nn::head::Space;
use engine_nn::infer::Precision;
use engine_nn::network::Shape;
use engine_nn::train::{Settings, Start, Training, train};
use engine_task::random;
use rand::RngExt;

/// As many as the PyTorch peer draws its batches from.
const MAPS: usize = 1024;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [device, shape, batch_size, steps, at_once, genomes @ ..] = arguments.as_slice() else {
        bail!("usage: train_speed DEVICE HEIGHT,WIDTH,CHANNELS BATCH STEPS TRAININGS_AT_ONCE GENOME...");
    };
    let device = Device::open(device)?.remove(0);
    let sides: Vec<usize> = shape.split(',').map(str::parse).collect::<Result<_, _>>()?;
    let [height, width, channels] = sides[..] else { bail!("`{shape}` is not a shape") };
    let shape = Shape::new(height, width, channels);
    let (batch_size, steps): (usize, usize) = (batch_size.parse()?, steps.parse()?);

    let mut rng = random::stream(0, "features");
    let values: Vec<f32> = (0..MAPS * shape.elements()).map(|_| rng.random()).collect();
    let angles: Vec<[f32; 3]> = (0..MAPS).map(|_| rng.random::<[f32; 3]>().map(|unit| 90.0 * unit - 45.0)).collect();
    let mut examples = Examples::from_shard(Shard::from_f32(shape, &values)?, &angles);
    examples.rows = examples.rows.iter().copied().cycle().take(steps * batch_size).collect();
    let settings = Settings { epochs: 1, batch_size, ..Settings::default() };

    let training = Training { precision: Precision::Bf16, ..(&examples).into() };
    let (waiting, milliseconds) = (Mutex::new(genomes.iter()), Mutex::new(BTreeMap::new()));
    let next = || waiting.lock().ok()?.next();
    let work = || -> Result<()> {
        while let Some(genome) = next() {
            let head = Space::default().parse(genome)?.network(shape, 3);
            let start = Instant::now();
            train(&device, Start::Fresh(&head), &settings, training, None, |_| ControlFlow::Continue(()))?;
            let per_step = (start.elapsed().as_secs_f64() * 1e6 / steps as f64).round() / 1e3;
            milliseconds.lock().ok().context("another training failed")?.insert(genome, per_step);
        }
        Ok(())
    };
    let start = Instant::now();
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..at_once.parse()?).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().ok().context("a training panicked")?)
    })?;
    let samples_per_s = ((genomes.len() * steps * batch_size) as f64 / start.elapsed().as_secs_f64()).round();
    println!("{}", serde_json::json!({ "ms_per_step": milliseconds, "samples_per_s": samples_per_s }));
    Ok(())
}
