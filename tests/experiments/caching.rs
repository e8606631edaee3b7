//! Exactly what depends on a change is computed again.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use engine_faces::{Pose, render_head};

use crate::common::{Project, TINY, assert_mentions, computed, computed_subjects};

const ONE_GENOME: &str = "--set optimizer.kind=list --set optimizer.genomes=['1111110000000']";

#[test]
fn each_setting_reruns_exactly_the_stages_that_depend_on_it() {
    let nothing = "";
    let everything = "features trial final test";
    let trainings = "trial final test";
    #[rustfmt::skip]
    let changes = [
        (everything, "seed=1 data.seed=2 data.validation=0.5 data.limit=20 backbone.layer=layer1 \
                      backbone.weights=other.safetensors input.size=48 input.crop=thesis input.margin=0.3 \
                      input.normalize=unit augment.recipe=thesis augment.views=3 augment.seed=1 augment.mirror=false \
                      augment.turn=10 augment.scale=[1,1.1] augment.blur_chance=1"),
        (trainings, "train.seed=1 repeats=3 train.batch_size=4 train.loss=mse train.learning_rate=0.001 train.l2=0.1 \
                     train.schedule=constant train.weight_decay=0 train.huber_delta=2 train.output_scale=10 \
                     space.depth=2 space.stem_width=4 space.input_prelu=true optimizer.genomes=['0111110000000']"),
        ("trial", "train.epochs=3"),
        ("rerank", "rerank.leaders=1"),
        ("final test", "final.epochs=3 final.learning_rate=0.002 final.seed=7"),
        ("dataset features test", "data.test=other.toml"),
        (nothing, "fitness.w=0.5 fitness.target_mflops=1 fitness.script=formula.rhai constraints.max_mflops=100 \
                   fitness.component.size.script=formula.rhai final.top=0 \
                   space.depth=1 slurm.cpus=4 backbone.weights=copy.safetensors backbone.layer=LAYER2 \
                   train.loss=huber"),
    ];
    let project = Project::tiny();
    project.write_weights("other.safetensors", 1);
    project.write_weights("copy.safetensors", 0);
    project.write("other.toml", "extends = 'test.toml'\nfirst_person = 200");
    project.write("formula.rhai", "val_mae + 1.0");
    project.run(&format!("tiny.toml {ONE_GENOME}"));
    for (stages, settings) in changes {
        for setting in settings.split_whitespace() {
            let results = project.run(&format!("tiny.toml {ONE_GENOME} --set {setting}"));
            assert_eq!(computed(&results), stages.split_whitespace().collect(), "{setting}");
        }
    }
}

#[test]
fn a_comment_reruns_nothing_and_a_script_or_a_budget_retrains_nothing() {
    let project = Project::tiny();
    let experiment = "tiny.toml --set fitness.script=formula.rhai --set final.top=0";
    project.write("formula.rhai", "val_mae * mflops");
    let first = project.run(experiment);

    project.write("tiny.toml", format!("# a comment\n{TINY}"));
    assert_eq!(computed(&project.run(experiment)), BTreeSet::new());
    assert!(!project.path("out/previous").exists());

    replace_unnoticeably(&project, "formula.rhai", "val_mae / mflops");
    let rescored = project.run(experiment);
    assert_eq!(computed(&rescored), BTreeSet::new());
    assert_ne!(rescored.tables.trials[0].fitness, first.tables.trials[0].fitness);

    let longer = project.run(&format!("{experiment} --set optimizer.budget=7"));
    assert_eq!(longer.tables.trials[..4], rescored.tables.trials);
    assert_eq!(computed_subjects(&longer, "trial").len(), 3);
}

#[test]
fn early_stopping_sees_only_what_it_asked_for_however_much_is_cached() {
    let project = Project::tiny();
    let experiment = "tiny.toml --set optimizer.kind=bayes --set optimizer.budget=30 --set train.epochs=4";
    let cold = project.run(experiment);
    let pruned: Vec<_> =
        cold.tables.trials.iter().filter(|row| row.status == "pruned").map(|row| &row.genome).collect();
    assert!(!pruned.is_empty());
    let fingerprint = project.fingerprint("out");

    let list = format!("--set optimizer.kind=list --set optimizer.genomes={}", serde_json::json!(pruned));
    let whole = project.run(&format!("tiny.toml --set train.epochs=4 {list}"));
    assert!(whole.tables.trials.iter().all(|row| row.epochs == 4));
    assert_eq!(computed(&project.run(experiment)), BTreeSet::new());
    assert_eq!(project.fingerprint("out"), fingerprint);
}

/// Writes other content of the same size, and sets the date back.
fn replace_unnoticeably(project: &Project, name: &str, content: impl AsRef<[u8]>) {
    let before = fs::metadata(project.path(name)).unwrap();
    assert_eq!(before.len(), content.as_ref().len() as u64);
    project.write(name, content);
    File::options().write(true).open(project.path(name)).unwrap().set_modified(before.modified().unwrap()).unwrap();
}

/// `data/labels.csv`, with 8 pictures of 4 persons, and `own.toml`, which trains on it.
fn with_own_data() -> Project {
    let project = Project::tiny();
    let mut table = String::from("image,yaw,pitch,roll,group,x0,y0,x1,y1\n");
    fs::create_dir(project.path("data")).unwrap();
    for number in 0..8 {
        let yaw = 10 + 5 * number;
        render_head(number, Pose::new(yaw as f32, 0.0, 0.0), 64)
            .save(project.path(&format!("data/{number}.bmp")))
            .unwrap();
        table += &format!("{number}.bmp,{yaw},0,0,person{},16,16,48,48\n", number / 2);
    }
    project.write("data/labels.csv", table);
    project.write("own.toml", "extends = 'tiny.toml'\ndata.train = 'data/labels.csv'");
    project
}

#[test]
fn a_replaced_file_is_noticed_despite_its_name_size_and_date() {
    let project = with_own_data();
    let experiment = format!("own.toml {ONE_GENOME}");
    let everything = BTreeSet::from(["dataset", "features", "trial", "final", "test"]);
    project.run(&experiment);

    replace_unnoticeably(&project, "data/labels.csv", project.read("data/labels.csv").replace("0.bmp,10", "0.bmp,11"));
    assert_eq!(computed(&project.run(&experiment)), BTreeSet::from(["dataset", "trial", "final", "test"]));

    let mut image = fs::read(project.path("data/3.bmp")).unwrap();
    image[6000] ^= 0x80;
    replace_unnoticeably(&project, "data/3.bmp", image);
    let results = project.run(&experiment);
    assert_eq!(computed(&results), everything);
    assert!(!computed_subjects(&results, "features").contains(&"test"));

    project.write_weights("other.safetensors", 1);
    replace_unnoticeably(&project, "weights.safetensors", fs::read(project.path("other.safetensors")).unwrap());
    assert_eq!(computed(&project.run(&experiment)), BTreeSet::from(["features", "trial", "final", "test"]));
}

#[test]
fn moving_the_project_and_its_data_reruns_nothing() {
    let (old, new) = (with_own_data(), Project::empty());
    old.run("own.toml");
    for name in ["tiny.toml", "test.toml", "train.toml", "weights.safetensors", "cache"] {
        fs::rename(old.path(name), new.path(name)).unwrap();
    }
    fs::create_dir(new.path("disk")).unwrap();
    fs::rename(old.path("data"), new.path("disk/moved")).unwrap();
    new.write("labels.toml", "format = 'csv'\nroot = 'moved\\labels.csv'");
    let results = new.run("tiny.toml --set data.train=labels.toml --data-dir disk");
    assert_eq!(computed(&results), BTreeSet::new());
    assert_eq!(new.fingerprint("out"), old.fingerprint("out"));
}

#[test]
fn images_shared_with_the_test_set_are_caught_before_any_work() {
    let project = with_own_data();
    fs::copy(project.path("data/5.bmp"), project.path("renamed.bmp")).unwrap();
    project.write("leak.csv", "image,yaw,pitch,roll,x0,y0,x1,y1\nrenamed.bmp,35,0,0,16,16,48,48");
    assert_mentions(&project.fails("run own.toml --set data.test=leak.csv"), &["renamed.bmp", "5.bmp", "hint:"]);
    assert_mentions(&project.fails("run own.toml --set data.validation=leak.csv"), &["validation set", "5.bmp"]);
    assert_mentions(&project.fails("run tiny.toml --set data.test=train.toml"), &["shares"]);
    assert!(project.cached("features").is_empty());
}

#[test]
fn a_model_is_written_again_only_if_it_differs() {
    let project = Project::tiny();
    let inode = |name: &str| fs::metadata(project.path(name)).unwrap().ino();
    let inodes = || ["out/best.safetensors", "out/models/model-001.safetensors"].map(inode);
    project.run("tiny.toml");
    let (first, fingerprint) = (inodes(), project.fingerprint("out"));
    project.run("tiny.toml");
    assert_eq!(inodes(), first);

    project.run("tiny.toml --set final.epochs=1");
    assert_ne!(project.fingerprint("out")["best.safetensors"], fingerprint["best.safetensors"]);
    project.run("tiny.toml");
    assert_eq!(project.fingerprint("out"), fingerprint);
}

#[test]
fn other_results_in_the_folder_are_kept() {
    let project = Project::tiny();
    project.run("tiny.toml");
    let first = project.fingerprint("out");
    project.write("out/notes.txt", "mine");
    let previous =
        project.json("run tiny.toml --set train.epochs=1 --out out")["previous"].as_str().unwrap().to_owned();
    assert_ne!(project.fingerprint("out"), first);
    assert_eq!(project.fingerprint(&previous), first);
    assert!(project.results(&previous).manifest.complete);
    assert_eq!(project.read("out/notes.txt"), "mine");
}
