//! Powell's BOBYQA from several random starts that advance side by side.
//!
//! The solver only takes a callback. To learn its next point, it is run again over the values so far and halted at
//! the first point that has none. A start is short, so this is cheap, and it needs no threads.

use bobyqa::{Bobyqa, Config};

use super::{Cube, Known, Method, Point, Standing};
use crate::{Settings, Trial};

/// A value at or below the solver's target ends its run.
const HALT: f64 = -1e300;
const FINAL_RADIUS: f64 = 1e-4;

struct Start {
    origin: Point,
    /// What the solver has been told, in order.
    values: Vec<f64>,
}

pub(super) struct MultiStart {
    cube: Cube,
    config: Config,
    /// Of each start. The solver's own limit cannot be below the points of its first model.
    evaluations: usize,
    starts: Vec<Start>,
    /// For each point of this iteration, the start that wants it.
    askers: Vec<usize>,
    /// The best and the worst fitness so far.
    range: Option<(f64, f64)>,
}

impl MultiStart {
    pub fn new(settings: &Settings, mut cube: Cube) -> Self {
        let mut config = Config::new(cube.dimensions);
        config.rho_begin = settings.radius.unwrap_or(0.3);
        config.rho_end = FINAL_RADIUS;
        let evaluations = settings.evaluations.unwrap_or(50.max(config.npt + 1));
        config.max_fun = evaluations.max(config.npt + 1);
        config.f_target = HALT;
        let origins = cube.origins(settings.starts.unwrap_or(4));
        let starts = origins.into_iter().map(|origin| Start { origin, values: Vec::new() }).collect();
        Self { cube, config, evaluations, starts, askers: Vec::new(), range: None }
    }

    /// What a start wants next; nothing once it has ended. Its first 2n + 1 points depend on no value.
    fn next_points(&self, start: &Start) -> Vec<Point> {
        let wanted = if start.values.is_empty() { self.config.npt } else { 1 };
        let mut known = start.values.iter();
        let mut points = Vec::new();
        let replay = |point: &[f64]| {
            known.next().copied().unwrap_or_else(|| {
                points.push(point.to_vec());
                if points.len() < wanted { 0.0 } else { HALT }
            })
        };
        let n = self.cube.dimensions;
        let mut solver = Bobyqa::new(n, self.config).expect("validated settings suit the solver");
        solver.minimize(replay, &mut start.origin.clone(), &vec![0.0; n], &vec![1.0; n]);
        points.truncate(wanted.min(self.evaluations - start.values.len()));
        points
    }

    /// A failure counts as somewhat worse than the worst fitness: a huge value would wreck the quadratic model.
    fn value(&self, standing: Standing) -> f64 {
        let (best, worst) = self.range.unwrap_or((0.0, 1.0));
        let margin = if worst > best { worst - best } else { 1.0 };
        match standing {
            Standing::Fitness(fitness) => fitness,
            Standing::Unfinished => worst + margin,
            Standing::Violation(violation) => worst + margin * (1.0 + violation.ln_1p()),
        }
    }
}

impl Method for MultiStart {
    fn ask(&mut self, _: &Known) -> Vec<Point> {
        let mut turns = Vec::new();
        for index in 0..self.starts.len() {
            let mut points = self.next_points(&self.starts[index]);
            if points.is_empty() {
                self.starts[index] = Start { origin: self.cube.point(), values: Vec::new() };
                points = self.next_points(&self.starts[index]);
            }
            turns.extend(points.into_iter().enumerate().map(|(turn, point)| (turn, index, point)));
        }
        // The starts take turns, so that a small budget is shared between them.
        turns.sort_by_key(|&(turn, index, _)| (turn, index));
        self.askers = turns.iter().map(|&(_, index, _)| index).collect();
        turns.into_iter().map(|(_, _, point)| point).collect()
    }

    fn tell(&mut self, trials: &[&Trial]) {
        for fitness in trials.iter().filter_map(|trial| trial.outcome.fitness()) {
            let (best, worst) = self.range.unwrap_or((fitness, fitness));
            self.range = Some((best.min(fitness), worst.max(fitness)));
        }
        for (&index, trial) in self.askers.iter().zip(trials) {
            let value = self.value(Standing::of(trial));
            self.starts[index].values.push(value);
        }
    }
}
