//! Cuts and joins networks.

use anyhow::{Result, ensure};

use super::{Network, Node, Value};

impl Network {
    /// The part that computes `outputs`.
    pub fn up_to(&self, outputs: &[Value]) -> Self {
        let mut needed = vec![false; self.nodes.len() + 1];
        outputs.iter().for_each(|output| needed[output.0] = true);
        for (value, node) in self.values().rev() {
            if needed[value.0] {
                node.inputs.iter().for_each(|input| needed[input.0] = true);
            }
        }
        let mut renamed = vec![Value::INPUT; needed.len()];
        let mut nodes = Vec::new();
        for (value, node) in self.values().filter(|(value, _)| needed[value.0]) {
            nodes.push(Node { inputs: node.inputs.iter().map(|input| renamed[input.0]).collect(), ..node.clone() });
            renamed[value.0] = Value(nodes.len());
        }
        Self { input: self.input, nodes, outputs: outputs.iter().map(|output| renamed[output.0]).collect() }
    }

    /// This network's first output fed to `next`, whose layers get `prefix` before their names. Any further outputs of
    /// this network follow those of `next`.
    pub fn then(&self, next: &Self, prefix: &str) -> Result<Self> {
        let mut joined = self.up_to(&self.outputs);
        let (joint, offset) = (joined.outputs[0], joined.nodes.len());
        ensure!(joined.shape(joint) == next.input, "the head takes {}, but gets {}", next.input, joined.shape(joint));
        let moved = |values: &[Value]| -> Vec<Value> {
            values.iter().map(|&value| if value == Value::INPUT { joint } else { Value(value.0 + offset) }).collect()
        };
        for node in &next.nodes {
            joined.nodes.push(Node { name: format!("{prefix}{}", node.name), inputs: moved(&node.inputs), ..*node });
        }
        joined.outputs.splice(..1, moved(&next.outputs));
        Ok(joined)
    }

    /// How often each value, by its number, is read by a node or put out.
    pub fn uses(&self) -> Vec<usize> {
        let mut uses = vec![0; self.nodes.len() + 1];
        for value in self.nodes.iter().flat_map(|node| &node.inputs).chain(&self.outputs) {
            uses[value.0] += 1;
        }
        uses
    }
}
