//! The one font of the figures. PDF files embed it, and all layout is measured with it.

use std::sync::LazyLock;

use ttf_parser::{Face, GlyphId};

/// In points. No text of a figure is smaller.
pub(super) const SIZE: f64 = 8.0;
pub(super) const NAME: &str = "DejaVuSansCondensed";

pub(super) static FACE: LazyLock<Face> = LazyLock::new(|| Face::parse(file(), 0).expect("the bundled font is whole"));

pub(super) fn file() -> &'static [u8] {
    dejavu::sans_condensed::regular()
}

/// A character that the font lacks gets its empty box.
pub(super) fn glyph(c: char) -> GlyphId {
    FACE.glyph_index(if c.is_control() { ' ' } else { c }).unwrap_or_default()
}

/// As a share of the font's size.
pub(super) fn advance(glyph: GlyphId) -> f64 {
    f64::from(FACE.glyph_hor_advance(glyph).unwrap_or(0)) / f64::from(FACE.units_per_em())
}

pub(super) fn width(text: &str) -> f64 {
    SIZE * text.chars().map(|c| advance(glyph(c))).sum::<f64>()
}

/// Cuts out the middle of a text that is too wide, since names that are paths or settings differ at their ends.
pub(super) fn shortened(text: &str, most: f64) -> String {
    if width(text) <= most {
        return text.to_owned();
    }
    let chars: Vec<char> = text.chars().collect();
    let cut = |kept: usize| -> String {
        chars[..kept / 3].iter().chain(&['…']).chain(&chars[chars.len() - (kept - kept / 3)..]).collect()
    };
    (0..chars.len()).map(cut).take_while(|short| width(short) <= most).last().unwrap_or_default()
}
