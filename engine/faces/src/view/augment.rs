//! Augmented views of a sample. A view depends only on the seed, the sample's name and its own index.

use anyhow::{Context, Result, bail};
use image::RgbImage;
use nalgebra::{Matrix3, Rotation3, Unit, Vector3};

use super::depth_mesh::DepthMesh;
use super::patch::{Patch, Window};
use super::pixels::Pixels;
use crate::pose::MAX_ANGLE;
use crate::random::{Draw, Stream, stream};
use crate::{Augment, FaceBox, HeadPlace, Input, Pose, Region, Sample};

/// After this many turns that each took the label past its limit, the view stays upright.
const TURN_ATTEMPTS: usize = 10;

/// One sample, ready to give any of its views.
pub struct Views<'a> {
    augment: &'a Augment,
    input: &'a Input,
    sample: &'a Sample,
    frame: FaceBox,
    patch: Patch,
    /// Only where views may be tilted.
    mesh: Option<DepthMesh>,
}

impl Augment {
    /// Does the work that the views of a sample share. `image` is the sample's own.
    pub fn views_of<'a>(&'a self, input: &'a Input, image: &RgbImage, sample: &'a Sample) -> Result<Views<'a>> {
        let frame = input.frame(image, &sample.region).with_context(|| format!("cannot crop {}", sample.name))?;
        let diagonal = frame.width().hypot(frame.height());
        let reach = diagonal * self.scale[1] + 2.0 * (self.shift + self.lift) * frame.longer_side();
        let tilts = self.tilt_chance > 0.0 && self.tilt > 0.0;
        // The backdrop is foreshortened, so a tilted view sees more of it.
        let reach = if tilts { reach / self.tilt.to_radians().cos() } else { reach };
        let reach = FaceBox::around(frame.centre(), reach, reach);
        let mesh = if tilts { Some(DepthMesh::new(head_place(sample)?, sample.pose, &reach)) } else { None };
        Ok(Views { augment: self, input, sample, frame, patch: Patch::new(image, &reach, &frame, input.size), mesh })
    }
}

fn head_place(sample: &Sample) -> Result<HeadPlace> {
    let Region::Face(bounds, kind) = sample.region else {
        bail!(
            "cannot tilt {}, which has no face box\nhint: give the dataset boxes, or set `augment.tilt = 0`",
            sample.name
        );
    };
    Ok(sample.head.unwrap_or_else(|| HeadPlace::filling(&kind.to_landmarks(&bounds), sample.pose)))
}

impl Views<'_> {
    /// Writes a view to `out`, which holds [`Input::values`] numbers, and returns its label.
    pub fn write(&self, index: u32, out: &mut [f32]) -> Pose {
        let augment = self.augment;
        // A stream for each kind of transform, so that changing the settings of one leaves the others' draws alone.
        let draws = |kind: &str| stream(augment.seed, &format!("augment/{kind}/{index}"), &self.sample.name);

        let (size, upright) = (self.input.size, self.sample.pose);
        let mut random = draws("tilt");
        let mesh = self.mesh.as_ref().filter(|_| random.chance(augment.tilt_chance));
        let tilted = Pose { pitch: upright.pitch + random.within(augment.tilt), ..upright };
        let mesh = mesh.filter(|_| tilted.largest_angle() <= MAX_ANGLE);
        let (window, pose) = self.window(index, mesh.map_or(upright, |_| tilted), &mut draws("geometry"));
        let mut pixels = match mesh {
            Some(mesh) => {
                let motion = (tilted.rotation() * upright.rotation().inverse()).cast::<f32>();
                self.patch.gather(&mesh.sources(&motion, &window, size), size)
            }
            None => self.patch.sample(&window, size),
        };
        let mut colour = draws("colour");
        self.recolour(&mut pixels, &mut colour);
        let mut blur = draws("blur");
        if blur.chance(augment.blur_chance) {
            pixels.blur(augment.blur * blur.between(0.25, 1.0));
        }
        let mut erase = draws("erase");
        if erase.chance(augment.erase_chance) {
            let extent = [(); 2].map(|()| augment.erase * erase.between(0.3, 1.0));
            let corner = extent.map(|side| erase.between(0.0, 1.0 - side));
            pixels.fill(corner, extent, [(); 3].map(|()| erase.between(0.0, 256.0) as u8));
        }
        pixels.write(colour.factor(augment.gamma), self.input.normalize, out);
        pose
    }

    fn window(&self, index: u32, mut pose: Pose, random: &mut Stream) -> (Window, Pose) {
        let Self { augment, frame, .. } = self;
        let [x, y] = frame.centre();
        let centre = [
            x + random.within(augment.shift) * frame.width(),
            y + (random.within(augment.shift) - augment.lift) * frame.height(),
        ];
        let scale = random.factor(augment.scale);
        let mut window = Window::upright(&FaceBox::around(centre, frame.width() * scale, frame.height() * scale));

        if random.chance(augment.turn_chance) && augment.turn > 0.0 && pose.roll.is_some() {
            let mut turns = (0..TURN_ATTEMPTS).map(|_| random.within(augment.turn));
            if let Some(turn) = turns.find(|&turn| pose.turned(turn).largest_angle() <= MAX_ANGLE) {
                (window, pose) = (window.turned(turn), pose.turned(turn));
            }
        }
        if augment.mirror && index % 2 == 1 { (window.mirrored(), pose.mirrored()) } else { (window, pose) }
    }

    /// Hue, saturation, contrast, brightness and gain are all affine, so they take one pass together.
    fn recolour(&self, pixels: &mut Pixels, random: &mut Stream) {
        let augment = self.augment;
        let mut uniform = |[low, high]: [f32; 2]| random.between(low, high);
        let grey_axis = Unit::new_normalize(Vector3::repeat(1.0));
        let hue = Rotation3::from_axis_angle(&grey_axis, uniform([-augment.hue, augment.hue]).to_radians());
        let to_grey = Vector3::repeat(1.0) * Vector3::new(0.299, 0.587, 0.114).transpose();
        let saturation = to_grey + (Matrix3::identity() - to_grey) * uniform(augment.saturation);
        let contrast = uniform(augment.contrast);
        let offset = 127.5 * (1.0 - contrast) + 255.0 * uniform([-augment.brightness, augment.brightness]);
        let gain = Vector3::from_fn(|_, _| uniform(augment.gain));
        pixels.recolour(&(Matrix3::from_diagonal(&gain) * saturation * hue * contrast), &(gain * offset));
    }
}
