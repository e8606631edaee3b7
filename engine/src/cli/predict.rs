//! `engine predict`

use std::io::{Cursor, IsTerminal, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use engine_faces::{RgbImage, draw, load_image};
use engine_model::inputs::{self, InputFile};
use engine_model::output::Output;
use engine_model::video::{VideoReader, VideoWriter};
use engine_model::{DETECTOR_VARIABLE, Detector, Estimator, Face, Precision, Tracker};
use engine_runtime::progress::Progress;
use engine_runtime::{files, units};
use image::ImageFormat;
use image::codecs::jpeg::JpegEncoder;
use rayon::prelude::*;

use super::Global;

/// Images or frames that each thread has in hand between two rounds of printing.
const BATCH_PER_THREAD: usize = 4;
const MAX_BATCH: usize = 64;
const JPEG_QUALITY: u8 = 90;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  engine predict results/ga/best.safetensors me.jpg --draw out
  engine predict results/ga/best.safetensors talk.mp4 --smooth --json
  engine predict results/best/best.safetensors photos --csv > labels.csv")]
pub struct Args {
    /// A model file
    model: PathBuf,
    /// Images, videos, and folders of them
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// Write a copy of each input to this folder, with boxes and axes drawn on it
    #[arg(long, value_name = "DIR")]
    draw: Option<PathBuf>,
    /// Take each image as a ready-made crop of one face, and use no detector
    #[arg(long, conflicts_with_all = ["min_face", "smooth"])]
    cropped: bool,
    /// The facenet-pytorch wheel, or a folder with pnet.pt, rnet.pt and onet.pt [default: fetched by pip]
    #[arg(long, value_name = "PATH", env = DETECTOR_VARIABLE)]
    detector: Option<PathBuf>,
    /// The smallest face to look for [default: 20 in photos and 40 in videos, more in large ones]
    #[arg(long, value_name = "PIXELS", value_parser = clap::value_parser!(u32).range(12..))]
    min_face: Option<u32>,
    /// Smooth poses in videos: the weight of the frame before, 0.6 if none is given [default: off]
    #[arg(long, value_name = "WEIGHT", num_args = 0..=1, default_missing_value = "0.6", value_parser = parse_weight)]
    smooth: Option<f32>,
    /// Run the backbone in f32, as an ONNX export does, even if it was trained in less
    #[arg(long)]
    f32: bool,
    /// Print CSV, which is a valid dataset
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

fn parse_weight(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|weight| (0.0..1.0).contains(weight)).ok_or("expected a number from 0 to below 1")
}

pub fn run(args: Args, global: &Global) -> Result<()> {
    let device = global.device()?;
    let precision = args.f32.then_some(Precision::F32);
    let (estimator, detector) =
        rayon::join(|| Estimator::load_on(&args.model, &device, precision), || detector(&args, global));
    let predictor = Predictor { estimator: estimator?, detector: detector?, smoothing: args.smooth.unwrap_or(0.0) };
    if predictor.estimator.is_demonstration() {
        tracing::warn!("this model was trained on rendered heads only: on real faces it is a demonstration");
    }
    let files = inputs::list(&args.inputs, args.draw.as_deref());
    let mut output = match (args.csv, global.json) {
        (true, _) => Output::csv()?,
        (_, true) => Output::Json,
        _ => Output::table()?,
    };

    let (mut failures, mut faceless) = (0, 0);
    let mut report = |error: &anyhow::Error| {
        tracing::error!("{error:#}");
        failures += 1;
    };
    // On a terminal, the rows themselves show the progress.
    let progress = (!stdout().is_terminal()).then(|| Progress::new("inputs", files.len() as u64));
    let advance = |inputs: usize| progress.iter().for_each(|progress| progress.advance(inputs as u64));
    advance(0);
    for batch in files.chunks(batch_size()) {
        let image = |file: &Result<InputFile>| Some(predictor.image(file.as_ref().ok().filter(|f| !f.is_video())?));
        for (file, faces) in batch.iter().zip(batch.par_iter().map(image).collect::<Vec<_>>()) {
            match (file, faces) {
                (Err(error), _) => report(error),
                (_, Some(Err(error))) => report(&error),
                (Ok(file), Some(Ok(faces))) => {
                    faceless += usize::from(faces.is_empty());
                    output.print(&file.path, None, &faces)?;
                }
                (Ok(file), None) => match predictor.video(file, &mut output) {
                    Err(error) if is_closed_pipe(&error) => return Err(error),
                    Err(error) => report(&error.context(format!("cannot process {}", file.path.display()))),
                    Ok(()) => {}
                },
            }
        }
        advance(batch.len());
    }
    if faceless > 0 {
        tracing::info!("no face was found in {}", units::count(faceless, "image"));
    }
    ensure!(failures == 0, "{failures} of {} failed", units::count(files.len(), "input"));
    Ok(())
}

fn detector(args: &Args, global: &Global) -> Result<Option<Detector>> {
    let detector = match &args.detector {
        _ if args.cropped => return Ok(None),
        Some(weights) => Detector::load(weights)?,
        None => Detector::fetch(global.cache_dir.as_deref())?,
    };
    Ok(Some(detector.with_min_face(args.min_face)))
}

fn batch_size() -> usize {
    MAX_BATCH.min(BATCH_PER_THREAD * rayon::current_num_threads())
}

/// Whether whoever reads the output has stopped, as `head` does.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
}

struct Predictor {
    estimator: Estimator,
    /// There is none for ready-made crops.
    detector: Option<Detector>,
    smoothing: f32,
}

impl Predictor {
    fn faces(&self, image: &RgbImage) -> Result<Vec<Face>> {
        match &self.detector {
            Some(detector) => self.estimator.faces(detector, image),
            None => Ok(vec![self.estimator.cropped_face(image)?]),
        }
    }

    fn image(&self, file: &InputFile) -> Result<Vec<Face>> {
        let mut image = load_image(&file.path)?;
        let faces = self.faces(&image).with_context(|| format!("cannot process {}", file.path.display()))?;
        if let Some(drawing) = &file.drawing {
            draw_faces(&mut image, &faces);
            save(&image, drawing)?;
        }
        Ok(faces)
    }

    fn video(&self, file: &InputFile, output: &mut Output) -> Result<()> {
        let mut reader = VideoReader::open(&file.path)?;
        let mut writer = file.drawing.as_ref().map(|drawing| VideoWriter::create(drawing, &file.path)).transpose()?;
        let tracker = self.detector.as_ref().map(|detector| Tracker::new(detector, &self.estimator, self.smoothing));
        let mut tracker = tracker.transpose()?;
        let mut numbers = 0..;
        loop {
            let mut frames = reader.next_frames(batch_size())?;
            if frames.is_empty() {
                let drawn = writer.map_or(Ok(()), VideoWriter::finish);
                return reader.finish().and(drawn);
            }
            let faces = match &mut tracker {
                Some(tracker) => tracker.follow(&frames)?,
                None => frames.par_iter().map(|frame| self.faces(frame)).collect::<Result<_>>()?,
            };
            for (frame, faces) in frames.iter_mut().zip(faces) {
                output.print(&file.path, numbers.next(), &faces)?;
                if let Some(writer) = &mut writer {
                    draw_faces(frame, &faces);
                    writer.write(frame)?;
                }
            }
        }
    }
}

fn draw_faces(image: &mut RgbImage, faces: &[Face]) {
    for face in faces {
        draw::face(image, &face.bounds, face.pose, face.track.map_or(0, |track| track as usize - 1));
    }
}

/// Writes an image in the format that its name gives.
pub(super) fn save(image: &RgbImage, path: &Path) -> Result<()> {
    let mut bytes = Cursor::new(Vec::new());
    let encoded = ImageFormat::from_path(path).and_then(|format| match format {
        ImageFormat::Jpeg => image.write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY)),
        _ => image.write_to(&mut bytes, format),
    });
    encoded.with_context(|| format!("cannot write {}", path.display()))?;
    files::write(path, bytes.into_inner())
}
