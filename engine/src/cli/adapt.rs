//! `engine adapt`

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use engine_faces::{Sample, subset};
use engine_model::file::{Model, TrainingData};
use engine_model::{Calibrated, Calibration, calibrate};
use engine_nn::few_shot::MAX_SUPPORT;
use engine_nn::infer::Runner;
use engine_runtime::units;
use serde_json::json;

use super::Global;
use super::output::{self, figure};
use crate::data::{Data, Part, frame_order};
use crate::few_shot;
use crate::spec::few_shot::Name;
use crate::spec::load_dataset;

/// With fewer images, an error measured on them is too noisy to warn about.
const IMAGES_TO_JUDGE_BY: usize = 5;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  engine adapt results/ga/best.safetensors driver.csv --out driver.safetensors
  engine adapt model.safetensors datasets/pointing04.toml --person 11 --shots 10 --out person-11.safetensors")]
pub struct Args {
    /// A model file, from a search or a few-shot run
    model: PathBuf,
    /// A dataset file, or a CSV table, with labelled images of the person
    dataset: PathBuf,
    /// Where to write the calibrated model
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Use only the images whose group has this name
    #[arg(long, value_name = "NAME")]
    person: Option<String>,
    /// Use only this many images, drawn at random but the same each time
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_SUPPORT as i64))]
    shots: Option<u16>,
    /// Calibrate by ridge regression with this penalty; a higher one changes the model less [default: the method that a
    /// few-shot run chose, or else 1]
    #[arg(long, value_name = "X")]
    penalty: Option<f64>,
    /// Override a key of the dataset file; repeatable
    #[arg(long = "set", value_name = "KEY=VALUE")]
    sets: Vec<String>,
}

pub fn run(args: Args, global: &Global) -> Result<()> {
    let is_sound = |penalty| (0.01..=1e6).contains(&penalty);
    ensure!(args.penalty.is_none_or(is_sound), "--penalty must be from 0.01 to 1000000");
    let mut model = Model::load(&args.model)?;
    let kind = model.info.task.settings().kind;
    ensure!(
        kind == engine_task::TaskKind::Pose,
        "only a pose model can be adapted, and {} does {kind}",
        args.model.display()
    );
    let file = load_dataset(&args.dataset, global.data_dir.as_deref(), &args.sets)?;
    let data = Arc::new(Data::load(file, &global.store()?)?);
    let cannot = || format!("cannot adapt to {}", args.dataset.display());
    let person = person(&data, &args).with_context(cannot)?;
    let all = Vec::from_iter(person.samples().cloned());
    let chosen = support(&all, &args).with_context(cannot)?;
    let samples = Vec::from_iter(chosen.iter().map(|&place| all[place].clone()));
    let folds = few_shot::held_out_folds(&chosen, frame_order(&person)?.as_deref());

    let (device, crops) = (global.device()?, data.crops(&samples, &model.info.input)?);
    let features = Runner::new(&model.backbone, &device, model.info.precision)?.run(&crops)?.remove(0);
    let truths = samples.iter().map(|sample| Ok(model.info.task.encode(&sample.label)?.as_chunks().0[0]));
    let truths = truths.collect::<Result<Vec<_>>>()?;

    // A run's settings are for the weights that it trained, so the calibrated model does not inherit them.
    let own = model.info.calibration.take().filter(|_| args.penalty.is_none());
    let calibration = own.unwrap_or_else(|| Calibration::ridge(args.penalty));
    let Calibrated { head, mae_before, mae_held_out } =
        calibrate(&model.head, &calibration, &features, &truths, &folds, &device)?;
    model.head = head;
    model.info.adapted_to.push(TrainingData {
        dataset: data.name().to_owned(),
        images: samples.len(),
        rendered: data.is_rendered(),
        has_roll: samples.iter().any(|sample| sample.pose().is_some_and(|pose| pose.roll.is_some())),
        labelled_by_teacher: false,
        sample_of_images: TrainingData::sample(data.images.iter().copied()),
    });
    model.save(&args.out)?;

    if samples.len() >= IMAGES_TO_JUDGE_BY && mae_held_out.is_some_and(|after| after > mae_before) {
        tracing::warn!("on images that it has not seen, this calibration does not lower the error");
    }
    if global.json {
        return output::json(&json!({
            "model": args.out.to_string_lossy(),
            "method": calibration.method,
            "n": samples.len(),
            "mae_before": mae_before,
            "mae_held_out": mae_held_out,
        }));
    }
    let (images, method) = (units::count(samples.len(), "image"), calibration.method);
    output::line(format!("Wrote {}, adapted to {images} by {method}", args.out.display()))?;
    let after = mae_held_out.map(|error| format!(", and {}° when each is held out of the adaptation", figure(error)));
    output::line(format!("Their MAE was {}°{}", figure(mae_before), after.unwrap_or_default()))
}

fn person(data: &Arc<Data>, args: &Args) -> Result<Arc<Part>> {
    let all = &data.dataset.samples;
    Ok(match &args.person {
        Some(wanted) => {
            let groups = few_shot::groups(data)?;
            let names: Vec<_> = groups.iter().map(|(name, _)| *name).collect();
            let exact = few_shot::find(&Name::Text(wanted.clone()), &names);
            let name = exact.or_else(|error| few_shot::find(&Name::Number(wanted.parse().or(Err(error))?), &names))?;
            Part::new(data, (0..all.len()).filter(|&index| all[index].group.as_deref() == Some(name)).collect())
        }
        None => {
            if let Ok(groups) = few_shot::groups(data)
                && groups.len() > 1
            {
                let names = few_shot::listed(&groups.iter().map(|(name, _)| *name).collect::<Vec<_>>());
                tracing::warn!("the images are of several groups ({names}); --person takes one of them");
            }
            Part::whole(data)
        }
    })
}

/// The places of the images to adapt to.
fn support(samples: &[Sample], args: &Args) -> Result<Vec<usize>> {
    let shots = args.shots.map_or(samples.len(), usize::from);
    ensure!(shots <= samples.len(), "--shots is {shots}, but there are only {}", samples.len());
    ensure!(
        shots <= MAX_SUPPORT,
        "it has {shots} images, and the limit is {MAX_SUPPORT}\nhint: take a sample with --shots, or one --person"
    );
    Ok(subset(samples, shots, 0))
}
