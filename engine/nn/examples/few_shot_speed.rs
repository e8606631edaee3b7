//! Meta-training's tasks a second, one JSON line for each size. `tests/peers/torch_maml.py speed` is its peer.

use std::time::{Duration, Instant};

use engine_nn::few_shot::{Batch, Descent, Learner, Maml, Matrix, MetaTask, Order};
use engine_nn::simd::Isa;
use engine_task::random;
use rand::RngExt;
use serde_json::json;

const TASKS: usize = 32;
const DESCENT: Descent = Descent { steps: 5, rate: 0.01 };
const DURATION: Duration = Duration::from_secs(1);
/// Name, the learner's widths, and the rows of the support and of the query set.
const SIZES: [(&str, &[usize], usize, usize); 2] =
    [("biwi", &[256, 128, 64, 3], 5, 5), ("pointing04", &[128, 64, 3], 10, 10)];

fn main() -> anyhow::Result<()> {
    // On a thread of the pool, as in an experiment's jobs.
    rayon::scope(|_| measure())
}

fn measure() -> anyhow::Result<()> {
    let mut rng = random::stream(0, "data");
    let mut matrix = |rows, columns| {
        Matrix::from_rows(columns, (0..rows).map(|_| (0..columns).map(|_| rng.random()).collect::<Vec<f32>>()))
    };
    for (size, widths, shots, queries) in SIZES {
        let mut batch = |rows| Batch { inputs: matrix(rows, widths[0]), targets: matrix(rows, 3) };
        let tasks: Vec<_> = (0..TASKS).map(|_| MetaTask { support: batch(shots), query: batch(queries) }).collect();
        for (method, order) in [("maml", Order::Second), ("first-order", Order::First)] {
            let mut maml = Maml::new(Learner::random(Isa::detect()?, widths, 0), DESCENT, order, 1e-3);
            let (start, mut done) = (Instant::now(), 0);
            while start.elapsed() < DURATION {
                anyhow::ensure!(maml.step(&tasks).is_finite(), "meta-training diverged");
                done += TASKS;
            }
            let rate = (done as f64 / start.elapsed().as_secs_f64()).round();
            println!("{}", json!({ "size": size, "method": method, "tasks_per_second": rate }));
        }
    }
    Ok(())
}
