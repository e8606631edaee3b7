//! `engine plan`

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use engine_runtime::units;

use super::session::{Options, Session};
use super::{Global, output};
use crate::plan::{StageForecast, Status};
use crate::results::Manifest;
use crate::spec::Spec;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  engine plan experiments/ga.toml --set augment.views=16
  engine plan experiments/ablation-w.toml --dot | dot -Tsvg > plan.svg")]
pub struct Args {
    /// The experiment file
    file: PathBuf,
    /// Print the graph in Graphviz's language
    #[arg(long)]
    dot: bool,
    #[command(flatten)]
    options: Options,
}

pub fn run(Args { file, dot, options }: Args, global: &Global) -> Result<()> {
    let Session { plan, backend, workshop, .. } = &Session::of_file(&file, &options, global)?;
    if dot {
        return output::line(plan.to_dot().trim_end());
    }
    let folder = options.folder_for(&file);
    let previous = Manifest::read(&folder).ok();
    let forecast = plan.forecast(workshop, previous.as_ref(), backend.width())?;
    if global.json {
        output::json(&forecast)?;
    } else {
        let mut listed = HashSet::new();
        for Spec { backbone, input, .. } in plan.experiment.runs.iter().map(|run| &run.spec) {
            if listed.insert((&backbone.weights, input.size))
                && let Some(tensors) = backbone.onnx_tensors(input.size)?
            {
                output::line(format!("{}, at {} pixels. {tensors}\n", backbone.weights, input.size))?;
            }
        }
        output::table(["stage", "work", "status", "time", "disk", "why"], forecast.stages.iter().map(cells))?;
        let free =
            forecast.free_bytes.map(|free| format!(", which has {} free", units::bytes(free))).unwrap_or_default();
        output::line(format!(
            "\n{} on {backend}: about {}, and {} more in {}{free}",
            units::count(plan.runs.len(), "run"),
            units::seconds(forecast.seconds),
            units::bytes(forecast.bytes),
            workshop.store.folder().display(),
        ))?;
    }
    plan.ensure_room(workshop, &folder).map(drop)
}

fn cells(stage: &StageForecast) -> [String; 6] {
    let status = match stage.status {
        Status::Cached => "cached",
        Status::Partial => "partly cached",
        Status::Pending => "to run",
    };
    [
        stage.name.clone(),
        stage.detail.clone(),
        status.to_owned(),
        if stage.seconds > 0.0 { units::seconds(stage.seconds) } else { String::new() },
        if stage.bytes > 0 { units::bytes(stage.bytes) } else { String::new() },
        stage.reason.clone().unwrap_or_default(),
    ]
}
