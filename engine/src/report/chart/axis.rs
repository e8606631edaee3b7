//! Axes: their ranges and ticks.

/// The share of the data's range that is left free at each end.
const PADDING: f64 = 0.05;
/// How many more names than numbers an axis has room for, since names may stand upright.
const NAMES_PER_TICK: usize = 3;

#[derive(Debug, Clone)]
enum AxisKind {
    Linear,
    Whole,
    Log,
    Categories(Vec<String>),
}

#[derive(Debug, Clone)]
pub struct Axis {
    pub(super) label: String,
    kind: AxisKind,
    /// Ends that the data does not decide.
    start: Option<f64>,
    end: Option<f64>,
}

impl Axis {
    pub fn linear(label: impl Into<String>) -> Self {
        Self { label: label.into(), kind: AxisKind::Linear, start: None, end: None }
    }

    /// Linear, with ticks only at whole numbers.
    pub fn whole(label: impl Into<String>) -> Self {
        Self { kind: AxisKind::Whole, ..Self::linear(label) }
    }

    pub fn log(label: impl Into<String>) -> Self {
        Self { kind: AxisKind::Log, ..Self::linear(label) }
    }

    pub fn categories(label: impl Into<String>, names: Vec<String>) -> Self {
        let (start, end) = (Some(-0.5), Some(names.len().max(1) as f64 - 0.5));
        Self { label: label.into(), kind: AxisKind::Categories(names), start, end }
    }

    pub fn starting_at(self, start: f64) -> Self {
        Self { start: Some(start), ..self }
    }

    /// Marks beyond the end are cut off.
    pub fn ending_at(self, end: f64) -> Self {
        Self { end: Some(end), ..self }
    }

    pub(super) fn can_show(&self, value: f64) -> bool {
        self.straighten(value).is_finite()
    }

    /// Into the space in which distances on the axis are equal.
    fn straighten(&self, value: f64) -> f64 {
        if matches!(self.kind, AxisKind::Log) { value.log10() } else { value }
    }

    pub(super) fn fit(&self, values: impl Iterator<Item = f64>) -> Scale<'_> {
        let (start, end) = (self.start.map(|start| self.straighten(start)), self.end.map(|end| self.straighten(end)));
        let extend = |(low, high): (f64, f64), value: f64| (low.min(value), high.max(value));
        let (low, high) = values.map(|value| self.straighten(value)).fold((f64::MAX, f64::MIN), extend);
        let (low, high) = if low <= high { (low, high) } else { (0.0, 1.0) };
        let (low, high) = (start.unwrap_or(low), end.unwrap_or(high));
        if !(high - low).is_finite() || high - low <= 1e-9 * high.abs() {
            let margin = (0.1 * low.abs()).max(0.5);
            return Scale { axis: self, low: start.unwrap_or(low - margin), high: low + margin };
        }
        let margin = PADDING * (high - low);
        Scale { axis: self, low: start.unwrap_or(low - margin), high: end.unwrap_or(high + margin) }
    }
}

/// An axis with its range settled.
pub(super) struct Scale<'a> {
    axis: &'a Axis,
    low: f64,
    high: f64,
}

impl Scale<'_> {
    /// From 0 at the start to 1 at the end. Far outliers are brought near, since renderers lose huge coordinates.
    pub fn share(&self, value: f64) -> f64 {
        ((self.axis.straighten(value) - self.low) / (self.high - self.low)).clamp(-100.0, 100.0)
    }

    /// About `most` round values or fewer, with their labels.
    pub fn ticks(&self, most: usize) -> Vec<(f64, String)> {
        match &self.axis.kind {
            AxisKind::Linear => linear_ticks(self.low, self.high, most, 0.0),
            AxisKind::Whole => linear_ticks(self.low, self.high, most, 1.0),
            AxisKind::Log => self.log_ticks(most),
            AxisKind::Categories(names) => {
                let every = names.len().div_ceil(NAMES_PER_TICK * most).max(1);
                names.iter().enumerate().step_by(every).map(|(index, name)| (index as f64, name.clone())).collect()
            }
        }
    }

    fn log_ticks(&self, most: usize) -> Vec<(f64, String)> {
        let ticks = |mantissas: &[f64]| -> Vec<(f64, String)> {
            let decades = self.low.floor() as i32..=self.high.ceil() as i32;
            let tick = |decade: i32, mantissa: f64| (mantissa * 10_f64.powi(decade), decade);
            let all = decades.flat_map(|decade| mantissas.iter().map(move |&mantissa| tick(decade, mantissa)));
            let inside = all.filter(|(value, _)| (self.low..=self.high).contains(&value.log10()));
            inside.map(|(value, decade)| (value, label(value, decade))).collect()
        };
        match ticks(&[1.0, 2.0, 5.0]) {
            few if few.len() < 3 => linear_ticks(10_f64.powf(self.low), 10_f64.powf(self.high), most - 1, 0.0),
            many if many.len() > most + 2 => ticks(&[1.0]),
            enough => enough,
        }
    }
}

/// The least step of 1, 2 or 5 times a power of ten that is not below `rough`, and that power.
pub fn round_step(rough: f64) -> (f64, i32) {
    let decade = rough.log10().floor() as i32;
    let steps =
        [(1.0, decade), (2.0, decade), (5.0, decade)].map(|(factor, power)| (factor * 10_f64.powi(power), power));
    steps.into_iter().find(|&(step, _)| step >= rough).unwrap_or((10_f64.powi(decade + 1), decade + 1))
}

fn linear_ticks(low: f64, high: f64, most: usize, least_step: f64) -> Vec<(f64, String)> {
    let (step, power) = round_step(((high - low) / most as f64).max(least_step));
    let multiples = (low / step).ceil() as i64..=(high / step).floor() as i64;
    multiples.take(most + 1).map(|multiple| multiple as f64 * step).map(|value| (value, label(value, power))).collect()
}

/// `power` is the power of ten of the last digit that matters.
fn label(value: f64, power: i32) -> String {
    match power {
        _ if value == 0.0 => "0".to_owned(),
        ..-4 | 10.. => format!("{value:.*e}", (value.abs().log10().floor() as i32 - power).max(0) as usize),
        5.. if value.abs() >= 1e6 => format!("{}M", value / 1e6),
        3.. => format!("{}k", value / 1e3),
        _ => format!("{value:.*}", (-power).max(0) as usize),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: Axis, values: &[f64]) -> String {
        let ticks = axis.fit(values.iter().copied()).ticks(6);
        ticks.into_iter().map(|(_, label)| label).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn ticks_are_round() {
        assert_eq!(labels(Axis::linear(""), &[0.11, 0.58]), "0.1 0.2 0.3 0.4 0.5 0.6");
        assert_eq!(labels(Axis::linear("").starting_at(0.0), &[2.1e6]), "0 500k 1M 1.5M 2M");
        assert_eq!(labels(Axis::whole(""), &[1.0, 3.0]), "1 2 3");
        assert_eq!(labels(Axis::log(""), &[0.5, 60.0]), "0.5 1 2 5 10 20 50");
    }

    #[test]
    fn a_range_without_width_still_has_ticks() {
        assert_eq!(labels(Axis::linear(""), &[5.0]), "4.6 4.8 5.0 5.2 5.4");
        assert!(!labels(Axis::log(""), &[]).is_empty());
    }
}
