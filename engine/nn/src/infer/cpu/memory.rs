//! Aligned memory, and the views of it that kernels read and write.

use std::cell::RefCell;

use crate::network::Shape;
use crate::simd::lanes::{Lanes, Vector};
use crate::simd::line::Line;

pub const CACHE_LINE: usize = size_of::<Line>();

/// Lends `body` this thread's own memory, with whatever it held before. `body` must not call rayon.
pub fn with_scratch(bytes: usize, body: impl FnOnce(&mut [u8])) {
    thread_local!(static SCRATCH: RefCell<Vec<Line>> = const { RefCell::new(Vec::new()) });
    SCRATCH.with_borrow_mut(|lines| {
        lines.resize(lines.len().max(bytes.div_ceil(CACHE_LINE)), Line::ZERO);
        body(bytemuck::cast_slice_mut(lines));
    });
}

/// One value's maps for a group of samples. Pixels are numbered through all the samples.
#[derive(Clone, Copy)]
pub struct Map<L: Lanes> {
    lanes: L,
    start: *mut L::Element,
    /// Elements from one pixel to the next: more than its channels if they are padded, or part of a concatenation.
    pub pitch: usize,
    pub shape: Shape,
    pub samples: usize,
}

// SAFETY: safe methods only read, and those that write leave it to their callers to rule out races.
unsafe impl<L: Lanes> Sync for Map<L> {}

impl<L: Lanes> Map<L> {
    /// # Safety
    /// While the map is in use, the channels of each pixel, rounded up to whole vectors, must be valid memory that
    /// only maps refer to. A step's output may overlap an input only where the step reads what it is about to replace.
    pub unsafe fn new(lanes: L, start: *mut L::Element, pitch: usize, shape: Shape, samples: usize) -> Self {
        Self { lanes, start, pitch, shape, samples }
    }

    #[inline(always)]
    pub fn pixels(&self) -> usize {
        self.samples * self.shape.positions()
    }

    #[inline(always)]
    pub fn pixel(&self, sample: usize, row: usize, column: usize) -> usize {
        (sample * self.shape.height + row) * self.shape.width + column
    }

    /// The first channel of each vector.
    #[inline(always)]
    pub fn vectors(&self) -> impl Iterator<Item = usize> + use<L> {
        (0..self.shape.channels.div_ceil(L::WIDTH)).map(|vector| vector * L::WIDTH)
    }

    #[inline(always)]
    pub fn address(&self, pixel: usize, channel: usize) -> *mut L::Element {
        self.start.wrapping_add(pixel.wrapping_mul(self.pitch).wrapping_add(channel))
    }

    #[inline(always)]
    pub fn load(&self, pixel: usize, channel: usize) -> Vector<L> {
        self.check(pixel, channel + L::WIDTH);
        // SAFETY: just checked.
        unsafe { self.lanes.load(self.address(pixel, channel)) }
    }

    /// # Safety
    /// No other thread may touch this vector meanwhile, through any map.
    #[inline(always)]
    pub unsafe fn store(&self, pixel: usize, channel: usize, vector: Vector<L>) {
        self.check(pixel, channel + L::WIDTH);
        // SAFETY: the bounds were just checked, and the caller rules out races.
        unsafe { self.lanes.store(self.address(pixel, channel), vector) }
    }

    /// The vectors of one pixel.
    #[inline(always)]
    pub fn vectors_of(self, pixel: usize) -> impl Iterator<Item = Vector<L>> {
        self.check(pixel, 0);
        // SAFETY: the pixel is checked, and the channels are its own.
        self.vectors().map(
            #[inline(always)]
            move |channel| unsafe { self.lanes.load(self.address(pixel, channel)) },
        )
    }

    /// Copies the channels of `pixel` in `part` to the same pixel here, from `channel` on.
    ///
    /// # Safety
    /// As for [`Self::store`].
    pub unsafe fn copy_from(&self, part: &Self, pixel: usize, channel: usize) {
        part.check(pixel, part.shape.channels);
        self.check(pixel, channel + part.shape.channels);
        // SAFETY: both ranges were just checked.
        unsafe { part.address(pixel, 0).copy_to(self.address(pixel, channel), part.shape.channels) }
    }

    #[inline(always)]
    fn check(&self, pixel: usize, channel_end: usize) {
        assert!(pixel < self.pixels() && channel_end <= L::padded(self.shape.channels));
    }
}
