//! Pipes and addresses.

use std::io::{BufRead, BufReader, Lines, Write};
use std::net::TcpListener;
use std::process::{Child, ChildStdin, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use super::*;

/// Of video with frames of 16 x 16 pixels, 500 a second.
const HEADER: &[u8] = b"YUV4MPEG2 W16 H16 F500:1 Ip A1:1 Cmono\n";

fn frame() -> Vec<u8> {
    b"FRAME\n".iter().copied().chain(0..=255).collect()
}

struct Running {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    fn start(project: &Project, arguments: &str) -> (Self, ChildStdin) {
        let mut command = project.command(&format!("predict model {arguments} --cropped --json"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (input, lines) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
        (Self { child, lines }, input)
    }

    fn next(&mut self) -> Json {
        serde_json::from_str(&self.lines.next().unwrap().unwrap()).unwrap()
    }

    /// The remaining lines, and the log.
    fn finish(self) -> (Vec<Json>, String) {
        let lines = self.lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
        let output = self.child.wait_with_output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        succeeded(output);
        (lines, log)
    }
}

/// Each line's frame, time and faces.
fn contents(lines: &[Json]) -> Vec<[&Json; 3]> {
    lines.iter().map(|line| ["frame", "time", "faces"].map(|field| &line[field])).collect()
}

fn after(project: &Project, setup: &str, input: &str) -> Vec<Json> {
    let mut command = project.command_after(setup, &format!("predict model {input} --cropped --json"));
    json_lines(&succeeded(command.output().unwrap()))
}

#[test]
fn a_photo_from_standard_input_or_a_named_pipe_gives_what_its_file_does() {
    let project = project();
    for name in ["a.jpg", "a.png", "a.webp", "a.bmp", "a.ppm", "a.tif"] {
        save(&project, name, &scene(50, 40, &[(40, 0, 0)]));
        let expected = predict(&project, &format!("{name} --cropped"));
        let piped = after(&project, &format!("rm -f pipe; mkfifo pipe; {{ cat {name} > pipe & }}"), "pipe");
        assert_eq!(contents(&piped), contents(&expected), "{name}");
        assert_eq!(contents(&after(&project, &format!("exec < {name}"), "- --draw out")), contents(&expected));
    }
    assert!(project.path("out/stdin.png").exists());
    assert_mentions(&project.fails("predict model - --cropped"), &["cannot process -", "it is empty"]);
    assert_mentions(&project.fails("predict model a.jpg --cropped --live"), &["a file never drops"]);
}

#[test]
fn each_image_in_a_pipe_is_answered_before_the_next_is_sent() {
    let project = project();
    let (mut running, mut input) = Running::start(&project, "-");
    for (frame, name) in (0..).zip(["a.jpg", "b.png", "c.bmp", "d.webp", "e.jpg"]) {
        save(&project, name, &scene(40 + frame, 40, &[(40, 0, 0)]));
        input.write_all(&fs::read(project.path(name)).unwrap()).unwrap();
        let line = running.next();
        assert_eq!(line["frame"], frame);
        assert_eq!(line["faces"], predict(&project, &format!("{name} --cropped"))[0]["faces"]);
    }
    input.write_all(b"P6 # a comment\n2 2 255\n123456789012").unwrap();
    assert_eq!(running.next()["frame"], 5);
    input.write_all(&fs::read(project.path("a.jpg")).unwrap()[..300]).unwrap();
    drop(input);
    assert_mentions(&failed(running.child.wait_with_output().unwrap()), &["image 7", "cut short"]);
}

#[test]
#[ignore = "needs ffmpeg"]
fn a_piped_video_gives_what_its_file_does() {
    let project = project();
    // An MP4 has its index at the end, and this one is too long for ffmpeg to keep.
    ffmpeg(&project, "-f lavfi -i testsrc=s=160x120:r=25:d=1,noise=alls=80:allf=t -crf 10 a.mp4 a.ts a.mkv");
    for name in ["a.mp4", "a.ts", "a.mkv"] {
        let expected = predict(&project, &format!("{name} --cropped"));
        let piped = after(&project, &format!("rm -f pipe; mkfifo pipe; {{ cat {name} > pipe & }}; exec < pipe"), "-");
        assert_eq!((piped.len(), contents(&piped)), (25, contents(&expected)), "{name}");
    }
}

#[test]
#[ignore = "needs ffmpeg"]
fn a_live_pipe_is_answered_at_once_and_drops_what_is_stale() {
    let project = project();
    let (mut running, mut input) = Running::start(&project, "-");
    input.write_all(&[HEADER, &frame().repeat(100)].concat()).unwrap();
    (0..100).for_each(|frame| assert_eq!(running.next()["frame"], frame));

    let camera = std::thread::spawn(move || {
        let start = Instant::now();
        for number in 0..2500 {
            std::thread::sleep((start + Duration::from_millis(2 * number)).saturating_duration_since(Instant::now()));
            input.write_all(&frame()).unwrap();
        }
    });
    // A reader that falls asleep holds up the engine as a slow model would.
    while number(&running.next()["frame"]) < 1600.0 {}
    camera.join().unwrap();
    let (lines, log) = running.finish();
    let last = lines.last().unwrap();
    assert!(last["frame"] == 2599 && number(&last["dropped"]) > 100.0, "{last}");
    assert_mentions(&log, &[&format!("dropped {} of 2600 frames", last["dropped"])]);
}

#[test]
#[ignore = "needs ffmpeg"]
fn an_address_that_serves_a_file_loses_no_frame_unless_it_is_said_to_be_live() {
    let project = project();
    for live in ["", "--live"] {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = server.local_addr().unwrap();
        let (mut running, _) = Running::start(&project, &format!("tcp://me:secret@{address} {live}"));
        server.accept().unwrap().0.write_all(&[HEADER, &frame().repeat(2000)].concat()).unwrap();
        assert_eq!(running.next()["source"], format!("tcp://{address}"));
        std::thread::sleep(Duration::from_secs(1));
        let (lines, _) = running.finish();
        let dropped = number(&lines.last().unwrap()["dropped"]) as usize;
        assert_eq!((1 + lines.len() + dropped, dropped > 0), (2000, live == "--live"));
    }
}

#[test]
#[ignore = "needs ffmpeg"]
fn a_stream_of_a_hundred_thousand_frames_holds_its_memory_flat() {
    let project = project();
    let (mut running, mut input) = Running::start(&project, "- --live=false");
    let camera =
        std::thread::spawn(move || input.write_all(&[HEADER, &frame().repeat(100_000)].concat()).map(|()| input));
    let mut kilobytes_after = |frames: usize| -> usize {
        running.lines.nth(frames - 1).unwrap().unwrap();
        let status = fs::read_to_string(format!("/proc/{}/status", running.child.id())).unwrap();
        status.split("VmRSS:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    };
    let (early, late) = (kilobytes_after(10_000), kilobytes_after(90_000));
    assert!(late < early + 2000, "from {early} kB to {late} kB");
    drop(camera.join().unwrap().unwrap());
    assert!(running.finish().0.is_empty());
}
