//! Lines whose 32-bit words each hold one sample of [`Lanes::PER_WORD`] channels, as training stores its maps.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::lanes::{F32, Lanes};
use super::line::{LANES, Line, interleave};

/// A vector for each channel of a line. Only the first [`Lanes::PER_WORD`] count.
pub type Channels<L> = [f32x16<<L as Lanes>::Simd>; 2];

pub trait Words: Lanes {
    fn unpack(self, line: &Line) -> Channels<Self>;

    /// Rounds the channels into one vector of words.
    fn pack(self, channels: Channels<Self>) -> f32x16<Self::Simd>;

    /// Reorders the elements from `[sample, channel]` to `[channel, sample]`, so that each word has one channel.
    fn by_channel(self, words: f32x16<Self::Simd>) -> f32x16<Self::Simd>;

    /// Stores the channels in `line`, or adds them to it.
    #[inline(always)]
    fn write(self, line: &mut Line, mut channels: Channels<Self>, adds: bool) {
        if adds {
            let old = self.unpack(line);
            channels = [channels[0] + old[0], channels[1] + old[1]];
        }
        line.store(self.pack(channels));
    }

    /// Turns the lines of 16 channels into as many lines that have the channels in the lanes and samples in the words.
    #[inline(always)]
    fn transpose(self, mut lines: [f32x16<Self::Simd>; LANES]) -> [f32x16<Self::Simd>; LANES] {
        for line in &mut lines[..LANES / Self::PER_WORD] {
            *line = self.by_channel(*line);
        }
        interleave(lines, LANES / Self::PER_WORD)
    }
}

impl<S: Simd> Words for F32<S> {
    #[inline(always)]
    fn unpack(self, line: &Line) -> Channels<Self> {
        [line.load(self); 2]
    }

    #[inline(always)]
    fn pack(self, channels: Channels<Self>) -> f32x16<S> {
        channels[0]
    }

    #[inline(always)]
    fn by_channel(self, words: f32x16<S>) -> f32x16<S> {
        words
    }
}
