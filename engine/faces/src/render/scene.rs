//! What differs between images of one person: pose, framing, expression, light and background.

use image::RgbImage;
use nalgebra::Rotation3;

use super::background::Background;
use super::expression::Expression;
use super::light::Light;
use super::noise::Noise;
use super::paint::Painter;
use super::person::Person;
use super::raster::{Placement, Raster};
use super::{Vec3, parts, ramp};
use crate::Pose;
use crate::random::{Draw, Stream};

/// The greatest pitch and roll. Near a profile, even a slight nod makes both of them large.
const MAX_PITCH_AND_ROLL: f32 = 65.0;
/// The top of the neck, about which the head turns.
const PIVOT: Vec3 = Vec3::new(0.0, 50.0, 10.0);
/// The point of the head that the camera aims at.
const AIM: Vec3 = Vec3::new(0.0, 32.0, -45.0);

pub(super) struct Scene {
    pub pose: Pose,
    pub head: Placement,
    pub expression: Expression,
    body: Placement,
    light: Light,
    background: Background,
    /// The pattern of the camera's grain, and its strength.
    grain: Option<(Noise, f32)>,
}

impl Scene {
    pub fn draw(random: &mut Stream) -> Self {
        let pose = draw_pose(random);
        let body = Pose::new(pose.yaw * random.between(0.2, 1.0) + random.within(20.0), 0.0, 0.0);
        let body = Rotation3::identity().slerp(&(pose.rotation() * body.rotation().inverse()), 0.3) * body.rotation();
        let aim = Vec3::new(0.5 + random.within(0.03), 0.5 + random.within(0.03), 0.0);
        let (scale, perspective) = (1.0 / random.between(280.0, 330.0), random.between(0.0, 0.4));
        let (head, body) = placements(pose, body, aim, scale, perspective);
        Self {
            pose,
            head,
            body,
            expression: Expression::draw(random),
            light: Light::draw(random),
            background: Background::draw(random),
            grain: Some((Noise::draw(random), random.between(0.0, 0.04))),
        }
    }

    pub fn studio(pose: Pose) -> Self {
        let (head, body) = placements(pose, Rotation3::identity(), Vec3::new(0.5, 0.54, 0.0), 1.0 / 340.0, 0.0);
        let (expression, light, background) = (Expression::NEUTRAL, Light::studio(), Background::PLAIN);
        Self { pose, head, body, expression, light, background, grain: None }
    }

    pub fn render(&self, person: &Person, side: u32) -> RgbImage {
        let mut raster = Raster::new(side as usize, self.light.lamp);
        for (mesh, material) in parts::of_head(person, &self.expression) {
            raster.add(mesh, material, |point| self.head.place(person.build.shape(point)));
        }
        for (mesh, material) in parts::of_body(person) {
            raster.add(mesh, material, |point| self.body.place(point));
        }
        let painter = Painter { person, expression: &self.expression, pixel: 1.0 / (self.head.scale * side as f32) };
        RgbImage::from_fn(side, side, |column, row| {
            let (x, y) = (column as f32, row as f32);
            let background = || self.background.colour(x / side as f32, y / side as f32);
            let colour = raster.surface(column as usize, row as usize).map_or_else(background, |surface| {
                let paint = painter.paint(surface.material, surface.point);
                let colour = self.light.shade(&paint, surface.normal, raster.shadow(&surface));
                let gaps = paint.gaps * ramp(-0.55, -0.15, surface.normal.z);
                if gaps > 0.0 { colour.lerp(&background(), gaps) } else { colour }
            });
            let grain = self.grain.map_or(0.0, |(noise, strength)| strength * noise.at(0.6 * x, 0.6 * y));
            <[f32; 3]>::from(colour).map(|value| ((value + grain) * 255.0) as u8).into()
        })
    }
}

/// Like those in photos: mostly near frontal, but up to a full profile.
fn draw_pose(random: &mut Stream) -> Pose {
    let bell = |random: &mut Stream, reach: f32| {
        let reach = if random.chance(0.3) { 2.0 * reach } else { reach };
        (random.within(reach) + random.within(reach)) / 2.0
    };
    loop {
        let yaw = if random.chance(0.7) { random.within(92.0) } else { bell(random, 35.0) };
        // The camera's height, and then a nod about the head's own axis.
        let turned = Pose::new(yaw, bell(random, 10.0), bell(random, 14.0));
        let nod = Pose::new(0.0, bell(random, 22.0) - 3.0, 0.0);
        let pose = Pose::from_rotation(&(turned.rotation() * nod.rotation()));
        if (Pose { yaw: 0.0, ..pose }).largest_angle() <= MAX_PITCH_AND_ROLL {
            return pose;
        }
    }
}

/// The head with [`AIM`] at `aim`, and the body joined to it at [`PIVOT`].
fn placements(head: Pose, body: Rotation3<f64>, aim: Vec3, scale: f32, perspective: f32) -> (Placement, Placement) {
    let pinned = |rotation: Rotation3<f64>, point: Vec3, target: Vec3| {
        let rotation = rotation.cast::<f32>();
        Placement { rotation, scale, perspective, origin: target - rotation * point * scale }
    };
    let head = pinned(head.rotation(), AIM, aim);
    let body = pinned(body, PIVOT, head.origin + head.rotation * PIVOT * scale);
    (head, body)
}
