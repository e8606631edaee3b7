//! Channel dropout. A mask is a hash of its place, so every back end draws the same one without storing it.

#[derive(Clone, Copy, Debug)]
pub struct Dropout {
    /// Hashes below this are dropped.
    pub threshold: u32,
    /// What the kept channels are multiplied by.
    pub gain: f32,
}

impl Dropout {
    pub fn new(share: f64) -> Option<Self> {
        (share > 0.0)
            .then(|| Self { threshold: (share * f64::from(u32::MAX)) as u32, gain: (1.0 / (1.0 - share)) as f32 })
    }

    /// The factor of one channel of one sample of the batch, in the step with this `seed`.
    #[inline(always)]
    pub fn factor(&self, seed: u32, sample: usize, channel: usize) -> f32 {
        let mut hash = seed ^ ((sample as u32) << 20 | channel as u32);
        hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
        hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
        if hash ^ hash >> 16 < self.threshold { 0.0 } else { self.gain }
    }
}
