//! Places a chart's legend, plots and axes.

use super::axis::Scale;
use super::canvas::Element;
use super::style::Marker;
use super::{Anchor, Canvas, Chart, Colour, Draw, NARROW, Plot, Point, Shape, font};
use crate::report::markup::wrap;

const LINE_HEIGHT: f64 = 10.0;
const RAMP_STEPS: usize = 30;
/// What a page leaves for a figure above its caption.
const MAX_COLUMN_HEIGHT: f64 = 470.0;
/// The least distance between ticks, along the x and the y axis.
const TICK_DISTANCE: Point = [30.0, 17.0];

impl Draw for Chart {
    fn draw(&self, width: f64) -> Canvas {
        let count = self.plots.len();
        let (columns, width, height) = match count {
            ..=4 if width <= NARROW => (1, width, 140.0),
            _ if width <= NARROW => (2, width, 140.0),
            0 | 1 => (1, 0.7 * width, 225.0),
            2 | 4 => (2, width, 185.0),
            _ => (3, width, 170.0_f64),
        };
        let mut canvas = Canvas { size: [width, 0.0], ..Canvas::default() };
        let mut top = self.draw_legend(&mut canvas);
        let most = if width <= NARROW { (MAX_COLUMN_HEIGHT - top) / count.div_ceil(columns) as f64 } else { height };
        let size = [width / columns as f64, height.min(most)];
        // One margin for all keeps the axes in line.
        let margin = self.plots.iter().map(|plot| plot.left_margin(size)).fold(0.0, f64::max);
        for row in self.plots.chunks(columns) {
            for (column, plot) in row.iter().enumerate() {
                plot.draw(&mut canvas, [column as f64 * size[0], top], size, margin);
            }
            top += size[1];
        }
        canvas.size[1] = top;
        canvas
    }
}

impl Chart {
    /// Returns the height that it takes.
    fn draw_legend(&self, canvas: &mut Canvas) -> f64 {
        const LEFT: f64 = 4.0;
        const SAMPLE: f64 = 20.0;
        let ([mut x, mut y], width) = ([LEFT, LINE_HEIGHT], canvas.size[0]);
        if let Some([low, high]) = &self.ramp {
            canvas.text(Colour::INK, [x, y], Anchor::Start, low);
            x += font::width(low) + 4.0;
            for step in 0..RAMP_STEPS {
                canvas.rectangle(Colour::ramp(step as f64 / (RAMP_STEPS - 1) as f64), [x, y - 6.0], [2.0, 7.0]);
                x += 1.5;
            }
            canvas.text(Colour::INK, [x + 4.0, y], Anchor::Start, high);
            x += font::width(high) + 16.0;
        }
        for (name, style) in &self.legend {
            let name = font::shortened(name, width - 2.0 * LEFT - SAMPLE);
            let entry_width = SAMPLE + 3.0 + font::width(&name);
            if x > LEFT && x + entry_width > width {
                [x, y] = [LEFT, y + LINE_HEIGHT + 1.0];
            }
            let marks = || self.plots.iter().flat_map(|plot| &plot.marks).filter(|mark| mark.style == *style);
            let has_markers = marks().any(|mark| matches!(mark.shape, Shape::Markers));
            if !has_markers || marks().any(|mark| matches!(mark.shape, Shape::Line { width } if width > 1.0)) {
                canvas.line(*style, 1.1, &[[x, y - 3.0], [x + SAMPLE, y - 3.0]]);
            }
            if has_markers {
                canvas.marker(*style, [x + SAMPLE / 2.0, y - 3.0]);
            }
            canvas.text(Colour::INK, [x + SAMPLE + 3.0, y], Anchor::Start, &name);
            x += entry_width + 9.0;
        }
        if x > LEFT { y + 4.0 } else { 0.0 }
    }
}

impl Plot {
    fn scale(&self, axis: usize) -> Scale<'_> {
        [&self.x, &self.y][axis].fit(self.marks.iter().flat_map(|mark| mark.points.iter().map(|point| point[axis])))
    }

    fn ticks(&self, axis: usize, length: f64) -> Vec<(f64, String)> {
        let (scale, most) = (self.scale(axis), ((length / TICK_DISTANCE[axis]) as usize).clamp(3, 8));
        // One tick alone gives no scale.
        let ticks = (most..most + 3).map(|most| scale.ticks(most)).find(|ticks| ticks.len() > 1);
        ticks.unwrap_or_else(|| scale.ticks(most))
    }

    /// The lines of an axis' label, along a plot of this length.
    fn label_lines(&self, axis: usize, length: f64) -> Vec<String> {
        let (label, most) = (&[&self.x, &self.y][axis].label, length - 8.0);
        wrap(&font::shortened(label, 1.6 * most), most, font::width).into_iter().map(str::to_owned).collect()
    }

    fn left_margin(&self, size: Point) -> f64 {
        LINE_HEIGHT * self.label_lines(1, size[1] - 20.0).len() as f64 + widest(&self.ticks(1, size[1] - 30.0)) + 6.0
    }

    fn draw(&self, canvas: &mut Canvas, corner: Point, size: Point, margin: f64) {
        let (left, right) = (corner[0] + margin, corner[0] + size[0] - 7.0);
        let (mut x_ticks, x_label) = (self.ticks(0, right - left), self.label_lines(0, size[0]));
        // Slanted names must leave the plot some height.
        x_ticks.iter_mut().for_each(|(_, label)| *label = font::shortened(label, 0.4 * size[1]));
        let (widest, space) = (widest(&x_ticks), (right - left) / x_ticks.len() as f64);
        let slant = (widest + 2.0 > space).then_some(if space < 16.0 { 70.0_f64 } else { 35.0 });
        let ticks_height = LINE_HEIGHT + slant.map_or(1.0, |degrees| widest * degrees.to_radians().sin());
        let top = corner[1] + if self.title.is_empty() { 5.0 } else { 14.0 };
        let bottom = corner[1] + size[1] - 4.0 - ticks_height - LINE_HEIGHT * x_label.len() as f64;
        let (x_scale, y_scale) = (self.scale(0), self.scale(1));
        let x_of = |x| left + x_scale.share(x) * (right - left);
        let y_of = |y| bottom - y_scale.share(y) * (bottom - top);

        for (value, label) in self.ticks(1, size[1] - 30.0) {
            let y = y_of(value);
            canvas.line(Colour::GRID, 0.6, &[[left, y], [right, y]]);
            canvas.text(Colour::SOFT, [left - 3.0, y + 2.8], Anchor::End, &label);
        }
        for (value, label) in x_ticks {
            let x = x_of(value);
            canvas.line(Colour::SOFT, 0.6, &[[x, bottom], [x, bottom + 2.5]]);
            if let Some(degrees) = slant {
                canvas.turned_text(Colour::SOFT, [x + 2.5, bottom + 7.0], Anchor::End, degrees, &label);
            } else {
                let x = x.min(corner[0] + size[0] - font::width(&label) / 2.0);
                canvas.text(Colour::SOFT, [x, bottom + LINE_HEIGHT + 1.0], Anchor::Middle, &label);
            }
        }
        // Text over and under the plot is centred on it, as far as the edge allows.
        let mut centred = |y: f64, text: &str| {
            let x = left.midpoint(right).min(corner[0] + size[0] - 2.0 - font::width(text) / 2.0);
            canvas.text(Colour::INK, [x, y], Anchor::Middle, text);
        };
        centred(top - 4.0, &font::shortened(&self.title, size[0] - 8.0));
        for (line, text) in x_label.iter().enumerate() {
            centred(bottom + ticks_height + LINE_HEIGHT * (line + 1) as f64, text);
        }
        for (line, text) in self.label_lines(1, size[1] - 20.0).iter().enumerate() {
            let y = top.midpoint(bottom).max(corner[1] + font::width(text) / 2.0);
            let x = corner[0] + 8.0 + LINE_HEIGHT * line as f64;
            canvas.turned_text(Colour::INK, [x, y], Anchor::Middle, 90.0, text);
        }

        let inner = self.draw_marks(|[x, y]| [x_of(x), y_of(y)], [right, top]).elements;
        canvas.line(Colour::SOFT, 0.6, &[[left, top], [left, bottom], [right, bottom]]);
        // A marker on an axis stays whole.
        let (corner, size) = ([left - 3.0, top - 3.0], [right - left + 6.0, bottom - top + 6.0]);
        canvas.elements.push(Element::Clipped { corner, size, inner });
    }

    /// Labels keep within the top right corner.
    fn draw_marks(&self, place: impl Fn(Point) -> Point, [right, top]: Point) -> Canvas {
        let mut canvas = Canvas::default();
        for mark in &self.marks {
            let (colour, points) = (mark.style.colour, Vec::from_iter(mark.points.iter().copied().map(&place)));
            match mark.shape {
                Shape::Line { width } => canvas.line(mark.style, width, &points),
                Shape::Area => canvas.area(colour, &points),
                Shape::Dots { radius } => canvas.elements.push(Element::Dots { colour, radius, points }),
                Shape::Markers => points.into_iter().for_each(|point| canvas.marker(mark.style, point)),
                Shape::Rings => points.into_iter().for_each(|at| canvas.line(colour, 0.9, &Marker::RING.outline(at))),
                Shape::Label(ref text) => {
                    let [x, y] = points[0];
                    let fits = x + 5.0 + font::width(text) < right;
                    let (anchor, x) = if fits { (Anchor::Start, x + 4.0) } else { (Anchor::End, x - 4.0) };
                    canvas.text(colour, [x, (y - 3.0).max(top + 7.0)], anchor, text);
                }
            }
        }
        canvas
    }
}

fn widest(ticks: &[(f64, String)]) -> f64 {
    ticks.iter().map(|(_, label)| font::width(label)).fold(0.0, f64::max)
}
