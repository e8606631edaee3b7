//! The report's pictures. They are drawn here because a report is made from the result folder alone.

use std::collections::HashSet;
use std::io::Cursor;
use std::slice;

use anyhow::Result;
use engine_faces::{Input, Pose, Sample, draw};
use engine_nn::network::Shape;
use half::slice::HalfFloatSliceExt;
use image::imageops::{self, FilterType};
use image::{ImageFormat, Rgb, RgbImage};
use rayon::prelude::*;

use super::collect::Collected;
use crate::data::Part;
use crate::jobs::Workshop;
use crate::plan::Plan;
use crate::results::{PictureRow, PredictionRow};

const SIDE: u32 = 128;
const WORST_IMAGES: usize = 12;
const MAX_SUPPORT_SHOWN: usize = 25;
const MAX_LAYERS: usize = 24;
const CHANNELS_SHOWN: usize = 4;

pub fn draw(plan: &Plan, collected: &Collected, workshop: &Workshop) -> Result<Vec<PictureRow>> {
    let mut rows = Vec::new();
    let mut layers = HashSet::new();
    for ((run, planned), info) in plan.experiment.runs.iter().zip(&plan.runs).zip(&collected.runs) {
        let (backbone, Some(set)) = (&run.spec.backbone, &planned.validation) else { continue };
        let layer = format!("{} {}", backbone.model, set.layer);
        if info.failure.is_none()
            && set.shape.positions() > 1
            && layers.len() < MAX_LAYERS
            && layers.insert(layer.clone())
        {
            let part = &planned.split.validation[0];
            let (index, sample) = most_frontal(part);
            let examples = workshop.examples(slice::from_ref(set))?;
            let mut pictures = vec![("input".to_owned(), crop(part, sample, run.spec.input)?)];
            pictures.extend(activations(&examples.features(&examples.rows[index]).to_f32_vec(), set.shape));
            for (label, picture) in pictures {
                rows.push(row(&info.name, "activation", &layer, label, &picture)?);
            }
        }
    }

    if let Some((index, model)) = collected.best_run().zip(collected.best_model()) {
        let (run, input) = (&collected.runs[index].name, plan.experiment.runs[index].spec.input);
        for part in plan.runs[index].tests.iter().filter(|_| !collected.tables.predictions.is_empty()) {
            let is_own =
                |row: &&PredictionRow| row.run == *run && row.model == model && row.dataset == part.data.name();
            let predictions = collected.tables.predictions.iter().filter(is_own);
            for (label, picture) in worst(part, predictions, input)? {
                rows.push(row(run, "worst", part.data.name(), label, &picture)?);
            }
        }
    }
    rows.extend(tasks(plan, collected)?);
    Ok(rows)
}

/// A few-shot task of each number of ways, from the best run that has one.
fn tasks(plan: &Plan, collected: &Collected) -> Result<Vec<PictureRow>> {
    let (mut tested, best) = (collected.tested.clone(), collected.best_run());
    tested.sort_by_key(|(run, _)| Some(*run) != best);
    let (mut rows, mut drawn) = (Vec::new(), HashSet::new());
    for (index, tested) in &tested {
        let (run, part) = (&collected.runs[*index].name, &plan.runs[*index].tests[0]);
        let (samples, input) = (Vec::from_iter(part.samples()), plan.experiment.runs[*index].spec.input);
        for task in tested.examples.iter().filter(|task| drawn.insert(task.candidate.ways)) {
            let title = task.title();
            for sample in task.support.iter().take(MAX_SUPPORT_SHOWN).map(|&image| samples[image]) {
                let picture = with_axes(part, sample, input, &[sample.pose])?;
                rows.push(row(run, "support", &title, sample.name.clone(), &picture)?);
            }
            for &(image, [yaw, pitch, roll]) in &task.query {
                let sample = samples[image];
                let answer = Pose { yaw, pitch, roll: sample.pose.roll.and(Some(roll)) };
                let label = format!("{}: {:.0}° off", sample.name, sample.pose.geodesic(answer));
                rows.push(row(run, "query", &title, label, &with_axes(part, sample, input, &[sample.pose, answer])?)?);
            }
        }
    }
    Ok(rows)
}

/// A sample's crop once for each pose, with that pose's axes.
fn with_axes(part: &Part, sample: &Sample, input: Input, poses: &[Pose]) -> Result<RgbImage> {
    let (image, input) = (part.data.source.load(sample)?, Input { size: SIDE, ..input });
    let crops = poses.iter().map(|&pose| draw::labelled_crop(&input, &image, &sample.region, pose));
    Ok(draw::contact_sheet(&crops.collect::<Result<Vec<_>>>()?, poses.len()))
}

fn row(run: &str, kind: &str, group: &str, label: String, picture: &RgbImage) -> Result<PictureRow> {
    let mut png = Cursor::new(Vec::new());
    picture.write_to(&mut png, ImageFormat::Png)?;
    let (run, kind, group) = (run.to_owned(), kind.to_owned(), group.to_owned());
    Ok(PictureRow { run, kind, group, label, png: png.into_inner(), ..PictureRow::default() })
}

fn most_frontal(part: &Part) -> (usize, &Sample) {
    let turn = |(_, sample): &(usize, &Sample)| sample.pose.largest_angle();
    part.samples().enumerate().min_by(|a, b| turn(a).total_cmp(&turn(b))).expect("a part has samples")
}

fn crop(part: &Part, sample: &Sample, input: Input) -> Result<RgbImage> {
    Input { size: SIDE, ..input }.picture(&part.data.source.load(sample)?, &sample.region)
}

/// The mean over the channels, and the channels that vary most over the map.
fn activations(map: &[f32], shape: Shape) -> Vec<(String, RgbImage)> {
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

/// The crops with the largest errors, each twice: with the true axes, and with the predicted ones.
fn worst<'a>(
    part: &Part,
    predictions: impl Iterator<Item = &'a PredictionRow>,
    input: Input,
) -> Result<Vec<(String, RgbImage)>> {
    let judge = |(sample, row): (_, &PredictionRow)| {
        let (sample, predicted): (&Sample, _) = (sample, Pose::new(row.yaw as f32, row.pitch as f32, row.roll as f32));
        (sample.pose.geodesic(predicted), sample, predicted)
    };
    let mut judged: Vec<_> = part.samples().zip(predictions).map(judge).collect();
    judged.sort_by(|a, b| b.0.total_cmp(&a.0));
    judged.truncate(WORST_IMAGES);
    let picture = |(error, sample, predicted): (f32, &Sample, Pose)| {
        let both = with_axes(part, sample, input, &[sample.pose, predicted])?;
        Ok((format!("{}: {error:.0}° off", sample.name), both))
    };
    judged.into_par_iter().map(picture).collect()
}
