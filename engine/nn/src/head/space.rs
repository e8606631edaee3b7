//! The choices that a search has.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::genome::{BLOCKS, Genome, KERNELS, Layout, MULTIPLIERS, name_of};
use super::layers::Block;
use super::stages::{Pooling, STAGES};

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

/// The networks that the search chooses from. On a backbone, the default is the space of Matak's thesis (2020).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Space {
    /// How the blocks are joined. Its default is `stages` without a backbone, and else `compact` outside pose.
    pub layout: Layout,
    /// Layouts of a head to choose from, in place of `layout`.
    pub layouts: Vec<Layout>,
    /// The types that each block or stage may have.
    pub blocks: Vec<Block>,
    /// The kernel sizes that each block or stage may have, up to 9. For `stages` its default is 3.
    pub kernels: Choices,
    /// Factors m on the head's size, up to 64. Its base width is 8 sqrt(m / depth) channels, rounded down.
    pub flops_multipliers: Choices,
    /// How often each block that keeps its input's shape is repeated, up to 16.
    pub depth: Choices,
    /// Channels after the first convolution, up to 1024. Outside pose its default is 32.
    pub stem_width: Choices,
    /// The channels after the second block, even and up to 1024. Default: twice the base width.
    pub middle_width: Option<Choices>,
    /// The channels after the fifth block, even and up to 1024. Default: 24 times the base width.
    pub last_width: Option<Choices>,
    /// Puts a PReLU before the first convolution, as the thesis' text does.
    pub input_prelu: bool,
    /// For `stages`: by how much the first convolution shrinks the input, up to 8.
    pub stem_stride: Choices,
    /// For `stages`: the channels of each of the four stages, up to 1024. Each entry is a number or a list of choices.
    pub widths: [Choices; STAGES],
    /// For `stages`: how many blocks that keep the map's shape each stage has, up to 9, written like `widths`.
    pub depths: [Choices; STAGES],
    /// For `stages`: the ways in which the last map may become a vector.
    pub pooling: Vec<Pooling>,
    /// Sides of the input to choose from, in place of `input.size`. Without a backbone and `input.size`, its default is
    /// 48, 64 and 80.
    pub sizes: Vec<u32>,
    /// Layers of the backbone to choose from, in place of `backbone.layer`. Without a backbone and
    /// `backbone.layer`, its default is `grey` and `colour`.
    pub layers: Vec<String>,
    /// Values to choose from, in place of `train.dropout`.
    pub dropout: Vec<f64>,
    /// Values to choose from, in place of `train.learning_rate`.
    pub learning_rates: Vec<f64>,
    /// Values to choose from, in place of `train.batch_size`.
    pub batch_sizes: Vec<usize>,
    /// Values to choose from, in place of `train.weight_decay`.
    pub weight_decays: Vec<f64>,
    /// Strengths of augmentation to choose from, below 4. Each is a factor on the chances and the changes of colour in
    /// `[augment]`. On a backbone, each has features of its own.
    pub augment: Vec<f64>,
}

impl Default for Space {
    fn default() -> Self {
        let (usual, many) = (Genome::BASELINE, |values: &[usize]| Choices::Many(values.to_vec()));
        Self {
            layout: usual.layout,
            layouts: Vec::new(),
            blocks: BLOCKS.to_vec(),
            kernels: many(KERNELS),
            flops_multipliers: many(MULTIPLIERS),
            depth: Choices::One(usual.depth),
            stem_width: Choices::One(usual.stem_width),
            middle_width: None,
            last_width: None,
            input_prelu: usual.input_prelu,
            stem_stride: many(&[2, 3, 4]),
            widths: [many(&[8, 16, 24]), many(&[24, 32, 40]), many(&[40, 48, 64]), many(&[64, 80, 96, 128])],
            depths: [many(&[0, 1]), many(&[0, 1, 2]), many(&[1, 2, 3]), many(&[1, 2, 3])],
            pooling: vec![Pooling::Average, Pooling::Flatten],
            sizes: Vec::new(),
            layers: Vec::new(),
            dropout: Vec::new(),
            learning_rates: Vec::new(),
            batch_sizes: Vec::new(),
            weight_decays: Vec::new(),
            augment: Vec::new(),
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

impl Gene {
    /// Whether it works against overfitting, which a short training cannot show.
    pub fn is_regulariser(&self) -> bool {
        ["dropout", "weight_decay", "augment"].contains(&self.name.as_str())
    }

    fn with_choice(&self, mut genome: Genome, choice: usize) -> Genome {
        genome.set(&self.name, &self.choices[choice]).expect("`Space::check` has tried every choice");
        genome
    }

    /// False for a genome of a layout that lacks this gene.
    fn has_choice(&self, genome: &Genome, choice: usize) -> bool {
        let mut changed = *genome;
        changed.set(&self.name, &self.choices[choice]).is_ok() && changed == *genome
    }
}

impl Space {
    /// Fails if a list is empty, repeats a value or goes past a limit. The other methods rely on it.
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.layouts.is_empty() || self.layout != Layout::Stages && !self.layouts.contains(&Layout::Stages),
            "`space.layouts` chooses between `thesis` and `compact`, since `stages` has other genes\n\
             hint: for that, set `space.layout` alone"
        );
        for (key, Gene { name, choices }) in self.all_genes() {
            ensure!(!choices.is_empty(), "`space.{key}` is empty");
            for (index, choice) in choices.iter().enumerate() {
                ensure!(!choices[..index].contains(choice), "`space.{key}` lists {choice} twice");
                Genome { layout: self.layout, ..Genome::BASELINE }
                    .set(&name, choice)
                    .with_context(|| format!("`space.{key}` is out of range"))?;
            }
        }
        Ok(())
    }

    /// The decisions that have more than one choice, in the order of the genome's digits.
    pub fn genes(&self) -> Vec<Gene> {
        self.all_genes().map(|(_, gene)| gene).filter(|gene| gene.choices.len() > 1).collect()
    }

    /// The genome that takes the given choice for each of [`Self::genes`].
    pub fn genome(&self, choices: &[usize]) -> Genome {
        self.genes().iter().zip(choices).fold(self.fixed(), |genome, (gene, &choice)| gene.with_choice(genome, choice))
    }

    /// The inverse of [`Self::genome`], or `None` for a genome outside this space.
    pub fn choices(&self, genome: &Genome) -> Option<Vec<usize>> {
        let choice = |gene: &Gene| (0..gene.choices.len()).find(|&choice| gene.has_choice(genome, choice));
        let choices: Vec<_> = self.genes().iter().map(choice).collect::<Option<_>>()?;
        (self.genome(&choices) == *genome).then_some(choices)
    }

    /// For each gene, the genome's own choice, or else the nearest to the number that it names, or else the middle one.
    pub fn nearest(&self, genome: &Genome) -> Vec<usize> {
        let text = genome.to_string();
        let choice = |gene: &Gene| {
            let all = || 0..gene.choices.len();
            let named = text.split(',').find_map(|part| part.strip_prefix(&gene.name)?.strip_prefix('=')?.parse().ok());
            let gap = |choice: usize| Some((gene.choices[choice].parse::<f64>().ok()? - named.unwrap_or(0.0)).abs());
            let nearest = all().filter_map(|choice| Some((choice, gap(choice)?))).min_by(|a, b| a.1.total_cmp(&b.1));
            let own = all().find(|&choice| gene.has_choice(genome, choice));
            own.or(named.and(nearest).map(|(choice, _)| choice)).unwrap_or(gene.choices.len() / 2)
        };
        self.genes().iter().map(choice).collect()
    }

    /// Reads a genome. A gene that it leaves out has this space's value where that is fixed, and else the thesis'.
    pub fn parse(&self, text: &str) -> Result<Genome> {
        Genome::parse(text, self.fixed())
    }

    /// The genome with the first choice of each gene.
    pub fn first(&self) -> Genome {
        self.all_genes().fold(Genome::BASELINE, |genome, (_, gene)| gene.with_choice(genome, 0))
    }

    /// The keys that offer a choice, which a given genome has already made, or whose value none of `genomes` has.
    pub fn keys_unused_by(&self, genomes: &[Genome]) -> Vec<&'static str> {
        let is_used = |gene: &Gene| gene.choices.len() == 1 && genomes.iter().any(|genome| gene.has_choice(genome, 0));
        let used: Vec<_> = self.all_genes().filter(|(_, gene)| is_used(gene)).map(|(key, _)| key).collect();
        self.all_genes().map(|(key, _)| key).filter(|key| !used.contains(key)).collect()
    }

    /// Whether any width follows from the FLOPs multiplier. If none does, the search does not vary it.
    pub fn uses_multiplier(&self) -> bool {
        self.layouts().contains(&Layout::Thesis) || self.middle_width.is_none() || self.last_width.is_none()
    }

    /// The keys that only the other layouts read.
    pub fn keys_of_other_layouts(&self) -> Vec<&'static str> {
        let other = if self.layout == Layout::Stages { self.head_genes() } else { self.stage_genes() };
        other.into_iter().map(|(key, ..)| key).collect()
    }

    fn layouts(&self) -> &[Layout] {
        if self.layouts.is_empty() { std::slice::from_ref(&self.layout) } else { &self.layouts }
    }

    fn fixed(&self) -> Genome {
        let fixed = self.all_genes().filter(|(_, gene)| gene.choices.len() == 1);
        fixed.fold(Genome::BASELINE, |genome, (_, gene)| gene.with_choice(genome, 0))
    }

    /// The genes that this space sets, each with its key. The layout comes first, as it decides which others there are.
    fn all_genes(&self) -> impl Iterator<Item = (&'static str, Gene)> {
        let (count, of_layout) = match self.layout {
            Layout::Stages => (STAGES, self.stage_genes()),
            _ => (Genome::BASELINE.blocks.len(), self.head_genes()),
        };
        let given = |choices: Vec<String>| (!choices.is_empty()).then_some(choices);
        let (key, layouts) = (if self.layouts.is_empty() { "layout" } else { "layouts" }, self.layouts());
        let mut genes = vec![(key, "layout".to_owned(), Some(named(layouts)))];
        genes.extend((1..=count).map(|n| ("blocks", format!("block{n}"), Some(named(&self.blocks)))));
        genes.extend((1..=count).map(|n| ("kernels", format!("kernel{n}"), Some(written(self.kernels.values())))));
        genes.extend(of_layout);
        genes.extend([
            ("sizes", "size".to_owned(), given(written(&self.sizes))),
            ("layers", "layer".to_owned(), given(self.layers.clone())),
            ("dropout", "dropout".to_owned(), given(written(&self.dropout))),
            ("learning_rates", "learning_rate".to_owned(), given(written(&self.learning_rates))),
            ("batch_sizes", "batch_size".to_owned(), given(written(&self.batch_sizes))),
            ("weight_decays", "weight_decay".to_owned(), given(written(&self.weight_decays))),
            ("augment", "augment".to_owned(), given(written(&self.augment))),
        ]);
        genes.into_iter().filter_map(|(key, name, choices)| Some((key, Gene { name, choices: choices? })))
    }

    fn head_genes(&self) -> Vec<KeyedGene> {
        let mut multipliers = written(self.flops_multipliers.values());
        if !self.uses_multiplier() {
            multipliers.truncate(1);
        }
        let genes = [
            ("input_prelu", "input_prelu", Some(written(&[self.input_prelu]))),
            ("flops_multipliers", "multiplier", Some(multipliers)),
            ("depth", "depth", Some(written(self.depth.values()))),
            ("stem_width", "stem_width", Some(written(self.stem_width.values()))),
            ("middle_width", "middle_width", self.middle_width.as_ref().map(|widths| written(widths.values()))),
            ("last_width", "last_width", self.last_width.as_ref().map(|widths| written(widths.values()))),
        ];
        genes.map(|(key, name, choices)| (key, name.to_owned(), choices)).into()
    }

    fn stage_genes(&self) -> Vec<KeyedGene> {
        let mut genes = Vec::new();
        for (key, name, stages) in [("widths", "width", &self.widths), ("depths", "depth", &self.depths)] {
            genes.extend((1..).zip(stages).map(|(n, own)| (key, format!("{name}{n}"), Some(written(own.values())))));
        }
        genes.push(("stem_stride", "stem_stride".to_owned(), Some(written(self.stem_stride.values()))));
        genes.push(("pooling", "pooling".to_owned(), Some(named(&self.pooling))));
        genes
    }
}

/// A key of `[space]`, the gene that it sets, and its choices unless the key is left out.
type KeyedGene = (&'static str, String, Option<Vec<String>>);

fn written(values: &[impl ToString]) -> Vec<String> {
    values.iter().map(ToString::to_string).collect()
}

fn named(choices: &[impl std::fmt::Debug]) -> Vec<String> {
    choices.iter().map(name_of).collect()
}
