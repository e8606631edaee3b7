use std::path::Path;

use engine_faces::{
    Augment, AugmentSettings, BoxKind, Crop, FaceBox, HeadPlace, Input, InputSettings, Normalize, Pose, Region,
    RgbImage, Sample,
};
use nalgebra::{Vector2, Vector3};
use proptest::prelude::*;

use crate::{assert_close, assert_fails, read, seeded};

const RAW: Input = Input { size: 64, crop: Crop::Square, margin: 0.0, normalize: Normalize::None };

fn face(corners: [f32; 4]) -> Region {
    Region::Face(corners.into(), BoxKind::Landmarks)
}

fn sample(region: Region, pose: Pose) -> Sample {
    let dataset = read("format = 'synthetic'\npersons = 1\nimages_per_person = 1", Path::new("")).unwrap();
    Sample { region, label: engine_faces::Label::Pose(pose), ..dataset.samples[0].clone() }
}

fn augment(table: &str) -> Augment {
    toml::from_str::<AugmentSettings>(table).unwrap().resolve(0).unwrap()
}

fn pattern(width: u32, height: u32) -> RgbImage {
    RgbImage::from_fn(width, height, |x, y| [x as u8, y as u8, (x * 31 + y * 17) as u8].into())
}

fn crop(input: &Input, image: &RgbImage, region: &Region) -> Vec<f32> {
    let mut out = vec![0.0; input.values()];
    input.crop(image, region, &mut out).unwrap();
    out
}

fn view(augment: &Augment, image: &RgbImage, sample: &Sample, index: u32) -> (Vec<f32>, Pose) {
    let mut out = vec![0.0; RAW.values()];
    augment.views_of(&RAW, image, sample).unwrap().write(index.into(), &mut out);
    let pose = sample.pose().unwrap().after(Augment { views: index + 1, ..*augment }.motions(sample)[index as usize]);
    (out, pose)
}

#[test]
fn a_crop_at_its_own_size_copies_the_pixels_and_repeats_the_edges() {
    let image = pattern(100, 90);
    let expected = RgbImage::from_fn(64, 64, |x, y| image[((x + 50).min(99), y.max(10) - 10)]);
    assert!(RAW.picture(&image, &face([50.0, -10.0, 114.0, 54.0])).unwrap() == expected);
    assert!(RAW.picture(&expected, &Region::WholeImage).unwrap() == expected);

    let grey = RgbImage::from_pixel(301, 203, [200; 3].into());
    assert!(RAW.picture(&grey, &face([-40.0, -90.0, 350.0, 300.0])).unwrap().iter().all(|&value| value == 200));
    assert_eq!(RAW.picture(&grey, &Region::WholeImage).unwrap()[(30, 0)].0, [0; 3]);
}

#[test]
fn the_thesis_crop_is_clamped_and_takes_the_middle() {
    let settings = InputSettings { crop: Some(Crop::Thesis), ..InputSettings::default() };
    let input = settings.resolve(160, Normalize::None).unwrap();
    // With its margin, the box reaches from x = 10 and from y = -80, to 190 and to 190.
    let picture = input.picture(&pattern(250, 250), &face([50.0, -20.0, 150.0, 130.0])).unwrap();
    assert_eq!(picture.get_pixel(0, 0).0[..2], [24, 15]);
    assert_eq!(picture.get_pixel(159, 159).0[..2], [175, 174]);
}

#[test]
fn fine_stripes_of_a_large_face_become_grey() {
    let stripes = RgbImage::from_fn(700, 700, |x, _| [if x % 2 == 0 { 255 } else { 0 }; 3].into());
    assert!(crop(&RAW, &stripes, &face([20.0, 20.0, 680.0, 680.0])).iter().all(|value| (value - 127.5).abs() < 2.0));
}

#[test]
fn values_are_normalised() {
    let values =
        crop(&Input { size: 50, normalize: Normalize::PerImage, ..RAW }, &pattern(80, 80), &Region::WholeImage);
    let mean = |power| values.iter().map(|value| value.powi(power)).sum::<f32>() / values.len() as f32;
    assert_close([mean(1), mean(2)], [0.0, 1.0], 1e-3);

    let white = RgbImage::from_pixel(50, 50, [255; 3].into());
    let last =
        |normalize| *crop(&Input { size: 50, normalize, ..RAW }, &white, &Region::WholeImage).last_chunk().unwrap();
    assert_close(last(Normalize::Imagenet), [2.2489, 2.4286, 2.64], 1e-3);
    assert_close(last(Normalize::PerImage), [0.0; 3], 1e-3);
}

#[test]
fn without_augmentation_a_view_is_the_crop_or_its_mirror_image() {
    let (image, pose) = (pattern(400, 300), Pose::new(10.0, 20.0, 30.0));
    let sample = sample(face([100.0, 50.0, 260.0, 210.0]), pose);
    let mirror_only = augment("recipe = 'none'\nmirror = true");
    let mut plain = crop(&RAW, &image, &sample.region);
    assert_eq!(view(&mirror_only, &image, &sample, 0), (plain.clone(), pose));
    RAW.mirror(&mut plain);
    assert_eq!(view(&mirror_only, &image, &sample, 1), (plain, pose.mirrored()));
}

/// The centre of what is drawn in one colour channel.
fn centroid(values: &[f32], channel: usize) -> [f32; 2] {
    let weights = || values[channel..].iter().step_by(3).zip(0..);
    let total: f32 = weights().map(|(weight, _)| weight).sum();
    [|at| at % RAW.size, |at| at / RAW.size]
        .map(|axis: fn(u32) -> u32| weights().map(|(weight, at)| weight * axis(at) as f32).sum::<f32>() / total)
}

#[test]
fn the_label_of_a_view_says_where_the_nose_now_points() {
    let pose = Pose::new(40.0, -25.0, 15.0);
    let [x, y, _] = pose.direction();
    let spot =
        |centre: [f32; 2], x: u32, y: u32| u8::from((x as f32 - centre[0]).hypot(y as f32 - centre[1]) < 6.0) * 255;
    let nose = [100.0 + 36.0 * x, 100.0 + 36.0 * y];
    let image = RgbImage::from_fn(200, 200, |x, y| [spot([100.0; 2], x, y), spot(nose, x, y), 0].into());
    let sample = sample(face([50.0, 50.0, 150.0, 150.0]), pose);
    let geometry = augment("recipe = 'none'\nmirror = true\nshift = 0.08\nturn = 60\nturn_chance = 1");
    for index in 0..16 {
        let (values, label) = view(&geometry, &image, &sample, index);
        let (centre, nose, [x, y, _]) = (centroid(&values, 0), centroid(&values, 1), label.direction());
        assert_close([0, 1].map(|axis| (nose[axis] - centre[axis]) / (36.0 * 0.64)), [x, y], 0.02);
        assert_ne!(label.pitch, pose.pitch);
    }
}

#[test]
fn a_tilt_moves_the_nose_against_the_cheek_as_its_label_says() {
    let place = HeadPlace { origin: [150.0, 130.0], pixels_per_millimetre: 1.0 };
    // In millimetres, on the typical head.
    let (nose, cheek) = (Vector3::new(0.0, 31.0, -110.0), Vector3::new(-58.0, 17.0, -53.0));
    let seen = |pose: Pose, point: Vector3<f64>| (pose.rotation() * point).xy().cast::<f32>();
    let tilt = augment("recipe = 'none'\nmirror = true\ntilt = 20\ntilt_chance = 1");
    let mut largest_move = 0.0_f32;
    for pose in [Pose::new(0.0, 0.0, 0.0), Pose::new(-25.0, -10.0, 15.0)] {
        let spot = |point, x: u32, y: u32| {
            let centre = seen(pose, point) + Vector2::from(place.origin);
            u8::from((x as f32 + 0.5 - centre.x).hypot(y as f32 + 0.5 - centre.y) < 5.0) * 255
        };
        let image = RgbImage::from_fn(300, 300, |x, y| [spot(nose, x, y), spot(cheek, x, y), 0].into());
        let sample = Sample { head: Some(place), ..sample(face([50.0, 50.0, 250.0, 250.0]), pose) };
        for index in 0..12 {
            let (mut values, mut label) = view(&tilt, &image, &sample, index);
            if index % 2 == 1 {
                RAW.mirror(&mut values);
                label = label.mirrored();
            }
            assert_eq!(Pose { pitch: pose.pitch, ..label }, pose);
            let apart = (Vector2::from(centroid(&values, 0)) - Vector2::from(centroid(&values, 1))) * 200.0 / 64.0;
            assert_close::<2>(apart.into(), seen(label, nose - cheek).into(), 4.0);
            largest_move = largest_move.max((apart - seen(pose, nose - cheek)).norm());
        }
    }
    assert!(largest_move > 14.0, "{largest_move}");
}

#[test]
fn a_tilt_needs_a_face_box_and_respects_the_angle_limit() {
    let (image, tilt) = (pattern(64, 64), augment("tilt = 45\ntilt_chance = 1"));
    let steep = sample(face([8.0, 8.0, 56.0, 56.0]), Pose::new(0.0, 90.0, 0.0));
    assert!((0..20).all(|index| view(&tilt, &image, &steep, index).1.largest_angle() <= 99.0));
    assert_fails(tilt.views_of(&RAW, &image, &Sample { region: Region::WholeImage, ..steep }), "has no face box");
}

#[test]
fn turns_respect_the_angle_limit_and_a_missing_roll() {
    let (image, always_turn) = (pattern(64, 64), augment("turn_chance = 1"));
    for index in 0..40 {
        let label = |pose| view(&always_turn, &image, &sample(Region::WholeImage, pose), index * 2).1;
        assert!(label(Pose::new(86.0, 40.0, 40.0)).largest_angle() <= 99.0);
        let no_roll = Pose { yaw: 30.0, pitch: 10.0, roll: None };
        assert_eq!(label(no_roll), no_roll);
    }
}

#[test]
fn a_view_depends_on_the_seed_the_name_and_its_index_alone() {
    let (image, first) = (pattern(90, 90), sample(Region::WholeImage, Pose::new(1.0, 2.0, 3.0)));
    let expected = view(&augment(""), &image, &first, 2);
    assert_eq!(view(&augment("views = 3"), &image, &first, 2), expected);
    assert_ne!(view(&augment(""), &image, &first, 4), expected);
    assert_ne!(view(&augment("seed = 1"), &image, &first, 2), expected);
    assert_ne!(view(&augment(""), &image, &Sample { name: "other".into(), ..first }, 2), expected);
}

#[test]
fn each_key_changes_the_view() {
    let (image, sample) = (pattern(128, 128), sample(face([32.0, 32.0, 96.0, 96.0]), Pose::new(0.0, 0.0, 0.0)));
    let plain = crop(&RAW, &image, &sample.region);
    let ranges = ["scale", "contrast", "saturation", "gain", "gamma"].map(|key| format!("{key} = [1.2, 1.4]"));
    let amounts = ["shift", "lift", "turn", "tilt", "brightness", "erase"].map(|key| format!("{key} = 0.5"));
    for key in ranges.into_iter().chain(amounts).chain(["hue = 90".into(), "blur = 3".into()]) {
        let augment = augment(&format!("recipe = 'none'\n{key}"));
        assert!((0..8).any(|index| view(&augment, &image, &sample, index).0 != plain), "{key}");
    }
}

#[test]
fn a_stored_patch_gives_the_views_of_its_image() {
    let (image, sample) = (pattern(200, 150), sample(face([40.0, 20.0, 170.0, 140.0]), Pose::new(20.0, 5.0, 10.0)));
    let (augment, mut bytes) = (augment("tilt = 20"), vec![0; 8]);
    let stored = augment.views_of(&RAW, &image, &sample).unwrap().store(&mut bytes);
    for index in 0..20 {
        let mut out = vec![0.0; RAW.values()];
        let motion = augment.views_of_stored(&RAW, &sample, (&stored, &bytes)).write(index.into(), &mut out);
        assert!((out, sample.pose().unwrap().after(motion)) == view(&augment, &image, &sample, index));
    }
}

#[test]
fn a_mask_hides_the_mouth_and_not_the_brows_and_a_cut_leaves_the_middle() {
    let (image, sample) = (pattern(64, 64), sample(face([0.0, 0.0, 64.0, 64.0]), Pose::new(0.0, 0.0, 0.0)));
    let plain = crop(&RAW, &image, &sample.region);
    let changed = |key: &str, [x, y]: [usize; 2]| {
        let (augment, at) = (augment(&format!("recipe = 'none'\n{key}_chance = 1")), (y * 64 + x) * 3);
        (0..40).filter(|&index| view(&augment, &image, &sample, index).0[at..at + 3] != plain[at..at + 3]).count()
    };
    assert_eq!((changed("mask", [32, 48]), changed("mask", [32, 6])), (40, 0));
    assert_eq!(changed("cut", [32, 32]), 0);
    assert!(changed("cut", [0, 0]) + changed("cut", [63, 63]) > 10);
    assert!((5..40).contains(&changed("hand", [32, 48])));
}

#[test]
fn settings_and_boxes_out_of_range_are_refused() {
    let resolve = |table| toml::from_str::<AugmentSettings>(table).unwrap().resolve(0);
    assert_fails(resolve("views = 0"), "augment.views");
    assert_fails(resolve("scale = [1.2, 0.8]"), "augment.scale");
    assert_fails(resolve("turn_chance = nan"), "augment.turn_chance");
    assert_fails(Input { margin: 20.0, ..RAW }.check(), "not pixels");
    assert_fails(RAW.picture(&pattern(50, 50), &face([60.0, 0.0, 90.0, 30.0])), "does not lie on the image");
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_box_on_any_image_gives_finite_values_or_an_error(
        size in (1_u32..200, 1_u32..200),
        centre in [-100.0_f32..300.0, -100.0_f32..300.0],
        sides in [0.0_f32..900.0, 0.0_f32..30.0],
        crop in prop::sample::select(vec![Crop::Square, Crop::Thesis]),
        margin in -0.25_f32..2.0,
    ) {
        let input = Input { size: 17, crop, margin, normalize: Normalize::PerImage };
        let region = Region::Face(FaceBox::around(centre, sides[0], sides[1]), BoxKind::Detector);
        let (augment, sample) = (augment("scale = [0.25, 4]\nshift = 0.5\ntilt = 45"), sample(region, Pose::new(0.0, 0.0, 0.0)));
        if let Ok(views) = augment.views_of(&input, &pattern(size.0, size.1), &sample) {
            let mut out = vec![f32::NAN; input.values()];
            for index in 0..3 {
                views.write(index, &mut out);
                prop_assert!(out.iter().all(|value| value.is_finite()));
            }
        }
    }
}
