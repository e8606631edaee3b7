use engine_faces::{Portrait, Pose, RgbImage, render_head};
use proptest::prelude::*;

use crate::{assert_close, assert_same_pose, seeded};

fn poses() -> impl Strategy<Value = Pose> {
    (-89.0_f32..89.0, -120.0_f32..120.0, -120.0_f32..120.0).prop_map(|(yaw, pitch, roll)| Pose::new(yaw, pitch, roll))
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn angles_survive_the_rotation_matrix(pose in poses()) {
        assert_same_pose(Pose::from_rotation(&pose.rotation()), pose);
    }

    #[test]
    fn turning_the_image_turns_the_facing_direction_with_it(pose in poses(), degrees in -90.0_f32..90.0) {
        let ([x, y, z], (sin, cos)) = (pose.direction(), degrees.to_radians().sin_cos());
        assert_close(pose.turned(degrees).direction(), [x * cos - y * sin, x * sin + y * cos, z], 1e-4);
        assert_close([pose.geodesic(pose.turned(degrees))], [degrees.abs()], 1e-2);
    }

    #[test]
    fn mirroring_reverses_a_turn(pose in poses(), degrees in -90.0_f32..90.0) {
        prop_assert!(pose.turned(degrees).mirrored().geodesic(pose.mirrored().turned(-degrees)) < 1e-2);
    }
}

#[test]
fn a_pose_in_exact_profile_keeps_its_rotation() {
    for yaw in [-90.0, 90.0] {
        let pose = Pose::new(yaw, 20.0, -35.0);
        assert!(Pose::from_rotation(&pose.rotation()).geodesic(pose) < 1e-3);
    }
}

#[test]
fn positive_yaw_is_left_and_positive_pitch_is_up() {
    assert_close(Pose::new(90.0, 0.0, 0.0).direction(), [-1.0, 0.0, 0.0], 1e-6);
    assert_close(Pose::new(0.0, 90.0, 0.0).direction(), [0.0, -1.0, 0.0], 1e-6);
    assert_same_pose(Pose::new(0.0, 0.0, 0.0).turned(10.0), Pose::new(0.0, 0.0, 10.0));
}

#[test]
fn a_missing_roll_stays_out_of_the_error() {
    let label = Pose { yaw: 30.0, pitch: 0.0, roll: None };
    assert_close([label.geodesic(Pose::new(40.0, 0.0, 70.0))], [10.0], 1e-3);
    assert_eq!(Pose::from_array(label.mirrored().to_array()), Pose { yaw: -30.0, ..label });
}

#[test]
fn a_pose_moves_towards_another_along_the_shortest_turn() {
    assert_same_pose(Pose::new(10.0, 0.0, 0.0).towards(Pose::new(50.0, 0.0, 0.0), 0.25), Pose::new(20.0, 0.0, 0.0));
    assert_same_pose(Pose::new(1.0, 2.0, 3.0).towards(Pose::new(1.0, 2.0, 3.0), 0.5), Pose::new(1.0, 2.0, 3.0));
}

/// The mean position of the lips, which are far redder than skin, as a share of the image from its middle.
fn lips(image: &RgbImage) -> [f32; 2] {
    let is_lip = |[red, green, blue]: [f32; 3]| red > 1.6 * green && blue > 0.8 * green && red > 80.0;
    let found =
        Vec::from_iter(image.enumerate_pixels().filter(|(_, y, pixel)| *y < 105 && is_lip(pixel.0.map(f32::from))));
    let mean = |sum: u32| sum as f32 / found.len() as f32 / image.width() as f32 - 0.5;
    [mean(found.iter().map(|(x, ..)| x).sum()), mean(found.iter().map(|(_, y, _)| y).sum())]
}

#[test]
fn rendered_heads_follow_the_convention() {
    let lips_at = |yaw, pitch, roll| lips(&render_head(4, Pose::new(yaw, pitch, roll), 128));
    let [x, y] = lips_at(0.0, 0.0, 0.0);
    assert!(x.abs() < 0.02, "{x}");
    assert!(lips_at(40.0, 0.0, 0.0)[0] < x - 0.05);
    assert!(lips_at(0.0, 30.0, 0.0)[1] < y - 0.05);
    assert!(lips_at(0.0, 0.0, 30.0)[0] < x - 0.03, "clockwise moves the mouth to the left");
}

#[test]
fn a_portrait_depends_on_its_seed_person_and_index_alone() {
    let portrait = Portrait { seed: 1, person: 2, index: 3 };
    assert!(portrait.render() == portrait.render());
    for other in
        [Portrait { seed: 2, ..portrait }, Portrait { person: 3, ..portrait }, Portrait { index: 4, ..portrait }]
    {
        assert!(other.render() != portrait.render());
        assert_ne!(other.label(), portrait.label());
    }
}
