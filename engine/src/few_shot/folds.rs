//! Holding images out of an adaptation, to judge it on images that it has not seen.

/// The most parts that are held out in turn.
const MAX_FOLDS: usize = 10;
/// Frames left out between support and query: a second of video, or a tenth of a short one.
const MAX_GAP: usize = 30;

/// How many frames must lie between an image that a model adapts to and one that it is judged on.
pub(super) fn gap(frames: usize) -> usize {
    (frames / 10).clamp(1, MAX_GAP)
}

/// For each fold, the places in `chosen` of the images to adapt to, and of those to judge on.
///
/// `video` has all of the person's images in the order of time, if they are frames. A fold is then a stretch of time,
/// and the frames next to it are on neither side. A fold that leaves nothing to adapt to is dropped.
pub fn held_out_folds(chosen: &[usize], video: Option<&[usize]>) -> Vec<[Vec<usize>; 2]> {
    let (count, places) = (chosen.len().min(MAX_FOLDS), || 0..chosen.len());
    let folds: Vec<[Vec<usize>; 2]> = match video {
        None => (0..count).map(|fold| places().partition(|place| place % count != fold).into()).collect(),
        Some(order) => {
            let place_of = |image: &usize| chosen.iter().position(|own| own == image);
            let frames =
                Vec::from_iter(order.iter().enumerate().filter_map(|(time, image)| Some((time, place_of(image)?))));
            let fold = |fold: usize| {
                let asked = &frames[fold * frames.len() / count..(fold + 1) * frames.len() / count];
                let is_apart = |time: usize| asked.iter().all(|(other, _)| time.abs_diff(*other) > gap(order.len()));
                let known = frames.iter().filter(|(time, _)| is_apart(*time));
                [known.map(|(_, place)| *place).collect(), asked.iter().map(|(_, place)| *place).collect()]
            };
            (0..count).map(fold).collect()
        }
    };
    folds.into_iter().filter(|[known, _]| !known.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_frame_is_judged_once_and_never_beside_one_that_was_adapted_to() {
        let order = Vec::from_iter((0..100).rev());
        for chosen in [Vec::from_iter(0..100), vec![70, 3, 4, 30, 99]] {
            let folds = held_out_folds(&chosen, Some(&order));
            let mut judged = Vec::from_iter(folds.iter().flat_map(|[_, asked]| asked.clone()));
            judged.sort_unstable();
            assert_eq!(judged, Vec::from_iter(0..chosen.len()));
            for [known, asked] in folds {
                assert!(known.iter().all(|&a| asked.iter().all(|&b| chosen[a].abs_diff(chosen[b]) > 10)));
            }
        }
        assert!(held_out_folds(&[5, 6], Some(&order)).is_empty());
    }

    #[test]
    fn photos_are_each_judged_by_all_others() {
        assert_eq!(held_out_folds(&[5, 6], None), [[vec![1], vec![0]], [vec![0], vec![1]]]);
        assert!(held_out_folds(&[5], None).is_empty());
    }
}
