//! The stages of an architecture search: dataset, split, features, search, rank, final, test.

use std::sync::Arc;

use anyhow::{Result, ensure};
use engine_runtime::key::Key;
use petgraph::graph::NodeIndex;
use serde_json::json;

use super::PlannedRun;
use super::builder::{Builder, Made};
use crate::code;
use crate::data::{Part, Split};
use crate::jobs::{FeatureSet, Tuning};
use crate::spec::{self, Run, Spec};
use crate::stages::{Final, Footing, Footings, Rank, Search, Stage, Test};

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Search,
    Final,
}

/// Footings, and the stages that make their features.
struct Prepared {
    footings: Footings,
    inputs: Vec<NodeIndex>,
}

impl Builder<'_> {
    pub(super) fn search_run(&mut self, run: &Run) -> Result<PlannedRun> {
        let spec = &run.spec;
        let split = self.split(&spec.data)?;
        // Test data is needed only where there is a final model to test.
        let tests = spec.data.test.iter().filter(|_| spec.final_training.top > 0);
        let tests = tests.map(|path| self.test_set(path, &split)).collect::<Result<Vec<_>>>()?;

        let prepared = self.footings(spec, &split, Phase::Search)?;
        let first = &prepared.footings.all[0];
        let (backbone, validation) = (self.backbone(&spec.at_layer(&first.layer))?, first.validation.first().cloned());
        let has_roll = split.value.validation.iter().any(|part| part.has_roll());
        let ranking = self.ranking(run, prepared, has_roll)?;

        if spec.final_training.top > 0 {
            let mut prepared = self.footings(spec, &split, Phase::Final)?;
            prepared.inputs.push(ranking);
            for rank in 1..=spec.final_training.top.min(spec.optimizer.max_trainings()) {
                self.final_and_tests(run, rank, &prepared, &tests)?;
            }
        }
        Ok(PlannedRun {
            nodes: self.take_used(),
            split: split.value,
            tests: tests.into_iter().map(|test| test.value).collect(),
            pretraining: None,
            backbone: backbone.frozen.clone(),
            validation,
        })
    }

    fn footings(&mut self, spec: &Spec, split: &Made<Arc<Split>>, phase: Phase) -> Result<Prepared> {
        let tune_from = if phase == Phase::Final { &spec.final_training.tune_from } else { &spec.backbone.tune_from };
        let (mut all, mut inputs) = (Vec::new(), Vec::new());
        for layer in spec.layers() {
            let backbone = self.backbone(&spec.at_layer(&layer))?;
            let tuning =
                tune_from.clone().map(|from| Tuning::new(&backbone.frozen, [from, layer.clone()], self.workshop));
            let tuning = tuning.transpose()?;

            let cached = spec.at_layer(tune_from.as_ref().unwrap_or(&layer));
            let mut sets = |parts: &[Arc<Part>], role, augment| -> Result<Vec<FeatureSet>> {
                let made = parts.iter().map(|part| self.features(&cached, split.node, part, role, augment));
                made.map(|made| made.inspect(|made| inputs.push(made.node)).map(|made| made.value)).collect()
            };
            let Split { train, validation: held_out, .. } = &*split.value;
            let (mut training, mut validation) = (sets(train, "train", Some(spec.augment))?, Vec::new());
            match phase {
                Phase::Search => validation = sets(held_out, "validation", None)?,
                Phase::Final => training.extend(sets(held_out, "validation, to train on", Some(spec.augment))?),
            }
            all.push(Footing { layer, tap: backbone.tap, tuning, training, validation });
        }
        Ok(Prepared { footings: Footings { all, usual_layer: spec.backbone.layer.clone() }, inputs })
    }

    fn ranking(&mut self, run: &Run, Prepared { footings, inputs }: Prepared, has_roll: bool) -> Result<NodeIndex> {
        let spec = &run.spec;
        let search = Arc::new(Search {
            space: spec.space.clone(),
            train: spec.train.clone(),
            optimizer: spec.optimizer.clone(),
            genomes: spec.genomes.clone(),
            constraints: spec.constraints.clone(),
            fitness_settings: spec.fitness.clone(),
            fitness: self.fitness(spec)?,
            footings,
        });
        let facts = json!({
            "features": search.footings.key(),
            "backbone": { "layer": spec.backbone.layer, "tune_from": spec.backbone.tune_from },
            "space": spec.space,
            "train": spec.train,
            "optimizer": spec.optimizer,
            "constraints": spec.constraints,
            "fitness": { "w": spec.fitness.w, "formula": Key::from(search.fitness.digest()) },
            "code": [code::TRAINING, code::SEARCH],
        });
        let searched = self.node(format!("search {}", run.info.name), facts, &inputs, || {
            let genomes = search.typical_genomes();
            ensure!(!genomes.is_empty(), "there is no candidate to search");
            search.fitness.rehearse(&search.architecture(&genomes[0]), spec.train.epochs, has_roll)?;
            Ok(Stage::Search(search.clone()))
        })?;
        let (leaders, seeds) = (spec.rerank.leaders.unwrap_or_default(), spec.rerank.seeds);
        let stage = || Ok(Stage::Rank(Rank { search, leaders, seeds }));
        self.node(format!("rank {}", run.info.name), json!({ "rerank": spec.rerank }), &[searched], stage)
    }

    fn final_and_tests(
        &mut self,
        run: &Run,
        rank: usize,
        prepared: &Prepared,
        tests: &[Made<Arc<Part>>],
    ) -> Result<()> {
        let (spec, footings) = (&run.spec, &prepared.footings);
        let name = if rank == 1 { run.info.name.clone() } else { format!("{}, rank {rank}", run.info.name) };
        let settings = spec::Final { top: 1, ..spec.final_training.clone() };
        let facts = json!({ "rank": rank, "features": footings.key(), "final": settings });
        // Without the ranking, since searches may agree on a winner.
        let smallest = self.backbone(&spec.at_layer(&footings.all[0].layer))?.stored_weights;
        self.models.insert(Key::of(&facts), smallest);
        let stage = || Ok(Stage::Final(Final { rank, settings, footings: footings.clone() }));
        let trained = self.node(format!("final {name}"), facts, &prepared.inputs, stage)?;

        for Made { node: dataset, value: part } in tests {
            let (mut layers, mut inputs) = (Vec::new(), vec![trained]);
            for footing in &footings.all {
                let cached = spec.at_layer(&footing.training[0].layer);
                let Made { node, value: features } = self.features(&cached, *dataset, part, "test", None)?;
                inputs.push(node);
                layers.push((features, self.backbone(&cached)?.stored_weights));
            }
            let facts = json!({ "features": Key::of(&layers.iter().map(|(set, _)| set.key).collect::<Vec<_>>()) });
            let stage = || Ok(Stage::Test(Test { part: part.clone(), layers }));
            self.node(format!("test {name} on {}", part.data.name()), facts, &inputs, stage)?;
        }
        Ok(())
    }
}
