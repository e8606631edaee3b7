//! A head's genes and their written form.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use arrayvec::ArrayString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::layers::Block;
use super::stages::{STAGES, Stages};

/// In the order of their digits.
const ALL_BLOCKS: [Block; 5] = [Block::Residual, Block::Conv, Block::Inverted, Block::Separable, Block::None];

// The thesis' choices, which its 13 digits number.
pub(super) const BLOCKS: &[Block] = ALL_BLOCKS.split_at(4).0;
pub(super) const KERNELS: &[usize] = &[1, 3, 5];
pub(super) const MULTIPLIERS: &[usize] = &[1, 2, 4, 8];

const MAX_KERNEL: usize = 9;
const MAX_MULTIPLIER: usize = 64;
const MAX_DEPTH: usize = 16;
const MAX_WIDTH: usize = 1024;
const MAX_STAGE_DEPTH: usize = 9;
const MAX_STEM_STRIDE: usize = 8;
const MAX_SIZE: usize = 1024;
pub const MAX_BATCH_SIZE: usize = 4096;
const MAX_LAYER_NAME: usize = 96;
const SHARED_GENES: &str = "layout, size, layer, dropout, learning_rate, batch_size, weight_decay and augment";

/// How the blocks are joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// A linear stem, three max-pools and a linear hidden layer.
    Thesis,
    /// Batch norm and PReLU after the stem, strides in place of pools, and PReLU after the hidden layer.
    Compact,
    /// A whole network for pixels: a strided stem, and four stages that each have their own type, width and depth.
    Stages,
}

/// A finite number that can be part of a key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Real(pub f64);

impl Eq for Real {}

impl Hash for Real {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // Adding zero makes the two zeros one.
        (self.0 + 0.0).to_bits().hash(state);
    }
}

/// Everything that a search decides about a candidate.
///
/// It is written as the thesis' 13 digits, such as `1111001121002`. Genes that the digits cannot hold follow by name,
/// as in `1111001121002,depth=2`, or replace them, as in `blocks=414414,kernels=171131,multiplier=3`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Genome {
    pub blocks: [Block; 6],
    pub kernels: [usize; 6],
    /// The FLOPs multiplier.
    pub multiplier: usize,
    /// How often each normal block is repeated.
    pub depth: usize,
    pub layout: Layout,
    /// Channels after the first convolution.
    pub stem_width: usize,
    /// Channels after the second block, in place of twice [`Self::width`].
    pub middle_width: Option<usize>,
    /// Channels after the fifth block, in place of 24 times [`Self::width`].
    pub last_width: Option<usize>,
    /// Whether a PReLU comes before the first convolution.
    pub input_prelu: bool,
    /// The genes of [`Layout::Stages`], which has none of those above.
    pub stages: Stages,
    /// The side of the input, in place of the experiment's.
    pub size: Option<u32>,
    /// The backbone's layer, in place of the experiment's.
    pub layer: Option<ArrayString<MAX_LAYER_NAME>>,
    /// In place of the training settings' own.
    pub dropout: Option<Real>,
    /// In place of the training settings' own.
    pub learning_rate: Option<Real>,
    /// In place of the training settings' own.
    pub batch_size: Option<usize>,
    /// In place of the training settings' own.
    pub weight_decay: Option<Real>,
    /// A factor on the strength of the experiment's augmentation.
    pub augment: Option<Real>,
}

impl Genome {
    /// The head that the thesis starts from, `1111110111101`.
    pub const BASELINE: Self = Self {
        blocks: [Block::Conv; 6],
        kernels: [1, 3, 3, 3, 3, 1],
        multiplier: 2,
        depth: 1,
        layout: Layout::Thesis,
        stem_width: 8,
        middle_width: None,
        last_width: None,
        input_prelu: false,
        stages: Stages::USUAL,
        size: None,
        layer: None,
        dropout: None,
        learning_rate: None,
        batch_size: None,
        weight_decay: None,
        augment: None,
    };

    /// Reads the written form. Genes that `text` leaves out are those of `base`.
    pub fn parse(text: &str, base: Self) -> Result<Self> {
        let mut genome = base;
        let read = text.split(',').try_for_each(|part| match part.split_once('=') {
            Some((name, value)) => genome.set(&name.trim().to_ascii_lowercase(), value.trim()),
            None if genome.layout == Layout::Stages => {
                bail!("13 digits describe a head on a backbone\nhint: name the genes, as in widths=16/32/48/80,depths=0112")
            }
            None => genome.set_digits(part.trim()),
        });
        read.with_context(|| format!("`{text}` is not a genome"))?;
        Ok(genome)
    }

    /// Channels of the first blocks: the widest for which the FLOPs stay near `multiplier` times the smallest head's.
    pub fn width(&self) -> usize {
        (64 * self.multiplier / self.depth).isqrt()
    }

    /// Sets one gene, or that of every block or stage, from the written form.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let real = |range: std::ops::Range<f64>, rule: &str| {
            let number = value.parse().ok().filter(|number| range.contains(number));
            number.map(Real).with_context(|| format!("{name} is `{value}`, but must be {rule}"))
        };
        match name {
            "layout" => self.set_layout(from_name(value)?),
            "size" => self.size = Some(whole(name, value, 1..=MAX_SIZE)? as u32),
            "layer" => {
                let layer = ArrayString::from(value).ok().filter(|layer| !layer.is_empty() && !layer.contains(','));
                self.layer = Some(
                    layer.with_context(|| format!("a layer's name has 1 to {MAX_LAYER_NAME} bytes and no comma"))?,
                );
            }
            "dropout" => self.dropout = Some(real(0.0..1.0, "at least 0 and below 1")?),
            "learning_rate" => self.learning_rate = Some(real(f64::MIN_POSITIVE..f64::INFINITY, "above 0")?),
            "batch_size" => self.batch_size = Some(whole(name, value, 2..=MAX_BATCH_SIZE)?),
            "weight_decay" => self.weight_decay = Some(real(0.0..f64::INFINITY, "0 or more")?),
            "augment" => self.augment = Some(real(0.0..4.0, "at least 0 and below 4")?),
            "blocks" | "kernels" | "widths" | "depths" => self.set_each(name, value)?,
            _ if self.layout == Layout::Stages => self.set_of_stages(name, value)?,
            _ => self.set_of_head(name, value)?,
        }
        Ok(())
    }

    /// Genes that the layout lacks go back to their usual values, so that equal networks have equal genomes.
    fn set_layout(&mut self, layout: Layout) {
        if (layout == Layout::Stages) != (self.layout == Layout::Stages) {
            let Self { size, layer, dropout, learning_rate, batch_size, weight_decay, augment, .. } = *self;
            *self = Self { size, layer, dropout, learning_rate, batch_size, weight_decay, augment, ..Self::BASELINE };
        }
        self.layout = layout;
    }

    /// `value` has one digit for each block or stage, or numbers with slashes between them.
    fn set_each(&mut self, name: &str, value: &str) -> Result<()> {
        let parts: Vec<String> = match value.contains('/') {
            true => value.split('/').map(|part| part.trim().to_owned()).collect(),
            false => value.chars().map(String::from).collect(),
        };
        let count = if self.layout == Layout::Stages { STAGES } else { self.blocks.len() };
        ensure!(
            parts.len() == count,
            "{name} needs {count} digits, or numbers with / between them, not {}",
            parts.len()
        );
        for (place, mut part) in (1..).zip(parts) {
            let gene = format!("{}{place}", name.trim_end_matches('s'));
            if name == "blocks" {
                part = name_of(ALL_BLOCKS[whole(&gene, &part, 0..=ALL_BLOCKS.len() - 1)?]);
            }
            self.set(&gene, &part)?;
        }
        Ok(())
    }

    fn set_of_head(&mut self, name: &str, value: &str) -> Result<()> {
        let up_to = |most| whole(name, value, 1..=most);
        let even = || {
            let width = up_to(MAX_WIDTH)?;
            ensure!(width % 2 == 0, "{name} is {width}, but must be even");
            Ok(Some(width))
        };
        let place = |prefix| place_in(name, prefix, Self::BASELINE.blocks.len());
        match name {
            _ if let Some(block) = place("block") => self.blocks[block] = from_name(value)?,
            _ if let Some(block) = place("kernel") => self.kernels[block] = up_to(MAX_KERNEL)?,
            "multiplier" => self.multiplier = up_to(MAX_MULTIPLIER)?,
            "depth" => self.depth = up_to(MAX_DEPTH)?,
            "stem_width" => self.stem_width = up_to(MAX_WIDTH)?,
            "middle_width" => self.middle_width = even()?,
            "last_width" => self.last_width = even()?,
            "input_prelu" => self.input_prelu = value.parse().context("input_prelu must be true or false")?,
            _ => bail!(
                "unknown gene `{name}`\nhint: a head's genes are blocks, kernels, multiplier, depth, stem_width, \
                 middle_width, last_width, input_prelu, {SHARED_GENES}; those of a whole network follow layout=stages"
            ),
        }
        Ok(())
    }

    fn set_of_stages(&mut self, name: &str, value: &str) -> Result<()> {
        let (stages, place) = (&mut self.stages, |prefix| place_in(name, prefix, STAGES));
        match name {
            _ if let Some(stage) = place("block") => stages.blocks[stage] = from_name(value)?,
            _ if let Some(stage) = place("kernel") => stages.kernels[stage] = whole(name, value, 1..=MAX_KERNEL)?,
            _ if let Some(stage) = place("width") => stages.widths[stage] = whole(name, value, 1..=MAX_WIDTH)?,
            _ if let Some(stage) = place("depth") => stages.depths[stage] = whole(name, value, 0..=MAX_STAGE_DEPTH)?,
            "stem_stride" => stages.stem_stride = whole(name, value, 1..=MAX_STEM_STRIDE)?,
            "pooling" => stages.pooling = from_name(value)?,
            _ => bail!(
                "unknown gene `{name}`\nhint: a whole network's genes are blocks, kernels, widths, depths, stem_stride, \
                 pooling, {SHARED_GENES}"
            ),
        }
        Ok(())
    }

    fn set_digits(&mut self, text: &str) -> Result<()> {
        let digits: [usize; 13] = digits(text)?;
        for block in 0..6 {
            self.blocks[block] = pick(BLOCKS, &digits, block)?;
            self.kernels[block] = pick(KERNELS, &digits, 6 + block)?;
        }
        self.multiplier = pick(MULTIPLIERS, &digits, 12)?;
        Ok(())
    }

    /// The thesis' 13 digits, if they can hold the blocks, the kernels and the multiplier.
    fn digits(&self) -> Option<String> {
        let blocks = self.blocks.iter().map(|block| BLOCKS.iter().position(|choice| choice == block));
        let kernels = self.kernels.iter().map(|kernel| KERNELS.iter().position(|choice| choice == kernel));
        let multiplier = MULTIPLIERS.iter().position(|&choice| choice == self.multiplier);
        blocks.chain(kernels).chain([multiplier]).map(|digit| Some(digit?.to_string())).collect()
    }
}

impl fmt::Display for Genome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let join = |numbers: &[usize], between| Vec::from_iter(numbers.iter().map(usize::to_string)).join(between);
        let of_blocks = |blocks: &[Block], kernels| {
            let blocks = Vec::from_iter(blocks.iter().map(|&block| block as usize));
            format!("blocks={},kernels={}", join(&blocks, ""), join(kernels, ""))
        };
        let Stages { blocks, kernels, widths, depths, .. } = &self.stages;
        let mut text = if self.layout == Layout::Stages {
            let (widths, depths) = (join(widths, "/"), join(depths, ""));
            format!("layout=stages,{},widths={widths},depths={depths}", of_blocks(blocks, kernels))
        } else {
            let by_name = || format!("{},multiplier={}", of_blocks(&self.blocks, &self.kernels), self.multiplier);
            self.digits().unwrap_or_else(by_name)
        };
        let named = |genome: &Self| {
            [
                ("depth", Some(genome.depth.to_string())),
                ("layout", (genome.layout != Layout::Stages).then(|| name_of(genome.layout))),
                ("stem_width", Some(genome.stem_width.to_string())),
                ("middle_width", genome.middle_width.map(|width| width.to_string())),
                ("last_width", genome.last_width.map(|width| width.to_string())),
                ("input_prelu", Some(genome.input_prelu.to_string())),
                ("stem_stride", Some(genome.stages.stem_stride.to_string())),
                ("pooling", Some(name_of(genome.stages.pooling))),
                ("size", genome.size.map(|size| size.to_string())),
                ("layer", genome.layer.map(|layer| layer.to_string())),
                ("dropout", genome.dropout.map(|Real(share)| share.to_string())),
                ("learning_rate", genome.learning_rate.map(|Real(rate)| rate.to_string())),
                ("batch_size", genome.batch_size.map(|size| size.to_string())),
                ("weight_decay", genome.weight_decay.map(|Real(decay)| decay.to_string())),
                ("augment", genome.augment.map(|Real(strength)| strength.to_string())),
            ]
        };
        for ((name, own), (_, usual)) in named(self).into_iter().zip(named(&Self::BASELINE)) {
            if let Some(value) = own.filter(|own| Some(own) != usual.as_ref()) {
                text += &format!(",{name}={value}");
            }
        }
        f.pad(&text)
    }
}

impl From<Genome> for String {
    fn from(genome: Genome) -> Self {
        genome.to_string()
    }
}

impl TryFrom<String> for Genome {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl FromStr for Genome {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text, Self::BASELINE)
    }
}

/// A block type or a layout as an experiment file writes it.
pub(super) fn name_of(choice: impl fmt::Debug) -> String {
    format!("{choice:?}").to_lowercase()
}

fn from_name<T: serde::de::DeserializeOwned>(name: &str) -> Result<T> {
    Ok(serde_json::from_value(name.to_lowercase().into())?)
}

fn whole(name: &str, value: &str, range: RangeInclusive<usize>) -> Result<usize> {
    let (number, least, most) =
        (value.parse().ok().filter(|number| range.contains(number)), range.start(), range.end());
    number.with_context(|| format!("{name} is `{value}`, but must be a whole number from {least} to {most}"))
}

/// The index of the block or stage that a name such as `kernel3` means.
fn place_in(name: &str, prefix: &str, count: usize) -> Option<usize> {
    name.strip_prefix(prefix)?.parse::<usize>().ok()?.checked_sub(1).filter(|&place| place < count)
}

fn digits<const N: usize>(text: &str) -> Result<[usize; N]> {
    let digit = |c: char| c.to_digit(10).map(|digit| digit as usize).with_context(|| format!("`{c}` is not a digit"));
    let digits: Vec<_> = text.chars().map(digit).collect::<Result<_>>()?;
    digits.as_slice().try_into().ok().with_context(|| format!("expected {N} digits, found {}", digits.len()))
}

fn pick<T: Copy>(choices: &[T], digits: &[usize], place: usize) -> Result<T> {
    let digit = digits[place];
    let most = choices.len() - 1;
    choices.get(digit).copied().with_context(|| format!("digit {} is {digit}, but must be from 0 to {most}", place + 1))
}
