//! What a table holds in one row and column.

use engine_faces::spreadsheet_text;
use engine_task::statistics::Estimate;

use crate::report::chart::Span;

/// How a number is shown. CSV keeps every digit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Digits {
    Decimals(usize),
    /// Three significant digits, in thousands (k) or millions (M).
    Short,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Entry {
    Text(String),
    /// Text in a fixed-width font, such as a genome.
    Code(String),
    Mean(Estimate, Digits),
    /// A median with the lowest and the highest value. The mean is only for CSV.
    Range {
        span: Span,
        mean: f64,
        digits: Digits,
    },
    /// A difference with its 95% interval, unless there were too few repeats or groups for one.
    Difference(Estimate, Digits),
    Bold(Box<Entry>),
    Missing,
}

impl Entry {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    pub fn count(count: usize) -> Self {
        Self::number(count as f64, 0)
    }

    pub fn number(value: impl Into<Option<f64>>, decimals: usize) -> Self {
        Self::mean(Estimate::of(value.into()), decimals)
    }

    pub fn mean(estimate: Option<Estimate>, decimals: usize) -> Self {
        estimate.map_or(Self::Missing, |estimate| Self::Mean(estimate, Digits::Decimals(decimals)))
    }

    /// The number that it stands for, with its error bar.
    pub fn span(&self) -> Option<Span> {
        match self {
            Self::Mean(estimate, _) | Self::Difference(estimate, _) => Some((*estimate).into()),
            Self::Range { span, .. } => Some(*span),
            Self::Bold(entry) => entry.span(),
            _ => None,
        }
    }

    pub fn shown(&self) -> String {
        match *self {
            Self::Text(ref text) | Self::Code(ref text) => text.clone(),
            Self::Mean(Estimate { mean, spread: Some(spread) }, digits) if spread > 0.0 => {
                format!("{} ± {}", digits.of(mean), digits.of(spread))
            }
            Self::Mean(Estimate { mean, .. }, digits) => digits.of(mean),
            Self::Range { span: Span { centre, ends }, digits, .. } => match ends.map(|end| digits.of(end)) {
                [low, high] if low == high => low,
                [low, high] => format!("{} ({low}–{high})", digits.of(centre)),
            },
            Self::Difference(Estimate { mean, spread }, digits) => {
                let signed = |value: f64| format!("{}{}", if value > 0.0 { "+" } else { "" }, digits.of(value));
                let interval = |spread| format!("[{}, {}]", signed(mean - spread), signed(mean + spread));
                format!("{} {}", signed(mean), spread.map_or("(n too small)".to_owned(), interval))
            }
            Self::Bold(ref entry) => entry.shown(),
            Self::Missing => "–".to_owned(),
        }
    }

    /// Its fields in CSV, each with what follows the column's heading there.
    pub(super) fn fields(&self) -> Vec<(&'static str, String)> {
        let numbers = match *self {
            Self::Text(ref text) | Self::Code(ref text) => return vec![("", spreadsheet_text(text))],
            Self::Bold(ref entry) => return entry.fields(),
            Self::Missing => Vec::new(),
            Self::Mean(Estimate { mean, spread }, _) => vec![("", Some(mean)), (" ±", spread)],
            Self::Range { span: Span { centre, ends: [low, high] }, mean, .. } => {
                vec![(" median", Some(centre)), (" min", Some(low)), (" max", Some(high)), (" mean", Some(mean))]
            }
            Self::Difference(Estimate { mean, spread }, _) => vec![
                ("", Some(mean)),
                (" 95% low", spread.map(|spread| mean - spread)),
                (" 95% high", spread.map(|spread| mean + spread)),
            ],
        };
        numbers.into_iter().filter_map(|(suffix, number)| Some((suffix, number?.to_string()))).collect()
    }
}

impl Digits {
    /// The decimals that give a value this many significant digits.
    pub fn significant(value: f64, count: i32) -> usize {
        if value.is_normal() { (count - 1 - value.abs().log10().floor() as i32).clamp(0, 15) as usize } else { 0 }
    }

    /// Whole numbers get commas between their thousands.
    pub fn of(self, value: f64) -> String {
        let Self::Decimals(decimals) = self else {
            let units = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
            let (size, unit) = units.into_iter().find(|(size, _)| value.abs() >= 0.9995 * size).unwrap_or((1.0, ""));
            let decimals = if size > 1.0 { Self::significant(value / size / 0.9995, 3) } else { 0 };
            return Self::Decimals(decimals).of(value / size) + unit;
        };
        let mut text = format!("{value:.decimals$}");
        if decimals == 0 && value.is_finite() {
            let first_digit = usize::from(text.starts_with('-'));
            for place in (first_digit + 1..=text.len().saturating_sub(3)).rev().step_by(3) {
                text.insert(place, ',');
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_numbers_are_grouped_or_shortened() {
        let numbers = [999.0, 1000.0, -559_315.0, 999_800.0, 7_020_293.0];
        assert_eq!(numbers.map(|n| Digits::Decimals(0).of(n)), ["999", "1,000", "-559,315", "999,800", "7,020,293"]);
        assert_eq!(numbers.map(|n| Digits::Short.of(n)), ["999", "1.00k", "-559k", "1.00M", "7.02M"]);
    }
}
