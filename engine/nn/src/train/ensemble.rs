//! Joins trained heads into one network.

use anyhow::{Result, ensure};

use crate::network::{Network, Node, Op, Value};
use crate::weights::{Model, Weights};

/// One model that puts out the mean of its members' outputs. Their names get the prefixes `member1.` and so on.
pub fn ensemble(mut members: Vec<Model>) -> Result<Model> {
    ensure!(!members.is_empty(), "an ensemble needs a member");
    if members.len() == 1 {
        return Ok(members.remove(0));
    }
    let (input, share) = (members[0].network.input, 1.0 / members.len() as f32);
    let shape = members[0].network.shape(members[0].network.outputs[0]);
    let (mut nodes, mut weights) = (Vec::new(), Weights::new());
    for (member, number) in members.into_iter().zip(1..) {
        let (Model { network, weights: own }, before) = (member, Value(nodes.len()));
        ensure!(network.input == input, "the members of an ensemble must take the same features");
        let moved = |value: &Value| if *value == Value::INPUT { *value } else { Value(value.0 + before.0) };
        let renamed = |name: &str| format!("member{number}.{name}");
        let copy =
            |node: &Node| Node { name: renamed(&node.name), inputs: node.inputs.iter().map(moved).collect(), ..*node };
        nodes.extend(network.nodes.iter().map(copy));
        weights.extend(own.into_iter().map(|(name, tensor)| (renamed(&name), tensor)));
        if number > 1 {
            let inputs = vec![before, moved(&network.outputs[0])];
            nodes.push(Node { name: format!("sum{number}"), op: Op::Add, inputs, shape });
        }
    }
    nodes.push(Node { name: "mean".to_owned(), op: Op::Scale(share), inputs: vec![Value(nodes.len())], shape });
    Ok(Model { network: Network { input, outputs: vec![Value(nodes.len())], nodes }, weights })
}
