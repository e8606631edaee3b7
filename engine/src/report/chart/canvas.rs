//! SVG elements. Only attributes are used, no CSS or ids, so that drawing programs and LaTeX converters agree with
//! browsers, and figures can share a page.

use super::{Colour, Point};
use crate::report::markup::xml;

const FONT_SIZE: f64 = 12.0;

/// Which end of a text is at its point.
#[derive(Debug, Clone, Copy)]
pub enum Anchor {
    Start,
    Middle,
    End,
}

#[derive(Debug, Default)]
pub struct Canvas {
    elements: String,
}

impl Canvas {
    /// An estimate, since the viewer picks the font.
    pub fn text_width(text: &str) -> f64 {
        text.chars().count() as f64 * FONT_SIZE * 0.54
    }

    pub fn line(&mut self, colour: Colour, width: f64, points: &[Point]) {
        let points = list(points);
        self.push(format!(
            r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="{width}" stroke-linejoin="round"/>"#
        ));
    }

    pub fn area(&mut self, colour: Colour, opacity: f64, points: &[Point]) {
        self.push(format!(r#"<polygon points="{}" fill="{colour}" fill-opacity="{opacity}"/>"#, list(points)));
    }

    pub fn dots(&mut self, colour: Colour, radius: f64, points: &[Point]) {
        self.push(format!(r#"<g fill="{colour}">{}</g>"#, circles(radius, points)));
    }

    pub fn rings(&mut self, colour: Colour, radius: f64, points: &[Point]) {
        self.push(format!(r#"<g fill="none" stroke="{colour}" stroke-width="1.5">{}</g>"#, circles(radius, points)));
    }

    pub fn rectangle(&mut self, colour: Colour, corner: Point, size: Point) {
        self.push(format!(r#"<rect {} fill="{colour}"/>"#, bounds(corner, size)));
    }

    pub fn text(&mut self, colour: Colour, at: Point, anchor: Anchor, text: &str) {
        self.styled_text(at, anchor, &format!(r#"fill="{colour}""#), text);
    }

    pub fn heading(&mut self, at: Point, anchor: Anchor, text: &str) {
        self.styled_text(at, anchor, &format!(r#"fill="{}" font-weight="bold""#, Colour::INK), text);
    }

    /// Text turned anticlockwise about its point.
    pub fn turned_text(&mut self, colour: Colour, [x, y]: Point, anchor: Anchor, degrees: f64, text: &str) {
        let style = format!(r#"fill="{colour}" transform="rotate({} {x:.1} {y:.1})""#, -degrees);
        self.styled_text([x, y], anchor, &style, text);
    }

    /// Adds what `inner` holds within a rectangle.
    pub fn clipped(&mut self, corner: Point, size: Point, inner: Self) {
        let view = format!("{:.1} {:.1} {:.1} {:.1}", corner[0], corner[1], size[0], size[1]);
        self.push(format!("<svg {} viewBox=\"{view}\">\n{}</svg>", bounds(corner, size), inner.elements));
    }

    pub fn finish(self, [width, height]: Point) -> String {
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width:.0}\" height=\"{height:.0}\" \
             viewBox=\"0 0 {width:.0} {height:.0}\" font-family=\"Helvetica, Arial, sans-serif\" \
             font-size=\"{FONT_SIZE}\">\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{}</svg>\n",
            self.elements
        )
    }

    fn styled_text(&mut self, [x, y]: Point, anchor: Anchor, style: &str, text: &str) {
        let anchor = match anchor {
            Anchor::Start => "start",
            Anchor::Middle => "middle",
            Anchor::End => "end",
        };
        self.push(format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" {style}>{}</text>"#, xml(text)));
    }

    fn push(&mut self, element: String) {
        self.elements += &element;
        self.elements.push('\n');
    }
}

fn list(points: &[Point]) -> String {
    points.iter().map(|[x, y]| format!("{x:.1},{y:.1}")).collect::<Vec<_>>().join(" ")
}

fn circles(radius: f64, points: &[Point]) -> String {
    points.iter().map(|[x, y]| format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="{radius}"/>"#)).collect()
}

fn bounds([x, y]: Point, [width, height]: Point) -> String {
    format!(r#"x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}""#)
}
