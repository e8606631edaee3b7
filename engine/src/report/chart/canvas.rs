//! A drawing, before it becomes SVG or PDF. Lengths are in points, from the top left corner.

use super::{Colour, Point, Style, font};

/// Which end of a text is at its point.
#[derive(Debug, Clone, Copy)]
pub enum Anchor {
    Start,
    Middle,
    End,
}

#[derive(Debug, Clone)]
pub(super) enum Element {
    Line { colour: Colour, width: f64, dashes: &'static [f32], points: Vec<Point> },
    Area { colour: Colour, points: Vec<Point> },
    Dots { colour: Colour, radius: f64, points: Vec<Point> },
    Text { colour: Colour, at: Point, anchor: Anchor, degrees: f64, text: String },
    Clipped { corner: Point, size: Point, inner: Vec<Element> },
}

#[derive(Debug, Clone, Default)]
pub struct Canvas {
    pub size: Point,
    pub(super) elements: Vec<Element>,
}

impl Canvas {
    pub fn line(&mut self, style: impl Into<Style>, width: f64, points: &[Point]) {
        let Style { colour, dashes, .. } = style.into();
        self.elements.push(Element::Line { colour, width, dashes, points: points.to_vec() });
    }

    pub fn area(&mut self, colour: Colour, points: &[Point]) {
        self.elements.push(Element::Area { colour, points: points.to_vec() });
    }

    pub fn rectangle(&mut self, colour: Colour, [x, y]: Point, [width, height]: Point) {
        self.area(colour, &[[x, y], [x + width, y], [x + width, y + height], [x, y + height]]);
    }

    pub(super) fn marker(&mut self, style: Style, centre: Point) {
        let outline = style.marker.outline(centre);
        self.area(if style.marker.is_hollow { Colour::WHITE } else { style.colour }, &outline);
        self.line(style.colour, 0.7, &outline);
    }

    pub fn text(&mut self, colour: Colour, at: Point, anchor: Anchor, text: &str) {
        self.turned_text(colour, at, anchor, 0.0, text);
    }

    /// Text turned anticlockwise about its point.
    pub(super) fn turned_text(&mut self, colour: Colour, at: Point, anchor: Anchor, degrees: f64, text: &str) {
        if !text.is_empty() {
            self.elements.push(Element::Text { colour, at, anchor, degrees, text: text.to_owned() });
        }
    }
}

impl Anchor {
    /// How far before its point a text starts.
    pub(super) fn offset(self, text: &str) -> f64 {
        match self {
            Self::Start => 0.0,
            Self::Middle => font::width(text) / 2.0,
            Self::End => font::width(text),
        }
    }
}
