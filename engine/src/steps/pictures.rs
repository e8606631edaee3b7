//! The report's pictures. They are drawn here because a report is made from the result folder alone.

use std::io::Cursor;
use std::slice;

use anyhow::Result;
use engine_faces::{Input, Pose, Sample, draw};
use engine_nn::network::Shape;
use half::slice::HalfFloatSliceExt;
use image::imageops::{self, FilterType};
use image::{ImageFormat, Rgb, RgbImage};
use rayon::prelude::*;

use super::adaptation::Shown;
use super::context::Context;
use super::features::FeatureSet;
use crate::data::Part;
use crate::results::{PictureRow, PredictionRow};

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
    let ((index, sample), examples) = (most_frontal(part), context.examples(slice::from_ref(set))?);
    let mut pictures = vec![("input".to_owned(), crop(part, sample, input)?)];
    pictures.extend(heat_maps(&examples.features(&examples.rows[index]).to_f32_vec(), set.shape));
    pictures.into_iter().map(|(label, picture)| row("activation", layer, label, &picture)).collect()
}

/// The support and the query images of a few-shot task.
pub(super) fn task(task: &Shown, part: &Part, input: Input) -> Result<Vec<PictureRow>> {
    let (samples, title) = (Vec::from_iter(part.samples()), task.title());
    let support = task.support.iter().take(MAX_SUPPORT_SHOWN).map(|&image| {
        let sample = samples[image];
        row("support", &title, sample.name.clone(), &with_axes(part, sample, input, &[sample.pose])?)
    });
    let query = task.query.iter().map(|&(image, [yaw, pitch, roll])| {
        let sample = samples[image];
        compared("query", &title, part, sample, Pose { yaw, pitch, roll: sample.pose.roll.and(Some(roll)) }, input)
    });
    support.chain(query).collect()
}

/// A crop twice: with the true axes, and with those of the answer.
fn compared(kind: &str, group: &str, part: &Part, sample: &Sample, answer: Pose, input: Input) -> Result<PictureRow> {
    let label = format!("{}: {:.0}° off", sample.name, sample.pose.geodesic(answer));
    row(kind, group, label, &with_axes(part, sample, input, &[sample.pose, answer])?)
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
    Ok(PictureRow {
        kind: kind.to_owned(),
        group: group.to_owned(),
        label,
        png: png.into_inner(),
        ..PictureRow::default()
    })
}

fn most_frontal(part: &Part) -> (usize, &Sample) {
    let turn = |(_, sample): &(usize, &Sample)| sample.pose.largest_angle();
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
    let liveliest =
        channels.iter().take(CHANNELS_SHOWN).map(|&(index, _)| (format!("channel {index}"), channel(index)));
    [("mean".to_owned(), mean)]
        .into_iter()
        .chain(liveliest)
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

/// The images with the largest errors.
pub fn worst<'a>(
    part: &Part,
    predictions: impl Iterator<Item = &'a PredictionRow>,
    input: Input,
) -> Result<Vec<PictureRow>> {
    let answers = predictions.map(|row| Pose::new(row.yaw as f32, row.pitch as f32, row.roll as f32));
    let mut judged: Vec<_> =
        part.samples().zip(answers).map(|(sample, answer)| (sample.pose.geodesic(answer), sample, answer)).collect();
    judged.sort_by(|a, b| b.0.total_cmp(&a.0));
    judged.truncate(WORST_IMAGES);
    judged
        .into_par_iter()
        .map(|(_, sample, answer)| compared("worst", part.data.name(), part, sample, answer, input))
        .collect()
}
