//! Confidence intervals over persons. A person's images are far from independent, so each person counts once.

use std::f64::consts::FRAC_PI_2;

use crate::report::Estimate;

/// The mean of one value for each person, with half the width of its 95% interval by Student's t.
pub fn over_persons(values: &[f64]) -> Estimate {
    let Estimate { mean, spread } = Estimate::of(values.iter().copied()).expect("there is a person");
    let count = values.len() as f64;
    Estimate { mean, spread: spread.map(|deviation| critical_t(count - 1.0) * deviation / count.sqrt()) }
}

/// With `t = sqrt(freedom) tan(a)`, the density of the angle `a` is proportional to `cos(a)^(freedom - 1)`.
fn critical_t(freedom: f64) -> f64 {
    const SLICES: usize = 2000;
    let width = FRAC_PI_2 / SLICES as f64;
    let masses: Vec<f64> = (0..SLICES).map(|slice| ((slice as f64 + 0.5) * width).cos().powf(freedom - 1.0)).collect();
    let mut left = 0.95 * masses.iter().sum::<f64>();
    let mut angle = 0.0;
    for mass in masses.into_iter().filter(|mass| *mass > 0.0) {
        angle += width * (left / mass).clamp(0.0, 1.0);
        left -= mass;
    }
    freedom.sqrt() * angle.tan()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn critical_values_are_those_of_the_tables() {
        for (freedom, expected) in [(1.0, 12.706), (2.0, 4.303), (4.0, 2.776), (9.0, 2.262), (1000.0, 1.962)] {
            assert!((critical_t(freedom) - expected).abs() < 1e-3, "{freedom}: {}", critical_t(freedom));
        }
    }

    #[test]
    fn the_interval_is_of_the_mean_and_needs_two_persons() {
        let Estimate { mean, spread } = over_persons(&[1.0, 2.0, 3.0]);
        assert!(mean == 2.0 && (spread.unwrap() - 4.303 / 3.0_f64.sqrt()).abs() < 1e-3);
        assert_eq!(over_persons(&[4.0]).spread, None);
    }
}
