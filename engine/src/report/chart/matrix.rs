//! A confusion matrix, shaded by each cell's share of its row.

use super::{Anchor, Canvas, Colour, Draw, font};

const MAX_CELL: f64 = 30.0;
/// Room for an axis' label.
const MARGIN: f64 = 14.0;

pub struct Matrix {
    pub names: Vec<String>,
    /// A row for each true class, and a column for each answer.
    pub counts: Vec<Vec<usize>>,
}

impl Draw for Matrix {
    fn draw(&self, width: f64) -> Canvas {
        let names: Vec<_> = self.names.iter().map(|name| font::shortened(name, 0.19 * width)).collect();
        let left = MARGIN + names.iter().map(|name| font::width(name)).fold(0.0, f64::max) + 3.0;
        let cell = ((width - left) / names.len() as f64).min(MAX_CELL);
        let side = cell * names.len() as f64;
        let mut canvas = Canvas { size: [left + side, side + left], ..Canvas::default() };
        for (row, (name, counts)) in names.iter().zip(&self.counts).enumerate() {
            let middle = (row as f64 + 0.5) * cell + 3.0;
            canvas.text(Colour::INK, [left - 3.0, middle], Anchor::End, name);
            canvas.turned_text(Colour::INK, [left + middle, side + 3.0], Anchor::End, 90.0, name);
            for (column, &count) in counts.iter().enumerate() {
                let (x, share) =
                    (left + column as f64 * cell, count as f64 / counts.iter().sum::<usize>().max(1) as f64);
                canvas.rectangle(Colour::GRID.mix(Colour::series(0), share), [x, row as f64 * cell], [cell - 0.5; 2]);
                let text = if count > 0 { format!("{:.0}", 100.0 * share) } else { String::new() };
                let colour = if share > 0.7 { Colour::WHITE } else { Colour::INK };
                canvas.text(colour, [x + cell / 2.0, middle], Anchor::Middle, &text);
            }
        }
        canvas.turned_text(Colour::INK, [8.0, side / 2.0], Anchor::Middle, 90.0, "True class");
        canvas.text(Colour::INK, [left + side / 2.0, side + left - 3.0], Anchor::Middle, "Answer");
        canvas
    }
}
