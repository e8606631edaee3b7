//! `engine export`

use std::path::PathBuf;

use anyhow::Result;
use engine_faces::Normalize;
use engine_model::file::{ANGLES, Model};
use engine_nn::network::Shape;
use engine_nn::onnx::{self, Decoding, Scaling};
use engine_runtime::{outputs, units};
use engine_task::Task;
use serde_json::json;

use super::{Global, output};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  engine export results/ga/best.safetensors --onnx pose.onnx
  engine export results/ga/best.safetensors --onnx head.onnx --head-only")]
pub struct Args {
    /// A model file
    model: PathBuf,
    /// The ONNX file to write
    #[arg(long, value_name = "FILE")]
    onnx: PathBuf,
    /// Export only the trained layers, which then take the backbone's features in place of an image
    #[arg(long)]
    head_only: bool,
}

pub fn run(args: Args, global: &Global) -> Result<()> {
    let Model { backbone, head, info } = Model::load(&args.model)?;
    if info.is_demonstration() {
        tracing::warn!("this model was trained on rendered heads only, so it is a demonstration");
    }
    let (model, input, scaling) = if args.head_only {
        (head, "features", Scaling::None)
    } else {
        (backbone.then(&head)?, "image", scaling(info.input.normalize))
    };
    let Output { name, labels, meaning, decoding } = Output::of(&info.task);
    let mut metadata = vec![("labels", json!(labels).to_string()), ("engine", serde_json::to_string(&info)?)];
    metadata.extend(matches!(info.task, Task::Pose { .. }).then(|| ("angles", ANGLES.to_owned())));
    let bytes = onnx::export(&model, scaling, &decoding, [input, name], &metadata)?;
    outputs::write_file(&args.onnx, &bytes)?;

    let Shape { height, width, channels } = model.network.input;
    if global.json {
        let (input, result) = (
            json!({ "name": input, "shape": [null, channels, height, width] }),
            json!({ "name": name, "shape": [null, labels.len()], "labels": labels }),
        );
        return output::json(
            &json!({ "file": args.onnx, "bytes": bytes.len(), "input": input, "output": result, "crop": info.input }),
        );
    }
    let content = if args.head_only {
        format!("layer {} of {}, on crops of {} pixels", info.layer, info.backbone, info.input.size)
    } else {
        "RGB from 0 to 255".to_owned()
    };
    output::line(format!(
        "wrote {} ({})\n\
         input   {input}: float32 [batch, {channels}, {height}, {width}], {content}\n\
         output  {name}: float32 [batch, {}], {meaning}: {:.300}",
        args.onnx.display(),
        units::bytes(bytes.len() as u64),
        labels.len(),
        labels.join(", ").replace(char::is_control, "?"),
    ))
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
