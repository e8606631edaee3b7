//! Times a model on one ready-made crop at a time, from its bytes to the pose, and prints the median as JSON.
//!
//!     RAYON_NUM_THREADS=1 face_speed results/small/best.safetensors 64

use std::time::Instant;

use anyhow::{Result, bail};
use engine_model::Estimator;
use image::RgbImage;

const CALLS: usize = 501;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [model, side] = arguments.as_slice() else { bail!("usage: face_speed MODEL SIDE_OF_THE_CROP") };
    let (estimator, side) = (Estimator::load(model)?, side.parse()?);
    let crop = RgbImage::from_fn(side, side, |x, y| [x, y, x * y].map(|value| value as u8).into());
    let timed = |_| {
        let start = Instant::now();
        estimator.cropped_face(&crop).map(|_| start.elapsed())
    };
    let mut times: Vec<_> = (0..CALLS).map(timed).collect::<Result<_>>()?;
    times.sort();
    println!("{}", serde_json::json!({ "ms": 1e3 * times[CALLS / 2].as_secs_f64() }));
    Ok(())
}
