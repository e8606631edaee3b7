//! One pass of a backbone over a part of a dataset, for all the layers that any run taps.

use std::sync::Arc;

use anyhow::Result;

use super::{Context, Output, timing};
use crate::data::Part;
use crate::executor::Span;
use crate::jobs::{Extraction, FeatureSet, ShardJob, Work};
use crate::results::Tables;

pub struct Features {
    pub part: Arc<Part>,
    pub extraction: Extraction,
    /// One for each layer.
    pub sets: Vec<FeatureSet>,
    /// Of one view, up to the last of the layers.
    pub flops: u64,
}

impl Features {
    /// Forward passes: images times views.
    pub fn passes(&self) -> u64 {
        (self.part.indices.len() * self.extraction.views()) as u64
    }

    pub fn jobs(&self) -> Vec<ShardJob> {
        self.extraction.jobs(&self.part, &self.sets, self.flops)
    }

    pub(super) fn run(&self, context: &Context) -> Result<Output> {
        let jobs = self.jobs();
        let spans: Vec<_> = context.run(&jobs)?.into_iter().map(|done| done.computed).collect();
        let computed: u64 =
            jobs.iter().zip(&spans).filter(|(_, span)| span.is_some()).map(|(job, _)| job.steps().1).sum();
        let span = Span::without_gaps(spans.into_iter().flatten());
        if let Some(seconds) = span.map(|span| span.seconds()) {
            tracing::info!("{}: {computed} views, {:.0} a second", context.name, computed as f64 / seconds);
        }
        let shares = [(span, computed), (None, self.passes() - computed)].into_iter().filter(|(_, passes)| *passes > 0);
        let timings = shares.map(|(span, passes)| timing("features", self.part.data.name(), span, passes)).collect();
        Ok(Tables { timings, ..Tables::default() }.into())
    }
}
