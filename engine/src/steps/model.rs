//! Joining trained heads and their backbone into a model.

use anyhow::Result;
use engine_faces::Input;
use engine_model::Calibration;
use engine_model::file::{Info, encode_head};
use engine_nn::network::Network;
use engine_nn::train;
use engine_runtime::facts::Facts;
use engine_runtime::graph::{Handle, NodeIndex, Step};
use engine_runtime::key::Key;
use engine_runtime::store::EntryKind;
use engine_task::Score;

use super::context::{Context, Scope};
use crate::backbone::Frozen;
use crate::results::Tables;

/// What a final training or a few-shot test has left in the store.
#[derive(Debug, Clone)]
pub struct TrainedHead {
    /// The keys of the heads whose answers are averaged.
    pub members: Vec<Key>,
    /// A genome, or a few-shot run's layers.
    pub design: String,
    /// The layer of the features that it takes.
    pub layer: String,
    /// The side of the backbone's input.
    pub size: u32,
    pub calibration: Option<Calibration>,
    /// What it would score on the validation images, had it not trained on them. Its uncertainty needs that.
    pub held_out: Option<Score>,
}

impl TrainedHead {
    /// What tables call its model, until the models of all runs are numbered.
    pub fn identity(&self) -> String {
        Key::of(&(&self.members, &self.calibration)).to_string()
    }
}

/// All that a model file is written from. The backbone's weights are not copied to the store.
pub struct ModelParts {
    pub identity: String,
    pub backbone: Frozen,
    /// The key of the joined heads.
    pub head: Key,
    /// Their layers.
    pub network: Network,
    pub info: Info,
}

pub struct JoinModel {
    pub head: Handle<Option<TrainedHead>>,
    pub backbone: Frozen,
    /// The genome, the layer, the size and the calibration are filled in from the head.
    pub info: Info,
}

impl Step<Context> for JoinModel {
    const KIND: &'static str = "model";
    type Output = Option<ModelParts>;

    fn inputs(&self) -> Vec<NodeIndex> {
        vec![self.head.node]
    }

    fn facts(&self) -> Facts {
        Facts::default()
    }

    fn run(&self, scope: &Scope, _: &mut Tables) -> Result<Option<ModelParts>> {
        let (Some(head), context) = (scope.input(self.head), scope.context()) else { return Ok(None) };
        let key = if let [only] = head.members[..] { only } else { Key::of(&head.members) };
        let joined = context.head(key).or_else(|_| {
            let joined = train::ensemble(head.members.iter().map(|&key| context.head(key)).collect::<Result<_>>()?)?;
            context.store.write(EntryKind::Models, key, &encode_head(&joined)?).map(|()| joined)
        })?;
        let TrainedHead { design: genome, layer, size, calibration, .. } = head.clone();
        let input = Input { size, ..self.info.input };
        Ok(Some(ModelParts {
            identity: head.identity(),
            backbone: Frozen { size, ..self.backbone.clone() },
            head: key,
            network: joined.network,
            info: Info { genome, layer, input, calibration, ..self.info.clone() },
        }))
    }
}
