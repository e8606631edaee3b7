//! Running jobs in this process.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::time::SystemTime;

use anyhow::{Result, anyhow};
use engine_nn::Device;

use super::Span;
use super::queue::{Outcome, Queue};
use crate::jobs::{Job, Workshop};

/// Runs one job at a time on a device. It belongs to a thread outside rayon's pool.
pub struct Lane {
    pub device: Device,
    pub device_number: usize,
}

impl Lane {
    /// As many lanes as fill the devices. The first ones are on different devices.
    pub fn all(devices: &[Device]) -> Vec<Self> {
        let each = devices[0].parallel_jobs().unwrap_or_else(rayon::current_num_threads);
        let numbered = devices.iter().enumerate().cycle().take(each * devices.len());
        numbered.map(|(device_number, device)| Self { device: device.clone(), device_number }).collect()
    }

    pub(super) fn serve(&self, queue: &Queue, workshop: &Workshop) {
        while let Some(ticket) = queue.pop() {
            let outcome = self.run(&ticket.job, workshop, &|steps| ticket.advance(steps));
            ticket.finish(outcome);
        }
    }

    pub(super) fn run(&self, job: &Job, workshop: &Workshop, advance: &(dyn Fn(u64) + Sync)) -> Outcome {
        let start = SystemTime::now();
        advance(0);
        match catch_panic(|| job.run(workshop, self, advance)) {
            Ok(()) => Outcome::Done(Span { start, end: SystemTime::now() }),
            Err(error) => Outcome::Failed(format!("{error:#}")),
        }
    }

    /// Does the heavy part of a job: on a thread of rayon's pool, or on this one if it only drives a GPU.
    pub fn compute<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        thread_local!(static HAS_JOB: Cell<bool> = const { Cell::new(false) });

        if self.device.parallel_jobs().is_some() {
            return work();
        }
        let mut work = Some(work);
        loop {
            // A thread that waits for a piece of its own job takes other work meanwhile. It must not take a whole
            // job, behind which its own would be stuck, so it hands this one back for a free thread.
            let output = rayon::scope(|_| {
                let work = work.take_if(|_| !HAS_JOB.replace(true))?;
                let output = catch_panic(work);
                HAS_JOB.set(false);
                Some(output)
            });
            if let Some(output) = output {
                return output;
            }
        }
    }
}

/// Turns a panic into an error, so that it fails one run and leaves the others going.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("the engine has a fault; see above")))
}
