//! Image files, as cameras and editors write them.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, RgbImage};

/// The largest image that is read. The largest camera sensors have 200 megapixels.
pub const MAX_PIXELS: u64 = 250_000_000;

const ENDINGS: [&str; 6] = ["jpg", "jpeg", "jfif", "png", "webp", "bmp"];

/// Whether the name ends as that of a readable image, in any letter case.
pub fn is_image_name(path: &Path) -> bool {
    has_ending(path, &ENDINGS)
}

/// Whether the name has one of the `endings` after its last dot, in any letter case.
pub fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|ending| endings.iter().any(|known| ending.eq_ignore_ascii_case(known)))
}

/// Whether a file or folder is hidden, or left by an archiver or a file manager.
pub fn is_clutter(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
        || ["__MACOSX", "Thumbs.db", "desktop.ini"].iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// Reads an image as upright 8-bit RGB. What is transparent becomes black, as is all outside an image in a crop.
pub fn load_image(path: impl AsRef<Path>) -> Result<RgbImage> {
    let path = path.as_ref();
    decode(path).with_context(|| format!("cannot read the image {}", path.display()))
}

fn decode(path: &Path) -> Result<RgbImage> {
    let mut file = BufReader::new(File::open(path)?);
    match ImageReader::new(&mut file).with_guessed_format()?.format() {
        Some(ImageFormat::Jpeg) => {
            ensure!(jpeg_is_complete(&mut file)?, "the JPEG file is cut short");
            file.rewind()?;
        }
        Some(ImageFormat::Png | ImageFormat::WebP | ImageFormat::Bmp) => {}
        _ => bail!("it is not a JPEG, PNG, WebP or BMP file"),
    }
    let mut reader = ImageReader::new(file).with_guessed_format()?;
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_PIXELS * 8);
    reader.limits(limits);
    let mut decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    ensure!(
        (1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height))),
        "it has {width} x {height} pixels, and the limit is {} megapixels",
        MAX_PIXELS / 1_000_000
    );
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::ImageRgb8(without_alpha(DynamicImage::from_decoder(decoder)?));
    image.apply_orientation(orientation);
    Ok(image.into_rgb8())
}

/// Whether an end marker follows the picture's data. The decoder would fill in what is missing with grey.
fn jpeg_is_complete(file: &mut impl Read) -> Result<bool> {
    const START_OF_SCAN: u8 = 0xDA;
    const END_OF_IMAGE: [u8; 2] = [0xFF, 0xD9];
    let mut bytes = Vec::new();
    file.take(MAX_PIXELS * 4).read_to_end(&mut bytes)?;
    // Step over the header's segments, since a thumbnail in one has its own end marker.
    let mut rest = bytes.get(2..).unwrap_or_default();
    while let [0xFF, marker @ ..=0xFE, high, low, ..] = *rest
        && marker != START_OF_SCAN
    {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    Ok(rest.windows(2).rev().any(|pair| pair == END_OF_IMAGE))
}

fn without_alpha(image: DynamicImage) -> RgbImage {
    if !image.color().has_alpha() {
        return image.into_rgb8();
    }
    let rgba = image.into_rgba8();
    RgbImage::from_fn(rgba.width(), rgba.height(), |x, y| {
        let [red, green, blue, alpha] = rgba.get_pixel(x, y).0.map(u16::from);
        [red, green, blue].map(|value| (value * alpha / 255) as u8).into()
    })
}
