//! What a model file says of the data that it learnt from.

use std::sync::Arc;

use engine_faces::Region;
use engine_model::file::TrainingData;
use engine_runtime::collections::group;
use engine_task::Task;

use super::Part;

pub fn training_data(parts: &[Arc<Part>]) -> Vec<TrainingData> {
    let of_dataset = |(name, parts): (&str, Vec<&Arc<Part>>)| TrainingData {
        dataset: name.to_owned(),
        images: parts.iter().map(|part| part.labelled()).sum(),
        rendered: parts[0].data.is_rendered(),
        has_roll: parts.iter().any(|part| part.has_roll()),
        labelled_by_teacher: parts[0].data.is_taught,
        sample_of_images: TrainingData::sample(parts.iter().flat_map(|part| part.images()).map(|(image, _)| image)),
    };
    group(parts, |&part| part.data.name()).into_iter().map(of_dataset).collect()
}

/// Whether a model that trains on `parts` takes whole images, and so needs no detector.
pub fn are_whole_images(task: &Task, parts: &[Arc<Part>]) -> bool {
    !matches!(task, Task::Pose { .. })
        && parts.iter().flat_map(|part| part.samples()).all(|sample| sample.region == Region::WholeImage)
}
