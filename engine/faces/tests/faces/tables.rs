use std::path::Path;

use anyhow::Result;
use engine_faces::{BoxKind, Dataset, Pose, Region, TableWriter, groups_of, split_by_group};
use proptest::prelude::*;
use tempfile::tempdir;

use crate::{assert_fails, assert_same_pose, read, seeded, write};

const CLEAN: &str = "image,yaw,pitch,roll,group,x0,y0,x1,y1\n\
                     my photos/é.jpg,10.5,-20,3,1,10,20,110,140.25\n\
                     b.PNG,-40,5.25,,2,,,,\n";

/// Reads a table that lies beside two images, with further `keys` in its dataset file.
fn table(keys: &str, bytes: impl AsRef<[u8]>) -> Result<Dataset> {
    let folder = tempdir()?;
    write(folder.path().join("my photos/é.jpg"), "");
    write(folder.path().join("b.PNG"), "");
    write(folder.path().join("labels.csv"), bytes);
    read(&format!("format = 'csv'\n{keys}"), &folder.path().join("labels.csv"))
}

#[test]
fn a_table_gives_poses_boxes_and_groups() {
    let dataset = table("", CLEAN).unwrap();
    let [first, second] = &dataset.samples[..] else { panic!("{dataset:?}") };
    assert_eq!((first.pose().unwrap(), first.group.as_deref()), (Pose::new(10.5, -20.0, 3.0), Some("1")));
    assert_eq!(first.region, Region::Face([10.0, 20.0, 110.0, 140.25].into(), BoxKind::Landmarks));
    assert_eq!((second.pose().unwrap().roll, second.region), (None, Region::Undetected(None)));
    assert!(dataset.needs_detector());
    assert!(!table("boxes = 'image'", CLEAN).unwrap().needs_detector());
}

#[test]
fn tables_as_people_save_them_read_as_the_clean_one() {
    let decimal_commas = CLEAN.replace(',', ";").replace(".5", ",5").replace(".25", ",25");
    let reversed = CLEAN.lines().map(|line| Vec::from_iter(line.rsplit(',')).join(",") + "\n").collect();
    let texts = [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n\n,,,,\n"),
        CLEAN.replace('\n', ",,\n"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " , "),
        CLEAN.replace('/', "\\"),
        CLEAN.replace("b.PNG", ".\\b.PNG"),
        CLEAN.replace("image,yaw", "Image,YAW"),
        CLEAN.replace("3,1,", "3°,1.0,").replace("-20", "−2e1"),
        CLEAN.replace("10.5", "\"10,5\"").replace("5.25", "\"5,25\"").replace("140.25", "\"140,25\""),
        format!("Head poses, June; by image\n\n{CLEAN}"),
        format!("sep=;\n{decimal_commas}"),
        decimal_commas,
        reversed,
    ];
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(table("", &bytes).unwrap(), table("", CLEAN).unwrap(), "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn a_faulty_or_ambiguous_table_is_refused_with_the_cause() {
    let cases = [
        (CLEAN.replace("-40", "left"), "line 3: yaw is `left`"),
        (CLEAN.replace('\n', "\r\n\r\n").replace("-40", "inf"), "line 5: yaw is `inf`"),
        (CLEAN.replace("10.5", "10,5"), "line 2 has 10 cells"),
        (CLEAN.replace(",,,,\n", "\n"), "line 3 has 5 cells"),
        (CLEAN.replace("110", "\"1,110\""), "decimals or thousands"),
        (CLEAN.replace("my photos", "\"my photos"), "line 2 has a quote that is not closed"),
        (CLEAN.replace("pitch", "tilt"), "no column `pitch`, only: image, yaw, tilt"),
        (CLEAN.replace("roll", "YAW"), "two columns `yaw`"),
        (CLEAN.replace("y1", "height"), "a box needs all four"),
        (CLEAN.replace("110", "5"), "line 2: the box"),
        ("image,yaw,pitch\nb.PNG,0.5,-0.2\nb.PNG,1.2,0.1".into(), "look like radians"),
        ("image,yaw,pitch\nc.jpg,10,20".into(), "c.jpg: there is no such file"),
        (String::new(), "it is empty"),
    ];
    for (text, message) in cases {
        assert_fails(table("", &text), message);
        assert_fails(table("", &text), "labels.csv");
    }
    assert_fails(table("", b"image,yaw,pitch\n\xe9.jpg,1,2"), "not UTF-8");
    assert_fails(table("unit = 'radians'", CLEAN), "look like degrees");
}

#[test]
fn rows_without_a_label_or_an_image_are_counted() {
    let dataset = table("", "image,yaw,pitch\nb.PNG,10,20\nb.PNG,30,40\nb.PNG,NaN,\nc.jpg,1,2\nd.mp4,1,2").unwrap();
    assert_eq!(Vec::from_iter(dataset.samples.iter().map(|sample| &sample.name)), ["b.PNG", "b.PNG#2"]);
    assert_eq!(dataset.skipped_counts().into_values().collect::<Vec<_>>(), [1, 1, 1]);
}

#[test]
fn keys_describe_another_convention() {
    let keys = "columns = { image = 'File', yaw = 'pan' }\nunit = 'radians'\nsigns.yaw = -1";
    let pose = table(keys, "file,pan,pitch,roll\nb.PNG,0.5,0.25,6.0").unwrap().samples[0].pose().unwrap();
    assert_same_pose(pose, Pose::new(-28.648, 14.324, -16.225));

    // With roll as the first factor, it is a turn of the image.
    let pose =
        table("order = 'roll-pitch-yaw'", "image,yaw,pitch,roll\nb.PNG,40,20,30").unwrap().samples[0].pose().unwrap();
    assert_same_pose(pose, Pose::new(40.0, 20.0, 0.0).turned(30.0));
}

const PEOPLE: &str = "image,yaw,pitch,Person\nb.PNG,10,0,01\nb.PNG,20,0,2\nmy photos/é.jpg,30,0,x\n";

#[test]
fn rows_are_selected_by_their_columns() {
    let yaws =
        |keys| Vec::from_iter(table(keys, PEOPLE).unwrap().samples.iter().map(|sample| sample.pose().unwrap().yaw));
    assert_eq!(yaws("select.person = [1, 'X']"), [10.0, 30.0]);
    assert_eq!(yaws("exclude.Person = '02'"), [10.0, 30.0]);
    assert_fails(table("select.persona = 1", PEOPLE), "not among: image, person");
    assert_fails(table("exclude.person = [1, 3]", PEOPLE), "no sample has the value 3");
}

#[test]
fn a_split_needs_groups_or_the_word_that_there_are_none() {
    let held_out = |keys| Ok(split_by_group(&groups_of(&table(keys, PEOPLE)?.samples)?, 0.3, 0)?.validation);
    assert_fails(held_out(""), "set `group`");
    assert_eq!(held_out("group = 'person'").unwrap().len(), 1);
    assert!(matches!(held_out("group = 'none'").unwrap()[..], [2]), "faces in one image stay together");
}

#[test]
fn a_written_table_reads_back_and_holds_no_formula() {
    let regions = [Region::Face([1.5, 2.0, 30.0, 40.0].into(), BoxKind::Detector), Region::WholeImage];
    let (mut bytes, pose) = (Vec::new(), Pose::new(-12.345_678, 0.1, 30.0));
    let mut writer = TableWriter::new(&mut bytes, &engine_task::Task::default().names(), &["note"]).unwrap();
    for region in &regions {
        writer.write(Path::new("b.PNG"), &engine_task::Label::Pose(pose), region, "a", &["=1+1"]).unwrap();
    }
    drop(writer);
    let samples = table("", bytes).unwrap().samples;
    assert_eq!(Vec::from_iter(samples.iter().map(|sample| sample.region)), regions);
    assert_eq!((samples[0].pose().unwrap(), samples[0].column("note")), (pose, Some("'=1+1")));
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_mangled_table_gives_finite_labels_or_an_error(
        edits in prop::collection::vec((0..CLEAN.len(), "[,;\t\"\r\n.e0-9é\u{feff}-]{0,3}"), 1..5),
    ) {
        let mut text = CLEAN.to_owned();
        for (at, insertion) in edits {
            text.insert_str(text.floor_char_boundary(at), &insertion);
        }
        for sample in table("", text).unwrap_or_default().samples {
            prop_assert!(sample.pose().unwrap().largest_angle() <= 99.0);
            prop_assert!(sample.region.face_box().is_none_or(|bounds| bounds.is_valid()));
        }
    }
}
