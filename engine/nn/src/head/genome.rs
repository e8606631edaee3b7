//! A head's genes and their written form.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(super) const BLOCKS: [Block; 4] = [Block::Residual, Block::Conv, Block::Inverted, Block::Separable];
pub(super) const KERNELS: [usize; 3] = [1, 3, 5];
pub(super) const MULTIPLIERS: [usize; 4] = [1, 2, 4, 8];
pub(super) const STEM_WIDTH: usize = 8;

const MAX_KERNEL: usize = 9;
const MAX_MULTIPLIER: usize = 64;
const MAX_DEPTH: usize = 16;
const MAX_STEM_WIDTH: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Block {
    Residual,
    Conv,
    Inverted,
    Separable,
}

/// Everything that decides a head's architecture.
///
/// It is written as the thesis' 13 digits, such as `1111001121002`. Genes that the digits cannot hold follow by name,
/// as in `1111001121002,depth=2`, or replace them, as in `blocks=111100,kernels=773311,multiplier=3`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Genome {
    pub blocks: [Block; 6],
    pub kernels: [usize; 6],
    /// The FLOPs multiplier.
    pub multiplier: usize,
    /// How often each normal block is repeated.
    pub depth: usize,
    /// Channels after the first convolution.
    pub stem_width: usize,
    /// Whether a PReLU comes before the first convolution.
    pub input_prelu: bool,
}

impl Genome {
    /// The head that the thesis starts from, `1111110111101`.
    pub const BASELINE: Self = Self {
        blocks: [Block::Conv; 6],
        kernels: [1, 3, 3, 3, 3, 1],
        multiplier: 2,
        depth: 1,
        stem_width: STEM_WIDTH,
        input_prelu: false,
    };

    /// Reads the written form. Genes that `text` leaves out are those of `base`.
    pub fn parse(text: &str, base: Self) -> Result<Self> {
        let mut genome = base;
        let read = text.split(',').try_for_each(|part| match part.split_once('=') {
            Some((name, value)) => genome.set_named(name.trim(), value.trim()),
            None => genome.set_digits(part.trim()),
        });
        read.and_then(|()| genome.check()).with_context(|| format!("`{text}` is not a genome"))?;
        Ok(genome)
    }

    /// Channels of the first blocks: the widest for which the FLOPs stay near `multiplier` times the smallest head's.
    pub fn width(&self) -> usize {
        (64 * self.multiplier / self.depth).isqrt()
    }

    pub(super) fn check(&self) -> Result<()> {
        let within = |name: &str, value: usize, most: usize| {
            ensure!((1..=most).contains(&value), "{name} is {value}, but must be from 1 to {most}");
            Ok(())
        };
        self.kernels.iter().try_for_each(|&kernel| within("a kernel size", kernel, MAX_KERNEL))?;
        within("the FLOPs multiplier", self.multiplier, MAX_MULTIPLIER)?;
        within("the depth", self.depth, MAX_DEPTH)?;
        within("the stem width", self.stem_width, MAX_STEM_WIDTH)
    }

    fn set_digits(&mut self, text: &str) -> Result<()> {
        let digits: [usize; 13] = digits(text)?;
        for block in 0..6 {
            self.blocks[block] = pick(&BLOCKS, &digits, block)?;
            self.kernels[block] = pick(&KERNELS, &digits, 6 + block)?;
        }
        self.multiplier = pick(&MULTIPLIERS, &digits, 12)?;
        Ok(())
    }

    fn set_named(&mut self, name: &str, value: &str) -> Result<()> {
        let number = || value.parse().ok().with_context(|| format!("{name} is `{value}`, which is not a whole number"));
        match name {
            "blocks" => {
                let digits: [usize; 6] = digits(value)?;
                for block in 0..6 {
                    self.blocks[block] = pick(&BLOCKS, &digits, block)?;
                }
            }
            "kernels" => self.kernels = digits(value)?,
            "multiplier" => self.multiplier = number()?,
            "depth" => self.depth = number()?,
            "stem_width" => self.stem_width = number()?,
            "input_prelu" => self.input_prelu = value.parse().context("input_prelu must be true or false")?,
            _ => bail!(
                "unknown gene `{name}`; the genes are blocks, kernels, multiplier, depth, stem_width and input_prelu"
            ),
        }
        Ok(())
    }
}

impl fmt::Display for Genome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let join = |digits: &[usize]| digits.iter().map(usize::to_string).collect::<String>();
        let index = |choices: &[usize], value| choices.iter().position(|&choice| choice == value);
        let blocks = join(&self.blocks.map(|block| block as usize));
        let kernels: Option<Vec<_>> = self.kernels.iter().map(|&kernel| index(&KERNELS, kernel)).collect();
        let mut text = match kernels.zip(index(&MULTIPLIERS, self.multiplier)) {
            Some((kernels, multiplier)) => format!("{blocks}{}{multiplier}", join(&kernels)),
            None => format!("blocks={blocks},kernels={},multiplier={}", join(&self.kernels), self.multiplier),
        };
        if self.depth != 1 {
            text += &format!(",depth={}", self.depth);
        }
        if self.stem_width != STEM_WIDTH {
            text += &format!(",stem_width={}", self.stem_width);
        }
        if self.input_prelu {
            text += ",input_prelu=true";
        }
        f.pad(&text)
    }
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
