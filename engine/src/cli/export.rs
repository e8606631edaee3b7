//! `engine export`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use engine_faces::{BoxKind, Normalize, Portrait, Region};
use engine_model::file::{ANGLES, Info, Model};
use engine_nn::Device;
use engine_nn::infer::{Precision, Runner};
use engine_nn::network::Shape;
use engine_nn::onnx::{self, BOXES, Cropping, Decoding, Form, Scaling};
use engine_runtime::{outputs, units};
use engine_task::{Task, UNCERTAINTY};
use rayon::prelude::*;
use serde_json::json;

use super::{Global, output};

const INT8_SAMPLES: usize = 64;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  engine export results/ga/best.safetensors --onnx pose.onnx
  engine export results/ga/best.safetensors --onnx pose.onnx --boxes --int8
  engine export results/ga/best.safetensors --onnx head.onnx --head-only")]
pub struct Args {
    /// A model file
    model: PathBuf,
    /// The ONNX file to write
    #[arg(long, value_name = "FILE")]
    onnx: PathBuf,
    /// Take a whole image and face boxes, and crop inside the graph. The boxes are a detector's, from the hairline to the
    /// chin, unless the kind is landmarks (from the brows) or pointing04
    #[arg(long, value_name = "KIND", num_args = 0..=1, require_equals = true, default_missing_value = "detector")]
    #[arg(conflicts_with = "head_only")]
    boxes: Option<BoxKind>,
    /// Store the weights as bytes, which makes the file about a quarter of the size
    #[arg(long)]
    int8: bool,
    /// Export only the trained layers, which then take the backbone's features in place of an image
    #[arg(long)]
    head_only: bool,
}

pub fn run(args: Args, global: &Global) -> Result<()> {
    let model = Model::load(&args.model)?;
    let outputs = Output::all_of(&model);
    let samples = args.int8.then(|| typical_inputs(&model, args.head_only)).transpose()?;
    let Model { backbone, head, info } = model;
    if info.is_demonstration() {
        tracing::warn!("this model was trained on a few rendered heads only, so it is a demonstration");
    }
    ensure!(
        args.boxes.is_none() || !info.whole_images,
        "--boxes is for faces, and {} was trained on whole images\nhint: leave it out",
        args.model.display()
    );
    let (model, input, scaling) = if args.head_only {
        (head, "features", Scaling::None)
    } else {
        (backbone.then(&head)?, "image", scaling(info.input.normalize))
    };
    let mut metadata =
        vec![("labels", json!(outputs[0].labels).to_string()), ("engine", serde_json::to_string(&info)?)];
    metadata.extend(matches!(info.task, Task::Pose { .. }).then(|| ("angles", ANGLES.to_owned())));
    metadata.extend(args.boxes.map(|kind| ("box_kind", kind.name().to_owned())));
    let cropping =
        |kind: BoxKind| Cropping { to_landmarks: kind.factors(), growth: info.input.growth(), zoom: info.input.zoom() };
    let decodings = outputs.iter().map(|output| (output.name, output.decoding.clone())).collect();
    let form = Form {
        input,
        cropping: args.boxes.map(cropping),
        scaling,
        outputs: decodings,
        int8_samples: samples.as_deref(),
        metadata,
    };
    let bytes = onnx::export(&model, &form)?;
    outputs::write_file(&args.onnx, &bytes)?;

    let inputs = Input::all_of(&args, input, model.network.input, &info);
    if global.json {
        let mut summary = json!({ "file": args.onnx, "bytes": bytes.len(), "crop": info.input });
        for (key, Input { name, shape, .. }) in ["input", BOXES].into_iter().zip(inputs) {
            let shape = Vec::from_iter(shape.iter().map(|side| side.parse::<usize>().ok()));
            summary[key] = json!({ "name": name, "shape": shape });
        }
        for (key, Output { name, labels, .. }) in ["output", UNCERTAINTY].into_iter().zip(outputs) {
            summary[key] = json!({ "name": name, "shape": [null, labels.len()], "labels": labels });
        }
        return output::json(&summary);
    }
    output::line(format!("wrote {} ({})", args.onnx.display(), units::bytes(bytes.len() as u64)))?;
    for Input { name, element, shape, meaning } in inputs {
        output::line(format!("input   {name}: {element} [{}], {meaning}", shape.join(", ")))?;
    }
    outputs.iter().try_for_each(|Output { name, labels, meaning, .. }| {
        let (count, labels) = (labels.len(), labels.join(", ").replace(char::is_control, "?"));
        output::line(format!("output  {name}: float32 [batch, {count}], {meaning}: {labels:.300}"))
    })
}

/// Rendered heads are enough to tell which inputs of a layer move together, so rounding needs no dataset.
fn typical_inputs(model: &Model, head_only: bool) -> Result<Vec<f32>> {
    let input = &model.info.input;
    let mut crops = vec![0.0; INT8_SAMPLES * input.values()];
    crops.par_chunks_mut(input.values()).enumerate().try_for_each(|(person, crop)| {
        let portrait = Portrait { seed: 0, person: person as u32, index: 0 };
        input.crop(&portrait.render(), &Region::Face(portrait.label().1, BoxKind::Landmarks), crop)
    })?;
    if !head_only {
        return Ok(crops);
    }
    Ok(Runner::new(&model.backbone, &Device::open("cpu")?[0], Precision::F32)?.run(&crops)?.remove(0))
}

/// What the graph takes.
struct Input {
    name: &'static str,
    element: &'static str,
    /// Each axis' size, or its name if the size is free.
    shape: Vec<String>,
    meaning: String,
}

impl Input {
    fn all_of(args: &Args, name: &'static str, Shape { height, width, channels }: Shape, info: &Info) -> Vec<Self> {
        let input = |name, element, free: &[&str], fixed: &[usize], meaning: &str| {
            let shape = free.iter().map(ToString::to_string).chain(fixed.iter().map(usize::to_string)).collect();
            Self { name, element, shape, meaning: meaning.to_owned() }
        };
        let batch = |meaning: &str| vec![input(name, "float32", &["batch"], &[channels, height, width], meaning)];
        match args.boxes {
            Some(kind) => vec![
                input(name, "uint8", &["height", "width"], &[3], "RGB"),
                input(BOXES, "float32", &["batch"], &[4], &format!("x0, y0, x1, y1 of {} boxes", kind.name())),
            ],
            None if args.head_only => {
                batch(&format!("layer {} of {}, on crops of {} pixels", info.layer, info.backbone, info.input.size))
            }
            None => batch("RGB from 0 to 255"),
        }
    }
}

/// What the graph puts out: the same as [`Task::decode`].
struct Output {
    name: &'static str,
    /// What each of its numbers stands for.
    labels: Vec<String>,
    meaning: &'static str,
    decoding: Decoding,
}

impl Output {
    fn all_of(model: &Model) -> Vec<Self> {
        let (task, meaning) = (&model.info.task, "the expected error");
        let uncertainty =
            Self { name: UNCERTAINTY, labels: task.uncertainty_names(), meaning, decoding: Decoding::None };
        [Self::of(task)].into_iter().chain(model.has_uncertainty().then_some(uncertainty)).collect()
    }

    fn of(task: &Task) -> Self {
        match task {
            Task::Pose { roll } => {
                let labels = task.names()[..if *roll { 3 } else { 2 }].to_vec();
                Self { name: "angles", meaning: "in degrees", decoding: Decoding::Angles(labels.len()), labels }
            }
            Task::Regression { columns } => {
                let (factors, offsets) =
                    columns.iter().map(|column| (column.spread as f32, column.centre as f32)).unzip();
                let (labels, decoding) = (task.settings().columns, Decoding::Affine { factors, offsets });
                Self { name: "values", labels, meaning: "in the table's units", decoding }
            }
            Task::Classification { classes, .. } => Self {
                name: "probabilities",
                labels: classes.clone(),
                meaning: "of the classes",
                decoding: Decoding::Softmax,
            },
        }
    }
}

fn scaling(normalize: Normalize) -> Scaling {
    match normalize.mean_and_deviation() {
        Some((mean, deviation)) => Scaling::Fixed { mean, deviation },
        None => Scaling::PerSample,
    }
}
