//! The choices that a search has.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::genome::{BLOCKS, Block, Genome, KERNELS, MULTIPLIERS, STEM_WIDTH};

/// One value, or a list for the search to choose from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a whole number or a list of them")]
pub enum Choices {
    One(usize),
    Many(Vec<usize>),
}

impl Choices {
    pub fn values(&self) -> &[usize] {
        match self {
            Self::One(value) => std::slice::from_ref(value),
            Self::Many(values) => values,
        }
    }
}

/// The heads that the search chooses from. The default is the thesis' space.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Space {
    /// The types that each of the six blocks may have.
    pub blocks: Vec<Block>,
    /// The kernel sizes that each block may have, up to 9.
    pub kernels: Choices,
    /// FLOPs multipliers m, up to 64. The width is 8 sqrt(m / depth), rounded down.
    pub flops_multipliers: Choices,
    /// How often each normal block is repeated, up to 16.
    pub depth: Choices,
    /// Channels after the first convolution, up to 512.
    pub stem_width: Choices,
    /// Puts a PReLU before the first convolution, as the thesis' text does.
    pub input_prelu: bool,
}

impl Default for Space {
    fn default() -> Self {
        Self {
            blocks: BLOCKS.to_vec(),
            kernels: Choices::Many(KERNELS.to_vec()),
            flops_multipliers: Choices::Many(MULTIPLIERS.to_vec()),
            depth: Choices::One(1),
            stem_width: Choices::One(STEM_WIDTH),
            input_prelu: false,
        }
    }
}

/// One decision of a search.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gene {
    pub name: String,
    /// The choices, as they are written in an experiment file.
    pub choices: Vec<String>,
}

/// Where a gene goes in a genome.
#[derive(Clone, Copy)]
enum Locus {
    Block(usize),
    Kernel(usize),
    Multiplier,
    Depth,
    StemWidth,
}

impl Locus {
    fn all() -> impl Iterator<Item = Self> {
        (0..6).map(Self::Block).chain((0..6).map(Self::Kernel)).chain([Self::Multiplier, Self::Depth, Self::StemWidth])
    }

    fn name(self) -> String {
        match self {
            Self::Block(block) => format!("block{}", block + 1),
            Self::Kernel(block) => format!("kernel{}", block + 1),
            Self::Multiplier => "multiplier".to_owned(),
            Self::Depth => "depth".to_owned(),
            Self::StemWidth => "stem_width".to_owned(),
        }
    }

    fn key(self) -> &'static str {
        match self {
            Self::Block(_) => "space.blocks",
            Self::Kernel(_) => "space.kernels",
            Self::Multiplier => "space.flops_multipliers",
            Self::Depth => "space.depth",
            Self::StemWidth => "space.stem_width",
        }
    }

    fn label(self, value: usize) -> String {
        match self {
            Self::Block(_) => format!("{:?}", BLOCKS[value]).to_lowercase(),
            _ => value.to_string(),
        }
    }

    fn set(self, genome: &mut Genome, value: usize) {
        match self {
            Self::Block(block) => genome.blocks[block] = BLOCKS[value],
            Self::Kernel(block) => genome.kernels[block] = value,
            Self::Multiplier => genome.multiplier = value,
            Self::Depth => genome.depth = value,
            Self::StemWidth => genome.stem_width = value,
        }
    }
}

impl Space {
    /// Fails if a list is empty, repeats a value or goes past a limit. The other methods rely on it.
    pub fn check(&self) -> Result<()> {
        for locus in Locus::all() {
            let values = self.values(locus);
            ensure!(!values.is_empty(), "`{}` is empty", locus.key());
            for (index, &value) in values.iter().enumerate() {
                ensure!(!values[..index].contains(&value), "`{}` lists {} twice", locus.key(), locus.label(value));
                let mut genome = Genome::BASELINE;
                locus.set(&mut genome, value);
                genome.check().with_context(|| format!("`{}` is out of range", locus.key()))?;
            }
        }
        Ok(())
    }

    /// The decisions that have more than one choice, in the order of the genome's digits.
    pub fn genes(&self) -> Vec<Gene> {
        let gene = |locus: Locus| Gene {
            name: locus.name(),
            choices: self.values(locus).into_iter().map(|value| locus.label(value)).collect(),
        };
        self.searched().map(gene).collect()
    }

    /// The genome that takes the given choice for each of [`Self::genes`].
    pub fn genome(&self, choices: &[usize]) -> Genome {
        let mut genome = Genome { input_prelu: self.input_prelu, ..Genome::BASELINE };
        for locus in Locus::all() {
            locus.set(&mut genome, self.values(locus)[0]);
        }
        for (locus, &choice) in self.searched().zip(choices) {
            locus.set(&mut genome, self.values(locus)[choice]);
        }
        genome
    }

    /// The inverse of [`Self::genome`], or `None` for a genome outside this space.
    pub fn choices(&self, genome: &Genome) -> Option<Vec<usize>> {
        let choice = |locus: Locus| {
            self.values(locus).into_iter().position(|value| {
                let mut changed = *genome;
                locus.set(&mut changed, value);
                changed == *genome
            })
        };
        let choices: Vec<_> = self.searched().map(choice).collect::<Option<_>>()?;
        (self.genome(&choices) == *genome).then_some(choices)
    }

    /// Reads a genome. A gene that it leaves out has this space's value where that is fixed, and else the thesis'.
    pub fn parse(&self, text: &str) -> Result<Genome> {
        let mut base = Genome { input_prelu: self.input_prelu, ..Genome::BASELINE };
        for locus in Locus::all() {
            if let [value] = self.values(locus)[..] {
                locus.set(&mut base, value);
            }
        }
        Genome::parse(text, base)
    }

    fn searched(&self) -> impl Iterator<Item = Locus> {
        Locus::all().filter(|&locus| self.values(locus).len() > 1)
    }

    fn values(&self, locus: Locus) -> Vec<usize> {
        match locus {
            Locus::Block(_) => self.blocks.iter().map(|&block| block as usize).collect(),
            Locus::Kernel(_) => self.kernels.values().to_vec(),
            Locus::Multiplier => self.flops_multipliers.values().to_vec(),
            Locus::Depth => self.depth.values().to_vec(),
            Locus::StemWidth => self.stem_width.values().to_vec(),
        }
    }
}
