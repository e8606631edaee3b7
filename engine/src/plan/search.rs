//! The stages of an architecture search: dataset, split, features, search, rank, final, test.

use std::sync::Arc;

use anyhow::{Result, ensure};
use engine_faces::Augment;
use petgraph::graph::NodeIndex;
use serde_json::json;

use super::PlannedRun;
use super::builder::{Builder, Made};
use crate::code;
use crate::data::Part;
use crate::jobs::FeatureSet;
use crate::key::Key;
use crate::spec::{Run, Spec};
use crate::stages::{Final, Rank, Search, Stage, Test};

/// The features of several parts, and the stages that make them.
#[derive(Default, Clone)]
struct Sets {
    nodes: Vec<NodeIndex>,
    sets: Vec<FeatureSet>,
}

impl Sets {
    fn key(&self) -> Key {
        Key::of(&self.sets.iter().map(|set| set.key).collect::<Vec<_>>())
    }
}

impl Builder<'_> {
    pub(super) fn search_run(&mut self, run: &Run) -> Result<PlannedRun> {
        let spec = &run.spec;
        let split = self.split(&spec.data)?;
        // Test data is needed only where there is a final model to test.
        let tests = spec.data.test.iter().filter(|_| spec.final_training.top > 0);
        let tests = tests.map(|path| self.test_set(path, &split)).collect::<Result<Vec<_>>>()?;

        let training = self.sets(spec, split.node, &split.value.train, "train", Some(spec.augment))?;
        let validation = self.sets(spec, split.node, &split.value.validation, "validation", None)?;
        let has_roll = split.value.validation.iter().any(|part| part.has_roll());
        let ranking = self.ranking(run, &training, &validation, has_roll)?;

        if spec.final_training.top > 0 {
            let role = "validation, for the final training";
            let mut all = self.sets(spec, split.node, &split.value.validation, role, Some(spec.augment))?;
            all.nodes.splice(..0, training.nodes);
            all.sets.splice(..0, training.sets);
            for rank in 1..=spec.final_training.top.min(spec.optimizer.max_trainings()) {
                self.final_and_tests(run, rank, ranking, &all, &tests)?;
            }
        }
        Ok(PlannedRun {
            nodes: self.take_used(),
            split: split.value,
            tests: tests.into_iter().map(|test| test.value).collect(),
            backbone: self.backbone(spec)?.frozen.clone(),
            validation: validation.sets.first().cloned(),
        })
    }

    fn sets(
        &mut self,
        spec: &Spec,
        source: NodeIndex,
        parts: &[Arc<Part>],
        role: &str,
        augment: Option<Augment>,
    ) -> Result<Sets> {
        let made = parts.iter().map(|part| self.features(spec, source, part, role, augment));
        let (nodes, sets) = made.map(|made| made.map(|made| (made.node, made.value))).collect::<Result<_>>()?;
        Ok(Sets { nodes, sets })
    }

    fn ranking(&mut self, run: &Run, training: &Sets, validation: &Sets, has_roll: bool) -> Result<NodeIndex> {
        let spec = &run.spec;
        let search = Arc::new(Search {
            space: spec.space.clone(),
            train: spec.train.clone(),
            optimizer: spec.optimizer.clone(),
            constraints: spec.constraints.clone(),
            fitness_settings: spec.fitness.clone(),
            fitness: self.fitness(spec)?,
            tap: self.backbone(spec)?.tap,
            training: training.sets.clone(),
            validation: validation.sets.clone(),
        });
        let facts = json!({
            "features": Key::of(&(training.key(), validation.key())),
            "space": spec.space,
            "train": spec.train,
            "optimizer": spec.optimizer,
            "constraints": spec.constraints,
            "fitness": { "w": spec.fitness.w, "formula": Key::from(search.fitness.digest()) },
            "code": [code::TRAINING, code::SEARCH],
        });
        let inputs = [&training.nodes[..], &validation.nodes].concat();
        let searched = self.node(format!("search {}", run.info.name), facts, &inputs, || {
            let genomes = search.typical_genomes();
            ensure!(!genomes.is_empty(), "there is no candidate to search");
            search.fitness.rehearse(&search.tap.architecture(&genomes[0]), spec.train.epochs, has_roll)?;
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
        ranking: NodeIndex,
        all: &Sets,
        tests: &[Made<Arc<Part>>],
    ) -> Result<()> {
        let spec = &run.spec;
        let train = &spec.final_training.train;
        let name = if rank == 1 { run.info.name.clone() } else { format!("{}, rank {rank}", run.info.name) };
        let facts = json!({ "rank": rank, "features": all.key(), "final": train });
        let stage = || Ok(Stage::Final(Final { rank, train: train.clone(), training: all.sets.clone() }));
        let trained = self.node(format!("final {name}"), facts, &[&all.nodes[..], &[ranking]].concat(), stage)?;

        let backbone_weights = self.backbone(spec)?.stored_weights;
        for Made { node, value: part } in tests {
            let Made { node, value: features } = self.features(spec, *node, part, "test", None)?;
            let facts = json!({ "features": features.key });
            let stage = || Ok(Stage::Test(Test { part: part.clone(), features, backbone_weights }));
            self.node(format!("test {name} on {}", part.data.name()), facts, &[trained, node], stage)?;
        }
        Ok(())
    }
}
