//! Leaks and bad tables stop a run before any training.

use engine_faces::{Portrait, Pose, RgbImage, render_head};
use image::imageops::{self, FilterType};

use crate::common::{Project, assert_mentions};

const HEADER: &str = "image,yaw,pitch,roll,group,x0,y0,x1,y1\n";

fn portrait(person: u32, index: u32) -> RgbImage {
    Portrait { seed: 0, person, index }.render()
}

/// Saves the image, and gives its row.
fn row(project: &Project, name: &str, image: &RgbImage, group: &str) -> String {
    image.save(project.path(name)).unwrap();
    let [near, far] = [1, 3].map(|quarters| image.width() * quarters / 4);
    format!("{name},20,10,0,{group},{near},{near},{far},{far}\n")
}

/// With `own.toml`, which trains on persons 1 to 4 in `train.csv`, each with two images, and tests on `test.csv`.
fn project() -> Project {
    let project = Project::tiny();
    let rows = (2..10).map(|at| row(&project, &format!("{at}.bmp"), &portrait(at / 2, at), &(at / 2).to_string()));
    project.write("train.csv", HEADER.to_owned() + &*String::from_iter(rows));
    project.write("own.toml", "extends = 'tiny.toml'\ndata.train = 'train.csv'\ndata.test = 'test.csv'");
    project
}

#[test]
fn shared_persons_stop_a_run_unless_they_are_meant() {
    let project = project();
    let shared = row(&project, "other.bmp", &portrait(2, 50), "02");
    for header in [HEADER, &HEADER.replace("group", "Person")] {
        project.write("test.csv", format!("{header}{shared}"));
        assert_mentions(&project.fails("run own.toml"), &["test set", "`2` is also in train", "data.overlap"]);
    }
    let validated = "plan own.toml --set data.validation=test.csv --set data.test=test.toml";
    assert_mentions(&project.fails(validated), &["validation set", "1 group"]);
    assert!(project.cached("features").is_empty());
    project.ok("plan own.toml --set data.overlap=groups");

    project.write("again.toml", "extends = 'train.toml'\nimages_per_person = 1\nseed = 1");
    project.ok("plan tiny.toml --set data.test=again.toml");
    project.write("photos.toml", "format = 'csv'\nroot = 'test.csv'\ngroup = 'none'");
    project.ok("plan own.toml --set data.test=photos.toml");
}

#[test]
fn resaved_resized_and_mirrored_copies_stop_a_run() {
    let project = project();
    let image = portrait(3, 6);
    let small = imageops::resize(&image, 80, 80, FilterType::Triangle);
    for (name, copy) in [("a.jpg", &image), ("b.png", &imageops::flip_horizontal(&image)), ("c.jpg", &small)] {
        project.write("test.csv", HEADER.to_owned() + &*row(&project, name, copy, "new"));
        let error = project.fails("run own.toml --set data.overlap=groups");
        assert_mentions(&error, &[&format!("{name} is a copy of 6.bmp of train"), "hint:"]);
    }
    assert!(project.cached("features").is_empty());
    project.ok("plan own.toml --set data.overlap=frames");

    project.write("test.csv", HEADER.to_owned() + &*row(&project, "saved.jpg", &portrait(3, 1), "new"));
    assert_mentions(&project.fails("plan tiny.toml --set data.test=test.csv"), &["is a copy of 03/001.png"]);
}

#[test]
fn copies_stay_on_one_side_of_a_split() {
    let project = project();
    let copies = [(1, 2, "2"), (3, 6, "4")].map(|(person, index, group)| {
        row(&project, &format!("copy{index}.jpg"), &imageops::flip_horizontal(&portrait(person, index)), group)
    });
    project.write("train.csv", project.read("train.csv") + &*copies.concat());
    // One of the four groups would have 2 or 3 images. Two that share an image have 5.
    let results = project.run("own.toml --set data.test=test.toml --set optimizer.budget=1");
    assert_eq!(results.manifest.runs[0].train_images, 5);
}

#[test]
fn a_split_far_from_its_share_is_refused() {
    let project = project();
    let rows = project.read("train.csv").replace(",0,2,", ",0,3,").replace(",0,4,", ",0,3,");
    project.write("train.csv", rows.replacen(",0,1,", ",0,3,", 1));
    let error = project.fails("run own.toml --set data.test=test.toml --set data.seed=1");
    assert_mentions(&error, &["train.csv", "about 0.3 of the 8 images", "`1`, which has 0.12", "hint:"]);
}

#[test]
fn short_rows_and_boxes_that_are_no_corners_in_pixels_are_refused() {
    let project = project();
    project.write("short.csv", "#;image;yaw;pitch;roll\n2.bmp;30;-10;5");
    for sets in ["", "--set columns.image='#'"] {
        assert_mentions(&project.fails(&format!("dataset short.csv {sets}")), &["short.csv", "line 2 has 4 cells"]);
    }
    let clean = project.read("train.csv");
    let cases = [
        ("25,25,75,75", "box_unit = \"percent\"", Some("percent")),
        ("0.25,0.25,0.75,0.75", "line 2: the box", Some("fraction")),
        ("250,250,750,750", "outside its image of 192 x 192", None),
        ("110,20,120,120", "a width and a height", None),
    ];
    let expected = project.ok("dataset train.csv --csv");
    for (corners, message, unit) in cases {
        project.write("train.csv", clean.replace("48,48,144,144", corners));
        assert_mentions(&project.fails("run own.toml --set data.test=test.toml"), &["train.csv", message, "hint:"]);
        if let Some(unit) = unit {
            assert_eq!(project.ok(&format!("dataset train.csv --csv --set box_unit={unit}")), expected);
        }
    }
    project.write("train.csv", clean.replace("48,48,144,144", "25,25,75,75"));
    project.ok("dataset train.csv --set box_unit=pixels");
}

#[test]
fn neighbouring_frames_are_not_support_and_query() {
    let project = Project::tiny();
    let frame = |number: u32| {
        let image = render_head(number / 10, Pose::new(9.0 * (number % 10) as f32, 0.0, 0.0), 64);
        row(&project, &format!("{}.bmp", number + 5), &image, &(number / 10).to_string())
    };
    project.write("video.csv", HEADER.to_owned() + &*String::from_iter((0..30).rev().map(frame)));
    let tiny = crate::common::TINY;
    let shared = &tiny[tiny.find("[input]").unwrap()..tiny.find("[space]").unwrap()];
    project.write("few.toml", format!("data.train = 'video.csv'\n{shared}"));

    // Nine of a person's ten frames leave no query that is not the neighbour of one of them.
    assert_mentions(&project.fails("plan few.toml --set few_shot.shots=9"), &["9 images for support and 0 for"]);
    project.ok("plan few.toml --set few_shot.shots=8");
    project.ok("plan few.toml --set few_shot.shots=9 --set data.overlap=frames");

    let copy = row(&project, "copy.jpg", &render_head(0, Pose::new(0.0, 0.0, 0.0), 64), "1");
    project.write("video.csv", project.read("video.csv") + &*copy);
    assert_mentions(&project.fails("plan few.toml --set few_shot.shots=1"), &["copy.jpg is a copy of 5.bmp"]);
}
