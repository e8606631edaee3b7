//! Where each tensor lies in the one array of weights of a tuned back end. Adam's moments have the same layout.

use anyhow::Result;

use crate::network::Parameter;
use crate::weights::{Model, Tensor, Weights};

/// Every tensor starts on a cache line.
const ALIGNMENT: usize = 16;
/// A kernel's input channels are padded with zeros to a multiple of this.
pub(super) const INPUT_BLOCK: usize = crate::simd::tile::BLOCK;

/// A tensor's place, counted in floats.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub start: usize,
    pub len: usize,
}

impl Slot {
    pub fn range(&self) -> std::ops::Range<usize> {
        self.start..self.start + self.len
    }
}

struct Entry {
    parameter: Parameter,
    slot: Slot,
    /// A kernel's taps, input channels and output channels, if it is in panels.
    sizes: Option<[usize; 3]>,
}

pub(super) struct ParameterLayout {
    panel_width: usize,
    entries: Vec<Entry>,
    len: usize,
}

impl ParameterLayout {
    pub fn new(panel_width: usize) -> Self {
        Self { panel_width, entries: Vec::new(), len: 0 }
    }

    /// Places a tensor as it is.
    pub fn plain(&mut self, parameter: &Parameter) -> Slot {
        self.place(parameter, parameter.elements(), None)
    }

    /// Places a convolution's kernel as `[output panel, tap, padded input channel, output channel in the panel]`.
    /// With `taps` of one, the taps of a larger kernel count as input channels.
    pub fn panels(&mut self, kernel: &Parameter, taps: usize) -> Slot {
        let outputs = kernel.dims[3];
        let inputs = kernel.elements() / (taps * outputs);
        let len = outputs.next_multiple_of(self.panel_width) * taps * inputs.next_multiple_of(INPUT_BLOCK);
        self.place(kernel, len, Some([taps, inputs, outputs]))
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Writes the model's weights into `packed`, which must hold zeros.
    pub fn pack(&self, model: &Model, packed: &mut [f32]) -> Result<()> {
        for entry in &self.entries {
            let values = model.values(&entry.parameter)?;
            self.for_each_run(entry, |plain, at, len| {
                packed[at..at + len].copy_from_slice(&values[plain..plain + len])
            });
        }
        Ok(())
    }

    pub fn unpack(&self, packed: &[f32]) -> Weights {
        self.entries.iter().map(|entry| self.tensor(entry, packed)).collect()
    }

    pub fn unpack_trainable(&self, packed: &[f32]) -> Weights {
        self.entries.iter().filter(|entry| entry.parameter.trainable).map(|entry| self.tensor(entry, packed)).collect()
    }

    fn tensor(&self, entry: &Entry, packed: &[f32]) -> (String, Tensor) {
        let mut data = vec![0.0; entry.parameter.elements()];
        self.for_each_run(entry, |plain, at, len| data[plain..plain + len].copy_from_slice(&packed[at..at + len]));
        (entry.parameter.name.clone(), Tensor { dims: entry.parameter.dims.clone(), data })
    }

    fn place(&mut self, parameter: &Parameter, len: usize, sizes: Option<[usize; 3]>) -> Slot {
        let slot = Slot { start: self.len, len: len.next_multiple_of(ALIGNMENT) };
        self.len += slot.len;
        self.entries.push(Entry { parameter: parameter.clone(), slot, sizes });
        slot
    }

    /// Calls `copy(index in the tensor, index in the array, length)` for each stretch that is contiguous in both.
    fn for_each_run(&self, entry: &Entry, mut copy: impl FnMut(usize, usize, usize)) {
        let Some([taps, inputs, outputs]) = entry.sizes else {
            return copy(0, entry.slot.start, entry.parameter.elements());
        };
        let (width, padded) = (self.panel_width, inputs.next_multiple_of(INPUT_BLOCK));
        for tap in 0..taps {
            for input in 0..inputs {
                for (panel, first) in (0..outputs).step_by(width).enumerate() {
                    let at = entry.slot.start + ((panel * taps + tap) * padded + input) * width;
                    copy((tap * inputs + input) * outputs + first, at, width.min(outputs - first));
                }
            }
        }
    }
}
