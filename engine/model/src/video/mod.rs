//! The frames of videos, animations, pipes, cameras and streams, and drawn copies of them.

mod decoder;
mod images;
mod pipe;
mod queue;
mod writer;

use std::fs::File;
use std::io::{BufReader, Cursor, Read};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use engine_faces::RgbImage;

use self::decoder::Origin;
use self::queue::Queue;
pub use self::writer::VideoWriter;
use crate::ffmpeg::Process;
use crate::inputs::{Input, InputKind};

/// A pipe that ends this soon after its first image held a photo, and not the first frame of a video.
const END_OF_PHOTO: Duration = Duration::from_millis(500);
/// These protocols may carry a file as well as a live stream.
const FILE_PROTOCOLS: [&str; 5] = ["http", "https", "tcp", "ftp", "file"];

/// An upright picture with square pixels. Its size may differ from that of the frame before.
pub struct Frame {
    pub image: RgbImage,
    /// From 0. Dropped frames count.
    pub number: usize,
    /// In seconds from the start.
    pub time: f64,
}

pub enum Opened {
    Photo(RgbImage),
    Video(Video),
}

/// Frames that are decoded ahead of their use. Those of a live source are dropped when they grow stale.
pub struct Video {
    queue: Queue,
    ffmpeg: Option<Process>,
    is_stream: bool,
    /// A copy of a pipe's content, for a format that cannot be read from front to back.
    _copy: Option<tempfile::TempPath>,
}

impl Video {
    /// Unless `live` says whether a pipe or an address is live, its protocol or the pace of its frames does.
    pub fn open(input: &Input, live: Option<bool>) -> Result<Opened> {
        let path = input.path.as_path();
        let video = match input.kind {
            InputKind::Video => Self::decode(Origin::File(path), Some(false)),
            InputKind::Camera => Self::decode(Origin::Camera(path), live.or(Some(true))),
            InputKind::Address => {
                let protocol = path.to_string_lossy().split(':').next().unwrap_or_default().to_lowercase();
                let is_live = (!FILE_PROTOCOLS.contains(&&*protocol)).then_some(true);
                Self::decode(Origin::Address(path), live.or(is_live))
            }
            InputKind::Photo | InputKind::Images | InputKind::Pipe => return Self::read(pipe::open(path)?, live),
        };
        video.map(Opened::Video)
    }

    fn decode(origin: Origin, live: Option<bool>) -> Result<Self> {
        let (queue, is_stream) = (Queue::new(live), !matches!(origin, Origin::File(_)));
        Ok(Self { ffmpeg: Some(decoder::start(origin, &queue)?), queue, is_stream, _copy: None })
    }

    /// Tells images from video by the first bytes.
    fn read(file: File, live: Option<bool>) -> Result<Opened> {
        let is_stream = !file.metadata()?.is_file();
        let live = if is_stream { live } else { Some(false) };
        let mut rest = BufReader::new(file);
        let mut head = images::head(&mut rest)?;
        ensure!(!head.is_empty(), "it is empty");
        if images::starts_image(&head) {
            // Images carry no times, so their pace says nothing.
            let (queue, is_live) = (Queue::new(live.or(Some(false))), live == Some(true));
            queue.fill(move |push| images::read(head, rest, is_live, push));
            return Ok(match queue.only_frame(is_stream.then_some(END_OF_PHOTO)) {
                Some(frame) => Opened::Photo(frame.image),
                None => Opened::Video(Self { queue, ffmpeg: None, is_stream, _copy: None }),
            });
        }
        let needs_seeking = pipe::has_index_at_end(&mut head, &mut rest)?;
        let mut whole = Cursor::new(head).chain(rest);
        if !needs_seeking {
            return Self::decode(Origin::Pipe(Box::new(whole)), live).map(Opened::Video);
        }
        let mut copy = tempfile::NamedTempFile::new()?;
        std::io::copy(&mut whole, &mut copy).context("cannot keep a temporary copy of it")?;
        let video = Self::decode(Origin::File(copy.path()), Some(false))?;
        Ok(Opened::Video(Self { _copy: Some(copy.into_temp_path()), ..video }))
    }

    /// Whether its frames were separate images, which may have nothing to do with each other.
    pub fn is_of_images(&self) -> bool {
        self.ffmpeg.is_none()
    }

    /// Up to `count` further frames, and none at the end. A stream gives those that it has, without waiting for more.
    pub fn next_frames(&mut self, count: usize) -> Vec<Frame> {
        self.queue.take(if self.is_stream { 1 } else { count }..=count)
    }

    /// After the last frame, fails unless the whole video could be read.
    pub fn finish(mut self) -> Result<()> {
        let frames = self.queue.outcome()?;
        let complaint = self.ffmpeg.as_mut().map_or(Ok(None), Process::finish)?;
        ensure!(frames > 0, "it has no frames");
        match complaint {
            // A live stream is joined in the middle, and loses packets.
            Some(complaint) if self.queue.is_live() => tracing::warn!("some frames were damaged: {complaint}"),
            Some(complaint) => anyhow::bail!("it is damaged, so frames may be missing or wrong: {complaint}"),
            None => {}
        }
        Ok(())
    }
}
