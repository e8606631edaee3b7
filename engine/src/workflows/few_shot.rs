//! The steps of a few-shot run: dataset, features, latent, validate, adapt, model.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use engine_faces::{Augment, subset};
use engine_nn::infer::Precision;
use engine_nn::network::Shape;
use engine_nn::train;
use engine_runtime::graph::NodeIndex;
use engine_runtime::job::Job;
use engine_runtime::key::Key;
use engine_runtime::units;
use engine_task::Task;

use super::builder::Builder;
use super::study::PlannedRun;
use crate::data::{Part, Split};
use crate::few_shot::{self, Person, Persons};
use crate::spec::few_shot::Settings;
use crate::spec::{RunSpec, Spec};
use crate::steps::{
    Adapt, AdaptationJob, CheckLeaks, Design, LabelledSet, Latent, PersonFeatures, TrainingJob, TrainingSets, Validate,
};

const MAX_PARAMS: usize = 100_000_000;

/// The layers of a run's heads, and the pretraining that they start from.
struct LatentLayers {
    design: Design,
    pretraining: Option<(NodeIndex, Arc<Part>)>,
}

impl Builder<'_> {
    pub(super) fn few_shot_run(&mut self, run: &RunSpec, settings: &Settings) -> Result<PlannedRun> {
        let (spec, name, overlap) = (&run.spec, &run.name, run.spec.data.overlap);
        let (dataset, data) = self.dataset(&spec.data.train[0])?;
        let persons = Persons::new(&data, settings, spec.data.limit, spec.data.seed, overlap)
            .with_context(|| format!("cannot make few-shot tasks of {}", data.file.path.display()))?;
        let ways = possible_ways(settings, persons.test.len())?;
        let [training, test] = [&persons.training, &persons.test].map(|persons| few_shot::joined(persons));
        let (start, task) = (self.start(run, settings)?, self.task([&training].into_iter())?);
        let pretraining = start.pretraining.as_ref().map(|(_, part)| part);
        if let Some((node, part)) = &start.pretraining {
            let (trained, judged) = (vec![part.clone()], vec![training.clone(), test.clone()]);
            let inputs = vec![dataset, *node];
            self.add_and_run(data.name(), CheckLeaks { trained, judged, role: "few-shot", overlap, inputs })?;
        }

        // Each person has features of their own, so that all folds share them, and so do other choices of test persons.
        let mut members = |persons: &[Person], augment| self.members((spec, &task), dataset, persons, augment);
        let augmented = members(&persons.training, Some(spec.augment))?;
        let (plain, tested) = (members(&persons.training, None)?, members(&persons.test, None)?);

        let count = settings.folds.min(plain.len());
        let fold = |fold: usize| {
            let others = augmented.iter().enumerate().filter(|(person, _)| person % count != fold);
            let others = others.map(|(_, member)| member.clone()).collect();
            let held_out = plain.iter().skip(fold).step_by(count).cloned().collect();
            let job = self.adaptation(run, settings, &start, &format!("fold {}", fold + 1), [others, held_out]);
            AdaptationJob { candidates: few_shot::candidates(settings, &ways), ..job }
        };
        let folds = (0..count).map(fold).collect();
        let choices = self.add(name, Validate(folds));
        let job =
            AdaptationJob { is_test: true, ..self.adaptation(run, settings, &start, "final", [augmented, tested]) };
        let adapt = Adapt { job, choices, design: start.design.to_string(), part: test.clone(), input: spec.input };
        let head = self.add(name, adapt);

        let backbone = self.backbone(spec, &spec.backbone.layer)?;
        self.models.insert(Key::of(&(backbone.frozen.key(), &spec.backbone.layer)), backbone.stored_weights);
        let trained_on = Vec::from_iter([&training].into_iter().chain(pretraining).cloned());
        let models = vec![self.model((spec, &task), name, head, &backbone.frozen, &trained_on)];
        let split = Arc::new(Split { train: vec![training], validation: Vec::new(), overlap });
        let (nodes, tests) = (self.take_used(), vec![test]);
        Ok(PlannedRun {
            nodes,
            split,
            teacher: None,
            task,
            tests,
            outputs: Vec::new(),
            models,
            validation: None,
            pace: None,
        })
    }

    fn start(&mut self, run: &RunSpec, settings: &Settings) -> Result<LatentLayers> {
        let (spec, pretrain) = (&run.spec, &settings.pretrain);
        let backbone = &self.backbone(spec, &spec.backbone.layer)?.network;
        let shape = backbone.shape(backbone.outputs[0]);
        let fresh = LatentLayers { design: design(settings, shape, None)?, pretraining: None };
        let Some(path) = pretrain.data() else { return Ok(fresh) };
        let (dataset, data) = self.dataset(path)?;
        let part = Part::new(&data, subset(&data.dataset.samples, pretrain.limit, spec.data.seed));
        let augment = Some(Augment { views: pretrain.views, ..spec.augment });
        let features = self.labelled(
            (spec, &Task::default()),
            &spec.backbone.layer,
            (dataset, &part),
            "to pretrain on",
            augment,
            None,
        )?;
        let train = train::Settings { epochs: pretrain.epochs, ..spec.train.clone() };
        let (node, weights) = self.latent(run, "pretraining", &fresh, train, vec![features]);
        Ok(LatentLayers { design: design(settings, shape, Some(weights))?, pretraining: Some((node, part)) })
    }

    fn members(
        &mut self,
        (spec, task): (&Spec, &Task),
        dataset: NodeIndex,
        persons: &[Person],
        augment: Option<Augment>,
    ) -> Result<Vec<PersonFeatures>> {
        let member = |Person { part, pools }: &Person| {
            let role = format!("person {}{}", pools.name, if augment.is_some() { ", to train on" } else { "" });
            let set = self.labelled((spec, task), &spec.backbone.layer, (dataset, part), &role, augment, None)?;
            Ok(PersonFeatures { pools: pools.clone(), set })
        };
        persons.iter().map(member).collect()
    }

    /// Adds the training of a head on the first persons, and gives the job that tries it on the second.
    fn adaptation(
        &mut self,
        run: &RunSpec,
        settings: &Settings,
        start: &LatentLayers,
        phase: &str,
        [training, judged]: [Vec<PersonFeatures>; 2],
    ) -> AdaptationJob {
        let features = training.iter().map(|member| member.set.clone()).collect();
        let (latent, head) = self.latent(run, phase, start, run.spec.train.clone(), features);
        AdaptationJob {
            head,
            latent,
            // The head's key already covers the pretraining, and a key must not depend on a path.
            settings: Settings { pretrain: Default::default(), ..settings.clone() },
            task_seed: run.spec.data.seed,
            train_seed: run.spec.train.seed,
            training,
            judged,
            candidates: Vec::new(),
            is_test: false,
        }
    }

    /// Adds a training, and gives it with the key of its weights.
    fn latent(
        &mut self,
        run: &RunSpec,
        phase: &str,
        start: &LatentLayers,
        settings: train::Settings,
        training: Vec<LabelledSet>,
    ) -> (NodeIndex, Key) {
        let sets = TrainingSets {
            task: Task::default(),
            training,
            validation: Vec::new(),
            tuning: None,
            fresh_views: None,
            precision: Precision::F32,
        };
        let job = TrainingJob::new(start.design.clone(), settings, sets);
        let (key, pretraining) = (job.key(), start.pretraining.as_ref().map(|(node, _)| *node));
        let step = Latent { job, phase: phase.to_owned(), pretraining };
        (self.add(&format!("{}, {phase}", run.name), step).node, key)
    }
}

/// The latent layers and the learner, on features of this shape.
fn design(settings: &Settings, features: Shape, pretrained: Option<Key>) -> Result<Design> {
    let dense = [&settings.latent[..], &settings.learner].concat();
    let design = Design::FewShot { convolutions: settings.convolutions(features), dense, pretrained };
    let params = design.network(features, &Task::default()).params();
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
