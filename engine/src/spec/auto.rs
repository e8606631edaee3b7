//! The engine's own space and its starts, and the defaults that follow from the optimiser and its time.

use anyhow::{Result, anyhow, ensure};
use engine_faces::Augment;
use engine_nn::head::{Block, Choices, Genome, Layout, Space};
use engine_runtime::units;
use engine_search::OptimizerKind;
use serde::Serialize;

use super::settings::ExperimentSettings;
use super::tree::Node;
use crate::backbone::BackboneModel;

/// With its rungs, an average candidate of the default optimiser trains for about three of these.
const LONGEST_TRIAL: usize = 27;

/// Heads that did well on 300W-LP. Each stands for the nearest candidate of the space.
const HEAD_STARTS: [&str; 2] = [
    "0000001111101,layout=compact,stem_width=32,middle_width=40,last_width=64,layer=B5,dropout=0.1,learning_rate=0.003,\
     batch_size=32,weight_decay=0.05,augment=1",
    "0000001111101,layout=compact,stem_width=64,middle_width=48,last_width=64,layer=B5,dropout=0.1,learning_rate=0.006,\
     batch_size=128,weight_decay=0.05,augment=1",
];
/// Likewise for whole networks.
const PIXEL_STARTS: [&str; 2] = [
    "layout=stages,blocks=0002,widths=16/32/48/80,depths=0112,size=80,layer=grey,learning_rate=0.005,batch_size=32,\
     weight_decay=0.05,augment=1",
    "layout=stages,blocks=0022,widths=16/32/64/96,depths=0121,size=80,layer=grey,learning_rate=0.005,batch_size=32,\
     weight_decay=0.05,augment=1",
];

/// `optimizer.time`, and what is left for it to decide.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Time {
    pub seconds: f64,
    pub sets_trial_epochs: bool,
    pub sets_final_epochs: bool,
}

pub(super) fn default<T>(tree: &Node, key: &str, field: &mut T, value: T) {
    if tree.at(key).is_none() {
        *field = value;
    }
}

/// Whether the optimiser compares candidates at rungs.
pub(super) fn has_rungs(optimizer: &engine_search::Settings) -> bool {
    optimizer.kind == OptimizerKind::Bayes && optimizer.prune != Some(false)
}

pub(super) fn time(optimizer: &engine_search::Settings, tree: &Node) -> Result<Option<Time>> {
    let Some(text) = &optimizer.time else { return Ok(None) };
    let hint = "hint: write it as \"45s\", \"90min\", \"1.5h\" or \"2d\"";
    let duration =
        units::parse_duration(text).map_err(|why| anyhow!("`optimizer.time` is \"{text}\": {why}\n{hint}"))?;
    ensure!(!duration.is_zero(), "`optimizer.time` must be above 0\n{hint}");
    Ok(Some(Time {
        seconds: duration.as_secs_f64(),
        sets_trial_epochs: has_rungs(optimizer) && optimizer.rungs.is_none() && tree.at("train.epochs").is_none(),
        sets_final_epochs: tree.at("final.epochs").is_none(),
    }))
}

pub(super) fn set_defaults(settings: &mut ExperimentSettings, augment: &Augment, tree: &Node) {
    if settings.few_shot.is_some() {
        return;
    }
    if has_rungs(&settings.optimizer) {
        default(tree, "train.epochs", &mut settings.train.epochs, LONGEST_TRIAL);
    }
    if settings.optimizer.has_auto_space() {
        set_space(settings, augment, tree);
    }
}

/// A key that is written, in `[space]` or as the setting that a gene would replace, stays as it is.
fn set_space(ExperimentSettings { space, backbone, .. }: &mut ExperimentSettings, augment: &Augment, tree: &Node) {
    let is_open = |keys: &[&str]| keys.iter().all(|key| tree.at(key).is_none());
    let many = |values: &[usize]| Choices::Many(values.to_vec());
    let is_pixels = backbone.model == BackboneModel::None;
    if is_open(&["space.learning_rates", "train.learning_rate"]) {
        space.learning_rates =
            if is_pixels { vec![0.0025, 0.005, 0.01, 0.02] } else { vec![0.0015, 0.003, 0.006, 0.012] };
    }
    if is_open(&["space.batch_sizes", "train.batch_size"]) {
        space.batch_sizes = vec![32, 64, 128];
    }
    if is_open(&["space.weight_decays", "train.weight_decay"]) {
        space.weight_decays = vec![0.015, 0.05, 0.15, 0.4];
    }
    if is_open(&["space.augment"]) && has_strength(augment) {
        // On a backbone, each strength has features of its own.
        space.augment = if is_pixels { vec![0.5, 1.0, 1.5] } else { vec![1.0, 1.5] };
    }
    // The usual space of whole networks has their layers, sizes and colours already.
    if is_pixels || space.layout == Layout::Stages {
        return;
    }
    if is_open(&["space.dropout", "train.dropout"]) {
        space.dropout = vec![0.0, 0.1, 0.25, 0.5];
    }
    if is_open(&["space.layers", "backbone.layer", "backbone.tune_from", "final.tune_from"]) {
        let layers: &[&str] = match backbone.model {
            BackboneModel::FaceNet => &["B5", "B10"],
            BackboneModel::ResNet18 | BackboneModel::ResNet50 => &["layer2", "layer3"],
            BackboneModel::DinoV2Small => &["block6", "block9"],
            BackboneModel::Onnx | BackboneModel::None => &[],
        };
        space.layers = layers.iter().map(ToString::to_string).collect();
    }
    if is_open(&["space.layouts", "space.layout"]) {
        space.layouts = vec![Layout::Compact, Layout::Thesis];
    }
    let blocks = vec![Block::None, Block::Conv, Block::Residual, Block::Inverted, Block::Separable];
    default(tree, "space.blocks", &mut space.blocks, blocks);
    default(tree, "space.kernels", &mut space.kernels, many(&[1, 3]));
    default(tree, "space.flops_multipliers", &mut space.flops_multipliers, Choices::One(Genome::BASELINE.multiplier));
    default(tree, "space.stem_width", &mut space.stem_width, many(&[16, 32, 48, 64, 96]));
    default(tree, "space.middle_width", &mut space.middle_width, Some(many(&[24, 32, 40, 48, 64])));
    default(tree, "space.last_width", &mut space.last_width, Some(many(&[32, 48, 64, 96, 128])));
}

pub(super) fn built_in_starts(space: &Space) -> Result<Vec<Genome>> {
    let texts: &[&str] = if space.layout == Layout::Stages { &PIXEL_STARTS } else { &HEAD_STARTS };
    texts.iter().map(|text| Ok(space.genome(&space.nearest(&text.parse()?)))).collect()
}

/// With its chances and its changes of colour multiplied by `strength`. Scale and shift stay, since they stand for
/// how much face boxes vary.
pub(super) fn with_strength(augment: &Augment, strength: f32) -> Augment {
    let (share, factors) = (|own: f32| (own * strength).min(1.0), |own: [f32; 2]| own.map(|end| end.powf(strength)));
    Augment {
        turn_chance: share(augment.turn_chance),
        tilt_chance: share(augment.tilt_chance),
        blur_chance: share(augment.blur_chance),
        erase_chance: share(augment.erase_chance),
        mask_chance: share(augment.mask_chance),
        hand_chance: share(augment.hand_chance),
        cut_chance: share(augment.cut_chance),
        brightness: share(augment.brightness),
        hue: (augment.hue * strength).min(180.0),
        contrast: factors(augment.contrast),
        saturation: factors(augment.saturation),
        gain: factors(augment.gain),
        gamma: factors(augment.gamma),
        ..*augment
    }
}

pub(super) fn has_strength(augment: &Augment) -> bool {
    with_strength(augment, 0.5) != *augment
}
