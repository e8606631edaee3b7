//! Running the graph. Each step whose inputs are ready gets a thread, which mostly waits for the executor.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::thread;

use petgraph::visit::{Dfs, Reversed, Walker};
use petgraph::{Incoming, graph::NodeIndex};

use super::{Finished, Graph};
use crate::executor::{Backend, Executor, catch_panic};
use crate::job::Context;

impl<C: Context> Graph<C> {
    /// Runs each step that has not run. One that fails stops only those that need it, and `on_failure` is told its
    /// name and the cause.
    pub fn execute(&self, backend: &Backend, on_failure: impl Fn(&str, &str) + Sync) {
        self.execute_only(&self.nodes.node_indices().collect(), backend, on_failure);
    }

    /// Runs `last` and the steps that it needs.
    pub fn execute_up_to(&self, last: NodeIndex, backend: &Backend) {
        let backwards = Reversed(&self.nodes);
        self.execute_only(&Dfs::new(backwards, last).iter(backwards).collect(), backend, |_, _| {});
    }

    /// `wanted` holds the inputs of each of its steps.
    fn execute_only(&self, wanted: &BTreeSet<NodeIndex>, backend: &Backend, on_failure: impl Fn(&str, &str) + Sync) {
        let nodes = &self.nodes;
        // Enough steps that their jobs fill the executor, but not a thread for each of ten thousand.
        let max_running = (4 * backend.width()).clamp(16, 1024);
        let mut waiting_for: Vec<_> = nodes.node_indices().map(|node| self.inputs(node).count()).collect();
        let mut ready: BTreeSet<NodeIndex> = nodes.externals(Incoming).filter(|node| wanted.contains(node)).collect();
        let (sender, finished) = mpsc::channel();
        Executor::with(&self.context, backend, |executor| {
            let pending = wanted.iter().map(|&node| &nodes[node]).filter(|node| node.result.get().is_none());
            pending.for_each(|node| executor.expect(node.step.estimate(&self.context).units));
            thread::scope(|scope| {
                let mut running = 0;
                while running > 0 || !ready.is_empty() {
                    while let Some(node) = (running < max_running).then(|| ready.pop_first()).flatten() {
                        running += 1;
                        let (sender, on_failure) = (&sender, &on_failure);
                        scope.spawn(move || {
                            nodes[node].result.get_or_init(|| self.attempt(node, executor, on_failure));
                            sender.send(node)
                        });
                    }
                    let node = finished.recv().expect("a sender is held here");
                    running -= 1;
                    for next in nodes.neighbors(node) {
                        waiting_for[next.index()] -= 1;
                        if waiting_for[next.index()] == 0 && wanted.contains(&next) {
                            ready.insert(next);
                        }
                    }
                }
            });
        });
    }

    pub(super) fn inputs(&self, node: NodeIndex) -> impl Iterator<Item = NodeIndex> {
        self.nodes.neighbors_directed(node, Incoming)
    }

    fn attempt(
        &self,
        index: NodeIndex,
        executor: &Executor<C>,
        on_failure: impl Fn(&str, &str),
    ) -> Result<Finished<C>, String> {
        let node = &self.nodes[index];
        if !node.outlives_failures {
            self.inputs(index).try_for_each(|input| self.record(input).map(drop))?;
        }
        let result = catch_panic(|| self.run_step(index, executor)).map_err(|error| format!("{error:#}"));
        result.inspect_err(|message| on_failure(&node.name, message))
    }
}
