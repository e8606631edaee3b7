//! A small seeded renderer of heads, whose labels are exact.
//!
//! Lengths are millimetres in the head's frame: x to the image's right, y down and z away from the camera when the
//! face is frontal, from a point between the ears at the height of the eyes.

mod anatomy;
mod background;
mod expression;
mod light;
mod mesh;
mod noise;
mod paint;
mod parts;
mod person;
mod raster;
mod scene;
mod typical;

use image::{RgbImage, imageops};
use serde::{Deserialize, Serialize};

use self::person::Person;
use self::scene::Scene;
pub use self::typical::HeadPlace;
use crate::random::stream;
use crate::{FaceBox, Pose};

type Vec3 = nalgebra::Vector3<f32>;

/// The side of a typical face's landmark box.
pub(crate) const FACE_MILLIMETRES: f32 = 150.0;
const MOUTH_Y: f32 = 66.0;
const NOSE_TIP_Y: f32 = 34.0;

/// One rendered image. The person decides shape, skin, hair and glasses; the index decides pose, expression, light and
/// background.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Portrait {
    pub seed: u64,
    pub person: u32,
    pub index: u32,
}

impl Portrait {
    /// The image's width and height, in pixels.
    pub const SIDE: u32 = 192;

    /// The pose and the landmark box, without rendering.
    pub fn label(&self) -> (Pose, FaceBox) {
        let (scene, looks) = (self.scene(), self.looks());
        let landmarks = anatomy::outline(&looks, &scene.expression);
        let landmarks = landmarks.map(|point| scene.head.place(point).xy() * Self::SIDE as f32);
        (scene.pose, FaceBox::of_points(landmarks.map(Into::into)))
    }

    pub fn render(&self) -> RgbImage {
        self.scene().render(&self.looks(), Self::SIDE)
    }

    fn looks(&self) -> Person {
        Person::draw(&mut stream(self.seed, "person", &self.person.to_string()))
    }

    fn scene(&self) -> Scene {
        Scene::draw(&mut stream(self.seed, "scene", &format!("{}/{}", self.person, self.index)))
    }
}

/// A person's bare head in a given pose, centred on a plain background, for figures and tests.
pub fn render_head(person: u32, pose: Pose, side: u32) -> RgbImage {
    let looks = Person { hat: None, glasses: None, ..Portrait { seed: 0, person, index: 0 }.looks() };
    imageops::thumbnail(&Scene::studio(pose).render(&looks, side * 2), side, side)
}

/// Rises smoothly from 0 at `from` to 1 at `to`, which may be the smaller.
#[inline]
fn ramp(from: f32, to: f32, value: f32) -> f32 {
    let share = ((value - from) * (1.0 / (to - from))).clamp(0.0, 1.0);
    share * share * (3.0 - 2.0 * share)
}

/// Is 1 at `centre`, and falls smoothly to 0 at `radius` from it.
#[inline]
fn bump(centre: f32, radius: f32, value: f32) -> f32 {
    ramp(radius, 0.0, (value - centre).abs())
}
