//! The stages of a few-shot run: dataset, features, latent, validate, adapt.

use std::slice;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use engine_faces::{Augment, subset};
use engine_nn::network::Shape;
use engine_nn::train;
use engine_runtime::key::Key;
use engine_runtime::units;
use petgraph::graph::NodeIndex;
use serde_json::json;

use super::PlannedRun;
use super::builder::{Builder, Made};
use crate::code;
use crate::data::{Part, Split, ensure_apart};
use crate::few_shot::{self, AdaptationJob, Member, Person, Persons, Settings};
use crate::jobs::{Design, FeatureSet, TrainingJob};
use crate::spec::{Run, Spec};
use crate::stages::Stage;

const MAX_PARAMS: usize = 100_000_000;

/// The layers of a run's heads, and the pretraining that they start from.
struct Start {
    design: Design,
    pretraining: Option<Made<Arc<Part>>>,
}

/// An adaptation job without its candidates, and the stages that it needs.
struct Prepared {
    job: AdaptationJob,
    inputs: Vec<NodeIndex>,
}

impl Builder<'_> {
    pub(super) fn few_shot_run(&mut self, run: &Run, settings: &Settings) -> Result<PlannedRun> {
        let (spec, name) = (&run.spec, &run.info.name);
        let dataset = self.dataset(&spec.data.train[0])?;
        let persons = Persons::new(&dataset.value, settings, spec.data.limit, spec.data.seed, spec.data.overlap)
            .with_context(|| format!("cannot make few-shot tasks of {}", dataset.value.file.path.display()))?;
        let ways = possible_ways(settings, persons.test.len())?;
        let [training, test] = [&persons.training, &persons.test].map(|persons| few_shot::joined(persons));
        let start = self.start(run, settings)?;
        if let Some(Made { value: pretraining, .. }) = &start.pretraining {
            ensure_apart(
                slice::from_ref(pretraining),
                &[training.clone(), test.clone()],
                "few-shot",
                spec.data.overlap,
            )?;
        }

        // Each person has features of their own, so that all folds share them, and so do other choices of test persons.
        let mut members = |persons: &[Person], augment| self.members(spec, dataset.node, persons, augment);
        let augmented = members(&persons.training, Some(spec.augment))?;
        let (plain, tested) = (members(&persons.training, None)?, members(&persons.test, None)?);

        let (count, mut folds, mut inputs) = (settings.folds.min(plain.len()), Vec::new(), Vec::new());
        for fold in 0..count {
            let others = augmented.iter().enumerate().filter(|(person, _)| person % count != fold);
            let sides = [others.map(|(_, member)| member).collect(), plain.iter().skip(fold).step_by(count).collect()];
            let mut prepared = self.prepare(run, settings, &start, &format!("fold {}", fold + 1), sides)?;
            folds.push(AdaptationJob { candidates: few_shot::candidates(settings, &ways), ..prepared.job });
            inputs.append(&mut prepared.inputs);
        }
        let facts = json!({ "few_shot": folds[0].settings, "data": { "seed": spec.data.seed, "overlap": spec.data.overlap }, "code": code::FEW_SHOT });
        let stage = || Ok(Stage::FewShot(few_shot::Stage::Validate(folds)));
        let validation = self.node(format!("validate {name}"), facts, &inputs, stage)?;

        let sides = [&augmented, &tested].map(Vec::from_iter);
        let Prepared { job, mut inputs } = self.prepare(run, settings, &start, "final", sides)?;
        inputs.push(validation);
        let job = Box::new(AdaptationJob { is_test: true, ..job });
        let stage = || Ok(Stage::FewShot(few_shot::Stage::Adapt { job, design: start.design.to_string() }));
        self.node(format!("adapt {name}"), json!({}), &inputs, stage)?;

        let backbone = self.backbone(spec)?;
        self.models.insert(Key::of(&(backbone.frozen.key(), &spec.backbone.layer)), backbone.stored_weights);
        Ok(PlannedRun {
            nodes: self.take_used(),
            split: Arc::new(Split { train: vec![training], validation: Vec::new(), overlap: spec.data.overlap }),
            tests: vec![test],
            pretraining: start.pretraining.map(|made| made.value),
            backbone: backbone.frozen.clone(),
            validation: None,
        })
    }

    fn start(&mut self, run: &Run, settings: &Settings) -> Result<Start> {
        let (spec, pretrain) = (&run.spec, &settings.pretrain);
        let shape = self.backbone(spec)?.tap.shape;
        let design = design_of(settings, shape, None)?;
        let Some(path) = pretrain.data() else {
            return Ok(Start { design, pretraining: None });
        };
        let Made { node, value: data } = self.dataset(path)?;
        let part = Part::new(&data, subset(&data.dataset.samples, pretrain.limit, spec.data.seed));
        let augment = Augment { views: pretrain.views, ..spec.augment };
        let features = self.features(spec, node, &part, "to pretrain on", Some(augment))?;
        let train = train::Settings { epochs: pretrain.epochs, ..spec.train.clone() };
        let trained = self.latent(run, "pretraining", design, train, vec![features.value], &[features.node])?;
        let pretraining = Some(Made { node: trained.node, value: part });
        Ok(Start { design: design_of(settings, shape, Some(trained.value))?, pretraining })
    }

    fn members(
        &mut self,
        spec: &Spec,
        dataset: NodeIndex,
        persons: &[Person],
        augment: Option<Augment>,
    ) -> Result<Vec<Made<Member>>> {
        let member = |Person { part, pools }: &Person| {
            let role = format!("person {}{}", pools.name, if augment.is_some() { ", to train on" } else { "" });
            let Made { node, value: features } = self.features(spec, dataset, part, &role, augment)?;
            Ok(Made { node, value: Member { pools: pools.clone(), features } })
        };
        persons.iter().map(member).collect()
    }

    /// Adds the training of a head on the first persons, and prepares the job that tries it on the second.
    fn prepare(
        &mut self,
        run: &Run,
        settings: &Settings,
        start: &Start,
        phase: &str,
        [training, judged]: [Vec<&Made<Member>>; 2],
    ) -> Result<Prepared> {
        let spec = &run.spec;
        let features = training.iter().map(|made| made.value.features.clone()).collect();
        let inputs = training.iter().map(|made| made.node).chain(start.pretraining.iter().map(|made| made.node));
        let inputs: Vec<_> = inputs.collect();
        let trained = self.latent(run, phase, start.design.clone(), spec.train.clone(), features, &inputs)?;
        let inputs = judged.iter().map(|made| made.node).chain([trained.node]).collect();
        let [training, judged] = [training, judged].map(|side| side.iter().map(|made| made.value.clone()).collect());
        let job = AdaptationJob {
            head: trained.value,
            // The head's key stands for the pretraining, and a path has no place in a key.
            settings: Settings { pretrain: Default::default(), ..settings.clone() },
            task_seed: spec.data.seed,
            train_seed: spec.train.seed,
            training,
            judged,
            candidates: Vec::new(),
            is_test: false,
        };
        Ok(Prepared { job, inputs })
    }

    /// A training, and the key of its weights.
    fn latent(
        &mut self,
        run: &Run,
        phase: &str,
        design: Design,
        settings: train::Settings,
        training: Vec<FeatureSet>,
        inputs: &[NodeIndex],
    ) -> Result<Made<Key>> {
        let features = Key::of(&training.iter().map(|set| set.key).collect::<Vec<_>>());
        let facts =
            json!({ "features": features, "layers": design.to_string(), "train": settings, "code": code::TRAINING });
        let job = TrainingJob { design, settings, training, validation: Vec::new(), cutoffs: Vec::new() };
        let (key, name) = (job.key(), format!("latent {}, {phase}", run.info.name));
        let stage = || Ok(Stage::FewShot(few_shot::Stage::Latent { job: Box::new(job), phase: phase.to_owned() }));
        Ok(Made { node: self.node(name, facts, inputs, stage)?, value: key })
    }
}

/// The latent layers and the learner, on features of this shape.
fn design_of(settings: &Settings, features: Shape, pretrained: Option<Key>) -> Result<Design> {
    let dense = [&settings.latent[..], &settings.learner].concat();
    let design = Design::FewShot { convolutions: settings.convolutions(features), dense, pretrained };
    let params = design.network(features).params();
    ensure!(
        params <= MAX_PARAMS,
        "the few-shot layers have {params} weights on features of {features}, and the limit is {MAX_PARAMS}\n\
         hint: add `few_shot.convolutions`, each of which after the first halves the map"
    );
    Ok(design)
}

/// Those of the ways that there are enough test persons for.
fn possible_ways(settings: &Settings, persons: usize) -> Result<Vec<usize>> {
    let (possible, others): (Vec<_>, Vec<_>) = settings.ways().into_iter().partition(|&ways| ways <= persons);
    for ways in others {
        let problem = format!("{ways}-way tasks cannot be made of {}", units::count(persons, "test person"));
        ensure!(!possible.is_empty(), "{problem}\nhint: lower `few_shot.ways`, or name more `few_shot.test_persons`");
        tracing::warn!("{problem}, and are left out");
    }
    Ok(possible)
}
