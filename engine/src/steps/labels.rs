//! The labels of a feature set's views. They are stored apart from the features, which therefore outlast them.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use engine_nn::features::{Example, Examples};
use engine_runtime::facts::Facts;
use engine_runtime::graph::{NodeIndex, Step, Workload};
use engine_runtime::key::Key;
use engine_runtime::store::EntryKind;
use engine_runtime::units;
use engine_task::Task;
use serde::{Deserialize, Serialize};

use super::context::{Context, Scope, facts};
use super::features::FeatureSet;
use crate::data::Views;
use crate::results::Tables;

/// Encodes labels and stores them. It runs while a plan is made, so that a bad label stops the run at once.
pub struct Labels {
    /// The step that gives the images.
    pub source: NodeIndex,
    pub views: Arc<Views>,
    pub task: Task,
}

impl Step<Context> for Labels {
    const KIND: &'static str = "labels";
    /// Their key in the store.
    type Output = Key;

    fn inputs(&self) -> Vec<NodeIndex> {
        vec![self.source]
    }

    fn facts(&self) -> Facts {
        facts()
            .with("images", self.views.key)
            .with("labels", self.views.part.labels_key)
            .with("task", Key::of(&self.task))
    }

    fn estimate(&self, _: &Context) -> Workload {
        units::count(self.views.part.labelled(), "labelled image").into()
    }

    fn run(&self, scope: &Scope, _: &mut Tables) -> Result<Key> {
        let (store, key) = (&scope.context().store, self.facts().key());
        if store.read(EntryKind::Results, key).is_none() {
            store.write(EntryKind::Results, key, bytemuck::cast_slice(&self.views.encoded_labels(&self.task)?))?;
        }
        Ok(key)
    }
}

/// Features with their labels.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LabelledSet {
    pub features: FeatureSet,
    pub labels: Key,
    /// How many images have a label.
    pub images: usize,
    /// The step that stores the labels.
    #[serde(skip)]
    pub node: NodeIndex,
}

impl LabelledSet {
    pub(super) fn nodes(&self) -> [NodeIndex; 2] {
        [self.features.node, self.node]
    }
}

impl Context {
    /// The labelled images of `sets`, one after another. They have one shape and one number of views.
    pub(super) fn examples(&self, sets: &[LabelledSet], task: &Task) -> Result<Examples> {
        let (views, task) = (sets[0].features.views, task.clone());
        let mut examples = Examples { shards: Vec::new(), rows: Vec::new(), views, task, labels: Vec::new() };
        for set in sets {
            let labels = self
                .store
                .read(EntryKind::Results, set.labels)
                .context("labels have gone from the cache\nhint: run again")?;
            examples.labels.append(&mut bytemuck::pod_collect_to_vec(&labels));
            examples.shards.append(&mut self.shards(&set.features)?);
        }
        let maps =
            (0..).zip(&examples.shards).flat_map(|(shard, maps)| (0..maps.maps() as u32).map(move |map| (shard, map)));
        let rows = maps.zip(0..).map(|((shard, map), label)| Example { shard, map, label });
        let rows = rows.filter(|row| examples.label(row).iter().any(|label| !label.is_nan())).collect();
        Ok(Examples { rows, ..examples })
    }
}
