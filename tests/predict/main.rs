//! `engine predict` and `engine dataset`, through the binary.

#[path = "../common/mod.rs"]
mod common;

mod inputs;
mod streams;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use engine::predict::{FaceBox, Pose, Precision, RgbImage};
use engine_faces::{InputSettings, Normalize, render_head};
use engine_model::file::{Info, Model, TrainingData};
use engine_nn::backbone::random_weights;
use engine_nn::network::{Builder, Shape, Value};
use image::imageops;
use serde_json::Value as Json;

use crate::common::{Project, assert_mentions, failed, succeeded};

const PEER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/facenet_mtcnn.py");
const WHEEL: &str = "cache/detector/facenet_pytorch-2.6.0-py3-none-any.whl";

fn variable(name: &str) -> PathBuf {
    std::env::var_os(name).unwrap_or_else(|| panic!("{name} is not set")).into()
}

fn python(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    succeeded(Command::new(variable("ENGINE_TEST_PYTHON")).args(args).output().unwrap())
}

fn ffmpeg(project: &Project, arguments: &str) {
    succeeded(project.inside("ffmpeg").args(["-v", "error"]).args(arguments.split(' ')).output().unwrap());
}

/// The first of its images.
fn aflw2000(count: usize) -> Vec<PathBuf> {
    let files = fs::read_dir(variable("ENGINE_DATA_DIR").join("AFLW2000")).unwrap().map(|file| file.unwrap().path());
    let mut images = Vec::from_iter(files.filter(|path| path.extension().is_some_and(|ending| ending == "jpg")));
    images.sort();
    images.truncate(count);
    images
}

fn json_lines(text: &str) -> Vec<Json> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn faces(line: &Json) -> &[Json] {
    line["faces"].as_array().unwrap()
}

fn bounds(face: &Json) -> FaceBox {
    serde_json::from_value(face["box"].clone()).unwrap()
}

fn number(value: &Json) -> f64 {
    value.as_f64().unwrap()
}

/// A project with `model`, whose angles are a random linear function of the crop, so that any change of it shows.
fn project() -> Project {
    let dense = |input: Shape, outputs| {
        let mut builder = Builder::new(input);
        let output = builder.dense("dense", Value::INPUT, outputs);
        random_weights(builder.finish(&[output]), 0)
    };
    let info = Info {
        task: Default::default(),
        whole_images: false,
        input: InputSettings::default().resolve(32, Normalize::Imagenet).unwrap(),
        precision: Precision::F32,
        backbone: "linear".into(),
        layer: "dense".into(),
        genome: "linear".into(),
        trained_on: vec![TrainingData {
            dataset: "heads".into(),
            images: 1,
            rendered: true,
            has_roll: true,
            ..Default::default()
        }],
        teacher_learnt_from: Vec::new(),
        calibration: None,
        adapted_to: Vec::new(),
    };
    let project = Project::empty();
    let model = Model { backbone: dense(Shape::new(32, 32, 3), 8), head: dense(Shape::new(1, 1, 8), 3), info };
    model.save(&project.path("model")).unwrap();
    project
}

/// With the detector's weights in the cache, in a wheel as pip leaves it.
fn project_with_detector() -> Project {
    static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let scratch = Project::empty();
        python([Path::new(PEER), Path::new("--wheel"), &scratch.path("wheel")]);
        fs::read(scratch.path("wheel")).unwrap()
    });
    let project = project();
    project.write(WHEEL, &*BYTES);
    project
}

fn predict(project: &Project, arguments: &str) -> Vec<Json> {
    json_lines(&project.ok(&format!("predict model {arguments} --json")))
}

fn save(project: &Project, name: &str, image: &RgbImage) {
    project.write(name, "");
    image.save(project.path(name)).unwrap();
}

/// Rendered heads on grey, each given by its side and its top left corner.
fn scene(width: u32, height: u32, heads: &[(u32, i64, i64)]) -> RgbImage {
    let mut image = RgbImage::from_pixel(width, height, [230; 3].into());
    for (person, &(side, x, y)) in (3..).zip(heads) {
        imageops::replace(&mut image, &render_head(person, Pose::new(15.0, 0.0, 5.0), side), x, y);
    }
    image
}

#[test]
fn a_dataset_lists_as_a_table_that_reads_back_the_same() {
    let project = project();
    project.write("heads.toml", "format = 'synthetic'\npersons = 3\nimages_per_person = 2");
    project.write("tables/heads.csv", project.ok("dataset heads.toml --csv --images heads --preview sheet.png"));
    assert_eq!(image::image_dimensions(project.path("sheet.png")).unwrap(), (6 * 164 + 4, 168));

    let [rendered, listed] = ["heads.toml", "tables/heads.csv"].map(|file| project.json(&format!("dataset {file}")));
    assert_eq!((&listed["n"], &listed["groups"]), (&6.into(), &3.into()));
    assert_eq!(listed["roll"], rendered["roll"]);
    let error = |file| project.json(&format!("eval model {file}"))["mae"].clone();
    assert_eq!(error("tables/heads.csv"), error("heads.toml"));
    assert!(project.ok("dataset heads.toml --set max_angle=40").contains("an angle is beyond 40 degrees (0"));
}

#[test]
fn a_bad_file_is_reported_and_the_rest_are_done() {
    let project = project();
    for name in ["in/a.JPG", "in/deeper/c.webp"] {
        save(&project, name, &scene(64, 64, &[(64, 0, 0)]));
    }
    for name in ["in/b.png", "in/d.heic", "in/notes.txt", "in/._a.JPG"] {
        project.write(name, "not an image");
    }
    let output = project.command("predict model in absent.jpg --cropped --json").output().unwrap();
    let lines = json_lines(&String::from_utf8_lossy(&output.stdout));
    assert_eq!(Vec::from_iter(lines.iter().map(|line| &line["source"])), ["in/a.JPG", "in/deeper/c.webp"]);
    assert_mentions(&failed(output), &["in/b.png", "in/d.heic", "absent.jpg", "3 of 5 inputs", "rendered heads"]);
}

#[test]
fn a_drawing_replaces_neither_an_input_nor_another_drawing() {
    let project = project();
    let image = scene(64, 64, &[(64, 0, 0)]);
    for name in ["one/me.png", "two/me.png"] {
        save(&project, name, &image);
    }
    project.ok("predict model one two --cropped --draw one");
    let is_plain = |name| image::open(project.path(name)).unwrap().into_rgb8() == image;
    assert_eq!(["one/me.png", "one/me-2.png", "one/me-3.png"].map(is_plain), [true, false, false]);

    // The user's photos in the folder stay and are read, and the earlier drawings are not.
    project.ok("predict model two --cropped --draw one");
    assert!(is_plain("one/me.png"));
    let lines = predict(&project, ". --cropped --draw one");
    assert_eq!(Vec::from_iter(lines.iter().map(|line| &line["source"])), ["./one/me.png", "./two/me.png"]);
}

#[test]
fn eval_gives_the_angles_that_predict_gave_for_crops() {
    let project = project();
    for person in 1..=3 {
        save(&project, &format!("crops/{person}.png"), &render_head(person, Pose::new(0.0, 0.0, 0.0), 80));
    }
    project.write("labels.csv", project.ok("predict model crops --cropped --csv"));
    for table in [project.read("labels.csv"), project.ok("predict model crops --cropped")] {
        assert!(["frame", "track", "time"].iter().all(|column| !table.contains(column)), "{table}");
    }
    let test = &project.json("eval model labels.csv --set unit=degrees");
    assert_eq!((number(&test["n"]), number(&test["mae"])), (3.0, 0.0));
}

#[test]
fn missing_tools_and_weights_come_with_a_hint() {
    let project = project();
    project.write("clip.mp4", "");
    let cases = [
        ("predict model me.jpg", "pip download --no-deps facenet-pytorch==2.6.0"),
        ("predict model me.jpg --detector model", "neither a folder nor a wheel"),
        ("predict model me.jpg --detector .", "it holds no pnet.pt"),
        ("predict model clip.mp4 --cropped", "video needs ffmpeg"),
    ];
    for (line, message) in cases {
        let output = project.command(line).env("PATH", project.path("no-tools")).env_remove("ENGINE_DETECTOR").output();
        assert_mentions(&failed(output.unwrap()), &[message]);
    }
}

#[test]
#[ignore = "needs ENGINE_TEST_PYTHON"]
fn weights_come_from_a_wheel_or_a_folder_and_damaged_ones_are_fetched_again() {
    let project = project_with_detector();
    save(&project, "me.png", &scene(200, 200, &[(200, 0, 0)]));
    let expected = predict(&project, "me.png");
    let mut wheel = fs::read(project.path(WHEEL)).unwrap();
    project.write("good.whl", &wheel);
    python(
        ["-m", "zipfile", "-e"].map(PathBuf::from).into_iter().chain([project.path(WHEEL), project.path("unpacked")]),
    );
    for weights in ["good.whl", "unpacked", "unpacked/facenet_pytorch/data"] {
        assert_eq!(predict(&project, &format!("me.png --detector {weights}")), expected);
    }

    wheel[100_000] ^= 1;
    project.write(WHEEL, wheel);
    assert_mentions(&project.fails(&format!("predict model me.png --detector {WHEEL}")), &["is damaged"]);
    let name = WHEEL.rsplit('/').next().unwrap();
    let pip = format!("#!/bin/sh\ngrep -q -e --hash=sha256: requirements.txt && cp ../../../good.whl {name}");
    project.write("tools/python3", pip);
    let setup = r#"chmod +x tools/python3; PATH="$PWD/tools:$PATH""#;
    let output = project.command_after(setup, "predict model me.png --json").output().unwrap();
    assert_eq!(json_lines(&succeeded(output)), expected);
}

#[test]
#[ignore = "needs ENGINE_TEST_PYTHON"]
fn every_face_is_found_and_the_table_is_a_dataset() {
    let project = project_with_detector();
    save(&project, "in/two.png", &scene(500, 300, &[(200, 200, 50), (140, -45, 20)]));
    save(&project, "in/large.jpg", &scene(3000, 2000, &[(600, 2000, 1000)]));
    save(&project, "in/none.png", &scene(200, 200, &[]));
    save(&project, "in/speck.png", &scene(3, 1, &[]));
    let lines = predict(&project, "in");
    assert_eq!(Vec::from_iter(lines.iter().map(|line| faces(line).len())), [1, 0, 0, 2]);
    assert!(bounds(&faces(&lines[0])[0]).iou(&FaceBox::around([2290.0, 1290.0], 260.0, 340.0)) > 0.6);
    assert!(bounds(&faces(&lines[3])[1]).x0 < 5.0, "the second face is at the edge");
    assert_eq!(predict(&project, "in --jobs 1"), lines);
    assert_eq!(predict(&project, "in/two.png")[0], lines[3]);

    project.write("labels.csv", project.ok("predict model in --csv"));
    let test = &project.json("eval model labels.csv --set unit=degrees");
    assert_eq!((number(&test["n"]), number(&test["mae"])), (3.0, 0.0));
}

#[test]
#[ignore = "needs ENGINE_TEST_PYTHON"]
fn a_table_without_boxes_gets_them_from_the_detector_and_counts_the_missed() {
    let project = project_with_detector();
    save(&project, "face.png", &scene(300, 300, &[(200, 50, 50)]));
    save(&project, "wall.png", &scene(300, 300, &[]));
    project.write("labels.csv", "image,yaw,pitch\nface.png,15,0\nwall.png,20,0");
    assert_eq!(project.json("dataset labels.csv")["skipped"][0]["name"], "wall.png");

    let test = &project.json("eval model labels.csv");
    assert_eq!((number(&test["n"]), number(&test["missed"])), (1.0, 1.0));
    let yaw = number(&faces(&predict(&project, "face.png")[0])[0]["yaw"]);
    assert!((number(&test["yaw"]) - (yaw - 15.0).abs()).abs() < 1e-4);
}

#[test]
#[ignore = "needs ENGINE_TEST_PYTHON and ffmpeg"]
fn faces_in_a_video_keep_their_numbers() {
    const FRAMES: usize = 14;
    /// The second face comes just after one search, and is noticed by the next.
    const ARRIVAL: usize = 6;
    let project = project_with_detector();
    for frame in 0..FRAMES {
        let heads = [(160, 10 + 6 * frame as i64, 60), (110, 270, 20)];
        let image = scene(400, 240, &heads[..if frame < ARRIVAL { 1 } else { 2 }]);
        save(&project, &format!("frames/{frame}.bmp"), &image);
    }
    // As in a phone's video, the frames are not evenly spaced.
    ffmpeg(&project, "-i frames/%d.bmp -vf setpts=N+N*N/9 -fps_mode passthrough file:-a:b.MP4");

    let lines = predict(&project, "./-a:b.MP4 --draw out");
    assert_eq!(lines.len(), FRAMES);
    for (frame, line) in lines.iter().enumerate() {
        let tracks = Vec::from_iter(faces(line).iter().map(|face| number(&face["track"])));
        assert_eq!(
            (&line["frame"], &tracks[..]),
            (&frame.into(), &[1.0, 2.0][..if frame < ARRIVAL + 4 { 1 } else { 2 }])
        );
    }
    assert_eq!(predict(&project, "./-a:b.MP4 --jobs 1"), lines);
    assert_eq!(predict(&project, "out --cropped").len(), FRAMES);

    let jitter = |lines: &[Json]| {
        let yaws = Vec::from_iter(lines.iter().map(|line| number(&faces(line)[0]["yaw"])));
        yaws.windows(2).map(|pair| (pair[1] - pair[0]).abs()).sum::<f64>()
    };
    assert!(jitter(&predict(&project, "./-a:b.MP4 --smooth 0.8")) < jitter(&lines) / 2.0);

    assert_mentions(&project.fails("predict model frames --smooth"), &["--smooth is for videos"]);
    project.write("broken.mp4", "not a video");
    assert_mentions(&project.fails("predict model broken.mp4"), &["broken.mp4", "ffmpeg failed"]);
}

#[test]
#[ignore = "needs ENGINE_TEST_PYTHON and ENGINE_DATA_DIR"]
fn the_detector_agrees_with_facenet_pytorch() {
    let images = aflw2000(60);
    let expected = json_lines(&python(
        [PEER, "--threads=1"].map(Path::new).into_iter().chain(images.iter().map(PathBuf::as_path)),
    ));
    let project = project_with_detector();
    let output = project.command("predict model --json").args(&images).output().unwrap();

    let (mut total, mut agreeing) = (0, 0);
    for (expected, found) in expected.iter().zip(json_lines(&succeeded(output))) {
        for face in faces(expected) {
            let nose = |face: &Json| number(&face["landmarks"][2][0]);
            let is_same = |own: &Json| bounds(own).iou(&bounds(face)) > 0.95 && (nose(own) - nose(face)).abs() < 2.0;
            total += 1;
            agreeing += usize::from(faces(&found).iter().any(is_same));
        }
    }
    assert!(total >= 55 && agreeing * 100 >= total * 98, "{agreeing} of {total}");
}

#[test]
#[ignore = "needs ENGINE_DATA_DIR"]
fn the_published_datasets_have_their_known_means() {
    let known = [
        ("300w-lp", 5207, [-5.226, -6.970, -0.681], [50.456, 11.157, 8.372]),
        ("aflw2000", 979, [0.879, -5.617, -0.397], [26.576, 14.142, 13.559]),
    ];
    for (name, n, means, absolute_means) in known {
        let file = format!("{}/datasets/{name}.toml", env!("CARGO_MANIFEST_DIR"));
        let project = project();
        let mut command = project.command("dataset --json");
        command.arg(file).env("ENGINE_DATA_DIR", variable("ENGINE_DATA_DIR").canonicalize().unwrap());
        let summary = &json_lines(&succeeded(command.output().unwrap()))[0];
        assert_eq!(summary["n"], n);
        for (index, angle) in ["yaw", "pitch", "roll"].into_iter().enumerate() {
            assert!((number(&summary[angle]["mean"]) - means[index]).abs() < 1e-3, "{summary}");
            assert!((number(&summary[angle]["mean_absolute"]) - absolute_means[index]).abs() < 1e-3, "{summary}");
        }
    }
}
