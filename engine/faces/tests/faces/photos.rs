use std::io::Cursor;
use std::process::Command;

use anyhow::Result;
use engine_faces::{Portrait, RgbImage, load_image};
use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::codecs::webp::WebPEncoder;
use image::{DynamicImage, ImageEncoder, ImageFormat, RgbaImage, imageops};
use tempfile::tempdir;

use crate::{assert_fails, write};

fn photo() -> RgbImage {
    imageops::crop_imm(&Portrait { seed: 0, person: 1, index: 0 }.render(), 0, 0, 192, 160).to_image()
}

fn encoded(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    image.into().write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

/// Every file is named as a JPEG, since the content decides.
fn load(bytes: &[u8]) -> Result<RgbImage> {
    let folder = tempdir()?;
    write(folder.path().join("photo.JPG"), bytes);
    load_image(folder.path().join("photo.JPG"))
}

#[track_caller]
fn assert_alike(actual: &RgbImage, expected: &RgbImage) {
    assert_eq!(actual.dimensions(), expected.dimensions());
    let difference: usize = actual.iter().zip(expected.iter()).map(|(a, b)| usize::from(a.abs_diff(*b))).sum();
    assert!(difference < 4 * actual.len(), "the mean difference is {}", difference / actual.len());
}

#[test]
fn every_format_and_colour_type_gives_the_same_pixels() {
    let photo = DynamicImage::from(photo());
    for format in
        [ImageFormat::Jpeg, ImageFormat::Png, ImageFormat::WebP, ImageFormat::Bmp, ImageFormat::Tiff, ImageFormat::Pnm]
    {
        assert_alike(&load(&encoded(photo.clone(), format)).unwrap(), &photo.to_rgb8());
    }
    let others: [DynamicImage; 4] =
        [photo.to_rgba8().into(), photo.to_rgb16().into(), photo.to_luma8().into(), photo.to_luma16().into()];
    for other in others {
        assert!(load(&encoded(other.clone(), ImageFormat::Png)).unwrap() == other.to_rgb8());
    }
}

#[test]
fn sixteen_bits_of_which_only_some_are_used_are_not_black() {
    for bits in [8, 10, 12, 14] {
        let mut image = DynamicImage::from(photo()).into_rgb16();
        image.iter_mut().for_each(|value| *value >>= 16 - bits);
        assert_alike(&load(&encoded(image, ImageFormat::Png)).unwrap(), &photo());
    }
}

#[test]
fn the_orientation_is_read_with_or_without_the_prefix_of_jpeg() {
    const MIRROR: &[u8] = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x02\0\0\0\0\0\0";
    fn write_mirrored(mut encoder: impl ImageEncoder, prefix: &[u8]) {
        encoder.set_exif_metadata([prefix, MIRROR].concat()).unwrap();
        imageops::flip_horizontal(&photo()).write_with_encoder(encoder).unwrap();
    }
    for prefix in [&b""[..], b"Exif\0\0"] {
        let (mut webp, mut png) = (Vec::new(), Vec::new());
        write_mirrored(WebPEncoder::new_lossless(&mut webp), prefix);
        write_mirrored(PngEncoder::new(&mut png), prefix);
        assert!(load(&webp).unwrap() == photo() && load(&png).unwrap() == photo());
    }
}

#[test]
fn what_is_transparent_is_black() {
    let image = RgbaImage::from_fn(2, 1, |x, _| [200, 100, 50, x as u8 * 255].into());
    assert_eq!(*load(&encoded(image, ImageFormat::Png)).unwrap(), [0, 0, 0, 200, 100, 50]);
}

#[test]
fn a_photo_taken_sideways_is_turned_upright() {
    const TURN_CLOCKWISE: &[u8] = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let mut bytes = Vec::new();
    let mut encoder = JpegEncoder::new_with_quality(&mut bytes, 95);
    encoder.set_exif_metadata(TURN_CLOCKWISE.to_vec()).unwrap();
    imageops::rotate270(&photo()).write_with_encoder(encoder).unwrap();
    assert_alike(&load(&bytes).unwrap(), &photo());
}

#[test]
#[ignore = "needs ENGINE_TEST_PYTHON"]
fn cmyk_and_progressive_jpegs_are_read() {
    let folder = tempdir().unwrap();
    photo().save(folder.path().join("photo.png")).unwrap();
    let script = "from PIL import Image\n\
                  photo = Image.open('photo.png')\n\
                  photo.convert('CMYK').save('cmyk.jpg', quality=95)\n\
                  photo.save('progressive.jpg', quality=95, progressive=True)";
    let python = std::env::var_os("ENGINE_TEST_PYTHON").expect("ENGINE_TEST_PYTHON is set");
    assert!(Command::new(python).args(["-c", script]).current_dir(&folder).status().unwrap().success());
    for name in ["cmyk.jpg", "progressive.jpg"] {
        assert_alike(&load_image(folder.path().join(name)).unwrap(), &photo());
    }
}

#[test]
fn damaged_files_are_refused_by_name() {
    for format in [ImageFormat::Jpeg, ImageFormat::Png] {
        let bytes = encoded(photo(), format);
        for length in [0, 3, 40, bytes.len() / 2] {
            assert_fails(load(&bytes[..length]), "photo.JPG");
        }
    }
    assert_fails(load(b"some text"), "not a JPEG, PNG");
}

#[test]
fn a_header_that_claims_a_huge_image_is_refused_before_decoding() {
    let mut bytes = encoded(photo(), ImageFormat::Jpeg);
    let frame = bytes.windows(2).position(|marker| marker == [0xFF, 0xC0]).unwrap();
    bytes[frame + 5..frame + 9].fill(0xEA);
    assert_fails(load(&bytes), "the limit is 250 megapixels");
}
