//! How long a model takes for one face.

use std::time::{Duration, Instant};

use anyhow::Result;
use engine_nn::infer::{Precision, Runner};
use engine_nn::{Device, weights};

const MIN_PASSES: usize = 5;
const MIN_DURATION: Duration = Duration::from_millis(30);

/// The time that one crop takes through `networks`, each feeding the next, on one thread of this processor.
///
/// It is that of the fastest of several passes, since other work on the machine can only add to a pass.
pub fn milliseconds(networks: &[(&weights::Model, Precision)]) -> Result<f64> {
    let Some((first, _)) = networks.first() else { return Ok(0.0) };
    let device = &Device::open("cpu")?[0];
    let runners = networks.iter().map(|&(model, precision)| Runner::new(model, device, precision));
    let runners = runners.collect::<Result<Vec<_>>>()?;
    let crop = Vec::from_iter((0..first.network.input.elements()).map(|place| (place as f32).sin()));
    rayon::ThreadPoolBuilder::new().num_threads(1).build()?.install(|| {
        let (start, mut passes) = (Instant::now(), Vec::new());
        while passes.len() < MIN_PASSES || start.elapsed() < MIN_DURATION {
            let (input, pass) = (crop.clone(), Instant::now());
            runners.iter().try_fold(input, |map, runner| anyhow::Ok(runner.run(&map)?.remove(0)))?;
            passes.push(pass.elapsed());
        }
        Ok(passes.into_iter().min().unwrap_or_default().as_secs_f64() * 1e3)
    })
}
