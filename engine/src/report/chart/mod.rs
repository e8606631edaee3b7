//! Small charts: lines, dots and bars on linear, logarithmic and category axes.

mod axis;
mod canvas;
mod font;
mod layout;
mod matrix;
mod pdf;
mod style;
mod svg;

pub use axis::{Axis, round_step};
pub use canvas::{Anchor, Canvas};
use engine_task::statistics::{Estimate, median};
pub use matrix::Matrix;
pub use style::{Colour, Style};

/// The width of a figure in points: in a column of a two-column article or on a phone, and on a larger screen.
pub const NARROW: f64 = 228.0;
pub const WIDE: f64 = 620.0;

/// Data coordinates. On a category axis, a category's coordinate is its index.
type Point = [f64; 2];

/// A figure, which is laid out anew for each width so that its text keeps its size.
pub trait Draw {
    fn draw(&self, width: f64) -> Canvas;
}

/// A value with an error bar.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Span {
    pub centre: f64,
    pub ends: [f64; 2],
}

impl Span {
    /// The median, between the lowest and the highest value.
    pub fn range(values: &[f64]) -> Option<Self> {
        let ends = [values.iter().copied().reduce(f64::min)?, values.iter().copied().reduce(f64::max)?];
        Some(Self { centre: median(values)?, ends })
    }
}

impl From<Estimate> for Span {
    fn from(Estimate { mean, spread }: Estimate) -> Self {
        Self { centre: mean, ends: [-1.0, 1.0].map(|side| mean + side * spread.unwrap_or(0.0)) }
    }
}

#[derive(Debug, Clone)]
enum Shape {
    Line { width: f64 },
    Area,
    Dots { radius: f64 },
    Markers,
    Rings,
    Label(String),
}

#[derive(Debug, Clone)]
struct Mark {
    shape: Shape,
    style: Style,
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

    pub fn line(&mut self, style: impl Into<Style>, points: impl IntoIterator<Item = Point>) {
        self.add(Shape::Line { width: 1.1 }, style, points);
    }

    pub fn thin_line(&mut self, colour: Colour, points: impl IntoIterator<Item = Point>) {
        self.add(Shape::Line { width: 0.6 }, colour, points);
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
        self.add(Shape::Area, colour, [[x - 0.35, 0.0], [x - 0.35, y], [x + 0.35, y], [x + 0.35, 0.0]]);
    }

    /// Text beside a point.
    pub fn label(&mut self, colour: Colour, point: Point, text: impl Into<String>) {
        self.add(Shape::Label(text.into()), colour, [point]);
    }

    /// Markers with error bars.
    pub fn spans(&mut self, style: Style, spans: &[(f64, Span)]) {
        for &(x, Span { ends, .. }) in spans.iter().filter(|(_, span)| span.ends[0] < span.ends[1]) {
            self.thin_line(style.colour, ends.map(|y| [x, y]));
        }
        self.add(Shape::Markers, style, spans.iter().map(|(x, span)| [*x, span.centre]));
    }

    /// Markers with error bars, joined by a line.
    pub fn series(&mut self, style: Style, spans: &[(f64, Span)]) {
        self.line(style, spans.iter().map(|(x, span)| [*x, span.centre]));
        self.spans(style, spans);
    }

    fn add(&mut self, shape: Shape, style: impl Into<Style>, points: impl IntoIterator<Item = Point>) {
        let points: Vec<_> = points.into_iter().filter(|&[x, y]| self.x.can_show(x) && self.y.can_show(y)).collect();
        if !points.is_empty() {
            self.marks.push(Mark { shape, style: style.into(), points });
        }
    }
}

/// Plots in a grid, under one legend.
#[derive(Debug, Clone)]
pub struct Chart {
    plots: Vec<Plot>,
    legend: Vec<(String, Style)>,
    /// What the colours of [`Colour::ramp`] stand for: the words at its low and its high end.
    ramp: Option<[String; 2]>,
}

impl Chart {
    pub fn new(plots: impl IntoIterator<Item = Plot>) -> Self {
        Self { plots: plots.into_iter().collect(), legend: Vec::new(), ramp: None }
    }

    /// Names styles. Entries with no name are left out.
    pub fn legend<S: Into<String>>(mut self, entries: impl IntoIterator<Item = (S, Style)>) -> Self {
        self.legend.extend(entries.into_iter().map(|(name, style)| (name.into(), style)));
        self.legend.retain(|(name, _)| !name.is_empty());
        self
    }

    /// Names the styles of [`Style::series`], in order.
    pub fn series_legend<S: Into<String>>(self, names: impl IntoIterator<Item = S>) -> Self {
        self.legend(names.into_iter().zip((0..).map(Style::series)))
    }

    pub fn ramp_legend(self, low: &str, high: &str) -> Self {
        Self { ramp: Some([low.to_owned(), high.to_owned()]), ..self }
    }
}
