//! The search as a step: an optimiser replayed over trials, which the store has or the executor trains.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use engine_runtime::facts::Facts;
use engine_runtime::graph::{NodeIndex, Step, Workload};
use engine_runtime::job::Units;
use engine_runtime::units;
use engine_search::{Candidate, OptimizerKind, Outcome, SearchResult, Stop, Trial, share_promoted};

use super::context::{Context, Scope};
use super::search::{Search, Searched};
use super::train;
use super::trials::Trials;
use crate::fitness::ModelSize;
use crate::results::{GENE_PREFIX, SummaryRow, Tables, TrialRow};

pub struct SearchStep {
    /// The steps after it share the search, to train its candidates again.
    pub search: Arc<Search>,
    /// Under a time limit, the step that waits for the run before.
    pub turn: Option<NodeIndex>,
}

impl Step<Context> for SearchStep {
    const KIND: &'static str = "search";
    type Output = Searched;

    fn inputs(&self) -> Vec<NodeIndex> {
        self.search.trainer.nodes().into_iter().chain(self.turn).collect()
    }

    fn facts(&self) -> Facts {
        self.search.facts()
    }

    /// Under a time limit, this is the least that the search takes.
    fn estimate(&self, _: &Context) -> Workload {
        let (search, spec, count) = (&self.search, &self.search.spec, self.search.max_trainings());
        let (kind, epochs) = (spec.optimizer.kind, spec.train.epochs as f64);
        let rungs = spec.rungs(spec.train.epochs);
        if let Some(time) = spec.time {
            let first_rung = if time.sets_trial_epochs { 2.0 } else { rungs[0] as f64 };
            let least = search.estimate(format!("{kind}, for as long as there is time"), 1, first_rung / epochs);
            return Workload { units: Units { count: 0, ..least.units }, ..least };
        }
        let going_on = |rung| if kind == OptimizerKind::List { 1.0 } else { share_promoted(rung, rungs.len()) };
        let legs = [0].iter().chain(&rungs).zip(&rungs).map(|(from, to)| (to - from) as f64);
        let usual: f64 = legs.zip(0..).map(|(epochs, rung)| epochs * (1..=rung).map(going_on).product::<f64>()).sum();
        search.estimate(format!("{kind}, at most {count} trials"), count, usual / epochs)
    }

    fn run(&self, scope: &Scope, tables: &mut Tables) -> Result<Searched> {
        let (search, pace) = (&*self.search, &self.search.pace);
        search.show_stage("searching", scope);
        pace.begin(search.facts().key(), scope);
        let (sizes, mut settings) = (search.sizes(scope)?, search.spec.optimizer.clone());
        settings.batch = settings.batch.or(sizes.batch);
        let rungs = search.spec.rungs(sizes.epochs);
        if search.spec.time.is_some_and(|time| time.sets_trial_epochs) && scope.can_compute() && !pace.is_complete() {
            tracing::info!("{}: there is time for trials of up to {}", scope.name, units::count(sizes.epochs, "epoch"));
        }

        let mut trials = Trials::new(search, scope, rungs);
        let mut result = engine_search::run(&settings, &search.choices(), &mut trials)?;
        let cut = trials.end();
        ensure!(
            !(cut.by_request && trials.tried.is_empty()),
            "--finish found no trial of this search in the cache\n\
             hint: give the same file, --set and --cache-dir as before, or run without --finish"
        );
        let stop = match result.stop {
            Stop::Cut if cut.by_request => "finish",
            Stop::Cut => "time",
            stop => stop.name(),
        };
        if pace.share.is_some() || result.stop == Stop::Cut {
            pace.measured(|measured| measured.cut = Some(cut));
            pace.save(search.spec.final_training.top == 0, scope)?;
        }
        if pace.share.is_none() {
            scope.skip(train::trials(search.max_trainings().saturating_sub(trials.tried.len())));
        }

        // A candidate that the cut left untrained has nothing to show.
        let has_row =
            |(number, trial): &(usize, &Trial)| trial.outcome != Outcome::Pruned || trials.tried.contains_key(number);
        for (number, trial) in result.trials.iter().enumerate().filter(has_row) {
            let row = self.row(number, trial, &trials, tables);
            tables.trials.push(row);
        }
        let samples = tables.trials.iter().map(|row| row.samples).sum();
        let summary = SummaryRow { trials: trials.tried.len(), samples, stop: stop.into(), ..Default::default() };
        let why_none = result.ranking.is_empty().then(|| self.why_no_winner(&result, &trials));
        let judged = trials.tried.into_iter().filter_map(|(number, tried)| Some((number, tried.judged?.0)));
        let trials = BTreeMap::from_iter(judged);
        let ranked = result.ranking.drain(..).map(|number| trials[&number].clone()).collect();
        Ok(Searched { candidates: why_none.map_or(Ok(ranked), Err), trials, summary })
    }
}

impl SearchStep {
    fn row(&self, number: usize, trial: &Trial, trials: &Trials, tables: &mut Tables) -> TrialRow {
        let (search, space) = (&self.search, &self.search.spec.space);
        let genome = search.genome(&trial.candidate);
        let size = search.size(&genome);
        let mut row = TrialRow {
            trial: number,
            iteration: trial.iteration,
            genome: genome.to_string(),
            status: trial.outcome.status().to_owned(),
            params: size.params,
            head_mb: size.mb,
            mflops: size.mflops,
            total_mb: Some(size.total_mb),
            total_mflops: size.total_mflops,
            fitness: trial.outcome.fitness(),
            ..trials.record(number, tables)
        };
        let choices = match &trial.candidate {
            Candidate::Choices(choices) => choices.clone(),
            Candidate::Listed(_) => space.choices(&genome).unwrap_or_default(),
        };
        for (gene, choice) in space.genes().iter().zip(choices) {
            row.extra.insert(format!("{GENE_PREFIX}{}", gene.name), gene.choices[choice].as_str().into());
        }
        let reason = trials.rejections.get(&row.genome).map(|reason| ("reason", reason.as_str().into()));
        for (name, value) in search.ms(&genome).map(|ms| ("ms", ms.into())).into_iter().chain(reason) {
            row.extra.entry(name.to_owned()).or_insert(value);
        }
        row
    }

    fn why_no_winner(&self, result: &SearchResult, trials: &Trials) -> String {
        if let Some((genome, reason)) = trials.rejections.first_key_value() {
            return format!(
                "no candidate can win, as a script rejected {genome} and others: {reason}\nhint: loosen its rule"
            );
        }
        let nearest = result.trials.iter().min_by(|a, b| a.preview.violation.total_cmp(&b.preview.violation));
        match nearest.filter(|trial| trial.preview.violation > 0.0) {
            Some(trial) => {
                let genome = self.search.genome(&trial.candidate);
                let size = ModelSize { ms: self.search.ms(&genome), ..self.search.size(&genome) };
                let passed = self.search.spec.constraints.explain(&size);
                format!("no candidate meets the constraints; of the nearest, {genome}, {passed}")
            }
            None => "every candidate's training diverged\nhint: lower `train.learning_rate`".to_owned(),
        }
    }
}
