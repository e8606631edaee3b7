//! Means, intervals, quantiles and ranks.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// With two seeds or two test groups, a 95% interval over both misses in up to 11% of simulated cases.
pub const MIN_DRAWS: usize = 3;

/// A mean over repeats.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    pub mean: f64,
    /// How far it is uncertain either way; `None` for a single value.
    pub spread: Option<f64>,
}

impl Estimate {
    /// The mean and the sample standard deviation; `None` if there are no values.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let values: Vec<f64> = values.into_iter().collect();
        let n = values.len() as f64;
        // Measuring from the first value gives equal values exactly their own mean and no deviation.
        let first = *values.first()?;
        let mean = first + values.iter().map(|value| value - first).sum::<f64>() / n;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Some(Self { mean, spread: (values.len() > 1).then(|| (squares / (n - 1.0)).sqrt()) })
    }

    /// The mean of independent values, with half the width of its 95% interval by Student's t.
    pub fn interval(values: &[f64]) -> Option<Self> {
        let Self { mean, spread } = Self::of(values.iter().copied())?;
        let count = values.len() as f64;
        Some(Self { mean, spread: spread.map(|deviation| critical_t(count - 1.0) * deviation / count.sqrt()) })
    }

    /// The mean of a full table of values, such as paired differences with a row for each seed and a column for each
    /// test group, with half the width of a 95% interval for which both the rows and the columns are random draws.
    /// There is no interval with fewer than [`MIN_DRAWS`] of either.
    ///
    /// This is the two-way analysis of variance with random effects, with Satterthwaite's degrees of freedom.
    pub fn crossed_interval(table: &[Vec<f64>]) -> Option<Self> {
        let row_means: Vec<f64> = table.iter().map(|row| mean(row.iter().copied())).collect::<Option<_>>()?;
        let column = |column: usize| mean(table.iter().map(|row| row[column]));
        let column_means: Vec<f64> = (0..table.first()?.len()).map(column).collect::<Option<_>>()?;
        let (of_rows, of_columns) = (Self::of(row_means.iter().copied())?, Self::of(column_means.iter().copied())?);
        if row_means.len().min(column_means.len()) < MIN_DRAWS {
            return Some(Self { spread: None, ..of_rows });
        }
        let (rows, columns) = (row_means.len() as f64, column_means.len() as f64);
        let residuals = table.iter().zip(&row_means).flat_map(|(row, row_mean)| {
            row.iter().zip(&column_means).map(move |(value, column_mean)| value - row_mean - column_mean + of_rows.mean)
        });
        let freedoms = [rows - 1.0, columns - 1.0, (rows - 1.0) * (columns - 1.0)];
        let by_rows = of_rows.spread?.powi(2) / rows;
        let by_columns = of_columns.spread?.powi(2) / columns;
        let by_residuals = residuals.map(|residual| residual.powi(2)).sum::<f64>() / (freedoms[2] * rows * columns);

        // The first two both hold the residual variance. The floors keep a chance low estimate from narrowing the interval.
        let variance = (by_rows + by_columns - by_residuals).max(by_rows.min(by_columns));
        let parts = [by_rows, by_columns, by_residuals].into_iter().zip(freedoms);
        let freedom = variance.powi(2) / parts.map(|(part, freedom)| part.powi(2) / freedom).sum::<f64>();
        let freedom = freedom.max(freedoms[0].min(freedoms[1]));
        Some(Self { spread: Some(critical_t(freedom) * variance.sqrt()), ..of_rows })
    }
}

/// `None` if there are no values.
pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    Estimate::of(values).map(|estimate| estimate.mean)
}

/// The middle value, or the mean of the middle two.
pub fn median(values: &[f64]) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    Some(sorted.get(sorted.len() / 2)?.midpoint(sorted[(sorted.len() - 1) / 2]))
}

/// How many standard errors a 95% interval reaches either way, with these degrees of freedom.
pub fn critical_t(freedom: f64) -> f64 {
    StudentsT::new(0.0, 1.0, freedom).map_or(f64::INFINITY, |distribution| distribution.inverse_cdf(0.975))
}

/// The value that the given share of the values does not pass.
pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    let place = (values.len().checked_sub(1)? as f64 * share).round() as usize;
    Some(*values.select_nth_unstable_by(place, f64::total_cmp).1)
}

/// Spearman's rank correlation; `None` if either side has no spread.
pub fn rank_correlation(a: &[f64], b: &[f64]) -> Option<f64> {
    let (a, b) = (centred_ranks(a), centred_ranks(b));
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    Some(dot(&a, &b) / (dot(&a, &a) * dot(&b, &b)).sqrt()).filter(|correlation| correlation.is_finite())
}

/// Tied values share their mean rank.
fn centred_ranks(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank =
        |value: &f64| sorted.partition_point(|other| other < value) + sorted.partition_point(|other| other <= value);
    values.iter().map(|value| (rank(value) as f64 - values.len() as f64) / 2.0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deviation_is_the_samples() {
        assert_eq!(Estimate::of([1.0, 2.0, 3.0]), Some(Estimate { mean: 2.0, spread: Some(1.0) }));
        assert_eq!(Estimate::of([0.1; 3]), Some(Estimate { mean: 0.1, spread: Some(0.0) }));
        assert_eq!(Estimate::of([4.0]), Some(Estimate { mean: 4.0, spread: None }));
        assert_eq!(Estimate::of([]), None);
    }

    #[test]
    fn the_interval_is_of_the_mean_and_needs_two_values() {
        let Estimate { mean, spread } = Estimate::interval(&[1.0, 2.0, 3.0]).unwrap();
        assert!(mean == 2.0 && (spread.unwrap() - 4.303 / 3.0_f64.sqrt()).abs() < 1e-3);
        assert_eq!(Estimate::interval(&[4.0]).unwrap().spread, None);
    }

    #[test]
    fn a_crossed_interval_needs_three_of_each_and_follows_the_larger_noise() {
        let table = |rows: &[f64], columns| rows.iter().map(|&value| vec![value; columns]).collect::<Vec<_>>();
        let spread = |table: Vec<Vec<f64>>| Estimate::crossed_interval(&table).unwrap().spread;
        assert_eq!(spread(table(&[1.0, 2.0], 50)), None);
        assert_eq!(spread(table(&[1.0, 2.0, 3.0], 2)), None);
        assert_eq!(spread(table(&[1.0; 3], 3)), Some(0.0));
        let over_rows = Estimate::interval(&[1.0, 2.0, 3.0]).unwrap().spread.unwrap();
        assert!((spread(table(&[1.0, 2.0, 3.0], 50)).unwrap() - over_rows).abs() < 1e-6);
        assert!((spread(vec![vec![1.0, 2.0, 3.0]; 50]).unwrap() - over_rows).abs() < 1e-6);
    }

    #[test]
    fn ties_share_a_rank() {
        assert_eq!(rank_correlation(&[1.0, 2.0, 30.0], &[9.0, 5.0, 4.0]), Some(-1.0));
        // The ranks 1, 2.5, 2.5, 4 against 1, 2, 3, 4.
        assert_eq!(rank_correlation(&[1.0, 2.0, 2.0, 3.0], &[1.0, 2.0, 3.0, 4.0]), Some(4.5 / 22.5_f64.sqrt()));
        assert_eq!(rank_correlation(&[1.0, 1.0], &[1.0, 2.0]), None);
    }
}
