//! Random streams that depend on a seed and a name, never on order or thread.

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

/// The stream of `seed` for the use called `name`.
pub fn stream(seed: u64, name: &str) -> ChaCha8Rng {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&seed.to_le_bytes()).update(name.as_bytes());
    ChaCha8Rng::from_seed(hasher.finalize().into())
}
