use std::fmt;

/// Okabe and Ito's colours for colour-blind readers, without the yellow and the black, and then three more.
const SERIES: [u32; Colour::DISTINCT] =
    [0x0072b2, 0xd55e00, 0x009e73, 0xcc79a7, 0xe69f00, 0x56b4e9, 0x5d3a9b, 0x8c564b, 0x6b7280];
/// From cold to warm, and from dark to light so that it prints in grey.
const RAMP: [u32; 5] = [0x1f2a8c, 0x7e03a8, 0xcc4778, 0xf0803c, 0xfcc426];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Colour(u32);

impl Colour {
    /// How many series can be told apart.
    pub const DISTINCT: usize = 9;
    pub const INK: Self = Self(0x1c2128);
    pub const SOFT: Self = Self(0x59636e);
    pub const FAINT: Self = Self(0xc4cad1);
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
