//! The crop of a face as ONNX operators.
//!
//! It follows `Input::frame` and `Patch` of `engine-faces` step by step, down to their rounding, and the Python package's tests
//! compare the two. `RoiAlign` would not do: it neither repeats the image's edges nor averages the same pixels.

use super::proto::{self, Attribute, ValueInfo};
use super::term::{Term, Terms};
use super::writer::Writer;

/// The name of the second input of a graph that crops.
pub const BOXES: &str = "boxes";

/// How a graph gets from a box to the rectangle that its crop shows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cropping {
    /// Unless the box is that of the face's landmarks: by what share of its height that one is lower, and the factors
    /// of its width and height.
    pub to_landmarks: Option<[f32; 3]>,
    /// The factor that adds the margin.
    pub growth: f32,
    /// With this, the rectangle is clamped to the image and then scaled by it. Without, it is made a square.
    pub zoom: Option<f32>,
}

/// Each corner is x and y.
#[derive(Clone, Copy)]
struct Rectangle<'a> {
    from: Term<'a>,
    to: Term<'a>,
}

impl<'a> Rectangle<'a> {
    fn around(centre: Term<'a>, sides: Term<'a>) -> Self {
        let half = sides / 2.0;
        Self { from: centre - half, to: centre + half }
    }

    fn centre(self) -> Term<'a> {
        (self.from + self.to) / 2.0
    }

    fn sides(self) -> Term<'a> {
        self.to - self.from
    }
}

impl Cropping {
    /// Adds the inputs, and a loop over the boxes. Gives the crops, and for each a number to add to its answers: zero, or
    /// NaN if its box does not lie on the image.
    pub(super) fn write(&self, writer: &mut Writer, image: &str, size: usize) -> [String; 2] {
        let inputs = [ValueInfo::new(image, proto::UINT8, &["height", "width"], &[3]), ValueInfo::batch(BOXES, &[4])];
        writer.graph.input.extend(inputs);
        let count = writer.op("Shape", &[BOXES], vec![Attribute::int("end", 1)]);
        let count = writer.plain("Squeeze", &[&count]);
        let outputs = ["crops", "faults"];
        writer.push("Loop", &[&count, ""], vec![Attribute::graph("body", &self.loop_body(image, size))], &outputs);
        outputs.map(String::from)
    }

    fn loop_body(&self, image: &str, size: usize) -> proto::Graph {
        let terms = &Terms::default();
        "crop".clone_into(&mut terms.writer.borrow_mut().scope);
        let [image, boxes, index, goes_on] = [image, BOXES, "index", "goes_on"].map(|name| terms.named(name));
        let (corners, image_sides) = (boxes.op("Gather", &[index]), image.op("Shape", &[]).at(&[1, 0]).to_floats());
        let face = self.landmark_box(terms, Rectangle { from: corners.at(&[0, 1]), to: corners.at(&[2, 3]) });
        let (face, fault) = checked(terms, face, image_sides);
        let crop = resample(terms, image, image_sides, self.frame(terms, face, image_sides), size);

        let flag = |term: Term| ValueInfo::new(&term.name(), proto::BOOL, &[], &[]);
        let floats = |term: Term, dims| ValueInfo::new(&term.name(), proto::FLOAT, &[], dims);
        let input = vec![ValueInfo::new(&index.name(), proto::INT64, &[], &[]), flag(goes_on)];
        let output = vec![flag(goes_on.op("Identity", &[])), floats(crop, &[3, size, size]), floats(fault, &[1; 3])];
        proto::Graph { name: "crop".to_owned(), input, output, ..terms.writer.take().graph }
    }

    fn landmark_box<'a>(&self, terms: &'a Terms, given: Rectangle<'a>) -> Rectangle<'a> {
        let Some([lower, width, height]) = self.to_landmarks else { return given };
        let (shift, factors) = (terms.floats(&[2], &[0.0, lower]), terms.floats(&[2], &[width, height]));
        Rectangle::around(given.centre() + shift * given.sides(), factors * given.sides())
    }

    fn frame<'a>(&self, terms: &'a Terms, face: Rectangle<'a>, image_sides: Term<'a>) -> Rectangle<'a> {
        let Some(zoom) = self.zoom else {
            return Rectangle::around(face.centre(), face.sides().largest() * self.growth);
        };
        let wide = Rectangle::around(face.centre(), face.sides() * self.growth);
        let clamped = Rectangle { from: wide.from.max(terms.scalar(0.0)), to: wide.to.min(image_sides) };
        Rectangle::around(clamped.centre(), clamped.sides() * zoom)
    }
}

/// A graph cannot refuse a box, so a harmless one takes its place, and the second term is NaN.
fn checked<'a>(terms: &'a Terms, face: Rectangle<'a>, image_sides: Term<'a>) -> (Rectangle<'a>, Term<'a>) {
    let [zero, one, nan] = [0.0, 1.0, f32::NAN].map(|value| terms.scalar(value));
    let is_on_image = [(face.from, face.to), (zero, face.to), (face.from, image_sides)].into_iter();
    let is_on_image = is_on_image.map(|(less, more)| less.op("Less", &[more]));
    let is_small = face.sides().op("LessOrEqual", &[image_sides.largest() * 4.0]);
    let is_sound = is_on_image.fold(is_small, |all, next| all.op("And", &[next]));
    let fault = is_sound.op("Where", &[zero, nan]).op("ReduceSum", &[]).op("Reshape", &[terms.ints(&[1; 3])]);
    (Rectangle { from: is_sound.op("Where", &[face.from, zero]), to: is_sound.op("Where", &[face.to, one]) }, fault)
}

/// Shrinks the part around `frame` by whole factors, and samples that bilinearly. The result is channels-first.
fn resample<'a>(
    terms: &'a Terms,
    image: Term<'a>,
    image_sides: Term<'a>,
    frame: Rectangle<'a>,
    size: usize,
) -> Term<'a> {
    let ([zero, one], sides) = ([0.0, 1.0].map(|value| terms.scalar(value)), frame.sides());
    let shrink = (sides.max(sides.largest() / 16.0) / size as f32).floor().max(one);
    let blocks = (image_sides / shrink).op("Ceil", &[]);
    let first = (frame.from / shrink - 1.0).floor().max(zero).min(blocks - 1.0);
    let end = (frame.to / shrink + 2.0).floor().max(first + 1.0).min(blocks);
    let (count, start, stop) = (end - first, first * shrink, (end * shrink).min(image_sides));
    let axis = |at: usize| {
        let [count, shrink, pixels, from, side] =
            [count, shrink, stop - start, frame.from - start, sides].map(|both| both.at(&[at]));
        Axis { terms, count, shrink, pixels, from, side }
    };
    let (columns, rows, swap) = (axis(0), axis(1), &[1, 0, 2]);
    let part = image.op("Slice", &[start.to_ints(), stop.to_ints(), terms.ints(&[1, 0])]).to_floats();
    let patch = rounded(columns.shrunken(rows.shrunken(part).transpose(swap)));
    rows.sampled(columns.sampled(patch, size).transpose(swap), size).transpose(&[2, 0, 1])
}

/// One axis of the part of an image. Its methods work on the first of a tensor's three axes.
struct Axis<'a> {
    terms: &'a Terms,
    /// Its length after shrinking.
    count: Term<'a>,
    shrink: Term<'a>,
    /// Its length before shrinking.
    pixels: Term<'a>,
    /// Where the frame starts in it, and how long that is.
    from: Term<'a>,
    side: Term<'a>,
}

impl<'a> Axis<'a> {
    /// The mean of each block. The image's last block may be cut short.
    fn shrunken(&self, part: Term<'a>) -> Term<'a> {
        let Self { terms, count, shrink, pixels, .. } = *self;
        let pads = terms.ints(&[0; 3]).followed_by(&[(count * shrink - pixels).to_ints(), terms.ints(&[0; 2])]);
        let shape = count.followed_by(&[shrink]).to_ints().followed_by(&[part.op("Shape", &[]).at(&[1, 2])]);
        let blocks = part.op("Pad", &[pads]).op("Reshape", &[shape]);
        let sums = blocks.op_with("ReduceSum", &[terms.ints(&[1])], vec![Attribute::int("keepdims", 0)]);
        let starts = terms.scalar(0.0).op("Range", &[pixels, shrink].map(|term| term.op("Squeeze", &[])));
        sums / self.along_first((pixels - starts).min(shrink))
    }

    /// Positions are clamped, which repeats the edge pixels. Weights are multiples of 1/256.
    fn sampled(&self, patch: Term<'a>, size: usize) -> Term<'a> {
        let Self { terms, count, shrink, from, side, .. } = *self;
        let centres = terms.scalar(0.5).op("Range", &[size as f32, 1.0].map(|value| terms.scalar(value)));
        let last = count - 1.0;
        let positions = ((from + centres * (side / size as f32)) / shrink - 0.5).max(terms.scalar(0.0)).min(last);
        let index = positions.floor();
        let weights = ((positions - index) * 256.0).floor() / 256.0;
        let [before, after] = [index, (index + 1.0).min(last)].map(|index| patch.op("Gather", &[index.to_ints()]));
        rounded(before + (after - before) * self.along_first(weights))
    }

    fn along_first(&self, values: Term<'a>) -> Term<'a> {
        values.op("Unsqueeze", &[self.terms.ints(&[1, 2])])
    }
}

/// Halves go up, where ONNX's `Round` goes to the even number.
fn rounded(values: Term) -> Term {
    (values + 0.5).floor()
}
