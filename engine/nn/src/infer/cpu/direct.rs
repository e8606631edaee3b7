//! Convolution straight from the input map, with no copy of its windows and no arithmetic on padding.

use std::ops::Range;

use super::epilogue::Epilogue;
use super::int8::Quantization;
use super::memory::Map;
use super::product::{Panel, Prefetcher, Product, Row, Run, Target, panels_and_rows};
use crate::network::{Conv, Shape, Window};
use crate::simd::lanes::{Lanes, WORD};
use crate::workers::{Share, Workers};

/// Weights that stay in the second-level cache while all rows pass, beside the next block and the maps.
const BLOCK_BYTES: usize = 160 << 10;
/// Rows that meet each panel of a block in turn: a multiple of every tile's height.
const CHUNK_ROWS: usize = 48;

pub struct Direct {
    conv: Conv,
    channels: [usize; 2],
    /// Each with the first input channel that it reads.
    panels: Vec<(Panel, usize)>,
    /// Input channels that a panel reads at each tap, in whole words. Fewer than all only with groups.
    depth: usize,
    /// Bytes in an element of the input and of the weights.
    element: usize,
    quantization: Option<Quantization>,
}

/// A convolution's input: a map, or its quantised copy.
pub struct Operand<'a> {
    start: *const u8,
    shape: Shape,
    samples: usize,
    /// Bytes in an element, and from one pixel to the next.
    element: usize,
    pitch: usize,
    /// The quantisation scale of each sample, or none.
    scales: &'a [f32],
}

// SAFETY: an operand is only read, and nothing writes a step's input while the step runs.
unsafe impl Sync for Operand<'_> {}

impl<'a> Operand<'a> {
    pub fn map<L: Lanes>(map: &'a Map<L>) -> Self {
        let (start, element) = (map.address(0, 0).cast_const().cast(), size_of::<L::Element>());
        Self { start, shape: map.shape, samples: map.samples, element, pitch: map.pitch * element, scales: &[] }
    }

    pub fn quantized<L: Lanes>((bytes, scales): (&'a [u8], &'a [f32]), shape: Shape) -> Self {
        let pitch = L::padded(shape.channels);
        assert!(bytes.len() >= scales.len() * shape.positions() * pitch);
        Self { start: bytes.as_ptr(), shape, samples: scales.len(), element: 1, pitch, scales }
    }
}

/// Output rows or columns whose windows meet the input with the same taps.
pub struct Band {
    outputs: Range<usize>,
    pub taps: Range<usize>,
}

impl Direct {
    /// With `quantization`, it runs on bytes.
    pub fn new<L: Lanes>(conv: Conv, [inputs, outputs]: [usize; 2], quantization: Option<Quantization>) -> Self {
        let element = if quantization.is_some() { 1 } else { size_of::<L::Element>() };
        let (group_inputs, group_outputs) = (inputs / conv.groups, outputs / conv.groups);
        let panels = Panel::cover::<L>(outputs, (group_outputs.div_ceil(L::WIDTH)).min(L::TILE_VECTORS));
        let reads = |panel: &Panel| {
            let end = outputs.min(panel.channel + panel.columns::<L>());
            panel.channel / group_outputs * group_inputs..end.div_ceil(group_outputs) * group_inputs
        };
        let depth = panels.iter().map(|panel| reads(panel).len()).max().unwrap_or(0).next_multiple_of(WORD / element);
        let last_start = inputs.next_multiple_of(WORD / element) - depth;
        let panels = panels.iter().map(|panel| (*panel, reads(panel).start.min(last_start))).collect();
        Self { conv, channels: [inputs, outputs], panels, depth, element, quantization }
    }

    pub fn is_quantized(&self) -> bool {
        self.quantization.is_some()
    }

    /// Words of packed weights before output `channel`.
    fn offset(&self, channel: usize) -> usize {
        self.conv.window.taps() * self.depth * self.element / WORD * channel
    }

    pub fn packed_words<L: Lanes>(&self) -> usize {
        self.offset(L::padded(self.channels[1]))
    }

    /// Fills `packed`, which holds zeros. Weights between different groups stay zero.
    pub fn pack<L: Lanes>(&self, weight: &[f32], packed: &mut [u32]) {
        match &self.quantization {
            Some(int8) => self.pack_as::<L, i8>(&int8.round(weight, self.channels), packed, |whole| whole as i8),
            None => self.pack_as::<L, L::Element>(weight, packed, L::round),
        }
    }

    fn pack_as<L: Lanes, E: bytemuck::Pod>(&self, weight: &[f32], packed: &mut [u32], round: impl Fn(f32) -> E + Copy) {
        let [group_inputs, group_outputs] = self.channels.map(|channels| channels / self.conv.groups);
        let outputs = self.channels[1];
        for &(panel, first_input) in &self.panels {
            let end = outputs.min(panel.channel + panel.columns::<L>());
            for group in panel.channel / group_outputs..end.div_ceil(group_outputs) {
                let columns = panel.channel.max(group * group_outputs)..end.min((group + 1) * group_outputs);
                let packed =
                    bytemuck::cast_slice_mut(&mut packed[self.offset(panel.channel) + columns.start - panel.channel..]);
                for (tap, rows) in weight.chunks_exact(group_inputs * outputs).enumerate() {
                    let first_depth = tap * self.depth + group * group_inputs - first_input;
                    for (depth, row) in (first_depth..).zip(rows.chunks_exact(outputs)) {
                        panel.pack::<L, E>(packed, depth, &row[columns.clone()], round);
                    }
                }
            }
        }
    }

    pub fn run<L: Lanes>(&self, workers: Workers<L>, weights: &[u32], input: &Operand, epilogue: &Epilogue<L>) {
        let (window, output) = (self.conv.window, epilogue.output);
        assert!(weights.len() == self.packed_words::<L>());
        assert!(input.element == self.element && input.samples == output.samples);
        assert!([input.shape.channels, output.shape.channels] == self.channels);
        assert!([output.shape.height, output.shape.width] == window.output_sides(input.shape));
        let bands = [0, 1].map(|axis| bands(window, input.shape, axis));
        let panel_bytes = self.offset(self.panels[0].0.columns::<L>()) * WORD;
        let weights_are_larger = size_of_val(weights) > input.samples * input.shape.elements() * self.element;
        workers.pool.share(output.pixels() * weights.len() / L::WIDTH, &|share| {
            let (panels, rows) = panels_and_rows(share, self.panels.len(), weights_are_larger);
            for block in self.panels[panels].chunks((BLOCK_BYTES / panel_bytes).max(1)) {
                let (last, _) = block[block.len() - 1];
                let block_end = weights[self.offset(last.channel + last.columns::<L>())..].as_ptr();
                let mut prefetcher = Prefetcher::new::<L>(block_end, rows.of(output.pixels()).len());
                for region in bands[0].iter().flat_map(|rows| bands[1].iter().map(move |columns| [rows, columns])) {
                    let runs = self.runs(input, region);
                    for_each_chunk(window, input, &output, region, rows, |rows| {
                        for &(panel, first_input) in block {
                            let product = Product {
                                input: input.start.wrapping_add(first_input * self.element),
                                runs: &runs,
                                panel,
                                weights: weights[self.offset(panel.channel)..].as_ptr(),
                                quantization: self.quantization.as_ref(),
                                target: Target::Epilogue(epilogue),
                            };
                            // SAFETY: rows and runs name live taps only, in maps and weights of the sizes asserted.
                            unsafe { product.compute(workers.lanes, rows, &mut prefetcher) }
                        }
                    });
                }
            }
        });
    }

    /// The live taps of a window in `region`, from the first of them. Neighbours in memory are one run.
    fn runs(&self, input: &Operand, [rows, columns]: [&Band; 2]) -> Vec<Run> {
        let (mut runs, words) = (Vec::<Run>::new(), self.depth * self.element / WORD);
        for (down, row) in rows.taps.clone().enumerate() {
            for (across, column) in columns.taps.clone().enumerate() {
                let start = (down * input.shape.width + across) * input.pitch;
                let depth = (row * self.conv.window.kernel[1] + column) * words;
                match runs.last_mut() {
                    Some(last) if last.input + last.words * WORD == start && last.depth + last.words == depth => {
                        last.words += words;
                    }
                    _ => runs.push(Run { input: start, depth, words }),
                }
            }
        }
        runs
    }
}

pub fn bands(window: Window, input: Shape, axis: usize) -> Vec<Band> {
    let mut bands = Vec::<Band>::new();
    for output in 0..window.output_sides(input)[axis] {
        let taps = window.live_taps(input, axis, output);
        match bands.last_mut() {
            Some(band) if band.taps == taps => band.outputs.end += 1,
            _ => bands.push(Band { outputs: output..output + 1, taps }),
        }
    }
    bands
}

/// Calls `compute` on a share of the pixels of `region` in all samples, a chunk at a time.
pub fn for_each_chunk<L: Lanes>(
    window: Window,
    input: &Operand,
    output: &Map<L>,
    region: [&Band; 2],
    share: Share,
    mut compute: impl FnMut(&[Row]),
) {
    let [height, width] = region.map(|band| band.outputs.len());
    let mut pending = share.of(output.samples * height * width);
    let mut chunk = [Row::default(); CHUNK_ROWS * 3 / 2];
    while !pending.is_empty() {
        let count = if pending.len() <= chunk.len() { pending.len() } else { CHUNK_ROWS };
        let mut unfilled = &mut chunk[..count];
        let (line, mut across) = (pending.start / width, pending.start % width);
        let (mut sample, mut down) = (line / height, line % height);
        while let Some(stretch) = unfilled.split_off_mut(..unfilled.len().min(width - across).max(1)) {
            let at = [region[0].outputs.start + down, region[1].outputs.start + across];
            let [y, x] = [0, 1].map(|axis| window.input_under(axis, at[axis], region[axis].taps.start));
            let first_input = ((sample * input.shape.height + y) * input.shape.width + x) * input.pitch;
            let (first_output, stride) = (output.pixel(sample, at[0], at[1]), window.stride[1] * input.pitch);
            let scale = input.scales.get(sample).copied().unwrap_or(1.0);
            for (step, row) in stretch.iter_mut().enumerate() {
                *row = Row { input: first_input + step * stride, output: first_output + step, scale };
            }
            (sample, down, across) = if down + 1 == height { (sample + 1, 0, 0) } else { (sample, down + 1, 0) };
        }
        compute(&chunk[..count]);
        pending.start += count;
    }
}
