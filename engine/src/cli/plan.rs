//! `engine plan`

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use engine_runtime::graph::{Status, StepForecast};
use engine_runtime::units;

use super::session::{Options, Session};
use super::{Global, output};
use crate::spec::Spec;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  engine plan experiments/ga.toml --set augment.views=16
  engine plan experiments/ablation-w.toml --dot | dot -Tsvg > plan.svg")]
pub struct Args {
    /// The experiment file
    file: PathBuf,
    /// Print how the stages depend on each other, in Graphviz's language
    #[arg(long, conflicts_with_all = ["json", "out"])]
    dot: bool,
    #[command(flatten)]
    options: Options,
}

pub fn run(Args { file, dot, options }: Args, global: &Global) -> Result<()> {
    let session = Session::of_file(&file, &options, global)?;
    let Session { plan, backend, .. } = &session;
    if dot {
        return output::line(plan.graph.to_dot().trim_end());
    }
    let forecast = session.forecast();
    if global.json {
        output::json(&forecast)?;
    } else {
        let mut listed = HashSet::new();
        for Spec { backbone, input, .. } in plan.study.experiment.runs.iter().map(|run| &run.spec) {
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
            units::count(plan.study.runs.len(), "run"),
            units::seconds(forecast.seconds),
            units::bytes(forecast.bytes),
            plan.graph.context.store.folder().display(),
        ))?;
    }
    plan.ensure_disk_space().map(drop)
}

fn cells(stage: &StepForecast) -> [String; 6] {
    let status = match stage.status {
        Status::Cached => "cached",
        Status::Done => "done just now",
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
