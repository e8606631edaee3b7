//! Running the graph. Each stage whose inputs are ready gets a thread, which mostly waits for the executor.

use std::collections::BTreeSet;
use std::sync::{OnceLock, mpsc};
use std::thread;

use anyhow::Result;
use petgraph::Direction;
use petgraph::graph::NodeIndex;

use super::Plan;
use crate::executor::{Executor, catch_panic};
use crate::jobs::Activity;
use crate::stages::{Context, Output, Stage};

/// For each node of a plan, its output or the message of the failure that kept it from having one.
pub type Outputs = Vec<Result<Output, String>>;

impl Plan {
    /// `width` is the number of jobs that can run at once. A stage that fails stops only those that need it.
    pub fn execute(&self, executor: &Executor, width: usize) -> Outputs {
        self.announce(executor);
        let graph = &self.graph;
        let outputs: Vec<OnceLock<Result<Output, String>>> = graph.node_indices().map(|_| OnceLock::new()).collect();
        let inputs_of = |node| graph.neighbors_directed(node, Direction::Incoming);
        let run = |node: NodeIndex| {
            let inputs = inputs_of(node).map(|input| outputs[input.index()].wait().as_ref().map_err(String::clone));
            let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
            catch_panic(|| self.run_stage(node, &inputs, executor)).map_err(|error| {
                if self.runs.len() > 1 {
                    tracing::error!("{} failed: {error:#}", graph[node].name);
                }
                format!("{error:#}")
            })
        };

        // Enough stages that their jobs fill the executor, but not a thread for each of ten thousand.
        let max_running = (4 * width).clamp(16, 1024);
        let mut waiting_for: Vec<usize> = graph.node_indices().map(|node| inputs_of(node).count()).collect();
        let mut ready: BTreeSet<NodeIndex> = graph.externals(Direction::Incoming).collect();
        let (finished_sender, finished) = mpsc::channel();
        thread::scope(|scope| {
            let mut running = 0;
            while running > 0 || !ready.is_empty() {
                while let Some(node) = (running < max_running).then(|| ready.pop_first()).flatten() {
                    running += 1;
                    let (run, output, sender) = (&run, &outputs[node.index()], &finished_sender);
                    scope.spawn(move || {
                        output.get_or_init(|| run(node));
                        sender.send(node)
                    });
                }
                let node = finished.recv().expect("a sender is held here");
                running -= 1;
                for next in graph.neighbors(node) {
                    waiting_for[next.index()] -= 1;
                    if waiting_for[next.index()] == 0 {
                        ready.insert(next);
                    }
                }
            }
        });
        outputs.into_iter().filter_map(OnceLock::into_inner).collect()
    }

    pub(super) fn run_stage(&self, index: NodeIndex, inputs: &[&Output], executor: &Executor) -> Result<Output> {
        let node = &self.graph[index];
        // Features come first, as all else waits for them. Then earlier runs lead and later ones fill the gaps.
        let is_features = matches!(node.stage, Stage::Features(_));
        let priority = index.index() + if is_features { 0 } else { self.graph.node_count() };
        node.stage.run(&Context { executor, priority, name: &node.name, inputs })
    }

    fn announce(&self, executor: &Executor) {
        for node in self.graph.node_weights() {
            match &node.stage {
                Stage::Features(features) => executor.expect(Activity::Features, features.passes()),
                Stage::Search(search) => executor.expect(Activity::Trials, search.max_trainings() as u64),
                Stage::Rank(rank) => executor.expect(Activity::Trials, rank.max_trainings() as u64),
                Stage::Final(training) => executor.expect(Activity::Finals, training.epochs()),
                Stage::Test(_) => executor.expect(Activity::Tests, 1),
                Stage::FewShot(stage) => {
                    let (activity, steps) = stage.steps();
                    executor.expect(activity, steps);
                }
                _ => {}
            }
        }
    }
}
