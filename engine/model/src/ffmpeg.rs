//! Runs an installed ffmpeg.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow, ensure};

/// What ffmpeg makes of a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    /// Also a damaged one, which is reported when it is read.
    Video,
    /// Such as sound or subtitles.
    Other,
    Unknown,
}

pub fn probe(path: &Path) -> Result<Content> {
    let mut command = Command::new("ffprobe");
    command.args(["-v", "error", "-select_streams", "V:0", "-of", "csv=p=0"]);
    command.args(["-show_entries", "stream=codec_type:format=format_name"]).args(file_input(path));
    let output = command.stdin(Stdio::null()).output().map_err(|error| cannot_run(&command, &error))?;
    let answer = String::from_utf8_lossy(&output.stdout);
    // A complaint in brackets comes from the reader of a format, and `tty` shows any text as a video.
    let is_damaged = !output.status.success() && output.stderr.starts_with(b"[");
    Ok(if is_damaged || (answer.contains("video") && !answer.lines().any(|line| line == "tty")) {
        Content::Video
    } else if output.status.success() {
        Content::Other
    } else {
        Content::Unknown
    })
}

/// The tool may open files only, so a playlist that poses as a video cannot send it to the network.
pub fn file_input(path: &Path) -> [OsString; 4] {
    ["-protocol_whitelist".into(), "file".into(), "-i".into(), as_file(path)]
}

/// Keeps ffmpeg from taking a name for an option or an address.
pub fn as_file(path: &Path) -> OsString {
    [Path::new("file:"), path].iter().map(|part| part.as_os_str()).collect()
}

fn cannot_run(command: &Command, error: &std::io::Error) -> anyhow::Error {
    anyhow!("cannot run {}: {error}\nhint: video needs ffmpeg on the PATH", command.get_program().display())
}

/// The command, with each line of its log marked by its level.
pub fn command() -> Command {
    let mut command = Command::new("ffmpeg");
    command.args(["-hide_banner", "-nostdin", "-nostats", "-loglevel", "repeat+level+info"]);
    command.env("AV_LOG_FORCE_NOCOLOR", "1").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    command
}

/// A running ffmpeg, which is ended when this is dropped.
pub struct Process {
    pub child: Child,
    /// Gives the log's first error.
    log: Option<JoinHandle<Option<String>>>,
}

impl Process {
    /// Shows each line of the log to `watch`.
    pub fn start(command: &mut Command, mut watch: impl FnMut(&str) + Send + 'static) -> Result<Self> {
        let mut child = command.spawn().map_err(|error| cannot_run(command, &error))?;
        let lines = BufReader::new(child.stderr.take().context("ffmpeg has no log")?).split(b'\n');
        let log = std::thread::spawn(move || {
            lines.map_while(Result::ok).fold(None, |first, line| {
                let line = String::from_utf8_lossy(&line);
                watch(&line);
                let error = ["[error] ", "[fatal] "].iter().find_map(|level| line.split_once(level));
                // Two frames may have the same time, which costs neither of them.
                let error = error.filter(|(_, message)| !message.contains("non monotonically increasing dts"));
                first.or_else(|| error.map(|(_, message)| format!("{message:.300}")))
            })
        });
        Ok(Self { child, log: Some(log) })
    }

    /// Waits for ffmpeg to succeed, and gives the first error that it got past, if any.
    pub fn finish(&mut self) -> Result<Option<String>> {
        let status = self.child.wait()?;
        let complaint = self.log.take().and_then(|log| log.join().ok()?);
        ensure!(status.success(), "ffmpeg failed: {}", complaint.unwrap_or(status.to_string()));
        Ok(complaint)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
