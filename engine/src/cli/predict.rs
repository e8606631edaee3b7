//! `engine predict`

use std::io::{Cursor, IsTerminal, stdout};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use engine_faces::{RgbImage, has_further_pages, load_image};
use engine_model::drawings::Drawings;
use engine_model::inputs::{Input, InputKind, Inputs};
use engine_model::output::{Form, Moment, Output};
use engine_model::video::{Opened, Video, VideoWriter};
use engine_model::{Detector, Estimator, Precision, Prediction, Tracker};
use engine_runtime::outputs::Folder;
use engine_runtime::progress::Progress;
use engine_runtime::units;
use image::ImageFormat;
use image::codecs::jpeg::JpegEncoder;
use rayon::prelude::*;

use super::Global;

/// Images that each thread has in hand between two rounds of printing.
const BATCH_PER_THREAD: usize = 4;
const MAX_BATCH: usize = 64;
/// A batch of frames is at most this large, unless one frame is.
const MAX_BATCH_BYTES: usize = 128 << 20;
const JPEG_QUALITY: u8 = 90;
const SKIPPED_EXAMPLES: usize = 3;
/// A live source may never end, so its dropped frames are reported as it runs.
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  engine predict results/ga/best.safetensors me.jpg --draw out
  engine predict results/ga/best.safetensors talk.mp4 --smooth --json
  engine predict results/ga/best.safetensors /dev/video0 --json
  engine predict results/best/best.safetensors photos --csv > labels.csv")]
pub struct Args {
    /// A model file
    model: PathBuf,
    /// Images, videos, folders of them, pipes, cameras, stream addresses, or - for standard input
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// Write a copy of each input to this folder, with boxes and answers drawn on it
    #[arg(long, value_name = "DIR")]
    draw: Option<PathBuf>,
    /// Take each image as a ready-made crop of one face, and use no detector
    #[arg(long, conflicts_with_all = ["detector", "min_face", "smooth"])]
    cropped: bool,
    /// The face detector's weights: the facenet-pytorch wheel, or a folder with pnet.pt, rnet.pt and onet.pt [default:
    /// ENGINE_DETECTOR, or else a download with pip]
    #[arg(long, value_name = "PATH")]
    detector: Option<PathBuf>,
    /// The smallest face to look for [default: 20 in photos and 40 in videos, more in large ones]
    #[arg(long, value_name = "PIXELS", value_parser = clap::value_parser!(u32).range(12..))]
    min_face: Option<u32>,
    /// Smooth the answers in videos by mixing in this share of the frame before, or 0.6 if no share is given
    #[arg(long, value_name = "WEIGHT", num_args = 0..=1, default_missing_value = "0.6", value_parser = parse_weight)]
    smooth: Option<f32>,
    /// Whether to drop frames of a pipe, camera or address in order to keep up [default: if it sends in real time]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    live: Option<bool>,
    /// Run the backbone in f32, as an ONNX export does, even if training used a reduced precision
    #[arg(long)]
    f32: bool,
    /// Print a CSV table, which can be used as a dataset
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

fn parse_weight(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|weight| (0.0..1.0).contains(weight)).ok_or("expected a number from 0 to below 1")
}

pub fn run(args: Args, global: &Global) -> Result<()> {
    let device = global.device()?;
    let precision = args.f32.then_some(Precision::F32);
    let estimator = Estimator::load_on(&args.model, &device, precision)?;
    let detector = detector(&args, &estimator, global)?;
    if estimator.is_demonstration() {
        tracing::warn!("this model was trained on a few rendered heads only: on real faces it is a demonstration");
    }
    let drawings = args.draw.as_deref().map(Drawings::open).transpose()?;
    let Inputs { found: inputs, skipped, .. } = Inputs::list(&args.inputs, drawings.as_ref());
    ensure!(
        args.live != Some(true) || inputs.iter().flatten().any(|input| !input.is_file()),
        "--live is for pipes, cameras and addresses: a file never drops a frame"
    );
    ensure!(
        args.smooth.is_none()
            || inputs.iter().any(|input| !input.as_ref().is_ok_and(|input| input.kind == InputKind::Photo)),
        "--smooth is for videos, and all the inputs are photos"
    );
    let has_video = inputs.iter().flatten().any(|input| input.kind != InputKind::Photo);
    let form = match (args.csv, global.json) {
        (true, _) => Form::Csv,
        (_, true) => Form::Json,
        _ => Form::Table,
    };
    let mut job = Job {
        output: Output::new(form, &estimator, has_video)?,
        predictor: Predictor { estimator, detector, smoothing: args.smooth.unwrap_or(0.0) },
        drawings,
        live: args.live,
        failures: 0,
    };

    // On a terminal, the rows themselves show the progress.
    let progress = (!stdout().is_terminal()).then(|| Progress::new("inputs", inputs.len() as u64));
    let advance = |inputs: usize| progress.iter().for_each(|progress| progress.advance(inputs as u64));
    advance(0);
    for batch in inputs.chunks(batch_size()) {
        job.process(batch)?;
        advance(batch.len());
    }
    for (reason, paths) in skipped {
        let names = Vec::from_iter(paths.iter().map(|path| path.to_string_lossy()));
        let (files, examples) = (units::count(names.len(), "file"), units::listed(&names, SKIPPED_EXAMPLES));
        tracing::warn!("skipped {files}: {reason} ({examples})");
    }
    for (count, what) in job.output.faceless().into_iter().zip(["image", "frame"]).filter(|(count, _)| *count > 0) {
        tracing::info!("no face was found in {}", units::count(count, what));
    }
    ensure!(job.failures == 0, "{} of {} failed", job.failures, units::count(inputs.len(), "input"));
    Ok(())
}

fn detector(args: &Args, estimator: &Estimator, global: &Global) -> Result<Option<Detector>> {
    if estimator.takes_whole_images() {
        ensure!(
            args.detector.is_none() && args.min_face.is_none() && args.smooth.is_none(),
            "--detector, --min-face and --smooth are for faces, and {} was trained on whole images\nhint: leave them out",
            args.model.display()
        );
        return Ok(None);
    }
    let detector = (!args.cropped).then(|| Detector::open(args.detector.as_deref(), global.cache_dir.as_deref()));
    Ok(detector.transpose()?.map(|detector| detector.with_min_face(args.min_face)))
}

fn batch_size() -> usize {
    MAX_BATCH.min(BATCH_PER_THREAD * rayon::current_num_threads())
}

struct Job {
    predictor: Predictor,
    output: Output,
    drawings: Option<Drawings>,
    live: Option<bool>,
    failures: usize,
}

impl Job {
    /// Whether nobody reads the output any more, as after `head`, and nothing is left to draw.
    fn is_pointless(&self) -> bool {
        self.output.is_closed() && self.drawings.is_none()
    }

    /// The photos are worked on together, and all is printed in order.
    fn process(&mut self, batch: &[Result<Input>]) -> Result<()> {
        if self.is_pointless() {
            return Ok(());
        }
        let photos = batch.iter().flatten().filter(|input| input.kind == InputKind::Photo);
        let photos = Vec::from_iter(photos.map(|input| (input, self.drawing_of_photo(input))));
        let photo = |(input, drawing): (&Input, _)| {
            let image = load_image(&input.path)?;
            if has_further_pages(&input.path) {
                tracing::warn!("{} has several pages, and only the first is read", input.source());
            }
            self.predictor.photo(image, drawing).with_context(|| format!("cannot process {}", input.source()))
        };
        let mut photos = photos.into_par_iter().map(photo).collect::<Vec<_>>().into_iter();
        for input in batch {
            match input {
                Err(error) => self.report(&format!("{error:#}")),
                Ok(input) => match photos.by_ref().take(usize::from(input.kind == InputKind::Photo)).next() {
                    Some(Ok(faces)) => self.output.print(input, None, &faces)?,
                    Some(Err(error)) => self.report(&format!("{error:#}")),
                    None if self.is_pointless() => {}
                    None => {
                        if let Err(error) = self.open(input) {
                            self.report(
                                &input.without_password(&format!("cannot process {}: {error:#}", input.source())),
                            );
                        }
                    }
                },
            }
        }
        Ok(())
    }

    fn drawing_of_photo(&self, input: &Input) -> Option<(&Folder, PathBuf)> {
        self.drawings.as_ref().map(|drawings| (&drawings.folder, drawings.of_photo(&input.name)))
    }

    fn report(&mut self, error: &str) {
        tracing::error!("{error}");
        self.failures += 1;
    }

    fn open(&mut self, input: &Input) -> Result<()> {
        match Video::open(input, self.live)? {
            Opened::Video(video) => self.video(input, video),
            Opened::Photo(image) => {
                let faces = self.predictor.photo(image, self.drawing_of_photo(input))?;
                self.output.print(input, None, &faces)
            }
        }
    }

    fn video(&mut self, input: &Input, mut video: Video) -> Result<()> {
        let predictor = &self.predictor;
        let mut tracker = predictor.tracker(&video)?;
        let drawing = self.drawings.as_ref().map(|drawings| (&drawings.folder, drawings.of_video(&input.name)));
        let (mut writer, mut drops, mut batch) = (None::<VideoWriter>, Drops::new(input), 1);
        while !self.is_pointless() {
            let mut frames = video.next_frames(batch);
            let Some(first) = frames.first() else {
                drops.report();
                let drawn =
                    writer.zip(drawing).map_or(Ok(()), |(writer, (to, name))| to.finish(&name, writer.finish()?));
                return video.finish().and(drawn);
            };
            // Twice that of photos, since only some frames are searched.
            batch = (2 * batch_size()).min(MAX_BATCH_BYTES / first.image.len()).max(1);
            let dropped = drops.count(first.number, frames.len());
            if let (None, Some((folder, name))) = (&writer, &drawing) {
                writer = Some(VideoWriter::create(folder.draft(name)?, first)?);
            }
            let images = Vec::from_iter(frames.iter().map(|frame| &frame.image));
            let faces = match &mut tracker {
                Some(tracker) => tracker.skip(dropped).predict(&images)?,
                None => images.par_iter().map(|image| predictor.faces(image)).collect::<Result<_>>()?,
            };
            for (frame, faces) in frames.iter_mut().zip(faces) {
                let moment = Moment { frame: frame.number, time: frame.time, dropped: drops.dropped };
                self.output.print(input, Some(moment), &faces)?;
                if let Some(writer) = &mut writer {
                    predictor.estimator.draw(&mut frame.image, &faces);
                    writer.write(frame)?;
                }
            }
        }
        Ok(())
    }
}

/// The frames that a live source has dropped.
struct Drops {
    source: String,
    frames: usize,
    dropped: usize,
    reported: Instant,
}

impl Drops {
    fn new(input: &Input) -> Self {
        Self { source: input.source(), frames: 0, dropped: 0, reported: Instant::now() }
    }

    /// Takes note of frames from the number `first` on, and gives how many are missing before them.
    fn count(&mut self, first: usize, frames: usize) -> usize {
        let missing = first - self.frames;
        (self.frames, self.dropped) = (first + frames, self.dropped + missing);
        if missing > 0 && self.reported.elapsed() >= REPORT_INTERVAL {
            self.report();
        }
        missing
    }

    fn report(&mut self) {
        let Self { source, frames, dropped, .. } = &*self;
        if *dropped > 0 {
            tracing::warn!("{source} is live: dropped {dropped} of {frames} frames to keep up with it");
        }
        self.reported = Instant::now();
    }
}

struct Predictor {
    estimator: Estimator,
    /// There is none for ready-made crops and whole images.
    detector: Option<Detector>,
    smoothing: f32,
}

impl Predictor {
    fn faces(&self, image: &RgbImage) -> Result<Vec<Prediction>> {
        self.estimator.predict(self.detector.as_ref(), image)
    }

    fn photo(&self, mut image: RgbImage, drawing: Option<(&Folder, PathBuf)>) -> Result<Vec<Prediction>> {
        let faces = self.faces(&image)?;
        if let Some((folder, name)) = drawing {
            self.estimator.draw(&mut image, &faces);
            folder.write(&name, &encode(&image, &name)?)?;
        }
        Ok(faces)
    }

    fn tracker(&self, video: &Video) -> Result<Option<Tracker<'_>>> {
        let Some(detector) = &self.detector else { return Ok(None) };
        let tracker = Tracker::new(detector, &self.estimator, self.smoothing)?;
        Ok(Some(if video.is_of_images() { tracker.searching_every_frame() } else { tracker }))
    }
}

/// The image in the format that its name gives.
pub(super) fn encode(image: &RgbImage, path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Cursor::new(Vec::new());
    let encoded = ImageFormat::from_path(path).and_then(|format| match format {
        ImageFormat::Jpeg => image.write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY)),
        _ => image.write_to(&mut bytes, format),
    });
    encoded.with_context(|| format!("cannot write {}", path.display()))?;
    Ok(bytes.into_inner())
}
