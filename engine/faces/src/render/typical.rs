//! A head of typical shape, which stands in for the unknown shape of one in a photo.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::expression::Expression;
use super::mesh::Mesh;
use super::person::Person;
use super::{Vec3, anatomy};
use crate::zbuffer::ZBuffer;
use crate::{FaceBox, Pose};

/// The middle of a face's landmarks. A turn about it leaves their box nearly in place.
const FACE_CENTRE: Vec3 = Vec3::new(0.0, 44.0, -60.0);

static HEAD: LazyLock<Mesh> = LazyLock::new(|| {
    let person = Person::typical();
    anatomy::head(&person, &Expression::NEUTRAL).moved(|point| person.build.shape(point))
});

/// Where a head is in its image.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeadPlace {
    /// The pixel of the point between the ears, at the height of the eyes.
    pub origin: [f32; 2],
    pub pixels_per_millimetre: f32,
}

impl HeadPlace {
    /// The place that gives a typical head in `pose` this landmark box, as nearly as it can.
    pub(crate) fn filling(face: &FaceBox, pose: Pose) -> Self {
        let (person, rotation) = (Person::typical(), pose.rotation().cast::<f32>());
        let own = FaceBox::of_points(
            anatomy::outline(&person, &Expression::NEUTRAL).map(|point| (rotation * point).xy().into()),
        );
        let pixels_per_millimetre = face.longer_side() / own.longer_side();
        let origin = [0, 1].map(|axis| face.centre()[axis] - own.centre()[axis] * pixels_per_millimetre);
        Self { origin, pixels_per_millimetre }
    }

    /// From the head's frame to pixels, with the origin at depth zero.
    fn placing(self, pose: Pose) -> impl Fn(Vec3) -> Vec3 {
        let matrix = pose.rotation().cast::<f32>().matrix() * self.pixels_per_millimetre;
        move |point| Vec3::new(self.origin[0], self.origin[1], 0.0) + matrix * point
    }

    pub(crate) fn face_centre(self, pose: Pose) -> Vec3 {
        self.placing(pose)(FACE_CENTRE)
    }

    /// The depth of the head in pixels, at the middle of each cell of a square `area`, row by row.
    pub(crate) fn depths(self, pose: Pose, area: &FaceBox, cells: usize) -> Vec<Option<f32>> {
        let (place, corner, cell) = (self.placing(pose), Vec3::new(area.x0, area.y0, 0.0), area.width() / cells as f32);
        let points: Vec<Vec3> = HEAD.points.iter().map(|&point| (place(point) - corner) / cell).collect();
        let mut nearest = ZBuffer::new(cells);
        HEAD.triangles().for_each(|corners| nearest.fill(corners.map(|corner| points[corner]), [0; 3]));
        nearest.hits().map(|hit| Some(hit?.depth * cell)).collect()
    }
}
