//! Experiment files: what they mean, how people save them, their mistakes and their limits.

use std::fs;
use std::path::Path;

use engine::spec::Experiment;
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::common::{Project, TINY, assert_mentions, failed};

/// The resolved settings of each run.
fn settings(project: &Project, file: &str, sets: &[&str]) -> Vec<Value> {
    let sets: Vec<_> = sets.iter().map(|set| set.to_string()).collect();
    Experiment::load(&project.path(file), &sets).unwrap().runs.into_iter().map(|run| run.settings).collect()
}

#[test]
fn tables_merge_lists_replace_and_paths_follow_their_own_file() {
    let project = Project::tiny();
    project.write(
        "deep/child.toml",
        "extends = '../tiny.toml'\nseed = 7\nrepeats = 2\n[space]\nkernels = [5]\n[train]\nl2 = 1",
    );
    let runs = settings(&project, "deep/child.toml", &["final.schedule=constant"]);
    let value = |run: usize, key: &str| runs[run].pointer(key).unwrap().clone();
    assert_eq!([value(0, "/space/kernels"), value(0, "/space/flops_multipliers")], [json!([5]), json!(1)]);
    assert_eq!([value(0, "/train/epochs"), value(0, "/final/l2")], [json!(2), json!(1.0)]);
    assert_eq!([value(0, "/train/schedule"), value(0, "/final/schedule")], ["one-cycle", "constant"]);
    assert!(Path::new(value(0, "/data/train/0").as_str().unwrap()).exists());
    let seeds =
        |run| ["data", "augment", "train", "optimizer", "final"].map(|table| value(run, &format!("/{table}/seed")));
    assert_eq!([seeds(0), seeds(1)], [[7, 7, 7, 7, 7], [7, 7, 8, 8, 8]]);
}

#[test]
fn another_optimiser_or_backbone_drops_what_belonged_to_the_old_one() {
    let project = Project::tiny();
    let run = |sets: &[&str]| settings(&project, "tiny.toml", sets).remove(0);
    assert_eq!(run(&["optimizer.kind=pso"])["optimizer"]["population"], 4);
    assert_eq!(
        run(&["optimizer.kind=bobyqa"])["optimizer"],
        json!({ "kind": "bobyqa", "budget": 4, "seed": 0, "space": "thesis" })
    );
    let (facenet, resnet) = (run(&["backbone.model=facenet"]), run(&["backbone.model=resnet50"]));
    assert_eq!([&facenet["backbone"]["layer"], &resnet["backbone"]["layer"]], ["B10", "layer2"]);
    assert!(resnet["backbone"]["weights"].as_str().unwrap().starts_with("hf://timm/resnet50"));
    assert_eq!(run(&["backbone.model=resnet18"]), run(&[]));
    assert_eq!(run(&["backbone.layer=B5", "backbone.model=facenet"])["backbone"]["layer"], "B5");
}

#[test]
fn files_as_people_save_them_mean_the_same() {
    let project = Project::tiny();
    let clean = settings(&project, "tiny.toml", &["fitness.w=1.0"]);
    let text = format!("# caf\u{e9}\n{TINY}\n[fitness]\nw = 1");
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for variant in [format!("\u{feff}{text}").into_bytes(), text.replace('\n', "\r\n").into_bytes(), utf16] {
        project.write("variant.toml", variant);
        assert_eq!(settings(&project, "variant.toml", &[]), clean);
    }
    project.write("my données/child.toml", "extends = '..\\tiny.toml'\ndata.test = '..\\test.toml'");
    assert_eq!(settings(&project, "my données/child.toml", &[]).len(), 1);
    project.write("latin.toml", b"# caf\xe9\nextends = 'tiny.toml'");
    assert_mentions(&project.fails("plan latin.toml"), &["latin.toml", "UTF-8"]);
}

#[test]
fn a_mistake_shows_its_line_and_a_way_out() {
    let project = Project::tiny();
    let mistakes: &[(&str, &[&str])] = &[
        ("train.epoch = 3", &["bad.toml:2:", "train.epoch = 3", "hint: did you mean `epochs`?"]),
        ("[optimiser]\nbudget = 3", &["bad.toml:2:", "hint: did you mean `optimizer`?"]),
        ("final.learning_rte = 3", &["bad.toml:2:", "hint: did you mean `learning_rate`?"]),
        ("final.epoch = 3", &["bad.toml:2:", "hint: did you mean `epochs`?"]),
        ("optimizer.kind = 'CMAES'", &["bad.toml:2:", "hint: did you mean `cma-es`?"]),
        ("\ntrain.epochs = 'six'", &["bad.toml:3:", "train.epochs", "a whole number"]),
        ("train.epochs = -1", &["bad.toml:2:", "a whole number"]),
        ("train.batch_size = 1", &["bad.toml:2:", "from 2 to"]),
        ("fitness.w = nan", &["bad.toml:2:", "finite"]),
        ("fitness.w = 0,06", &["bad.toml:2:"]),
        ("data.validation = 30", &["bad.toml:2:", "below 1"]),
        ("data.test = ['gone.toml']", &["bad.toml:2:", "gone.toml does not exist"]),
        ("data.train = \"C:\\data\\x.toml\"", &["bad.toml:2:", "single quotes"]),
        ("data.train = \".\\train.toml\"", &["bad.toml:2:", "single quotes"]),
        ("backbone.layer = 'B10'", &["bad.toml:2:", "layer3"]),
        ("optimizer.inertia = 0.5", &["bad.toml:2:", "pso"]),
        ("optimizer = { kind = 'list', genomes = ['123'] }", &["bad.toml:2:", "13 digits"]),
        ("sweep.'fitness.v' = [1, 2]", &["bad.toml:2:", "unknown key `v`"]),
        ("sweep.'train.epochs' = [\n1,\n'two']", &["bad.toml:4:", "train.epochs"]),
        ("sweep.'fitness.w' = 1", &["bad.toml:2:", "a list"]),
        ("sweep.'fitness.w' = [1, 1]", &["twice"]),
        ("sweep.'slurm.cpus' = [1, 2]", &["cannot be swept"]),
    ];
    for (lines, expected) in mistakes {
        project.write("bad.toml", format!("extends = 'tiny.toml'\n{lines}"));
        assert_mentions(&project.fails("plan bad.toml"), expected);
    }
    assert_mentions(&project.fails("plan tiny.toml --set train.epoch=3"), &["--set", "`epochs`"]);
    assert_mentions(&project.fails("plan tiny.toml --set train.epochs"), &["KEY=VALUE"]);
    project.write("empty.toml", "");
    assert_mentions(&project.fails("plan empty.toml"), &["empty.toml", "missing key `data"]);
    project.write("train.toml", "format = '300w-lp'\nroot = 'nowhere'");
    assert_mentions(&project.fails("plan tiny.toml --data-dir disk"), &["disk/nowhere", "hint:"]);
}

#[test]
fn what_is_past_a_limit_is_refused_in_little_memory() {
    let project = Project::tiny();
    for link in 0..20 {
        project.write(&format!("chain{link}.toml"), format!("extends = 'chain{}.toml'", link + 1));
    }
    let values = format!("{:?}", Vec::from_iter(1..=1000));
    let refusals = [
        ("extends = 'limit.toml'".to_owned(), "extends itself"),
        ("extends = 'chain0.toml'".to_owned(), "more than 16 files"),
        ("extends = 'tiny.toml'\nrepeats = 1_000_000_000_000".to_owned(), "limit of 10000 runs"),
        (
            format!("extends = 'tiny.toml'\nsweep = {{ seed = {values}, a = {values}, b = {values} }}"),
            "limit of 10000 runs",
        ),
        (format!("'{}a' = 1", "a.".repeat(500_000)), "nested more than 16 deep"),
        (format!("a = {}", "[".repeat(500_000)), "limit.toml"),
        ("#".repeat(5_000_000), "larger than the limit"),
    ];
    for (text, expected) in refusals {
        project.write("limit.toml", text);
        let error = failed(project.command_after("ulimit -d 500000", "plan limit.toml --jobs 2").output().unwrap());
        assert!(error.contains(expected) && error.len() < 2000, "{expected}: {error:.2000}");
    }
    assert_mentions(&project.fails("plan /dev/zero"), &["larger than the limit"]);
}

#[test]
fn no_edit_of_a_file_makes_loading_panic() {
    const PIECES: &[&str] = &[
        "\n",
        "\r",
        "=",
        ".",
        ",",
        "'",
        "\"",
        "[",
        "]",
        "{",
        "}",
        "é",
        "\\",
        "\0",
        "-1",
        "0",
        "1e308",
        "9223372036854775807",
        "[]",
        "{}",
        "false",
        "[sweep]\n",
        "[[sweep.case]]\n",
        "sweep = ",
        "case = ",
        "name",
        "extends = ",
        "repeats = 3\n",
        "seed = ",
        "final = ",
        "'' = ",
        "1979-05-27",
    ];
    let project = Project::tiny();
    let original = format!("{TINY}\n[sweep]\n'fitness.w' = [0, 1]\n[[sweep.case]]\nname = 'a'\ntrain.l2 = 1");
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut loaded = 0;
    for _ in 0..2000 {
        let mut words: Vec<&str> = original.split_inclusive([' ', '\n']).collect();
        for _ in 0..random.random_range(1..3) {
            let at = random.random_range(0..words.len());
            words.splice(
                at..at + random.random_range(0..2),
                [*PIECES.choose(&mut random).unwrap(), "\n"].into_iter().take(random.random_range(1..3)),
            );
        }
        fs::write(project.path("fuzzed.toml"), words.concat()).unwrap();
        loaded += usize::from(Experiment::load(&project.path("fuzzed.toml"), &[]).is_ok());
    }
    assert!((20..1900).contains(&loaded), "the edits should give both good files and bad ones, not {loaded} good");
}
