//! Image files, as cameras and editors write them.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use image::codecs::gif::GifDecoder;
use image::codecs::png::PngDecoder;
use image::codecs::webp::WebPDecoder;
use image::metadata::Orientation;
use image::{AnimationDecoder, DynamicImage, GrayImage, ImageDecoder, ImageFormat, ImageReader, Limits, RgbImage};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

/// The largest image that is read. The largest camera sensors have 200 megapixels.
pub const MAX_PIXELS: u64 = 250_000_000;

/// Whether the name ends as that of a readable image, in any letter case.
pub fn is_image_name(path: &Path) -> bool {
    ImageFormat::from_path(path).is_ok_and(|format| format.reading_enabled())
}

/// Whether a file's name or content is that of a readable image.
pub fn is_image(path: &Path) -> bool {
    is_image_name(path) || image_size(path).is_ok()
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

/// Reads an image as upright 8-bit RGB. What is transparent becomes black.
pub fn load_image(path: impl AsRef<Path>) -> Result<RgbImage> {
    let path = path.as_ref();
    let decode = || decode_image(BufReader::new(File::open(path)?));
    decode().with_context(|| format!("cannot read the image {}", path.display()))
}

/// The [`luminance`] of what [`load_image`] gives. Most JPEG files hold it apart, so their colours are not decoded.
pub(crate) fn load_luminance(path: &Path) -> Result<GrayImage> {
    match stored_luminance(path) {
        Some(image) => Ok(image),
        None => Ok(luminance(&load_image(path)?)),
    }
}

/// As JPEG defines it.
pub(crate) fn luminance(image: &RgbImage) -> GrayImage {
    let mut greys = GrayImage::new(image.width(), image.height());
    for (grey, &[red, green, blue]) in greys.iter_mut().zip(image.as_raw().as_chunks().0) {
        *grey = ((77 * u16::from(red) + 150 * u16::from(green) + 29 * u16::from(blue) + 128) >> 8) as u8;
    }
    greys
}

/// `None` unless it is a sound JPEG file in YCbCr, within the limit of size.
fn stored_luminance(path: &Path) -> Option<GrayImage> {
    let mut file = BufReader::new(File::open(path).ok()?);
    image::guess_format(file.fill_buf().ok()?).ok().filter(|format| *format == ImageFormat::Jpeg)?;
    let bytes = whole_jpeg(&mut file).ok()?;
    let orientation = orientation(&mut decoder(Cursor::new(&bytes)).ok()?).ok()?;
    let options = DecoderOptions::default().set_strict_mode(false).jpeg_set_out_colorspace(ColorSpace::Luma);
    let mut jpeg = JpegDecoder::new_with_options(ZCursor::new(&bytes), options);
    jpeg.decode_headers().ok()?;
    let (width, height) = jpeg.dimensions().filter(|_| jpeg.input_colorspace() == Some(ColorSpace::YCbCr))?;
    let mut image = DynamicImage::from(GrayImage::from_raw(width as u32, height as u32, jpeg.decode().ok()?)?);
    image.apply_orientation(orientation);
    Some(image.into_luma8())
}

/// The width and height of the upright image, from the file's header.
pub(crate) fn image_size(path: &Path) -> Result<[u32; 2]> {
    let mut decoder = decoder(BufReader::new(File::open(path)?))?;
    let (width, height) = decoder.dimensions();
    let mut probe = DynamicImage::new_luma8(2, 1);
    probe.apply_orientation(orientation(&mut decoder)?);
    Ok(if probe.width() == 1 { [height, width] } else { [width, height] })
}

/// As [`load_image`], from any bytes.
pub fn decode_image(mut file: impl BufRead + Seek) -> Result<RgbImage> {
    if ImageReader::new(&mut file).with_guessed_format()?.format() == Some(ImageFormat::Jpeg) {
        whole_jpeg(&mut file)?;
        file.rewind()?;
    }
    let mut decoder = decoder(file)?;
    let orientation = orientation(&mut decoder)?;
    let mut image = DynamicImage::ImageRgb8(without_alpha(at_full_range(DynamicImage::from_decoder(decoder)?)));
    image.apply_orientation(orientation);
    Ok(image.into_rgb8())
}

/// Of a GIF, or an animated PNG or WebP: each frame, and the seconds for which it is shown.
pub fn animation_frames<'a>(
    mut file: impl BufRead + Seek + 'a,
) -> Result<Option<impl Iterator<Item = Result<(RgbImage, f64)>> + 'a>> {
    let format = ImageReader::new(&mut file).with_guessed_format()?.format();
    if !matches!(format, Some(ImageFormat::Gif | ImageFormat::Png | ImageFormat::WebP)) {
        return Ok(None);
    }
    // This refuses one that is too large.
    decoder(&mut file)?;
    file.rewind()?;
    let frames = match format {
        Some(ImageFormat::Png) => {
            let decoder = PngDecoder::new(file)?;
            decoder.is_apng()?.then(|| decoder.apng()).transpose()?.map(AnimationDecoder::into_frames)
        }
        Some(ImageFormat::WebP) => {
            Some(WebPDecoder::new(file)?).filter(WebPDecoder::has_animation).map(AnimationDecoder::into_frames)
        }
        _ => Some(GifDecoder::new(file)?.into_frames()),
    };
    let timed = |frame: image::Frame| {
        // Browsers show a frame without a delay for a tenth of a second.
        let delay = Some(std::time::Duration::from(frame.delay()).as_secs_f64()).filter(|delay| *delay > 0.0);
        (without_alpha(frame.into_buffer().into()), delay.unwrap_or(0.1))
    };
    Ok(frames.map(|frames| frames.map(move |frame| Ok(timed(frame?)))))
}

/// Whether it is a TIFF whose first page links to another.
pub fn has_further_pages(path: &Path) -> bool {
    let link = || {
        let mut file = File::open(path).ok()?;
        let mut read = |at: u64, length: usize, is_little_endian: bool| {
            let mut bytes = vec![0; length];
            file.seek(SeekFrom::Start(at)).and_then(|_| file.read_exact(&mut bytes)).ok()?;
            if is_little_endian {
                bytes.reverse();
            }
            Some(bytes.into_iter().fold(0, |number, byte| number << 8 | u64::from(byte)))
        };
        let is_little_endian = match &(read(0, 4, false)? as u32).to_be_bytes() {
            b"II*\0" => true,
            b"MM\0*" => false,
            _ => return None,
        };
        // A page has the number of its entries, 12 bytes for each, and the link.
        let page = read(4, 4, is_little_endian)?;
        let entries = read(page, 2, is_little_endian)?;
        read(page + 2 + 12 * entries, 4, is_little_endian)
    };
    link().is_some_and(|link| link != 0)
}

fn decoder<'a>(file: impl BufRead + Seek + 'a) -> Result<impl ImageDecoder + 'a> {
    let mut reader = ImageReader::new(file).with_guessed_format()?;
    ensure!(
        reader.format().is_some_and(|format| format.reading_enabled()),
        "it is not a JPEG, PNG, WebP, BMP, TIFF, GIF or PNM file"
    );
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_PIXELS * 8);
    reader.limits(limits);
    let decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    ensure!(
        (1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height))),
        "it has {width} x {height} pixels, and the limit is {} megapixels",
        MAX_PIXELS / 1_000_000
    );
    Ok(decoder)
}

/// Some programs start the EXIF data of a WebP or a PNG with JPEG's prefix, which the decoders do not expect.
fn orientation(decoder: &mut impl ImageDecoder) -> Result<Orientation> {
    let exif = decoder.exif_metadata().ok().flatten().unwrap_or_default();
    let prefixed = exif.strip_prefix(b"Exif\0\0").and_then(Orientation::from_exif_chunk);
    Ok(prefixed.map_or_else(|| decoder.orientation(), Ok)?)
}

/// Cameras put their 8, 10, 12 or 14 bits into the low end of 16, where they would all round to black.
fn at_full_range(image: DynamicImage) -> DynamicImage {
    if image.color().bits_per_pixel() != 16 * u16::from(image.color().channel_count()) {
        return image;
    }
    let mut image = image.into_rgba16();
    let largest = image.pixels().flat_map(|pixel| &pixel.0[..3]).fold(0, |largest, &value| value.max(largest));
    let white = (1 << (u16::BITS - largest.leading_zeros()).next_multiple_of(2).max(8)) - 1;
    for value in image.pixels_mut().flat_map(|pixel| &mut pixel.0[..3]) {
        *value = (u32::from(*value) * u32::from(u16::MAX) / white) as u16;
    }
    image.into()
}

/// Fails unless an end marker follows the picture's data. The decoder would fill in what is missing with grey.
fn whole_jpeg(file: &mut impl Read) -> Result<Vec<u8>> {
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
    ensure!(rest.windows(2).rev().any(|pair| pair == END_OF_IMAGE), "the JPEG file is cut short");
    Ok(bytes)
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
