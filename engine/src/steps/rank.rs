//! Naming a search's winner, after its leaders have trained again with fresh seeds.

use std::iter;
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow};
use engine_runtime::facts::Facts;
use engine_runtime::graph::{Handle, NodeIndex, Step, Workload};
use engine_runtime::units;
use engine_task::{Score, statistics};

use super::context::{Context, Scope};
use super::search::{Search, Searched, TrainedCandidate};
use super::trainer::reseeded;
use crate::fitness::Architecture;
use crate::results::{LayerRow, SummaryRow, Tables, part_cells};

pub struct Rank {
    pub search: Arc<Search>,
    pub searched: Handle<Searched>,
    /// How many of the fittest candidates train again, and how often.
    pub leaders: usize,
    pub seeds: usize,
}

impl Step<Context> for Rank {
    const KIND: &'static str = "rank";
    /// The winner first.
    type Output = Vec<TrainedCandidate>;

    fn inputs(&self) -> Vec<NodeIndex> {
        vec![self.searched.node]
    }

    fn facts(&self) -> Facts {
        Facts::default().with("rerank.leaders", self.leaders).with("rerank.seeds", self.seeds)
    }

    fn estimate(&self, _: &Context) -> Workload {
        let count = self.leaders.min(self.search.max_trainings()) * self.seeds;
        self.search.estimate(units::count(count, "further training"), count, 1.0)
    }

    fn run(&self, scope: &Scope, tables: &mut Tables) -> Result<Vec<TrainedCandidate>> {
        let Searched { candidates, summary, .. } = scope.input(self.searched);
        let (candidates, mut summary) = (candidates.as_ref().map_err(|reason| anyhow!("{reason}"))?, summary.clone());
        let is_hurried = self.search.pace.measured(|measured| measured.cut.as_ref().is_some_and(|cut| cut.by_request));
        let (leaders, others) = candidates.split_at(if is_hurried { 0 } else { self.leaders.min(candidates.len()) });
        let search = &self.search;
        let rounds = || leaders.iter().flat_map(|leader| (0..self.seeds).map(move |round| (leader, round)));
        let job = |(leader, round): (&TrainedCandidate, _)| reseeded(search.trial_of(leader), "rerank", round);
        let jobs: Vec<_> = rounds().map(job).collect();
        search.show_stage("training the leaders again", scope);
        let mut again = Vec::new();
        for ((job, (leader, _)), done) in jobs.iter().zip(rounds()).zip(scope.run(&jobs)?) {
            summary.samples += job.record(&done, "rerank", "rerank", tables);
            let judge = || search.judge(leader.genome, &done.output, (&leader.rungs, job.epochs()), scope);
            again.push((!done.output.diverged).then(judge).transpose()?.and_then(Result::ok));
        }

        // A leader that diverges or is rejected with another seed is out.
        let mut again = again.into_iter().map(|judged| judged.map(|(candidate, _)| candidate));
        let ranked = leaders.iter().filter_map(|leader| {
            let own: Vec<_> = again.by_ref().take(self.seeds).collect();
            Some(averaged(leader, &own.into_iter().collect::<Option<Vec<_>>>()?))
        });
        let mut ranked: Vec<_> = ranked.collect();
        ranked.sort_by(|a, b| a.fitness.total_cmp(&b.fitness));
        ranked.extend_from_slice(others);

        let winner = ranked.first().context("every leader diverged or was rejected when it trained again")?;
        self.describe(winner, search.architecture(&winner.genome, &scope.context().store)?, summary, tables);
        search.show_stage("the search has ended", scope);
        Ok(ranked)
    }
}

impl Rank {
    fn describe(
        &self,
        winner: &TrainedCandidate,
        architecture: Architecture,
        summary: SummaryRow,
        tables: &mut Tables,
    ) {
        let (size, training) = (architecture.size, &winner.training);
        tables.layers.extend(architecture.layers.into_iter().map(|layer| LayerRow {
            genome: architecture.genome.clone(),
            name: layer.name,
            kind: layer.kind,
            kernel: layer.kernel,
            height: layer.shape[0],
            width: layer.shape[1],
            channels: layer.shape[2],
            params: layer.params,
            mflops: layer.mflops,
            ..LayerRow::default()
        }));
        let mut extra = part_cells(&self.search.task, "val_", &training.score);
        extra.extend(size.ms.map(|ms| ("ms".to_owned(), ms.into())));
        tables.summary.push(SummaryRow {
            genome: architecture.genome,
            fitness: winner.fitness,
            val_error: training.score.error,
            extra,
            params: size.params,
            head_mb: size.mb,
            mflops: size.mflops,
            total_mb: size.total_mb,
            total_mflops: size.total_mflops,
            ..summary
        });
    }
}

/// `first`, with its fitness and errors averaged over it and `more`.
fn averaged(first: &TrainedCandidate, more: &[TrainedCandidate]) -> TrainedCandidate {
    let (all, mut candidate) = (iter::once(first).chain(more), first.clone());
    candidate.fitness = statistics::mean(all.clone().map(|one| one.fitness)).unwrap_or(first.fitness);
    candidate.training.score = Score::mean(all.map(|one| &one.training.score));
    candidate
}
