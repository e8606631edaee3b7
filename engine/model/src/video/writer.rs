//! Writes frames as an MP4 file without sound.

use std::io::Write;
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use engine_runtime::files::Draft;

use super::Frame;
use crate::ffmpeg::{self, Process};

const TICKS_PER_SECOND: u32 = 90_000;

/// The frames keep their times. They reach ffmpeg in an IVF stream, the simplest that has a time for each.
pub struct VideoWriter {
    ffmpeg: Process,
    draft: Draft,
    next_tick: u64,
}

impl VideoWriter {
    /// The video has the size of its `first` frame, into which frames of other sizes are fitted.
    pub fn create(draft: Draft, first: &Frame) -> Result<Self> {
        // Players want 4:2:0, which needs even sides.
        let [width, height] = [first.image.width(), first.image.height()].map(|side| side.next_multiple_of(2));
        let fit =
            format!("scale={width}:{height}:force_original_aspect_ratio=decrease,pad={width}:{height}:-1:-1,setsar=1");
        let mut command = ffmpeg::command();
        command.args(["-f", "ivf", "-c:v", "ppm", "-i", "pipe:0", "-vf", &fit, "-pix_fmt", "yuv420p"]);
        command.args(["-fps_mode", "passthrough", "-enc_time_base", &format!("1:{TICKS_PER_SECOND}")]);
        command.args(["-preset", "veryfast", "-f", "mp4", "-y"]).arg(ffmpeg::as_file(draft.temporary_path()));
        let mut writer = Self { ffmpeg: Process::start(command.stdin(Stdio::piped()), |_| {})?, draft, next_tick: 0 };
        let size = [width, height].map(|side| (side as u16).to_le_bytes());
        let rate_and_count = [TICKS_PER_SECOND, 1, 0, 0].map(u32::to_le_bytes);
        writer.send(&[b"DKIF\0\0\x20\0PPM ", size.as_flattened(), rate_and_count.as_flattened()])?;
        Ok(writer)
    }

    pub fn write(&mut self, Frame { image, time, .. }: &Frame) -> Result<()> {
        let tick = self.next_tick.max((time * f64::from(TICKS_PER_SECOND)).round() as u64);
        self.next_tick = tick + 1;
        let header = format!("P6\n{} {}\n255\n", image.width(), image.height());
        let length = (header.len() + image.len()) as u32;
        self.send(&[&length.to_le_bytes(), &tick.to_le_bytes(), header.as_bytes(), image])
    }

    fn send(&mut self, pieces: &[&[u8]]) -> Result<()> {
        let stream = self.ffmpeg.child.stdin.as_mut().context("ffmpeg takes no more frames")?;
        if pieces.iter().try_for_each(|piece| stream.write_all(piece)).is_err() {
            bail!("ffmpeg stopped early: {}", self.ffmpeg.finish()?.unwrap_or_default());
        }
        Ok(())
    }

    /// Gives the draft back, with the whole video in it.
    pub fn finish(mut self) -> Result<Draft> {
        if let Some(complaint) = self.ffmpeg.finish()? {
            bail!("ffmpeg could not write all of it: {complaint}");
        }
        Ok(self.draft)
    }
}
