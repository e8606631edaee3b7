//! What changes in a face from one image to the next.

use crate::random::{Draw, Stream};

pub(super) struct Expression {
    /// How far the irises lie to the right of the eyes' middles, and below them.
    pub gaze: [f32; 2],
    /// From 0 for closed eyes to about 1.
    pub eyes_open: f32,
    /// How far the brows are raised.
    pub brows: f32,
    /// From a little below 0 for a frown to 1 for a broad smile.
    pub smile: f32,
    /// The gap between the lips.
    pub mouth_open: f32,
}

impl Expression {
    pub const NEUTRAL: Self = Self { gaze: [0.0; 2], eyes_open: 1.0, brows: 0.0, smile: 0.2, mouth_open: 0.0 };

    pub fn draw(random: &mut Stream) -> Self {
        let smile = if random.chance(0.45) { random.between(0.3, 1.0) } else { random.between(-0.25, 0.3) };
        let gap = if random.chance(0.25 + 0.7 * smile) { random.between(1.0, 6.0) + 7.0 * smile.max(0.0) } else { 0.0 };
        let lids = if random.chance(0.1) { random.between(0.0, 0.6) } else { random.between(0.8, 1.15) };
        Self {
            gaze: [random.within(6.0), random.within(1.8)],
            eyes_open: lids * (1.0 - 0.25 * smile),
            brows: random.between(-2.5, 4.0),
            smile,
            mouth_open: if random.chance(0.06) { random.between(10.0, 26.0) } else { gap },
        }
    }
}
