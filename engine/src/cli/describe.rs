//! `engine describe`

use std::path::Path;

use anyhow::{Result, ensure};
use engine_model::file::{self as model, Info, Model, Size};
use engine_nn::infer::Precision;
use serde_json::json;

use super::{Global, output};
use crate::architecture::Tap;
use crate::fitness::{Architecture, LayerSummary};
use crate::spec::HeadSpec;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  engine describe results/ga/best.safetensors
  engine describe 1111001121002
  engine describe 1111001121002,depth=2 --set backbone.model=resnet18 --set backbone.layer=layer2")]
pub struct Args {
    /// A model file, or a genome as the results list it, such as 1111001121002 or 1111001121002,depth=2
    #[arg(value_name = "MODEL|GENOME")]
    genome: String,
    /// For a genome, set a key of [backbone], [input] or [space]; without any, the backbone is FaceNet at layer B10
    #[arg(long = "set", value_name = "KEY=VALUE")]
    sets: Vec<String>,
}

pub fn run(args: Args, global: &Global) -> Result<()> {
    let path = Path::new(&args.genome);
    if path.exists() || path.extension().is_some_and(|ending| ending == "safetensors") {
        ensure!(
            args.sets.is_empty(),
            "--set is for a genome, and {} is a model file\nhint: leave it out",
            path.display()
        );
        return describe_model(path, global);
    }
    describe_genome(&args, global)
}

#[derive(serde::Serialize)]
struct Description<'a> {
    #[serde(flatten)]
    info: &'a Info,
    #[serde(flatten)]
    size: Size,
    ms: f64,
    has_uncertainty: bool,
}

fn describe_model(path: &Path, global: &Global) -> Result<()> {
    let model = Model::load(path)?;
    let (info, size) = (&model.info, model.size());
    let ms = engine_model::milliseconds(&[(&model.backbone, info.precision), (&model.head, Precision::F32)])?;
    if global.json {
        return output::json(&Description { info, size, ms, has_uncertainty: model.has_uncertainty() });
    }
    let data = info.trained_on.iter().map(|data| format!("{} ({} images)", data.dataset, data.images));
    let uncertainty = if model.has_uncertainty() { ", with uncertainty" } else { "" };
    let lines = [
        ("genome", info.genome.clone()),
        ("backbone", format!("{} ({}), {} pixels", info.backbone, info.layer, info.input.size)),
        ("predicts", format!("{}{uncertainty}", info.task.names().join(", "))),
        ("trained_on", Vec::from_iter(data).join(", ")),
        ("total_mb", format!("{:.2} ({} weights)", size.total_mb, size.total_weights)),
        ("head_mb", format!("{:.2} ({} weights)", size.head_mb, size.head_weights)),
        ("total_mflops", format!("{:.1}", size.total_mflops)),
        ("ms", format!("{ms:.3} for one face on one core of this machine")),
    ];
    lines.iter().try_for_each(|(name, text)| output::line(format!("{name:14}{}", text.replace(char::is_control, "?"))))
}

fn describe_genome(args: &Args, global: &Global) -> Result<()> {
    let HeadSpec { genome, backbone, size: side } = HeadSpec::from_options(&args.genome, &args.sets)?;
    let tap = Tap::of(&backbone.network(side)?, engine_task::Task::default().outputs(), 1, 1);
    let stored_weights = model::stored_weights(&genome.network(tap.shape, tap.outputs).without_dead_taps());
    let Architecture { genome, size, layers } = tap.architecture(&genome);

    if global.json {
        let mut description = json!(size);
        description["genome"] = json!(genome);
        description["backbone"] = json!(backbone.model);
        description["layer"] = json!(backbone.layer);
        description["stored_weights"] = json!(stored_weights);
        description["layers"] = json!(layers);
        return output::json(&description);
    }
    output::line(format!("{genome} on {} {} ({}), {side} pixels\n", backbone.model, backbone.layer, tap.shape))?;
    let cells = |LayerSummary { name, kernel, shape: [height, width, channels], params, mflops, .. }: LayerSummary| {
        let kernel = if kernel == 0 { String::new() } else { format!("{kernel} x {kernel}") };
        [name, kernel, format!("{height} x {width} x {channels}"), params.to_string(), format!("{mflops:.3}")]
    };
    output::table(["layer", "kernel", "output", "params", "mflops"], layers.into_iter().map(cells))?;
    output::line(format!(
        "\nparams        {} ({:.2} MB; {stored_weights} weights are stored)\n\
         mflops        {:.3} ({:.3} without padding)\n\
         total_params  {} ({:.2} MB)\n\
         total_mflops  {:.3}",
        size.params, size.mb, size.mflops, size.executed_mflops, size.total_params, size.total_mb, size.total_mflops
    ))
}
