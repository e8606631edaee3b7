//! Drawing poses, boxes and captions on images.

use anyhow::Result;
use font8x8::{BASIC_FONTS, GREEK_FONTS, LATIN_FONTS, UnicodeFonts};
use image::{Rgb, RgbImage, imageops};
use nalgebra::{Vector2, Vector3};

use crate::{FaceBox, Input, Pose, Region};

const BOX_COLOURS: [[u8; 3]; 6] =
    [[255, 214, 10], [0, 220, 220], [255, 110, 200], [255, 150, 40], [180, 140, 255], [240, 240, 240]];

/// Draws the head's axes: red to the image's right of a frontal face, green down, and blue out of the face.
pub fn axes(image: &mut RgbImage, centre: [f32; 2], length: f32, pose: Pose) {
    let rotation = pose.rotation().cast::<f32>();
    let mut axes = [(Vector3::x(), [235, 50, 50]), (Vector3::y(), [40, 200, 70]), (-Vector3::z(), [50, 110, 255])]
        .map(|(axis, colour)| (rotation * axis, colour));
    axes.sort_by(|(a, _), (b, _)| b.z.total_cmp(&a.z));
    let centre = Vector2::from(centre);
    for (axis, colour) in axes {
        line(image, centre, centre + axis.xy() * length, (length / 22.0).max(2.0), colour);
    }
}

/// Draws a face's box, in a colour that follows `number`.
pub fn face_box(image: &mut RgbImage, bounds: &FaceBox, number: usize) {
    let FaceBox { x0, y0, x1, y1 } = *bounds;
    let corners = [[x0, y0], [x1, y0], [x1, y1], [x0, y1], [x0, y0]].map(Vector2::from);
    let width = (bounds.longer_side() / 100.0).max(1.5);
    for side in corners.windows(2) {
        line(image, side[0], side[1], width, BOX_COLOURS[number % BOX_COLOURS.len()]);
    }
}

/// Writes a line of text, white on black, into the top left corner of a box. A letter that the font lacks is a `?`.
pub fn caption(image: &mut RgbImage, bounds: &FaceBox, text: &str) {
    const SIDE: u32 = 8;
    let glyph =
        |letter| BASIC_FONTS.get(letter).or_else(|| LATIN_FONTS.get(letter)).or_else(|| GREEK_FONTS.get(letter));
    let glyphs = Vec::from_iter(text.chars().filter_map(|letter| glyph(letter).or_else(|| glyph('?'))));
    let (width, height) = (SIDE * glyphs.len() as u32 + 2, SIDE + 2);
    let strip = RgbImage::from_fn(width, height, |x, y| {
        let row = x
            .checked_sub(1)
            .zip(y.checked_sub(1))
            .and_then(|(x, y)| Some(glyphs.get((x / SIDE) as usize)?.get(y as usize)? >> (x % SIDE)));
        Rgb([255 * (row.unwrap_or(0) & 1); 3])
    });
    let scale = (bounds.width() as u32 / width.max(12 * SIDE)).max(1);
    let strip = imageops::resize(&strip, scale * width, scale * height, imageops::FilterType::Nearest);
    imageops::replace(image, &strip, bounds.x0.max(0.0) as i64, bounds.y0.max(0.0) as i64);
}

/// What a network sees of a face, with the pose drawn on it.
pub fn labelled_crop(input: &Input, image: &RgbImage, region: &Region, pose: Pose) -> Result<RgbImage> {
    let mut crop = input.picture(image, region)?;
    let side = input.size as f32;
    axes(&mut crop, [side / 2.0; 2], side * 0.35, pose);
    Ok(crop)
}

/// Lays out pictures in rows, on white.
pub fn contact_sheet(pictures: &[RgbImage], columns: usize) -> RgbImage {
    const GAP: u32 = 4;
    let columns = columns.min(pictures.len()).max(1) as u32;
    let rows = (pictures.len() as u32).div_ceil(columns);
    let width = pictures.iter().map(RgbImage::width).max().unwrap_or(0) + GAP;
    let height = pictures.iter().map(RgbImage::height).max().unwrap_or(0) + GAP;
    let mut sheet = RgbImage::from_pixel(columns * width + GAP, rows * height + GAP, Rgb([255; 3]));
    for (index, picture) in (0..).zip(pictures) {
        let (x, y) = (index % columns * width + GAP, index / columns * height + GAP);
        imageops::replace(&mut sheet, picture, x.into(), y.into());
    }
    sheet
}

/// An antialiased line with round ends.
fn line(image: &mut RgbImage, from: Vector2<f32>, to: Vector2<f32>, width: f32, colour: [u8; 3]) {
    let reach = width / 2.0 + 0.5;
    let span = |a: f32, b: f32, limit: u32| (a.min(b) - reach) as u32..((a.max(b) + reach + 1.0) as u32).min(limit);
    let along = to - from;
    for y in span(from.y, to.y, image.height()) {
        for x in span(from.x, to.x, image.width()) {
            let point = Vector2::new(x as f32 + 0.5, y as f32 + 0.5) - from;
            let nearest = along * (point.dot(&along) / along.norm_squared().max(1e-6)).clamp(0.0, 1.0);
            let cover = (reach - (point - nearest).norm()).min(1.0);
            if cover > 0.0 {
                for (value, paint) in image.get_pixel_mut(x, y).0.iter_mut().zip(colour) {
                    *value = (f32::from(*value) * (1.0 - cover) + f32::from(paint) * cover).round() as u8;
                }
            }
        }
    }
}
