//! Which genes matter.

use engine_task::statistics::mean;

/// Each choice's effect is shrunk as if this many more trials had shown none, so that a rare choice cannot dominate.
const SHRINKAGE: f64 = 1.0;
const SWEEPS: usize = 30;

/// An additive model of a value, such as the error, with one effect for each choice of each gene.
#[derive(Debug, Clone, PartialEq)]
pub struct Importance {
    /// For each gene, its share of the value's variance. Together they are the share that the model explains, less
    /// what as many effects would explain of pure noise (the adjusted R squared).
    pub shares: Vec<f64>,
    /// For each gene and choice, what it adds to the mean value; `None` for a choice that no trial made.
    pub effects: Vec<Vec<Option<f64>>>,
    /// Trials beyond those that it takes to fit the effects at all. With only a few, the rest is noise.
    pub spare_trials: usize,
}

/// Fits all genes together, by backfitting. An optimiser makes good choices occur together, so comparing the means of
/// one gene's choices would credit it with the effects of others. Each trial is its choices and its value.
pub fn gene_importance(trials: &[(Vec<usize>, f64)]) -> Importance {
    let genes = trials.iter().map(|(choices, _)| choices.len()).min().unwrap_or(0);
    let mean = mean(trials.iter().map(|&(_, value)| value)).unwrap_or_default();
    let mut residuals: Vec<f64> = trials.iter().map(|(_, value)| value - mean).collect();
    let total: f64 = residuals.iter().map(|residual| residual * residual).sum();

    let columns: Vec<Vec<usize>> = (0..genes).map(|gene| trials.iter().map(|trial| trial.0[gene]).collect()).collect();
    let counts: Vec<Vec<f64>> = columns.iter().map(|column| sum_by_choice(column, std::iter::repeat(1.0))).collect();
    let mut effects: Vec<Vec<f64>> = counts.iter().map(|counts| vec![0.0; counts.len()]).collect();
    for _ in 0..SWEEPS {
        for ((column, counts), effects) in columns.iter().zip(&counts).zip(&mut effects) {
            column.iter().zip(&mut residuals).for_each(|(&choice, residual)| *residual += effects[choice]);
            let sums = sum_by_choice(column, residuals.iter().copied());
            *effects = sums.iter().zip(counts).map(|(sum, count)| sum / (count + SHRINKAGE)).collect();
            column.iter().zip(&mut residuals).for_each(|(&choice, residual)| *residual -= effects[choice]);
        }
    }

    let unexplained: f64 = residuals.iter().map(|residual| residual * residual).sum();
    let strength = |(effects, counts): (&Vec<f64>, &Vec<f64>)| effects.iter().zip(counts).map(|(e, n)| e * e * n).sum();
    let strengths: Vec<f64> = effects.iter().zip(&counts).map(strength).collect();
    let all_strengths: f64 = strengths.iter().sum();
    let free_effects = counts.iter().flatten().filter(|&&count| count > 0.0).count() - genes;
    let spare_trials = trials.len().saturating_sub(1 + free_effects);
    let explained = 1.0 - unexplained / total * (spare_trials + free_effects) as f64 / spare_trials as f64;
    let scale = if explained > 0.0 && all_strengths > 0.0 { explained / all_strengths } else { 0.0 };
    let observed = |(effects, counts): (&Vec<f64>, &Vec<f64>)| {
        effects.iter().zip(counts).map(|(&effect, &count)| (count > 0.0).then_some(effect)).collect()
    };
    Importance {
        shares: strengths.iter().map(|strength| strength * scale).collect(),
        effects: effects.iter().zip(&counts).map(observed).collect(),
        spare_trials,
    }
}

fn sum_by_choice(column: &[usize], values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut sums = vec![0.0; column.iter().max().map_or(0, |highest| highest + 1)];
    column.iter().zip(values).for_each(|(&choice, value)| sums[choice] += value);
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gene_that_only_follows_another_gets_no_credit() {
        // Gene 1 copies gene 0 in four trials of five; only gene 0 and, weakly, gene 2 act.
        let trial = |index: usize| {
            let (acts, weak) = (index % 2, index / 2 % 3);
            let follows = if index % 5 == 4 { 1 - acts } else { acts };
            (vec![acts, follows, weak], 3.0 * acts as f64 + 0.5 * weak as f64)
        };
        let Importance { shares, effects, .. } = gene_importance(&(0..300).map(trial).collect::<Vec<_>>());
        assert!(shares[0] > 0.9 && shares[1] < 0.001 && shares[2] > 0.05, "{shares:?}");
        assert!((effects[0][1].unwrap() - effects[0][0].unwrap() - 3.0).abs() < 0.05);
    }

    #[test]
    fn equal_values_explain_nothing() {
        assert_eq!(gene_importance(&[(vec![0], 1.0), (vec![2], 1.0)]).shares, [0.0]);
        assert!(gene_importance(&[]).shares.is_empty());
    }
}
