//! The tuned CPU back end: a model compiled into fused steps over packed weights and one reused block of memory.

mod attention;
mod buffers;
mod direct;
mod epilogue;
mod int8;
mod memory;
mod pixels;
mod product;
mod step;
mod transform;
mod windows;
mod winograd;

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use rayon::prelude::*;

use self::buffers::BufferPlan;
use self::int8::Quantized;
use self::memory::Map;
use self::step::Step;
use super::{Backend, Precision, fuse};
use crate::network::{Network, Value};
use crate::pages::Pages;
use crate::simd::Isa;
use crate::simd::bytes::ByteDot;
use crate::simd::lanes::{Lanes, WORD, with_lanes};
use crate::weights::Model;
use crate::workers::Pool;

/// A group has enough samples for each weight to be used about this often, which hides the time to fetch it.
const USES_OF_A_WEIGHT: usize = 300;
/// A group also has at least this much arithmetic, which hides the time to set each step up.
const GROUP_FLOPS: usize = 100_000_000;
/// About the time that a sleeping thread takes to wake.
const FLOPS_FOR_A_WORKER: usize = 20_000_000;
const MAX_WORKERS: usize = 15;
/// Below this many vector operations, a share does not repay handing it over.
const MIN_SHARE: usize = 8_000;
const MAX_GROUP: usize = 64;
const MAX_GROUP_BYTES: usize = 32 << 20;
/// Larger blocks, as for a huge photo, are given back after use.
const MAX_KEPT_BYTES: usize = 256 << 20;

pub(super) fn compile(model: &Model, isa: Isa, precision: Precision) -> Result<Box<dyn Backend>> {
    let bytes = ByteDot::new(isa).filter(|_| precision == Precision::Int8);
    #[cfg(target_arch = "x86_64")]
    if let Some(lanes) = crate::simd::bf16::Bf16::new(isa).filter(|_| precision != Precision::F32) {
        return Compiled::compile(lanes, model, bytes);
    }
    with_lanes!(isa, |lanes| Compiled::compile(lanes, model, bytes))
}

struct Compiled<L> {
    lanes: L,
    /// Each with its range of `weights`.
    steps: Vec<(Step, Range<usize>)>,
    /// In the order of use, so that one step's prefetching runs on into the next step's.
    weights: Pages<u8>,
    buffers: BufferPlan,
    idle_memory: Mutex<Vec<Pages<u8>>>,
}

/// For each sample: all the maps, then space for a quantised one.
struct MemoryPlan {
    offsets: Vec<usize>,
    map_bytes: usize,
    total_bytes: usize,
}

impl<L: Lanes> Compiled<L> {
    fn compile(lanes: L, model: &Model, bytes: Option<ByteDot>) -> Result<Box<dyn Backend>> {
        let (network, fused) = (&model.network, fuse::fuse(&model.network));
        let is_eligible = int8::eligible_nodes(network);
        let (mut steps, mut words) = (Vec::new(), 0);
        for &fused in &fused {
            let step = Step::new::<L>(model, fused, bytes.filter(|_| is_eligible[fused.node]))?;
            let range = words..words + step.packed_words::<L>();
            words = range.end;
            steps.push((step, range));
        }

        let mut weights = Pages::<u8>::zeroed((words + 1) * WORD)?;
        let mut rest = bytemuck::cast_slice_mut::<_, u32>(&mut weights);
        let places: Vec<_> = steps.iter().filter_map(|(_, range)| rest.split_off_mut(..range.len())).collect();
        steps.par_iter().zip(places).with_max_len(1).try_for_each(|((step, _), place)| step.pack::<L>(model, place))?;

        // An image's three channels stay unpadded if they can, which makes each row of a window one run.
        let needs_padding = steps.iter().any(|(step, _)| step.reads_vectors_of(network, Value::INPUT));
        let input_pitch = network.input.channels.next_multiple_of(if needs_padding { L::WIDTH } else { L::PER_WORD });
        let buffers = BufferPlan::new(network, &fused, L::WIDTH, input_pitch);
        Ok(Box::new(Self { lanes, steps, weights, buffers, idle_memory: Mutex::default() }))
    }

    fn plan_memory(&self, network: &Network) -> MemoryPlan {
        let (offsets, elements) = self.buffers.offsets(network);
        let quantized_bytes = self.steps.iter().map(|(step, _)| step.quantized_bytes::<L>(network)).max().unwrap_or(0);
        let map_bytes = elements * size_of::<L::Element>();
        MemoryPlan { offsets, map_bytes, total_bytes: map_bytes + quantized_bytes }
    }

    fn idle_memory(&self) -> MutexGuard<'_, Vec<Pages<u8>>> {
        self.idle_memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<L: Lanes> Backend for Compiled<L> {
    fn group_size(&self, network: &Network) -> usize {
        let weights = self.steps.last().map_or(0, |(_, range)| range.end) * L::PER_WORD;
        let wanted = (2 * weights * USES_OF_A_WEIGHT).max(GROUP_FLOPS).div_ceil(network.flops().max(1) as usize);
        let sample_bytes = self.plan_memory(network).total_bytes;
        wanted.min(MAX_GROUP_BYTES / sample_bytes).clamp(1, MAX_GROUP)
    }

    fn run(&self, network: &Network, samples: &[f32], threads: usize) -> Result<Vec<Vec<f32>>> {
        let (plan, count) = (self.plan_memory(network), samples.len() / network.input.elements());
        let idle = self.idle_memory().pop().filter(|memory| memory.len() >= count * plan.total_bytes);
        let mut memory = idle.map_or_else(|| Pages::<u8>::zeroed(count * plan.total_bytes), Ok)?;
        let (maps, bytes) = memory.split_at_mut(count * plan.map_bytes);
        let (start, mut quantized) = (maps.as_mut_ptr().cast::<L::Element>(), Quantized::new(bytes));
        let map = |value: Value| {
            let place = self.buffers.places[value.0];
            let first = start.wrapping_add(plan.offsets[place.buffer.0] * count + place.channel);
            // SAFETY: the plan keeps each value inside the memory, and overlaps two only where a step works in place.
            unsafe { Map::new(self.lanes, first, place.pitch, network.shape(value), count) }
        };

        // Rayon's idle threads become the workers. This one must not call rayon meanwhile, or it could become one too.
        let wanted = network.flops() as usize * count / FLOPS_FOR_A_WORKER;
        let pool = Pool::new(wanted.min(threads - 1).min(MAX_WORKERS), MIN_SHARE, rayon::spawn);
        pixels::import(self.lanes, samples, map(Value::INPUT));
        let weights = bytemuck::cast_slice::<_, u32>(&self.weights);
        for (step, range) in &self.steps {
            step.run(pool.workers(self.lanes), network, &weights[range.clone()], &mut quantized, map);
        }
        let outputs = network.outputs.iter().map(|&output| pixels::export(self.lanes, map(output))).collect();
        if memory.len() <= MAX_KEPT_BYTES {
            self.idle_memory().push(memory);
        }
        Ok(outputs)
    }
}
