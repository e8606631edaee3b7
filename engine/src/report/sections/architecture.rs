//! The best model's head, layer by layer.

use engine_runtime::collections::group;

use crate::report::chart::{Anchor, Canvas, Colour, Draw};
use crate::report::page::Section;
use crate::report::study::Study;
use crate::report::table::{Entry, Table};
use crate::results::LayerRow;

const COLUMN_WIDTH: f64 = 76.0;
const BOX_WIDTH: f64 = 65.0;
const ROW_HEIGHT: f64 = 13.0;
const BOX_HEIGHT: f64 = 11.5;
const TOP: f64 = 16.0;

/// Each stage's name and layers.
struct Diagram<'a>(&'a [(&'a str, Vec<&'a LayerRow>)]);

pub(super) fn section(study: &Study) -> Section {
    let mut section = Section::new("Architecture");
    let Some((_, run, winner)) = study.best().filter(|(_, run, _)| !run.layers.is_empty()) else { return section };
    // A layer's name starts with its stage's, as in `block3.1.conv`.
    let stages = group(run.layers.iter().copied(), |layer| layer.name.split('.').next().unwrap_or_default());
    let caption = format!(
        "The best model's trained layers, {}. Stages run from left to right, and their layers from top to bottom. A layer shows its \
         kernel and its output channels, and a stage the map that it puts out. An add takes in its block's input; a \
         concat joins the two convolutions above it, which run side by side.",
        winner.genome
    );
    section.figure("architecture", caption, &Diagram(&stages));

    let row = |(name, layers): &(&str, Vec<&LayerRow>)| {
        vec![
            ("Stage", Entry::text(*name)),
            ("Output", Entry::Text(output(layers))),
            ("Nominal parameters", Entry::number(layers.iter().map(|layer| layer.params as f64).sum::<f64>(), 0)),
            ("Nominal MFLOPs", Entry::number(layers.iter().map(|layer| layer.mflops).sum::<f64>(), 2)),
        ]
    };
    section.table(Table::new("architecture", format!("The stages of {}.", winner.genome), stages.iter().map(row)));
    section
}

fn output(layers: &[&LayerRow]) -> String {
    layers.last().map(|last| format!("{}×{}×{}", last.height, last.width, last.channels)).unwrap_or_default()
}

impl Draw for Diagram<'_> {
    fn draw(&self, width: f64) -> Canvas {
        let (columns, mut canvas, mut top) = ((width / COLUMN_WIDTH) as usize, Canvas::default(), TOP);
        for (index, (name, layers)) in self.0.iter().enumerate() {
            let left = 2.0 + (index % columns) as f64 * COLUMN_WIDTH;
            if index % columns == 0 {
                top = canvas.size[1] + TOP;
            }
            let bottom = draw_stage(&mut canvas, [left, top], name, layers);
            if (index + 1) % columns != 0 && index + 1 < self.0.len() {
                let from = [left + BOX_WIDTH, bottom - ROW_HEIGHT + BOX_HEIGHT / 2.0];
                draw_arrow(&mut canvas, from, top + BOX_HEIGHT / 2.0);
            }
            canvas.size = [columns.min(self.0.len()) as f64 * COLUMN_WIDTH, canvas.size[1].max(bottom + ROW_HEIGHT)];
        }
        canvas
    }
}

/// Returns where the last layer's row ends.
fn draw_stage(canvas: &mut Canvas, [left, mut top]: [f64; 2], name: &str, layers: &[&LayerRow]) -> f64 {
    let centre = left + BOX_WIDTH / 2.0;
    canvas.text(Colour::INK, [centre, top - 4.0], Anchor::Middle, name);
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
        canvas.text(Colour::INK, [centre, top + 8.5], Anchor::Middle, &text);
        top += ROW_HEIGHT;
    }
    canvas.text(Colour::SOFT, [centre, top + 8.0], Anchor::Middle, &output(layers));
    top
}

/// From the side of a stage's last layer to the side of the next stage's first.
fn draw_arrow(canvas: &mut Canvas, [x, y]: [f64; 2], to_y: f64) {
    let (middle, tip) = (x + 4.0, x + COLUMN_WIDTH - BOX_WIDTH);
    canvas.line(Colour::SOFT, 0.6, &[[x, y], [middle, y], [middle, to_y], [tip - 3.0, to_y]]);
    canvas.area(Colour::SOFT, &[[tip, to_y], [tip - 4.0, to_y - 2.0], [tip - 4.0, to_y + 2.0]]);
}
