//! Recognises samples that are the frames of a video.

use anyhow::Result;
use engine_faces::Sample;
use engine_task::statistics::quantile;

use super::Part;
use super::copies::thumbnails;

/// Fewer images than this say too little about how alike neighbours are.
const LEAST_FRAMES: usize = 8;

/// The places of `part`'s samples in the order of time, if they are frames of video.
///
/// They are if a column or their names number them as frames, or if neighbours are far more alike than other pairs.
pub fn frame_order(part: &Part) -> Result<Option<Vec<usize>>> {
    let samples = Vec::from_iter(part.samples());
    let mut order = Vec::from_iter(0..samples.len());
    order.sort_by_cached_key(|&place| {
        let cell = |column| by_numbers(samples[place].column(column).unwrap_or_default());
        ["video", "sequence", "frame", "image"].map(cell)
    });
    let is_frame = |sample: &&Sample| {
        let file = sample.name.rsplit('/').next().unwrap_or_default().to_lowercase();
        file.contains("frame") || sample.column("frame").is_some_and(|frame| !frame.is_empty())
    };
    if samples.iter().all(is_frame) {
        return Ok(Some(order));
    }
    if samples.len() < LEAST_FRAMES || part.data.is_rendered() {
        return Ok(None);
    }
    let thumbnails = thumbnails(&part.data, &part.indices)?;
    let median_distance = |apart: usize| {
        let pairs = order.iter().zip(&order[apart..]);
        quantile(pairs.map(|(&a, &b)| thumbnails[a].distance(&thumbnails[b]).into()), 0.5).unwrap_or_default()
    };
    Ok((2.0 * median_distance(1) < median_distance(order.len() / 2)).then_some(order))
}

/// A key that sorts `9.png` before `10.png`.
fn by_numbers(text: &str) -> Vec<(usize, &[u8])> {
    let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run)).collect()
}
