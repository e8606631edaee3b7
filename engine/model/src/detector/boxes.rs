//! The boxes that pass between MTCNN's networks.

use engine_faces::FaceBox;

#[derive(Clone, Copy)]
pub(super) struct ScoredBox {
    /// Its place in the network's output.
    pub index: usize,
    pub bounds: FaceBox,
    pub score: f32,
    /// How the network would move each side, as a share of the box's size.
    offsets: [f32; 4],
}

impl ScoredBox {
    /// The box moved by its offsets. The later networks count a box's size with one `extra` pixel.
    pub fn corrected(&self, extra: f32) -> FaceBox {
        let size = [self.bounds.width() + extra, self.bounds.height() + extra];
        let sides: [f32; 4] = self.bounds.into();
        FaceBox::from(std::array::from_fn(|side| sides[side] + self.offsets[side] * size[side % 2]))
    }
}

/// The outputs whose probability of being a face reaches `threshold`.
pub(super) fn scored(
    logits: &[f32],
    offsets: &[f32],
    threshold: f32,
    bounds: impl Fn(usize) -> FaceBox,
) -> Vec<ScoredBox> {
    let least_odds = (threshold / (1.0 - threshold)).ln();
    let outputs = logits.as_chunks().0.iter().zip(offsets.as_chunks().0).enumerate();
    let candidates = outputs.filter_map(|(index, (&[background, face], &offsets))| {
        let odds = face - background;
        (odds >= least_odds).then(|| ScoredBox {
            index,
            bounds: bounds(index),
            score: 1.0 / (1.0 + (-odds).exp()),
            offsets,
        })
    });
    candidates.collect()
}

/// Non-maximum suppression: keeps each candidate that overlaps no better one that was kept.
pub(super) fn suppress(
    mut candidates: Vec<ScoredBox>,
    overlap: impl Fn(&ScoredBox, &ScoredBox) -> bool,
) -> Vec<ScoredBox> {
    candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
    let mut kept = Vec::new();
    for candidate in candidates {
        if !kept.iter().any(|better| overlap(better, &candidate)) {
            kept.push(candidate);
        }
    }
    kept
}

/// How much of the smaller box the other covers, with the last row and column counted in.
pub(super) fn share_of_smaller(a: &FaceBox, b: &FaceBox) -> f32 {
    let area = |bounds: &FaceBox| FaceBox { x1: bounds.x1 + 1.0, y1: bounds.y1 + 1.0, ..*bounds }.area();
    area(&a.intersection(b)) / area(a).min(area(b))
}
