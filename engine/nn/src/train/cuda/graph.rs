//! A head's maps and tables on the GPU, and the CUDA graph of a pass through it.

use std::sync::Arc;

use anyhow::Result;
use bytemuck::Zeroable;

use super::arguments::{self as on_gpu, ABSENT, Tensor, Work};
use super::{BLOCK, LANES};
use crate::cuda::{Address, Buffer, Graph, Launch, Stream};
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
    stream: Arc<dyn Stream>,
    arguments: Vec<on_gpu::Layer>,
    works: Buffer,
    work_of_block: Buffer,
    update_blocks: usize,
    _maps: Vec<Buffer>,
    _links: Buffer,
}

impl Layers {
    /// Maps have room for `prediction_groups`, which is no fewer than `training_groups`.
    pub fn new(
        stream: &Arc<dyn Stream>,
        program: &Program,
        training_groups: usize,
        prediction_groups: usize,
    ) -> Result<Self> {
        // Each map is an allocation of its own, so that a sanitizer sees a kernel that leaves one.
        let mut maps = Vec::new();
        let mut allocate = |floats: usize| -> Result<Address> {
            maps.push(Buffer::zeros(stream, floats * size_of::<f32>())?);
            Ok(maps[maps.len() - 1].address)
        };
        let (mut values, mut gradients) = (Vec::new(), Vec::new());
        for (map, shape) in program.maps.iter().enumerate() {
            values.push(allocate(prediction_groups * shape.elements() * LANES)?);
            gradients.push(if map == 0 { 0 } else { allocate(training_groups * shape.elements() * LANES)? });
        }
        let statistics = program.layers.iter().map(|layer| allocate(2 * layer.output.channels));
        let statistics = statistics.collect::<Result<Vec<_>>>()?;

        let mut table = Vec::new();
        let link_offsets: Vec<_> =
            program.layers.iter().map(|layer| links(layer).map(|links| append_links(&mut table, links))).collect();
        let link_table = Buffer::holding(stream, &table)?;

        let layer_arguments = |(index, layer): (usize, &Layer)| {
            let mut arguments = tensors_and_sizes(layer);
            // A null address tells the kernels that there is no such map, or no use for its gradient.
            let read = |source: Source| {
                let gradient = if source.gradient == InputGradient::Unused { 0 } else { gradients[source.map] };
                (values[source.map], gradient, i32::from(source.gradient == InputGradient::Add))
            };
            (arguments.x, arguments.dx, arguments.adds_to_dx) = read(layer.source);
            (arguments.skip, arguments.dskip, arguments.adds_to_dskip) =
                layer.kind.skip().map(read).unwrap_or_default();
            (arguments.y, arguments.dy) = (values[layer.target], gradients[layer.target]);
            arguments.statistics = statistics[index];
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

    /// Records one step, or with `head.training` zero, one forward pass.
    /// The graph must not outlive `self` or `head`'s buffers.
    pub fn record(&self, program: &Program, head: on_gpu::Head) -> Result<Graph> {
        let groups = head.groups as usize;
        let on_layer = |launch: Launch, layer: usize| launch.with_argument(&head).with_argument(&self.arguments[layer]);
        let layers = || program.layers.iter().enumerate();

        let load = [program.maps[0].elements().div_ceil(LOAD_SPAN), groups, 1];
        let mut launches = vec![on_layer(Launch::new("load_features", load, CHANNEL_WARPS), 0)];
        launches.extend(layers().map(|(index, layer)| on_layer(launch_of(layer, groups, false), index)));
        launches
            .push(on_layer(Launch::new("finish_forward", [1; 3], groups.min(CHANNEL_WARPS)), program.layers.len() - 1));
        if head.training != 0 {
            let backward = layers().rev().filter(|(_, layer)| has_backward_pass(layer));
            launches.extend(backward.map(|(index, layer)| on_layer(launch_of(layer, groups, true), index)));
            let update = Launch::new("update_weights", [self.update_blocks, 1, 1], UPDATE_WARPS).with_argument(&head);
            launches.push(update.with_argument(&self.works.address).with_argument(&self.work_of_block.address));
        }
        // SAFETY: the arguments are the kernels', and their buffers and tables were sized for this program and grid.
        unsafe { self.stream.record(launches) }
    }
}

fn has_backward_pass(layer: &Layer) -> bool {
    let mut sources = [layer.source].into_iter().chain(layer.kind.skip());
    matches!(layer.kind, LayerKind::Channelwise(_)) || sources.any(|source| source.gradient != InputGradient::Unused)
}

/// The kernel and the grid of one pass through `layer`.
fn launch_of(layer: &Layer, groups: usize, backward: bool) -> Launch {
    let (written, read) = if backward { (layer.input, layer.output) } else { (layer.output, layer.input) };
    let launch = |kernels: [&'static str; 2], grid, warps| Launch::new(kernels[usize::from(backward)], grid, warps);
    let by_channel = |kernels, channels_per_warp: usize, positions| {
        let blocks = layer.input.channels.div_ceil(CHANNEL_WARPS * channels_per_warp);
        launch(kernels, [blocks, positions, groups], CHANNEL_WARPS)
    };
    let elementwise = |kernels| by_channel(kernels, CHANNELS_PER_WARP, layer.input.positions());
    match &layer.kind {
        LayerKind::Convolution(conv) => {
            let tiles = conv.links.count.div_ceil(written.positions()) * read.channels.div_ceil(BLOCK);
            let warps = tiles.div_ceil(2).min(MAX_WARPS);
            let grid = [written.channels.div_ceil(BLOCK), written.positions(), groups];
            launch(["conv_forward", "conv_backward"], grid, warps).with_shared_floats(warps * BLOCK * LANES)
        }
        LayerKind::Depthwise { .. } if expands(layer) => {
            by_channel(["expansion_forward", "expansion_backward"], 1, written.positions())
        }
        LayerKind::Depthwise { .. } => by_channel(["depthwise_forward", "depthwise_backward"], 1, written.positions()),
        LayerKind::MaxPool(_) => by_channel(["pool_forward", "pool_backward"], 1, written.positions()),
        LayerKind::GlobalAveragePool => {
            by_channel(["average_forward", "average_backward"], CHANNELS_PER_WARP, written.positions())
        }
        LayerKind::Patches(_) => by_channel(["gather_patches"; 2], 1, written.positions()),
        LayerKind::Elementwise { .. } => elementwise(["elementwise_forward", "elementwise_backward"]),
        LayerKind::Join(_) => elementwise(["join_forward", "join_backward"]),
        LayerKind::Dropout(_) => elementwise(["dropout_forward", "dropout_backward"]),
        LayerKind::Channelwise(_) => {
            let warps = (groups * written.positions()).div_ceil(4).min(MAX_WARPS);
            launch(["channelwise_forward", "channelwise_backward"], [written.channels, 1, 1], warps)
        }
    }
}

fn expands(depthwise: &Layer) -> bool {
    depthwise.output.channels > depthwise.input.channels
}

fn links(layer: &Layer) -> Option<&Links> {
    match &layer.kind {
        LayerKind::Convolution(conv) => Some(&conv.links),
        LayerKind::Depthwise { links, .. } | LayerKind::MaxPool(links) | LayerKind::Patches(links) => Some(links),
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
            own.rectifies = i32::from(kind.rectifies);
            (own.slope, own.epsilon) = (offset(kind.slope), kind.norm.map_or(0.0, |norm| norm.epsilon));
        }
        LayerKind::Elementwise { rectifies, .. } => own.rectifies = i32::from(*rectifies),
        LayerKind::Join(first) => own.first_channel = *first as i32,
        LayerKind::Dropout(dropout) => (own.dropout_threshold, own.dropout_gain) = (dropout.threshold, dropout.gain),
        LayerKind::MaxPool(_) | LayerKind::GlobalAveragePool | LayerKind::Patches(_) => {}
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
            LayerKind::Depthwise { .. } if expands(layer) => {
                [Some((Tensor::Expansion, taps * layer.input.channels)), None]
            }
            LayerKind::Depthwise { .. } => [Some((Tensor::Depthwise, (taps * layer.input.channels).div_ceil(2))), None],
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
