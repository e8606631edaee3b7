//! A drawing as SVG. Only attributes are used, no CSS or ids, so that drawing programs agree with browsers, and figures
//! can share a page.

use super::canvas::Element;
use super::{Anchor, Canvas, Point, font};
use crate::report::markup::xml;

/// Text that has 8 points in print has 12 pixels on a screen.
const PIXELS_PER_POINT: f64 = 1.5;

impl Canvas {
    /// A document that stands alone and can also be put in a page.
    pub fn svg(&self) -> String {
        let [width, height] = self.size.map(f64::ceil);
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{}\" height=\"{}\" viewBox=\"0 0 {width} {height}\" \
             font-family=\"Helvetica, Arial, sans-serif\" font-size=\"{}\">\n\
             <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{}</svg>\n",
            PIXELS_PER_POINT * width,
            PIXELS_PER_POINT * height,
            font::SIZE,
            tags(&self.elements)
        )
    }
}

fn tags(elements: &[Element]) -> String {
    elements.iter().map(|element| tag(element) + "\n").collect()
}

fn tag(element: &Element) -> String {
    match element {
        Element::Line { colour, width, dashes, points } => {
            let dashes = match dashes.iter().map(f32::to_string).collect::<Vec<_>>().join(" ") {
                solid if solid.is_empty() => solid,
                dashes => format!(r#" stroke-dasharray="{dashes}""#),
            };
            let stroke = format!(r#"stroke="{colour}" stroke-width="{width}" stroke-linejoin="round"{dashes}"#);
            format!(r#"<polyline points="{}" fill="none" {stroke}/>"#, list(points))
        }
        Element::Area { colour, points } => format!(r#"<polygon points="{}" fill="{colour}"/>"#, list(points)),
        Element::Dots { colour, radius, points } => {
            let circle = |[x, y]: &Point| format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="{radius}"/>"#);
            format!(r#"<g fill="{colour}">{}</g>"#, points.iter().map(circle).collect::<String>())
        }
        Element::Text { colour, at: [x, y], anchor, degrees, text } => {
            let anchor = match anchor {
                Anchor::Start => "start",
                Anchor::Middle => "middle",
                Anchor::End => "end",
            };
            let turn = format!(r#" transform="rotate({} {x:.1} {y:.1})""#, -degrees);
            let turn = if *degrees == 0.0 { "" } else { &turn };
            format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" fill="{colour}"{turn}>{}</text>"#, xml(text))
        }
        Element::Clipped { corner: [x, y], size: [width, height], inner } => {
            let bounds = format!(r#"x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}""#);
            format!("<svg {bounds} viewBox=\"{x:.1} {y:.1} {width:.1} {height:.1}\">\n{}</svg>", tags(inner))
        }
    }
}

fn list(points: &[Point]) -> String {
    points.iter().map(|[x, y]| format!("{x:.1},{y:.1}")).collect::<Vec<_>>().join(" ")
}
