//! Random streams that depend only on a seed and the name of their use.

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

pub(crate) type Stream = ChaCha8Rng;

/// 32 random bytes for one `purpose` and one `item` of it.
pub(crate) fn digest(seed: u64, purpose: &str, item: &str) -> [u8; 32] {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&seed.to_le_bytes()).update(purpose.as_bytes()).update(&[0]).update(item.as_bytes());
    hasher.finalize().into()
}

pub(crate) fn stream(seed: u64, purpose: &str, item: &str) -> Stream {
    Stream::from_seed(digest(seed, purpose, item))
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
