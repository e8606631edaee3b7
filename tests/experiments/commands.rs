//! The commands beside `run`.

use std::fs;
use std::time::{Duration, SystemTime};

use engine::spec::Experiment;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::common::{Project, assert_mentions, computed};

#[test]
fn plan_says_what_is_cached_and_why_not() {
    let project = Project::tiny();
    let stages = |sets: &str| -> Vec<String> {
        let plan = project.json(&format!("plan tiny.toml {sets}"));
        let open = plan["stages"].as_array().unwrap().iter().filter(|stage| stage["reason"].is_string());
        open.map(|stage| ["stage", "status", "reason"].map(|key| stage[key].as_str().unwrap()).join(" | ")).collect()
    };
    let first_status = || project.json("plan tiny.toml")["stages"][0]["status"].clone();
    assert_eq!([first_status(), first_status()], ["done", "cached"]);
    assert_eq!(stages("").len(), 9);
    let forecast = project.json("plan tiny.toml");
    assert!(project.cached("features").is_empty());

    project.ok("run tiny.toml");
    let features = forecast["stages"].as_array().unwrap().iter().filter(|stage| stage["stage"] == "features");
    let promised: u64 = features.map(|stage| stage["bytes"].as_u64().unwrap()).sum();
    let used: u64 = project.cached("features").iter().map(|path| fs::metadata(path).unwrap().len()).sum();
    assert!(used.abs_diff(promised) < 1000, "{used} bytes, where the plan said {promised}");

    assert_eq!(stages(""), [""; 0]);
    assert_eq!(
        stages("--set final.epochs=3"),
        [
            "final | pending | final.epochs: 2 -> 3",
            "model | pending | a stage before it changed",
            "test | pending | a stage before it changed"
        ]
    );
    assert_eq!(stages("--set optimizer.budget=9")[0], "search | partial | optimizer.budget: 4 -> 9");
    assert_eq!(stages("--set augment.views=3")[0], "features | pending | augment.views: 2 -> 3");
    assert_eq!(stages("--cache-dir other")[0], "features | pending | not in this cache");
    assert_mentions(&project.ok("plan tiny.toml --dot"), &["digraph", "label = \"search main\"", "->"]);
}

#[test]
fn init_writes_experiments_that_load_and_overwrites_nothing() {
    let project = Project::empty();
    project.write("experiments/ga.toml", "data.train = '../datasets/synthetic.toml'");
    let answer = project.json("init");
    assert_eq!(answer["kept"], serde_json::json!(["experiments/ga.toml"]));
    let written = answer["written"].as_array().unwrap().iter().filter_map(Value::as_str);
    let experiments: Vec<_> =
        written.filter(|name| name.starts_with("experiments/") && name.ends_with(".toml")).collect();
    assert!(experiments.contains(&"experiments/thesis/optimizers.toml"));
    for name in experiments {
        Experiment::load(&project.path(name), &[]).unwrap_or_else(|error| panic!("{name}: {error:#}"));
    }
}

#[test]
fn init_starts_from_a_table_of_ones_own() {
    let project = Project::empty();
    project.write("photos/my labels.csv", "image,yaw,pitch,roll,group\n");
    crate::common::succeeded(project.command("init study --csv").arg("photos/my labels.csv").output().unwrap());
    let experiment = Experiment::load(&project.path("study/experiments/my-labels.toml"), &[]).unwrap();
    let dataset = engine::spec::load_dataset(&experiment.runs[0].spec.data.train[0], None, &[]).unwrap();
    assert_eq!(dataset.root().canonicalize().unwrap(), project.path("photos/my labels.csv").canonicalize().unwrap());
}

#[test]
fn init_proposes_the_task_of_a_table_and_its_experiment_runs() {
    let project = crate::tasks::squares();
    let table = project.read("train.csv");
    for (name, header, kind, columns) in [
        ("numbers", "image,X,area,colour,group", "regression", vec!["x", "area"]),
        ("named", "file,X,area,Label,subject", "classification", vec!["label"]),
        ("text", "image,id,index,colour,remark", "classification", vec!["colour"]),
        ("angles", "image,yaw,pitch,colour,group", "pose", vec![]),
    ] {
        project.write(&format!("{name}.csv"), table.replacen("image,X,area,colour,group", header, 1));
        let task = &project.json(&format!("init --csv {name}.csv"))["task"];
        assert_eq!(*task, serde_json::json!({ "kind": kind, "columns": columns }), "{name}");
        if kind != "pose" {
            let tiny = "--set backbone.weights=random --set backbone.layer=layer1 --set input.size=32 \
                        --set optimizer.budget=1 --set train.epochs=1 --set final.top=0 --set rerank.leaders=0";
            assert_eq!(project.run(&format!("experiments/{name}.toml {tiny}")).tables.summary.len(), 1);
        }
    }
    assert_mentions(&project.ok("init other --csv text.csv"), &["classification of colour", "unrelated"]);
}

#[test]
fn describe_gives_the_published_sizes() {
    let project = Project::empty();
    for (genome, params, mflops) in [("1111001121002", 559_315, 4.900), ("0100120200113", 7_020_293, 64.788)] {
        let description = project.json(&format!("describe {genome}"));
        assert_eq!(description["params"], params);
        assert!((description["mflops"].as_f64().unwrap() - mflops).abs() < 5e-4);
        assert!(description["total_mflops"].as_f64().unwrap() > 1000.0);
    }
    assert_mentions(&project.ok("describe 1111110111101 --set backbone.model=resnet18"), &["layer3", "8 x 8 x 256"]);
    assert_mentions(&project.fails("describe 9111110111101"), &["digit 1"]);
}

#[test]
fn eval_gives_a_saved_model_its_test_errors_and_refuses_damaged_ones() {
    let project = Project::tiny();
    let test = project.run("tiny.toml").tables.tests.remove(0);
    fs::remove_file(project.path("weights.safetensors")).unwrap();
    let again = project.json("eval out/best.safetensors test.toml");
    for (column, value) in engine::results::Row::to_json(&test, &Default::default()).as_object().unwrap() {
        match value.as_f64().zip(again[column].as_f64()) {
            Some((run, eval)) => assert!((run - eval).abs() < 0.02, "{column}: {run} and {eval}"),
            None => assert!(again[column] == *value || ["run", "rank", "model"].contains(&column.as_str()), "{column}"),
        }
    }

    project.write_weights("weights.safetensors", 0);
    assert_mentions(&project.fails("eval weights.safetensors test.toml"), &["not a model of this engine"]);
    let model = fs::read(project.path("out/best.safetensors")).unwrap();
    project.write("cut.safetensors", &model[..model.len() / 2]);
    assert_mentions(&project.fails("eval cut.safetensors test.toml"), &["cut.safetensors", "not a whole"]);

    // Changing a digit keeps the description valid JSON, and so reaches the checks behind the parser.
    let header = 8..8 + u64::from_le_bytes(*model.first_chunk().unwrap()) as usize;
    let digits: Vec<usize> = header.filter(|&at| model[at].is_ascii_digit()).collect();
    let mut random = ChaCha8Rng::seed_from_u64(0);
    for _ in 0..25 {
        let mut altered = model.clone();
        altered[digits[random.random_range(0..digits.len() / 3)]] = random.random_range(b'0'..=b'9');
        project.write("altered.safetensors", altered);
        let output = project.command("eval altered.safetensors test.toml").output().unwrap();
        assert!(matches!(output.status.code(), Some(0 | 1)), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn reproduce_needs_only_the_result_folder_and_names_what_differs() {
    let project = Project::tiny();
    project.write("size.rhai", "mb");
    project.write("other.toml", "extends = 'test.toml'\nfirst_person = 200");
    let sets = "--set fitness.component.size.script=size.rhai --set sweep.data.test=['test.toml','other.toml']";
    project.run(&format!("tiny.toml {sets}"));
    for name in ["tiny.toml", "train.toml", "test.toml", "other.toml", "size.rhai"] {
        fs::remove_file(project.path(name)).unwrap();
    }
    let same = project.json("reproduce out --out again");
    assert_eq!((&same["verdict"], same["differences"].as_array().unwrap().len()), (&"identical".into(), 0));
    assert!(computed(&project.results("again")).contains("trial"), "nothing is taken from the cache");

    let close = project.ok("reproduce out --cached --set final.learning_rate=0.0030001");
    assert_mentions(&close, &["final.learning_rate: 0.003 -> 0.0030001", "Result: within seed noise"]);

    project.write_weights("weights.safetensors", 1);
    let error = project.fails("reproduce out --set train.output_scale=100");
    assert_mentions(&error, &["weights resnet18 differs", "not reproduced"]);
}

#[test]
fn the_cache_is_listed_and_pruned_by_age_and_size() {
    let project = Project::tiny();
    project.run("tiny.toml");
    let entries = |kind: &str| {
        let listing = project.json("cache");
        listing["kinds"].as_array().unwrap().iter().find(|row| row["kind"] == kind).unwrap()["entries"]
            .as_u64()
            .unwrap()
    };
    assert_eq!((entries("features"), entries("trials"), entries("models")), (4, 5, 1));

    let old = fs::File::options().write(true).open(&project.cached("trials")[0]).unwrap();
    old.set_modified(SystemTime::now() - Duration::from_secs(40 * 86_400)).unwrap();
    assert_eq!(project.json("cache prune --older-than 30d")["entries"], 1);

    let size = project.json("cache")["bytes"].as_u64().unwrap();
    project.ok(&format!("cache prune --max-size {}B", size - 1));
    assert_eq!((entries("features"), entries("trials")), (3, 4));
    project.ok("cache prune --max-size 0");
    assert_eq!(project.json("cache")["bytes"], 0);
    assert!(!project.command("cache prune").output().unwrap().status.success());
}

#[test]
fn the_reference_is_what_the_types_say() {
    let project = Project::empty();
    let is_current = project.ok("schema --markdown") == include_str!("../../docs/reference.md");
    assert!(is_current, "run: engine schema --markdown > docs/reference.md");
    let schema: Value = serde_json::from_str(&project.ok("schema")).unwrap();
    assert_eq!(schema["properties"]["train"]["properties"]["epochs"]["default"], 6);
    assert_eq!(schema["properties"]["final"]["properties"]["learning_rate"]["type"][0], "number");
}

#[test]
fn help_has_examples_and_shells_get_completions() {
    let project = Project::empty();
    for command in ["", "run", "plan", "init", "describe", "eval", "reproduce", "cache", "schema"] {
        assert_mentions(&project.ok(&format!("{command} --help")), &["Example"]);
    }
    assert_mentions(&project.ok("completions bash"), &["reproduce", "--data-dir"]);
}
