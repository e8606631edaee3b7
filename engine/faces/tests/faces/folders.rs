use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use engine_faces::{Dataset, Portrait, Pose, Sample, groups_of, split_by_group, subset, write_biwi_layout};
use proptest::prelude::*;
use tempfile::tempdir;

use crate::{assert_close, assert_fails, assert_same_pose, open, read, seeded, write};

const W300_LP: &str = "format = '300w-lp'";

/// A MAT file of version 5 with matrices of doubles, each given by its name, its rows and its values.
fn mat_file(variables: &[(&str, u32, &[f64])]) -> Vec<u8> {
    let element = |kind: u32, data: &[u8]| {
        let mut bytes = [&kind.to_le_bytes(), &(data.len() as u32).to_le_bytes(), data].concat();
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        bytes
    };
    let mut file = format!("{:124}\0\x01IM", "MATLAB 5.0 MAT-file").into_bytes();
    for &(name, rows, values) in variables {
        let parts = [
            element(6, [6_u32, 0].map(u32::to_le_bytes).as_flattened()),
            element(5, [rows, values.len() as u32 / rows].map(u32::to_le_bytes).as_flattened()),
            element(1, name.as_bytes()),
            element(9, &Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()))),
        ];
        file.extend(element(14, &parts.concat()));
    }
    file
}

fn mat_label(yaw: f64) -> Vec<u8> {
    let pose = [10.0, yaw, 30.0, 0.0, 0.0, 0.0, 0.0].map(f64::to_radians);
    mat_file(&[("Pose_Para", 1, &pose), ("pt2d", 2, &[10.0, 20.0, -1.0, 452.0, 50.0, 70.0])])
}

fn write_300w_lp(folder: &Path) {
    for (name, yaw) in [("AFW/AFW_1_1_0", 20.0), ("AFW/AFW_2_1_0", 100.0), ("AFW_Flip/AFW_1_2_5", -20.0)] {
        write(folder.join(format!("{name}.mat")), mat_label(yaw));
        write(folder.join(format!("{name}.jpg")), "");
    }
}

fn groups<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> BTreeSet<&'a str> {
    samples.into_iter().map(|sample| sample.group.as_deref().unwrap()).collect()
}

fn face_box(sample: &Sample) -> [f32; 4] {
    sample.region.face_box().unwrap().into()
}

#[test]
fn mat_labels_give_angles_boxes_and_groups() {
    let folder = tempdir().unwrap();
    write_300w_lp(folder.path());
    write(folder.path().join("AFW/AFW_3_1_0.jpg"), "");
    write(folder.path().join("AFW/AFW_4_1_0.mat"), mat_label(0.0));
    let dataset = read(W300_LP, folder.path()).unwrap();
    assert_eq!(dataset.samples.len(), 2);
    assert_same_pose(dataset.samples[0].pose().unwrap(), Pose::new(20.0, 10.0, 30.0));
    assert_eq!(face_box(&dataset.samples[0]), [10.0, 20.0, 50.0, 70.0]);
    assert_eq!(groups(&dataset.samples), ["AFW_1"].into());
    let reasons = ["an angle is beyond 99 degrees", "the image has no label", "the label has no image"];
    assert_eq!(dataset.skipped_counts(), reasons.map(|reason| (reason, 1)).into());
}

#[test]
fn nesting_and_clutter_change_nothing() {
    let (clean, messy) = (tempdir().unwrap(), tempdir().unwrap());
    write_300w_lp(clean.path());
    write_300w_lp(&messy.path().join("300W_LP"));
    let clutter = ["AFW/._AFW_1_1_0.mat", "AFW/Thumbs.db", "Code/model.mat", "landmarks/AFW/AFW_1_1_0_pts.mat"];
    for name in clutter {
        write(messy.path().join("300W_LP").join(name), "clutter");
    }
    write(messy.path().join("__MACOSX/300W_LP/AFW/._AFW_1_1_0.jpg"), "clutter");
    let names = |root| Vec::from_iter(open(W300_LP, root).unwrap().files().iter().map(|file| file.name.clone()));
    assert_eq!(names(messy.path()), names(clean.path()));
    assert_eq!(read(W300_LP, messy.path()).unwrap(), read(W300_LP, clean.path()).unwrap());

    write_300w_lp(&messy.path().join("copy"));
    assert_fails(read(W300_LP, messy.path()), "make `root` name one of them");
}

#[test]
fn a_missing_dataset_says_where_it_was_sought_and_how_to_get_it() {
    let folder = tempdir().unwrap();
    for format in ["300w-lp", "aflw2000", "biwi", "pointing04"] {
        for root in [folder.path().to_owned(), folder.path().join("absent")] {
            assert_fails(read(&format!("format = '{format}'"), &root), root.to_str().unwrap());
            assert_fails(read(&format!("format = '{format}'"), &root), "--data-dir");
        }
    }
}

const TEXT_LABELS: [(&str, &str, &str); 3] = [
    ("biwi", "01/frame_00001_pose.txt", "1 0 0\n0 1 0\n0 0 1\n\n10 20 900\n"),
    ("biwi", "01/rgb.cal", "517 0 320\n0 517 240\n0 0 1\n\n0 0 0 0\n\n1 0 0\n0 1 0\n0 0 1\n\n0 0 0\n\n640 480\n"),
    ("pointing04", "Person01/person01101-60+90.txt", "a.jpg\n\nFace\n100\n80\n40\n60\n"),
];

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_damaged_mat_file_is_read_or_named(changes in prop::collection::vec((124_usize..344, any::<u8>()), 1..4)) {
        let (folder, mut label) = (tempdir().unwrap(), mat_label(0.0));
        for (at, byte) in changes {
            label[at] = byte;
        }
        write(folder.path().join("face.mat"), label);
        write(folder.path().join("face.JPG"), "");
        if let Err(error) = read("format = 'aflw2000'", folder.path()) {
            let message = format!("{error:#}");
            prop_assert!(message.contains("face."), "{}", message);
        }
    }

    #[test]
    fn mangled_text_labels_give_finite_ones_or_an_error(
        which in 0_usize..3,
        edits in prop::collection::vec((0_usize..60, "[ \r\n.e0-9é-]{0,3}|nan|inf|e99"), 1..4),
    ) {
        let (format, name, clean) = TEXT_LABELS[which];
        let (folder, mut text) = (tempdir().unwrap(), clean.to_owned());
        for (_, name, clean) in TEXT_LABELS.into_iter().filter(|label| label.0 == format) {
            write(folder.path().join(name), clean);
        }
        write(folder.path().join("01/frame_00001_rgb.png"), "");
        write(folder.path().join("Person01/person01101-60+90.jpg"), "");
        let file = format!("format = '{format}'");
        prop_assert_eq!(read(&file, folder.path()).unwrap().samples.len(), 1);

        for (at, insertion) in edits {
            text.insert_str(text.floor_char_boundary(at), &insertion);
        }
        write(folder.path().join(name), text);
        for sample in read(&file, folder.path()).unwrap_or_default().samples {
            prop_assert!(sample.pose().unwrap().largest_angle() <= 99.0 && sample.region.face_box().unwrap().is_valid());
        }
    }
}

#[test]
fn pointing04_takes_its_angles_from_the_names() {
    let folder = tempdir().unwrap();
    for name in ["Person01/person01101-60+90", "Person02/personne02246+0-15"] {
        write(folder.path().join(format!("{name}.jpg")), "");
        write(folder.path().join(format!("{name}.txt")), "\u{feff}a.jpg\r\n\r\nFace\r\n100\r\n80\r\n40\r\n60\r\n");
    }
    write(folder.path().join("Front/personne01146+0+0.jpg"), "");
    write(folder.path().join("README.txt"), "");
    let Dataset { samples, skipped } = read("format = 'pointing04'", folder.path()).unwrap();
    assert_eq!(skipped, []);
    assert_eq!(samples[0].pose().unwrap(), Pose { yaw: 90.0, pitch: -60.0, roll: None });
    assert_eq!(face_box(&samples[0]), [80.0, 50.0, 120.0, 110.0]);
    assert_eq!((samples[1].column("person"), samples[1].column("series")), (Some("02"), Some("2")));
    assert_eq!(read("format = 'pointing04'\nselect.series = 2", folder.path()).unwrap().samples, samples[1..]);
}

#[test]
fn rendered_persons_come_back_from_biwi_s_layout_and_repeated_ones_count_once() {
    let folder = tempdir().unwrap();
    write_biwi_layout(folder.path(), 7, 24, 2).unwrap();
    let source = open("format = 'biwi'", folder.path()).unwrap();
    let samples = source.read().unwrap().samples;
    assert_eq!((samples.len(), groups(&samples).len()), (48, 20));

    let (sample, portrait) = (&samples[41], Portrait { seed: 7, person: 2, index: 41 });
    assert_eq!((sample.column("sequence"), sample.column("person")), (Some("21"), Some("02")));
    assert_same_pose(sample.pose().unwrap(), portrait.label().0);
    assert_close(sample.region.face_box().unwrap().centre(), portrait.label().1.centre(), 1e-2);
    assert!(source.load(sample).unwrap() == portrait.render());

    fs::remove_file(folder.path().join("03/rgb.cal")).unwrap();
    assert_fails(read("format = 'biwi'", folder.path()), "03/rgb.cal is missing");
}

#[test]
fn a_value_out_of_range_is_refused() {
    assert_fails(read("format = 'synthetic'\npersons = 4000000000", Path::new("")), "must be from 1 to 1000000");
}

fn rendered() -> Vec<Sample> {
    read("format = 'synthetic'\npersons = 20\nimages_per_person = 3", Path::new("")).unwrap().samples
}

#[test]
fn a_split_keeps_groups_apart_whatever_their_order() {
    let mut samples = rendered();
    let sides = |samples: &[Sample], seed| {
        let split = split_by_group(&groups_of(samples).unwrap(), 0.3, seed).unwrap();
        assert_eq!(split.train.len() + split.validation.len(), samples.len());
        [split.train, split.validation].map(|side| BTreeSet::from_iter(side.iter().map(|&i| samples[i].group.clone())))
    };
    let [train, validation] = sides(&samples, 0);
    assert_eq!((train.len(), validation.len()), (14, 6));
    assert!(train.is_disjoint(&validation));
    assert_ne!(sides(&samples, 1)[1], validation);
    samples.reverse();
    assert_eq!(sides(&samples, 0)[1], validation);
    assert_fails(split_by_group(&["1"; 3], 0.3, 0), "all samples are in one group");
}

#[test]
fn a_split_of_unequal_groups_is_near_the_share_or_refused() {
    let groups =
        |sizes: &[usize]| Vec::from_iter(["a", "b", "c", "d"].iter().zip(sizes).flat_map(|(a, &n)| vec![*a; n]));
    for seed in 0..20 {
        for sizes in [[2, 2, 10, 22], [1, 1, 20, 20], [3, 3, 3, 30]] {
            let groups = groups(&sizes);
            let share = split_by_group(&groups, 0.3, seed).unwrap().validation.len() as f64 / groups.len() as f64;
            assert!((0.15..=0.6).contains(&share), "{share} of {sizes:?}");
        }
        assert_fails(split_by_group(&groups(&[2, 34]), 0.3, seed), "`a`, which has 0.06");
        assert_eq!(split_by_group(&groups(&[2, 34]), 0.06, seed).unwrap().validation, [0, 1]);
    }
}

#[test]
fn a_larger_subset_holds_a_smaller_one() {
    let samples = rendered();
    let (few, more) = (subset(&samples, 5, 0), subset(&samples, 20, 0));
    assert_eq!((few.len(), more.len(), subset(&samples, 1000, 0).len()), (5, 20, 60));
    assert!(few.iter().all(|index| more.contains(index)));
    assert_ne!(subset(&samples, 5, 1), few);
}

fn real(file: &str, folder: &str) -> Vec<Sample> {
    let data = PathBuf::from(std::env::var_os("ENGINE_DATA_DIR").expect("ENGINE_DATA_DIR is set"));
    read(file, &data.join(folder)).unwrap().samples
}

#[test]
#[ignore = "needs ENGINE_DATA_DIR"]
fn real_labels_have_their_known_values() {
    let face = real("format = 'aflw2000'", "AFLW2000").into_iter().find(|face| face.name == "image00002.jpg").unwrap();
    assert_same_pose(face.pose().unwrap(), Pose::new(1.044, -22.874, 4.909));
    assert_close(face_box(&face), [129.1, 179.4, 319.7, 376.9], 0.05);

    let frame = |file| real(file, "hpdb").into_iter().find(|frame| frame.name == "01/frame_00003_rgb.png").unwrap();
    assert_same_pose(frame("format = 'biwi'").pose().unwrap(), Pose::new(3.291, 7.6072, -1.5666));
    assert_same_pose(frame("format = 'biwi'\ncalibrated = true").pose().unwrap(), Pose::new(3.8516, 8.4595, -1.7421));
    assert_close(frame("format = 'biwi'").region.face_box().unwrap().centre(), [341.65, 274.63], 0.01);

    let pointing = real("format = 'pointing04'", "HeadPoseImageDatabase");
    assert_eq!((pointing.len(), groups(&pointing).len()), (2790, 15));
    assert_eq!(groups(&real("format = '300w-lp'", "300W_LP/AFW")).len(), 185);
}
