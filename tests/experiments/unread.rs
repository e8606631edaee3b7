//! Keys that nothing would read: they are refused, or dropped where a later file or `--set` took their effect away.

use serde_json::{Value, json};

use crate::common::{Project, assert_mentions};

const LIST: &str = "optimizer.kind = 'list'\noptimizer.genomes = ['1111110000000']";

/// With `own.toml`, which extends `tiny.toml`.
fn extended(lines: &str) -> Project {
    let project = Project::tiny();
    project.write("own.toml", format!("extends = 'tiny.toml'\n{lines}"));
    project
}

fn recorded_settings(project: &Project) -> Value {
    serde_json::from_str(&project.read("out/inputs/settings.json")).unwrap()
}

#[test]
fn a_key_without_effect_is_an_error_that_names_both_sides() {
    let few_shot = |more: &str| format!("few_shot.folds = 2\n{more}");
    let one_candidate = "space = { blocks = ['conv'], kernels = 1 }";
    let widths = "space.layout = 'compact'\nspace.middle_width = 8\nspace.last_width = 8";
    let seeds = "data.seed = 1\naugment.seed = 1\ntrain.seed = 1\noptimizer.seed = 1";
    // The line without effect, the rest of the file, and the other side.
    let cases: &[(&str, &str, &str)] = &[
        ("sweep.'backbone.layer' = ['layer1', 'layer2']", "space.layers = ['layer1', 'layer2']", "space.layers"),
        ("backbone.layer = 'layer1'", "space.layers = ['layer1', 'layer2']", "space.layers"),
        ("train.learning_rate = 0.01", "space.learning_rates = [0.001, 0.002]", "space.learning_rates"),
        ("train.dropout = 0.1", "space.dropout = [0.2]", "space.dropout"),
        ("train.dropout = 0.1", &LIST.replace("000'", "000,dropout=0.2'"), "optimizer.genomes"),
        ("space.layout = 'compact'", &LIST.replace("000'", "000,layout=thesis'"), "optimizer.genomes"),
        ("space.depth = [1, 2]", LIST, "optimizer.genomes"),
        ("space.kernels = 5", LIST, "optimizer.genomes"),
        ("space.flops_multipliers = [2, 4]", widths, "space.layout"),
        ("optimizer.budget = 3", LIST, "optimizer.kind"),
        ("sweep.'optimizer.seed' = [1, 2]", LIST, "optimizer.kind"),
        ("optimizer.inertia = 0.1", "", "optimizer.kind"),
        ("optimizer.inertia = 0.1", "sweep.'optimizer.kind' = ['ga', 'random']", "optimizer.kind"),
        ("optimizer.sigma = 0.1", "optimizer.mutation = 0", "optimizer.mutation"),
        ("optimizer.mutation = 0.1", one_candidate, "space"),
        ("train.gamma = 0.5", "", "train.schedule"),
        ("train.gamma = 0.5", "final.schedule = 'exponential'\nfinal.gamma = 0.6", "train.schedule"),
        ("final.steps = [1, 0.5]", "final.schedule = 'constant'", "final.schedule"),
        ("final.huber_delta = 2", "train.loss = 'mae'", "train.loss"),
        ("sweep.'train.huber_delta' = [1, 2]", "sweep.'train.loss' = ['huber', 'mse']", "train.loss"),
        ("train.trunk_rate = 0.5", "", "backbone.tune_from"),
        ("final.ensemble = 2", "final.top = 0", "final.top"),
        ("data.test = 'test.toml'", "final.top = 0", "final.top"),
        ("rerank.seeds = 3", "", "rerank.leaders"),
        ("rerank.leaders = 2", "rerank.seeds = 0", "rerank.seeds"),
        ("fitness.w = 0.1", "fitness.script = 'plain.rhai'", "fitness.script"),
        ("fitness.target_mflops = 1", "fitness.w = 0", "fitness.w"),
        (
            "fitness.component.size.weight = 2",
            "fitness.component.size.script = 'plain.rhai'\nfitness.script = 'plain.rhai'",
            "fitness.script",
        ),
        ("fitness.tables.times = 'times.csv'", "fitness.script = 'plain.rhai'", "fitness.script"),
        ("augment.turn = 10", "augment.turn_chance = 0", "augment.turn_chance"),
        ("augment.blur_chance = 1", "augment.blur = 0", "augment.blur"),
        ("augment.mirror = true", "augment.views = 1", "augment.views"),
        ("augment.views = 3", "augment.recipe = 'none'", "augment.recipe"),
        ("augment.seed = 3", "augment.recipe = 'none'", "augment.recipe"),
        ("data.seed = 3", "data.validation = 'test.toml'", "data.validation"),
        ("sweep.seed = [1, 2]", seeds, "train.seed"),
        ("train.epochs = 3", "sweep.'train.epochs' = [1, 2]", "sweep"),
        ("train.l2 = 3", "[[sweep.case]]\ntrain.l2 = 1\n[[sweep.case]]\ntrain.l2 = 2", "sweep"),
        ("backbone.weights = 'times.csv'", "sweep.'backbone.model' = ['facenet', 'resnet50']", "backbone.model"),
        ("fitness.w = 0.1", &few_shot(""), "few_shot"),
        ("few_shot.episodes = 2", &few_shot("few_shot.method = 'fine-tune'"), "few_shot.method"),
        ("few_shot.steps = 2", &few_shot("few_shot.method = 'ridge'"), "few_shot.method"),
        ("few_shot.pretrain.epochs = 2", &few_shot(""), "few_shot.pretrain.data"),
        ("optimizer.iterations = 2", LIST, "optimizer.kind"),
    ];
    let project = Project::tiny();
    project.write("plain.rhai", "// Neither w nor tables.times counts.\nval_mae");
    project.write("times.csv", "ms\n1");
    for (line, rest, other) in cases {
        project.write("own.toml", format!("extends = 'tiny.toml'\n{line}\n{rest}"));
        let key = line.split(' ').next().unwrap().trim_start_matches("sweep.").replace('\'', "");
        let (key, other) = (format!("`{key}` has no effect"), format!("`{other}`"));
        assert_mentions(&project.fails("plan own.toml"), &[&key, &other, "own.toml:2:", "hint:"]);
    }
    assert!(project.cached("features").is_empty());
}

#[test]
fn options_and_dataset_files_follow_the_same_rule() {
    let project = extended("space.learning_rates = [0.001, 0.002]\nsweep.'final.epochs' = [1, 2]");
    project.write("labels.csv", "image,yaw,pitch");
    let cases = [
        ("plan own.toml --set train.learning_rate=0.01", ["`train.learning_rate`", "`space.learning_rates`"]),
        ("plan own.toml --set final.top=0", ["`final.epochs`", "`final.top`"]),
        ("plan tiny.toml --set sweep.backbone.layer=['layer1','LAYER1']", ["layer=LAYER1", "same settings"]),
        ("describe 1111110111101,layer=B5 --set backbone.layer=B6", ["`backbone.layer`", "GENOME"]),
        ("describe 1111110111101 --set space.kernels=5", ["`space.kernels`", "GENOME"]),
        ("dataset train.toml --set root=heads", ["`root`", "`format`"]),
        ("dataset train.toml --set unit=radians", ["`unit`", "`format`"]),
        ("dataset labels.csv --set box_kind=detector --set boxes=image", ["`box_kind`", "`boxes`"]),
        ("dataset labels.csv --set signs.roll=-1", ["`signs.roll`", "no column `roll`"]),
        ("dataset labels.csv --set box_unit=percent", ["`box_unit`", "no column `x0`"]),
        ("dataset labels.csv --set columns.group=a --set group=none", ["`columns.group`", "`group`"]),
    ];
    for (command, words) in cases {
        assert_mentions(&project.fails(command), &words);
    }
    project.write("twice.toml", "extends = 'tiny.toml'\n'train.l2' = 1\n[train]\nl2 = 2");
    assert_mentions(&project.fails("plan twice.toml"), &["`train.l2` is set twice"]);
}

#[test]
fn a_key_can_lose_its_effect_through_the_data() {
    let project = extended("train.geodesic = 0.5");
    project.ok("dataset train.toml --images heads");
    let rows = ["01", "02", "03"].map(|person| format!("heads/{person}/000.png,10,5,{person},20,20,100,100\n"));
    project.write("flat.csv", format!("image,yaw,pitch,group,x0,y0,x1,y1\n{}", rows.concat()));
    project.ok("plan own.toml --set data.train=flat.csv");
    for (set, key) in [("sweep.train.geodesic=[0,1]", "`train.geodesic`"), ("augment.turn=10", "`augment.turn`")] {
        let error = project.fails(&format!("plan own.toml --set data.train=flat.csv --set {set}"));
        assert_mentions(&error, &[key, "`data.train` has no roll labels"]);
    }
    project.ok("plan own.toml --set sweep.data.limit=[12,100]");
    assert_mentions(&project.fails("plan own.toml --set sweep.data.limit=[50,100]"), &["limit=50", "limit=100"]);
}

#[test]
fn an_inherited_key_that_lost_its_effect_is_not_on_record() {
    let project = extended("train = { learning_rate = 0.01, loss = 'huber', huber_delta = 3 }");
    let sets = "--set space.learning_rates=[0.001,0.002] --set space.layers=['layer1'] --set train.loss=mae";
    let first = project.run(&format!("own.toml {sets} --set final.top=0"));
    let file = project.read("out/inputs/experiment.toml");
    for key in ["learning_rate =", "huber_delta", "layer2", "test ="] {
        assert!(!file.contains(key), "{key} is in {file}");
    }
    let settings = &recorded_settings(&project)["main"];
    assert_eq!([&settings["train"]["learning_rate"], &settings["backbone"]["layer"]], [&Value::Null, &json!("layer1")]);
    project.ok("run out/inputs/experiment.toml --out again");
    assert_eq!(project.results("again").tables.trials, first.tables.trials);

    // Earlier versions recorded such keys.
    project.write("out/inputs/experiment.toml", file.replace("[train]", "[train]\nhuber_delta = 3"));
    assert_eq!(project.json("reproduce out --cached")["verdict"], "identical");
    assert_mentions(&project.fails("reproduce out --set train.gamma=0.5"), &["`train.gamma` has no effect"]);
}

#[test]
fn a_key_that_only_some_runs_read_stays_and_the_record_keeps_the_order_of_runs() {
    let sweep = "[sweep]\n'train.loss' = ['huber', 'mae']\n'fitness.w' = [0, 0.1]";
    let project = extended(&format!("{LIST}\ntrain.huber_delta = 3\nfitness.w = 0.1\nfinal.top = 0\n{sweep}"));
    let runs = project.run("own.toml").manifest.runs;
    assert_eq!(runs[0].settings["train"]["huber_delta"], 3.0);
    project.ok("run out/inputs/experiment.toml --out again");
    assert!(project.results("again").manifest.runs.iter().map(|run| &run.name).eq(runs.iter().map(|run| &run.name)));
}

#[test]
fn final_wins_over_a_gene() {
    let project = extended(LIST);
    let with_genes = "own.toml --set optimizer.genomes=['1111110000000,dropout=0.5,learning_rate=0.01']";
    let test_error = |arguments: &str| project.run(arguments).tables.tests[0].error;
    let of_genes = test_error(with_genes);
    assert_eq!(of_genes, test_error("own.toml --set train.dropout=0.5 --set train.learning_rate=0.01"));
    let of_defaults = test_error("own.toml");
    assert_ne!(of_defaults, of_genes);
    assert_eq!(test_error(&format!("{with_genes} --set final.dropout=0 --set final.learning_rate=0.003")), of_defaults);
    assert_eq!(recorded_settings(&project)["main"]["final"]["learning_rate"], 0.003);
}

#[test]
fn a_listed_genome_keeps_its_own_genes() {
    let genomes = "['1111110111101,layout=thesis', '1111110111101']";
    let project = extended(&format!("space.layout = 'compact'\noptimizer = {{ kind = 'list', genomes = {genomes} }}"));
    let trials = project.run("own.toml --set final.top=0").tables.trials;
    let backbone = "--set backbone.model=resnet18 --set backbone.layer=layer2 --set input.size=32";
    for (trial, genome) in trials.iter().zip(["1111110111101", "1111110111101,layout=compact"]) {
        assert_eq!(trial.genome, genome);
        assert_eq!(project.json(&format!("describe {genome} {backbone}"))["params"], trial.params);
    }
    assert_eq!(trials.len(), 2);
}

#[test]
fn set_wins_over_a_sweep() {
    let project = Project::tiny();
    let case = |layer| format!("[[sweep.case]]\nbackbone = {{ model = 'resnet18', layer = '{layer}' }}");
    let cases = format!("{}\n{}", case("layer1"), case("layer2"));
    project.write("cases.toml", format!("data.train = 'train.toml'\ninput.size = 32\n{LIST}\nfinal.top = 0\n{cases}"));
    project.write_weights("mine.safetensors", 1);
    let runs = project.run("cases.toml --set backbone.weights=mine.safetensors --set train.epochs=1").manifest.runs;
    assert!(runs.len() == 2 && runs.iter().all(|run| run.settings["backbone"]["weights"] == "mine.safetensors"));
    assert_eq!(project.json("reproduce out --cached")["verdict"], "identical");

    let tables = "sweep.train = [{ epochs = 3, l2 = 1 }, { l2 = 2 }]";
    project.write("tables.toml", format!("extends = 'tiny.toml'\n{LIST}\nfinal.top = 0\n{tables}"));
    let runs = project.run("tables.toml --set train.epochs=1").manifest.runs;
    assert!(runs.len() == 2 && runs.iter().all(|run| run.settings["train"]["epochs"] == 1));
}

#[test]
fn every_bundled_experiment_loads_and_so_does_its_record() {
    let project = Project::empty();
    project.ok("init");
    let files = walkdir::WalkDir::new(project.path("experiments")).into_iter().flatten();
    let files: Vec<_> = files.filter(|file| file.path().extension().is_some_and(|ending| ending == "toml")).collect();
    assert!(files.len() >= 16);
    for file in files {
        let experiment = engine::spec::Experiment::load(file.path(), &[]).unwrap();
        project.write("record.toml", experiment.to_toml(|_, path| Ok(path.display().to_string())).unwrap());
        let record = engine::spec::Experiment::load(&project.path("record.toml"), &[]).unwrap();
        let settings = |experiment: engine::spec::Experiment| -> Vec<_> {
            experiment.runs.into_iter().map(|run| (run.name, run.settings)).collect()
        };
        assert_eq!(settings(record), settings(experiment), "{}", file.path().display());
    }
}
