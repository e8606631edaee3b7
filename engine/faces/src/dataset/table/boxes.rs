//! Holds a table's boxes against the sizes of their images.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use crate::dataset::spec::BoxUnit;
use crate::dataset::{DataFile, Sample};
use crate::photo::image_size;
use crate::{FaceBox, Region};

const CORNERS: &str = "x0, y0 and x1, y1 are a box's top left and bottom right corners, in pixels of the upright image";
/// A face at the edge is cut off, but one of which less than this share is left has no use.
const LEAST_ON_IMAGE: f32 = 0.25;

/// Turns the boxes into pixels, and refuses those that cannot be faces on their images. Each sample is from its line.
pub(super) fn to_pixels(
    unit: Option<BoxUnit>,
    samples: &mut [Sample],
    lines: &[u64],
    files: &[DataFile],
) -> Result<()> {
    if samples.iter().all(|sample| sample.region.face_box().is_none()) {
        return Ok(());
    }
    let size = |file: &DataFile| image_size(&file.path).ok().map(|size| size.map(|side| side as f32));
    let sizes: HashMap<&str, _> = files.par_iter().filter_map(|file| Some((&*file.name, size(file)?))).collect();
    let mut placed = Vec::new();
    for (sample, line) in samples.iter_mut().zip(lines) {
        // An image that cannot be read is reported when it is loaded.
        let size = sample.column("image").and_then(|name| sizes.get(name)).copied();
        let Region::Face(bounds, _) = &mut sample.region else { continue };
        let checked = scale(bounds, unit, size).and_then(|()| check(bounds, size));
        checked.with_context(|| format!("line {line}"))?;
        placed.extend(size.map(|size| (*bounds, size)));
    }
    if unit.is_none() && !placed.is_empty() {
        check_unit(&placed)?;
    }
    Ok(())
}

fn scale(bounds: &mut FaceBox, unit: Option<BoxUnit>, size: Option<[f32; 2]>) -> Result<()> {
    let whole = match unit {
        None | Some(BoxUnit::Pixels) => return Ok(()),
        Some(BoxUnit::Percent) => 100.0,
        Some(BoxUnit::Fraction) => 1.0,
    };
    let (corners, size) = (<[f32; 4]>::from(*bounds), size.context("its image cannot be read")?);
    *bounds = std::array::from_fn(|corner| corners[corner] / whole * size[corner % 2]).into();
    Ok(())
}

fn check(bounds: &FaceBox, size: Option<[f32; 2]>) -> Result<()> {
    let corners = <[f32; 4]>::from(*bounds);
    let hint = format!("hint: {CORNERS}, unless the dataset file sets box_unit = \"percent\" or \"fraction\"");
    ensure!(bounds.is_valid() && bounds.longer_side() > 2.0, "the box {corners:?} is empty or tiny\n{hint}");
    let Some([width, height]) = size else { return Ok(()) };
    ensure!(
        bounds.intersection(&[0.0, 0.0, width, height].into()).area() >= LEAST_ON_IMAGE * bounds.area(),
        "the box {corners:?} lies mostly outside its image of {width} x {height} pixels\n{hint}"
    );
    Ok(())
}

/// Refuses boxes that are possible one by one, but together look like something else than corners in pixels.
fn check_unit(boxes: &[(FaceBox, [f32; 2])]) -> Result<()> {
    let state_it = "or box_unit = \"pixels\" if they are right as they are";
    let is_sliver = |bounds: &FaceBox| bounds.longer_side() > 4.0 * bounds.width().min(bounds.height());
    let slivers = boxes.iter().filter(|(bounds, _)| is_sliver(bounds)).count();
    ensure!(
        slivers * 4 <= boxes.len(),
        "{slivers} of its {} boxes are far too narrow for a face, as if x1 and y1 were a width and a height\n\
         hint: {CORNERS}; correct the table, {state_it}",
        boxes.len()
    );

    // How far the mean centre is from the middle of the images, if the numbers count up to `whole`.
    let off_centre = |whole: &dyn Fn(f32) -> f32| {
        let shares =
            boxes.iter().flat_map(|(bounds, size)| [0, 1].map(|axis| bounds.centre()[axis] / whole(size[axis])));
        (shares.sum::<f32>() / (2 * boxes.len()) as f32 - 0.5).abs()
    };
    let (as_pixels, as_percent) = (off_centre(&|side| side), off_centre(&|_| 100.0));
    let are_small = boxes.iter().filter(|(bounds, _)| bounds.x1.max(bounds.y1) > 101.0).count() * 20 < boxes.len();
    ensure!(
        !are_small || as_pixels < (2.0 * as_percent).clamp(0.08, 0.25),
        "the boxes look like percent of their images: they end within 100, and the first image has {} x {} pixels\n\
         hint: in the dataset file, set box_unit = \"percent\", {state_it}",
        boxes[0].1[0],
        boxes[0].1[1]
    );
    Ok(())
}
