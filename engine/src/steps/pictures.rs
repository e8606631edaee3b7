//! The report's pictures. They are drawn here because a report is made from the result folder alone.

use std::io::Cursor;

use anyhow::Result;
use engine_faces::{Input, Pose, Sample, draw};
use engine_nn::network::Shape;
use engine_task::{Answer, Label, Task};
use image::imageops::{self, FilterType};
use image::{ImageFormat, Rgb, RgbImage};
use rayon::prelude::*;

use super::adaptation::ExampleTask;
use super::context::Context;
use super::features::FeatureSet;
use crate::data::Part;
use crate::results::PictureRow;

const SIDE: u32 = 128;
const WORST_IMAGES: usize = 12;
const MAX_SUPPORT_SHOWN: usize = 25;
const CHANNELS_SHOWN: usize = 4;

/// The most frontal image of `part`, and its features in `set`.
pub fn activations(
    layer: &str,
    part: &Part,
    set: &FeatureSet,
    input: Input,
    context: &Context,
) -> Result<Vec<PictureRow>> {
    let (index, sample) = most_frontal(part);
    let (shape, map) = context.whole_map(set, index)?;
    let mut pictures = vec![("input".to_owned(), crop(part, sample, input)?)];
    pictures.extend(heat_maps(&map, shape));
    pictures.into_iter().map(|(label, picture)| row("activation", layer, label, &picture)).collect()
}

/// The support and the query images of a few-shot task.
pub(super) fn task(task: &ExampleTask, part: &Part, input: Input) -> Result<Vec<PictureRow>> {
    let (samples, title) = (Vec::from_iter(part.samples()), task.title());
    let support = task.support.iter().take(MAX_SUPPORT_SHOWN).map(|&image| {
        let sample = samples[image];
        row("support", &title, sample.name.clone(), &with_axes(part, sample, input, sample.pose().as_slice())?)
    });
    let query = task.query.iter().map(|&(image, [yaw, pitch, roll])| {
        let sample = samples[image];
        let roll = sample.pose().and_then(|pose| pose.roll).and(Some(roll));
        compared("query", &title, part, sample, Pose { yaw, pitch, roll }, input)
    });
    support.chain(query).collect()
}

/// A crop twice: with the true axes, and with those of the answer.
fn compared(kind: &str, group: &str, part: &Part, sample: &Sample, answer: Pose, input: Input) -> Result<PictureRow> {
    let truth = sample.pose().unwrap_or_default();
    let label = format!("{}: {:.0}° off", sample.name, truth.geodesic(answer));
    row(kind, group, label, &with_axes(part, sample, input, &[truth, answer])?)
}

/// A sample's crop once for each pose, with that pose's axes.
fn with_axes(part: &Part, sample: &Sample, input: Input, poses: &[Pose]) -> Result<RgbImage> {
    let (image, input) = (part.data.source.load(sample)?, Input { size: SIDE, ..input });
    let crops = poses.iter().map(|&pose| draw::labelled_crop(&input, &image, &sample.region, pose));
    Ok(draw::contact_sheet(&crops.collect::<Result<Vec<_>>>()?, poses.len()))
}

fn row(kind: &str, group: &str, label: String, picture: &RgbImage) -> Result<PictureRow> {
    let mut png = Cursor::new(Vec::new());
    picture.write_to(&mut png, ImageFormat::Png)?;
    Ok(PictureRow { kind: kind.into(), group: group.into(), label, png: png.into_inner(), ..PictureRow::default() })
}

fn most_frontal(part: &Part) -> (usize, &Sample) {
    let turn = |(_, sample): &(usize, &Sample)| sample.pose().map_or(0.0, Pose::largest_angle);
    part.samples().enumerate().min_by(|a, b| turn(a).total_cmp(&turn(b))).expect("a part has samples")
}

fn crop(part: &Part, sample: &Sample, input: Input) -> Result<RgbImage> {
    Input { size: SIDE, ..input }.picture(&part.data.source.load(sample)?, &sample.region)
}

/// The mean over the channels, and the channels that vary most over the map.
fn heat_maps(map: &[f32], shape: Shape) -> Vec<(String, RgbImage)> {
    let channel = |index: usize| map.iter().skip(index).step_by(shape.channels).copied().collect::<Vec<_>>();
    let mean: Vec<f32> = map.chunks(shape.channels).map(|values| values.iter().sum()).collect();
    let mut channels: Vec<_> = (0..shape.channels).map(|index| (index, range(&channel(index)))).collect();
    channels.sort_by(|(_, a), (_, b)| (b.1 - b.0).total_cmp(&(a.1 - a.0)));
    let most_varied =
        channels.iter().take(CHANNELS_SHOWN).map(|&(index, _)| (format!("channel {index}"), channel(index)));
    [("mean".to_owned(), mean)]
        .into_iter()
        .chain(most_varied)
        .map(|(label, values)| (label, heat_map(&values, shape)))
        .collect()
}

fn range(values: &[f32]) -> (f32, f32) {
    values.iter().fold((f32::MAX, f32::MIN), |(low, high), &value| (low.min(value), high.max(value)))
}

/// From black through red and yellow to white.
fn heat_map(values: &[f32], shape: Shape) -> RgbImage {
    let (low, high) = range(values);
    let cells = RgbImage::from_fn(shape.width as u32, shape.height as u32, |x, y| {
        let heat = (values[y as usize * shape.width + x as usize] - low) / (high - low).max(f32::MIN_POSITIVE);
        Rgb([0.0, 1.0, 2.0].map(|start| (255.0 * (3.0 * heat - start)) as u8))
    });
    imageops::resize(&cells, SIDE, SIDE, FilterType::Nearest)
}

/// The images on which a model's `outputs` are worst.
pub fn worst(task: &Task, part: &Part, outputs: &[f32], input: Input) -> Result<Vec<PictureRow>> {
    let (labels, dataset) = (part.encoded_labels(task)?, part.data.name());
    let images = part.samples().zip(outputs.chunks(task.outputs())).zip(labels.chunks(task.label_width()));
    let judge = |((sample, outputs), label): ((&'_ Sample, _), _)| {
        let answer = task.decode(outputs);
        let geodesic = sample.pose().zip(answer.label.pose()).map(|(truth, answer)| f64::from(truth.geodesic(answer)));
        (geodesic.unwrap_or_else(|| task.score(outputs, label).error), answer)
    };
    let mut judged: Vec<_> =
        part.samples().zip(images.map(judge)).filter(|(sample, _)| !sample.label.is_missing()).collect();
    judged.sort_by(|(_, a), (_, b)| b.0.total_cmp(&a.0));
    judged.truncate(WORST_IMAGES);
    let picture = |(sample, (_, Answer { label, .. })): (&Sample, _)| match label {
        Label::Pose(answer) => compared("worst", dataset, part, sample, answer, input),
        _ => {
            let caption =
                format!("{}: is {}, predicted {}", sample.name, task.in_words(&sample.label), task.in_words(&label));
            row("worst", dataset, caption, &crop(part, sample, input)?)
        }
    };
    judged.into_par_iter().map(picture).collect()
}
