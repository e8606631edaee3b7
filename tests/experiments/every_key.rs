//! Each key of the schemas changes a result, or is refused. A new key needs a line in one of the lists here.
//!
//! A line is a key with a value, and then any keys beside which it has an effect. They are TOML without spaces.

use std::collections::BTreeSet;

use engine::results::Results;
use engine_faces::write_biwi_layout;
use engine_nn::Device;
use engine_nn::infer::Precision;
use serde_json::Value;

use crate::common::{Project, assert_mentions};

const SEARCH: &str = "
    seed=1
    repeats=2
    data.train='other.toml'
    data.validation=0.5
    data.test='other.toml' final.top=1
    data.limit=18
    data.seed=1
    input.size=48
    input.crop='thesis'
    input.margin=0.1
    input.normalize='unit'
    augment.recipe='thesis'
    augment.views=3
    augment.total_views=48 augment.views=4
    augment.seed=1
    augment.mirror=false
    augment.scale=[1,1]
    augment.shift=0.2
    augment.lift=0.2
    augment.turn=10
    augment.turn_chance=1
    augment.tilt=10 augment.tilt_chance=1
    augment.tilt_chance=1
    augment.brightness=0.3
    augment.contrast=[1,1]
    augment.saturation=[1,1]
    augment.hue=90
    augment.gain=[1,1]
    augment.gamma=[1,1]
    augment.blur=5
    augment.blur_chance=1
    augment.erase=0.9
    augment.erase_chance=1
    augment.mask_chance=1
    augment.hand_chance=1
    augment.cut_chance=1
    backbone.model='resnet50' backbone.weights='random' backbone.layer='layer1'
    backbone.layer='layer1'
    backbone.weights='other.safetensors'
    backbone.tune_from='layer1'
    backbone.projection=16
    space.layout='compact'
    space.blocks=['conv'] optimizer.kind='random'
    space.kernels=1 optimizer.kind='random'
    space.flops_multipliers=2 optimizer.kind='random'
    space.depth=2
    space.stem_width=4
    space.middle_width=4
    space.last_width=4
    space.input_prelu=true
    space.layers=['layer1']
    space.sizes=[48]
    space.dropout=[0.5]
    space.learning_rates=[0.01]
    space.layouts=['compact']
    space.batch_sizes=[4]
    space.weight_decays=[10]
    space.augment=[0.5]
    train.epochs=1
    train.trunk_rate=1 backbone.tune_from='layer1'
    optimizer.kind='random'
    optimizer.genomes=['0111110000000']
    optimizer.budget=2 optimizer.kind='random'
    optimizer.seed=1 optimizer.kind='random'
    optimizer.iterations=1 optimizer.kind='ga' optimizer.budget=8
    optimizer.population=2 optimizer.kind='ga' optimizer.budget=8
    optimizer.tournament=1 optimizer.kind='ga' optimizer.budget=8
    optimizer.mutation=1 optimizer.kind='ga' optimizer.budget=8
    optimizer.sigma=5 optimizer.kind='ga' optimizer.budget=8
    optimizer.crossover=0 optimizer.kind='nsga-ii' optimizer.budget=8
    optimizer.inertia=1 optimizer.kind='pso' optimizer.budget=12
    optimizer.particle_pull=4 optimizer.kind='pso' optimizer.budget=12
    optimizer.global_pull=4 optimizer.kind='pso' optimizer.budget=12
    optimizer.starts=1 optimizer.kind='bobyqa' optimizer.budget=8
    optimizer.evaluations=1 optimizer.kind='bobyqa' optimizer.budget=8
    optimizer.radius=0.1 optimizer.kind='bobyqa' optimizer.budget=8
    optimizer.warmup=2 optimizer.kind='bayes' rerank.leaders=0
    optimizer.batch=1 optimizer.kind='bayes' rerank.leaders=0 optimizer.warmup=2
    optimizer.prune=false optimizer.kind='bayes' rerank.leaders=0
    optimizer.rungs=[1]
    optimizer.start=['0111110000000'] optimizer.kind='random'
    optimizer.space='auto' optimizer.kind='random'
    constraints.max_mflops=0.7 optimizer.genomes=['1111110000000','1111112222223']
    constraints.max_mb=0.5 optimizer.genomes=['1111110000000','1111112222223']
    constraints.max_total_mflops=33 optimizer.genomes=['1111110000000','1111112222223']
    constraints.max_total_mb=3.3 optimizer.genomes=['1111110000000','1111112222223']
    fitness.w=0.5
    fitness.target_mflops=1
    fitness.flops='total'
    fitness.script='size.rhai'
    fitness.component.size.script='size.rhai'
    fitness.component.size.weight=2 fitness.component.size.script='size.rhai'
    fitness.tables.times='times.csv' fitness.script='tables.rhai'
    rerank.leaders=1
    rerank.seeds=1 rerank.leaders=1
    final.top=1
    final.trials=[1] final.top=1 optimizer.genomes=['0111110000000','1111110000000'] fitness.w=-9
    final.epochs=1 final.top=1
    final.ensemble=2 final.top=1
    final.uncertainty=true final.top=1
    final.tune_from='layer1' final.top=1
    final.trunk_rate=1 final.top=1 final.tune_from='layer1'";

/// Each is tried in `[train]` and in `[final]`.
const TRAINING: &str = "
    TABLE.seed=1
    TABLE.batch_size=4
    TABLE.loss='mse'
    TABLE.huber_delta=20
    TABLE.geodesic=1
    TABLE.rebalance=1
    TABLE.learning_rate=0.01
    TABLE.schedule='constant'
    TABLE.gamma=0.1 TABLE.schedule='exponential'
    TABLE.steps=[0.5] TABLE.schedule='steps'
    TABLE.l2=1
    TABLE.weight_decay=10
    TABLE.output_scale=10
    TABLE.dropout=0.5";

const PIXELS: &str = "
    space.stem_stride=8
    space.widths=[4,4,4,4]
    space.depths=[0,0,0,0]
    space.pooling=['flatten'] space.depths=[0,0,0,0] space.stem_stride=2";

const FEW_SHOT: &str = "
    few_shot.test_persons=[1,2]
    few_shot.folds=3
    few_shot.ways=2
    few_shot.shots=2
    few_shot.queries=1
    few_shot.tasks=5
    few_shot.support.sitting=1
    few_shot.query.sitting=1
    few_shot.method='ridge'
    few_shot.convolutions=[4]
    few_shot.latent=[4]
    few_shot.learner=[4]
    few_shot.steps=1
    few_shot.inner_rate=0.3
    few_shot.episodes=1
    few_shot.batch_size=1
    few_shot.learning_rate=0.1
    few_shot.pretrain.data='other.toml'
    few_shot.pretrain.limit=9 few_shot.pretrain.data='other.toml'
    few_shot.pretrain.views=1 few_shot.pretrain.data='other.toml'
    few_shot.pretrain.epochs=1 few_shot.pretrain.data='other.toml'";

/// No result depends on these, so a sweep over one is refused.
const UNSWEPT: &str = "
    report.by=[['person'],[]]
    report.table=[[],[{name='own',from='summary',columns=['fitness']}]]
    slurm.partition=['a','b']
    slurm.time=['1','2']
    slurm.cpus=[1,2]
    slurm.gpus=[1,2]
    slurm.options=[[],['--mem=1G']]
    slurm.pack_seconds=[1,2]
    slurm.max_jobs=[1,2]
    slurm.retries=[1,2]
    slurm.poll_seconds=[1,2]
    slurm.program=['/a','/b']";

const DATASET: &str = "
    extends='test.toml' format='synthetic'
    seed=1 format='synthetic' persons=1
    persons=2 format='synthetic' images_per_person=1
    first_person=2 format='synthetic' persons=1
    images_per_person=1 format='synthetic' persons=1
    calibrated=true format='biwi' root='turned'
    format='biwi' root='turned'
    root='labels.csv' format='csv'
    boxes='image' extends='labels.toml'
    max_angle=20 extends='labels.toml'
    select.sitting=1 extends='labels.toml'
    exclude.sitting=1 extends='labels.toml'
    part=[0,0.5] extends='labels.toml'
    group='sitting' extends='labels.toml'
    unit='radians' extends='labels.toml' columns.yaw='small' columns.pitch='small' columns.roll='small'
    order='yaw-pitch-roll' extends='labels.toml'
    box_kind='detector' extends='labels.toml'
    box_unit='percent' extends='labels.toml'
    signs.yaw=-1 extends='labels.toml'
    signs.pitch=-1 extends='labels.toml'
    signs.roll=-1 extends='labels.toml'
    columns.image='copy' extends='labels.toml'
    columns.group='sitting' extends='labels.toml'
    columns.yaw='small' extends='labels.toml'
    columns.pitch='small' extends='labels.toml'
    columns.roll='small' extends='labels.toml'
    columns.x0='small' extends='labels.toml'
    columns.y0='small' extends='labels.toml'
    columns.x1='large' extends='labels.toml'
    columns.y1='large' extends='labels.toml'";

/// The keys that have a test of their own, below or in another file, and those that these tests are built on.
const OTHERS: &str = "optimizer.time\nconstraints.max_ms\ndata.unlabelled\nteacher.model\nprecision\nbackbone.channels\ndata.overlap\ntask.kind\ntask.columns\nextends\nsweep.case";

/// The words of each line.
fn lines(list: &str) -> Vec<Vec<&str>> {
    list.trim().lines().map(|line| line.split_whitespace().collect()).collect()
}

fn search_lines() -> String {
    let in_final =
        TRAINING.trim_start().lines().map(|line| format!("\n{} final.top=1", line.replace("TABLE", "final")));
    format!("{SEARCH}{}{}", TRAINING.replace("TABLE", "train"), in_final.collect::<String>())
}

/// With `labels.csv`, which has 6 images of each of 7 persons, and the other files that the lists name.
fn project() -> Project {
    let project = Project::tiny();
    project.write("other.toml", "extends = 'train.toml'\nfirst_person = 200");
    project.write_weights("other.safetensors", 1);
    project.write("size.rhai", "mb");
    project.write("tables.rhai", "val_mae + len(tables)");
    project.write("times.csv", "ms\n1");
    project.write("labels.toml", "format = 'csv'\nroot = 'labels.csv'");
    let mut table = String::from("image,copy,yaw,pitch,roll,group,sitting,x0,y0,x1,y1,small,large\n");
    for number in 0..42 {
        let (yaw, person, sitting) = (number % 6 * 10, number / 6 + 1, number % 2);
        let head = engine_faces::render_head(number, engine_faces::Pose::new(yaw as f32, 10.0, 5.0), 128);
        head.save(project.path(&format!("{number}.bmp"))).unwrap();
        table += &format!("{number}.bmp,{}.bmp,{yaw},10,5,{person},{sitting},30,30,101,101,1,110\n", 41 - number);
    }
    project.write("labels.csv", table);
    project
}

/// All that the runs of a cell measured.
fn outcome(results: &Results, cell: &str) -> String {
    let runs: Vec<_> = results.manifest.runs.iter().filter(|run| run.cell == cell).map(|run| &run.name).collect();
    let tables = &results.tables;
    let trials = tables.trials.iter().filter(|row| runs.contains(&&row.run));
    let epochs = tables.epochs.iter().filter(|row| runs.contains(&&row.run));
    let tests = tables.tests.iter().filter(|row| runs.contains(&&row.run));
    let adapted = tables.few_shot.iter().filter(|row| runs.contains(&&row.run));
    let measures = (trials.map(|row| format!("{} {} {:?}", row.genome, row.status, row.fitness)))
        .chain(epochs.map(|row| format!("{}", row.train_loss)))
        .chain(tests.map(|row| format!("{} {}", row.error, row.total_mb)))
        .chain(adapted.map(|row| format!("{} {}", row.mae, row.val_mae)));
    let measures: Vec<_> = measures.collect();
    assert!(!measures.is_empty(), "{cell} has no results");
    measures.join("\n")
}

/// Runs each line with and without its first key, as the cases of one sweep, and gives those where that is the same.
fn without_effect<'a>(base: &str, list: &'a str) -> Vec<&'a str> {
    let lines = lines(list);
    let cases = Vec::from_iter(BTreeSet::from_iter(lines.iter().flat_map(|words| [&words[..], &words[1..]])));
    let name = |words: &[&str]| format!("case {}", cases.binary_search(&words).unwrap() + 1);
    let sweep: String = cases.iter().map(|words| format!("\n[[sweep.case]]\n{}", words.join("\n"))).collect();
    let project = project();
    project.write("base.toml", format!("extends = 'tiny.toml'\n{base}"));
    project.write("keys.toml", format!("extends = 'base.toml'{sweep}"));
    let results = project.run("keys.toml");
    let is_same = |words: &[&str]| outcome(&results, &name(words)) == outcome(&results, &name(&words[1..]));
    lines.iter().filter(|words| is_same(words)).map(|words| words[0]).collect()
}

const ONE_HEAD: &str = "optimizer = { kind = 'list', genomes = ['1111110000000'] }\nfinal.top = 0";

#[test]
fn each_key_of_a_search_changes_its_results() {
    assert_eq!(without_effect(ONE_HEAD, &search_lines()), [""; 0]);
}

#[test]
fn each_key_of_a_whole_network_changes_its_results() {
    let base = "backbone.model = 'none'\noptimizer = { kind = 'list', genomes = ['layout=stages'] }\nfinal.top = 0";
    assert_eq!(without_effect(base, PIXELS), [""; 0]);
}

#[test]
fn each_key_of_few_shot_changes_its_results() {
    let base = "data = { train = 'labels.csv', overlap = 'frames' }\n[few_shot]\nfolds = 2\nshots = 1\ntasks = 2\nmethod = 'maml'\n\
                convolutions = [8]\nlatent = [8]\nlearner = [8]\nepisodes = 2\nbatch_size = 2";
    assert_eq!(without_effect(base, FEW_SHOT), [""; 0]);
}

#[test]
fn precision_changes_the_results_where_the_processor_has_it() {
    let has_it = Precision::Bf16.on(&Device::open("auto").unwrap()[0]) == Precision::Bf16;
    assert_eq!(without_effect(ONE_HEAD, "precision='f32'").is_empty(), has_it);
}

#[test]
fn overlap_lets_the_test_set_share_persons() {
    let project = project();
    let shared = "extends = 'labels.toml'\nselect.sitting";
    project.write("train.toml", format!("{shared} = 0"));
    project.write("test.toml", format!("{shared} = 1"));
    assert_mentions(&project.fails("plan tiny.toml"), &["data.overlap"]);
    project.ok("plan tiny.toml --set data.overlap=frames");
}

#[test]
fn no_key_of_slurm_or_the_report_can_be_swept() {
    let project = Project::tiny();
    for words in lines(UNSWEPT) {
        assert_mentions(&project.fails(&format!("plan tiny.toml --set sweep.{}", words[0])), &["cannot be swept"]);
    }
}

#[test]
fn each_key_of_a_dataset_file_changes_its_samples() {
    let project = project();
    write_biwi_layout(&project.path("turned"), 0, 1, 2).unwrap();
    let cameras = project.read("turned/01/rgb.cal");
    project.write("turned/01/rgb.cal", cameras.replace("\n1 0 0\n0 1 0\n", "\n0.8 -0.6 0\n0.6 0.8 0\n"));
    let samples = |words: &[&str]| {
        project.write("dataset.toml", words.join("\n"));
        project.command("dataset dataset.toml --csv").output().unwrap()
    };
    for words in lines(DATASET) {
        let with = samples(&words);
        assert!(with.status.success(), "{}: {}", words[0], String::from_utf8_lossy(&with.stderr));
        assert!(with.stdout != samples(&words[1..]).stdout, "{} has no effect", words[0]);
    }
}

/// The dotted keys of a schema. A table whose names the user chooses has `*` for them.
fn keys_in(schema: &Value) -> Vec<String> {
    let named =
        Some(&schema["additionalProperties"]).filter(|named| named.is_object() && schema["properties"].is_null());
    let fixed = schema["properties"].as_object().into_iter().flatten().map(|(name, key)| (name.as_str(), key));
    let mut keys = Vec::new();
    for (name, key) in fixed.chain(named.map(|named| ("*", named))) {
        let inner = keys_in(key);
        keys.extend(inner.is_empty().then(|| name.to_owned()));
        keys.extend(inner.iter().map(|inner| format!("{name}.{inner}")));
    }
    keys
}

#[test]
fn the_lists_have_every_key() {
    let project = Project::empty();
    let of_experiment = [&search_lines(), PIXELS, FEW_SHOT, UNSWEPT, OTHERS].map(str::trim).join("\n");
    for (command, list) in [("schema", of_experiment.as_str()), ("schema --dataset", DATASET)] {
        let tried: Vec<Vec<_>> =
            lines(list).iter().map(|words| words[0].split('=').next().unwrap().split('.').collect()).collect();
        let is_tried = |key: &str| {
            let parts: Vec<_> = key.split('.').collect();
            let matches = |own: &[&str]| parts.iter().zip(own).all(|(part, own)| *part == "*" || part == own);
            tried.iter().any(|own| own.len() == parts.len() && matches(own))
        };
        let keys = keys_in(&serde_json::from_str(&project.ok(command)).unwrap());
        let missing: Vec<_> = keys.iter().filter(|key| !is_tried(key)).collect();
        assert!(keys.len() > 20 && missing.is_empty(), "add a line to a list in {} for {missing:?}", file!());
    }
}
