//! A head's maps and tables on the GPU, and the CUDA graph of a pass through it.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytemuck::Zeroable;

use super::arguments::{self as on_gpu, ABSENT, Address, ByValue, Tensor, Work};
use super::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use super::driver::{CudaGraph, CudaModule, CudaStream, LaunchConfig, PushKernelArg};
use super::memory::{Arena, Buffer};
use super::{BLOCK, LANES};
use crate::network::Shape;
use crate::train::layout::Slot;
use crate::train::program::{InputGradient, Layer, LayerKind, Link, Links, Program, Source};

// As in `kernels/`.
const MAX_WARPS: usize = 16;
const UPDATE_WARPS: usize = 8;
const CHANNELS_PER_WARP: usize = 4;
const LOAD_SPAN: usize = 128;

/// Warps in a block of a kernel that gives each warp a channel.
const CHANNEL_WARPS: usize = 8;

/// The arguments of each layer, and the memory that they point to.
pub struct Layers {
    stream: Arc<CudaStream>,
    arguments: Vec<on_gpu::Layer>,
    works: Buffer,
    work_of_block: Buffer,
    update_blocks: usize,
    _maps: Buffer,
    _links: Buffer,
}

impl Layers {
    /// Maps have room for `prediction_groups`, which is no fewer than `training_groups`.
    pub fn new(
        stream: &Arc<CudaStream>,
        program: &Program,
        training_groups: usize,
        prediction_groups: usize,
    ) -> Result<Self> {
        let mut arena = Arena::default();
        let shapes = || program.maps.iter().copied();
        let mut reserve = |shape: Shape, groups: usize| arena.reserve::<f32>(groups * shape.elements() * LANES);
        let values: Vec<_> = shapes().map(|shape| reserve(shape, prediction_groups)).collect();
        let gradients: Vec<_> = shapes()
            .enumerate()
            .map(|(map, shape)| reserve(shape, if map == 0 { 0 } else { training_groups }))
            .collect();
        let statistics: Vec<_> =
            program.layers.iter().map(|layer| arena.reserve::<[f32; 2]>(layer.output.channels)).collect();
        let maps = Buffer::zeros(stream, arena.len())?;

        let mut table = Vec::new();
        let link_offsets: Vec<_> =
            program.layers.iter().map(|layer| links(layer).map(|links| append_links(&mut table, links))).collect();
        let link_table = Buffer::holding(stream, &table)?;

        let in_maps = |offset: usize| maps.address + offset as Address;
        let layer_arguments = |(index, layer): (usize, &Layer)| {
            let mut arguments = tensors_and_sizes(layer);
            // A null address tells the kernels that there is no such map, or no use for its gradient.
            let read = |source: Source| {
                let gradient =
                    if source.gradient == InputGradient::Unused { 0 } else { in_maps(gradients[source.map]) };
                (in_maps(values[source.map]), gradient, i32::from(source.gradient == InputGradient::Add))
            };
            (arguments.x, arguments.dx, arguments.adds_to_dx) = read(layer.source);
            (arguments.skip, arguments.dskip, arguments.adds_to_dskip) =
                layer.kind.skip().map(read).unwrap_or_default();
            (arguments.y, arguments.dy) = (in_maps(values[layer.target]), in_maps(gradients[layer.target]));
            arguments.statistics = in_maps(statistics[index]);
            if let Some(offsets) = link_offsets[index] {
                let at = |offset: Address| link_table.address + offset;
                [arguments.by_output, arguments.by_input, arguments.by_tap] =
                    offsets.map(|links| on_gpu::Links { starts: at(links.starts), entries: at(links.entries) });
            }
            arguments
        };
        let arguments: Vec<_> = program.layers.iter().enumerate().map(layer_arguments).collect();
        let (works, work_of_block) = plan_update(program, &arguments, training_groups);
        Ok(Self {
            stream: stream.clone(),
            arguments,
            works: Buffer::holding(stream, &works)?,
            work_of_block: Buffer::holding(stream, &work_of_block)?,
            update_blocks: work_of_block.len(),
            _maps: maps,
            _links: link_table,
        })
    }

    /// Records one step, or with `head.training` zero, one forward pass. The graph must not outlive `self` or `head`'s buffers.
    pub fn record(&self, kernels: &Arc<CudaModule>, program: &Program, head: on_gpu::Head) -> Result<CudaGraph> {
        let launches = self.launches(program, head.groups as usize, head.training != 0);
        let functions: Vec<_> =
            launches.iter().map(|launch| kernels.load_function(launch.kernel)).collect::<Result<_, _>>()?;
        let update = kernels.load_function("update_weights")?;
        let head_argument = ByValue(head);
        self.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        for (launch, function) in launches.iter().zip(&functions) {
            let layer = ByValue(self.arguments[launch.layer]);
            // SAFETY: these kernels take a `Head` and a `Layer`, whose buffers were sized for this program and grid.
            unsafe { self.stream.launch_builder(function).arg(&head_argument).arg(&layer).launch(launch.config) }?;
        }
        if head.training != 0 {
            let mut launch = self.stream.launch_builder(&update);
            launch.arg(&head_argument).arg(&self.works.address).arg(&self.work_of_block.address);
            // SAFETY: the arguments are the kernel's, and the tables have an entry for each block.
            unsafe { launch.launch(config([self.update_blocks, 1, 1], UPDATE_WARPS, 0)) }?;
        }
        // The graph allocates nothing, so this flag, of which the driver's binding needs one, has no effect.
        let flag = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        self.stream.end_capture(flag)?.context("CUDA recorded no graph")
    }

    fn launches(&self, program: &Program, groups: usize, training: bool) -> Vec<Launch> {
        let load = config([program.maps[0].elements().div_ceil(LOAD_SPAN), groups, 1], CHANNEL_WARPS, 0);
        let mut launches = vec![Launch { kernel: "load_features", layer: 0, config: load }];
        let layers = || program.layers.iter().enumerate();
        launches.extend(layers().map(|(index, layer)| Launch::of(index, layer, groups, false)));
        launches.push(Launch {
            kernel: "finish_forward",
            layer: program.layers.len() - 1,
            config: config([1; 3], 3, 0),
        });
        if training {
            let has_work = |layer: &Layer| {
                let mut sources = [layer.source].into_iter().chain(layer.kind.skip());
                matches!(layer.kind, LayerKind::Channelwise(_))
                    || sources.any(|source| source.gradient != InputGradient::Unused)
            };
            launches.extend(
                layers()
                    .rev()
                    .filter(|(_, layer)| has_work(layer))
                    .map(|(index, layer)| Launch::of(index, layer, groups, true)),
            );
        }
        launches
    }
}

struct Launch {
    kernel: &'static str,
    layer: usize,
    config: LaunchConfig,
}

impl Launch {
    fn of(index: usize, layer: &Layer, groups: usize, backward: bool) -> Self {
        let (written, read) = if backward { (layer.input, layer.output) } else { (layer.output, layer.input) };
        let warp_for_each_channel =
            |positions| config([layer.input.channels.div_ceil(CHANNEL_WARPS), positions, groups], CHANNEL_WARPS, 0);
        let channel_blocks = layer.input.channels.div_ceil(CHANNEL_WARPS * CHANNELS_PER_WARP);
        let elementwise = config([channel_blocks, layer.input.positions(), groups], CHANNEL_WARPS, 0);
        let (kernels, config) = match &layer.kind {
            LayerKind::Convolution(conv) => {
                let tiles = conv.links.count.div_ceil(written.positions()) * read.channels.div_ceil(BLOCK);
                let warps = tiles.div_ceil(2).min(MAX_WARPS);
                let grid = [written.channels.div_ceil(BLOCK), written.positions(), groups];
                (["conv_forward", "conv_backward"], config(grid, warps, warps * BLOCK * LANES))
            }
            LayerKind::Depthwise { .. } => {
                (["depthwise_forward", "depthwise_backward"], warp_for_each_channel(written.positions()))
            }
            LayerKind::MaxPool(_) => (["pool_forward", "pool_backward"], warp_for_each_channel(written.positions())),
            LayerKind::Elementwise { .. } => (["elementwise_forward", "elementwise_backward"], elementwise),
            LayerKind::Join(_) => (["join_forward", "join_backward"], elementwise),
            LayerKind::Dropout(_) => (["dropout_forward", "dropout_backward"], elementwise),
            LayerKind::Channelwise(_) => {
                let warps = (groups * written.positions()).div_ceil(4).min(MAX_WARPS);
                (["channelwise_forward", "channelwise_backward"], config([written.channels, 1, 1], warps, 0))
            }
        };
        Self { kernel: kernels[usize::from(backward)], layer: index, config }
    }
}

fn config(grid: [usize; 3], warps: usize, shared_floats: usize) -> LaunchConfig {
    LaunchConfig {
        grid_dim: grid.map(|blocks| blocks as u32).into(),
        block_dim: (LANES as u32, warps as u32, 1),
        shared_mem_bytes: (shared_floats * size_of::<f32>()) as u32,
    }
}

fn links(layer: &Layer) -> Option<&Links> {
    match &layer.kind {
        LayerKind::Convolution(conv) => Some(&conv.links),
        LayerKind::Depthwise { links, .. } | LayerKind::MaxPool(links) => Some(links),
        _ => None,
    }
}

/// Appends the three groupings to `table`, and gives their byte offsets in it.
fn append_links(table: &mut Vec<i32>, links: &Links) -> [on_gpu::Links; 3] {
    [&links.by_output, &links.by_input, &links.by_tap].map(|groups| {
        let entries = size_of_val(table.as_slice()) as Address;
        table.extend(
            groups
                .iter()
                .flatten()
                .flat_map(|&Link { tap, input, output }| [tap, input, output, 0].map(|index| index as i32)),
        );
        let starts = size_of_val(table.as_slice()) as Address;
        table.push(0);
        table.extend(groups.iter().scan(0, |end, group| {
            *end += group.len() as i32;
            Some(*end)
        }));
        // Entries are read four numbers at a time.
        table.resize(table.len().next_multiple_of(4), 0);
        on_gpu::Links { starts, entries }
    })
}

fn tensors_and_sizes(layer: &Layer) -> on_gpu::Layer {
    let mut own = on_gpu::Layer {
        inputs: layer.input.channels as i32,
        outputs: layer.output.channels as i32,
        input_positions: layer.input.positions() as i32,
        output_positions: layer.output.positions() as i32,
        taps: links(layer).map_or(0, |links| links.by_tap.len() as i32),
        rate: layer.rate,
        ..Zeroable::zeroed()
    };
    let offset = |slot: Option<Slot>| slot.map_or(ABSENT, |slot| slot.start as i32);
    match &layer.kind {
        LayerKind::Convolution(conv) => (own.weight, own.bias) = (offset(Some(conv.weight)), offset(conv.bias)),
        LayerKind::Depthwise { weight, .. } => own.weight = offset(Some(*weight)),
        LayerKind::Channelwise(kind) => {
            let slots = kind.norm.map(|norm| [norm.weight, norm.bias, norm.running_mean, norm.running_variance]);
            [own.weight, own.bias, own.running_mean, own.running_variance] =
                std::array::from_fn(|index| offset(slots.map(|slots| slots[index])));
            (own.slope, own.epsilon) = (offset(kind.slope), kind.norm.map_or(0.0, |norm| norm.epsilon));
        }
        LayerKind::Elementwise { rectifies, .. } => own.rectifies = i32::from(*rectifies),
        LayerKind::Join(first) => own.first_channel = *first as i32,
        LayerKind::Dropout(dropout) => (own.dropout_threshold, own.dropout_gain) = (dropout.threshold, dropout.gain),
        LayerKind::MaxPool(_) => {}
    }
    own
}

/// Shares the weight gradients out over the blocks of `update_weights`. Early layers have the longest sums, and go first.
fn plan_update(program: &Program, arguments: &[on_gpu::Layer], groups: usize) -> (Vec<Work>, Vec<i32>) {
    let (mut works, mut work_of_block) = (Vec::new(), Vec::new());
    for (layer, arguments) in program.layers.iter().zip(arguments) {
        let (taps, panels) = (arguments.taps as usize, layer.output.channels.div_ceil(BLOCK));
        let tensors = match &layer.kind {
            LayerKind::Convolution(conv) => [
                Some((Tensor::Kernel, panels * taps * layer.input.channels.div_ceil(BLOCK))),
                conv.bias.map(|_| (Tensor::Bias, panels)),
            ],
            LayerKind::Depthwise { .. } => [Some((Tensor::Depthwise, taps * layer.input.channels)), None],
            _ => [None; 2],
        };
        let warps_per_task = (groups * layer.output.positions()).div_ceil(4).next_power_of_two().min(UPDATE_WARPS);
        for (tensor, tasks) in tensors.into_iter().flatten() {
            let first_block = work_of_block.len();
            work_of_block.resize(first_block + (tasks * warps_per_task).div_ceil(UPDATE_WARPS), works.len() as i32);
            works.push(Work {
                layer: *arguments,
                tensor: tensor as i32,
                first_block: first_block as i32,
                tasks: tasks as i32,
                warps_per_task: warps_per_task as i32,
            });
        }
    }
    (works, work_of_block)
}
