//! The best head, layer by layer.

use crate::report::chart::{Anchor, Canvas};
use crate::report::study::{Study, group};
use crate::report::{Colour, Entry, Section, Table};
use crate::results::LayerRow;

const COLUMN_WIDTH: f64 = 116.0;
const BOX_WIDTH: f64 = 100.0;
const ROW_HEIGHT: f64 = 23.0;
const BOX_HEIGHT: f64 = 20.0;
const TOP: f64 = 28.0;
const COLUMNS: usize = 8;

pub(super) fn section(study: &Study) -> Section {
    let mut section = Section::new("Architecture");
    let Some((_, run, winner)) = study.best().filter(|(_, run, _)| !run.layers.is_empty()) else { return section };
    // A layer's name starts with its stage's, as in `block3.1.conv`.
    let stages = group(run.layers.iter().copied(), |layer| layer.name.split('.').next().unwrap_or_default());
    let caption = format!(
        "The best head, {}. Stages run from left to right, and their layers from top to bottom. A layer shows its \
         kernel and its output channels, and a stage the map that it puts out. An add takes in its block's input; a \
         concat joins the two convolutions above it, which run side by side.",
        winner.genome
    );
    section.figure("architecture", caption, diagram(&stages));

    let row = |(name, layers): &(&str, Vec<&LayerRow>)| {
        vec![
            ("Stage", Entry::text(*name)),
            ("Layers", Entry::count(layers.len())),
            ("Output", Entry::Text(output(layers))),
            ("Parameters", Entry::number(layers.iter().map(|layer| layer.params as f64).sum::<f64>(), 0)),
            ("MFLOPs", Entry::number(layers.iter().map(|layer| layer.mflops).sum::<f64>(), 3)),
        ]
    };
    section.table(Table::new("architecture", format!("The stages of {}.", winner.genome), stages.iter().map(row)));
    section
}

fn output(layers: &[&LayerRow]) -> String {
    layers.last().map(|last| format!("{} × {} × {}", last.height, last.width, last.channels)).unwrap_or_default()
}

fn diagram(stages: &[(&str, Vec<&LayerRow>)]) -> String {
    let mut canvas = Canvas::default();
    let mut top = TOP;
    for row in stages.chunks(COLUMNS) {
        for (column, (name, layers)) in row.iter().enumerate() {
            let left = 2.0 + column as f64 * COLUMN_WIDTH;
            let bottom = draw_stage(&mut canvas, [left, top], name, layers);
            if column + 1 < row.len() {
                draw_arrow(
                    &mut canvas,
                    [left + BOX_WIDTH, bottom - ROW_HEIGHT + BOX_HEIGHT / 2.0],
                    top + BOX_HEIGHT / 2.0,
                );
            }
        }
        top += ROW_HEIGHT * row.iter().map(|(_, layers)| layers.len() + 1).max().unwrap_or(0) as f64 + TOP;
    }
    canvas.finish([stages.len().min(COLUMNS) as f64 * COLUMN_WIDTH, top - TOP])
}

/// Returns where the last layer's row ends.
fn draw_stage(canvas: &mut Canvas, [left, mut top]: [f64; 2], name: &str, layers: &[&LayerRow]) -> f64 {
    let centre = left + BOX_WIDTH / 2.0;
    canvas.heading([centre, top - 9.0], Anchor::Middle, name);
    for layer in layers {
        let (kind, kernel, channels) = (layer.kind.as_str(), layer.kernel, layer.channels);
        let (colour, text) = match kind {
            "conv" => (Colour::series(0), format!("conv {kernel}×{kernel}, {channels}")),
            "depthwise" => (Colour::series(2), format!("depthwise {kernel}×{kernel}")),
            "dense" => (Colour::series(6), format!("dense {channels}")),
            "add" | "concat" => (Colour::series(4), kind.to_owned()),
            _ if kernel > 0 => (Colour::series(1), format!("{kind} {kernel}×{kernel}")),
            _ => (Colour::FAINT, kind.to_owned()),
        };
        canvas.rectangle(colour.mix(Colour::WHITE, 0.7), [left, top], [BOX_WIDTH, BOX_HEIGHT]);
        canvas.text(Colour::INK, [centre, top + 14.0], Anchor::Middle, &text);
        top += ROW_HEIGHT;
    }
    canvas.text(Colour::SOFT, [centre, top + 13.0], Anchor::Middle, &output(layers));
    top
}

/// From the side of a stage's last layer to the side of the next stage's first.
fn draw_arrow(canvas: &mut Canvas, [x, y]: [f64; 2], to_y: f64) {
    let (middle, tip) = (x + 6.0, x + COLUMN_WIDTH - BOX_WIDTH);
    canvas.line(Colour::SOFT, 1.0, &[[x, y], [middle, y], [middle, to_y], [tip - 5.0, to_y]]);
    canvas.area(Colour::SOFT, 1.0, &[[tip, to_y], [tip - 6.0, to_y - 3.0], [tip - 6.0, to_y + 3.0]]);
}
