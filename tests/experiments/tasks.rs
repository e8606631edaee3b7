//! Labels other than a pose, on images that are no faces; and the figures of a pose that are easy to get wrong.

use std::collections::BTreeSet;

use engine::results::{Results, Row};
use engine_faces::{Pose, render_head};
use engine_task::random;
use image::{Rgb, RgbImage};
use rand::RngExt;

use crate::common::{Project, assert_mentions, computed};

pub const REGRESSION: &str = "--set task.kind=regression --set task.columns=['x','area']";
pub const CLASSIFICATION: &str = "--set task.kind=classification --set task.columns=['colour']";
const COLOURS: [(&str, [u8; 3]); 3] = [("rød", [230, 30, 30]), ("=green, <b>", [30, 230, 30]), ("none", [30, 30, 230])];

const SQUARES: &str = "
data = { train = 'train.csv', test = 'test.csv' }
input.size = 32
backbone = { model = 'resnet18', layer = 'layer1', weights = 'weights.safetensors' }
optimizer = { kind = 'list', genomes = ['1111110000000'] }
train = { epochs = 8, batch_size = 16, dropout = 0.1 }
final.epochs = 30
";

/// `squares.toml`, on pictures of a square: where it is, its area in a tiny unit with gaps, and its colour.
pub fn squares() -> Project {
    let project = Project::empty();
    project.write("squares.toml", SQUARES);
    project.write_weights("weights.safetensors", 0);
    for (name, count) in [("train", 160), ("test", 30)] {
        let (mut rng, mut table) = (random::stream(0, name), String::from("image,X,area,colour,group\n"));
        for number in 0..count {
            let (side, (colour, rgb)) = (rng.random_range(8..20), COLOURS[number % 3]);
            let (x, y) = (rng.random_range(0..40 - side), rng.random_range(0..40 - side));
            let pixel = |column: u32, row: u32| {
                let is_inside = (x..x + side).contains(&column) && (y..y + side).contains(&row);
                Rgb(if is_inside { rgb } else { [rng.random_range(0..60); 3] })
            };
            RgbImage::from_fn(40, 40, pixel).save(project.path(&format!("{name}{number}.png"))).unwrap();
            let area = if number % 5 == 0 { String::new() } else { (f64::from(side * side) * 1e-7).to_string() };
            table += &format!("{name}{number}.png,{},{area},\"{colour}\",{name}{number}\n", 1e6 + 1e3 * f64::from(x));
        }
        project.write(&format!("{name}.csv"), table);
    }
    project
}

fn run_squares(project: &Project, sets: &str) -> Results {
    project.run(&format!("squares.toml {sets}"))
}

#[test]
fn regression_learns_columns_of_any_scale_with_gaps() {
    let project = squares();
    let tables = run_squares(&project, REGRESSION).tables;
    let (test, figure) = (&tables.tests[0], |name: &str| tables.tests[0].number(name).unwrap());
    assert!(figure("x") < 0.5 * figure("constant_x") && figure("area") < 0.8 * figure("constant_area"), "{test:?}");
    assert!((figure("mae") - (figure("x") + figure("area")) / 2.0).abs() < 1e-6);

    let errors =
        tables.predictions.iter().filter_map(|row| Some((row.number("true_area")? - row.number("area")?).abs()));
    let errors: Vec<f64> = errors.collect();
    assert_eq!((test.n, errors.len()), (30, 24));
    assert!((errors.iter().sum::<f64>() / 24.0 / figure("area") - 1.0).abs() < 1e-4);

    let again = project.json("eval out/best.safetensors test.csv");
    assert!((again["x"].as_f64().unwrap() / figure("x") - 1.0).abs() < 0.02, "{again}");
    let predicted = project.json("predict out/best.safetensors test0.png");
    let expected = tables.predictions[0].number("x").unwrap();
    assert!((predicted["faces"][0]["x"].as_f64().unwrap() - expected).abs() < 200.0, "{predicted}");
    assert_mentions(&project.ok("predict out/best.safetensors test0.png"), &[" x ", " area "]);
    assert_mentions(&project.fails("predict out/best.safetensors test0.png --min-face 30"), &["whole images"]);
    assert_eq!(project.json("dataset test.csv --number area")["area"]["min"], 6.4e-6);
    assert_mentions(&project.fails("eval out/best.safetensors test.csv --mirror"), &["pose"]);
}

#[test]
fn classification_learns_any_names_with_ensembles_fine_tuning_and_scripts() {
    let project = squares();
    project.write("wrong.rhai", "2.0 - val_accuracy");
    let more = "--set final.ensemble=2 --set final.epochs=12 --set final.tune_from=layer1 --set backbone.layer=layer2 \
                --set fitness.script=wrong.rhai";
    let tables = run_squares(&project, &format!("{CLASSIFICATION} {more}")).tables;
    let (test, summary) = (&tables.tests[0], &tables.summary[0]);
    assert_eq!(summary.fitness, 2.0 - summary.number("val_accuracy").unwrap());
    assert!(test.number("accuracy") > Some(0.9) && test.error < 0.7, "{test:?}");
    assert!((test.number("constant_accuracy").unwrap() - 1.0 / 3.0).abs() < 1e-9);
    assert!((test.number("constant_log_loss").unwrap() - 3.0_f64.ln()).abs() < 1e-6);
    let named = BTreeSet::from_iter(tables.predictions.iter().map(|row| row.extra["colour"].as_str().unwrap()));
    assert_eq!(named, COLOURS.map(|(name, _)| name).into());

    let again = project.json("eval out/best.safetensors test.csv");
    assert!((again["log_loss"].as_f64().unwrap() - test.error).abs() < 0.02, "{again}");

    let face = &project.json("predict out/best.safetensors test0.png --draw drawn")["faces"][0];
    assert_eq!((&face["colour"], &face["probabilities"]["rød"]), (&"rød".into(), &face["probability"]));
    let drawn = image::open(project.path("drawn/test0.png")).unwrap().into_rgb8();
    assert!((1..9).any(|y| (1..25).any(|x| drawn[(x, y)] == Rgb([255; 3]))), "the class is written on the copy");
    project.write("answers.csv", project.ok("predict out/best.safetensors test0.png test2.png --csv"));
    assert_eq!(
        project.json("dataset answers.csv --class colour")["classes"],
        serde_json::json!({ "none": 1, "rød": 1 })
    );
}

#[test]
fn another_column_or_a_corrected_label_reruns_no_backbone() {
    let project = squares();
    let quick = "--set train.epochs=1 --set final.epochs=1";
    let trainings = BTreeSet::from(["dataset", "trial", "final", "uncertainty", "test"]);
    run_squares(&project, &format!("{quick} {REGRESSION}"));
    let area = format!("{quick} --set task.kind=regression --set task.columns=['area']");
    let results = run_squares(&project, &area);
    assert_eq!((computed(&results), results.tables.tests[0].n), (trainings.clone(), 24));

    project.write("train.csv", project.read("train.csv").replacen(",,", ",0.00001,", 1));
    assert_eq!(computed(&run_squares(&project, &area)), trainings);
}

#[test]
fn two_parts_of_one_table_hold_all_its_groups_and_share_none() {
    let project = squares();
    project.write("most.toml", "format = 'csv'\nroot = 'train.csv'\npart = [0, 0.75]");
    project.write("rest.toml", "extends = 'most.toml'\npart = [0.75, 1]");
    let sets = "--set data.train=most.toml --set data.test=rest.toml --set train.epochs=1 --set final.epochs=1";
    let results = run_squares(&project, &format!("{CLASSIFICATION} {sets}"));
    let run = &results.manifest.runs[0];
    assert_eq!((run.train_images + run.validation_images, results.tables.tests[0].n), (120, 40));
    let trained = project.read("out/inputs/split.csv");
    assert!(results.tables.predictions.iter().all(|row| !trained.contains(&format!(",{},", row.image))));
}

#[test]
fn bad_labels_are_refused_before_any_work() {
    let project = squares();
    let (train, test) = (project.read("train.csv"), project.read("test.csv"));
    project.write("text.csv", train.replacen(",,", ",large,", 1));
    project.write(
        "one.csv",
        Vec::from_iter(train.lines().filter(|line| !line.contains("rød") && !line.contains("none"))).join("\n"),
    );
    project.write("more.csv", test.replacen("rød", "yellow", 1));
    let cases: [(&str, &str, &[&str]); 9] = [
        ("", "", &["no column `yaw`", "[task]"]),
        (REGRESSION, "data.train=text.csv", &["text.csv", "line 2", "`large`"]),
        (REGRESSION, "task.columns=['size']", &["no column `size`", "task.columns"]),
        (REGRESSION, "augment.tilt=10", &["augment.tilt", "pose"]),
        (REGRESSION, "train.geodesic=1", &["train.geodesic", "task.kind"]),
        (CLASSIFICATION, "data.train=one.csv", &["one.csv", "one class only"]),
        (CLASSIFICATION, "data.test=more.csv", &["more.csv", "test0.png", "`yellow`"]),
        (CLASSIFICATION, "task.columns=['x','area']", &["takes one"]),
        ("--set task.kind=regression", "sweep.task.columns=[['x'],['area']]", &["cannot be swept"]),
    ];
    for (task, set, expected) in cases {
        let set = if set.is_empty() { String::new() } else { format!("--set {set}") };
        assert_mentions(&project.fails(&format!("run squares.toml {task} {set}")), expected);
    }
    assert!(project.cached("features").is_empty());
}

#[test]
fn outside_pose_only_the_augmentation_that_is_asked_for_is_on() {
    let project = squares();
    let views = |sets: &str| {
        let plan = project.json(&format!("plan squares.toml {REGRESSION} {sets}"));
        let features = plan["stages"].as_array().unwrap().iter().find(|stage| stage["stage"] == "features").unwrap();
        features["detail"].as_str().unwrap().to_owned()
    };
    assert_mentions(&views(""), &["x 1 view"]);
    assert_mentions(&views("--set augment.mirror=true"), &["x 2 views"]);
    assert_mentions(&views("--set augment.turn=10"), &["x 8 views"]);
}

/// A table of rendered heads, whose angles `label` writes.
fn write_heads(project: &Project, name: &str, header: &str, label: impl Fn(u32) -> String) {
    let mut table = format!("image,group,x0,y0,x1,y1,{header}\n");
    for number in 0..12 {
        let person = number + 100 * name.len() as u32;
        render_head(person, Pose::new(0.0, 0.0, 0.0), 64).save(project.path(&format!("{person}.png"))).unwrap();
        table += &format!("{person}.png,{person},16,16,48,48,{}\n", label(number));
    }
    project.write(&format!("{name}.csv"), table);
}

#[test]
fn a_roll_that_never_trained_is_nowhere() {
    let project = Project::tiny();
    write_heads(&project, "level", "yaw,pitch", |number| format!("{},5", 5 * number));
    let tables = project.run("tiny.toml --set data.train=level.csv --set data.validation=train.toml").tables;
    assert_eq!(tables.summary[0].number("val_roll"), None);

    let tables = project.run("tiny.toml --set data.train=level.csv").tables;
    let test = &tables.tests[0];
    assert_eq!((test.number("roll"), tables.predictions[0].number("roll")), (None, None));
    assert!((test.error - (test.number("yaw").unwrap() + test.number("pitch").unwrap()) / 2.0).abs() < 1e-9);
    assert!(project.json("eval out/best.safetensors test.toml")["roll"].is_null());
}

#[test]
fn errors_and_losses_wrap() {
    let project = Project::tiny();
    for (name, yaw) in [("back", 179), ("behind", -179)] {
        write_heads(&project, name, "yaw,pitch", |number| {
            format!("{},0", if name == "back" && number % 4 == 0 { -yaw } else { yaw })
        });
        project.write(&format!("{name}.toml"), format!("format = 'csv'\nroot = '{name}.csv'\nmax_angle = 180"));
    }
    let sets = "--set data.train=back.toml --set data.test=behind.toml --set final.epochs=60 \
                --set space.layout=compact --set optimizer.budget=1";
    let tables = project.run(&format!("tiny.toml {sets}")).tables;
    assert!(tables.tests[0].number("yaw") < Some(60.0), "{:?}", tables.tests[0]);
    assert!(tables.epochs.last().unwrap().train_loss < 25.0);
    assert!(tables.predictions.iter().all(|row| row.number("yaw").unwrap().abs() <= 180.0));
}

#[test]
fn a_training_far_worse_than_a_constant_has_diverged() {
    let project = Project::tiny();
    assert_mentions(&project.fails("run tiny.toml --set train.learning_rate=0.5 --out out"), &["diverged"]);
    assert!(project.results("out").tables.trials.iter().all(|row| row.status == "diverged"));
    assert_mentions(&project.fails("run tiny.toml --set final.learning_rate=0.5 --out out"), &["final", "diverged"]);
    assert!(!project.path("out/best.safetensors").exists());
}

#[test]
fn a_limit_below_the_backbone_is_refused_while_planning() {
    let error = Project::tiny().fails("plan tiny.toml --set constraints.max_total_mb=1");
    assert_mentions(&error, &["resnet18", "layer2", "constraints.max_total_mb"]);
}
