//! A graph of steps, in which what several runs have in common is one node.

mod execute;
mod forecast;

use std::any::Any;
use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
pub use forecast::{Forecast, History, Status, StepForecast, Workload};
use petgraph::dot::{Config, Dot};
use petgraph::graph::DiGraph;
pub use petgraph::graph::NodeIndex;
use serde::{Deserialize, Serialize};

use crate::executor::Executor;
use crate::facts::Facts;
use crate::job::{Context, Done, Job, Units};
use crate::key::Key;
use crate::store::EntryKind;

/// A node of the graph. It asks for jobs, and turns their results into its output and its record.
pub trait Step<C: Context>: Any + Send + Sync {
    /// The first word of its name.
    const KIND: &'static str;
    /// Whether its jobs go before others, because much waits for them.
    const IS_URGENT: bool = false;
    /// Whether it runs even if some of its inputs have failed.
    const OUTLIVES_FAILURES: bool = false;
    type Output: Send + Sync + 'static;

    /// The steps that must run before it.
    fn inputs(&self) -> Vec<NodeIndex>;

    /// All that its result depends on, beside those steps.
    fn facts(&self) -> Facts;

    /// The default suits a step that asks for no jobs.
    fn estimate(&self, _: &C) -> Workload {
        Workload::default()
    }

    fn run(&self, scope: &Scope<C>, record: &mut C::Record) -> Result<Self::Output>;
}

/// A [`Step`] of any type.
trait AnyStep<C: Context>: Any + Send + Sync {
    fn facts(&self) -> Facts;
    fn estimate(&self, context: &C) -> Workload;
    fn run(&self, scope: &Scope<C>) -> Result<Finished<C>>;
}

impl<C: Context, S: Step<C>> AnyStep<C> for S {
    fn facts(&self) -> Facts {
        Step::facts(self)
    }

    fn estimate(&self, context: &C) -> Workload {
        Step::estimate(self, context)
    }

    fn run(&self, scope: &Scope<C>) -> Result<Finished<C>> {
        let mut record = C::Record::default();
        Ok(Finished { output: Box::new(Step::run(self, scope, &mut record)?), record })
    }
}

struct Finished<C: Context> {
    output: Box<dyn Any + Send + Sync>,
    record: C::Record,
}

/// A node whose step puts out a `T`.
pub struct Handle<T> {
    pub node: NodeIndex,
    output: PhantomData<fn() -> T>,
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

struct Node<C: Context> {
    kind: &'static str,
    name: String,
    /// The hash of its kind, its facts and its inputs' keys.
    key: Key,
    is_urgent: bool,
    outlives_failures: bool,
    /// Whether it ran while the graph was built, and for the first time with this cache.
    ran_afresh: bool,
    step: Box<dyn AnyStep<C>>,
    /// What it gave, or the message of the failure that kept it from giving anything.
    result: OnceLock<Result<Finished<C>, String>>,
}

/// A node as a result folder keeps it, so that a later plan can say what has changed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StepRecord {
    pub name: String,
    pub key: Key,
    pub facts: Facts,
}

pub struct Graph<C: Context> {
    pub context: Arc<C>,
    /// An edge leads from a step to one that needs it. Each node comes after those that it needs.
    nodes: DiGraph<Node<C>, ()>,
    by_key: HashMap<Key, NodeIndex>,
}

impl<C: Context> Graph<C> {
    pub fn new(context: Arc<C>) -> Self {
        Self { context, nodes: DiGraph::new(), by_key: HashMap::new() }
    }

    /// Adds a step that works on `subject`, unless the graph has an equal one.
    pub fn add<S: Step<C>>(&mut self, subject: &str, step: S) -> Handle<S::Output> {
        let inputs = step.inputs();
        let input_keys: Vec<Key> = inputs.iter().map(|&input| self.key(input)).collect();
        let key = Key::of(&(S::KIND, Step::facts(&step), input_keys));
        let node = *self.by_key.entry(key).or_insert_with(|| {
            let node = self.nodes.add_node(Node {
                kind: S::KIND,
                name: format!("{} {subject}", S::KIND).trim_end().to_owned(),
                key,
                is_urgent: S::IS_URGENT,
                outlives_failures: S::OUTLIVES_FAILURES,
                ran_afresh: false,
                step: Box::new(step),
                result: OnceLock::new(),
            });
            for input in inputs {
                self.nodes.update_edge(input, node, ());
            }
            node
        });
        Handle { node, output: PhantomData }
    }

    /// Adds a step that needs no jobs and runs it at once, as the steps after it are made from its output.
    pub fn add_and_run<S: Step<C>>(&mut self, subject: &str, step: S) -> Result<(NodeIndex, &S::Output)> {
        let handle = self.add(subject, step);
        if self.nodes[handle.node].result.get().is_none() {
            let finished = self.run_step(handle.node, &Executor::dry(&self.context))?;
            let (node, store) = (&mut self.nodes[handle.node], self.context.store());
            node.result.get_or_init(|| Ok(finished));
            node.ran_afresh = !store.remembered(EntryKind::Memos, node.key, || Ok(())).is_ok_and(|(_, known)| known);
        }
        Ok((handle.node, self.output(handle).expect("it has just run")))
    }

    fn run_step(&self, index: NodeIndex, executor: &Executor<C>) -> Result<Finished<C>> {
        let node = &self.nodes[index];
        // The jobs of earlier runs go first, and those of later runs take the workers that are left.
        let priority = index.index() + if node.is_urgent { 0 } else { self.nodes.node_count() };
        node.step.run(&Scope { graph: self, name: &node.name, executor, priority })
    }

    /// For a step that takes on more work as further runs ask for it. Its key stays.
    pub fn step_mut<S: Step<C>>(&mut self, node: NodeIndex) -> &mut S {
        (&mut *self.nodes[node].step as &mut dyn Any).downcast_mut().expect("a step's kind is part of its key")
    }

    pub fn key(&self, node: NodeIndex) -> Key {
        self.nodes[node].key
    }

    /// `None` if the step has failed or has not run.
    pub fn output<T: 'static>(&self, handle: Handle<T>) -> Option<&T> {
        self.nodes[handle.node].result.get()?.as_ref().ok()?.output.downcast_ref()
    }

    /// What a step has written down, or why it failed. It must have been attempted.
    pub fn record(&self, node: NodeIndex) -> Result<&C::Record, &str> {
        let result = self.nodes[node].result.get().expect("the step has been attempted");
        result.as_ref().map(|finished| &finished.record).map_err(String::as_str)
    }

    /// The steps that no other needs.
    pub fn leaves(&self) -> Vec<NodeIndex> {
        self.nodes.externals(petgraph::Outgoing).collect()
    }

    pub fn steps(&self) -> Vec<StepRecord> {
        self.nodes.node_weights().map(Node::describe).collect()
    }

    /// The graph in Graphviz's language.
    pub fn to_dot(&self) -> String {
        let names = self.nodes.map(|_, node| node.name.as_str(), |_, ()| "");
        Dot::with_config(&names, &[Config::EdgeNoLabel]).to_string()
    }
}

impl<C: Context> Node<C> {
    fn describe(&self) -> StepRecord {
        StepRecord { name: self.name.clone(), key: self.key, facts: self.step.facts() }
    }
}

/// What a running step has to work with.
pub struct Scope<'a, C: Context> {
    pub graph: &'a Graph<C>,
    /// The step's own, for log lines.
    pub name: &'a str,
    executor: &'a Executor<'a, C>,
    priority: usize,
}

impl<'a, C: Context> Scope<'a, C> {
    pub fn context(&self) -> &'a C {
        &self.graph.context
    }

    /// The output of one of the step's inputs.
    pub fn input<T: 'static>(&self, handle: Handle<T>) -> &'a T {
        self.graph.output(handle).expect("a step runs after its inputs")
    }

    /// The results of `jobs`, in order, which run side by side.
    pub fn run<J: Job<Context = C>>(&self, jobs: &[J]) -> Result<Vec<Done<J::Output>>> {
        self.run_watching(jobs, |_, _| Ok(()))
    }

    /// [`Self::run`], where `watch` sees each result with its index soon after it is there.
    pub fn run_watching<J: Job<Context = C>>(
        &self,
        jobs: &[J],
        watch: impl FnMut(usize, &Done<J::Output>) -> Result<()>,
    ) -> Result<Vec<Done<J::Output>>> {
        self.executor.run(jobs, self.priority, watch)
    }

    /// How many jobs can run at once.
    pub fn width(&self) -> usize {
        self.executor.width
    }

    /// False while the graph is only replayed over the store.
    pub fn can_compute(&self) -> bool {
        self.executor.can_compute()
    }

    pub fn run_one<J: Job<Context = C>>(&self, job: &J) -> Result<Done<J::Output>> {
        Ok(self.run(std::slice::from_ref(job))?.remove(0))
    }

    /// Takes work that the step's estimate announced, but that it does not need, off the progress bars.
    pub fn skip(&self, units: Units) {
        self.executor.forget(units);
    }
}
