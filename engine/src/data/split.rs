//! Dividing datasets into what is trained on and what is validated on.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use engine_faces::{groups_of, split_by_group, subset};

use super::leaks::{ensure_apart, join_groups};
use super::{Data, Overlap, Part, images_in};

/// What a search trains on, and what it is judged on.
pub struct Split {
    pub train: Vec<Arc<Part>>,
    pub validation: Vec<Arc<Part>>,
    /// What other data may share with it.
    pub overlap: Overlap,
}

/// Where the validation data comes from.
pub enum HeldOut {
    Share(f64),
    Dataset(Arc<Data>),
}

impl Split {
    pub fn new(
        datasets: &[Arc<Data>],
        held_out: &HeldOut,
        limit: Option<usize>,
        seed: u64,
        overlap: Overlap,
    ) -> Result<Self> {
        let pool = limited(datasets, limit, seed);
        let split = match held_out {
            HeldOut::Dataset(data) => {
                let validation = vec![Part::whole(data)];
                ensure_apart(&pool, &validation, "validation", overlap)?;
                Self { train: pool, validation, overlap }
            }
            HeldOut::Share(share) => Self::by_share(&pool, *share, seed, overlap)
                .with_context(|| format!("cannot split {}", datasets[0].file.path.display()))?,
        };
        ensure!(images_in(&split.train) >= 2, "the split leaves fewer than 2 labelled images to train on");
        ensure!(
            images_in(&split.validation) > 0,
            "no validation image has a label\nhint: change `data.validation` or `data.seed`"
        );
        Ok(split)
    }

    pub fn also_training_on(mut self, datasets: &[Arc<Data>]) -> Result<Self> {
        if !datasets.is_empty() {
            let parts = Vec::from_iter(datasets.iter().map(Part::whole));
            ensure_apart(&parts, &self.validation, "validation", self.overlap)?;
            self.train.extend(parts);
        }
        Ok(self)
    }

    fn by_share(pool: &[Arc<Part>], share: f64, seed: u64, overlap: Overlap) -> Result<Self> {
        let mut groups = groups_of(pool.iter().flat_map(|part| part.samples()))?;
        if let Some(joined) = join_groups(pool, &mut groups, overlap)? {
            tracing::warn!("{joined}");
        }
        let split = split_by_group(&groups, share, seed)?;
        let samples = pool.iter().flat_map(|part| part.indices.iter().map(|&index| (&part.data, index)));
        let samples = Vec::from_iter(samples);
        let [train, validation] = [split.train, split.validation].map(|side| {
            let by_dataset = side.chunk_by(|&a, &b| Arc::ptr_eq(samples[a].0, samples[b].0));
            by_dataset.map(|own| Part::new(samples[own[0]].0, own.iter().map(|&at| samples[at].1).collect())).collect()
        });
        Ok(Self { train, validation, overlap })
    }

    /// On both sides, with or without a label.
    pub fn images(&self) -> usize {
        self.parts().map(|part| part.indices.len()).sum()
    }

    /// The training parts without those that a teacher added beside true labels.
    pub fn divided(&self) -> impl Iterator<Item = &Arc<Part>> {
        let has_true_labels = self.train.iter().any(|part| !part.data.is_taught);
        self.train.iter().filter(move |part| part.data.is_taught != has_true_labels)
    }

    pub fn parts(&self) -> impl Iterator<Item = &Arc<Part>> + Clone {
        self.train.iter().chain(&self.validation)
    }
}

/// Each dataset gives its share of the limit, rounded so that the shares add up.
fn limited(datasets: &[Arc<Data>], limit: Option<usize>, seed: u64) -> Vec<Arc<Part>> {
    let total: usize = datasets.iter().map(|data| data.dataset.samples.len()).sum();
    let limit = limit.unwrap_or(total).min(total);
    let (mut parts, mut seen) = (Vec::new(), 0);
    for data in datasets {
        seen += data.dataset.samples.len();
        let share = limit * seen / total - parts.iter().map(|part: &Arc<Part>| part.indices.len()).sum::<usize>();
        parts.extend((share > 0).then(|| Part::new(data, subset(&data.dataset.samples, share, seed))));
    }
    parts
}
