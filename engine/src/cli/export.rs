//! `engine export`

use std::path::PathBuf;

use anyhow::Result;
use engine_faces::Normalize;
use engine_model::file::{ANGLES, Model};
use engine_nn::network::Shape;
use engine_nn::onnx::{self, Scaling};
use engine_runtime::{outputs, units};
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
    /// Leave the backbone out: the input is then its feature map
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
    let metadata = [("angles", ANGLES.to_owned()), ("engine", serde_json::to_string(&info)?)];
    let bytes = onnx::export(&model, scaling, [input, "angles"], &metadata)?;
    outputs::write_file(&args.onnx, &bytes)?;

    let Shape { height, width, channels } = model.network.input;
    if global.json {
        let (input, angles) = (
            json!({ "name": input, "shape": [null, channels, height, width] }),
            json!({ "name": "angles", "shape": [null, 3] }),
        );
        return output::json(
            &json!({ "file": args.onnx, "bytes": bytes.len(), "input": input, "output": angles, "crop": info.input }),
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
         output  angles: float32 [batch, 3], yaw, pitch and roll in degrees",
        args.onnx.display(),
        units::bytes(bytes.len() as u64),
    ))
}

fn scaling(normalize: Normalize) -> Scaling {
    match normalize.mean_and_deviation() {
        Some((mean, deviation)) => Scaling::Fixed { mean, deviation },
        None => Scaling::PerSample,
    }
}
