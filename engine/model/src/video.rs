//! Reads and writes video through an installed ffmpeg.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, sync_channel};

use anyhow::{Context, Result, anyhow, bail, ensure};
use engine_faces::{MAX_PIXELS, RgbImage, has_ending};

const ENDINGS: [&str; 15] =
    ["mp4", "m4v", "mov", "mkv", "webm", "avi", "wmv", "flv", "mpg", "mpeg", "mts", "ogv", "3gp", "gif", "y4m"];
/// Frames that are decoded ahead of their use.
const FRAMES_AHEAD: usize = 8;

pub fn is_video_name(path: &Path) -> bool {
    has_ending(path, &ENDINGS)
}

/// Every frame of a video, upright.
pub struct VideoReader {
    ffmpeg: Process,
    frames: Receiver<Result<RgbImage>>,
    has_frames: bool,
}

impl VideoReader {
    pub fn open(path: &Path) -> Result<Self> {
        let mut command = reading("ffmpeg", path);
        // Timing the frames one second apart keeps ffmpeg from dropping or repeating any where the rate varies.
        command.args(["-map", "0:v:0", "-vf", "settb=1,setpts=N", "-r", "1"]);
        command.args(["-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe", "pipe:1"]);
        let mut ffmpeg = Process::start(&mut command)?;
        let mut stream = BufReader::new(ffmpeg.child.stdout.take().context("ffmpeg has no output")?);
        let (sender, frames) = sync_channel(FRAMES_AHEAD);
        std::thread::spawn(move || {
            std::iter::from_fn(|| read_ppm(&mut stream).transpose()).try_for_each(|frame| sender.send(frame))
        });
        Ok(Self { ffmpeg, frames, has_frames: false })
    }

    /// Up to `count` further frames, and none at the video's end.
    pub fn next_frames(&mut self, count: usize) -> Result<Vec<RgbImage>> {
        let frames: Vec<_> = self.frames.iter().take(count).collect::<Result<_>>()?;
        self.has_frames |= !frames.is_empty();
        Ok(frames)
    }

    /// After the last frame, fails unless the whole video could be read.
    pub fn finish(mut self) -> Result<()> {
        let complaint = self.ffmpeg.finish()?;
        ensure!(self.has_frames, "it has no frames");
        ensure!(complaint.is_empty(), "it is damaged, so frames may be missing or wrong: {complaint}");
        Ok(())
    }
}

/// A frame as ffmpeg writes it: the lines `P6`, `WIDTH HEIGHT` and `255`, then the pixels.
fn read_ppm(stream: &mut impl BufRead) -> Result<Option<RgbImage>> {
    let header: Vec<String> = stream.lines().take(3).collect::<Result<_, _>>()?;
    let Some((width, height)) = header.get(1).and_then(|size| size.split_once(' ')) else { return Ok(None) };
    let (width, height): (u32, u32) = (width.parse()?, height.parse()?);
    ensure!(
        u64::from(width) * u64::from(height) <= MAX_PIXELS,
        "its frames of {width} x {height} pixels are too large"
    );
    let mut frame = RgbImage::new(width, height);
    stream.read_exact(&mut frame).context("ffmpeg stopped in the middle of a frame")?;
    Ok(Some(frame))
}

/// Writes frames as an MP4 file without sound.
pub struct VideoWriter {
    ffmpeg: Process,
}

impl VideoWriter {
    /// The new video has the mean frame rate of the `original`.
    pub fn create(path: &Path, original: &Path) -> Result<Self> {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let mut command = Command::new("ffmpeg");
        command.args(["-v", "error", "-y", "-f", "ppm_pipe", "-framerate", &frame_rate(original)?, "-i", "pipe:0"]);
        // Players want 4:2:0, which needs even sides.
        command.args(["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p", "-preset", "veryfast"]);
        command.arg(as_file(path)).stdin(Stdio::piped());
        Ok(Self { ffmpeg: Process::start(&mut command)? })
    }

    pub fn write(&mut self, frame: &RgbImage) -> Result<()> {
        let stream = self.ffmpeg.child.stdin.as_mut().context("ffmpeg takes no more frames")?;
        let header = format!("P6\n{} {}\n255\n", frame.width(), frame.height());
        if stream.write_all(header.as_bytes()).and_then(|()| stream.write_all(frame)).is_err() {
            bail!("ffmpeg stopped early: {}", self.ffmpeg.finish()?);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.ffmpeg.finish().map(drop)
    }
}

/// As a fraction, such as `30000/1001`.
fn frame_rate(video: &Path) -> Result<String> {
    let mut command = reading("ffprobe", video);
    command.args(["-select_streams", "v:0", "-show_entries", "stream=avg_frame_rate", "-of", "default=nw=1:nk=1"]);
    let mut ffprobe = Process::start(&mut command)?;
    let answer = std::io::read_to_string(ffprobe.child.stdout.take().context("ffprobe has no output")?)?;
    ffprobe.finish()?;
    Ok(answer.lines().next().filter(|rate| !rate.starts_with('0')).unwrap_or("25").to_owned())
}

/// The tool may open files only, so a playlist that poses as a video cannot send it to the network.
fn reading(tool: &str, video: &Path) -> Command {
    let mut command = Command::new(tool);
    command.args(["-v", "error", "-protocol_whitelist", "file", "-i"]).arg(as_file(video));
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    command
}

/// Keeps ffmpeg from taking a name for an option or an address.
fn as_file(path: &Path) -> OsString {
    [Path::new("file:"), path].iter().map(|part| part.as_os_str()).collect()
}

/// A running tool, which is ended when this is dropped.
struct Process {
    child: Child,
    /// A file, since a pipe that nobody reads would fill up and stall the tool.
    log: File,
}

impl Process {
    fn start(command: &mut Command) -> Result<Self> {
        let log = tempfile::tempfile()?;
        let child = command.stderr(log.try_clone()?).spawn().map_err(|error| {
            let tool = command.get_program().display();
            anyhow!("cannot run {tool}: {error}\nhint: video needs ffmpeg on the PATH")
        })?;
        Ok(Self { child, log })
    }

    /// Waits for the tool to succeed, and gives the first error that it got past, if any.
    fn finish(&mut self) -> Result<String> {
        let status = self.child.wait()?;
        let mut log = Vec::new();
        self.log.rewind()?;
        (&self.log).take(1000).read_to_end(&mut log)?;
        let complaint = String::from_utf8_lossy(&log).lines().next().unwrap_or_default().to_owned();
        ensure!(status.success(), "ffmpeg failed: {complaint}");
        Ok(complaint)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the tool has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
