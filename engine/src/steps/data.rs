//! Reading datasets, splitting them and checking them for leaks. These steps run while a plan is made, as all later keys depend on their outputs.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use engine_runtime::facts::Facts;
use engine_runtime::graph::{NodeIndex, Step, Workload};
use engine_runtime::job::Span;

use super::context::{Context, Scope, facts};
use crate::data::{Data, HeldOut, Listing, Overlap, Part, Split, ensure_apart};
use crate::results::{Tables, TimingRow};

pub struct ReadDataset(pub Arc<Listing>);

impl Step<Context> for ReadDataset {
    const KIND: &'static str = "dataset";
    type Output = Arc<Data>;

    fn inputs(&self) -> Vec<NodeIndex> {
        Vec::new()
    }

    fn facts(&self) -> Facts {
        facts().with("name", &self.0.file.name).with("task", &self.0.file.task).with("files and labels", self.0.content)
    }

    fn run(&self, scope: &Scope, tables: &mut Tables) -> Result<Arc<Data>> {
        let start = SystemTime::now();
        let data = self.0.read(&scope.context().store)?;
        scope.context().sources.get(data.content, || Ok(data.source.clone()))?;
        let row = TimingRow::new(Self::KIND, data.name(), Some(Span::since(start)), data.dataset.samples.len() as u64);
        tables.timings.push(TimingRow { cached: data.cached, ..row });
        Ok(Arc::new(data))
    }
}

pub struct SplitData {
    pub datasets: Vec<Arc<Data>>,
    /// Those that a teacher has labelled.
    pub taught: Vec<Arc<Data>>,
    pub held_out: HeldOut,
    pub limit: Option<usize>,
    pub seed: u64,
    pub overlap: Overlap,
    pub inputs: Vec<NodeIndex>,
}

impl SplitData {
    pub fn subject(&self) -> String {
        Vec::from_iter(self.datasets.iter().chain(&self.taught).map(|data| data.name())).join(" + ")
    }
}

impl Step<Context> for SplitData {
    const KIND: &'static str = "split";
    type Output = Arc<Split>;

    fn inputs(&self) -> Vec<NodeIndex> {
        self.inputs.clone()
    }

    fn facts(&self) -> Facts {
        let facts = Facts::default().with("data.train", Vec::from_iter(self.datasets.iter().map(|data| data.name())));
        let facts = match &self.held_out {
            HeldOut::Share(share) => facts.with("data.validation", share),
            HeldOut::Dataset(data) => facts.with("data.validation", data.name()),
        };
        facts.with("data.limit", self.limit).with("data.seed", self.seed).with("data.overlap", self.overlap)
    }

    fn run(&self, _: &Scope, _: &mut Tables) -> Result<Arc<Split>> {
        // A teacher's labels judge the candidates only where there are no true ones.
        let (split, added) =
            if self.datasets.is_empty() { (&self.taught, &[][..]) } else { (&self.datasets, &self.taught[..]) };
        Ok(Arc::new(Split::new(split, &self.held_out, self.limit, self.seed, self.overlap)?.also_training_on(added)?))
    }
}

/// Fails if images or persons that are judged on are also trained on.
pub struct CheckLeaks {
    pub trained: Vec<Arc<Part>>,
    pub judged: Vec<Arc<Part>>,
    /// What messages call the judged images.
    pub role: &'static str,
    pub overlap: Overlap,
    pub inputs: Vec<NodeIndex>,
}

impl Step<Context> for CheckLeaks {
    const KIND: &'static str = "leaks";
    type Output = ();

    fn inputs(&self) -> Vec<NodeIndex> {
        self.inputs.clone()
    }

    fn facts(&self) -> Facts {
        let images = Vec::from_iter(self.trained.iter().chain(&self.judged).map(|part| part.key));
        Facts::default().with("images compared", images).with("data.overlap", self.overlap)
    }

    fn estimate(&self, _: &Context) -> Workload {
        "none found".to_owned().into()
    }

    fn run(&self, _: &Scope, _: &mut Tables) -> Result<()> {
        ensure_apart(&self.trained, &self.judged, self.role, self.overlap)
    }
}
