//! Small charts as SVG: lines, bands, dots and bars on linear, logarithmic and category axes.

mod axis;
mod canvas;
mod colour;
mod layout;

pub use axis::Axis;
pub(super) use canvas::{Anchor, Canvas};
pub use colour::Colour;

use super::Estimate;

/// Data coordinates. On a category axis, a category's coordinate is its index.
type Point = [f64; 2];

#[derive(Debug, Clone)]
enum Shape {
    Line {
        width: f64,
    },
    Area {
        opacity: f64,
    },
    Dots {
        radius: f64,
    },
    Rings,
    /// Text beside the first point.
    Label(String),
}

#[derive(Debug, Clone)]
struct Mark {
    shape: Shape,
    colour: Colour,
    points: Vec<Point>,
}

/// One pair of axes. Marks are drawn in the order given, and the axes grow to hold them.
#[derive(Debug, Clone)]
pub struct Plot {
    title: String,
    x: Axis,
    y: Axis,
    marks: Vec<Mark>,
}

impl Plot {
    pub fn new(x: Axis, y: Axis) -> Self {
        Self { title: String::new(), x, y, marks: Vec::new() }
    }

    pub fn titled(self, title: impl Into<String>) -> Self {
        Self { title: title.into(), ..self }
    }

    pub fn line(&mut self, colour: Colour, points: impl IntoIterator<Item = Point>) {
        self.add(Shape::Line { width: 1.8 }, colour, points);
    }

    pub fn thin_line(&mut self, colour: Colour, points: impl IntoIterator<Item = Point>) {
        self.add(Shape::Line { width: 1.0 }, colour, points);
    }

    /// Shades between a low and a high value at each x.
    pub fn band(&mut self, colour: Colour, spans: &[(f64, [f64; 2])]) {
        let lower = spans.iter().map(|&(x, [low, _])| [x, low]);
        let upper = spans.iter().rev().map(|&(x, [_, high])| [x, high]);
        self.add(Shape::Area { opacity: 0.16 }, colour, lower.chain(upper));
    }

    pub fn dots(&mut self, colour: Colour, radius: f64, points: impl IntoIterator<Item = Point>) {
        self.add(Shape::Dots { radius }, colour, points);
    }

    /// Singles out points.
    pub fn rings(&mut self, colour: Colour, points: impl IntoIterator<Item = Point>) {
        self.add(Shape::Rings, colour, points);
    }

    /// A bar from zero.
    pub fn bar(&mut self, colour: Colour, [x, y]: Point) {
        self.add(
            Shape::Area { opacity: 0.9 },
            colour,
            [[x - 0.35, 0.0], [x - 0.35, y], [x + 0.35, y], [x + 0.35, 0.0]],
        );
    }

    pub fn label(&mut self, colour: Colour, point: Point, text: impl Into<String>) {
        self.add(Shape::Label(text.into()), colour, [point]);
    }

    /// Dots with error bars.
    pub fn estimates(&mut self, colour: Colour, estimates: &[(f64, Estimate)]) {
        for &(x, Estimate { mean, spread }) in estimates {
            if let Some(spread) = spread {
                self.thin_line(colour, [[x, mean - spread], [x, mean + spread]]);
            }
        }
        self.dots(colour, 3.5, estimates.iter().map(|(x, estimate)| [*x, estimate.mean]));
    }

    /// Dots with error bars, joined by a line.
    pub fn series(&mut self, colour: Colour, estimates: &[(f64, Estimate)]) {
        self.line(colour, estimates.iter().map(|(x, estimate)| [*x, estimate.mean]));
        self.estimates(colour, estimates);
    }

    fn add(&mut self, shape: Shape, colour: Colour, points: impl IntoIterator<Item = Point>) {
        let points = points.into_iter().filter(|&[x, y]| self.x.can_show(x) && self.y.can_show(y)).collect();
        self.marks.push(Mark { shape, colour, points });
    }
}

/// Plots in a grid, under one legend.
#[derive(Debug, Clone)]
pub struct Chart {
    plots: Vec<Plot>,
    legend: Vec<(String, Colour)>,
    /// What the colours of [`Colour::ramp`] stand for: the words at its low and its high end.
    ramp: Option<[String; 2]>,
}

impl Chart {
    pub fn new(plots: impl IntoIterator<Item = Plot>) -> Self {
        Self { plots: plots.into_iter().collect(), legend: Vec::new(), ramp: None }
    }

    /// Names colours. Entries with no name are left out.
    pub fn legend<S: Into<String>>(mut self, entries: impl IntoIterator<Item = (S, Colour)>) -> Self {
        self.legend.extend(entries.into_iter().map(|(name, colour)| (name.into(), colour)));
        self.legend.retain(|(name, _)| !name.is_empty());
        self
    }

    /// Names the colours of [`Colour::series`], in order.
    pub fn series_legend<S: Into<String>>(self, names: impl IntoIterator<Item = S>) -> Self {
        self.legend(names.into_iter().zip((0..).map(Colour::series)))
    }

    pub fn ramp_legend(self, low: &str, high: &str) -> Self {
        Self { ramp: Some([low.to_owned(), high.to_owned()]), ..self }
    }

    /// A document that stands alone and can also be put in a page.
    pub fn svg(&self) -> String {
        layout::draw(self)
    }
}
