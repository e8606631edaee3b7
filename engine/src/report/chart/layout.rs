//! Places a chart's legend, plots and axes.

use super::{Anchor, Canvas, Chart, Colour, Plot, Point, Shape};

const LINE_HEIGHT: f64 = 20.0;
const RAMP_STEPS: usize = 40;
const MAX_LABEL_CHARS: usize = 24;

pub(super) fn draw(chart: &Chart) -> String {
    let (columns, size) = match chart.plots.len() {
        0 | 1 => (1, [640.0, 340.0]),
        2 | 4 => (2, [465.0, 300.0]),
        _ => (3, [310.0, 260.0]),
    };
    let width = columns as f64 * size[0];
    let mut canvas = Canvas::default();
    let mut top = legend(&mut canvas, chart, width);
    for row in chart.plots.chunks(columns) {
        for (column, plot) in row.iter().enumerate() {
            draw_plot(&mut canvas, plot, [column as f64 * size[0], top], size);
        }
        top += size[1];
    }
    canvas.finish([width, top])
}

/// Returns the height that it takes.
fn legend(canvas: &mut Canvas, chart: &Chart, width: f64) -> f64 {
    const LEFT: f64 = 56.0;
    let [mut x, mut y] = [LEFT, 16.0];
    if let Some([low, high]) = &chart.ramp {
        x += Canvas::text_width(low);
        canvas.text(Colour::INK, [x - 6.0, y], Anchor::End, low);
        for step in 0..RAMP_STEPS {
            canvas.rectangle(Colour::ramp(step as f64 / (RAMP_STEPS - 1) as f64), [x, y - 9.0], [3.5, 10.0]);
            x += 3.0;
        }
        canvas.text(Colour::INK, [x + 6.0, y], Anchor::Start, high);
        x += Canvas::text_width(high) + 30.0;
    }
    for (name, colour) in &chart.legend {
        let entry_width = Canvas::text_width(name) + 36.0;
        if x > LEFT && x + entry_width > width {
            [x, y] = [LEFT, y + LINE_HEIGHT];
        }
        canvas.rectangle(*colour, [x, y - 6.0], [16.0, 4.0]);
        canvas.text(Colour::INK, [x + 21.0, y], Anchor::Start, name);
        x += entry_width;
    }
    if x > LEFT { y + 6.0 } else { 0.0 }
}

fn draw_plot(canvas: &mut Canvas, plot: &Plot, corner: Point, size: Point) {
    let coordinates = |axis: usize| plot.marks.iter().flat_map(move |mark| mark.points.iter().map(move |p| p[axis]));
    let (x_scale, y_scale) = (plot.x.fit(coordinates(0)), plot.y.fit(coordinates(1)));
    let (left, right) = (corner[0] + 56.0, corner[0] + size[0] - 14.0);
    let mut x_ticks = x_scale.ticks(((right - left) / 45.0) as usize);
    x_ticks.iter_mut().for_each(|(_, label)| *label = shortened(label, MAX_LABEL_CHARS));
    let widest = x_ticks.iter().map(|(_, label)| Canvas::text_width(label)).fold(0.0, f64::max);
    let room = (right - left) / x_ticks.len() as f64;
    let slant = (widest + 4.0 > room).then_some(if room < 22.0 { 75.0_f64 } else { 35.0 });
    let slant_height = slant.map_or(0.0, |degrees| widest * degrees.to_radians().sin() - 4.0);
    let top = corner[1] + if plot.title.is_empty() { 10.0 } else { 28.0 };
    let bottom = corner[1] + size[1] - 44.0 - slant_height;
    let x_of = |x| left + x_scale.share(x) * (right - left);
    let y_of = |y| bottom - y_scale.share(y) * (bottom - top);

    for (value, label) in y_scale.ticks(6) {
        let y = y_of(value);
        canvas.line(Colour::GRID, 1.0, &[[left, y], [right, y]]);
        canvas.text(Colour::SOFT, [left - 6.0, y + 4.0], Anchor::End, &label);
    }
    for (value, label) in x_ticks {
        let x = x_of(value);
        canvas.line(Colour::SOFT, 1.0, &[[x, bottom], [x, bottom + 4.0]]);
        if let Some(degrees) = slant {
            canvas.turned_text(Colour::SOFT, [x + 4.0, bottom + 11.0], Anchor::End, degrees, &label);
        } else {
            canvas.text(Colour::SOFT, [x, bottom + 17.0], Anchor::Middle, &label);
        }
    }
    let title_chars = ((size[0] - 60.0) / Canvas::text_width("n")) as usize;
    canvas.heading([left, top - 9.0], Anchor::Start, &shortened(&plot.title, title_chars));
    canvas.text(Colour::INK, [(left + right) / 2.0, bottom + slant_height + 35.0], Anchor::Middle, &plot.x.label);
    canvas.turned_text(Colour::INK, [corner[0] + 13.0, (top + bottom) / 2.0], Anchor::Middle, 90.0, &plot.y.label);

    let mut marks = Canvas::default();
    for mark in &plot.marks {
        let points: Vec<Point> = mark.points.iter().map(|&[x, y]| [x_of(x), y_of(y)]).collect();
        let Some(&[x, y]) = points.first() else { continue };
        match &mark.shape {
            Shape::Line { width } => marks.line(mark.colour, *width, &points),
            Shape::Area { opacity } => marks.area(mark.colour, *opacity, &points),
            Shape::Dots { radius } => marks.dots(mark.colour, *radius, &points),
            Shape::Rings => marks.rings(mark.colour, 6.0, &points),
            Shape::Label(text) => {
                let fits = x + 8.0 + Canvas::text_width(text) < right;
                let (anchor, x) = if fits { (Anchor::Start, x + 7.0) } else { (Anchor::End, x - 7.0) };
                marks.text(mark.colour, [x, (y - 5.0).max(top + 10.0)], anchor, text);
            }
        }
    }
    canvas.clipped([left, top], [right - left, bottom - top], marks);
    canvas.line(Colour::SOFT, 1.0, &[[left, top], [left, bottom], [right, bottom]]);
}

/// Cuts out the middle, since names that are paths or settings differ at their ends.
fn shortened(text: &str, most: usize) -> String {
    let chars: Vec<char> = text.chars().collect();
    if chars.len() <= most {
        return text.to_owned();
    }
    let (head, tail) = (&chars[..most / 3], &chars[chars.len() - (most - most / 3 - 1)..]);
    head.iter().chain(&['…']).chain(tail).collect()
}
