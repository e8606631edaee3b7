//! Adding stages to the graph, so that an equal one is found again and not added twice.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use engine_faces::Augment;
use engine_model::file as model;
use engine_runtime::key::Key;
use engine_runtime::memo::Memo;
use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};
use serde_json::{Value, json};

use super::{DataFolders, Node};
use crate::architecture::Tap;
use crate::backbone::{Frozen, Kind};
use crate::code;
use crate::data::{self, Data, HeldOut, Part, Split};
use crate::fitness::Fitness;
use crate::jobs::{Extraction, FeatureSet, Profile, Workshop};
use crate::spec::{self, Spec, Validation, json_of, load_dataset};
use crate::stages::{Features, Stage};

pub struct Builder<'a> {
    folders: &'a DataFolders<'a>,
    profile: &'a Profile,
    pub workshop: &'a Workshop,
    pub graph: DiGraph<Node, ()>,
    nodes: HashMap<Key, NodeIndex>,
    /// The stages that the run being added has asked for.
    used: Vec<NodeIndex>,
    inputs: BTreeMap<String, Key>,
    /// The backbone's weights in each model that is sure to differ from the others.
    pub models: HashMap<Key, u64>,
    // A sweep asks for the same few of each of these hundreds of times.
    datasets: BTreeMap<PathBuf, Arc<Data>>,
    wholes: Memo<PathBuf, Arc<Part>>,
    splits: Memo<Key, Arc<Split>>,
    tested: Memo<(Key, Key), ()>,
    backbones: Memo<Key, Arc<Backbone>>,
    fitnesses: Memo<Key, Arc<Fitness>>,
}

/// A backbone up to one layer.
pub struct Backbone {
    pub frozen: Frozen,
    pub tap: Tap,
    pub stored_weights: u64,
}

/// Something that a stage produces, and that stage.
pub struct Made<T> {
    pub node: NodeIndex,
    pub value: T,
}

impl<'a> Builder<'a> {
    pub fn new(folders: &'a DataFolders<'a>, profile: &'a Profile, workshop: &'a Workshop) -> Self {
        Self {
            folders,
            profile,
            workshop,
            graph: DiGraph::new(),
            nodes: HashMap::new(),
            used: Vec::new(),
            inputs: BTreeMap::new(),
            models: HashMap::new(),
            datasets: BTreeMap::new(),
            wholes: Memo::default(),
            splits: Memo::default(),
            tested: Memo::default(),
            backbones: Memo::default(),
            fitnesses: Memo::default(),
        }
    }

    /// The node with these `facts` after `inputs`. `stage` is called only if there is none yet.
    ///
    /// `name` starts with the kind of stage. The facts must name all that the stage's result depends on.
    pub fn node(
        &mut self,
        name: String,
        facts: Value,
        inputs: &[NodeIndex],
        stage: impl FnOnce() -> Result<Stage>,
    ) -> Result<NodeIndex> {
        let input_keys: Vec<Key> = inputs.iter().map(|&input| self.graph[input].key).collect();
        let key = Key::of(&(name.split(' ').next(), &facts, input_keys));
        let node = match self.nodes.get(&key) {
            Some(&node) => node,
            None => {
                let node = self.graph.add_node(Node { name, key, facts: flatten(facts), stage: stage()? });
                for &input in inputs {
                    self.graph.update_edge(input, node, ());
                }
                self.nodes.insert(key, node);
                node
            }
        };
        if !self.used.contains(&node) {
            self.used.push(node);
        }
        Ok(node)
    }

    /// The stages that have been asked for since the last call, which are one run's.
    pub fn take_used(&mut self) -> Vec<NodeIndex> {
        std::mem::take(&mut self.used)
    }

    pub fn dataset(&mut self, path: &Path) -> Result<Made<Arc<Data>>> {
        if !self.datasets.contains_key(path) {
            let data = self.load_dataset(path)?;
            self.workshop.sources.get(data.content, || Ok(data.source.clone()))?;
            self.inputs.insert(format!("dataset {}", data.name()), data.content);
            self.datasets.insert(path.to_owned(), data);
        }
        let data = self.datasets[path].clone();
        let facts = json!({ "name": data.name(), "files and labels": data.content, "code": code::DATASET });
        let node = self.node(format!("dataset {}", data.name()), facts, &[], || Ok(Stage::Dataset(data.clone())))?;
        Ok(Made { node, value: data })
    }

    fn load_dataset(&self, path: &Path) -> Result<Arc<Data>> {
        let place = path.canonicalize().ok();
        if let Some(same) = self.datasets.values().find(|data| data.file.path.canonicalize().ok() == place) {
            return Ok(same.clone());
        }
        let mut file = load_dataset(path, self.folders.data_dir, &[])?;
        if let Some(folder) = self.folders.known.get(&file.name).filter(|_| !file.root().exists()) {
            file.folder = folder.clone();
        }
        // Tables tell datasets apart by name.
        let stem = file.name.clone();
        for number in 2.. {
            if self.datasets.values().all(|data| data.name() != file.name) {
                break;
            }
            file.name = format!("{stem}-{number}");
        }
        Ok(Arc::new(Data::load(file, &self.workshop.store)?))
    }

    pub fn split(&mut self, settings: &spec::Data) -> Result<Made<Arc<Split>>> {
        let train = settings.train.iter().map(|path| self.dataset(path)).collect::<Result<Vec<_>>>()?;
        let (mut inputs, datasets): (Vec<_>, Vec<_>) = train.into_iter().map(|made| (made.node, made.value)).unzip();
        let (held_out, validation) = match &settings.validation {
            Validation::Share(share) => (HeldOut::Share(*share), json!(share)),
            Validation::Dataset(path) => {
                let Made { node, value } = self.dataset(path)?;
                inputs.push(node);
                let name = json!(value.name());
                (HeldOut::Dataset(value), name)
            }
        };
        let names: Vec<_> = datasets.iter().map(|data| data.name()).collect();
        let facts = json!({
            "data": { "train": names, "validation": validation, "limit": settings.limit, "seed": settings.seed },
            "overlap": settings.overlap,
        });
        let node = self.node(format!("split {}", names.join(" + ")), facts, &inputs, || Ok(Stage::Split))?;
        let split = || Ok(Arc::new(Split::new(&datasets, &held_out, settings.limit, settings.seed, settings.overlap)?));
        Ok(Made { node, value: self.splits.get(self.graph[node].key, split)? })
    }

    /// A whole dataset, which is refused if it shares images with what `split` trains and validates on.
    pub fn test_set(&mut self, path: &Path, split: &Made<Arc<Split>>) -> Result<Made<Arc<Part>>> {
        let Made { node, value: data } = self.dataset(path)?;
        let part = self.wholes.get(path.to_owned(), || Ok(Part::whole(&data)))?;
        self.tested.get((self.graph[split.node].key, part.key), || {
            data::ensure_apart(
                &Vec::from_iter(split.value.parts().cloned()),
                std::slice::from_ref(&part),
                "test",
                split.value.overlap,
            )
        })?;
        Ok(Made { node, value: part })
    }

    pub fn backbone(&mut self, spec: &Spec) -> Result<Arc<Backbone>> {
        let (size, precision) = (spec.input.size, self.profile.precision(spec.precision));
        let backbone = self.backbones.get(Key::of(&(&spec.backbone, size, precision)), || {
            let network = spec.backbone.network(size)?;
            let frozen = Frozen::locate(&spec.backbone, size, precision, &self.workshop.store)?;
            Ok(Arc::new(Backbone { frozen, tap: Tap::of(&network), stored_weights: model::stored_weights(&network) }))
        })?;
        self.record_input(&format!("weights {}", spec.backbone.model), backbone.frozen.weights);
        Ok(backbone)
    }

    pub fn fitness(&mut self, spec: &Spec) -> Result<Arc<Fitness>> {
        let fitness = self.fitnesses.get(Key::of(&spec.fitness), || Ok(Arc::new(Fitness::load(&spec.fitness)?)))?;
        self.record_input("fitness", fitness.digest().into());
        Ok(fitness)
    }

    /// Different inputs of one name are numbered in the order of their first use.
    fn record_input(&mut self, name: &str, hash: Key) {
        let same_name = || self.inputs.range(name.to_owned()..).take_while(|(other, _)| other.starts_with(name));
        if same_name().all(|(_, known)| *known != hash) {
            let number = same_name().count() + 1;
            self.inputs.insert(if number == 1 { name.to_owned() } else { format!("{name} {number}") }, hash);
        }
    }

    /// The features of `part`, which the stage `source` produces and whose `role` is named in the plan. Runs that
    /// differ only in the layer share the node, and so the pass through the backbone.
    pub fn features(
        &mut self,
        spec: &Spec,
        source: NodeIndex,
        part: &Arc<Part>,
        role: &str,
        augment: Option<Augment>,
    ) -> Result<Made<FeatureSet>> {
        let backbone = self.backbone(spec)?;
        let frozen = &backbone.frozen;
        let numerics = self.profile.numerics.clone();
        let mut facts = json!({ "images and labels": part.key,
            "backbone": { "model": frozen.model, "weights": frozen.weights },
            "precision": frozen.precision,
            "input": json_of(&spec.input),
            "augment": json_of(&augment),
            "numerics": numerics,
            "code": code::FEATURES,
        });
        if frozen.model == Kind::Onnx {
            // Tapping a tensor can keep two operators from being fused, which changes the rounding of later ones.
            facts["backbone"]["layer"] = json!(spec.backbone.layer);
        }
        let extraction = Extraction { backbone: frozen.clone(), input: spec.input, augment, numerics };
        let stage = || Ok(Stage::Features(Features { part: part.clone(), extraction, sets: Vec::new(), flops: 0 }));
        let node = self.node(format!("features {} {role}", part.data.name()), facts, &[source], stage)?;

        let Node { stage: Stage::Features(features), facts, .. } = &mut self.graph[node] else {
            unreachable!("the kind of a stage is part of its key");
        };
        let layer = &spec.backbone.layer;
        if let Some(set) = features.sets.iter().find(|set| set.layer == *layer) {
            return Ok(Made { node, value: set.clone() });
        }
        let set = features.extraction.feature_set(part, layer, backbone.tap.shape);
        features.sets.push(set.clone());
        features.flops = features.flops.max(backbone.tap.flops);
        facts.insert("backbone.layer".into(), features.sets.iter().map(|set| set.layer.as_str()).collect());
        Ok(Made { node, value: set })
    }

    /// With the copy of the best.
    pub fn model_bytes(&self) -> u64 {
        self.models.values().chain(self.models.values().min()).sum::<u64>() * size_of::<f32>() as u64
    }

    /// Ends the graph with the report, and gives it with the datasets and the hashes of the inputs.
    #[allow(clippy::type_complexity)]
    pub fn finish(mut self) -> (DiGraph<Node, ()>, BTreeMap<PathBuf, Arc<Data>>, BTreeMap<String, Key>) {
        let last: Vec<_> = self.graph.externals(Direction::Outgoing).collect();
        let key = Key::of(&self.graph.node_weights().map(|node| node.key).collect::<Vec<_>>());
        let report =
            self.graph.add_node(Node { name: "report".into(), key, facts: BTreeMap::new(), stage: Stage::Report });
        for node in last {
            self.graph.add_edge(node, report, ());
        }
        (self.graph, self.datasets, self.inputs)
    }
}

fn flatten(facts: Value) -> BTreeMap<String, Value> {
    let Value::Object(entries) = facts else { return BTreeMap::new() };
    let mut flat = BTreeMap::new();
    for (name, value) in entries {
        if value.is_object() {
            flat.extend(flatten(value).into_iter().map(|(inner, value)| (format!("{name}.{inner}"), value)));
        } else {
            flat.insert(name, value);
        }
    }
    flat
}
