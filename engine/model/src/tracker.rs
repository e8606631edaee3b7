//! Follows faces through the frames of a video.

use std::borrow::Borrow;
use std::collections::HashMap;

use anyhow::{Result, ensure};
use engine_faces::{FaceBox, RgbImage};
use engine_task::Answer;
use rayon::prelude::*;

use super::detector::mean_side;
use super::{Detection, Detector, Estimator, Face, Prediction};

/// Boxes of two frames that overlap this much may be one face.
const SAME_FACE: f32 = 0.2;
/// A face that is back within this many frames keeps its number.
const PATIENCE: u32 = 15;
/// O-Net needs less to keep a face that it saw in the frame before than to accept a new one.
const KEEP_THRESHOLD: f32 = 0.5;
/// One in this many frames is searched in full, which is the most that a new face has to wait.
const SEARCH_INTERVAL: usize = 5;

/// Gives the faces of one video their track numbers and, if asked, smooths their answers.
pub struct Tracker<'a> {
    detector: &'a Detector,
    estimator: &'a Estimator,
    smoothing: f32,
    search_interval: usize,
    /// Frames until the next one that is due for a search.
    until_search: usize,
    /// Of the frame before.
    size: (u32, u32),
    tracks: Tracks,
    /// The smoothed answers in the frame before, by track.
    previous: HashMap<u32, Answer>,
}

impl<'a> Tracker<'a> {
    /// `smoothing` is the weight of a face's answer in the frame before: 0 for none, and below 1.
    pub fn new(detector: &'a Detector, estimator: &'a Estimator, smoothing: f32) -> Result<Self> {
        ensure!((0.0..1.0).contains(&smoothing), "the smoothing is {smoothing}, but must be at least 0 and below 1");
        Ok(Self {
            detector,
            estimator,
            smoothing,
            search_interval: SEARCH_INTERVAL,
            until_search: 0,
            size: (0, 0),
            tracks: Tracks::default(),
            previous: HashMap::new(),
        })
    }

    /// For frames that may have nothing to do with each other.
    pub fn searching_every_frame(self) -> Self {
        Self { search_interval: 1, ..self }
    }

    /// Takes note of frames that were dropped before the next one.
    pub fn skip(&mut self, frames: usize) -> &mut Self {
        self.until_search = self.until_search.saturating_sub(frames);
        self
    }

    /// [`Self::predict`], for a pose model.
    pub fn follow(&mut self, frames: &[impl Borrow<RgbImage> + Sync]) -> Result<Vec<Vec<Face>>> {
        self.predict(frames)?.into_iter().map(|faces| faces.into_iter().map(Face::try_from).collect()).collect()
    }

    /// The faces in each of the video's next frames. Several frames at once are faster, and give the same faces.
    ///
    /// Every fifth frame is searched for faces from 40 pixels, or from a twenty-fifth of its mean side if that is more.
    /// In between, the known faces are followed, and a frame is searched only if there are none or one is lost.
    pub fn predict(&mut self, frames: &[impl Borrow<RgbImage> + Sync]) -> Result<Vec<Vec<Prediction>>> {
        let is_due = Vec::from_iter(frames.iter().map(|_| {
            let is_due = self.until_search == 0;
            self.until_search = if is_due { self.search_interval } else { self.until_search } - 1;
            is_due
        }));
        let search = |(frame, is_due): (&RgbImage, bool)| is_due.then(|| self.search(frame)).transpose();
        let searched = frames.par_iter().map(Borrow::borrow).zip(is_due).map(search).collect::<Result<Vec<_>>>()?;

        let (mut found, mut numbers) = (Vec::new(), Vec::new());
        for (frame, searched) in frames.iter().zip(searched) {
            let detections = self.detect(frame.borrow(), searched)?;
            numbers.push(self.tracks.assign(&Vec::from_iter(detections.iter().map(|face| face.bounds))));
            found.push(detections);
        }

        let estimate = |(frame, detections): (&RgbImage, &Vec<_>)| self.estimator.predict_at(frame.into(), detections);
        let mut faces = frames.par_iter().map(Borrow::borrow).zip(&found).map(estimate).collect::<Result<Vec<_>>>()?;
        for (faces, numbers) in faces.iter_mut().zip(numbers) {
            let previous = std::mem::take(&mut self.previous);
            for (face, number) in faces.iter_mut().zip(numbers) {
                if let Some(before) = previous.get(&number).filter(|_| self.smoothing > 0.0) {
                    face.answer = self.estimator.task().between(&face.answer, before, self.smoothing);
                }
                face.track = Some(number);
                self.previous.insert(number, face.answer.clone());
            }
            faces.sort_by_key(|face| face.track);
        }
        Ok(faces)
    }

    fn search(&self, frame: &RgbImage) -> Result<Vec<Detection>> {
        self.detector.detect_from(frame.into(), 40.max(mean_side(frame.into()) as u32 / 25))
    }

    /// The faces of the next frame, given those of its search if it has had one.
    fn detect(&mut self, frame: &RgbImage, searched: Option<Vec<Detection>>) -> Result<Vec<Detection>> {
        let (before, after) = (std::mem::replace(&mut self.size, frame.dimensions()), frame.dimensions());
        if before != after {
            self.tracks.stretch([after.0 as f32 / before.0 as f32, after.1 as f32 / before.1 as f32]);
        }
        let missing = self.tracks.lost(searched.as_deref().unwrap_or_default());
        let confirm = |place| self.detector.confirm(frame, place, KEEP_THRESHOLD);
        let followed = missing.par_iter().map(confirm).collect::<Result<Vec<_>>>()?;
        let mut faces = match searched {
            Some(faces) => faces,
            None if before != after || followed.is_empty() || followed.contains(&None) => self.search(frame)?,
            None => Vec::new(),
        };
        for face in followed.into_iter().flatten() {
            if !is_among(&face.bounds, &faces) {
                faces.push(face);
            }
        }
        Ok(faces)
    }
}

fn is_among(bounds: &FaceBox, detections: &[Detection]) -> bool {
    detections.iter().any(|face| face.bounds.iou(bounds) >= SAME_FACE)
}

struct Track {
    number: u32,
    bounds: FaceBox,
    frames_unseen: u32,
}

#[derive(Default)]
struct Tracks {
    open: Vec<Track>,
    last_number: u32,
}

impl Tracks {
    /// Where the frame before had faces that this one's `detections` lack.
    fn lost(&self, detections: &[Detection]) -> Vec<FaceBox> {
        let just_seen = self.open.iter().filter(|track| track.frames_unseen == 0).map(|track| track.bounds);
        just_seen.filter(|bounds| !is_among(bounds, detections)).collect()
    }

    /// Moves the boxes along when the frames change their size.
    fn stretch(&mut self, factors: [f32; 2]) {
        for Track { bounds, .. } in &mut self.open {
            let corners = <[f32; 4]>::from(*bounds);
            *bounds = std::array::from_fn(|corner| corners[corner] * factors[corner % 2]).into();
        }
    }

    /// Moves on by one frame, and gives the track number of each of its faces. The best overlaps are paired first.
    fn assign(&mut self, faces: &[FaceBox]) -> Vec<u32> {
        let mut pairs = Vec::new();
        for (index, track) in self.open.iter_mut().enumerate() {
            track.frames_unseen += 1;
            pairs.extend(faces.iter().enumerate().map(|(face, bounds)| (bounds.iou(&track.bounds), index, face)));
        }
        pairs.retain(|&(overlap, ..)| overlap >= SAME_FACE);
        pairs.sort_by(|a, b| b.0.total_cmp(&a.0));

        let mut numbers = vec![None; faces.len()];
        for (_, track, face) in pairs {
            let track = &mut self.open[track];
            if track.frames_unseen > 0 && numbers[face].is_none() {
                (track.bounds, track.frames_unseen, numbers[face]) = (faces[face], 0, Some(track.number));
            }
        }
        self.open.retain(|track| track.frames_unseen <= PATIENCE);
        numbers.into_iter().zip(faces).map(|(number, &bounds)| number.unwrap_or_else(|| self.start(bounds))).collect()
    }

    fn start(&mut self, bounds: FaceBox) -> u32 {
        self.last_number += 1;
        self.open.push(Track { number: self.last_number, bounds, frames_unseen: 0 });
        self.last_number
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(x: f32) -> FaceBox {
        FaceBox::around([x, 100.0], 60.0, 80.0)
    }

    #[test]
    fn numbers_follow_the_faces_and_not_their_order() {
        let mut tracks = Tracks::default();
        assert_eq!(tracks.assign(&[at(100.0), at(140.0)]), [1, 2]);
        assert_eq!(tracks.assign(&[at(400.0), at(135.0), at(108.0)]), [3, 2, 1]);
    }

    #[test]
    fn a_face_keeps_its_number_over_a_short_gap_only() {
        for (gap, number) in [(PATIENCE, 1), (PATIENCE + 1, 2)] {
            let mut tracks = Tracks::default();
            tracks.assign(&[at(100.0)]);
            for _ in 0..gap {
                tracks.assign(&[]);
            }
            assert_eq!(tracks.assign(&[at(105.0)]), [number]);
        }
    }
}
