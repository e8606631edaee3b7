//! Has ffmpeg decode a video: the pixels come on its output, and each frame's time and size in its log.

use std::io::{self, Read};
use std::path::Path;
use std::process::Stdio;
use std::sync::mpsc;

use anyhow::{Context, Result, ensure};
use engine_faces::{MAX_PIXELS, RgbImage};

use super::queue::Queue;
use crate::ffmpeg::{self, Process};

/// Square pixels, times in microseconds, and a line in the log for each frame.
const FILTERS: &str = "scale=round(iw*sar):ih,format=rgb24,settb=AVTB,showinfo=checksum=0";
/// An address that sends nothing for this many microseconds has failed.
const SILENCE: &str = "15000000";

pub(super) enum Origin<'a> {
    File(&'a Path),
    Pipe(Box<dyn Read + Send>),
    Camera(&'a Path),
    Address(&'a Path),
}

/// Starts to fill the queue.
pub(super) fn start(origin: Origin, queue: &Queue) -> Result<Process> {
    let mut command = ffmpeg::command();
    if !matches!(origin, Origin::File(_)) {
        // By default ffmpeg studies a stream for seconds, and holds back one frame for each of its threads.
        command.args(["-analyzeduration", "100000", "-fpsprobesize", "0", "-thread_type", "slice"]);
    }
    match &origin {
        Origin::File(path) => command.args(ffmpeg::file_input(path)),
        Origin::Pipe(_) => command.args(["-protocol_whitelist", "pipe", "-i", "pipe:0"]).stdin(Stdio::piped()),
        Origin::Camera(device) => command.args(["-f", "v4l2", "-i"]).arg(std::path::absolute(device)?),
        Origin::Address(address) => {
            let is_rtsp = address.to_string_lossy().starts_with("rtsp");
            command.args([if is_rtsp { "-timeout" } else { "-rw_timeout" }, SILENCE, "-i"]).arg(address)
        }
    };
    // No frame is dropped, repeated or scaled to the first one's size, even if two have the same time.
    command.args(["-map", "0:V:0", "-vf", FILTERS, "-fps_mode", "passthrough", "-autoscale", "0"]);
    command.args(["-map_metadata", "-1", "-map_chapters", "-1"]);
    command.args(["-threads", "1", "-flush_packets", "1", "-f", "rawvideo", "pipe:1"]).stdout(Stdio::piped());

    let (sender, headers) = mpsc::channel();
    // Until the filters start, the log quotes the file's own text.
    let mut has_started = false;
    let mut ffmpeg = Process::start(&mut command, move |line| {
        has_started |= line.contains("config in time_base");
        if let Some(header) = parse_header(line).filter(|_| has_started) {
            // This fails only when nobody wants more frames.
            let _ = sender.send(header);
        }
    })?;
    if let (Origin::Pipe(mut source), Some(mut sink)) = (origin, ffmpeg.child.stdin.take()) {
        // However the copy ends, ffmpeg then sees the end of its input, and says what is missing.
        std::thread::spawn(move || io::copy(&mut source, &mut sink));
    }
    let mut pixels = ffmpeg.child.stdout.take().context("ffmpeg has no output")?;
    queue.fill(move |push| {
        let mut time = 0.0;
        for (microseconds, [width, height]) in headers {
            let is_small = u64::from(width) * u64::from(height) <= MAX_PIXELS;
            ensure!(is_small, "its frames of {width} x {height} pixels are too large");
            let mut image = RgbImage::new(width, height);
            if pixels.read_exact(&mut image).is_err() {
                // ffmpeg has stopped, and its status says why.
                break;
            }
            time = microseconds.map_or(time, |microseconds| microseconds as f64 / 1e6);
            push(image, time)?;
        }
        Ok(())
    });
    Ok(ffmpeg)
}

/// The time and size in a line such as `n:   1 pts: 100000 pts_time:0.1 fmt:rgb24 sar:1/1 s:64x48 i:P`.
fn parse_header(line: &str) -> Option<(Option<i64>, [u32; 2])> {
    let field = |name: &str| line.split_once(name)?.1.split_whitespace().next();
    let (width, height) = field(" s:").filter(|_| field(" fmt:") == Some("rgb24"))?.split_once('x')?;
    Some((field(" pts:")?.parse().ok(), [width.parse().ok()?, height.parse().ok()?]))
}
