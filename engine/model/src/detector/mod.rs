//! The MTCNN face detector (Zhang et al. 2016), with facenet-pytorch's weights, thresholds and rounding.
//!
//! P-Net proposes boxes on a pyramid of the image, R-Net weeds them out, and O-Net settles each box and its landmarks.

mod boxes;
mod edges;
mod networks;
mod sums;
mod weights;

use std::path::Path;

use anyhow::{Result, ensure};
use engine_faces::{FaceBox, ImageRef};
use engine_nn::Device;
use engine_runtime::key::Key;
use rayon::prelude::*;

use self::boxes::{ScoredBox, suppress};
use self::networks::{Networks, OUTPUT_SIDE, PROPOSAL_SIDE, PROPOSAL_STRIDE, REFINE_SIDE};
use self::sums::SumTable;

const PROPOSAL_THRESHOLD: f32 = 0.6;
const REFINE_THRESHOLD: f32 = 0.7;
const OUTPUT_THRESHOLD: f32 = 0.7;
/// The scale of each level of the pyramid over that of the one before.
const PYRAMID_STEP: f64 = 0.709;
/// The most pixels that P-Net runs on at once, which bounds its memory.
const MAX_LEVEL_PIXELS: f64 = 6e6;
/// A large image is shrunk first, while its smallest faces keep this many pixels.
const SHRUNKEN_FACE: u32 = 40;
/// No face fills an image that is more times as long as it is wide.
const MAX_ASPECT: u32 = 8;

/// A face that the detector found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Detection {
    /// From the hairline to the chin. It may reach past the image's edge.
    pub bounds: FaceBox,
    /// The probability that it is a face.
    pub score: f32,
    /// The eyes, the nose and the corners of the mouth, each pair from the image's left to its right.
    pub landmarks: [[f32; 2]; 5],
}

/// Finds faces. Threads may share it.
pub struct Detector {
    networks: Networks,
    min_face: Option<u32>,
    key: Key,
}

impl Detector {
    /// Loads the weights from the facenet-pytorch wheel, or from a folder with `pnet.pt`, `rnet.pt` and `onet.pt`.
    pub fn load(weights: impl AsRef<Path>) -> Result<Self> {
        // These networks are too small to gain from a GPU, and boxes should not depend on whether there is one.
        let device = &Device::open("cpu")?[0];
        let weights = weights::read(weights.as_ref())?;
        let hashes = weights.iter().flatten().map(|(_, tensor)| blake3::hash(bytemuck::cast_slice(&tensor.data)));
        let key = Key::of(&(device.numerics(), Vec::from_iter(hashes.map(|hash| hash.to_string()))));
        Ok(Self { networks: Networks::new(&weights, device)?, min_face: None, key })
    }

    /// The hash of the weights and the numerics, under which its boxes may be cached.
    pub fn key(&self) -> Key {
        self.key
    }

    /// Loads the weights that `ENGINE_DETECTOR` names, or else those in the cache, which pip fetches on first use.
    ///
    /// Without a `cache_dir`, the cache is `engine` in the user's cache folder.
    pub fn fetch(cache_dir: Option<&Path>) -> Result<Self> {
        Self::load(weights::locate(cache_dir)?)
    }

    /// [`Self::load`] if there are `weights`, and else [`Self::fetch`].
    pub fn open(weights: Option<&Path>, cache_dir: Option<&Path>) -> Result<Self> {
        weights.map_or_else(|| Self::fetch(cache_dir), Self::load)
    }

    /// Sets the side of the smallest face that is looked for. Twice the side takes about a quarter of the time.
    pub fn with_min_face(self, pixels: Option<u32>) -> Self {
        Self { min_face: pixels, ..self }
    }

    /// Every face in the image, the largest first. Unless told otherwise, it looks for faces from 20 pixels, and in an
    /// image of over a megapixel from a fiftieth of its mean side.
    pub fn detect<'a>(&self, image: impl Into<ImageRef<'a>>) -> Result<Vec<Detection>> {
        let image = image.into();
        self.detect_from(image, 20.max(mean_side(image) as u32 / 50))
    }

    /// As [`Detector::detect`], with another default for the smallest face.
    pub(super) fn detect_from(&self, image: ImageRef, default_min_face: u32) -> Result<Vec<Detection>> {
        let min_face = self.min_face.unwrap_or(default_min_face);
        let least = (PROPOSAL_SIDE as f64 * (mean_side(image) / MAX_LEVEL_PIXELS.sqrt()).max(1.0)).ceil() as u32;
        ensure!(
            min_face >= least,
            "in an image of {} x {} pixels, the smallest face that can be looked for has {least} pixels, not {min_face}",
            image.width(),
            image.height()
        );
        if image.width().min(image.height()) < min_face {
            return Ok(Vec::new());
        }
        let shrink = (min_face / SHRUNKEN_FACE).max(1);
        let table = SumTable::new(image, shrink as usize);
        let proposed = self.propose(&table, f64::from(min_face) / f64::from(shrink))?;
        let refined = self.refine(&table, proposed)?;
        let mut faces = self.settle(&table, refined, OUTPUT_THRESHOLD)?;
        if image.width().max(image.height()) / MAX_ASPECT <= image.width().min(image.height()) {
            self.add_filling_faces(&table, &mut faces)?;
        }
        faces.sort_by(|a, b| b.bounds.area().total_cmp(&a.bounds.area()));
        Ok(faces)
    }

    fn propose(&self, table: &SumTable, min_face: f64) -> Result<Vec<FaceBox>> {
        let shorter_side = table.width().min(table.height()) as f64;
        let scales = std::iter::successors(Some(PROPOSAL_SIDE as f64 / min_face), |scale| Some(scale * PYRAMID_STEP));
        let scales: Vec<f64> = scales.take_while(|scale| shorter_side * scale >= PROPOSAL_SIDE as f64).collect();
        let levels = scales.par_iter().map(|&scale| self.propose_at(table, scale)).collect::<Result<Vec<_>>>()?;
        let kept = suppress(levels.concat(), |a, b| a.bounds.iou(&b.bounds) > 0.7);
        Ok(kept.iter().map(|candidate| candidate.corrected(0.0)).collect())
    }

    fn propose_at(&self, table: &SumTable, scale: f64) -> Result<Vec<ScoredBox>> {
        let size = [table.height(), table.width()].map(|side| (side as f64 * scale + 1.0) as usize);
        let mut level = vec![0.0; size[0] * size[1] * 3];
        table.resample(&[0..table.height(), 0..table.width()], size, &mut level);
        let outputs = self.networks.proposal.run_sized(&level, size)?;
        let ((shape, logits), (_, offsets)) = (&outputs[0], &outputs[1]);
        let candidates = boxes::scored(logits, offsets, PROPOSAL_THRESHOLD, |position| {
            let [x, y] = [position % shape.width, position / shape.width].map(|cell| cell * PROPOSAL_STRIDE);
            [x + 1, y + 1, x + PROPOSAL_SIDE, y + PROPOSAL_SIDE].map(|at| (at as f32 / scale as f32).floor()).into()
        });
        Ok(suppress(candidates, |a, b| a.bounds.iou(&b.bounds) > 0.5))
    }

    fn refine(&self, table: &SumTable, places: Vec<FaceBox>) -> Result<Vec<FaceBox>> {
        let (places, crops) = table.square_crops(places, REFINE_SIDE);
        let outputs = self.networks.refine.run(&crops)?;
        let candidates = boxes::scored(&outputs[0], &outputs[1], REFINE_THRESHOLD, |index| places[index]);
        let kept = suppress(candidates, |a, b| a.bounds.iou(&b.bounds) > 0.7);
        Ok(kept.iter().map(|candidate| candidate.corrected(1.0)).collect())
    }

    fn settle(&self, table: &SumTable, places: Vec<FaceBox>, threshold: f32) -> Result<Vec<Detection>> {
        let (places, crops) = table.square_crops(places, OUTPUT_SIDE);
        let outputs = self.networks.output.run(&crops)?;
        let mut candidates = boxes::scored(&outputs[0], &outputs[1], threshold, |index| places[index]);
        candidates.iter_mut().for_each(|candidate| candidate.bounds = candidate.corrected(1.0));
        let kept = suppress(candidates, |a, b| boxes::share_of_smaller(&a.bounds, &b.bounds) > 0.7);

        let shrink = table.shrink() as f32;
        let detection = |ScoredBox { index, bounds, score, .. }| {
            let (place, shares) = (places[index], &outputs[2][index * 10..]);
            let side = place.width() + 1.0;
            let landmark = |i: usize| [place.x0 - 1.0 + side * shares[i], place.y0 - 1.0 + side * shares[5 + i]];
            Detection {
                bounds: <[f32; 4]>::from(bounds).map(|at| at * shrink).into(),
                score,
                landmarks: std::array::from_fn(|i| landmark(i).map(|at| at * shrink)),
            }
        };
        let is_on_image = |candidate: &ScoredBox| candidate.bounds.intersection(&table.bounds()).is_valid();
        Ok(kept.into_iter().filter(is_on_image).map(detection).collect())
    }
}

/// The side of a square with as many pixels.
pub(super) fn mean_side(image: ImageRef) -> f64 {
    (f64::from(image.width()) * f64::from(image.height())).sqrt()
}
