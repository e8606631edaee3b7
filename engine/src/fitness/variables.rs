//! What a script can read. Quantities are floats, so that `params / 1000` is not rounded down.

use std::collections::BTreeMap;

use engine_task::Task;
use rhai::{Array, Dynamic, Map};

use super::{Architecture, LayerSummary, Settings, Training};

/// Only a whole formula sees the components.
pub(super) fn names(task: &Task, is_formula: bool) -> Vec<String> {
    let mut variables = of_candidate(task, &Architecture::default(), &Training::default());
    add_settings(&mut variables, &Settings::default(), &Dynamic::UNIT);
    if is_formula {
        add_components(&mut variables, &BTreeMap::new());
    }
    variables.keys().map(ToString::to_string).collect()
}

/// What is known before training.
pub(super) fn of_architecture(Architecture { genome, size, layers }: &Architecture) -> Map {
    map([
        ("genome", genome.clone().into()),
        ("params", (size.params as f64).into()),
        ("mb", size.mb.into()),
        ("mflops", size.mflops.into()),
        ("executed_mflops", size.executed_mflops.into()),
        ("total_params", (size.total_params as f64).into()),
        ("total_mb", size.total_mb.into()),
        ("total_mflops", size.total_mflops.into()),
        ("ms", size.ms.map_or(Dynamic::UNIT, Dynamic::from)),
        ("layers", Dynamic::from_array(layers.iter().map(of_layer).collect::<Array>())),
    ])
}

pub(super) fn of_candidate(task: &Task, architecture: &Architecture, training: &Training) -> Map {
    let Training { score, .. } = training;
    let part = |place: usize| score.parts.get(place).copied().flatten().map_or(Dynamic::UNIT, Dynamic::from);
    let names = task.part_names();
    let parts = || names.iter().enumerate().map(|(place, name)| (name.as_str(), part(place)));
    let mut variables = of_architecture(architecture);
    variables.extend(map([
        ("val_error", score.error.into()),
        (&format!("val_{}", task.metric().name), score.error.into()),
        ("curve", training.curve.clone().into()),
        ("train_loss", training.train_loss.clone().into()),
    ]));
    match task {
        Task::Pose { .. } => variables.extend(map(parts())),
        // A column's name need not be one that a script can write.
        Task::Regression { columns } => {
            variables
                .extend(map([("errors", map(parts().take(columns.len())).into()), ("val_mae", part(names.len() - 1))]));
        }
        Task::Classification { .. } => variables.extend(map([("val_accuracy", part(0))])),
    }
    variables
}

pub(super) fn add_settings(variables: &mut Map, settings: &Settings, tables: &Dynamic) {
    let Settings { w, target_mflops, .. } = *settings;
    variables.extend(map([("w", w.into()), ("target_mflops", target_mflops.into()), ("tables", tables.clone())]));
}

pub(super) fn add_components(variables: &mut Map, components: &BTreeMap<String, f64>) {
    let components = map(components.iter().map(|(name, &value)| (name.as_str(), value.into())));
    variables.insert("components".into(), components.into());
}

fn of_layer(layer: &LayerSummary) -> Dynamic {
    let [height, width, channels] = layer.shape.map(|side| Dynamic::from(side as f64));
    Dynamic::from_map(map([
        ("name", layer.name.clone().into()),
        ("kind", layer.kind.clone().into()),
        ("kernel", (layer.kernel as i64).into()),
        ("height", height),
        ("width", width),
        ("channels", channels),
        ("params", (layer.params as f64).into()),
        ("mflops", layer.mflops.into()),
    ]))
}

fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Dynamic)>) -> Map {
    entries.into_iter().map(|(name, value)| (name.into(), value)).collect()
}
