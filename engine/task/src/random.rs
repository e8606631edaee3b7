//! Random streams that depend on a seed and the name of their use, never on order or thread.

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

pub type Stream = ChaCha8Rng;

/// 32 random bytes for the use of `seed` that is called `name`.
pub fn digest(seed: u64, name: &str) -> [u8; 32] {
    blake3::Hasher::new().update(&seed.to_le_bytes()).update(name.as_bytes()).finalize().into()
}

pub fn stream(seed: u64, name: &str) -> Stream {
    Stream::from_seed(digest(seed, name))
}
