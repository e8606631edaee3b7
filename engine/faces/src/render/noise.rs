//! Smooth random patterns, for the textures of skin, hair, cloth and backgrounds.

use std::sync::LazyLock;

use crate::random::{Draw, Stream, stream};

/// The pattern repeats after this many cells.
const PERIOD: usize = 128;

static CELLS: LazyLock<Box<[[f32; PERIOD]; PERIOD]>> = LazyLock::new(|| {
    let mut random = stream(0, "noise", "cells");
    Box::new(std::array::from_fn(|_| std::array::from_fn(|_| random.within(1.0))))
});

/// Value noise: random numbers on a grid, and smooth steps between them.
#[derive(Clone, Copy)]
pub(super) struct Noise {
    /// Far enough from zero that the coordinates on the grid are positive.
    origin: [f32; 2],
}

impl Noise {
    pub fn draw(random: &mut Stream) -> Self {
        Self { origin: [(); 2].map(|()| PERIOD as f32 * random.between(8.0, 9.0)) }
    }

    /// From -1 to 1, with features of about one unit.
    #[inline]
    pub fn at(self, x: f32, y: f32) -> f32 {
        let in_cell = |at: f32| {
            let fixed = (at * 256.0) as i32 as usize;
            let share = (fixed % 256) as f32 / 256.0;
            (fixed / 256, share * share * (3.0 - 2.0 * share))
        };
        let ((column, across), (row, down)) = (in_cell(x + self.origin[0]), in_cell(y + self.origin[1]));
        let cells = &**CELLS;
        let along = |row: &[f32; PERIOD]| row[column % PERIOD] * (1.0 - across) + row[(column + 1) % PERIOD] * across;
        along(&cells[row % PERIOD]) * (1.0 - down) + along(&cells[(row + 1) % PERIOD]) * down
    }

    /// With finer features on top.
    pub fn rough(self, x: f32, y: f32) -> f32 {
        0.65 * self.at(x, y) + 0.45 * self.at(3.1 * x + 40.0, 3.1 * y)
    }
}
