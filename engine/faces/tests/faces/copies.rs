use std::fs::{self, File};
use std::path::PathBuf;

use engine_faces::{Portrait, Pose, RgbImage, Thumbnail, find_copies, is_image_name, load_image, render_head};
use image::ImageEncoder;
use image::codecs::jpeg::JpegEncoder;
use image::imageops::{self, FilterType};
use rayon::prelude::*;

fn jpeg(image: &RgbImage, quality: u8) -> RgbImage {
    let mut bytes = Vec::new();
    image.write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, quality)).unwrap();
    image::load_from_memory(&bytes).unwrap().into_rgb8()
}

const EDITS: [fn(&RgbImage) -> RgbImage; 6] = [
    |image| jpeg(image, 30),
    imageops::flip_horizontal,
    |image| imageops::resize(image, image.width() / 2, image.height() / 2, FilterType::Nearest),
    |image| imageops::resize(image, 300, 250, FilterType::Triangle),
    |image| jpeg(&imageops::flip_horizontal(&imageops::resize(image, 64, 64, FilterType::CatmullRom)), 70),
    |image| imageops::brighten(image, -5),
];

fn assert_edits_are_found(originals: &[RgbImage]) {
    for (number, edit) in EDITS.iter().enumerate() {
        let edited = originals.iter().map(|image| Thumbnail::of(&edit(image)));
        let stored = edited.map(|thumbnail| Thumbnail::from_bytes(&thumbnail.to_bytes().try_into().unwrap()));
        let thumbnails = Vec::from_iter(originals.iter().map(Thumbnail::of).chain(stored));
        let expected = Vec::from_iter((0..originals.len()).map(|index| (index, index + originals.len())));
        assert_eq!(find_copies(&thumbnails), expected, "edit {number}");
    }
}

#[test]
fn each_image_is_paired_with_its_copy_alone() {
    let portraits = (0..24).map(|number| Portrait { seed: 0, person: number / 3, index: number }.render());
    assert_edits_are_found(&Vec::from_iter(portraits));
}

#[test]
fn a_file_has_the_thumbnail_of_its_upright_image() {
    // EXIF data whose one entry is the orientation 6, a quarter turn.
    let turned = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0";
    let folder = tempfile::tempdir().unwrap();
    let image = imageops::crop_imm(&Portrait { seed: 0, person: 0, index: 0 }.render(), 0, 0, 101, 83).to_image();
    let paths = ["plain.jpg", "grey.jpg", "plain.png", "turned.jpg"].map(|name| folder.path().join(name));
    image.save(&paths[0]).unwrap();
    imageops::grayscale(&image).save(&paths[1]).unwrap();
    image.save(&paths[2]).unwrap();
    let mut encoder = JpegEncoder::new(File::create(&paths[3]).unwrap());
    encoder.set_exif_metadata(turned.to_vec()).unwrap();
    image.write_with_encoder(encoder).unwrap();
    assert_eq!(load_image(&paths[3]).unwrap().dimensions(), (83, 101));
    for path in &paths {
        let (direct, decoded) = (Thumbnail::of_file(path).unwrap(), Thumbnail::of(&load_image(path).unwrap()));
        assert!(direct.distance(&decoded) < 0.01 && direct.has_tones_of(&decoded), "{}", path.display());
    }

    let whole = fs::read(&paths[0]).unwrap();
    fs::write(&paths[0], &whole[..whole.len() - 100]).unwrap();
    assert!(format!("{:#}", Thumbnail::of_file(&paths[0]).err().unwrap()).contains("cut short"));
}

#[test]
fn other_persons_and_poses_before_one_wall_and_blank_images_are_no_copies() {
    let persons = (0..20).map(|person| render_head(person, Pose::new(10.0, 0.0, 0.0), 64));
    let poses = (0..6).map(|step| render_head(30, Pose::new(10.0 * step as f32, 0.0, 0.0), 64));
    let blanks = (0..3).map(|grey| RgbImage::from_pixel(40, 3, [grey; 3].into()));
    assert_eq!(find_copies(&Vec::from_iter(persons.chain(poses).chain(blanks).map(|image| Thumbnail::of(&image)))), []);
}

#[test]
#[ignore = "needs ENGINE_DATA_DIR"]
fn the_published_datasets_raise_no_false_alarm() {
    let data = PathBuf::from(std::env::var_os("ENGINE_DATA_DIR").expect("ENGINE_DATA_DIR is set"));
    let folders = ["300W_LP", "AFLW2000", "HeadPoseImageDatabase", "photos", "expressions"];
    let files = folders.iter().flat_map(|folder| walkdir::WalkDir::new(data.join(folder)).sort_by_file_name());
    let files = files.map(|entry| entry.unwrap().into_path());
    let files = Vec::from_iter(files.filter(|path| is_image_name(path) && !path.iter().any(|part| part == "Front")));
    let thumbnails: Vec<_> = files.par_iter().map(|path| Thumbnail::of_file(path).unwrap()).collect();
    // The start of a name says which photo or person it shows.
    let origin = |index: usize| {
        let name = files[index].file_name().unwrap().to_str().unwrap();
        let length = name.match_indices(['_', '-']).nth(1).map_or(name.len(), |(at, _)| at);
        &name[..if name.starts_with("person") { 8 } else { length }]
    };
    let pairs = find_copies(&thumbnails).into_iter().filter(|&(a, b)| origin(a) != origin(b));
    let origins = Vec::from_iter(pairs.map(|(a, b)| (origin(a), origin(b))));
    assert_eq!(origins, [("helen-3203334240", "helen-3238436027")], "HELEN has this one portrait twice");
    assert_edits_are_found(&Vec::from_iter(files.iter().step_by(400).map(|path| load_image(path).unwrap())));
}
