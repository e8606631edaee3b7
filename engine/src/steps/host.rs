//! The devices that jobs run on, here and on a node of a cluster.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use engine_nn::Device;
use engine_nn::infer::Precision;
use engine_nn::simd::Isa;
use engine_runtime::executor::slurm::worker::Host;
use engine_runtime::job::{self, AnyJob, Job, Profile};
use engine_runtime::key::Key;
use engine_runtime::store::{EntryKind, Store};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::adaptation::AdaptationJob;
use super::context::Context;
use super::features::ShardJob;
use super::patches::PatchJob;
use super::projection::ProjectionJob;
use super::teach::TeachJob;
use super::test::PredictionJob;
use super::train::TrainingJob;
use super::uncertainty::UncertaintyJob;

impl Host for Context {
    const CODE: &'static str = crate::CODE;

    fn open(store: Store, device: &str, wanted: Option<&Profile>) -> Result<Arc<Self>> {
        // A newer processor than the run's falls back to the run's instructions.
        let mut processors = Isa::available().into_iter().map(Device::Cpu);
        let fallback = processors.find(|processor| device == "cpu" && wanted == Some(&profile(processor)));
        let devices = match fallback {
            Some(processor) => vec![processor],
            None => open_devices(device, Some(store.folder()))?,
        };
        Ok(Self::new(store, devices))
    }

    fn profile(&self) -> Profile {
        profile(&self.devices[0])
    }

    fn workers(&self) -> usize {
        self.devices.len() * self.devices[0].parallel_jobs().unwrap_or_else(rayon::current_num_threads)
    }

    fn read_job(self: &Arc<Self>, kind: &str, job: Value) -> Result<Box<dyn AnyJob>> {
        match kind {
            ShardJob::KIND => read::<ShardJob>(job, self),
            PatchJob::KIND => read::<PatchJob>(job, self),
            ProjectionJob::KIND => read::<ProjectionJob>(job, self),
            TrainingJob::KIND => read::<TrainingJob>(job, self),
            TeachJob::KIND => read::<TeachJob>(job, self),
            UncertaintyJob::KIND => read::<UncertaintyJob>(job, self),
            PredictionJob::KIND => read::<PredictionJob>(job, self),
            AdaptationJob::KIND => read::<AdaptationJob>(job, self),
            _ => bail!("there is no job of the kind `{kind}`"),
        }
    }
}

/// Remembers in the cache which checks a GPU has passed with this build. Only a GPU needs the cache, and where that
/// cannot be written, the checks run each time.
pub fn open_devices(request: &str, cache_dir: Option<&Path>) -> Result<Vec<Device>> {
    Device::open_remembering(request, &|name, check| {
        let (store, key) = (Store::open(cache_dir).ok(), Key::of(&(crate::CODE, name)));
        if store.as_ref().and_then(|store| store.get::<bool>(EntryKind::Memos, key)).is_none() {
            check()?;
            let _only_saves_time = store.map(|store| store.put(EntryKind::Memos, key, &true));
        }
        Ok(())
    })
}

fn read<J: Job<Context = Context> + DeserializeOwned>(job: Value, context: &Arc<Context>) -> Result<Box<dyn AnyJob>> {
    Ok(job::boxed(serde_json::from_value::<J>(job)?, context))
}

fn profile(device: &Device) -> Profile {
    let precisions = [Precision::Bf16, Precision::Int8].into_iter().filter(|asked| asked.on(device) == *asked);
    Profile {
        numerics: device.numerics(),
        precisions: precisions.map(|precision| format!("{precision:?}")).collect(),
        // Jobs guess for the widest instructions.
        slowness: if let Device::Cpu(isa) = device { Isa::MOST_PRODUCTS / isa.products() } else { 1 },
    }
}

/// The precision that is in effect when `asked` is asked for.
pub fn precision(profile: &Profile, asked: Precision) -> Precision {
    match asked {
        _ if profile.precisions.contains(&format!("{asked:?}")) => asked,
        // A GPU has bf16 alone.
        Precision::Int8 => precision(profile, Precision::Bf16),
        _ => Precision::F32,
    }
}
