//! `progress.json`: how an experiment stands that has not written its results yet.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use engine_runtime::{files, units};
use engine_task::Task;
use serde::{Deserialize, Serialize};

use super::{MANIFEST, Results};

pub const PROGRESS: &str = "progress.json";
pub const PROGRESS_PAGE: &str = "progress.html";
/// How many of a search's best candidates are shown.
pub const LEADERS_SHOWN: usize = 5;
/// A running experiment writes at least this often.
pub const MAX_PROGRESS_SECONDS: u64 = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Interrupted,
    Finished,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Progress {
    pub experiment: String,
    pub state: State,
    /// Seconds since 1970.
    pub updated_at: u64,
    /// How long the command has run.
    pub seconds: f64,
    /// `optimizer.time`, in seconds.
    pub time: Option<f64>,
    pub task: Task,
    /// Those that have begun, in the order in which they did.
    pub searches: Vec<SearchProgress>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SearchProgress {
    pub run: String,
    /// What it is doing, in words.
    pub stage: String,
    /// Candidates that have been trained.
    pub trials: usize,
    /// Those that have trained for longest, and of those the fittest first.
    pub leaders: Vec<Leader>,
    /// The trials so far and the leader's fitness, each time that the lead changed.
    pub history: Vec<(usize, f64)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Leader {
    pub trial: usize,
    pub genome: String,
    pub epochs: usize,
    pub val_error: f64,
    pub fitness: f64,
    pub total_mflops: f64,
    pub head_mb: f64,
    /// The validation error after each epoch.
    pub curve: Vec<f64>,
}

impl SearchProgress {
    /// Takes a trial's latest result, or `None` if it has failed.
    pub fn update(&mut self, trial: usize, result: Option<Leader>) {
        self.leaders.retain(|leader| leader.trial != trial);
        self.leaders.extend(result);
        self.leaders.sort_by(|a, b| b.epochs.cmp(&a.epochs).then(a.fitness.total_cmp(&b.fitness)));
        self.leaders.truncate(LEADERS_SHOWN);
        if let Some(first) = self.leaders.first().filter(|first| first.trial == trial) {
            self.history.push((self.trials, first.fitness));
        }
    }
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl Progress {
    /// That of the unfinished experiment in `folder`, or else that of its results.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(PROGRESS);
        if !path.exists() {
            ensure!(
                folder.join(MANIFEST).exists(),
                "{} has no results, and no run has begun to write there\n\
                 hint: name the result folder, such as results/ga for experiments/ga.toml",
                folder.display()
            );
            return Ok(Self::of_results(&Results::read(folder)?));
        }
        let text = files::read_text(&path)?;
        let mut own: Self = serde_json::from_str(&text).with_context(|| format!("cannot read {}", path.display()))?;
        // A killed run cannot say that it has stopped.
        if now().saturating_sub(own.updated_at) > 3 * MAX_PROGRESS_SECONDS {
            own.state = State::Interrupted;
        }
        Ok(own)
    }

    fn of_results(Results { manifest, tables }: &Results) -> Self {
        let search = |summary: &super::SummaryRow| {
            let curve = |genome: &str| {
                let own = tables.epochs.iter().filter(|row| row.run == summary.run && row.genome == genome);
                own.filter(|row| row.phase == "search").filter_map(|row| row.val_error).collect()
            };
            let leader = |row: &super::TrialRow| {
                Some(Leader {
                    trial: row.trial,
                    genome: row.genome.clone(),
                    epochs: row.epochs,
                    val_error: row.val_error?,
                    fitness: row.fitness?,
                    total_mflops: row.total_mflops,
                    head_mb: row.head_mb,
                    curve: Vec::new(),
                })
            };
            let mut leaders =
                Vec::from_iter(tables.trials.iter().filter(|row| row.run == summary.run).flat_map(leader));
            let is_other = |leader: &Leader| leader.genome != summary.genome;
            leaders.sort_by(|a, b| is_other(a).cmp(&is_other(b)).then(a.fitness.total_cmp(&b.fitness)));
            leaders.truncate(LEADERS_SHOWN);
            leaders.iter_mut().for_each(|leader| leader.curve = curve(&leader.genome));
            let stage = format!("stopped by: {}", summary.stop);
            SearchProgress { run: summary.run.clone(), stage, trials: summary.trials, leaders, history: Vec::new() }
        };
        Self {
            experiment: manifest.experiment.clone(),
            state: State::Finished,
            updated_at: manifest.finished_at,
            seconds: manifest.seconds,
            time: None,
            task: manifest.runs.first().map(|run| run.task.clone()).unwrap_or_default(),
            searches: tables.summary.iter().map(search).collect(),
        }
    }

    pub fn trials(&self) -> usize {
        self.searches.iter().map(|search| search.trials).sum()
    }

    /// Of the searches' leaders, the one with the lowest validation error.
    pub fn best(&self) -> Option<(&SearchProgress, &Leader)> {
        let leaders = self.searches.iter().filter_map(|search| Some((search, search.leaders.first()?)));
        leaders.min_by(|a, b| a.1.val_error.total_cmp(&b.1.val_error))
    }

    /// A sentence on the state and the time, and one on what to do next.
    pub fn in_words(&self) -> String {
        let of_limit = self.time.map(|time| format!(" of {}", units::seconds(time))).unwrap_or_default();
        let (time, trials) = (units::seconds(self.seconds.round()), units::count(self.trials(), "trial"));
        match self.state {
            State::Running => format!("Unfinished: it has been running for {time}{of_limit}, and has done {trials}."),
            State::Interrupted => format!(
                "Unfinished: it was interrupted after {time}{of_limit} and {trials}. The same command resumes it, and \
                 with --finish it trains and writes the best so far."
            ),
            State::Finished => format!("Finished after {time} and {trials}."),
        }
    }
}
