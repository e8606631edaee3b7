//! Drawing tasks: which persons, and which of their images.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use engine_task::random;
use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use serde::{Deserialize, Serialize};

/// The images of a person that may be in a support set and in a query set, in rising order. They may overlap.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pools {
    pub name: String,
    pub support: Vec<usize>,
    pub query: Vec<usize>,
}

/// One person's images in one task. A task of fewer shots takes the first of `support` and has the same `query`.
#[derive(Debug, Clone, PartialEq)]
pub struct PersonDraw {
    pub person: usize,
    pub support: Vec<usize>,
    pub query: Vec<usize>,
}

#[derive(Debug, Clone, Copy)]
pub struct TaskSize {
    pub ways: usize,
    pub shots: usize,
    /// The most.
    pub queries: usize,
}

impl Pools {
    /// The images in either pool.
    pub fn places(&self) -> BTreeSet<usize> {
        self.support.iter().chain(&self.query).copied().collect()
    }

    /// How many images are in both pools.
    pub fn shared(&self) -> usize {
        self.query.iter().filter(|image| self.support.binary_search(image).is_ok()).count()
    }

    pub fn retain(&mut self, in_support: impl Fn(usize) -> bool, in_query: impl Fn(usize) -> bool) {
        self.support.retain(|&image| in_support(image));
        self.query.retain(|&image| in_query(image));
    }

    /// Fails unless any draw of `shots` leaves a query image.
    pub fn check(&self, shots: usize) -> Result<()> {
        let Self { name, support, query } = self;
        ensure!(
            support.len() >= shots && query.len() > self.shared().min(shots),
            "person {name} has {} images for support and {} for queries, too few for {shots} shots and a query\n\
             hint: lower `few_shot.shots`, or check `few_shot.support`, `few_shot.query` and `data.limit`; copies \
             count once, and in video the earlier frames are support and the later ones queries",
            support.len(),
            query.len()
        );
        Ok(())
    }

    fn draw(&self, person: usize, size: TaskSize, rng: &mut impl Rng) -> PersonDraw {
        let support: Vec<usize> = self.support.sample(rng, size.shots).copied().collect();
        let others = self.query.sample(rng, size.queries + size.shots).filter(|image| !support.contains(image));
        PersonDraw { person, query: others.copied().take(size.queries).collect(), support }
    }
}

/// The tasks of one round of an evaluation, in which each person takes part. With fewer persons than ways, they all
/// make one task.
pub fn round(persons: &[&Pools], size: TaskSize, seed: u64, round: usize) -> Vec<Vec<PersonDraw>> {
    let mut order: Vec<usize> = (0..persons.len()).collect();
    order.shuffle(&mut random::stream(seed, &format!("persons of round {round}")));
    let ways = size.ways.min(persons.len());
    // The last task is filled up with persons of the first.
    order.extend_from_within(..persons.len().next_multiple_of(ways) - persons.len());
    let draw = |&person: &usize| {
        let pools = persons[person];
        pools.draw(person, size, &mut random::stream(seed, &format!("round {round} of {}", pools.name)))
    };
    order.chunks(ways).map(|task| task.iter().map(draw).collect()).collect()
}

/// A task to meta-train on.
pub fn any(persons: &[&Pools], size: TaskSize, rng: &mut impl Rng) -> Vec<PersonDraw> {
    let chosen = rand::seq::index::sample(rng, persons.len(), size.ways.min(persons.len()));
    chosen.into_iter().map(|person| persons[person].draw(person, size, rng)).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn pools(name: usize, support: std::ops::Range<usize>, query: std::ops::Range<usize>) -> Pools {
        Pools { name: name.to_string(), support: support.collect(), query: query.collect() }
    }

    #[test]
    fn a_round_has_every_person_and_no_image_on_both_sides() {
        let persons: Vec<_> = (0..7).map(|name| pools(name, 0..8, 4..12)).collect();
        let persons: Vec<_> = persons.iter().collect();
        for (ways, number) in (1..9).flat_map(|ways| (0..20).map(move |number| (ways, number))) {
            let tasks = round(&persons, TaskSize { ways, shots: 5, queries: 6 }, 3, number);
            assert_eq!(tasks.iter().flatten().map(|draw| draw.person).collect::<HashSet<_>>().len(), 7);
            for task in tasks {
                assert_eq!(task.iter().map(|draw| draw.person).collect::<HashSet<_>>().len(), ways.min(7));
                for PersonDraw { support, query, .. } in task {
                    assert!(support.len() == 5 && (4..=6).contains(&query.len()));
                    assert!(support.iter().all(|image| *image < 8) && query.iter().all(|image| *image >= 4));
                    assert_eq!(support.iter().chain(&query).collect::<HashSet<_>>().len(), 5 + query.len());
                }
            }
        }
    }

    #[test]
    fn pools_that_could_leave_no_query_are_refused() {
        assert!(pools(0, 0..5, 5..6).check(5).is_ok());
        assert!(pools(0, 0..6, 0..6).check(5).is_ok());
        assert!(pools(0, 0..5, 0..5).check(5).is_err());
        assert!(pools(0, 0..9, 0..2).check(5).is_err());
        assert!(pools(0, 0..4, 5..9).check(5).is_err());
    }
}
