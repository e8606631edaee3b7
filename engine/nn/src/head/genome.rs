//! A head's genes and their written form.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use arrayvec::ArrayString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
const MAX_LAYER_NAME: usize = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Block {
    Residual,
    Conv,
    Inverted,
    Separable,
    /// Leaves the block out.
    None,
}

/// How the six blocks are joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// A linear stem, three max-pools and a linear hidden layer.
    Thesis,
    /// Batch norm and PReLU after the stem, strides in place of pools, and PReLU after the hidden layer.
    Compact,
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
    /// The backbone's layer, in place of the experiment's.
    pub layer: Option<ArrayString<MAX_LAYER_NAME>>,
    /// In place of the training settings' own.
    pub dropout: Option<Real>,
    /// In place of the training settings' own.
    pub learning_rate: Option<Real>,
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
        layer: None,
        dropout: None,
        learning_rate: None,
    };

    /// Reads the written form. Genes that `text` leaves out are those of `base`.
    pub fn parse(text: &str, base: Self) -> Result<Self> {
        let mut genome = base;
        let read = text.split(',').try_for_each(|part| match part.split_once('=') {
            Some((name, value)) => genome.set(&name.trim().to_ascii_lowercase(), value.trim()),
            None => genome.set_digits(part.trim()),
        });
        read.with_context(|| format!("`{text}` is not a genome"))?;
        Ok(genome)
    }

    /// Channels of the first blocks: the widest for which the FLOPs stay near `multiplier` times the smallest head's.
    pub fn width(&self) -> usize {
        (64 * self.multiplier / self.depth).isqrt()
    }

    /// Sets one gene, or all six blocks or kernels, from the written form.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let whole = |most: usize| {
            let number = value.parse().ok().filter(|number| (1..=most).contains(number));
            number.with_context(|| format!("{name} is `{value}`, but must be a whole number from 1 to {most}"))
        };
        let even = || {
            let width = whole(MAX_WIDTH)?;
            ensure!(width % 2 == 0, "{name} is {width}, but must be even");
            Ok(Some(width))
        };
        let real = |range: std::ops::Range<f64>, rule: &str| {
            let number = value.parse().ok().filter(|number| range.contains(number));
            number.map(Real).with_context(|| format!("{name} is `{value}`, but must be {rule}"))
        };
        let place =
            |prefix| name.strip_prefix(prefix)?.parse::<usize>().ok()?.checked_sub(1).filter(|&place| place < 6);
        match name {
            "blocks" => {
                let digits: [usize; 6] = digits(value)?;
                (0..6).try_for_each(|block| pick(&ALL_BLOCKS, &digits, block).map(|kind| self.blocks[block] = kind))?;
            }
            "kernels" => {
                let sizes: [usize; 6] = digits(value)?;
                (1..)
                    .zip(sizes)
                    .try_for_each(|(block, size)| self.set(&format!("kernel{block}"), &size.to_string()))?;
            }
            _ if let Some(block) = place("block") => self.blocks[block] = from_name(value)?,
            _ if let Some(block) = place("kernel") => self.kernels[block] = whole(MAX_KERNEL)?,
            "multiplier" => self.multiplier = whole(MAX_MULTIPLIER)?,
            "depth" => self.depth = whole(MAX_DEPTH)?,
            "layout" => self.layout = from_name(value)?,
            "stem_width" => self.stem_width = whole(MAX_WIDTH)?,
            "middle_width" => self.middle_width = even()?,
            "last_width" => self.last_width = even()?,
            "input_prelu" => self.input_prelu = value.parse().context("input_prelu must be true or false")?,
            "layer" => {
                let layer = ArrayString::from(value).ok().filter(|layer| !layer.is_empty() && !layer.contains(','));
                self.layer = Some(
                    layer.with_context(|| format!("a layer's name has 1 to {MAX_LAYER_NAME} bytes and no comma"))?,
                );
            }
            "dropout" => self.dropout = Some(real(0.0..1.0, "at least 0 and below 1")?),
            "learning_rate" => self.learning_rate = Some(real(f64::MIN_POSITIVE..f64::INFINITY, "above 0")?),
            _ => bail!(
                "unknown gene `{name}`\nhint: the genes are blocks, kernels, multiplier, depth, layout, stem_width, \
                 middle_width, last_width, input_prelu, layer, dropout and learning_rate"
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
        let join = |digits: [usize; 6]| digits.map(|digit| digit.to_string()).concat();
        let mut text = self.digits().unwrap_or_else(|| {
            let blocks = join(self.blocks.map(|block| block as usize));
            format!("blocks={blocks},kernels={},multiplier={}", join(self.kernels), self.multiplier)
        });
        let named = |genome: &Self| {
            [
                ("depth", Some(genome.depth.to_string())),
                ("layout", Some(name_of(genome.layout))),
                ("stem_width", Some(genome.stem_width.to_string())),
                ("middle_width", genome.middle_width.map(|width| width.to_string())),
                ("last_width", genome.last_width.map(|width| width.to_string())),
                ("input_prelu", Some(genome.input_prelu.to_string())),
                ("layer", genome.layer.map(|layer| layer.to_string())),
                ("dropout", genome.dropout.map(|Real(share)| share.to_string())),
                ("learning_rate", genome.learning_rate.map(|Real(rate)| rate.to_string())),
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
