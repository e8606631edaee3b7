//! When each key has no effect. A key that is read only beside certain values of others gets its condition here.

use engine_faces::{Augment, Boxes, DatasetSpec, Format};
use engine_nn::few_shot::Method;
use engine_nn::head::{Genome, Layout, Space};
use engine_nn::train::{Loss, Schedule};
use engine_search::OptimizerKind;
use engine_task::TaskKind;

use super::few_shot;
use super::resolved::{Spec, TRAINING_GENES};
use super::settings::Validation;
use super::tree::Node;
use super::unread::Unread;
use crate::fitness;

/// What the conditions know of the images that a run trains on.
pub struct DataSummary {
    pub images: usize,
    pub has_roll: bool,
}

/// A key counts as unread only if its value asks for something, so two keys that both say "off" may stand together.
pub fn of_experiment(spec: &Spec, tree: &Node, data: Option<&DataSummary>) -> Unread {
    let mut unread = Unread::default();
    match &spec.few_shot {
        Some(settings) => of_few_shot(settings, &mut unread),
        None => {
            of_candidates(spec, &mut unread);
            of_ranking(spec, &mut unread);
            of_fitness(&spec.fitness, &mut unread);
        }
    }
    if let Some((causes, state)) = spec.why_not_projected().filter(|_| spec.backbone.projection > Some(0)) {
        unread.add(&["backbone.projection"], causes, state);
    }
    if spec.data.unlabelled.is_empty() {
        unread.add(&["teacher"], &["data.unlabelled"], "is empty");
    }
    of_task(spec.task.kind, &mut unread);
    of_trainings(spec, tree, &mut unread);
    let pretraining =
        spec.few_shot.as_ref().map(|settings| &settings.pretrain).filter(|pretrain| pretrain.data().is_some());
    let most_views = pretraining.map_or(0, |pretrain| pretrain.views).max(spec.augment.views);
    of_augment(&spec.augment, !spec.starts_from_pixels() && most_views == 1, &mut unread);
    if spec.starts_from_pixels() {
        unread.add(
            &["augment.views", "augment.total_views"],
            &["backbone.model"],
            "is none, and every view is then a new one",
        );
    }

    // The pretraining's data may have roll labels of its own.
    let is_pose_alone = spec.task.kind == TaskKind::Pose && pretraining.is_none();
    if is_pose_alone && data.is_some_and(|data| !data.has_roll) {
        let amounts = [
            ("train.geodesic", spec.train.geodesic),
            ("final.geodesic", spec.final_training.train.geodesic),
            ("augment.turn", spec.augment.turn.into()),
            ("augment.turn_chance", spec.augment.turn_chance.into()),
        ];
        let keys: Vec<_> = amounts.into_iter().filter(|(_, amount)| *amount > 0.0).map(|(key, _)| key).collect();
        unread.add(&keys, &["data.train"], "has no roll labels");
    }
    if matches!(spec.data.validation, Validation::Dataset(_)) && spec.data.limit.is_none() && spec.few_shot.is_none() {
        unread.add(&["data.seed"], &["data.validation"], "is a dataset, and there is no `data.limit`");
    }
    let seeds = ["train.seed", "data.seed", "augment.seed", "optimizer.seed"];
    let follows_seed = |key: &str| tree.at(key).is_none() && !unread.contains(key);
    if !seeds.into_iter().any(follows_seed) {
        unread.add(&["seed"], &seeds, "and all other seeds in use are set");
    }
    unread
}

fn of_task(kind: TaskKind, unread: &mut Unread) {
    let keys: &[&str] = match kind {
        TaskKind::Pose => &["task.columns"],
        TaskKind::Regression => &["train.geodesic", "final.geodesic"],
        TaskKind::Classification => &[
            "train.geodesic",
            "final.geodesic",
            "train.loss",
            "final.loss",
            "train.huber_delta",
            "final.huber_delta",
            "final.uncertainty",
        ],
    };
    unread.add(keys, &["task.kind"], format!("is {kind}"));
}

fn of_few_shot(settings: &few_shot::Settings, unread: &mut Unread) {
    let of_search = ["space", "optimizer", "optimizer.seed", "constraints", "fitness", "rerank", "final"];
    unread.add(&of_search, &["few_shot"], "searches nothing");
    let state = "takes its validation and test persons from `data.train`";
    unread.add(&["data.validation", "data.test"], &["few_shot"], state);
    unread.add(&["augment.total_views"], &["few_shot"], "gives each person's images all their views");
    unread.add(&["data.unlabelled", "teacher"], &["few_shot"], "adapts to true labels");
    unread.add(&["backbone.tune_from", "train.trunk_rate"], &["few_shot"], "keeps the backbone frozen");

    if settings.method.iter().all(|method| method.order().is_none()) {
        let keys = ["few_shot.episodes", "few_shot.batch_size", "few_shot.learning_rate"];
        unread.add(&keys, &["few_shot.method"], "has no method that meta-trains");
    }
    if settings.method.iter().all(|method| matches!(method, Method::None | Method::Ridge)) {
        unread.add(&["few_shot.steps", "few_shot.inner_rate"], &["few_shot.method"], "has no method that takes steps");
    }
    let [data, limit, views, epochs] =
        ["few_shot.pretrain.data", "few_shot.pretrain.limit", "few_shot.pretrain.views", "few_shot.pretrain.epochs"];
    if settings.pretrain.limit == 0 {
        unread.add(&[data, views, epochs], &[limit], "is 0");
    } else if settings.pretrain.data.is_none() {
        unread.add(&[limit, views, epochs], &[data], "is not set");
    }
}

fn of_candidates(spec: &Spec, unread: &mut Unread) {
    let kind = spec.optimizer.kind;
    let in_table = |key: &str| format!("optimizer.{key}");
    for key in OptimizerKind::ALL.iter().flat_map(|other| other.keys()).filter(|key| !kind.keys().contains(key)) {
        let owners: Vec<_> = OptimizerKind::ALL
            .iter()
            .filter(|other| other.keys().contains(key))
            .map(OptimizerKind::to_string)
            .collect();
        unread.add(&[in_table(key)], &["optimizer.kind"], format!("is {kind}, and only {} take it", owners.join(", ")));
    }
    if kind == OptimizerKind::List {
        let keys = ["budget", "iterations", "seed", "space", "start"].map(in_table);
        unread.add(&keys, &["optimizer.kind"], "is list, which trains each of its genomes");
        of_space(&spec.space, &spec.genomes, &["optimizer.genomes", "optimizer.kind"], unread);
    } else if spec.space.genes().is_empty() {
        let keys: Vec<_> = kind.keys().iter().chain(&["iterations", "seed"]).map(|key| in_table(key)).collect();
        unread.add(&keys, &["space", "space.blocks", "space.kernels", "space.flops_multipliers"], "has one candidate");
    } else if spec.optimizer.mutation == Some(0.0) && kind.keys().contains(&"mutation") {
        unread.add(&["optimizer.sigma"], &["optimizer.mutation"], "is 0");
    }
    if kind != OptimizerKind::List && !spec.space.uses_multiplier() && spec.space.flops_multipliers.values() != [1] {
        let causes = ["space.layout", "space.middle_width", "space.last_width"];
        let state = "is compact, with `space.middle_width` and `space.last_width`";
        unread.add(&["space.flops_multipliers"], &causes, state);
    }
    if let Some(causes) = gene_causes(spec, "space.layers", |genome| genome.layer.is_some()) {
        unread.add(&["backbone.layer"], &causes, "gives each candidate its own");
    }
    if let Some(causes) = gene_causes(spec, "space.sizes", |genome| genome.size.is_some()) {
        unread.add(&["input.size"], &causes, "gives each candidate its own");
    }
    if kind == OptimizerKind::Bayes && spec.optimizer.prune == Some(false) {
        unread.add(&["optimizer.rungs"], &["optimizer.prune"], "is false");
    }
    if !spec.space.layouts.is_empty() {
        unread.add(&["space.layout"], &["space.layouts"], "gives each candidate its own");
    }
    if !super::auto::has_strength(&spec.augment) {
        unread.add(&["space.augment"], &["augment.recipe"], "and the other keys have no chance or change of colour");
    }
    of_layout(&spec.space, unread);
}

pub fn of_layout(space: &Space, unread: &mut Unread) {
    let keys = Vec::from_iter(space.keys_of_other_layouts().into_iter().map(|key| format!("space.{key}")));
    let state = if space.layout == Layout::Stages { "is stages" } else { "is not stages" };
    unread.add(&keys, &["space.layout", "backbone.model"], state);
}

/// The keys of `[space]` that none of the given genomes follows.
pub fn of_space(space: &Space, genomes: &[Genome], causes: &[&str], unread: &mut Unread) {
    let keys: Vec<_> = space.keys_unused_by(genomes).into_iter().map(|key| format!("space.{key}")).collect();
    unread.add(&keys, causes, "decides that gene");
}

/// The keys that give every candidate a gene, if all have it.
fn gene_causes(spec: &Spec, in_space: &'static str, has_gene: fn(&Genome) -> bool) -> Option<[&'static str; 2]> {
    let causes = if has_gene(&spec.space.first()) { [in_space; 2] } else { ["optimizer.genomes", "optimizer.kind"] };
    spec.all_candidates(has_gene).then_some(causes)
}

fn of_ranking(spec: &Spec, unread: &mut Unread) {
    match (spec.rerank.leaders.unwrap_or_default(), spec.rerank.seeds) {
        (0, 1..) => unread.add(&["rerank.seeds"], &["rerank.leaders", "optimizer.kind"], "is 0"),
        (1.., 0) => unread.add(&["rerank.leaders"], &["rerank.seeds"], "is 0"),
        _ => {}
    }
}

fn of_fitness(settings: &fitness::Settings, unread: &mut Unread) {
    // A script that cannot be read is reported when it is compiled.
    let Ok(code) = fitness::Code::of(settings) else { return };
    let state = "replaces the formula, and no script reads it";
    if settings.script.is_some() {
        for name in ["w", "target_mflops"].into_iter().filter(|name| !code.reads(name)) {
            unread.add(&[format!("fitness.{name}")], &["fitness.script"], state);
        }
        for name in settings.component.keys() {
            unread.add(&[format!("fitness.component.{name}.weight")], &["fitness.script"], "replaces the formula");
        }
    } else if settings.w == 0.0 && !code.reads("target_mflops") {
        unread.add(&["fitness.target_mflops"], &["fitness.w"], "is 0");
    }
    for name in settings.tables.keys().filter(|name| !code.reads_table(name)) {
        let components = settings.component.keys().map(|name| format!("fitness.component.{name}.script"));
        let components: Vec<_> = components.collect();
        let causes: Vec<_> = ["fitness.script"].into_iter().chain(components.iter().map(String::as_str)).collect();
        let state = format!("and `fitness.component` have no script that reads `tables.{name}`");
        unread.add(&[format!("fitness.tables.{name}")], &causes, state);
    }
}

/// A key of `[train]` is read by the trials, and by the final training unless `[final]` has that key too.
fn of_trainings(spec: &Spec, tree: &Node, unread: &mut Unread) {
    let (trials, last) = (&spec.train, &spec.final_training);
    let has_final = last.top > 0 && spec.few_shot.is_none();
    if last.top == 0 {
        let keys = tree.at("final").and_then(Node::as_table).into_iter().flat_map(|table| table.keys());
        let keys = keys.filter(|key| *key != "top").map(|key| format!("final.{key}"));
        let tests = (!spec.data.test.is_empty()).then(|| "data.test".to_owned());
        let state = "is 0, which skips the final training and tests";
        unread.add(&Vec::from_iter(keys.chain(tests)), &["final.top"], state);
    }

    let both = |holds: fn(&engine_nn::train::Settings) -> bool| [trials, &last.train].map(holds);
    let is_tuned = [&spec.backbone.tune_from, &last.tune_from].map(Option::is_some);
    let (loss, schedule) = (["train.loss", "final.loss"], ["train.schedule", "final.schedule"]);
    let needs = [
        ("huber_delta", loss, "is not huber", both(|train| train.loss == Loss::Huber)),
        ("gamma", schedule, "is not exponential", both(|train| train.schedule == Schedule::Exponential)),
        ("steps", schedule, "is not steps", both(|train| train.schedule == Schedule::Steps)),
        ("trunk_rate", ["backbone.tune_from", "final.tune_from"], "is not set", is_tuned),
    ];
    for (name, [cause, final_cause], state, [trials_read, final_reads]) in needs {
        let (key, final_key) = (format!("train.{name}"), format!("final.{name}"));
        if !(trials_read || has_final && final_reads && tree.at(&final_key).is_none()) {
            unread.add(&[key], &[cause, final_cause, &final_key, "final.top"], state);
        }
        if !final_reads {
            let is_inherited = tree.at(final_cause).is_none() && tree.at(cause).is_some();
            unread.add(&[final_key], &if is_inherited { [cause; 2] } else { [final_cause, cause] }, state);
        }
    }

    for (name, in_space, has_gene) in TRAINING_GENES {
        if let Some(causes) = gene_causes(spec, in_space, has_gene).filter(|_| spec.few_shot.is_none()) {
            unread.add(&[format!("train.{name}")], &causes, "gives each candidate its own");
        }
    }
}

fn of_augment(augment: &Augment, has_one_view: bool, unread: &mut Unread) {
    for (name, strength, chance) in augment.by_chance() {
        let (strength_key, chance_key) = (format!("augment.{name}"), format!("augment.{name}_chance"));
        match (strength > 0.0, chance > 0.0) {
            (true, false) => unread.add(&[strength_key], &[&chance_key], "is 0"),
            (false, true) => unread.add(&[chance_key], &[&strength_key], "is 0"),
            _ => {}
        }
    }
    if augment.mirror && has_one_view {
        let state = "is 1, and only second views are mirrored";
        unread.add(&["augment.mirror"], &["augment.views", "augment.recipe"], state);
    }
    if !augment.is_random() {
        unread.add(&["augment.seed"], &["augment.recipe"], "and the other keys leave nothing to chance");
    }
    if !augment.is_random() && !augment.mirror && augment.views > 1 {
        unread.add(&["augment.views"], &["augment.recipe"], "and the other keys make all views the same");
    }
}

pub fn of_dataset(spec: &DatasetSpec) -> Unread {
    let mut unread = Unread::default();
    let particular: [(Format, &[&str]); 3] = [
        (Format::Csv, &["columns", "unit", "signs", "order", "box_kind", "box_unit"]),
        (Format::Biwi, &["calibrated"]),
        (Format::Synthetic, &["seed", "persons", "first_person", "images_per_person"]),
    ];
    for (format, keys) in particular.into_iter().filter(|(format, _)| *format != spec.format) {
        unread.add(keys, &["format"], format!("is {}, and only {format} takes it", spec.format));
    }
    if spec.format == Format::Synthetic {
        unread.add(&["root"], &["format"], "is synthetic, which reads no files");
    }
    if spec.boxes.is_some_and(|boxes| boxes != Boxes::Labels) {
        unread.add(&["box_kind"], &["boxes"], "is not labels");
    }
    if spec.boxes == Some(Boxes::Image) {
        unread.add(&["columns.x0", "columns.y0", "columns.x1", "columns.y1"], &["boxes"], "is image");
    }
    let filtered = spec.select.iter().chain(&spec.exclude).flat_map(|filter| filter.keys());
    if spec.group.is_some() && !filtered.chain(&spec.group).any(|column| column.eq_ignore_ascii_case("group")) {
        unread.add(&["columns.group"], &["group"], "names the column that a split goes by");
    }
    unread
}
