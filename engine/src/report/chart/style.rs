//! Colours, and the dashes and markers that tell series apart in grey.

use std::f64::consts::TAU;
use std::fmt;

use super::Point;

/// Okabe and Ito's colours for colour-blind readers, without the yellow and the black, and then three more.
const SERIES: [u32; Style::DISTINCT] =
    [0x0072b2, 0xd55e00, 0x009e73, 0xcc79a7, 0xe69f00, 0x56b4e9, 0x5d3a9b, 0x8c564b, 0x6b7280];
/// From cold to warm, and from dark to light so that it prints in grey.
const RAMP: [u32; 5] = [0x1f2a8c, 0x7e03a8, 0xcc4778, 0xf0803c, 0xfcc426];
/// The lengths of strokes and gaps.
const DASHES: [&[f32]; Style::DISTINCT] = [
    &[],
    &[4.5, 2.0],
    &[1.2, 1.4],
    &[5.5, 1.5, 1.2, 1.5],
    &[9.0, 2.5],
    &[2.5, 3.5],
    &[4.0, 1.2, 1.2, 1.2, 1.2, 1.2],
    &[1.2, 4.0],
    &[7.0, 1.2, 3.0, 1.2],
];
/// The corners and the turn of a circle, a square, a triangle, a diamond and a triangle on its tip.
const SHAPES: [(usize, f64); 5] = [(16, 0.0), (4, 0.125), (3, 0.0), (4, 0.0), (3, 0.5)];

/// How a series is drawn.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Style {
    pub(super) colour: Colour,
    pub(super) dashes: &'static [f32],
    pub(super) marker: Marker,
}

impl Style {
    /// How many series can be told apart.
    pub const DISTINCT: usize = 9;

    pub fn series(index: usize) -> Self {
        let (corners, turn) = SHAPES[index % SHAPES.len()];
        let marker = Marker { corners, turn, radius: 1.3 + 4.5 / corners as f64, is_hollow: index % 2 == 1 };
        Self { colour: Colour::series(index), dashes: DASHES[index % DASHES.len()], marker }
    }
}

impl From<Colour> for Style {
    fn from(colour: Colour) -> Self {
        Self { colour, ..Self::series(0) }
    }
}

/// A regular polygon.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Marker {
    corners: usize,
    /// Of the first corner from the top, as a share of a full turn.
    turn: f64,
    radius: f64,
    pub is_hollow: bool,
}

impl Marker {
    pub const RING: Self = Self { corners: 24, turn: 0.0, radius: 4.0, is_hollow: true };

    /// It goes on past its first corner, so that a line through it has no ends to show.
    pub fn outline(self, [x, y]: Point) -> Vec<Point> {
        let corner = |corner: usize| {
            let (sin, cos) = (TAU * (self.turn + corner as f64 / self.corners as f64)).sin_cos();
            [x + self.radius * sin, y - self.radius * cos]
        };
        (0..self.corners + 2).map(corner).collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Colour(u32);

impl Colour {
    pub const INK: Self = Self(0x1c2128);
    pub const SOFT: Self = Self(0x444c56);
    pub const FAINT: Self = Self(0xb4bbc3);
    pub const GRID: Self = Self(0xe9ecef);
    pub const WHITE: Self = Self(0xffffff);

    pub fn series(index: usize) -> Self {
        Self(SERIES[index % SERIES.len()])
    }

    /// The colour for a share from 0 to 1.
    pub fn ramp(share: f64) -> Self {
        let place = share.clamp(0.0, 1.0) * (RAMP.len() - 1) as f64;
        let below = (place as usize).min(RAMP.len() - 2);
        Self(RAMP[below]).mix(Self(RAMP[below + 1]), place - below as f64)
    }

    /// Red, green and blue, from 0 to 1.
    pub(super) fn shares(self) -> [f32; 3] {
        let [_, channels @ ..] = self.0.to_be_bytes();
        channels.map(|channel| f32::from(channel) / 255.0)
    }

    pub fn mix(self, other: Self, share: f64) -> Self {
        let (from, to) = (self.0.to_be_bytes().map(f64::from), other.0.to_be_bytes().map(f64::from));
        Self(u32::from_be_bytes(std::array::from_fn(|i| (from[i] + share * (to[i] - from[i])).round() as u8)))
    }
}

impl fmt::Display for Colour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{:06x}", self.0)
    }
}
