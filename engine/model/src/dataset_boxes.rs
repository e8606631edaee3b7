//! Face boxes from the detector, for datasets that have none or ask for them.

use anyhow::{Result, ensure};
use engine_faces::{BoxKind, Dataset, FaceBox, NO_FACE, Region, Source};
use engine_runtime::progress::Progress;
use rayon::prelude::*;

use super::{Detection, Detector};

/// A detection that overlaps the labelled box less than this is somebody else's face.
const LEAST_OVERLAP: f32 = 0.2;

/// Gives a box to each sample that waits for one. Those whose face is missed are skipped as [`NO_FACE`].
pub fn detect_boxes(source: &Source, mut dataset: Dataset, detector: &Detector) -> Result<Dataset> {
    let is_waiting = |region: &Region| matches!(region, Region::Undetected(_));
    let waiting = dataset.samples.iter().filter(|sample| is_waiting(&sample.region)).count();
    let progress = Progress::new("finding faces", waiting as u64);
    progress.advance(0);
    dataset.samples.par_iter_mut().try_for_each(|sample| -> Result<()> {
        let Region::Undetected(labelled) = sample.region else { return Ok(()) };
        if let Some(bounds) = choose(&detector.detect(&source.load(sample)?)?, labelled) {
            sample.region = Region::Face(bounds, BoxKind::Detector);
        }
        progress.advance(1);
        Ok(())
    })?;
    dataset.keep(|sample| !is_waiting(&sample.region), NO_FACE);
    ensure!(
        !dataset.samples.is_empty(),
        "{NO_FACE} in any of the {waiting} images\nhint: if they are ready-made crops, set boxes = \"image\""
    );
    Ok(dataset)
}

/// The face at the labelled box, or without one the largest.
fn choose(faces: &[Detection], labelled: Option<FaceBox>) -> Option<FaceBox> {
    let mut boxes = faces.iter().map(|face| face.bounds);
    let Some(labelled) = labelled else { return boxes.next() };
    let best = boxes.max_by(|a, b| a.iou(&labelled).total_cmp(&b.iou(&labelled)));
    best.filter(|best| best.iou(&labelled) >= LEAST_OVERLAP)
}
