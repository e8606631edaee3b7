//! Head poses and their geometry.

use nalgebra::{Rotation3, Vector3};
use serde::{Deserialize, Serialize};

/// How far angle `a` is past `b`, the short way round. Only one turn is taken off, so that an output which has run away
/// keeps its large error.
pub fn angle_between(a: f32, b: f32) -> f32 {
    let difference = a - b;
    if difference.abs() > 180.0 { difference - 360.0_f32.copysign(difference) } else { difference }
}

/// What an augmented view does to its image that changes a pose, in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Motion {
    /// The change of pitch, in degrees.
    pub tilt: Option<f32>,
    /// The clockwise turn of the image, in degrees.
    pub turn: Option<f32>,
    pub mirror: bool,
}

/// A head's orientation, in degrees.
///
/// In the image's frame (x right, y down, z away from the camera) it is the rotation `Rx(-pitch) Ry(yaw) Rz(roll)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pose {
    /// Positive turns the nose to the image's left.
    pub yaw: f32,
    /// Positive is up.
    pub pitch: f32,
    /// Positive is clockwise in the image. Some datasets do not label it.
    pub roll: Option<f32>,
}

impl Pose {
    /// The largest angle of a usable label, in degrees. It is the filter of the standard AFLW2000 protocol.
    pub const MAX_ANGLE: f32 = 99.0;

    pub fn new(yaw: f32, pitch: f32, roll: f32) -> Self {
        Self { yaw, pitch, roll: Some(roll) }
    }

    /// From yaw, pitch and roll, where a roll of NaN is a missing one.
    pub fn from_array([yaw, pitch, roll]: [f32; 3]) -> Self {
        Self { yaw, pitch, roll: (!roll.is_nan()).then_some(roll) }
    }

    /// Yaw, pitch and roll, with NaN for a missing roll.
    pub fn to_array(self) -> [f32; 3] {
        [self.yaw, self.pitch, self.roll.unwrap_or(f32::NAN)]
    }

    /// The angles of a rotation, with yaw within 90 degrees.
    pub fn from_rotation(rotation: &Rotation3<f64>) -> Self {
        let r = rotation.matrix();
        let cos_yaw = r.m23.hypot(r.m33);
        // In exact profile pitch and roll turn about one axis, so pitch takes all of that turn.
        let (pitch, roll) =
            if cos_yaw < 1e-9 { ((-r.m32).atan2(r.m22), 0.0) } else { (r.m23.atan2(r.m33), (-r.m12).atan2(r.m11)) };
        Self::from_array([r.m13.atan2(cos_yaw), pitch, roll].map(|radians| radians.to_degrees() as f32))
    }

    /// The rotation from the head's frame to the image's. A missing roll counts as zero.
    pub fn rotation(self) -> Rotation3<f64> {
        let [yaw, pitch, roll] = self.turns();
        pitch * yaw * roll
    }

    /// The rotations by yaw, by pitch and by roll alone.
    pub fn turns(self) -> [Rotation3<f64>; 3] {
        [(Vector3::y_axis(), self.yaw), (Vector3::x_axis(), -self.pitch), (Vector3::z_axis(), self.roll.unwrap_or(0.0))]
            .map(|(axis, degrees)| Rotation3::from_axis_angle(&axis, f64::from(degrees).to_radians()))
    }

    /// The pose in the image mirrored left to right.
    pub fn mirrored(self) -> Self {
        Self { yaw: -self.yaw, pitch: self.pitch, roll: self.roll.map(|roll| -roll) }
    }

    /// The pose in the image turned clockwise. All three angles change.
    pub fn turned(self, degrees: f32) -> Self {
        Self::from_rotation(&(Self::new(0.0, 0.0, degrees).rotation() * self.rotation()))
    }

    pub fn after(self, Motion { tilt, turn, mirror }: Motion) -> Self {
        let tilted = Self { pitch: self.pitch + tilt.unwrap_or(0.0), ..self };
        let turned = turn.map_or(tilted, |turn| tilted.turned(turn));
        if mirror { turned.mirrored() } else { turned }
    }

    /// The pose that lies `share` of the way to `other`, along the shortest turn.
    pub fn towards(self, other: Self, share: f32) -> Self {
        let turned = self.rotation().try_slerp(&other.rotation(), share.into(), 1e-9);
        let turned = turned.map_or(self, |rotation| Self::from_rotation(&rotation));
        Self { roll: self.roll.and(turned.roll), ..turned }
    }

    /// The unit vector along which the face points. Facing the camera is `[0, 0, -1]`.
    pub fn direction(self) -> [f32; 3] {
        self.facing().cast::<f32>().into()
    }

    fn facing(self) -> Vector3<f64> {
        self.rotation() * -Vector3::z()
    }

    /// The angle of the rotation between two poses, in degrees. If one has no roll, that between their directions.
    pub fn geodesic(self, other: Self) -> f32 {
        let cosine = if self.roll.is_some() && other.roll.is_some() {
            (self.rotation().matrix().dot(other.rotation().matrix()) - 1.0) / 2.0
        } else {
            self.facing().dot(&other.facing())
        };
        cosine.clamp(-1.0, 1.0).acos().to_degrees() as f32
    }

    /// The largest of the angles, without its sign.
    pub fn largest_angle(self) -> f32 {
        self.yaw.abs().max(self.pitch.abs()).max(self.roll.unwrap_or(0.0).abs())
    }
}
