//! Every frame of every file gets its row, or the file is named.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use image::codecs::gif::GifEncoder;
use image::{Delay, DynamicImage, Frame};

use super::*;

/// The width and height of a frame, which is the box of a ready-made crop.
fn size(line: &Json) -> [f32; 2] {
    let FaceBox { x1, y1, .. } = bounds(&faces(line)[0]);
    [x1, y1]
}

fn times(lines: &[Json]) -> Vec<f64> {
    lines.iter().map(|line| (number(&line["time"]) * 1000.0).round() / 1000.0).collect()
}

#[test]
fn images_are_known_by_their_content_and_what_is_skipped_is_counted() {
    let project = project();
    let image = DynamicImage::from(scene(64, 64, &[(64, 0, 0)]));
    for name in ["in/a.tif", "in/b.ppm", "in/c.png"] {
        save(&project, name, &image.to_rgb8());
    }
    image.to_luma8().save(project.path("in/d.pgm")).unwrap();
    fs::rename(project.path("in/c.png"), project.path("in/c")).unwrap();
    for name in ["in/labels.txt", "in/notes.txt"] {
        project.write(name, "some words, which are no video\n".repeat(100));
    }
    let output = project.command("predict model in --cropped --json").output().unwrap();
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["skipped 2 files", "in/labels.txt, in/notes.txt"]);
    let lines = json_lines(&succeeded(output));
    assert_eq!(Vec::from_iter(lines.iter().map(|line| &line["source"])), ["in/a.tif", "in/b.ppm", "in/c", "in/d.pgm"]);
    assert!(lines[1..3].iter().all(|line| line["faces"] == lines[0]["faces"] && line["frame"].is_null()));
}

#[test]
fn each_frame_of_an_animation_has_its_time_and_further_pages_are_named() {
    let project = project();
    let image = DynamicImage::from(scene(32, 32, &[(32, 0, 0)])).into_rgba8();
    let frames = [50, 200, 10].map(|ms| Frame::from_parts(image.clone(), 0, 0, Delay::from_numer_denom_ms(ms, 1)));
    GifEncoder::new(fs::File::create(project.path("a.gif")).unwrap()).encode_frames(frames).unwrap();
    assert_eq!(times(&predict(&project, "a.gif --cropped")), [0.0, 0.05, 0.25]);

    save(&project, "pages.tif", &scene(32, 32, &[]));
    let warnings = || project.command("predict model pages.tif --cropped").output().unwrap().stderr;
    assert!(!String::from_utf8_lossy(&warnings()).contains("pages.tif"));
    let mut bytes = fs::read(project.path("pages.tif")).unwrap();
    let page = u32::from_ne_bytes(bytes[4..8].try_into().unwrap()) as usize;
    let link = page + 2 + 12 * usize::from(u16::from_ne_bytes([bytes[page], bytes[page + 1]]));
    let (end, second) = (bytes.len() as u32, bytes[page..link + 4].to_vec());
    bytes[link..link + 4].copy_from_slice(&end.to_ne_bytes());
    project.write("pages.tif", [bytes, second].concat());
    assert_mentions(&String::from_utf8_lossy(&warnings()), &["pages.tif has several pages"]);
}

#[test]
fn all_is_drawn_when_nobody_reads_the_rows() {
    let project = project();
    let image = scene(32, 32, &[(32, 0, 0)]);
    (0..36).for_each(|number| save(&project, &format!("in/{number}.png"), &image));
    for (form, out) in [("", "table"), ("--csv", "csv"), ("--json", "json")] {
        let mut command = project.command(&format!("predict model in --cropped --jobs 1 --draw {out} {form}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        assert!(child.wait().unwrap().success());
        assert!((0..36).all(|number| project.path(&format!("{out}/{number}.png")).exists()));
    }
}

#[test]
#[ignore = "needs ffmpeg"]
fn frames_keep_their_size_shape_and_time() {
    let project = project();
    ffmpeg(&project, "-f lavfi -i testsrc=s=64x48:r=10:d=3 -deadline realtime a.webm");
    ffmpeg(&project, "-f lavfi -i testsrc=s=32x80:r=10:d=2 -deadline realtime b.webm");
    project.write("list.txt", "file a.webm\nfile b.webm");
    ffmpeg(&project, "-f concat -i list.txt -c copy both.webm");
    let lines = predict(&project, "both.webm --cropped --draw out");
    assert_eq!(Vec::from_iter(lines.iter().map(size)), [vec![[64.0, 48.0]; 30], vec![[32.0, 80.0]; 20]].concat());
    assert_eq!(times(&lines), Vec::from_iter((0..50).map(|tenths| f64::from(tenths) / 10.0)));
    assert_eq!(times(&predict(&project, "out/both.mp4 --cropped")), times(&lines));

    ffmpeg(&project, "-f lavfi -i testsrc=s=48x48:r=10:d=0.4 -vf setsar=4/3,setpts=N*N -fps_mode passthrough wide.mkv");
    let lines = predict(&project, "wide.mkv --cropped --draw out");
    assert_eq!((size(&lines[0]), times(&lines)), ([64.0, 48.0], vec![0.0, 0.1, 0.4, 0.9]));
    assert_eq!(times(&predict(&project, "out/wide.mp4 --cropped")), times(&lines));
    ffmpeg(&project, "-f lavfi -i testsrc=s=48x48:r=10:d=0.4 -vf setpts=floor(N/2) -fps_mode passthrough twice.mkv");
    assert_eq!(times(&predict(&project, "twice.mkv --cropped --draw out")), [0.0, 0.0, 0.1, 0.1]);
    assert!(project.ok("predict model wide.mkv --cropped --csv").ends_with(",0.9\n"));
    assert!(project.ok("predict model wide.mkv --cropped").ends_with(" 0.900  wide.mkv\n"));
}

#[test]
#[ignore = "needs ffmpeg"]
fn ffmpeg_decides_what_is_a_video() {
    let project = project();
    project.write("in/notes.txt", "some words, which are no video\n".repeat(100));
    let names = ["a.m2ts", "b.mxf", "c.h264", "d.mjpeg", "e.apng", "f.nut"].map(|name| format!("in/{name}"));
    let outputs = names.join(" ");
    ffmpeg(&project, &format!("-f lavfi -i testsrc=s=64x48:r=25:d=0.12 {outputs}"));
    ffmpeg(&project, "-f lavfi -i sine=d=0.1 in/sound.wav");
    let output = project.command("predict model in --cropped --json").output().unwrap();
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["skipped 2 files: neither image nor video"]);
    let lines = json_lines(&succeeded(output));
    assert_eq!(lines.len(), 3 * names.len());
    for (name, lines) in names.iter().zip(lines.chunks(3)) {
        assert_eq!((lines[2]["source"].as_str(), times(lines)), (Some(&**name), vec![0.0, 0.04, 0.08]));
    }
    project.write("in/cut.mp4", b"\0\0\0\x10ftypisom\0\0\0\0");
    assert_mentions(&project.fails("predict model in --cropped"), &["in/cut.mp4", "1 of 7 inputs"]);
}

#[test]
#[ignore = "needs ENGINE_TEST_PYTHON and ENGINE_DATA_DIR"]
fn a_face_that_fills_the_frame_is_found_where_it_is() {
    let project = project_with_detector();
    for path in aflw2000(40) {
        project.write(&format!("whole/{}", path.file_name().unwrap().display()), fs::read(&path).unwrap());
    }
    let mut expected = Vec::new();
    for line in predict(&project, "whole").iter().filter(|line| !faces(line).is_empty()) {
        let image = image::open(project.path(line["source"].as_str().unwrap())).unwrap().into_rgb8();
        let face = bounds(&faces(line)[0]);
        for share in [1.0, 0.8] {
            let side = share * face.longer_side();
            let FaceBox { x0, y0, .. } = FaceBox::around(face.centre(), side, side);
            let [x, y, side] = [x0, y0, side].map(|pixels| pixels as u32);
            save(
                &project,
                &format!("cut/{:03}.png", expected.len()),
                &imageops::crop_imm(&image, x, y, side, side).to_image(),
            );
            expected.push(FaceBox::from([
                face.x0 - x as f32,
                face.y0 - y as f32,
                face.x1 - x as f32,
                face.y1 - y as f32,
            ]));
        }
    }
    let lines = predict(&project, "cut");
    let is_found = |(line, face): &(&Json, &FaceBox)| matches!(faces(line), [only] if bounds(only).iou(face) > 0.6);
    let found = lines.iter().zip(&expected).filter(is_found).count();
    assert!(expected.len() >= 70 && found * 100 >= expected.len() * 85, "{found} of {}", expected.len());
}
