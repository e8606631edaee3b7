//! Particle swarm optimisation (Kennedy and Eberhart 1995) with inertia.

use rand::RngExt;

use super::{Cube, Known, Method, Point, Standing};
use crate::{Settings, Trial};

struct Particle {
    position: Point,
    velocity: Point,
    best: Point,
    best_standing: Standing,
}

pub(super) struct Pso {
    cube: Cube,
    inertia: f64,
    particle_pull: f64,
    global_pull: f64,
    swarm: Vec<Particle>,
}

impl Pso {
    pub fn new(settings: &Settings, mut cube: Cube) -> Self {
        let particle = |_| {
            let position = cube.origin();
            // Heading for another random point keeps the first steps inside the cube.
            let velocity = cube.point().iter().zip(&position).map(|(to, from)| to - from).collect();
            Particle { best: position.clone(), best_standing: Standing::WORST, position, velocity }
        };
        Self {
            swarm: (0..settings.population()).map(particle).collect(),
            cube,
            inertia: settings.inertia.unwrap_or(0.5),
            particle_pull: settings.particle_pull.unwrap_or(0.4),
            global_pull: settings.global_pull.unwrap_or(0.6),
        }
    }
}

impl Method for Pso {
    fn ask(&mut self, _: &Known) -> Vec<Point> {
        self.swarm.iter().map(|particle| particle.position.clone()).collect()
    }

    fn tell(&mut self, trials: &[&Trial]) {
        for (particle, trial) in self.swarm.iter_mut().zip(trials) {
            let standing = Standing::of(trial);
            if standing <= particle.best_standing {
                particle.best.clone_from(&particle.position);
                particle.best_standing = standing;
            }
        }
        let Some(leader) = self.swarm.iter().min_by(|a, b| a.best_standing.order(&b.best_standing)) else { return };
        let global_best = leader.best.clone();
        for Particle { position, velocity, best, .. } in &mut self.swarm {
            for (axis, (x, v)) in position.iter_mut().zip(velocity).enumerate() {
                let own = self.particle_pull * self.cube.rng.random::<f64>() * (best[axis] - *x);
                let global = self.global_pull * self.cube.rng.random::<f64>() * (global_best[axis] - *x);
                let moved = (*x + self.inertia * *v + own + global).clamp(0.0, 1.0);
                // The velocity is the clamped step, or the particle would stay at the cube's edge.
                *v = moved - *x;
                *x = moved;
            }
        }
    }
}
