//! Times one face in the middle of an image: `box_speed MODEL IMAGE CALLS`. Prints the median microseconds and the answer.

use std::time::Instant;

use anyhow::{Result, bail};
use engine_model::{BoxKind, Estimator, FaceBox, load_image};

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [model, image, calls] = &arguments[..] else { bail!("usage: box_speed MODEL IMAGE CALLS") };
    let (estimator, image) = (Estimator::load(model)?, load_image(image)?);
    let face = FaceBox::around(FaceBox::of_image(&image).centre(), 160.0, 200.0);
    let predict = || estimator.predict_in(&image, &[face], BoxKind::Detector);
    let answer = predict()?.remove(0).answer;
    let mut times = Vec::new();
    for _ in 0..calls.parse::<usize>()?.max(1) {
        let start = Instant::now();
        predict()?;
        times.push(start.elapsed());
    }
    times.sort();
    let microseconds = times[times.len() / 2].as_secs_f64() * 1e6;
    println!("{}", serde_json::json!({ "microseconds": microseconds, "numbers": answer.label.numbers() }));
    Ok(())
}
