//! The error that a model expects of each answer.

use engine::results::Row;
use engine_faces::{Pose, RgbImage, render_head};
use engine_model::file::Model;
use engine_model::uncertainty::{self, Evidence, Observed};
use engine_model::{Device, Estimator, Precision};
use engine_nn::infer::Runner;
use engine_nn::network::{Builder, Op, Shape, Value};
use engine_nn::train::initial_model;
use engine_task::statistics::mean;
use engine_task::{Score, Task, random};
use rand::RngExt;

use crate::common::{Project, assert_mentions, computed};
use crate::tasks::{REGRESSION, squares};

const UNSURE: &str = "tiny.toml --set final.uncertainty=true";

#[test]
fn the_branch_learns_which_images_are_hard_and_takes_the_level_of_held_out_errors() {
    let mut builder = Builder::new(Shape::new(1, 1, 2));
    let copy = builder.map("copy", Value::INPUT, Op::Relu);
    let hidden = builder.map("hidden", copy, Op::Relu);
    let angles = builder.dense("angles", hidden, 3);
    let head = initial_model(&builder.finish(&[angles]), 0);
    let summarised = uncertainty::summarised(head.clone(), &head.network);
    let device = &Device::open("cpu").unwrap()[0];
    let run = |model, inputs: &[f32]| Runner::new(model, device, Precision::F32).unwrap().run(inputs).unwrap();

    // The first input decides the error, from 0.5 to 2.5 degrees on average. The second marks unusable images.
    let (mut random, hardness) = (random::stream(0, "errors"), Vec::from_iter((0..600).map(|at| at as f32 / 600.0)));
    let inputs = |second: f32| Vec::from_iter(hardness.iter().flat_map(|&first| [first, second]));
    let [summaries, answers] = run(&summarised, &inputs(0.0)).try_into().unwrap();
    let label = |(at, answer): (usize, &f32)| answer + (1.0 + 4.0 * hardness[at / 3]) * random.random_range(-1.0..1.0);
    let varied = Observed { summaries, labels: answers.iter().enumerate().map(label).collect() };
    let unusable = run(&summarised, &inputs(1.0)).remove(0);
    let held_out = Score { error: 3.0, parts: Vec::new() };
    let evidence = Evidence { validation: varied.clone(), varied, unusable, held_out };
    let learnt = uncertainty::learn(summarised.clone(), &Task::default(), &evidence, 0, device).unwrap();

    let [same, expected] = run(&learnt, &inputs(0.0)).try_into().unwrap();
    assert_eq!(same, answers);
    let mean_of = |values: &[f32]| mean(values.iter().map(|&value| value.into())).unwrap();
    let [easy, hard, all] = [&expected[..100], &expected[500..], &expected].map(mean_of);
    assert!((all - 3.0).abs() < 0.01 && hard > 1.8 * easy, "{easy}, {hard} and {all}");
    assert!(run(&learnt, &inputs(1.0))[1].iter().all(|&unusable| f64::from(unusable) > hard));
}

#[test]
fn every_kind_of_model_gets_one_without_a_change_to_its_answers() {
    let project = Project::tiny();
    let one = "--set optimizer.kind=list --set optimizer.genomes=['1111110000000']";
    for kind in [
        &format!("{one} --set backbone.projection=16"),
        &format!("{one} --set final.ensemble=2 --set final.tune_from=layer1"),
        "--set backbone.model=none --set space.widths=[8,8,8,8]",
    ] {
        let plain = project.run(&format!("tiny.toml {kind}")).tables;
        let results = project.run(&format!("{UNSURE} {kind}"));
        assert_eq!(computed(&results), ["features", "uncertainty", "test"].into(), "{kind}");
        let (test, winner) = (&results.tables.tests[0], &results.tables.summary[0]);
        assert_eq!((test.error, plain.tests[0].number("uncertainty")), (plain.tests[0].error, None), "{kind}");
        let added = [test.total_mb - plain.tests[0].total_mb, winner.total_mb - plain.summary[0].total_mb];
        assert!(added[0] > 0.0 && (added[0] - added[1]).abs() < 1e-9, "{kind}: {added:?}");
        let each = results.tables.predictions.iter().map(|row| row.number("uncertainty").unwrap());
        assert!((mean(each).unwrap() - test.number("uncertainty").unwrap()).abs() < 1e-9, "{kind}");
    }
}

#[test]
fn every_command_gives_the_same_uncertainty() {
    let project = Project::tiny();
    let test = project.run(&format!("{UNSURE} --jobs 1")).tables.tests.remove(0);
    project.ok(&format!("run {UNSURE} --jobs 2 --cache-dir other --out again"));
    assert_eq!(project.fingerprint("out"), project.fingerprint("again"));
    let expected = test.number("uncertainty").unwrap();
    assert_mentions(&project.read("out/tables/uncertainty.md"), &["Mean uncertainty", &format!("{expected:.2}")]);
    let again = project.json("eval out/best.safetensors test.toml");
    assert!((again["uncertainty"].as_f64().unwrap() / expected - 1.0).abs() < 0.02, "{again}");
    assert_mentions(&project.ok("eval out/best.safetensors test.toml --mirror"), &["uncertainty", "confident_mae"]);
    let description = project.json("describe out/best.safetensors");
    assert!(description["total_mb"] == test.total_mb && description["total_mflops"] == test.extra["total_mflops"]);
    assert!(description["has_uncertainty"] == true && description["ms"].as_f64() > Some(0.0));

    let crop = render_head(0, Pose::new(20.0, 0.0, 0.0), 64);
    crop.save(project.path("face.png")).unwrap();
    let of_file = |file: &str| Estimator::load(project.path(file)).unwrap().cropped_face(&crop).unwrap();
    let (face, predict) = (of_file("out/best.safetensors"), "predict out/best.safetensors face.png --cropped");
    let uncertainty = face.uncertainty.unwrap();
    assert_eq!(project.json(predict)["faces"][0]["uncertainty"].as_f64().unwrap() as f32, uncertainty);
    assert_mentions(&project.ok(predict), &[" uncertainty ", &format!(" {uncertainty:.1} ")]);
    assert_mentions(&project.ok(&format!("{predict} --csv")), &[",uncertainty", &format!(",{uncertainty}")]);

    project.ok("adapt out/best.safetensors test.toml --out adapted.safetensors");
    let adapted = of_file("adapted.safetensors");
    assert!(adapted.pose != face.pose && adapted.uncertainty == face.uncertainty);
}

#[test]
fn each_column_has_one_in_its_own_unit_and_a_blank_image_has_the_highest() {
    let project = squares();
    // The level comes from the trial, and is only close if that is about as long as the final training.
    let tables = project.run(&format!("squares.toml {REGRESSION} --set train.epochs=30")).tables;
    RgbImage::new(40, 40).save(project.path("black.png")).unwrap();
    let black = &project.json("predict out/best.safetensors black.png")["faces"][0]["uncertainty"];
    for column in ["x", "area"] {
        let each = || tables.predictions.iter().map(|row| row.number(&format!("uncertainty_{column}")).unwrap());
        let ratio = mean(each()).unwrap() / tables.tests[0].number(column).unwrap();
        assert!((0.5..2.0).contains(&ratio), "{column}: {ratio}");
        assert!(each().all(|usual| Some(usual) < black[column].as_f64()), "{column}: {black}");
    }
    assert!(Model::load(&project.path("out/best.safetensors")).unwrap().has_uncertainty());
    assert_mentions(&project.read("out/figures/uncertainty.svg"), &["Images left out"]);
}
