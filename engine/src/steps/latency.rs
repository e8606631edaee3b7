//! Timing a candidate's whole model on one core of this machine.

use std::collections::BTreeMap;
use std::process::Command;
use std::slice;
use std::sync::LazyLock;

use anyhow::Result;
use engine_model::milliseconds;
use engine_nn::infer::Precision;
use engine_nn::network::Network;
use engine_nn::train::initial_model;
use engine_nn::weights::Model;
use engine_runtime::key::Key;
use engine_runtime::store::{EntryKind, Store};

use crate::backbone::Frozen;
use crate::spec::HeadInput;

pub struct Latency {
    pub backbones: BTreeMap<HeadInput, Frozen>,
    /// In the final model.
    pub heads: usize,
}

impl Latency {
    pub(super) fn of_backbone(&self, input: &HeadInput, store: &Store) -> Result<f64> {
        let frozen = &self.backbones[input];
        let load = || frozen.load(slice::from_ref(&input.layer), store);
        remembered(Key::of(&(frozen.key(), &input.layer)), frozen.precision, load, store)
    }

    /// The time does not depend on the head's weights.
    pub(super) fn of_model(&self, input: &HeadInput, head: &Network, store: &Store) -> Result<f64> {
        let one = remembered(Key::of(head), Precision::F32, || Ok(initial_model(head, 0)), store)?;
        Ok(whole_microseconds(self.of_backbone(input, store)? + self.heads as f64 * one))
    }
}

/// A network is timed once on each machine, so that a search takes the same way when it is resumed.
fn remembered(network: Key, precision: Precision, model: impl FnOnce() -> Result<Model>, store: &Store) -> Result<f64> {
    static MACHINE: LazyLock<Vec<u8>> =
        LazyLock::new(|| Command::new("uname").arg("-n").output().map(|output| output.stdout).unwrap_or_default());
    let measure = || {
        let model = model()?;
        if model.network.nodes.is_empty() {
            Ok(0.0)
        } else {
            milliseconds(&[(&model, precision)]).map(whole_microseconds)
        }
    };
    Ok(store.remembered(EntryKind::Results, Key::of(&(crate::CODE, "ms", &*MACHINE, network)), measure)?.0)
}

fn whole_microseconds(ms: f64) -> f64 {
    (ms * 1e3).ceil() / 1e3
}
