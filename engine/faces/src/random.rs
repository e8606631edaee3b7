//! The random draws of augmentation and rendering.

pub(crate) use engine_task::random::Stream;

/// The stream of one `item`, such as an image, for one `purpose`.
pub(crate) fn stream(seed: u64, purpose: &str, item: &str) -> Stream {
    engine_task::random::stream(seed, &format!("{purpose}\0{item}"))
}

/// The draws that augmentation and rendering need. Each takes one number from the stream, whatever its arguments.
pub(crate) trait Draw: rand::RngExt {
    fn between(&mut self, low: f32, high: f32) -> f32 {
        low + (high - low) * self.random::<f32>()
    }

    /// Uniform within `reach` of zero.
    fn within(&mut self, reach: f32) -> f32 {
        self.between(-reach, reach)
    }

    /// A factor whose logarithm is uniform, so that 0.8 to 1.25 shrinks as often as it grows.
    fn factor(&mut self, [low, high]: [f32; 2]) -> f32 {
        self.between(low.ln(), high.ln()).exp()
    }

    fn chance(&mut self, probability: f32) -> bool {
        self.random::<f32>() < probability
    }
}

impl Draw for Stream {}
