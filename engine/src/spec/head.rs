//! One head on a backbone, as the command line gives it.

use anyhow::Result;
use engine_faces::InputSettings;
use engine_nn::head::{Genome, Layout, Space};
use serde::Deserialize;

use super::resolve::parse_genome;
use super::unread::{Unread, UnreadKey};
use super::{conditions, document, typed};
use crate::backbone;

pub struct HeadSpec {
    pub genome: Genome,
    /// At the genome's layer.
    pub backbone: backbone::BackboneSpec,
    /// The side of the backbone's input.
    pub size: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HeadSettings {
    backbone: backbone::Settings,
    input: InputSettings,
    space: Space,
}

impl HeadSpec {
    /// `sets` are the `KEY=VALUE` of `--set`. None may be shadowed by the genome.
    pub fn from_options(genome: &str, sets: &[String]) -> Result<Self> {
        let tree = document::of_options(sets)?;
        let HeadSettings { mut backbone, input, space } = typed::deserialize(&tree)?;
        if tree.at("backbone.model").is_none()
            && space.parse(genome).is_ok_and(|genome| genome.layout == Layout::Stages)
        {
            backbone.model = backbone::BackboneModel::None;
        }
        let mut backbone = backbone.resolve()?;
        space.check()?;
        let genome = parse_genome(genome, &space, backbone.model)?;
        let input = InputSettings { size: genome.size.or(input.size), ..input };
        let size = input.resolve(backbone.default_size()?, engine_faces::Normalize::None)?.size;

        let mut unread = Unread::default();
        conditions::of_layout(&space, &mut unread);
        if genome.size.is_some() {
            unread.add(&["input.size"], &["GENOME"], "or `space.sizes` names a size");
        }
        conditions::of_space(&space, &[genome], &["GENOME"], &mut unread);
        if let Some(layer) = genome.layer {
            backbone.layer = layer.to_string();
            unread.add(&["backbone.layer"], &["GENOME"], "or `space.layers` names a layer");
        }
        unread.written_in(&tree).iter().try_for_each(UnreadKey::ensure_superseded)?;
        Ok(Self { genome, backbone, size })
    }
}
