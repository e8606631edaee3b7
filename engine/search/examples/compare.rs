//! Runs an optimiser on a table of real trainings. `tests/peers/optuna_search.py` calls it.
//!
//!     compare TABLE SEARCHES EPOCHS...
//!
//! It prints a line for each search, with the number of the winning candidate under each allowance of epochs.

use std::convert::Infallible;
use std::error::Error;
use std::{env, fs};

use engine_search::{Candidate, Objective, Outcome, Preview, Request, Settings, Space, run};

const RUNGS: [usize; 4] = [1, 3, 9, 27];
const SEEDS: usize = 3;

/// One training.
struct Row {
    mflops: f64,
    /// The lowest validation error up to each epoch. It is shorter if the training diverged.
    curve: Vec<f64>,
}

struct Table {
    genes: Vec<usize>,
    dropout_gene: Option<usize>,
    /// The seeds of each candidate, and the candidates in the order of their choices.
    rows: Vec<Row>,
}

impl Table {
    fn read(text: &str) -> Result<Self, Box<dyn Error>> {
        let lines: Vec<Vec<&str>> = text.lines().map(|line| line.split(',').collect()).collect();
        let genes = lines[0].iter().position(|&name| name == "seed").ok_or("there is no column `seed`")?;
        let choices =
            |gene: usize| std::collections::HashSet::<&str>::from_iter(lines[1..].iter().map(|row| row[gene]));
        let mut rows = Vec::new();
        for cells in &lines[1..] {
            let errors = cells[genes + 2].split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
            let curve = (1..=errors.len()).map(|end| errors[..end].iter().copied().fold(f64::INFINITY, f64::min));
            rows.push(Row { mflops: cells[genes + 1].parse()?, curve: curve.collect() });
        }
        let dropout_gene = lines[0].iter().position(|&name| name == "dropout");
        Ok(Self { genes: (0..genes).map(|gene| choices(gene).len()).collect(), dropout_gene, rows })
    }

    fn number(&self, candidate: &Candidate) -> usize {
        let Candidate::Choices(choices) = candidate else { unreachable!("nothing is listed") };
        choices.iter().zip(&self.genes).fold(0, |number, (choice, count)| number * count + choice)
    }
}

struct Lookup<'a> {
    table: &'a Table,
    search: usize,
    epochs_left: usize,
}

impl Lookup<'_> {
    fn row(&self, candidate: &Candidate) -> &Row {
        let number = self.table.number(candidate);
        // As `seen_seed` in the script.
        let seed = (((number + 1) * (self.search + 1) * 2_654_435_761 % (1 << 32)) >> 16) % SEEDS;
        &self.table.rows[number * SEEDS + seed]
    }
}

impl Objective for Lookup<'_> {
    type Error = Infallible;

    fn rungs(&self) -> usize {
        RUNGS.len()
    }

    fn preview(&self, candidate: &Candidate) -> Preview {
        let cost = self.row(candidate).mflops;
        Preview { violation: 0.0, cost, cost_factor: (cost / 10.0).powf(0.06), identity: None }
    }

    fn train(&mut self, batch: &[Request]) -> Result<Vec<Option<Outcome>>, Infallible> {
        let outcome = |Request { candidate, rung, .. }: &Request| {
            let done = rung.checked_sub(1).map_or(0, |below| RUNGS[below]);
            self.epochs_left = self.epochs_left.checked_sub(RUNGS[*rung] - done)?;
            Some(match self.row(candidate).curve.get(RUNGS[*rung] - 1) {
                Some(&error) => Outcome::Ok { fitness: error * self.preview(candidate).cost_factor, error },
                None => Outcome::Diverged,
            })
        };
        Ok(batch.iter().map(outcome).collect())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [path, searches, allowances @ ..] = &arguments[..] else { return Err("give TABLE SEARCHES EPOCHS...".into()) };
    let table = Table::read(&fs::read_to_string(path)?)?;
    let space = Space::new(table.genes.clone()).with_regularisers(table.dropout_gene);
    for search in 0..searches.parse()? {
        for allowance in allowances {
            let settings =
                Settings { seed: Some(search as u64), budget: Some(table.rows.len()), ..Settings::default() };
            let mut lookup = Lookup { table: &table, search, epochs_left: allowance.parse()? };
            let Ok(result) = run(&settings, &space, &mut lookup);
            let winner = result.ranking.first().ok_or("a search has no winner")?;
            print!("{} ", table.number(&result.trials[*winner].candidate));
        }
        println!();
    }
    Ok(())
}
