//! The steps of an architecture search: dataset, split, features, search, rank, final, model, test.

use std::sync::Arc;

use anyhow::Result;
use engine_runtime::graph::{NodeIndex, Step};
use engine_task::{Task, TaskKind};

use super::builder::Builder;
use super::study::PlannedRun;
use crate::architecture::Tap;
use crate::data::{Part, Split};
use crate::spec::{HeadInput, RunSpec, Spec};
use crate::steps::{
    Chosen, FinalTraining, Latency, Launch, Pace, Rank, Search, SearchStep, Share, Test, Trainer, TrainingSets, Tuning,
    Turn,
};

#[derive(Clone, Copy)]
enum Phase {
    Search,
    Final,
}

impl Builder<'_> {
    /// `earlier` are the experiment's runs before it, of `runs` in all.
    pub(super) fn search_run(&mut self, run: &RunSpec, earlier: &[PlannedRun], runs: usize) -> Result<PlannedRun> {
        let (spec, name) = (&run.spec, &run.name);
        let split = self.split(spec)?;
        let top = spec.final_training.top.min(spec.optimizer.max_trainings());
        // Test data is needed only where there is a final model to test.
        let tests = spec.data.test.iter().filter(|_| top > 0).map(|path| self.test_set(path, &split));
        let tests = tests.collect::<Result<Vec<_>>>()?;
        let teacher = self.teacher_of(spec)?;
        for (teacher, test) in teacher.iter().flat_map(|teacher| tests.iter().map(move |test| (teacher, test))) {
            self.ensure_unseen(teacher, spec, test)?;
        }
        let teacher = teacher.map(|teacher| teacher.record(&split.1));

        let task = self.task(split.1.parts())?;
        tests.iter().try_for_each(|(_, part)| part.encoded_labels(&task).map(drop))?;
        // Trials must not be judged on a roll or a column that only the validation data has. A rare class may be.
        let of_trials = self.task(split.1.train.iter())?;
        let of_trials = if spec.task.kind == TaskKind::Classification { task.clone() } else { of_trials };
        let trainer = self.trainer((spec, &of_trials), &split, Phase::Search)?;
        let validation = trainer.layers.values().find_map(|(_, sets)| Some(sets.validation.first()?.features.clone()));
        let validation = validation.filter(|_| !spec.starts_from_pixels());
        let has_roll =
            [&split.1.train, &split.1.validation].iter().all(|parts| parts.iter().any(|part| part.has_roll()));
        let search = self.search(run, (of_trials, trainer), (earlier.len(), runs))?;
        search.check_before_training(has_roll, &self.graph.context.store)?;
        let turn =
            earlier.last().filter(|_| spec.time.is_some()).map(|run| self.add(name, Turn(run.nodes.clone())).node);
        let searched = self.add(name, SearchStep { search: search.clone(), turn });
        let (leaders, seeds) = (spec.rerank.leaders.unwrap_or_default(), spec.rerank.seeds);
        let ranking = self.add(name, Rank { search: search.clone(), searched, leaders, seeds });

        let (mut models, mut outputs) = (Vec::new(), Vec::new());
        let by_number = spec.final_training.trials.iter().map(|&trial| Chosen::Trial(trial));
        let (all, mut after) = (Vec::from_iter((1..=top).map(Chosen::Rank).chain(by_number)), None);
        for (place, &chosen) in all.iter().enumerate() {
            let (name, rank) = match chosen {
                Chosen::Rank(1) => (name.clone(), 1),
                Chosen::Rank(rank) => (format!("{name}, rank {rank}"), rank),
                Chosen::Trial(trial) => (format!("{name}, trial {trial}"), 0),
            };
            let trainer = self.trainer((spec, &task), &split, Phase::Final)?;
            let layers = trainer.layers.values().map(|(_, sets)| sets.features());
            let layers = Vec::from_iter(layers.map(|set| (spec.at_size(set.size), set.layer.clone())));
            let backbones =
                layers.iter().map(|(spec, layer)| self.backbone(spec, layer)).collect::<Result<Vec<_>>>()?;
            let (settings, later) = (spec.final_training.clone(), all.len() - place - 1);
            let training =
                FinalTraining { search: search.clone(), searched, ranking, chosen, after, later, settings, trainer };
            // Searches may agree on a winner, so only trainings with different facts count as different models.
            let smallest = backbones.iter().map(|backbone| backbone.stored_weights).min().unwrap_or_default();
            self.models.insert(training.facts().key(), smallest);
            let head = self.add(&name, training);
            after = spec.time.map(|_| head.node);
            let head = self.uncertainty((spec, &task), &name, head, &split)?;
            let model =
                self.model((spec, &task), &name, head, &backbones[0].frozen, &Vec::from_iter(split.1.parts().cloned()));
            models.push(model);

            for (node, part) in &tests {
                let sets =
                    layers.iter().map(|(spec, layer)| self.features(spec, layer, (*node, part), "test", None, None));
                let sets = sets.zip(&backbones).map(|(set, backbone)| Ok((set?, backbone.network.clone())));
                let test = Test { model, rank, part: part.clone(), layers: sets.collect::<Result<_>>()? };
                outputs.push(self.add(&format!("{name} on {}", part.data.name()), test));
            }
        }
        let tests = tests.into_iter().map(|(_, part)| part).collect();
        let pace = Some(search.pace.clone());
        Ok(PlannedRun {
            nodes: self.take_used(),
            split: split.1,
            teacher,
            task,
            tests,
            outputs,
            models,
            validation,
            pace,
        })
    }

    fn search(
        &mut self,
        RunSpec { spec, name, .. }: &RunSpec,
        (task, trainer): (Task, Trainer),
        (turn, turns): (usize, usize),
    ) -> Result<Arc<Search>> {
        let (fitness, mut latency) = (self.fitness(spec, &task)?, None);
        if spec.constraints.max_ms.is_some() || fitness.reads_ms() {
            let frozen =
                |input: &HeadInput| Ok((input.clone(), self.backbone(&spec.at(input), &input.layer)?.frozen.clone()));
            let backbones = trainer.layers.keys().map(frozen).collect::<Result<_>>()?;
            latency = Some(Latency { backbones, heads: spec.final_training.ensemble });
        }
        let share = spec.time.map(|time| Share { seconds: time.seconds, turn, turns });
        // A teacher's search is neither finished early nor on record.
        let launch = if self.teachers_in_progress.is_empty() { &self.launch } else { &Launch::now() };
        let pace = Arc::new(Pace::new(launch, turn, share));
        let search = Search { name: name.clone(), spec: spec.clone(), task, fitness, trainer, latency, pace };
        let pace = self.searches.entry(search.facts().key()).or_insert(search.pace.clone()).clone();
        Ok(Arc::new(Search { pace, ..search }))
    }

    fn trainer(
        &mut self,
        (spec, task): (&Spec, &Task),
        (source, split): &(NodeIndex, Arc<Split>),
        phase: Phase,
    ) -> Result<Trainer> {
        let tune_from = match phase {
            Phase::Search => &spec.backbone.tune_from,
            Phase::Final => &spec.final_training.tune_from,
        };
        let mut trainer = Trainer { layers: Default::default(), default: spec.default_head_input() };
        let mut parts = Vec::from_iter(split.train.iter().map(|part| (part, "train")));
        let mut held_out = Vec::from_iter(split.validation.iter().map(|part| (part, "validation")));
        if let Phase::Final = phase {
            parts.extend(held_out.drain(..).map(|(part, _)| (part, "validation, to train on")));
        }
        for input in spec.head_inputs() {
            let (spec, layer) = (&*spec.at(&input), &input.layer);
            let backbone = self.backbone(spec, layer)?;
            let tuning =
                tune_from.clone().map(|from| Tuning::new(&backbone.frozen, [from, layer.clone()], &self.graph.context));
            let (tuning, cached) = (tuning.transpose()?, tune_from.as_ref().unwrap_or(layer));
            let fresh_views = spec.starts_from_pixels().then(|| self.fresh_views(spec, *source, &parts));
            let projection = if tuning.is_none() { self.projection(spec, layer, split)? } else { None };
            let mut sets = |parts: &[(&Arc<Part>, &str)], augment| -> Result<Vec<_>> {
                parts
                    .iter()
                    .map(|(part, role)| {
                        self.labelled((spec, task), cached, (*source, part), role, augment, projection.as_deref())
                    })
                    .collect()
            };
            let (training, validation) =
                (sets(&parts, fresh_views.is_none().then_some(spec.augment))?, sets(&held_out, None)?);
            let sets = TrainingSets {
                task: task.clone(),
                training,
                validation,
                tuning,
                fresh_views,
                precision: spec.precision,
            };
            let tap =
                Tap::of(&backbone.network, task.outputs(), spec.final_training.ensemble, spec.uncertainties(task));
            trainer.layers.insert(input, (tap, sets));
        }
        Ok(trainer)
    }
}
