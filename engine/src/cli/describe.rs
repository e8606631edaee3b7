//! `engine describe`

use anyhow::Result;
use engine_model::file as model;
use serde_json::json;

use super::{Global, output};
use crate::architecture::Tap;
use crate::fitness::{Architecture, LayerSummary};
use crate::spec::HeadSpec;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  engine describe 1111001121002
  engine describe 1111001121002,depth=2 --set backbone.model=resnet18 --set backbone.layer=layer2")]
pub struct Args {
    /// A genome as the results list it, such as 1111001121002 or 1111001121002,depth=2
    genome: String,
    /// Set a key of [backbone], [input] or [space]; without any, the backbone is FaceNet at layer B10
    #[arg(long = "set", value_name = "KEY=VALUE")]
    sets: Vec<String>,
}

pub fn run(args: Args, global: &Global) -> Result<()> {
    let HeadSpec { genome, backbone, size: side } = HeadSpec::from_options(&args.genome, &args.sets)?;
    let tap = Tap::of(&backbone.network(side)?, engine_task::Task::default().outputs());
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
