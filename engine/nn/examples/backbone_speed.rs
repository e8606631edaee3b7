//! Times a backbone's bare forward pass on all cores, with random weights, and prints JSON.
//!
//!     backbone_speed facenet B10 160 bf16

use std::time::Instant;

use anyhow::{Result, bail};
use engine_nn::Device;
use engine_nn::backbone::{Backbone, random_weights};
use engine_nn::infer::{Precision, Runner};
use rayon::prelude::*;
use serde_json::json;

const BATCH: usize = 48;
const GPU_BATCHES: usize = 64;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [backbone, layer, size, precision, device @ ..] = arguments.as_slice() else {
        bail!("usage: backbone_speed BACKBONE LAYER SIZE PRECISION [DEVICE]");
    };
    let device = Device::open(device.first().map_or("cpu", String::as_str))?.remove(0);
    let precision = serde_json::from_value::<Precision>(json!(precision))?.on(&device);
    let backbone: Backbone = serde_json::from_value(backbone.to_lowercase().into())?;
    let model = random_weights(backbone.network(size.parse()?, &[layer])?, 0);
    let elements = model.network.input.elements();

    let start = Instant::now();
    let runner = Runner::new(&model, &device, precision)?;
    let prepare_ms = 1e3 * start.elapsed().as_secs_f64();
    // As in a run, a GPU gets whole batches from several threads.
    let (batch, calls) =
        if matches!(device, Device::Cuda(_)) { (runner.batch_size(), GPU_BATCHES) } else { (BATCH, 1) };
    let images: Vec<_> = (0..batch * elements).map(|at| (at as f32 * 0.37).sin()).collect();
    let seconds = median_seconds(5, || (0..calls).into_par_iter().try_for_each(|_| runner.run(&images).map(drop)))?;
    let one_image_ms = 1e3 * median_seconds(21, || runner.run(&images[..elements]).map(drop))?;
    let images_per_second = ((calls * batch) as f64 / seconds).round();
    let result = json!({
        "numerics": device.numerics(),
        "precision": precision,
        "images_per_second": images_per_second,
        "one_image_ms": (one_image_ms * 100.0).round() / 100.0,
        "prepare_ms": prepare_ms.round(),
    });
    println!("{result}");
    Ok(())
}

fn median_seconds(repeats: usize, work: impl Fn() -> Result<()>) -> Result<f64> {
    let timed = |_| {
        let start = Instant::now();
        work().map(|()| start.elapsed().as_secs_f64())
    };
    let mut seconds: Vec<_> = (0..repeats).map(timed).collect::<Result<_>>()?;
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[repeats / 2])
}
