//! The genes that a search chooses from.

use crate::Candidate;

/// A list of genes, each with a number of choices. Optimisers move in the unit cube, one axis for each gene.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Space {
    genes: Vec<usize>,
    starts: Vec<Start>,
    regularisers: Vec<usize>,
}

/// A candidate to try first.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Start {
    /// The choice of each gene, or the nearest one.
    pub choices: Vec<usize>,
    /// One that is outside the space trains as [`Candidate::Listed`], and optimisers go on from its nearest choices.
    pub is_inside: bool,
}

impl Space {
    /// Takes each gene's number of choices. A gene with one choice is fixed, and optimisers spend nothing on it.
    pub fn new(choices_per_gene: impl IntoIterator<Item = usize>) -> Self {
        Self { genes: choices_per_gene.into_iter().collect(), starts: Vec::new(), regularisers: Vec::new() }
    }

    pub fn with_starts(self, starts: Vec<Start>) -> Self {
        Self { starts, ..self }
    }

    /// Names by their places the genes that work against overfitting, such as dropout.
    pub fn with_regularisers(self, genes: impl IntoIterator<Item = usize>) -> Self {
        Self { regularisers: genes.into_iter().collect(), ..self }
    }

    pub(crate) fn regulariser_axes(&self) -> Vec<usize> {
        let free = (0..self.genes.len()).filter(|&gene| self.genes[gene] > 1);
        free.enumerate().filter(|(_, gene)| self.regularisers.contains(gene)).map(|(axis, _)| axis).collect()
    }

    pub(crate) fn starts(&self) -> impl Iterator<Item = Candidate> {
        self.starts.iter().enumerate().map(|(index, Start { choices, is_inside })| {
            if *is_inside { Candidate::Choices(choices.clone()) } else { Candidate::Listed(index) }
        })
    }

    /// The choice on each axis of a candidate or a start.
    pub(crate) fn on_axes(&self, candidate: &Candidate) -> Vec<usize> {
        let choices = match candidate {
            Candidate::Choices(choices) => choices,
            Candidate::Listed(index) => &self.starts[*index].choices,
        };
        choices.iter().zip(&self.genes).filter(|(_, count)| **count > 1).map(|(choice, _)| *choice).collect()
    }

    /// The middle of the part of the cube that picks these choices on the axes.
    pub(crate) fn centre(&self, on_axes: &[usize]) -> Vec<f64> {
        on_axes.iter().zip(self.axes()).map(|(&choice, count)| (choice as f64 + 0.5) / count as f64).collect()
    }

    /// The number of distinct candidates, or `usize::MAX` if there are more.
    pub fn size(&self) -> usize {
        self.genes.iter().fold(1, |size, &choices| size.saturating_mul(choices))
    }

    /// The number of choices of each gene that is not fixed: the axes of the cube.
    pub(crate) fn axes(&self) -> Vec<usize> {
        self.genes.iter().copied().filter(|&choices| choices > 1).collect()
    }

    /// The choice of every gene at a point of the cube.
    pub(crate) fn decode(&self, point: &[f64]) -> Vec<usize> {
        let mut coordinates = point.iter();
        let choose =
            |&choices: &usize| if choices > 1 { coordinates.next().map_or(0, |&x| choice(x, choices)) } else { 0 };
        self.genes.iter().map(choose).collect()
    }
}

/// The thesis' rule: `x` picks index ceil(x n) - 1, and 0 picks 0.
pub(crate) fn choice(x: f64, choices: usize) -> usize {
    ((x * choices as f64).ceil() as usize).clamp(1, choices) - 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_boundary_belongs_to_the_lower_choice() {
        let picked = [0.0, 0.1, 0.25, 0.26, 0.5, 0.75, 0.76, 1.0].map(|x| choice(x, 4));
        assert_eq!(picked, [0, 0, 0, 1, 1, 2, 3, 3]);
    }

    #[test]
    fn fixed_genes_take_no_axis() {
        let space = Space::new([1, 4, 1, 3]).with_regularisers([2, 3]);
        assert_eq!(space.regulariser_axes(), [1]);
        assert_eq!(space.axes(), [4, 3]);
        assert_eq!(space.decode(&[0.9, 0.5]), [0, 3, 0, 1]);
        assert_eq!(space.size(), 12);
    }
}
