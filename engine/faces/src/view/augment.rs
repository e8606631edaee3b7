//! Augmented views of a sample. A view depends only on the seed, the sample's name and its own index.

use anyhow::{Context, Result, bail};
use engine_task::Motion;
use image::RgbImage;
use nalgebra::{Matrix3, Rotation3, Unit, Vector2, Vector3};
use serde::{Deserialize, Serialize};

use super::depth_mesh::{DepthMesh, Grid};
use super::occlusion::FaceInView;
use super::patch::{Axis, Patch, Window};
use super::pixels::Pixels;
use super::unusable::Unusable;
use crate::random::{Draw, Stream, stream};
use crate::{Augment, FaceBox, HeadPlace, Input, Pose, Region, Sample};

/// After this many turns that each took the label past its limit, the view stays upright.
const TURN_ATTEMPTS: usize = 10;

/// One sample, ready to give any of its views.
pub struct SampleViews<'a> {
    augment: &'a Augment,
    input: &'a Input,
    sample: &'a Sample,
    frame: FaceBox,
    patch: Patch<'a>,
    /// Only where views may be tilted.
    mesh: Option<DepthMesh<'a>>,
}

/// With the bytes that [`SampleViews::store`] wrote, all that a sample's views need of its image.
#[derive(Serialize, Deserialize)]
pub struct StoredPatch {
    frame: FaceBox,
    axes: [Axis; 2],
    grid: Option<Grid>,
    /// Where its bytes begin.
    start: usize,
}

impl Augment {
    /// Does the work that the views of a sample share. `image` is the sample's own.
    pub fn views_of<'a>(&'a self, input: &'a Input, image: &RgbImage, sample: &'a Sample) -> Result<SampleViews<'a>> {
        let frame = input.frame(image, &sample.region).with_context(|| format!("cannot crop {}", sample.name))?;
        let diagonal = frame.width().hypot(frame.height());
        let [scale, shift, tilt] = self.reach();
        // The backdrop is foreshortened, so a tilted view sees more of it.
        let reach = (diagonal * scale + 2.0 * shift * frame.longer_side()) / tilt.to_radians().cos();
        let reach = FaceBox::around(frame.centre(), reach, reach);
        let mesh = sample
            .pose()
            .filter(|_| tilt > 0.0)
            .map(|pose| anyhow::Ok(DepthMesh::new(head_place(sample, pose)?, pose, &reach, input.size)));
        let mesh = mesh.transpose()?;
        Ok(SampleViews {
            augment: self,
            input,
            sample,
            frame,
            patch: Patch::new(image, &sample.region, &reach, &frame, input.size),
            mesh,
        })
    }

    /// [`Self::views_of`] without the image. The patch must have been stored with settings of the same reach.
    pub fn views_of_stored<'a>(
        &'a self,
        input: &'a Input,
        sample: &'a Sample,
        (stored, bytes): (&StoredPatch, &'a [u8]),
    ) -> SampleViews<'a> {
        let StoredPatch { frame, axes: [columns, rows], grid, start } = *stored;
        let (pixels, rest) = bytes[start..].as_chunks().0.split_at(columns.padded() * rows.padded());
        // Reading each cache line in order is far faster than waiting for them one by one in a turned view.
        std::hint::black_box(pixels.iter().step_by(16).fold(0, |any: u8, pixel: &[u8; 4]| any | pixel[0]));
        let mesh = grid.map(|grid| DepthMesh { grid, depths: bytemuck::cast_slice(&rest[..grid.side.pow(2)]).into() });
        SampleViews { augment: self, input, sample, frame, patch: Patch { columns, rows, pixels: pixels.into() }, mesh }
    }

    /// The settings that decide how much of an image its views can show.
    pub fn reach(&self) -> [f32; 3] {
        [self.scale[1], self.shift + self.lift, if self.tilt_chance > 0.0 { self.tilt } else { 0.0 }]
    }

    /// What each view of a sample does that its label must follow.
    pub fn motions(&self, sample: &Sample) -> Vec<Motion> {
        (0..self.views).map(|index| self.geometry(sample, index.into()).motion).collect()
    }

    /// A stream for each kind of transform, so that changing the settings of one leaves the others' draws alone.
    fn draws(&self, kind: &str, sample: &Sample, index: u64) -> Stream {
        stream(self.seed, &format!("augment/{kind}/{index}"), &sample.name)
    }

    fn geometry(&self, sample: &Sample, index: u64) -> Geometry {
        let is_usable = |motion| sample.pose().is_none_or(|pose| pose.after(motion).largest_angle() <= Pose::MAX_ANGLE);
        let mut motion = Motion::default();
        if self.tilt_chance > 0.0 && self.tilt > 0.0 {
            let mut random = self.draws("tilt", sample, index);
            let tilt = random.chance(self.tilt_chance).then(|| random.within(self.tilt));
            motion.tilt = tilt.filter(|_| is_usable(Motion { tilt, ..motion }));
        }
        let mut random = self.draws("geometry", sample, index);
        let (shift, scale) =
            ([random.within(self.shift), random.within(self.shift) - self.lift], random.factor(self.scale));
        // A turn changes all three angles, which cannot be worked out without the roll.
        if random.chance(self.turn_chance) && self.turn > 0.0 && sample.pose().is_none_or(|pose| pose.roll.is_some()) {
            let mut turns = (0..TURN_ATTEMPTS).map(|_| random.within(self.turn));
            motion.turn = turns.find(|&turn| is_usable(Motion { turn: Some(turn), ..motion }));
        }
        Geometry { shift, scale, motion: Motion { mirror: self.mirror && index % 2 == 1, ..motion } }
    }
}

/// Where a view lies on its image.
struct Geometry {
    /// As shares of the crop's sides.
    shift: [f32; 2],
    scale: f32,
    motion: Motion,
}

fn head_place(sample: &Sample, pose: Pose) -> Result<HeadPlace> {
    let Region::Face(bounds, kind) = sample.region else {
        bail!(
            "cannot tilt {}, which has no face box\nhint: give the dataset boxes, or set `augment.tilt = 0`",
            sample.name
        );
    };
    Ok(sample.head.unwrap_or_else(|| HeadPlace::filling(&kind.to_landmarks(&bounds), pose)))
}

impl SampleViews<'_> {
    /// Appends the patch to `bytes`.
    pub fn store(&self, bytes: &mut Vec<u8>) -> StoredPatch {
        let (start, Patch { columns, rows, pixels }) = (bytes.len(), &self.patch);
        bytes.extend_from_slice(pixels.as_flattened());
        self.mesh.iter().for_each(|mesh| bytes.extend_from_slice(bytemuck::cast_slice(&mesh.depths)));
        StoredPatch {
            frame: self.frame,
            axes: [*columns, *rows],
            grid: self.mesh.as_ref().map(|mesh| mesh.grid),
            start,
        }
    }

    /// Writes a view to `out`, which holds [`Input::values`] numbers, and gives what its label must follow.
    pub fn write(&self, index: u64, out: &mut [f32]) -> Motion {
        let (augment, size) = (self.augment, self.input.size);
        let draws = |kind: &str| augment.draws(kind, self.sample, index);
        let mut geometry = augment.geometry(self.sample, index);
        let unusable = augment.unusable.then(|| Unusable::draw(self.sample.pose(), &mut draws("unusable")));
        if let Some(place) = unusable.and_then(|unusable| unusable.place(&mut draws("unusable place"))) {
            (geometry.shift, geometry.scale) = place;
        }
        let (window, tilt) = (self.window(&geometry), geometry.motion.tilt);
        let mut pixels = match self.mesh.as_ref().zip(self.sample.pose()).filter(|_| tilt.is_some()) {
            Some((mesh, upright)) => {
                let nod = upright.after(Motion { tilt, ..Motion::default() }).rotation() * upright.rotation().inverse();
                self.patch.gather(&mesh.sources(&nod.cast::<f32>(), &window, size), size)
            }
            None => self.patch.sample(&window, size),
        };
        let face = self.face_in(&window, geometry.motion);
        let occlusions: [(_, _, fn(&_, &mut _, &mut _)); 3] = [
            ("mask", augment.mask_chance, FaceInView::paint_mask),
            ("hand", augment.hand_chance, FaceInView::paint_hand),
            ("cut", augment.cut_chance, FaceInView::cut),
        ];
        for (kind, chance, occlude) in occlusions {
            let mut random = draws(kind);
            if random.chance(chance) {
                occlude(&face, &mut pixels, &mut random);
            }
        }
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
        if let Some(unusable) = unusable {
            unusable.paint(&mut pixels, &mut draws("unusable paint"));
        }
        pixels.write(colour.factor(augment.gamma), self.input.normalize, out);
        geometry.motion
    }

    fn face_in(&self, window: &Window, motion: Motion) -> FaceInView {
        let face = match self.sample.region {
            Region::Face(bounds, kind) => kind.to_landmarks(&bounds),
            _ => {
                let side = self.frame.width() / (1.0 + 2.0 * self.input.margin);
                FaceBox::around(self.frame.centre(), side, side)
            }
        };
        let (to_view, [x, y]) = (window.to_view(self.input.size), face.centre());
        let [centre, right, below] =
            [[x, y], [face.x1, y], [x, face.y1]].map(|[x, y]| to_view([x, y, 0.0].into()).xy());
        let extent = 2.0 * Vector2::new((right - centre).norm(), (below - centre).norm());
        let turn = motion.turn.unwrap_or(0.0);
        FaceInView { centre, extent, turn: if motion.mirror { -turn } else { turn } }
    }

    fn window(&self, &Geometry { shift, scale, motion }: &Geometry) -> Window {
        let ([x, y], width, height) = (self.frame.centre(), self.frame.width(), self.frame.height());
        let centre = [x + shift[0] * width, y + shift[1] * height];
        let window = Window::upright(&FaceBox::around(centre, width * scale, height * scale));
        let window = if let Some(turn) = motion.turn { window.turned(turn) } else { window };
        if motion.mirror { window.mirrored() } else { window }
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
