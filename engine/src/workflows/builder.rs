//! Adding the steps that both workflows have.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use engine_faces::{Augment, Boxes};
use engine_model::file::{Info, stored_weights};
use engine_nn::network::Network;
use engine_runtime::collections::distinct;
use engine_runtime::graph::{Graph, Handle, NodeIndex, Step};
use engine_runtime::job::Profile;
use engine_runtime::key::Key;
use engine_runtime::memo::Memo;
use engine_task::Task;

use super::study::{Lesson, PlannedRun, Study, Teacher};
use crate::backbone::{BackboneModel, BackboneSpec, Frozen};
use crate::data::{Data, HeldOut, Listing, Part, Split, Views, are_whole_images, training_data};
use crate::fitness::Fitness;
use crate::spec::{self, Experiment, Spec, Validation, load_dataset};
use crate::steps::{
    self, CheckLeaks, Context, Extraction, FeatureSet, Features, FreshViews, JoinModel, LabelledSet, Labels, Launch,
    ModelParts, Pace, Patches, ProjectionJob, ReadDataset, SplitData, TrainedHead,
};

/// Where datasets are looked for, before the folder of their own file.
#[derive(Clone, Default)]
pub struct DataFolders {
    pub data_dir: Option<PathBuf>,
    /// By the dataset's name, for when `data_dir` does not have it.
    pub known: BTreeMap<String, PathBuf>,
}

pub struct Builder<'a> {
    folders: &'a DataFolders,
    pub profile: &'a Profile,
    pub task: engine_task::Settings,
    pub graph: Graph<Context>,
    /// The steps that the run being added has asked for.
    pub used: Vec<NodeIndex>,
    inputs: BTreeMap<String, Key>,
    /// The backbone's weights in each model that is sure to differ from the others.
    pub models: HashMap<Key, u64>,
    pub launch: Launch,
    /// By their facts. Runs that share a search share what it measures.
    pub searches: HashMap<Key, Arc<Pace>>,
    datasets: BTreeMap<PathBuf, Arc<Data>>,
    /// By the path that names them.
    pub teachers: BTreeMap<PathBuf, Arc<Teacher>>,
    /// The teachers' experiments that are being added, one inside another.
    pub teachers_in_progress: Vec<PathBuf>,
    /// Each after those that its teacher needs.
    pub lessons: Vec<Lesson>,
    memos: Memos,
}

/// What is read of a dataset.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    Labelled,
    /// Its faces, or for a teacher that takes them, its whole images.
    Unlabelled {
        whole_images: bool,
    },
}

/// A sweep asks for the same few of each of these hundreds of times.
#[derive(Default)]
struct Memos {
    listings: HashMap<(PathBuf, Role), Arc<Listing>>,
    views: Memo<Key, Arc<Views>>,
    tasks: Memo<Key, Task>,
    wholes: Memo<String, Arc<Part>>,
    backbones: Memo<Key, Arc<TappedBackbone>>,
    projections: Memo<Key, Arc<ProjectionJob>>,
    fitnesses: Memo<Key, Arc<Fitness>>,
}

/// A backbone up to one layer.
pub struct TappedBackbone {
    pub frozen: Frozen,
    pub network: Network,
    pub stored_weights: u64,
}

impl<'a> Builder<'a> {
    pub fn new(
        folders: &'a DataFolders,
        profile: &'a Profile,
        task: engine_task::Settings,
        launch: Launch,
        context: Arc<Context>,
    ) -> Self {
        let (used, inputs, models, searches, datasets, teachers, teachers_in_progress, lessons, memos) =
            Default::default();
        Self {
            folders,
            profile,
            task,
            graph: Graph::new(context),
            used,
            inputs,
            models,
            launch,
            searches,
            datasets,
            teachers,
            teachers_in_progress,
            lessons,
            memos,
        }
    }

    pub fn add<S: Step<Context>>(&mut self, subject: &str, step: S) -> Handle<S::Output> {
        let handle = self.graph.add(subject, step);
        self.used.push(handle.node);
        handle
    }

    pub fn add_and_run<S: Step<Context, Output: Clone>>(
        &mut self,
        subject: &str,
        step: S,
    ) -> Result<(NodeIndex, S::Output)> {
        let (node, output) = self.graph.add_and_run(subject, step)?;
        self.used.push(node);
        Ok((node, output.clone()))
    }

    /// The steps that have been asked for since the last call, which are one run's.
    pub fn take_used(&mut self) -> Vec<NodeIndex> {
        distinct(self.used.drain(..))
    }

    pub fn dataset(&mut self, path: &Path) -> Result<(NodeIndex, Arc<Data>)> {
        self.dataset_as(path, Role::Labelled)
    }

    pub fn dataset_as(&mut self, path: &Path, role: Role) -> Result<(NodeIndex, Arc<Data>)> {
        let listing = match self.memos.listings.get(&(path.to_owned(), role)) {
            Some(listing) => listing.clone(),
            None => self.list(path, role)?,
        };
        self.memos.listings.insert((path.to_owned(), role), listing.clone());
        self.inputs.insert(format!("dataset {}", listing.file.name), listing.content);
        let (node, data) = self.add_and_run(&listing.file.name, ReadDataset(listing.clone()))?;
        self.datasets.insert(path.to_owned(), data.clone());
        Ok((node, data))
    }

    fn list(&self, path: &Path, role: Role) -> Result<Arc<Listing>> {
        let place = path.canonicalize().ok();
        let mut listings = self.memos.listings.iter();
        if let Some((_, same)) = listings.find(|((other, own), _)| *own == role && other.canonicalize().ok() == place) {
            return Ok(same.clone());
        }
        let mut file = load_dataset(path, self.folders.data_dir.as_deref(), &[])?;
        file.task = if role == Role::Labelled { self.task.clone() } else { engine_task::Settings::UNLABELLED };
        if role == (Role::Unlabelled { whole_images: true }) {
            file.spec.boxes.get_or_insert(Boxes::Image);
        }
        if let Some(folder) = self.folders.known.get(&file.name).filter(|_| !file.root().exists()) {
            file.folder = folder.clone();
        }
        // Tables tell datasets apart by name.
        let stem = file.name.clone();
        for number in 2.. {
            if self.memos.listings.values().all(|listing| listing.file.name != file.name) {
                break;
            }
            file.name = format!("{stem}-{number}");
        }
        Ok(Arc::new(Listing::new(file, &self.graph.context.store)?))
    }

    /// The step that splits the true labels.
    pub fn split_step(&mut self, settings: &spec::DataSpec) -> Result<SplitData> {
        let train = settings.train.iter().map(|path| self.dataset(path));
        let (mut inputs, datasets): (Vec<_>, Vec<_>) = train.collect::<Result<_>>()?;
        let held_out = match &settings.validation {
            Validation::Share(share) => HeldOut::Share(*share),
            Validation::Dataset(path) => {
                let (node, data) = self.dataset(path)?;
                inputs.push(node);
                HeldOut::Dataset(data)
            }
        };
        let spec::DataSpec { limit, seed, overlap, .. } = *settings;
        Ok(SplitData { datasets, taught: Vec::new(), held_out, limit, seed, overlap, inputs })
    }

    pub fn whole(&self, data: &Arc<Data>) -> Result<Arc<Part>> {
        self.memos.wholes.get(data.name().to_owned(), || Ok(Part::whole(data)))
    }

    /// A whole dataset, which is refused if it shares images with what `split` trains and validates on.
    pub fn test_set(&mut self, path: &Path, split: &(NodeIndex, Arc<Split>)) -> Result<(NodeIndex, Arc<Part>)> {
        let (node, data) = self.dataset(path)?;
        let part = self.whole(&data)?;
        let (trained, judged, inputs) = (split.1.parts().cloned().collect(), vec![part.clone()], vec![split.0, node]);
        let check = CheckLeaks { trained, judged, role: "test", overlap: split.1.overlap, inputs };
        Ok((self.add_and_run(data.name(), check)?.0, part))
    }

    /// The task of a model that trains on `parts`.
    pub fn task<'p>(&self, parts: impl Iterator<Item = &'p Arc<Part>> + Clone) -> Result<Task> {
        self.memos.tasks.get(Key::of(&Vec::from_iter(parts.clone().map(|part| part.labels_key))), || {
            let files = distinct(parts.clone().map(|part| part.data.file.path.display().to_string())).join(" and ");
            let labels = parts.flat_map(|part| part.samples()).map(|sample| &sample.label);
            Task::fit(&self.task, labels).with_context(|| format!("cannot train on {files}"))
        })
    }

    pub fn backbone(&mut self, spec: &Spec, layer: &str) -> Result<Arc<TappedBackbone>> {
        let choice = BackboneSpec { layer: layer.to_owned(), ..spec.backbone.clone() };
        let (size, precision) = (spec.input.size, steps::precision(self.profile, spec.precision));
        let backbone = self.memos.backbones.get(Key::of(&(&choice, size, precision)), || {
            let network = choice.network(size)?;
            let frozen = Frozen::locate(&choice, size, precision, &self.graph.context.store)?;
            Ok(Arc::new(TappedBackbone { frozen, stored_weights: stored_weights(&network), network }))
        })?;
        if choice.model != BackboneModel::None {
            self.record_input(&format!("weights {}", choice.model), backbone.frozen.weights);
        }
        Ok(backbone)
    }

    pub fn fitness(&mut self, spec: &Spec, task: &Task) -> Result<Arc<Fitness>> {
        let load = || Ok(Arc::new(Fitness::load(&spec.fitness, task)?));
        let fitness = self.memos.fitnesses.get(Key::of(&(&spec.fitness, task)), load)?;
        self.record_input("fitness", fitness.digest().into());
        Ok(fitness)
    }

    /// Different inputs of one name are numbered in the order of their first use.
    pub fn record_input(&mut self, name: &str, hash: Key) {
        let same_name = || self.inputs.range(name.to_owned()..).take_while(|(other, _)| other.starts_with(name));
        if same_name().all(|(_, known)| *known != hash) {
            let number = same_name().count() + 1;
            self.inputs.insert(if number == 1 { name.to_owned() } else { format!("{name} {number}") }, hash);
        }
    }

    /// The features at `layer` of a part, which comes with the step that gives it. The plan names its `role`. Runs that
    /// differ only in the layer share the step, and so the pass through the backbone.
    pub fn features(
        &mut self,
        spec: &Spec,
        layer: &str,
        (source, part): (NodeIndex, &Arc<Part>),
        role: &str,
        augment: Option<Augment>,
        projection: Option<&ProjectionJob>,
    ) -> Result<FeatureSet> {
        let backbone = self.backbone(spec, layer)?;
        let extraction = self.extraction(spec, &backbone, augment);
        let features = Features::new(source, &self.views(part, augment)?, extraction, layer);
        let node = self.add(&format!("{} {role}", part.data.name()), features).node;
        Ok(self.graph.step_mut::<Features>(node).tap(layer, &backbone.network, projection, node))
    }

    /// The projection of the features at `layer`, if they have one. It sees no images but those that `split` trains on,
    /// and leaves out those that a teacher adds, so that a student can share its teacher's features.
    pub fn projection(&mut self, spec: &Spec, layer: &str, split: &Split) -> Result<Option<Arc<ProjectionJob>>> {
        let Some(width) = spec.backbone.projection.filter(|width| *width > 0) else { return Ok(None) };
        let backbone = self.backbone(spec, layer)?;
        let extraction = self.extraction(spec, &backbone, Some(spec.augment));
        let parts = Vec::from_iter(split.divided().cloned());
        let keys = Vec::from_iter(parts.iter().map(|part| (part.key, part.labels_key)));
        let key = Key::of(&(&extraction, layer, width, keys));
        let job = || Ok(Arc::new(ProjectionJob::new(extraction, layer, &backbone.network, width, &parts)));
        self.memos.projections.get(key, job).map(Some)
    }

    fn extraction(&self, spec: &Spec, backbone: &TappedBackbone, augment: Option<Augment>) -> Extraction {
        let numerics = self.profile.numerics.clone();
        Extraction { backbone: backbone.frozen.clone(), input: spec.input, augment, numerics }
    }

    /// [`Self::features`], with their labels for `task`.
    pub fn labelled(
        &mut self,
        (spec, task): (&Spec, &Task),
        layer: &str,
        (source, part): (NodeIndex, &Arc<Part>),
        role: &str,
        augment: Option<Augment>,
        projection: Option<&ProjectionJob>,
    ) -> Result<LabelledSet> {
        let labels = Labels { source, views: self.views(part, augment)?, task: task.clone() };
        let (node, labels) = self.add_and_run(&format!("{} {role}", part.data.name()), labels)?;
        let features = self.features(spec, layer, (source, part), role, augment, projection)?;
        Ok(LabelledSet { features, labels, images: part.labelled(), node })
    }

    /// The patches that a training without a backbone makes its views from.
    pub fn fresh_views(&mut self, spec: &Spec, source: NodeIndex, parts: &[(&Arc<Part>, &str)]) -> FreshViews {
        let mut views = FreshViews { input: spec.input, augment: spec.augment, shards: Vec::new(), nodes: Vec::new() };
        for (part, role) in parts {
            let node = self
                .add(&format!("{} {role}", part.data.name()), Patches::new((source, part), spec.input, spec.augment))
                .node;
            views.shards.extend(self.graph.step_mut::<Patches>(node).shards());
            views.nodes.push(node);
        }
        views
    }

    fn views(&self, part: &Arc<Part>, augment: Option<Augment>) -> Result<Arc<Views>> {
        let key = Key::of(&(part.data.name(), part.key, part.labels_key, augment));
        self.memos.views.get(key, || Ok(Arc::new(Views::new(part, augment))))
    }

    pub fn model(
        &mut self,
        (spec, task): (&Spec, &Task),
        subject: &str,
        head: Handle<Option<TrainedHead>>,
        backbone: &Frozen,
        trained_on: &[Arc<Part>],
    ) -> Handle<Option<ModelParts>> {
        let teacher = spec.teacher.model.as_ref().map(|path| &self.teachers[path]);
        let info = Info {
            task: task.clone(),
            whole_images: are_whole_images(task, trained_on),
            input: spec.input,
            precision: backbone.precision,
            backbone: spec.backbone.model.to_string(),
            layer: String::new(),
            genome: String::new(),
            trained_on: training_data(trained_on),
            calibration: None,
            adapted_to: Vec::new(),
            teacher_learnt_from: teacher.map(|teacher| teacher.learnt_from.clone()).unwrap_or_default(),
        };
        self.add(subject, JoinModel { head, backbone: backbone.clone(), info })
    }

    pub fn finish(self, experiment: Experiment, runs: Vec<PlannedRun>, folder: &Path) -> (Graph<Context>, Study) {
        let Self { graph, profile, datasets, teachers, inputs, models, .. } = self;
        let teachers = teachers.into_iter().filter_map(|(path, one)| Some((path, one.experiment.clone()?))).collect();
        // The best model is written twice.
        let model_bytes = models.values().chain(models.values().min()).sum::<u64>() * size_of::<f32>() as u64;
        let (profile, folder) = (profile.clone(), folder.to_owned());
        (graph, Study { experiment, profile, runs, datasets, teachers, inputs, folder, model_bytes })
    }
}
