//! The stages of a few-shot run: dataset, persons, features, latent, validate, adapt.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use engine_faces::Augment;
use petgraph::graph::NodeIndex;
use serde_json::json;

use super::PlannedRun;
use super::builder::{Builder, Made};
use crate::data::Split;
use crate::few_shot::{self, AdaptationJob, Member, Person, Persons, Settings};
use crate::jobs::{Design, TrainingJob};
use crate::key::Key;
use crate::spec::{Run, Spec};
use crate::stages::Stage;
use crate::{code, units};

/// An adaptation job, and the stages that it needs.
struct Prepared {
    job: AdaptationJob,
    inputs: Vec<NodeIndex>,
}

impl Builder<'_> {
    pub(super) fn few_shot_run(&mut self, run: &Run, settings: &Settings) -> Result<PlannedRun> {
        let (spec, name) = (&run.spec, &run.info.name);
        let dataset = self.dataset(&spec.data.train[0])?;
        let persons = Persons::new(&dataset.value, settings, spec.data.limit, spec.data.seed)
            .with_context(|| format!("cannot make few-shot tasks of {}", dataset.value.file.path.display()))?;
        let ways = possible_ways(settings, persons.test.len())?;

        // Each person has features of their own, so that all folds share them, and so do other choices of test persons.
        let mut members = |persons: &[Person], augment| self.members(spec, dataset.node, persons, augment);
        let augmented = members(&persons.training, Some(spec.augment))?;
        let (plain, tested) = (members(&persons.training, None)?, members(&persons.test, None)?);
        let design = settings.design(self.backbone(spec)?.tap.shape)?;

        let (count, mut folds, mut inputs) = (settings.folds.min(plain.len()), Vec::new(), Vec::new());
        for fold in 0..count {
            let training = augmented.iter().enumerate().filter(|(person, _)| person % count != fold);
            let training: Vec<_> = training.map(|(_, member)| member).collect();
            let judged: Vec<_> = plain.iter().skip(fold).step_by(count).collect();
            let mut prepared = self.latent(run, settings, &design, format!("fold {}", fold + 1), &training, &judged)?;
            folds.push(AdaptationJob { candidates: few_shot::candidates(settings, &ways), ..prepared.job });
            inputs.append(&mut prepared.inputs);
        }
        let facts = json!({ "few_shot": settings, "data": { "seed": spec.data.seed }, "code": code::FEW_SHOT });
        let stage = || Ok(Stage::FewShot(few_shot::Stage::Validate(folds)));
        let validation = self.node(format!("validate {name}"), facts, &inputs, stage)?;

        let [training, judged] = [&augmented, &tested].map(Vec::from_iter);
        let Prepared { job, mut inputs } = self.latent(run, settings, &design, "final".into(), &training, &judged)?;
        inputs.push(validation);
        let job = Box::new(AdaptationJob { is_test: true, ..job });
        let stage = || Ok(Stage::FewShot(few_shot::Stage::Adapt { job, design: design.to_string() }));
        self.node(format!("adapt {name}"), json!({}), &inputs, stage)?;

        Ok(PlannedRun {
            nodes: self.take_used(),
            split: Arc::new(Split { train: vec![few_shot::joined(&persons.training)], validation: Vec::new() }),
            tests: vec![few_shot::joined(&persons.test)],
            backbone: self.backbone(spec)?.frozen.clone(),
            validation: None,
        })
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

    /// Adds the training of a head, and prepares the job that tries it on `judged`.
    fn latent(
        &mut self,
        run: &Run,
        settings: &Settings,
        design: &Design,
        phase: String,
        training: &[&Made<Member>],
        judged: &[&Made<Member>],
    ) -> Result<Prepared> {
        let spec = &run.spec;
        let members = |made: &[&Made<Member>]| made.iter().map(|made| made.value.clone()).collect::<Vec<_>>();
        let nodes = |made: &[&Made<Member>]| made.iter().map(|made| made.node).collect::<Vec<_>>();
        let job = TrainingJob {
            design: design.clone(),
            settings: spec.train.clone(),
            training: training.iter().map(|made| made.value.features.clone()).collect(),
            validation: Vec::new(),
            cutoffs: Vec::new(),
        };
        let (head, name) = (job.key(), format!("latent {}, {phase}", run.info.name));
        let features = Key::of(&job.training.iter().map(|set| set.key).collect::<Vec<_>>());
        let facts =
            json!({ "features": features, "layers": design.to_string(), "train": spec.train, "code": code::TRAINING });
        let stage = || Ok(Stage::FewShot(few_shot::Stage::Latent { job, phase }));
        let trained = self.node(name, facts, &nodes(training), stage)?;
        let job = AdaptationJob {
            head,
            settings: settings.clone(),
            task_seed: spec.data.seed,
            train_seed: spec.train.seed,
            training: members(training),
            judged: members(judged),
            candidates: Vec::new(),
            is_test: false,
        };
        Ok(Prepared { job, inputs: [vec![trained], nodes(judged)].concat() })
    }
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
