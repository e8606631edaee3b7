//! Images that follow each other in a file or a pipe, and the frames of animated ones.

use std::io::{self, BufRead, Cursor, Read};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use engine_faces::{MAX_PIXELS, animation_frames, decode_image};
use image::ImageFormat;

use super::queue::Push;

/// Enough to tell the formats apart.
const HEAD_BYTES: u64 = 12;
const MAX_IMAGE_BYTES: u64 = MAX_PIXELS * 8;
/// What ffmpeg, too, assumes of frames that have no times.
const FRAMES_PER_SECOND: f64 = 25.0;

pub(super) fn head(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    stream.take(HEAD_BYTES).read_to_end(&mut head).map(|_| head)
}

pub(super) fn starts_image(head: &[u8]) -> bool {
    image::guess_format(head).is_ok_and(|format| format.reading_enabled())
}

/// Passes on each image as soon as its last byte is there. Those of a live source have the time of their arrival.
pub(super) fn read(mut start: Vec<u8>, mut stream: impl BufRead, is_live: bool, push: Push) -> Result<()> {
    let (started, mut time) = (Instant::now(), 0.0);
    for number in 1.. {
        let format = image::guess_format(&start)?;
        let mut copy =
            Recorder { stream: Cursor::new(start).chain(&mut stream).take(MAX_IMAGE_BYTES), bytes: Vec::new() };
        let mut pass_on = |image, seconds| {
            let shown = if is_live { started.elapsed().as_secs_f64() } else { time };
            time += seconds;
            push(image, shown)
        };
        let mut decode = || {
            copy.read_image(format)?;
            match animation_frames(Cursor::new(&copy.bytes))? {
                Some(mut frames) => frames.try_for_each(|frame| frame.and_then(|(image, shown)| pass_on(image, shown))),
                None => pass_on(decode_image(Cursor::new(&copy.bytes))?, 1.0 / FRAMES_PER_SECOND),
            }
        };
        decode().with_context(|| format!("cannot read image {number}"))?;

        // A phone appends a depth map or a preview to its JPEG, and announces that in an MPF segment.
        let has_appendix = format == ImageFormat::Jpeg && copy.bytes.windows(4).take(1 << 18).any(|at| at == b"MPF\0");
        while stream.fill_buf()?.first().is_some_and(|byte| b"\0\r\n ".contains(byte)) {
            stream.consume(1);
        }
        start = head(&mut stream)?;
        if has_appendix || !starts_image(&start) {
            break;
        }
    }
    let left = start.len() as u64 + io::copy(&mut stream, &mut io::sink())?;
    if left > 0 {
        tracing::warn!("{left} bytes after the last image were not read as images");
    }
    Ok(())
}

/// Keeps what it reads.
struct Recorder<R> {
    stream: R,
    bytes: Vec<u8>,
}

impl<R: BufRead> Recorder<R> {
    /// Reads to the end of one image and no further, where the format says where that is.
    fn read_image(&mut self, format: ImageFormat) -> Result<()> {
        match format {
            ImageFormat::Jpeg => self.read_jpeg(),
            ImageFormat::Png => {
                self.skip(8)?;
                loop {
                    let (length, kind) = (u32::from_be_bytes(self.next()?), self.next()?);
                    self.skip(u64::from(length) + 4)?;
                    if kind == *b"IEND" {
                        return Ok(());
                    }
                }
            }
            ImageFormat::Bmp => {
                self.skip(2)?;
                let length = u32::from_le_bytes(self.next()?);
                self.skip(length.saturating_sub(6).into())
            }
            ImageFormat::WebP => {
                self.skip(4)?;
                let length = u32::from_le_bytes(self.next()?);
                self.skip(length.into())
            }
            ImageFormat::Pnm if matches!(self.stream.fill_buf()?, [b'P', b'5' | b'6', ..]) => {
                let channels = if self.next()? == *b"P6" { 3 } else { 1 };
                let [width, height, white] = [self.pnm_number()?, self.pnm_number()?, self.pnm_number()?];
                self.skip(width.saturating_mul(height).saturating_mul(if white > 255 {
                    2 * channels
                } else {
                    channels
                }))
            }
            _ => Ok(self.stream.read_to_end(&mut self.bytes).map(drop)?),
        }
    }

    fn read_jpeg(&mut self) -> Result<()> {
        const END_OF_IMAGE: u8 = 0xD9;
        loop {
            self.stream.read_until(0xFF, &mut self.bytes)?;
            let mut marker = 0xFF;
            while marker == 0xFF {
                [marker] = self.next()?;
            }
            match marker {
                END_OF_IMAGE => return Ok(()),
                // A byte of the picture's data, or a marker without a segment.
                0x00 | 0x01 | 0xD0..=0xD8 => {}
                _ => {
                    let length = u16::from_be_bytes(self.next()?);
                    self.skip(length.saturating_sub(2).into())?;
                }
            }
        }
    }

    /// Also reads the one space that ends the number.
    fn pnm_number(&mut self) -> Result<u64> {
        let mut number = None::<u64>;
        loop {
            match (self.next()?, number) {
                ([digit @ b'0'..=b'9'], _) => {
                    number = Some(number.unwrap_or(0).saturating_mul(10).saturating_add((digit - b'0').into()));
                }
                (_, Some(number)) => return Ok(number),
                ([b'#'], None) => drop(self.stream.read_until(b'\n', &mut self.bytes)?),
                (_, None) => {}
            }
        }
    }

    fn next<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.skip(N as u64)?;
        Ok(self.bytes[self.bytes.len() - N..].try_into()?)
    }

    fn skip(&mut self, count: u64) -> Result<()> {
        ensure!((&mut self.stream).take(count).read_to_end(&mut self.bytes)? as u64 == count, "it is cut short");
        Ok(())
    }
}
